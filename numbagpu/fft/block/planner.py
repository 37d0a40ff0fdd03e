"""Work along one axis that a single block FFT kernel can do.

Each function adds its steps and returns True, or adds none if the work does not suit the kernel.
"""

from __future__ import annotations

from numbagpu.core.layout import DType, View, real_dtype
from numbagpu.fft.block import clusters, rows
from numbagpu.fft.block.rows import add_rows, has_rows, readable
from numbagpu.fft.operands import with_fastest, with_last
from numbagpu.fft.rules import C2C, C2R, Problem, complex_dtype
from numbagpu.ops.steps import add_copy
from numbagpu.runtime.dispatch.programs import Builder, Overlap


def add_transform(builder: Builder, problem: Problem) -> bool:
    """For a whole call along one contiguous axis, where cuFFT would need a further pass: to
    normalise, to pad, or to spare the input of an inverse real transform."""
    (x,), out = builder.inputs, builder.out
    if len(problem.stages) != 1 or problem.name in ("hfft", "ihfft"):
        return False
    ((kind, axis, n),) = problem.stages
    if problem.factor == 1 and kind != C2R and x.shape[axis] >= n:
        return False
    sample = problem.work if kind == C2C else real_dtype(problem.work)
    group = rows.group_for(n, sample, builder.device)
    if not group or (out and builder.overlap(x, out) is Overlap.PARTIAL):
        return False
    for view, dtype in zip((x, out), problem.item_dtypes(), strict=True):
        if view and not (view.dtype == dtype and has_rows(with_last(view, axis))):
            return False
    result = builder.result(problem.shape, problem.dtype, with_fastest(x.order(), (axis,)))
    views = with_last(x, axis), None, with_last(result, axis)
    add_rows(builder, problem.name, group, views, problem.factor)
    return True


def add_cosine(
    builder: Builder, operation: str, source: View, target: View, axis: int, factors: complex
) -> bool:
    """For one of the operations in ``cosines``. The views are as ``dct.axis.add_axis`` has them."""
    group = rows.group_for(target.shape[axis], source.dtype, builder.device)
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
    bin_dtype = complex_dtype(dtype) if response.dtype.kind == "c" else real_dtype(dtype)
    group = rows.group_for(target.shape[-1], dtype, builder.device)
    if not group:
        views = source, response, target
        return not spoils_source and _add_cluster_filter(builder, *views, dtype, bin_dtype)
    if not (has_rows(source) or has_rows(target)):  # cuFFT takes strides as they are.
        return False
    source = readable(builder, source, dtype, spoils_source)
    response = readable(builder, response, bin_dtype, spoils_response)
    operation = "real filter" if dtype.kind == "f" else "filter"
    add_rows(builder, operation, group, (source, response, target), 1 / target.shape[-1])
    return True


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
