"""Fills, copies and products as steps of a program, for any views and any overlap."""

from __future__ import annotations

import numpy as np

from numbagpu.core.layout import DType, View, real_dtype
from numbagpu.ops.map_kernels import Mapping
from numbagpu.ops.traversal import Walk, launch_for
from numbagpu.runtime.dispatch.launcher import SCALAR_BYTES
from numbagpu.runtime.dispatch.programs import Builder, Overlap

ZERO = bytes(SCALAR_BYTES)
CALLS_SCALAR = True


def add_fill(builder: Builder, target: View, pattern: bytes | bool = ZERO) -> None:
    """``pattern`` is one item, repeated to fill 16 bytes."""
    if not target.size:
        return
    if pattern != ZERO and not target.is_aligned():  # Pieces of an item differ from each other.
        item = builder.temporary((), target.dtype)
        add_fill(builder, item, pattern)
        add_copy(builder, item.broadcast_to(target.shape), target)
        return
    walk = Walk.over(target, target).in_widest_items()
    carrier = walk.target.dtype.name
    builder.steps.append(launch_for(Mapping("fill", carrier, carrier, carrier), walk, pattern))


def add_copy(builder: Builder, source: View, target: View) -> None:
    """Casts as ``astype`` does."""
    kinds = {source.dtype.kind, target.dtype.kind}
    if kinds <= {"i", "u"} and source.dtype.itemsize == target.dtype.itemsize:
        source = source._replace(dtype=target.dtype)
    if source.dtype != target.dtype:
        _add_map(builder, "copy", source, source.dtype, target, ZERO)
    elif target.size and builder.overlap(source, target) is not Overlap.SAME:
        if builder.overlap(source, target) is Overlap.PARTIAL:
            source = staged(builder, source)
        walk = Walk.over(source, target).in_widest_items()
        carrier = walk.target.dtype.name
        builder.steps.append(launch_for(Mapping("copy", carrier, carrier, carrier), walk, ZERO))


def add_multiply(
    builder: Builder, source: View, work: DType, target: View, factor: bytes | bool
) -> None:
    """``factor`` is an item of the dtype ``work``, in which the product is taken."""
    _add_map(builder, "multiply", source, work, target, factor)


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
        return
    parts = np.array([factor, -factor if conjugate else factor], real_dtype(work))
    operation = "parts" if work.kind == "c" else "multiply"
    _add_map(builder, operation, source, work, target, parts.tobytes())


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


def _add_map(
    builder: Builder, operation: str, source: View, work: DType, target: View, scalar: bytes | bool
) -> None:
    if not target.size:
        return
    if not source.is_aligned() or builder.overlap(source, target) is Overlap.PARTIAL:
        source = staged(builder, source)
    aligned = target
    if not target.is_aligned():
        aligned = builder.temporary(target.shape, target.dtype, target.order())
    mapping = Mapping(operation, source.dtype.name, work.name, target.dtype.name)
    builder.steps.append(launch_for(mapping, Walk.over(source, aligned), scalar))
    if aligned is not target:
        add_copy(builder, aligned, target)
