"""Work that a single block FFT kernel can do.

Each function that returns a bool adds its steps, or adds none if the work does not suit the kernel.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

from numbagpu.core.fast_lengths import has_large_prime
from numbagpu.core.layout import DType, View, real_dtype
from numbagpu.fft.block import clusters, columns, rows, tiles
from numbagpu.fft.block.access import UNSEGMENTED
from numbagpu.fft.block.rows import add_rows, has_rows, readable
from numbagpu.fft.block.stockham.groups import ThreadGroup
from numbagpu.fft.block.tiling import tiling_for
from numbagpu.fft.operands import with_fastest, with_last
from numbagpu.fft.rules import C2C, C2R, R2C, Problem, Stage, complex_dtype
from numbagpu.ops.steps import add_copy
from numbagpu.runtime.devices import Device
from numbagpu.runtime.dispatch.programs import Builder, Overlap

# Each length has its own kernel. On less data than this, one saves microseconds and takes about a
# second to compile, which a program that meets many lengths would never get back.
FEWEST_BYTES = 256 << 10
_REAL_OPERATIONS = {R2C: "rfft", C2R: "irfft"}


def is_worth_compiling(lengths: Iterable[int], nbytes: int) -> bool:
    """Powers of two always are, since there are few of them."""
    return nbytes >= FEWEST_BYTES or all(n.bit_count() == 1 for n in lengths)


def is_large(view: View) -> bool:
    return view.size * view.dtype.itemsize >= FEWEST_BYTES


def _if_it_pays(group: ThreadGroup | None, view: View) -> ThreadGroup | None:
    """cuFFT has quicker ways than Bluestein's for all but large primes."""
    if not group or (group.is_padded and not has_large_prime(group.n)):
        return None
    return (
        group
        if is_worth_compiling([group.n], view.size * group.itemsize >> group.is_paired)
        else None
    )


def _sample_dtype(stage: Stage, work: DType) -> DType:
    return work if stage.kind == C2C else real_dtype(work)


def _bin_dtype(response: View, dtype: DType) -> DType:
    """A response keeps its kind, and takes the precision of the arithmetic."""
    return complex_dtype(dtype) if response.dtype.kind == "c" else real_dtype(dtype)


def _row_group(view: View, n: int, dtype: DType, device: Device) -> ThreadGroup | None:
    return _if_it_pays(rows.group_for(n, dtype, device), view)


def _fastest_other(view: View, axis: int) -> int | None:
    """The axis across the columns, if the view has enough of them side by side."""
    others = (k for k, n in enumerate(view.shape) if k != axis and n >= columns.NARROWEST)
    return next((k for k in others if view.strides[k] == view.dtype.itemsize), None)


def group_for_stage(stage: Stage, x: View, work: DType, device: Device) -> ThreadGroup | None:
    """The group of the kernel that takes this stage with no copy, for data that lies as ``x``."""
    sample = _sample_dtype(stage, work)
    if has_rows(with_last(x, stage.axis)):
        return _row_group(x, stage.n, sample, device)
    is_usual = stage.kind == C2C and stage.n >= rows.SHORTEST  # The filters share its kernel.
    if not (is_usual or is_large(x)) or _fastest_other(x, stage.axis) is None:
        return None
    return _if_it_pays(columns.group_for(stage.n, sample, device), x)


def add_stage(
    builder: Builder, problem: Problem, stage: Stage, source: View, target: View, factor: float
) -> bool:
    """The views agree but for the stage's axis, along which the source may be short.

    They are the same items or share none. Rows that do not lie as the kernel needs are copied.
    """
    axis, work, inverse = stage.axis, problem.work, problem.is_backward
    across = None if has_rows(with_last(source, axis)) else _fastest_other(source, axis)
    if across is not None and (group := group_for_stage(stage, source, work, builder.device)):
        views, place = [with_last(x, across) for x in (source, target)], axis - (axis > across)
        if all(columns.has_columns(view, place) for view in views):
            factors = complex(factor, -1 if inverse else 1)
            operands = views[0], None, views[1]
            operation = _REAL_OPERATIONS.get(stage.kind, "fft or inverse")
            builder.steps.append(
                columns.launch_for(
                    operation, group, operands, place, factors, builder.device, UNSEGMENTED
                )
            )
            return True
    group = _row_group(source, stage.n, _sample_dtype(stage, work), builder.device)
    if group:
        operation = _REAL_OPERATIONS.get(stage.kind, "ifft" if inverse else "fft")
        rows_of = readable(
            builder, with_last(source, axis), real_dtype(work) if stage.kind == R2C else work
        )
        add_rows(builder, operation, group, (rows_of, None, with_last(target, axis)), factor)
    return group is not None


def add_tiles(builder: Builder, problem: Problem) -> bool:
    """For a whole call along two axes, of which the last, or real one, is contiguous."""
    (x,), out, device = builder.inputs, builder.out, builder.device
    if len({stage.axis for stage in problem.stages}) != 2 or len(problem.stages) != 2:
        return False
    outer, inner = sorted(problem.stages, key=lambda stage: -abs(x.strides[stage.axis]))
    if outer.kind != C2C or problem.name not in tiles.PASSES:
        return False
    sample, axes = _sample_dtype(inner, problem.work), (outer.axis, inner.axis)
    tiling = tiling_for(outer.n, inner.n, sample, device)
    nbytes = math.prod(problem.shape) * problem.dtype.itemsize
    if not tiling or not is_worth_compiling((outer.n, inner.n), nbytes):
        return False
    order = with_fastest(range(len(x.shape)), axes)
    if out and (builder.overlap(x, out) is Overlap.PARTIAL or out.dtype.kind != problem.dtype.kind):
        return False
    if not all(columns.has_columns(v.permute(order), len(order) - 2) for v in (x, out) if v):
        return False
    result = builder.result(problem.shape, problem.dtype, with_fastest(x.order(), axes[1:]))
    views = x.permute(order), None, result.permute(order)
    builder.steps.append(tiles.launch_for(problem.name, tiling, views, problem.factor, device))
    return True


def add_cosine(
    builder: Builder, operation: str, source: View, target: View, axis: int, factors: complex
) -> bool:
    """For one of the operations in ``cosines``. The views are as ``dct.axis.add_axis`` has them."""
    group = _row_group(target, target.shape[axis], source.dtype, builder.device)
    if group:
        source = readable(builder, with_last(source, axis), source.dtype)
        add_rows(builder, operation, group, (source, None, with_last(target, axis)), factors)
    return group is not None


def add_filter(
    builder: Builder, source: View, response: View, target: View, axis: int, dtype: DType
) -> bool:
    """The views are as ``filtering.add_filter`` has them. ``dtype`` is that of the result as
    computed, which is real for a real filter."""
    # In place, each row is read before it is written. Any other overlap could spoil another row.
    spoils_source = builder.overlap(source, target) is Overlap.PARTIAL
    spoils_response = builder.overlap(response, target) is not Overlap.NONE
    source, response, target = (with_last(view, axis) for view in (source, response, target))
    bin_dtype = _bin_dtype(response, dtype)
    if not (has_rows(source) or has_rows(target)):
        return not spoils_source and _add_column_filter(builder, source, response, target, dtype)
    group = _row_group(target, target.shape[-1], dtype, builder.device)
    if not group:
        views = source, response, target
        return not spoils_source and _add_cluster_filter(builder, *views, dtype, bin_dtype)
    source = readable(builder, source, dtype, spoils_source)
    response = readable(builder, response, bin_dtype, spoils_response)
    operation = "real filter" if dtype.kind == "f" else "filter"
    add_rows(builder, operation, group, (source, response, target), 1 / target.shape[-1])
    return True


def _add_column_filter(
    builder: Builder, source: View, response: View, target: View, dtype: DType
) -> bool:
    n, axis, device = target.shape[-1], len(target.shape) - 2, builder.device
    across = _fastest_other(source, axis + 1)
    if across is None or dtype.kind != "c" or not is_large(target):
        return False
    source, response, target = (with_last(view, across) for view in (source, response, target))
    group = _if_it_pays(columns.group_for(n, dtype, device), target)
    if not (group and all(columns.has_columns(view, axis) for view in (source, target))):
        return False
    response = _with_columns(builder, response.without_repeats((axis,)), dtype, axis, target)
    views = source, response.broadcast_to((*target.shape[:-1], response.shape[-1])), target
    builder.steps.append(
        columns.launch_for("filter", group, views, axis, 1 / n, device, UNSEGMENTED)
    )
    return True


def add_tile_filter(
    builder: Builder, source: View, response: View, target: View, dtype: DType
) -> bool:
    """As ``add_filter``, along the last two axes, where the source is as long as the target."""
    (height, width), axis, device = target.shape[-2:], len(target.shape) - 2, builder.device
    tiling = tiling_for(height, width, dtype, device)
    if not tiling or not is_worth_compiling((height, width), target.size * dtype.itemsize):
        return False
    if dtype.kind == "f" and tiling.blocks > 1:  # Three passes measure a tenth quicker.
        return False
    if builder.overlap(source, target) is Overlap.PARTIAL or target.dtype.kind != dtype.kind:
        return False
    if not all(columns.has_columns(view, axis) for view in (source, target)):
        return False
    bin_dtype = _bin_dtype(response, dtype)
    bins = _with_columns(
        builder, response.without_repeats((axis, axis + 1)), bin_dtype, axis, target
    )
    operation = "real filter" if dtype.kind == "f" else "filter"
    views = source, bins.broadcast_to(response.shape), target
    builder.steps.append(tiles.launch_for(operation, tiling, views, 1 / (height * width), device))
    return True


def _with_columns(builder: Builder, view: View, dtype: DType, axis: int, target: View) -> View:
    """The view, or a copy, that has this dtype and columns, and lies apart from the target."""
    is_apart = builder.overlap(view, target) is Overlap.NONE
    if is_apart and view.dtype == dtype and columns.has_columns(view, axis):
        return view
    add_copy(builder, view, copy := builder.temporary(view.shape, dtype))
    return copy


def _add_cluster_filter(
    builder: Builder, source: View, response: View, target: View, dtype: DType, bin_dtype: DType
) -> bool:
    n, distinct = target.shape[-1], rows.distinct_rows(response)
    group = clusters.group_for(n, dtype, builder.device)
    is_whole = all(v.dtype == dtype and v.shape[-1] == n and has_rows(v) for v in (source, target))
    # Reordering a response for each row would cost a pass over as much as the data.
    if not group or not is_whole or distinct.size >= target.size:
        return False
    response = _deinterleaved(builder, distinct, n // group.n, bin_dtype).broadcast_to(target.shape)
    builder.steps.append(clusters.launch_for(group, source, response, target, builder.device))
    return True


def _deinterleaved(builder: Builder, view: View, parts: int, dtype: DType) -> View:
    """A copy whose rows have items ``parts k + c`` together, for each ``c`` in turn."""
    copy = builder.temporary(view.shape, dtype)
    length, step, size = view.shape[-1] // parts, view.strides[-1], dtype.itemsize
    shape = (*view.shape[:-1], parts, length)
    add_copy(
        builder,
        view._replace(shape=shape, strides=(*view.strides[:-1], step, parts * step)),
        copy._replace(shape=shape, strides=(*copy.strides[:-1], length * size, size)),
    )
    return copy
