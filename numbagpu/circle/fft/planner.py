"""Chains the passes of a transform, and finds memory for what lies between them."""

from __future__ import annotations

import itertools

from numbagpu.circle.fft.passes import Pass, add_pass
from numbagpu.circle.fft.tiling import Tiling, split_layers
from numbagpu.circle.operands import log_length
from numbagpu.core.layout import View
from numbagpu.ops.steps import add_copy, dense_copy
from numbagpu.runtime.dispatch.programs import Builder, Overlap

# Beyond this blow-up, fusing saves little and leaves each block too much to do on its own.
_MOST_FUSED_LOG_BLOWUP = 4
_FEWEST_FUSED_LAYERS = 3  # A copy of a shorter column is less than a sector.


def add_evaluate(builder: Builder, source: View, target: View, natural: bool) -> None:
    log_n, log_m = log_length(source), log_length(target)
    tilings = split_layers(log_n, log_m, natural, target.size, builder.device)
    _add_passes(builder, _evaluation(tilings, log_n, log_m, natural), source, target)


def add_interpolate(builder: Builder, source: View, target: View, natural: bool) -> None:
    log_n = log_length(source)
    tilings = split_layers(log_n, log_n, natural, target.size, builder.device)
    _add_passes(builder, _interpolation(tilings, log_n, natural), source, target)


def add_extension(
    builder: Builder, source: View, target: View, coefficients: View | None, natural: bool
) -> None:
    """``coefficients`` shares no word with ``target``, nor with ``source`` unless it is that."""
    log_n, log_m = log_length(source), log_length(target)
    *lower, top = split_layers(log_n, log_m, natural, source.size, builder.device)
    fuses = log_n >= _FEWEST_FUSED_LAYERS and log_m - log_n <= _MOST_FUSED_LOG_BLOWUP
    if fuses and (lower or not natural):
        passes = [
            *_interpolation(lower, log_n, natural),
            Pass(top.for_extension(), log_n, log_m, True, True, False),
            *_evaluation(lower, log_m, log_m, natural),
        ]
        _add_passes(builder, passes, source, target, coefficients)
        return
    coefficients = coefficients or builder.temporary(source.shape, source.dtype)
    add_interpolate(builder, source, coefficients, natural)
    add_evaluate(builder, coefficients, target, natural)


def _interpolation(tilings: list[Tiling], log_n: int, natural: bool) -> list[Pass]:
    """Only the pass of the lowest layers meets the values, so it alone reverses bits."""
    return [Pass(x, log_n, log_n, True, False, natural and not k) for k, x in enumerate(tilings)]


def _evaluation(tilings: list[Tiling], log_n: int, log_m: int, natural: bool) -> list[Pass]:
    """The pass of the highest layers comes first, and alone reads the shorter coefficients."""
    sources = [log_m] * (len(tilings) - 1) + [log_n]
    return [
        Pass(x, sources[k], log_m, False, True, natural and not k) for k, x in enumerate(tilings)
    ][::-1]


def _add_passes(
    builder: Builder,
    passes: list[Pass],
    source: View,
    target: View,
    coefficients: View | None = None,
) -> None:
    if not target.size:
        return
    outputs = _outputs(builder, passes, target)
    if not passes[0].accepts(source):
        source = _gathered(builder, passes[0], source, outputs[0])
    elif not _may_write(builder, passes[0], source, outputs[0]):
        # Diverting the first pass spares a copy, but takes scratch of the size that it writes.
        if len(passes) > 1 and outputs[0].size <= 2 * source.size:
            outputs[0] = builder.temporary(outputs[0].shape, target.dtype)
        else:
            source = dense_copy(builder, source)
    saved = coefficients
    for step, output in zip(passes, outputs, strict=True):
        if coefficients and step.extends and not step.accepts(coefficients):
            saved = builder.temporary(coefficients.shape, coefficients.dtype)
        add_pass(builder, step, source, output, saved if step.extends else None, step is passes[0])
        source = output
    if source is not target:
        add_copy(builder, source, target)
    if coefficients and saved and saved is not coefficients:
        add_copy(builder, saved, coefficients)


def _outputs(builder: Builder, passes: list[Pass], target: View) -> list[View]:
    """Where each pass writes: in the next one's output, if that can work in place."""

    def temporary(log_size: int) -> View:
        return builder.temporary((*target.shape[:-1], 1 << log_size), target.dtype)

    outputs = [target if passes[-1].accepts(target) else temporary(passes[-1].log_target)]
    for later, earlier in itertools.pairwise(reversed(passes)):
        start = outputs[-1].narrow(len(target.shape) - 1, 0, 1 << later.log_source)
        fits = later.can_work_in_place and later.accepts(start) and earlier.accepts(start)
        outputs.append(start if fits else temporary(later.log_source))
    return outputs[::-1]


def _may_write(builder: Builder, step: Pass, source: View, output: View) -> bool:
    overlap = builder.overlap(source, output)
    return overlap is Overlap.NONE or (overlap is Overlap.SAME and step.can_work_in_place)


def _gathered(builder: Builder, step: Pass, source: View, output: View) -> View:
    """A copy that the pass accepts; in its own output if it can be, which takes no scratch."""
    is_apart = builder.overlap(source, output) is Overlap.NONE
    if is_apart and step.can_work_in_place and output.shape == source.shape:
        add_copy(builder, source, output)
        return output
    return dense_copy(builder, source)
