"""The planners of sorts and searches."""

from __future__ import annotations

from typing import NamedTuple

from numpy.lib.array_utils import normalize_axis_index

from numbagpu.core import views
from numbagpu.core.layout import View, is_c_contiguous
from numbagpu.core.promotion import check_out_dtype, promoted
from numbagpu.ops.engine.expressions import (
    INT64,
    address,
    cast,
    item,
    scalar,
    search,
)
from numbagpu.ops.engine.sorts import add_sort
from numbagpu.ops.scalars import packed
from numbagpu.ops.steps import add_copy, add_map, apart, dense_copy, readable
from numbagpu.runtime.dispatch.programs import Builder, Overlap


class Sort(NamedTuple):
    axis: int | None
    descending: bool
    gives_indices: bool


def plan_sort(builder: Builder, sort: Sort) -> None:
    """Rows that are not dense go through a copy, which costs less than one pass of the sort."""
    (x,) = builder.inputs
    dtype = INT64 if sort.gives_indices else x.dtype
    if sort.gives_indices and not x.shape:  # As in NumPy, whose ``sort`` refuses it.
        x = x.broadcast_to((1,))
    if sort.axis is None:
        target = builder.result((x.size,), dtype)
    else:
        axis = normalize_axis_index(sort.axis, len(x.shape))
        order = [*(k for k in x.order() if k != axis), axis]
        x, target = x.permute(order), builder.result(x.shape, dtype, x.order()).permute(order)
    check_out_dtype(dtype, target.dtype)
    if not x.size:
        return
    source = x if _is_dense(x) else dense_copy(builder, x)
    is_apart = builder.overlap(source, target) is Overlap.NONE
    is_direct = is_apart and target.dtype == dtype and _is_dense(target)
    written = target if is_direct else builder.temporary(target.shape, dtype)
    rows = views.reshape(source, target.shape)
    assert rows is not None
    add_sort(builder, rows, written, sort.descending, sort.gives_indices)
    if not is_direct:
        add_copy(builder, written, target)


def _is_dense(x: View) -> bool:
    return x.is_aligned() and is_c_contiguous(x.shape, x.strides, x.dtype.itemsize)


def plan_search(builder: Builder, is_right: bool) -> None:
    """The inputs are the sorted items, which have one axis, and the values to place among them."""
    items, values = builder.inputs
    target = builder.result(values.shape, INT64, values.order())
    check_out_dtype(INT64, target.dtype)
    items = readable(builder, apart(builder, items, target))
    value = cast(item(0, values.dtype), promoted([items.dtype, values.dtype]))
    place = search(address(1), scalar(0, INT64), scalar(1, INT64), items.dtype, value, is_right)
    start = View((), (), *items[2:]).broadcast_to(values.shape)
    scalars = packed(INT64, *items.shape, *items.strides)
    add_map(builder, place, [values, start], target, scalars)
