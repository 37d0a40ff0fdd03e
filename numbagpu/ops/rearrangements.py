"""Planners of work that is only copies between views: joining, rolling and repeating."""

from __future__ import annotations

from collections.abc import Sequence

from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from numbagpu.arrays.creation import check_new
from numbagpu.core import views
from numbagpu.core.layout import DType, Ints, View, as_shape, resized
from numbagpu.core.promotion import check_out_dtype, promoted
from numbagpu.ops.steps import add_copy, apart, dense_copy
from numbagpu.runtime.dispatch.programs import Builder

_AXES_AT_ONCE = 4  # A roll is copies of blocks, and each axis doubles their number.


def _result(builder: Builder, shape: Ints, dtype: DType, order: Ints | None = None) -> View:
    check_new(as_shape(shape), dtype, "C")
    target = builder.result(shape, dtype, order)
    check_out_dtype(dtype, target.dtype)
    return target


def _split(view: View, shape: Ints) -> View:
    """A reshape that only divides axes, which any strides allow."""
    found = views.reshape(view, shape)
    assert found is not None
    return found


def _add_joined(builder: Builder, pieces: Sequence[View], axis: int, target: View) -> None:
    start = 0
    for x in [apart(builder, x, target) for x in pieces if x.size]:
        length = x.size * target.shape[axis] // target.size
        add_copy(builder, x, _split(target.narrow(axis, start, start + length), x.shape))
        start += length


def _dtype_of(pieces: Sequence[View]) -> DType:
    return promoted(list(dict.fromkeys(x.dtype for x in pieces)))


def plan_concat(builder: Builder, axis: int | None) -> None:
    pieces, first = builder.inputs, builder.inputs[0].shape
    if axis is None:
        shape, axis, order = (sum(x.size for x in pieces),), 0, None
    else:
        if not first:
            raise ValueError("0-d arrays have no axis to be joined along; use stack, or axis=None")
        axis = normalize_axis_index(axis, len(first))
        for x in pieces:
            if len(x.shape) != len(first) or resized(x.shape, {axis: first[axis]}) != first:
                raise ValueError(
                    f"cannot join shapes {first} and {x.shape}, as only axis {axis} may differ"
                )
        shape = resized(first, {axis: sum(x.shape[axis] for x in pieces)})  # type: ignore[assignment]
        orders = {x.order() for x in pieces}
        order = orders.pop() if len(orders) == 1 else None
    _add_joined(builder, pieces, axis, _result(builder, shape, _dtype_of(pieces), order))


def plan_stack(builder: Builder, axis: int) -> None:
    pieces, first = builder.inputs, builder.inputs[0].shape
    for x in pieces:
        if x.shape != first:
            raise ValueError(f"cannot stack shapes {first} and {x.shape}; they must be the same")
    axis = normalize_axis_index(axis, len(first) + 1)
    shape = (*first[:axis], len(pieces), *first[axis:])
    _add_joined(builder, pieces, axis, _result(builder, shape, _dtype_of(pieces)))


def plan_roll(builder: Builder, parameters: tuple[Ints, Ints | None]) -> None:
    """There is one shift for each axis. With no axes, they all apply to the flattened array."""
    (x,), (shifts, axes) = builder.inputs, parameters
    if axes is not None:
        totals = [0] * len(x.shape)
        axes = normalize_axis_tuple(axes, len(x.shape), allow_duplicate=True)
        for axis, shift in zip(axes, shifts, strict=True):
            totals[axis] += shift
        add_roll(builder, x, _result(builder, x.shape, x.dtype, x.order()), totals)
        return
    target, flat = _result(builder, x.shape, x.dtype), (x.size,)
    source = views.reshape(x, flat) or _split(dense_copy(builder, x), flat)
    if (rolled := views.reshape(target, flat)) is not None:
        add_roll(builder, source, rolled, [sum(shifts)])
    else:
        add_roll(builder, source, rolled := builder.temporary(flat, x.dtype), [sum(shifts)])
        add_copy(builder, _split(rolled, x.shape), target)


def add_roll(builder: Builder, x: View, target: View, totals: Sequence[int]) -> None:
    """``totals`` has a shift for every axis."""
    wrapped = (total % (extent or 1) for total, extent in zip(totals, x.shape, strict=True))
    shifts = [(axis, shift) for axis, shift in enumerate(wrapped) if shift]
    if shifts:
        x = apart(builder, x, target)
    while len(shifts) > _AXES_AT_ONCE:
        partial = builder.temporary(x.shape, x.dtype, x.order())
        _add_blocks(builder, x, partial, shifts[:_AXES_AT_ONCE])
        x, shifts = partial, shifts[_AXES_AT_ONCE:]
    _add_blocks(builder, x, target, shifts)


def _add_blocks(builder: Builder, x: View, target: View, shifts: list[tuple[int, int]]) -> None:
    if not shifts:
        add_copy(builder, x, target)
        return
    (axis, shift), rest = shifts[0], shifts[1:]
    n = x.shape[axis]
    _add_blocks(builder, x.narrow(axis, 0, n - shift), target.narrow(axis, shift, n), rest)
    _add_blocks(builder, x.narrow(axis, n - shift, n), target.narrow(axis, 0, shift), rest)


def _add_repeated(builder: Builder, x: View, counts: dict[int, int], target: View) -> None:
    """Gives ``x`` broadcast axes of those lengths at those places, and copies it in C order."""
    if target.size:
        x = apart(builder, x, target)
        shape, strides = list(x.shape), list(x.strides)
        for place, count in counts.items():
            shape.insert(place, count)
            strides.insert(place, 0)
        source = x._replace(shape=tuple(shape), strides=tuple(strides))
        add_copy(builder, source, _split(target, source.shape))


def plan_tile(builder: Builder, repetitions: Ints) -> None:
    (x,) = builder.inputs
    x = x.broadcast_to((1,) * (len(repetitions) - len(x.shape)) + x.shape)
    counts = (1,) * (len(x.shape) - len(repetitions)) + repetitions
    shape = tuple(count * extent for count, extent in zip(counts, x.shape, strict=True))
    places = {2 * axis: count for axis, count in enumerate(counts)}
    _add_repeated(builder, x, places, _result(builder, shape, x.dtype))


def plan_repeat(builder: Builder, parameters: tuple[int, int | None]) -> None:
    (x,), (count, axis) = builder.inputs, parameters
    x = x.broadcast_to(x.shape or (1,))
    if axis is None:
        axis, shape = len(x.shape) - 1, (x.size * count,)
    else:
        axis = normalize_axis_index(axis, len(x.shape))
        shape = resized(x.shape, {axis: x.shape[axis] * count})  # type: ignore[assignment]
    _add_repeated(builder, x, {axis + 1: count}, _result(builder, shape, x.dtype))
