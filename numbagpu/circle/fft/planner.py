"""Chains the passes of a transform, and finds memory for what lies between them."""

from __future__ import annotations

import itertools
import math

from numbagpu.circle.fft import splitting
from numbagpu.circle.fft.passes import Job, add_pass
from numbagpu.core.layout import View
from numbagpu.ops.steps import add_copy, dense_copy
from numbagpu.runtime.dispatch.programs import Builder, Overlap

# Beyond this blow-up, fusing saves little and leaves each block too much to do on its own.
_MOST_FUSED_LOG_BLOWUP = 4
_FEWEST_FUSED_LAYERS = 3  # A copy of a shorter column is less than a sector.


def add_evaluate(builder: Builder, source: View, target: View, natural: bool) -> None:
    log_n, log_m = _log_length(source), _log_length(target)
    _add_jobs(
        builder,
        _falling(_shares(builder, log_n, target, natural), log_n, log_m, natural),
        source,
        target,
    )


def add_interpolate(builder: Builder, source: View, target: View, natural: bool) -> None:
    log_n = _log_length(source)
    _add_jobs(
        builder, _rising(_shares(builder, log_n, target, natural), log_n, natural), source, target
    )


def add_extension(
    builder: Builder, source: View, target: View, kept: View | None, natural: bool
) -> None:
    """``kept``, if given, receives the coefficients. It shares no word with ``target``, and
    none with ``source`` unless it is ``source``."""
    log_n, log_m = _log_length(source), _log_length(target)
    *lower, top = _shares(builder, log_n, target, natural, counted=source)
    fuses = log_n >= _FEWEST_FUSED_LAYERS and log_m - log_n <= _MOST_FUSED_LOG_BLOWUP
    if fuses and (lower or not natural):
        turn = Job(top.for_extension(), log_n, log_m, True, True, False)
        jobs = [*_rising(lower, log_n, natural), turn, *_falling(lower, log_m, log_m, natural)]
        _add_jobs(builder, jobs, source, target, kept)
        return
    coefficients = kept or builder.temporary(source.shape, source.dtype)
    add_interpolate(builder, source, coefficients, natural)
    add_evaluate(builder, coefficients, target, natural)


def _log_length(view: View) -> int:
    return view.shape[-1].bit_length() - 1


def _shares(
    builder: Builder, log_n: int, target: View, natural: bool, counted: View | None = None
) -> list[splitting.Share]:
    card = splitting.Card(builder.device.shared_bytes, builder.device.multiprocessors)
    words = math.prod((counted or target).shape)
    return splitting.split(log_n, _log_length(target), natural, words, card)


def _rising(shares: list[splitting.Share], log_n: int, natural: bool) -> list[Job]:
    """Only the pass of the lowest layers meets the values, so it alone reverses bits."""
    return [
        Job(share, log_n, log_n, True, False, natural and not k) for k, share in enumerate(shares)
    ]


def _falling(shares: list[splitting.Share], log_n: int, log_m: int, natural: bool) -> list[Job]:
    return [
        Job(share, log_n if share is shares[-1] else log_m, log_m, False, True, natural and not k)
        for k, share in enumerate(shares)
    ][::-1]


def _add_jobs(
    builder: Builder, jobs: list[Job], source: View, target: View, kept: View | None = None
) -> None:
    if not target.size:
        return
    outputs = _outputs(builder, jobs, target)
    if not jobs[0].accepts(source):
        source = _gathered(builder, jobs[0], source, outputs[0])
    elif not _may_write(builder, jobs[0], source, outputs[0]):
        # Diverting the first pass spares a copy, but takes scratch of the size that it writes.
        if len(jobs) > 1 and outputs[0].size <= 2 * source.size:
            outputs[0] = builder.temporary(outputs[0].shape, target.dtype)
        else:
            source = dense_copy(builder, source)
    keeper = kept
    for job, output in zip(jobs, outputs, strict=True):
        extends = job.interpolates and job.evaluates
        if kept and extends and not job.accepts(kept):
            keeper = builder.temporary(kept.shape, kept.dtype)
        add_pass(builder, job, source, output, keeper if extends else None, job is jobs[0])
        source = output
    if source is not target:
        add_copy(builder, source, target)
    if kept and keeper and keeper is not kept:
        add_copy(builder, keeper, kept)


def _outputs(builder: Builder, jobs: list[Job], target: View) -> list[View]:
    """Where each pass writes: in the next one's output, if that can work in place."""

    def temporary(log_size: int) -> View:
        return builder.temporary((*target.shape[:-1], 1 << log_size), target.dtype)

    outputs = [target if jobs[-1].accepts(target) else temporary(jobs[-1].log_target)]
    for job, earlier in itertools.pairwise(reversed(jobs)):
        start = outputs[-1].narrow(len(target.shape) - 1, 0, 1 << job.log_source)
        fits = job.can_work_in_place and job.accepts(start) and earlier.accepts(start)
        outputs.append(start if fits else temporary(job.log_source))
    return outputs[::-1]


def _may_write(builder: Builder, job: Job, source: View, output: View) -> bool:
    overlap = builder.overlap(source, output)
    return overlap is Overlap.NONE or (overlap is Overlap.SAME and job.can_work_in_place)


def _gathered(builder: Builder, job: Job, source: View, output: View) -> View:
    """A copy that the job accepts; in its own output if it can be, which takes no scratch."""
    if not (
        job.can_work_in_place
        and output.shape == source.shape
        and builder.overlap(source, output) is Overlap.NONE
    ):
        return dense_copy(builder, source)
    add_copy(builder, source, output)
    return output
