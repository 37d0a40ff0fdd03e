"""The planners that find the runs of equal items after a sort."""

from __future__ import annotations

from numbagpu.core.layout import View
from numbagpu.ops.engine.expressions import (
    BOOL,
    INT64,
    address,
    apply,
    cast,
    constant,
    item,
    node,
    write,
)
from numbagpu.ops.engine.loops import counter
from numbagpu.ops.engine.scans import add_scan, scanned
from numbagpu.ops.steps import add_map
from numbagpu.runtime.dispatch.programs import Builder


def plan_heads(builder: Builder, _: None) -> None:
    """Which of some sorted items are *heads*: those that begin a run of equal ones."""
    (x,) = builder.inputs
    target, count = builder.result(x.shape, BOOL), x.size
    if count:
        differs = node("not_equal", BOOL, item(0, x.dtype), item(1, x.dtype))
        neighbours = [x.narrow(0, 1, count), x.narrow(0, 0, count - 1)]
        add_map(builder, differs, neighbours, target.narrow(0, 1, count))
        add_map(builder, constant(True, BOOL), [], target.narrow(0, 0, 1))


def plan_run_lengths(builder: Builder, total: int) -> None:
    """From the places of the heads among so many items."""
    (starts,) = builder.inputs
    target, count = builder.result(starts.shape, INT64), starts.size
    if count:
        gap = apply("subtract", item(0, INT64), item(1, INT64))
        neighbours = [starts.narrow(0, 1, count), starts.narrow(0, 0, count - 1)]
        add_map(builder, gap, neighbours, target.narrow(0, 0, count - 1))
        rest = apply("subtract", address(0), item(1, INT64))
        last = [counter((1,), (0,), total), starts.narrow(0, count - 1, count)]
        add_map(builder, rest, last, target.narrow(0, count - 1, count))


def plan_run_numbers(builder: Builder, _: None) -> None:
    """The number of each item's run, at its place before the sort. From heads and ``argsort``."""
    heads, origins = builder.inputs
    start = View(heads.shape, (0,), *builder.result(heads.shape, INT64)[2:])
    one = cast(item(0, BOOL), INT64)
    offset = apply("multiply", item(1, INT64), constant(INT64.itemsize, INT64))
    number = apply("subtract", scanned(one), constant(1, INT64))
    effect = write(apply("add", address(2), offset), number, constant(True, BOOL))
    add_scan(builder, "add", one, (effect,), [heads, origins, start])
