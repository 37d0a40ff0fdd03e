"""The planners of gathers and scatters.

No kernel here touches memory by an index that it has not checked. One that meets an index out of
range sets a *flag*, a 0-d int32, to that index array's number plus one.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from numbagpu.core import views
from numbagpu.core.layout import (
    Ints,
    View,
    alignment,
    broadcast_shape,
    dense_strides,
    resized,
)
from numbagpu.core.promotion import check_out_dtype
from numbagpu.ops.copies import cast_warning
from numbagpu.ops.engine.expressions import (
    BOOL,
    INT64,
    Node,
    address,
    apply,
    cast,
    constant,
    item,
    node,
    raise_to,
    read,
    scalar,
    store,
    write,
)
from numbagpu.ops.engine.loops import SHORT, counter
from numbagpu.ops.engine.maps import map_launch
from numbagpu.ops.scalars import packed
from numbagpu.ops.steps import add_copy, add_fill, apart, readable, staged, writable
from numbagpu.ops.traversal import CARRIERS
from numbagpu.runtime.dispatch.programs import Builder

_INT32, _UINT64 = np.dtype("int32"), np.dtype("uint64")
_ZERO, _TRUE = constant(0, INT64), constant(True, BOOL)


class Gather(NamedTuple):
    """Index arrays for these ``axes``, whose common shape stands at ``place`` among the others.

    Without a place, they broadcast with the array itself, as in ``take_along_axis``.
    """

    axes: Ints
    place: int | None

    def spread(self, x: View, indices: Sequence[View]) -> tuple[View, list[View]]:
        """Both in the shape of the result. That of ``x`` stays at index 0 of the gathered axes."""
        try:
            if self.place is None:
                first = x._replace(shape=resized(x.shape, dict.fromkeys(self.axes, 1)))
                shape = broadcast_shape([each.shape for each in (first, *indices)])
                return first.broadcast_to(shape), [each.broadcast_to(shape) for each in indices]
            common = broadcast_shape([each.shape for each in indices])
        except ValueError as error:
            raise IndexError(f"the indices do not fit: {error}") from None
        rest, at = x.permute([k for k in range(len(x.shape)) if k not in self.axes]), self.place
        shape, after = (*rest.shape[:at], *common, *rest.shape[at:]), len(rest.shape) - at
        base = View(shape, (*rest.strides[:at], *[0] * len(common), *rest.strides[at:]), *x[2:])
        padded = [i.repeated(i.shape + (1,) * after) for i in indices]
        return base, [each.broadcast_to(shape) for each in padded]

    def words(self, x: View, strides: Ints | None = None) -> bytes:
        """The scalars of ``_located``: each gathered axis's extent and stride."""
        steps = strides or [x.strides[axis] for axis in self.axes]
        return packed(
            INT64, *(n for a, s in zip(self.axes, steps, strict=True) for n in (x.shape[a], s))
        )

    def refuse_empty_axes(self, x: View, shape: Ints) -> None:
        for axis in self.axes:
            if not x.shape[axis] and 0 not in shape:
                raise IndexError(f"every index is out of bounds for axis {axis}, which is empty")


def _located(indices: Sequence[View], start: Node, slot: int = 0) -> tuple[Node, list[Node]]:
    """The address that the first operands name, and for each whether it is out of range."""
    faults = []
    for k, view in enumerate(indices):
        extent, index = scalar(slot + 2 * k, INT64), cast(item(k, view.dtype), INT64)
        if view.dtype.kind == "i":
            is_negative = node("less", BOOL, index, _ZERO)
            index = apply("where", is_negative, apply("add", index, extent), index)
        faults.append(node("greater_equal", BOOL, cast(index, _UINT64), cast(extent, _UINT64)))
        safe = apply("where", faults[-1], _ZERO, index)
        start = apply("add", start, apply("multiply", safe, scalar(slot + 2 * k + 1, INT64)))
    return start, faults


def _reports(faults: Sequence[Node], flag: int) -> tuple[Node, ...]:
    return tuple(write(address(flag), constant(k, _INT32), x) for k, x in enumerate(faults, 1))


def _in_widest_items(base: View, other: View, strides: Ints, indices: list[View]) -> list[View]:
    """Those views, with whole rows taken in the largest pieces that every row is aligned to."""
    size, last = base.dtype.itemsize, len(base.shape) - 1
    everything = [base, other, *indices]
    if last < 0 or base.dtype != other.dtype or any(i.strides[last] for i in indices):
        return everything
    if base.strides[last] != size or other.strides[last] != size:
        return everything
    nbytes = base.shape[last] * size
    outer = (*base.strides[:last], *other.strides[:last], *strides)
    carrier = np.dtype(CARRIERS[alignment(nbytes, base.start, other.start, *outer)])
    rows = [views.reinterpret(x, carrier) for x in everything[:2]]
    return [*rows, *(i.narrow(last, 0, rows[0].shape[last]) for i in indices)]


def plan_flag(builder: Builder, _: None) -> None:
    """A clear flag. The input only says where."""
    add_fill(builder, builder.result((), _INT32))


def plan_check(builder: Builder, extents: Ints) -> None:
    """Checks each input against its extent. ``out`` is the flag."""
    assert builder.out is not None
    for k, (index, extent) in enumerate(zip(builder.inputs, extents, strict=True), 1):
        if index.size:
            index = readable(builder, index.without_repeats())
            (fault,) = _located([index], _ZERO)[1]
            operands = [index, builder.out.broadcast_to(index.shape)]
            report = write(address(1), constant(k, _INT32), fault)
            builder.steps.append(map_launch((report,), operands, packed(INT64, extent, 0)))


def plan_gather(builder: Builder, gather: Gather) -> None:
    """The inputs are the array, its indices, and a flag unless they have been checked."""
    count = len(gather.axes)
    x, given, flags = builder.inputs[0], builder.inputs[1 : 1 + count], builder.inputs[1 + count :]
    if flags:
        builder.declare_output(flags[0].slot)
    x = readable(builder, x)
    base, indices = gather.spread(x, [readable(builder, each) for each in given])
    gather.refuse_empty_axes(x, base.shape)
    target = builder.result(base.shape, x.dtype)
    check_out_dtype(x.dtype, target.dtype)
    if not target.size:
        return
    written, strides = writable(builder, target, [x, *indices]), [x.strides[a] for a in gather.axes]
    base, pieces, *indices = _in_widest_items(base, written, tuple(strides), indices)
    place, faults = _located(indices, address(count))
    operands = [*indices, base, *(flag.broadcast_to(base.shape) for flag in flags), pieces]
    effects = (store(len(operands) - 1, cast(read(place, base.dtype), pieces.dtype)),)
    effects += _reports(faults, count + 1) if flags else ()  # type: ignore[assignment]
    builder.steps.append(map_launch(effects, operands, gather.words(x)))
    if written is not target:
        add_copy(builder, written, target)


def plan_scatter(builder: Builder, parameters: tuple[Gather, bool]) -> None:
    """The inputs are the values and the indices, which may be known to be distinct."""
    (gather, is_distinct), x = parameters, builder.out
    assert x is not None
    values, *given = (readable(builder, apart(builder, each, x)) for each in builder.inputs)
    written = x if x.is_aligned() else staged(builder, x)
    base, indices = gather.spread(written, given)
    try:
        values = values.broadcast_to(base.shape)
    except ValueError:
        raise ValueError(
            f"values of shape {values.shape} do not broadcast to the indexed shape {base.shape}"
        ) from None
    gather.refuse_empty_axes(x, base.shape)
    builder.warning = cast_warning(values.dtype, x.dtype)
    if not base.size:
        return
    count, words = len(indices), gather.words(written)
    place, _ = _located(indices, address(count))
    operands, condition = [*indices, base, values], _TRUE
    indexed = [k for k, n in enumerate(base.shape) if n > 1 and not base.strides[k]]
    if not is_distinct and any(values.strides[k] for k in indexed):
        condition, more, words = _add_contest(builder, gather, written, indices, indexed)
        operands[count + 1 : count + 1] = more
    value = cast(item(len(operands) - 1, values.dtype), x.dtype)
    # It leads the loop in C order, which the values might not, since they may be repeated.
    operands.append(counter(base.shape, dense_strides(base.shape, 1)))
    builder.steps.append(map_launch((write(place, value, condition),), operands, words))
    if written is not x:
        add_copy(builder, written, x)


def _add_contest(
    builder: Builder, gather: Gather, x: View, indices: list[View], indexed: list[int]
) -> tuple[Node, list[View], bytes]:
    """Of several values for one item the last must win, as in NumPy. So each first raises a mark
    for that item to its own number. Gives the test for the winner, its operands, and all scalars.
    """
    shape, count = indices[0].shape, len(indices)
    extents = tuple(shape[k] if k in indexed else 1 for k in range(len(shape)))
    dtype = _INT32 if math.prod(extents) < SHORT else INT64
    marks = builder.temporary(tuple(x.shape[axis] for axis in gather.axes), dtype)
    numbers = counter(extents, dense_strides(extents, 1))
    start = View((), (), *marks[2:])
    words = gather.words(x, marks.strides)
    place, number = _located(indices, address(count))[0], cast(address(count + 1), dtype)
    distinct = [View(extents, *each[1:]) for each in indices]
    operands = [*distinct, start.broadcast_to(extents), numbers]
    for effect in write(place, constant(-1, dtype), _TRUE), raise_to(place, number):
        builder.steps.append(map_launch((effect,), operands, words))

    # In the last launch the scalars of the marks follow those of the array.
    place = _located(indices, address(count + 1), 2 * count)[0]
    is_winner = node("equal", BOOL, read(place, dtype), cast(address(count + 2), dtype))
    more = [start.broadcast_to(shape), numbers.broadcast_to(shape)]
    return is_winner, more, gather.words(x) + words
