"""The planners that pack the items which a mask selects, or their positions, by a scan."""

from __future__ import annotations

import numpy as np

from numbagpu.core import views
from numbagpu.core.layout import (
    Ints,
    View,
)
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
    scalar,
    write,
)
from numbagpu.ops.engine.loops import SHORT, counter
from numbagpu.ops.engine.scans import add_scan, scanned
from numbagpu.ops.scalars import packed
from numbagpu.ops.steps import dense_copy
from numbagpu.runtime.dispatch.programs import Builder

_INT32 = np.dtype("int32")


def plan_select(builder: Builder, count: int) -> None:
    """``x[mask]`` for inputs of one shape, where the mask has so many true items."""
    x, mask = (_flat(builder, each) for each in builder.inputs)
    target = builder.result((count,), x.dtype)
    _add_compaction(builder, mask, [item(2, x.dtype)], target, [x])


def plan_nonzero(builder: Builder, count: int) -> None:
    """One row for each axis of the input, which has so many true items."""
    (mask,) = builder.inputs
    target, rest, values = builder.result((len(mask.shape), count), INT64), address(2), []
    for slot in range(len(mask.shape), 1, -1):
        values.append(apply("remainder", rest, scalar(slot, INT64)))
        rest = apply("floor_divide", rest, scalar(slot, INT64))
    positions = counter((mask.size,), (1,))
    _add_compaction(
        builder, _flat(builder, mask), [rest, *values[::-1]], target, [positions], mask.shape[1:]
    )


def _flat(builder: Builder, x: View) -> View:
    flat = views.reshape(x, (x.size,)) if x.is_aligned() else None
    return flat or views.reshape(dense_copy(builder, x), (x.size,))  # type: ignore[return-value]


def _add_compaction(
    builder: Builder,
    mask: View,
    values: list[Node],
    target: View,
    operands: list[View],
    numbers: Ints = (),
) -> None:
    """Packs each value's selected items into a row of the dense target.

    The values may use operands from number 2 on, and scalars from slot 2 on.
    """
    count, size = target.shape[-1], target.dtype.itemsize
    if not count:
        return
    chosen = cast(item(0, mask.dtype), BOOL)
    one = cast(chosen, _INT32 if mask.size < SHORT else INT64)
    number = cast(scanned(one), INT64)
    # Another thread's work could have changed the mask since it was counted.
    is_written = apply("logical_and", chosen, node("less_equal", BOOL, number, scalar(0, INT64)))
    place, effects = apply("add", address(1), apply("multiply", number, constant(size, INT64))), []
    for value in values:
        effects.append(write(place, value, is_written))
        place = apply("add", place, scalar(1, INT64))
    before = View(mask.shape, (0,), target.dtype, target.offset - size, target.slot)
    scalars = packed(INT64, count, count * size, *numbers)
    add_scan(builder, "add", one, tuple(effects), [mask, before, *operands], scalars)
