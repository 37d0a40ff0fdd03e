"""The fused routes. Each adds its steps and returns True, or adds none if it does not apply."""

from __future__ import annotations

import numpy as np

from numbagpu.core.layout import DType, View, real_dtype
from numbagpu.fft.block import cluster_launches
from numbagpu.fft.block.complex_fft import Team
from numbagpu.fft.block.launches import (
    SHORTEST,
    Segments,
    has_rows,
    launch_for,
    overlap_save,
    team_for,
)
from numbagpu.fft.rules import C2C, C2R, R2C, Recipe
from numbagpu.ops.steps import add_copy, add_scaled_copy
from numbagpu.runtime.dispatch.programs import Builder, Overlap

# Overlap-save wastes a filter's length of each segment, and short segments run a little faster.
_SEGMENT_OVER_TAPS = 8
_USUAL_SEGMENTS = (1024, 4096)


def _with_last(view: View, axis: int) -> View:
    return view.permute([*(other for other in range(len(view.shape)) if other != axis), axis])


def _cropped(view: View, length: int) -> View:
    return view.narrow(len(view.shape) - 1, 0, min(length, view.shape[-1]))


def complex_dtype(dtype: DType) -> DType:
    return np.result_type(dtype, np.complex64)


def _without_repeats(view: View) -> View:
    return view.without_repeats((len(view.shape) - 1,))


def as_rows(
    builder: Builder, view: View, dtype: DType, is_safe: bool, conjugate: bool = False
) -> View:
    """The view, or a copy of it that the kernel can read."""
    conjugate = conjugate and view.dtype.kind == "c"
    if is_safe and view.dtype == dtype and has_rows(view) and not conjugate:
        return view
    distinct = _without_repeats(view)
    copy = builder.temporary(distinct.shape, dtype)
    add_scaled_copy(builder, distinct, dtype, copy, 1, conjugate)
    return copy.broadcast_to(view.shape)


def add_rows(
    builder: Builder,
    name: str,
    team: Team,
    views: tuple[View, View | None, View],
    dtype: DType,
    factors: complex,
    segments: Segments = Segments(),  # noqa: B008, as it is immutable.
) -> None:
    """By way of a temporary, if the kernel cannot write items of ``dtype`` to the target."""
    source, response, target = views
    output = target
    if target.dtype != dtype or not has_rows(target):
        output = builder.temporary(target.shape, dtype)
    builder.steps.append(
        launch_for(name, team, (source, response, output), factors, builder.device, segments)
    )
    if output is not target:
        add_copy(builder, output, target)


def _is_row_by_row(builder: Builder, source: View, target: View) -> bool:
    """Whether writing a row of the target can spoil no other row of the source."""
    return builder.overlap(source, target) is not Overlap.PARTIAL


def add_transform(builder: Builder, name: str, recipe: Recipe) -> bool:
    """For a whole call along one contiguous axis, where cuFFT would need a further pass: to
    normalise, to pad, or to spare the input of an inverse real transform."""
    (x,), out = builder.inputs, builder.out
    if len(recipe.stages) != 1 or "h" in name:
        return False
    (stage,), real = recipe.stages, real_dtype(recipe.work)
    if recipe.factor == 1 and stage.kind != C2R and x.shape[stage.axis] >= stage.n:
        return False
    team = team_for(stage.n, stage.kind != C2C, recipe.work, builder.device)
    dtypes = (
        (real if stage.kind == R2C else recipe.work),
        (real if stage.kind == C2R else recipe.work),
    )
    operands = zip((x, out), dtypes, strict=True)
    if not team or not all(
        not v or (v.dtype == dtype and has_rows(_with_last(v, stage.axis))) for v, dtype in operands
    ):
        return False
    if out and not _is_row_by_row(builder, x, out):
        return False
    order = (*(axis for axis in x.order() if axis != stage.axis), stage.axis)
    target = _with_last(builder.result(recipe.shape, recipe.dtype, order), stage.axis)
    factor = recipe.factor / 2 if stage.kind == R2C else recipe.factor
    add_rows(builder, name, team, (_with_last(x, stage.axis), None, target), dtypes[1], factor)
    return True


def add_filter(
    builder: Builder, source: View, response: View, target: View, axis: int, n: int, dtype: DType
) -> bool:
    """``dtype`` is that of the result as computed, which is real for a real filter."""
    work = complex_dtype(dtype)
    team = team_for(n, dtype.kind == "f", work, builder.device)
    is_safe = _is_row_by_row(builder, source, target)
    is_apart = builder.overlap(response, target) is Overlap.NONE
    source, response, target = (_with_last(view, axis) for view in (source, response, target))
    if not team or not (has_rows(source) or has_rows(target)):  # cuFFT takes strides as they are.
        return False
    source = as_rows(builder, _cropped(source, n), dtype, is_safe)
    response = as_rows(
        builder, response, work if response.dtype.kind == "c" else real_dtype(work), is_apart
    )
    name = "real filter" if dtype.kind == "f" else "filter"
    add_rows(builder, name, team, (source, response, target), dtype, 1 / n)
    return True


def add_cluster_filter(
    builder: Builder, source: View, response: View, target: View, axis: int, n: int, dtype: DType
) -> bool:
    """For whole rows that are too long for one block. The arguments are ``add_filter``'s."""
    team = cluster_launches.team_in_cluster(n, dtype, builder.device)
    if not team or not _is_row_by_row(builder, source, target):
        return False
    source, response, target = (_with_last(view, axis) for view in (source, response, target))
    if not all(v.dtype == dtype and v.shape[-1] == n and has_rows(v) for v in (source, target)):
        return False
    distinct = _without_repeats(response)
    if distinct.size >= target.size:  # Reordering it would cost a pass over as much as the data.
        return False
    response_dtype = dtype if response.dtype.kind == "c" else real_dtype(dtype)
    dealt = _dealt(builder, distinct, n // team.n, response_dtype).broadcast_to(target.shape)
    builder.steps.append(cluster_launches.launch_for(team, source, dealt, target, builder.device))
    return True


def _dealt(builder: Builder, view: View, hands: int, dtype: DType) -> View:
    """A copy whose rows have items ``hands k + c`` together, for each ``c`` in turn."""
    copy = builder.temporary(view.shape, dtype)
    length, step, size = view.shape[-1] // hands, view.strides[-1], dtype.itemsize
    shape = (*view.shape[:-1], hands, length)
    add_copy(
        builder,
        view._replace(shape=shape, strides=(*view.strides[:-1], step, hands * step)),
        copy._replace(shape=shape, strides=(*copy.strides[:-1], length * size, size)),
    )
    return copy


def _segment_length(taps: int, results: int) -> int:
    shortest, longest = _USUAL_SEGMENTS
    ample = max(min(max(_SEGMENT_OVER_TAPS * (taps - 1), shortest), longest), 2 * taps)
    return max(SHORTEST, 1 << (min(ample, results + taps - 1) - 1).bit_length())


def add_convolution(
    builder: Builder,
    operands: tuple[View, View],
    conjugates: tuple[bool, bool],
    target: View,
    axis: int,
    first: int,
    dtype: DType,
) -> bool:
    """Overlap-save of a signal and its taps. The target is the full result from item ``first``."""
    is_apart = builder.overlap(operands[0], target) is Overlap.NONE
    signal, taps, target = (_with_last(view, axis) for view in (*operands, target))
    work, is_real = complex_dtype(dtype), dtype.kind == "f"
    n = _segment_length(taps.shape[-1], target.shape[-1])
    team = team_for(n, is_real, work, builder.device)
    if not team:
        return False
    taps = as_rows(builder, _without_repeats(taps), dtype, True, conjugates[1])
    response = builder.temporary((*taps.shape[:-1], team.n + is_real), work)
    add_rows(
        builder,
        "rfft" if is_real else "fft",
        team,
        (taps, None, response),
        work,
        0.5 if is_real else 1,
    )
    signal = as_rows(builder, signal, dtype, is_apart, conjugates[0])
    views = (signal, response.broadcast_to((*target.shape[:-1], response.shape[-1])), target)
    segments = overlap_save(n, taps.shape[-1], first, target.shape[-1])
    add_rows(builder, "real filter" if is_real else "filter", team, views, dtype, 1 / n, segments)
    return True


def add_cosine(
    builder: Builder,
    name: str,
    source: View,
    target: View,
    axis: int,
    n: int,
    dtype: DType,
    factors: complex,
) -> bool:
    """``name`` is dct2, dst2, dct3 or dst3, and ``dtype`` is real. See ``recipes.Parts``."""
    team = team_for(n, True, complex_dtype(dtype), builder.device)
    if not team:
        return False
    is_safe = _is_row_by_row(builder, source, target)
    source = as_rows(builder, _cropped(_with_last(source, axis), n), dtype, is_safe)
    add_rows(builder, name, team, (source, None, _with_last(target, axis)), dtype, factors)
    return True
