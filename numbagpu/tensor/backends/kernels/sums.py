"""Sums of products that need no tiles, as maps and reductions of the loop in ``ops``."""

from __future__ import annotations

import functools
import itertools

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
    """The threads follow the larger operand, so this suits work that reads its items once."""
    if not work.terms:
        add_unrolled_sums(builder, work)
        return
    loops = [*work.outputs[::-1], *work.terms[::-1]]
    shape = tuple(axis.extent for axis in loops)
    views = [
        View(shape, tuple(axis.strides[k] for axis in loops), *x[2:])
        for k, x in enumerate(work.operands)
    ]
    strides = (*(axis.strides[2] for axis in work.outputs[::-1]), *[0] * len(work.terms))
    views.append(View(shape, strides, *work.out[2:]))
    terms, effects = _reduced(work.dtypes, len(work.operands), work.flags)
    add_reduction(builder, terms, effects, views, len(work.outputs), CALLS_SCALAR)


def add_unrolled_sums(builder: Builder, work: LoopNest) -> None:
    """A map with operands for each term. The threads follow the result, as tiny matrices need."""
    loops = work.outputs[::-1]
    shape = tuple(axis.extent for axis in loops)

    def view(x: View, side: int, offset: int) -> View:
        strides = tuple(axis.strides[side] for axis in loops)
        return x._replace(shape=shape, strides=strides, offset=x.offset + offset)

    views = [
        view(x, k, sum(i * axis.strides[k] for i, axis in zip(index, work.terms, strict=True)))
        for index in itertools.product(*[range(axis.extent) for axis in work.terms])
        for k, x in enumerate(work.operands)
    ]
    effects = _unrolled(work.dtypes, len(work.operands), work.flags, len(views))
    builder.steps.append(map_launch(effects, [*views, view(work.out, 2, 0)], CALLS_SCALAR))


@functools.cache
def _reduced(dtypes: Dtypes, operands: int, flags: int) -> tuple[Terms, Nodes]:
    work = np.dtype(dtypes.work)
    total = apply("add", combined(0, 0, work), constant(0, work))  # The monoid's identity is -0.0.
    term = Term("add", (_product(dtypes, 0, operands, flags),))
    return (term,), _written(dtypes, total, operands, flags)


@functools.cache
def _unrolled(dtypes: Dtypes, operands: int, flags: int, out: int) -> Nodes:
    """``out`` is the result's place among the views, after the operands of each term."""
    products = [_product(dtypes, first, operands, flags) for first in range(0, out, operands)]
    if len(products) > 1:  # A sum starts from +0.0, as on the other routes.
        products.insert(0, constant(0, np.dtype(dtypes.work)))
    return _written(dtypes, functools.reduce(functools.partial(apply, "add"), products), out, flags)


def _product(dtypes: Dtypes, first: int, operands: int, flags: int) -> Node:
    """Of the views from ``first`` on. Bit ``k`` of the flags conjugates factor ``k``."""
    source, work, _ = map(np.dtype, dtypes)
    factors = [cast(item(first + k, source), work) for k in range(operands)]
    factors = [apply("conj", x) if flags >> k & 1 else x for k, x in enumerate(factors)]
    return functools.reduce(functools.partial(apply, "multiply"), factors)


def _written(dtypes: Dtypes, total: Node, out: int, flags: int) -> Nodes:
    _, work, target = map(np.dtype, dtypes)
    value = _scaled(total, scalar(0, work), work)
    if flags & READS_OUT:
        before = cast(item(out, target), work)
        value = apply("add", value, _scaled(before, scalar(1, work), work))
    return (store(out, cast(value, target)),)


def _scaled(x: Node, factor: Node, work: DType) -> Node:
    product = apply("multiply", x, factor)
    if work.kind != "c":
        return product
    # Times 1 + 0j, an infinite part would make a NaN.
    return apply("where", node("equal", BOOL, factor, constant(1, work)), x, product)
