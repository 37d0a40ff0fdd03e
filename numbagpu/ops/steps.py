"""Maps, fills, copies, products and sums as steps of a program, for any views and any overlap."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from numbagpu.core.layout import DType, View, real_dtype
from numbagpu.ops.engine import expressions
from numbagpu.ops.engine.expressions import Node, apply, cast, item, scalar, store
from numbagpu.ops.engine.loops import NO_MEMORY, Scalars
from numbagpu.ops.engine.maps import map_launch
from numbagpu.ops.engine.monoids import Term
from numbagpu.ops.engine.reductions import add_reduction
from numbagpu.ops.traversal import Walk
from numbagpu.runtime.dispatch.launcher import SCALAR_BYTES, Launch
from numbagpu.runtime.dispatch.programs import Builder, Overlap

ZERO = bytes(SCALAR_BYTES)
CALLS_SCALAR = True


def add_map(
    builder: Builder, value: Node, operands: Sequence[View], target: View, scalars: Scalars = None
) -> None:
    """Stores a value, cast as by ``astype``. The operands have the target's shape."""
    if 0 in target.shape:
        return
    views = [readable(builder, x, target) for x in operands]
    views.append(written := writable(builder, target))
    builder.steps.append(map_launch(_stored(value, len(operands), target.dtype), views, scalars))
    if written is not target:
        add_copy(builder, written, target)


@functools.cache
def _stored(value: Node, operand: int, dtype: DType) -> expressions.Nodes:
    return (store(operand, cast(value, dtype)),)


def readable(builder: Builder, source: View, target: View | None = None) -> View:
    """It or a copy: aligned, and such that writing the target's items in any order is harmless."""
    if source.slot == NO_MEMORY:
        return source
    is_safe = target is None or builder.overlap(source, target) is not Overlap.PARTIAL
    return source if is_safe and source.is_aligned() else staged(builder, source)


def apart(builder: Builder, source: View, target: View) -> View:
    """It or a copy, which shares no memory with the target."""
    return source if builder.overlap(source, target) is Overlap.NONE else staged(builder, source)


def writable(builder: Builder, target: View, sources: Sequence[View] = ()) -> View:
    """It, if it is aligned and apart from the sources; or a temporary, to be copied there."""
    is_apart = all(builder.overlap(x, target) is Overlap.NONE for x in sources) if sources else True
    if is_apart and target.is_aligned():
        return target
    return builder.temporary(target.shape, target.dtype, target.order())


def add_fill(builder: Builder, target: View, pattern: bytes | bool = ZERO) -> None:
    """``pattern`` is one item, repeated to fill 16 bytes."""
    if not target.size:
        return
    if pattern != ZERO and not target.is_aligned():  # Pieces of an item differ from each other.
        single = builder.temporary((), target.dtype)
        add_fill(builder, single, pattern)
        add_copy(builder, single.broadcast_to(target.shape), target)
        return
    _, pieces = Walk.over(target, target).in_widest_items().views()
    builder.steps.append(map_launch((store(0, scalar(0, pieces.dtype)),), [pieces], pattern))


def add_copy(builder: Builder, source: View, target: View) -> None:
    """Casts as ``astype`` does."""
    kinds = {source.dtype.kind, target.dtype.kind}
    if kinds <= {"i", "u"} and source.dtype.itemsize == target.dtype.itemsize:
        source = source._replace(dtype=target.dtype)
    if source.dtype != target.dtype:
        add_map(builder, item(0, source.dtype), [source], target)
    elif target.size and builder.overlap(source, target) is not Overlap.SAME:
        if builder.overlap(source, target) is Overlap.PARTIAL:
            source = staged(builder, source)
        builder.steps.append(copy_launch(source, target))


def copy_launch(source: View, target: View) -> Launch:
    """Within one dtype. It moves the widest items that are aligned, whatever that dtype is."""
    views = Walk.over(source, target).in_widest_items().views()
    return map_launch((store(1, item(0, views[0].dtype)),), views)


def add_multiply(
    builder: Builder, source: View, work: DType, target: View, factor: bytes | bool
) -> None:
    """``factor`` is an item of the dtype ``work``, in which the product is taken."""
    product = apply("multiply", cast(item(0, source.dtype), work), scalar(0, work))
    add_map(builder, product, [source], target, factor)


def add_scaled_copy(
    builder: Builder,
    source: View,
    work: DType,
    target: View,
    factor: float,
    conjugate: bool = False,
) -> None:
    """Multiplies by a real constant in ``work``, and conjugates if asked."""
    conjugate = conjugate and source.dtype.kind == "c"
    if factor == 1 and not conjugate:
        add_copy(builder, source, target)
    else:
        value, factors = _scaled(item(0, source.dtype), work, factor, conjugate)
        add_map(builder, value, [source], target, factors)


def add_product(
    builder: Builder,
    left: View,
    right: View,
    work: DType,
    target: View,
    *,
    factor: float = 1.0,
    conjugate: bool = False,
) -> None:
    """``target = left * right`` in ``work``, with broadcasting. If that dtype is complex, ``right``
    may be scaled and conjugated on the way.
    """
    weight, factors = cast(item(1, right.dtype), work), None
    if work.kind == "c":
        weight, factors = _scaled(weight, work, factor, conjugate)
    product = apply("multiply", cast(item(0, left.dtype), work), weight)
    add_map(
        builder, product, [x.broadcast_to(target.shape) for x in (left, right)], target, factors
    )


def _scaled(x: Node, work: DType, factor: float, conjugate: bool) -> tuple[Node, bytes]:
    factors = np.array([factor, -factor if conjugate else factor], real_dtype(work)).tobytes()
    operation = "multiply_parts" if work.kind == "c" else "multiply"
    return apply(operation, cast(x, work), scalar(0, work)), factors


def add_sum(builder: Builder, source: View, target: View) -> None:
    """Along the source's last axis, in its dtype. It is aligned, and apart from the target."""
    written = writable(builder, target)
    terms = (Term("add", (item(0, source.dtype),)),)
    effects = _stored(expressions.combined(0, 0, source.dtype), 1, target.dtype)
    add_reduction(
        builder, terms, effects, [source, written.repeated(source.shape)], len(target.shape)
    )
    add_copy(builder, written, target)


def staged(builder: Builder, source: View, dtype: DType | None = None) -> View:
    """An aligned copy that nothing overlaps. Broadcast axes stay broadcast."""
    distinct = source.without_repeats()
    copy = builder.temporary(
        distinct.shape, source.dtype if dtype is None else dtype, source.order()
    )
    add_copy(builder, distinct, copy)
    return copy.broadcast_to(source.shape)


def dense_copy(builder: Builder, source: View, dtype: DType | None = None) -> View:
    """A copy of every item, in C order."""
    copy = builder.temporary(source.shape, source.dtype if dtype is None else dtype)
    add_copy(builder, source, copy)
    return copy
