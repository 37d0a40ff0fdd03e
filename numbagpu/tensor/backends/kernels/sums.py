"""Sums that read each item about once, and products with no sum, as uses of the loop in ``ops``."""

from __future__ import annotations

import functools

import numpy as np

from numbagpu.core.layout import DType, View
from numbagpu.ops.engine.expressions import (
    BOOL,
    Node,
    Nodes,
    apply,
    cast,
    combined,
    constant,
    item,
    node,
    scalar,
    store,
)
from numbagpu.ops.engine.maps import map_launch
from numbagpu.ops.engine.monoids import Term
from numbagpu.ops.engine.reductions import Terms, add_reduction
from numbagpu.ops.steps import CALLS_SCALAR
from numbagpu.runtime.dispatch.programs import Builder
from numbagpu.tensor.backends.kernels.common import READS_OUT, Dtypes, LoopNest


def add_sums(builder: Builder, work: LoopNest) -> None:
    count, loops = len(work.operands), [*work.outputs[::-1], *work.terms[::-1]]
    shape, sides = tuple(axis.extent for axis in loops), (0, 1)[:count]
    views = [
        View(shape, tuple(axis.strides[k] for axis in loops), *work.operands[k][2:]) for k in sides
    ]
    strides = (*(axis.strides[2] for axis in work.outputs[::-1]), *[0] * len(work.terms))
    views.append(View(shape, strides, *work.out[2:]))
    terms, effects = _typed(work.dtypes, count, work.flags, bool(work.terms))
    if terms:
        add_reduction(builder, terms, effects, views, len(work.outputs), CALLS_SCALAR)
    else:
        builder.steps.append(map_launch(effects, views, CALLS_SCALAR))


@functools.cache
def _typed(dtypes: Dtypes, operands: int, flags: int, is_sum: bool) -> tuple[Terms, Nodes]:
    """Bit ``k`` of the flags conjugates operand ``k``."""
    source, work, target = map(np.dtype, dtypes)
    factors = [cast(item(k, source), work) for k in range(operands)]
    factors = [apply("conj", x) if flags >> k & 1 else x for k, x in enumerate(factors)]
    product = functools.reduce(functools.partial(apply, "multiply"), factors)
    value = product
    if is_sum:  # The monoid's identity is -0.0.
        value = apply("add", combined(0, 0, work), constant(0, work))
    value = _scaled(value, scalar(0, work), work)
    if flags & READS_OUT:
        before = cast(item(operands, target), work)
        value = apply("add", value, _scaled(before, scalar(1, work), work))
    return (Term("add", (product,)),) if is_sum else (), (store(operands, cast(value, target)),)


def _scaled(x: Node, factor: Node, work: DType) -> Node:
    product = apply("multiply", x, factor)
    if work.kind != "c":
        return product
    # Times 1 + 0j, an infinite part would make a NaN.
    return apply("where", node("equal", BOOL, factor, constant(1, work)), x, product)
