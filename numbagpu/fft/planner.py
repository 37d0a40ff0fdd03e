"""Shares a transform's stages out among the block FFTs, Bluestein's algorithm and cuFFT."""

from __future__ import annotations

import itertools

from numbagpu.core.fast_lengths import has_large_prime
from numbagpu.core.layout import Ints, View, resized
from numbagpu.fft import bluestein, rules
from numbagpu.fft.block import planner as block
from numbagpu.fft.block.rows import has_rows
from numbagpu.fft.cufft import planner as cufft
from numbagpu.fft.operands import check_out, cropped, with_fastest, with_last
from numbagpu.fft.rules import C2R, Lengths, Problem, Stage
from numbagpu.ops.steps import add_fill, add_scaled_copy, staged
from numbagpu.runtime.dispatch.programs import Builder, Overlap


def add_call(builder: Builder, problem: Problem, overwrite: bool, may_link: bool) -> None:
    """The whole of a call. ``may_link`` is as for ``cufft.planner.add_call``."""
    (x,), shape, dtype = builder.inputs, problem.shape, problem.dtype
    check_out(builder, shape, dtype)
    if not x.size:  # Any items of the result come from padding alone.
        add_fill(builder, builder.result(shape, dtype))
    elif block.add_tiles(builder, problem):
        pass
    elif own := _own_stages(builder, problem, x):
        contiguous = [
            k for k, n in enumerate(x.shape) if n > 1 and x.strides[k] == x.dtype.itemsize
        ]
        result = builder.result(shape, dtype, with_fastest(x.order(), contiguous[-1:]))
        _add_stages(builder, problem, own, x, result)
    else:
        cufft.add_call(builder, problem, overwrite and builder.claim_input(0), may_link)


def add_transform(
    builder: Builder,
    name: str,
    source: View,
    s: Lengths | None,
    axes: Ints | None,
    *,
    may_overwrite: bool = False,
    target: View | None = None,
    factor: float = 1.0,
) -> View:
    """A step of a larger program: ``factor`` times the plain transform of a view with some items.

    ``name`` is that of the 1-D function. The result is ``target``, or else a temporary, or with
    ``may_overwrite`` perhaps ``source``.
    """
    problem = rules.problem_of(name, source.shape, source.dtype, s, axes, None)._replace(
        factor=factor
    )
    if not (own := _own_stages(builder, problem, source, may_overwrite)):
        return cufft.add_problem(builder, problem, source, may_overwrite, target)
    target = target or builder.temporary(problem.shape, problem.dtype, source.order())
    _add_stages(builder, problem, own, source, target)
    return target


def _own_stages(
    builder: Builder, problem: Problem, x: View, may_overwrite: bool = False
) -> set[Stage]:
    """Those with a large prime, and where cuFFT would be slower, all that fit a block.

    It takes further passes to normalise, to pad or cast, and to spare the input of an inverse real
    transform. It is slow at a stride too, but for powers of two beside a contiguous axis. Otherwise
    it is as quick, and compiles nothing.
    """
    stages, (dtype, _) = problem.stages, problem.item_dtypes()
    needed = {stage for stage in stages if has_large_prime(stage.n)}
    if not stages or problem.name in ("hfft", "ihfft"):
        return needed
    fits = {s for s in stages if block.group_for_stage(s, x, problem.work, builder.device)}
    if needed:
        return needed | fits
    strided = {s for s in stages if not has_rows(with_last(x, s.axis))}
    ends_real = stages[-1].kind == C2R
    if not ends_real and any(
        s.n >= cufft.LONG_COLUMN and s.n.bit_count() == 1 for s in strided - fits
    ):
        return set()  # cuFFT is far quicker at such an axis if it has the others too.
    are_powers_of_two = all(s.n.bit_count() == 1 for s in strided)
    is_slow = strided == {*stages} or (fits == {*stages} and not are_powers_of_two)
    takes_more = (
        problem.factor != 1
        or x.dtype != dtype
        or any(x.shape[stage.axis] < stage.input_length for stage in stages)
        or (ends_real and not may_overwrite)
    )
    return fits if takes_more or (is_slow and block.is_large(x)) else set()


def _add_stages(
    builder: Builder, problem: Problem, own: set[Stage], data: View, result: View
) -> None:
    """Each pass writes to the result if that has its shape, and the last of our own scales."""
    work, stages, is_free = problem.work, problem.stages, False
    if problem.name == "hfft":
        add_scaled_copy(
            builder, data, work, data := builder.temporary(data.shape, work, data.order()), 1, True
        )
    elif builder.overlap(data, result) is Overlap.PARTIAL:
        data = staged(builder, data)
    scaling = max(k for k, stage in enumerate(stages) if stage in own)
    runs = itertools.groupby(enumerate(stages), lambda each: each[0] if each[1] in own else -1)
    for number, run in ((number, [stage for _, stage in found]) for number, found in runs):
        shape = resized(data.shape, {stage.axis: stage.output_length for stage in run})
        dtype = rules.item_dtypes(run[-1].kind, work)[1]
        if (shape, dtype) == (result.shape, result.dtype):
            target = result
        elif is_free and (shape, dtype) == (data.shape, data.dtype):
            target = data
        else:
            target = builder.temporary(shape, dtype, data.order())
        if builder.overlap(data, target) is Overlap.PARTIAL:
            data = staged(builder, data)
        if number < 0:
            name = "ifft" if problem.is_backward else "fft"
            part = Problem(name, tuple(run), 1.0, work, shape, dtype)
            cufft.add_problem(builder, part, data, is_free, target)
        else:
            (stage,), factor = run, problem.factor if number == scaling else 1.0
            source = cropped(data, resized(data.shape, {stage.axis: stage.input_length}))
            if not block.add_stage(builder, problem, stage, source, target, factor):
                bluestein.add_stage(builder, problem, stage, source, target, factor)
        data, is_free = target, True
    add_scaled_copy(builder, data, data.dtype, result, 1, problem.name == "ihfft")
