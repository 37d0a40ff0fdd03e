"""Calls of reductions and cumulative functions: their dtypes, their terms, and their planners."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from numbagpu.core.layout import DType, Ints, View, dense_strides, real_dtype, resized
from numbagpu.core.promotion import check_out_dtype, is_inexact, promoted
from numbagpu.jit.symbolic import HALVES
from numbagpu.ops.copies import cast_warning
from numbagpu.ops.engine.expressions import (
    BOOL,
    INT64,
    Node,
    Nodes,
    address,
    apply,
    cast,
    combined,
    constant,
    item,
    node,
    store,
)
from numbagpu.ops.engine.loops import SHORT, counter
from numbagpu.ops.engine.monoids import Term
from numbagpu.ops.engine.reductions import Terms, add_reduction
from numbagpu.ops.engine.scans import add_scan, scanned
from numbagpu.ops.steps import add_copy, add_map, readable, writable
from numbagpu.runtime.dispatch.programs import Builder

_INT32, _SINGLE, _DOUBLE = np.dtype("int32"), np.dtype("float32"), np.dtype("float64")
_MONOIDS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}
_INDEXED, _AVERAGES = ("argmax", "argmin"), ("mean", "std", "var")


class Reduction(NamedTuple):
    """``axes`` and ``dtype`` are as the caller gave them. The dtype goes by its name."""

    name: str
    axes: Ints | None
    keepdims: bool
    dtype: str | None = None
    correction: float = 0

    def split(self, shape: Ints) -> tuple[Ints, Ints]:
        """The axes that are kept, and those that are reduced."""
        every = range(len(shape))
        kept: Ints
        if self.axes is None:
            kept, reduced = (), tuple(every)
        else:
            reduced = tuple(sorted(normalize_axis_tuple(self.axes, len(shape))))
            kept = tuple([axis for axis in every if axis not in reduced])
        needs_items = 0 in shape and self.name in ("max", "min", *_INDEXED)
        if needs_items and not all(shape[axis] for axis in reduced):
            raise ValueError(f"{self.name} has no value over an empty axis of shape {shape}")
        return kept, reduced

    def into(self, source: DType, out: DType | None) -> Reduction:
        """As in NumPy, a wider ``out`` also widens the arithmetic."""
        if self.name not in ("sum", "prod", *_AVERAGES):
            return self
        return self._replace(dtype=self.dtype or _widened(self.name, source, out))

    def result_shape(self, shape: Ints) -> Ints:
        kept, reduced = self.split(shape)
        if self.keepdims:
            return resized(shape, dict.fromkeys(reduced, 1))
        return tuple([shape[axis] for axis in kept])

    def result_order(self, x: View) -> Sequence[int]:
        kept = self.split(x.shape)[0]
        return x.order() if self.keepdims else [kept.index(a) for a in x.order() if a in kept]

    def counter(self, kept: Ints, extents: Ints) -> View | None:
        """The operand that it needs besides the items: each one's flat index, or their number."""
        if self.name in _INDEXED:
            return counter(kept + extents, (0,) * len(kept) + dense_strides(extents, 1))
        if self.name in _AVERAGES:
            return counter(kept + extents, (0,) * len(kept + extents), math.prod(extents))
        return None

    def typed(self, x: Node, counted: Node, first: int, is_long: bool, is_ordered: bool) -> Typed:
        """Its terms, which have the numbers from ``first`` on, and its result."""
        name = self.name
        if name in _INDEXED:
            index = cast(counted, INT64 if is_long else _INT32)
            term = Term(name, (cast(x, accumulator(x.dtype)), index), is_ordered)
            return (term,), cast(combined(first, 1, index.dtype), INT64)
        if name in ("all", "any"):
            term = Term("multiply" if name == "all" else "add", (cast(x, BOOL),))
            return (term,), combined(first, 0, BOOL)
        if name == "count_nonzero":
            term = Term("add", (cast(cast(x, BOOL), INT64 if is_long else _INT32),))
            return (term,), cast(combined(first, 0, term.state[0].dtype), INT64)

        dtype = result_dtype(name, x.dtype, self.dtype)
        work = accumulator(dtype)
        if name in ("std", "var"):
            return self._spread(x, counted, first, dtype)
        total = combined(first, 0, work)
        term = Term(_MONOIDS.get(name, "add"), (cast(cast(x, dtype), work),))
        if term.monoid == "add" and is_inexact(work):  # Its identity is -0.0, and NumPy's is 0.0.
            total = apply("add", total, constant(0, work))
        if name == "mean":
            exact = work if is_inexact(work) else _DOUBLE
            total = apply("divide", cast(total, exact), cast(counted, exact))
        return (term,), cast(total, dtype)

    def _spread(self, x: Node, count: Node, first: int, dtype: DType) -> Typed:
        dtype = real_dtype(dtype)
        work = accumulator(dtype) if is_inexact(dtype) else _DOUBLE
        names = ("real", "imag") if x.dtype.kind == "c" else ("real",)
        parts = [cast(node(name, real_dtype(x.dtype), x), work) for name in names]
        zero = constant(0, work)
        terms = tuple(Term("moments", (part, zero, constant(1, work))) for part in parts)
        squares = zero
        for number in range(first, first + len(terms)):
            undefined = apply("multiply", combined(number, 0, work), zero)  # For an infinite mean.
            squares = apply("add", squares, apply("add", combined(number, 1, work), undefined))
        freedom = apply("subtract", cast(count, work), constant(self.correction, work))
        variance = apply("divide", squares, apply("maximum", freedom, zero))
        return terms, cast(apply("sqrt", variance) if self.name == "std" else variance, dtype)


Typed = tuple[Terms, Node]


def result_dtype(name: str, dtype: DType, requested: str | None) -> DType:
    if requested is not None:
        return np.dtype(requested)
    if is_inexact(dtype) or name in ("max", "min"):
        return dtype
    return _DOUBLE if name in _AVERAGES else np.dtype("uint64") if dtype.kind == "u" else INT64


def _widened(name: str, source: DType, out: DType | None) -> str | None:
    usual = result_dtype(name, source, None)
    if out is None or out.kind in "biu" or promoted([usual, out]) == usual:
        return None
    return promoted([usual, out]).name


def accumulator(dtype: DType) -> DType:
    return _SINGLE if dtype.name in HALVES else dtype


def is_in_order(views: Sequence[View], rank: int) -> bool:
    """Whether a loop that follows any view's memory takes the axes from ``rank`` on in C order."""
    for view in views:
        axes = zip(view.shape[rank:], view.strides[rank:], strict=True)
        steps = [abs(stride) or 1 << 63 for extent, stride in axes if extent > 1]
        if steps != sorted(steps, reverse=True):
            return False
    return True


@functools.lru_cache(maxsize=4096)
def typed_call(
    reduction: Reduction, dtype: DType, out: DType | None, is_long: bool, is_ordered: bool
) -> tuple[Terms, Nodes, DType]:
    terms, value = reduction.into(dtype, out).typed(
        item(0, dtype), address(2), 0, is_long, is_ordered
    )
    if out is not None:
        check_out_dtype(value.dtype, out)
        value = cast(value, out)
    return terms, (store(1, value),), value.dtype


def plan_reduction(builder: Builder, reduction: Reduction) -> None:
    (x,), out = builder.inputs, builder.out
    kept, reduced = reduction.split(x.shape)
    source, rank = readable(builder, x), len(kept)
    if kept:
        source = source.permute(kept + reduced)
    shape, extents = source.shape[:rank], source.shape[rank:]
    is_ordered = reduction.name in _INDEXED and is_in_order([source], rank)
    traits = (x.dtype, out and out.dtype, math.prod(extents) >= SHORT, is_ordered)
    terms, effects, dtype = typed_call(reduction, *traits)
    if reduction.dtype is not None and reduction.name not in ("std", "var"):
        builder.warning = cast_warning(x.dtype, dtype)

    if reduction.keepdims:
        target = builder.result(reduction.result_shape(x.shape), dtype, x.order()).permute(kept)
    else:
        target = builder.result(shape, dtype, reduction.result_order(x) if rank > 1 else None)
    written = target if out is None else writable(builder, target, [source])
    views = [source, written.repeated(source.shape)]
    if counted := reduction.counter(shape, extents):
        views.append(counted)
    add_reduction(builder, terms, effects, views, rank)
    if written is not target:
        add_copy(builder, written, target)
    if x.shape and (0 in kept or reduction.name not in _AVERAGES):
        builder.allow_resizing((kept + reduced).index(0), (True, 0 in kept))


def plan_cumulative(builder: Builder, parameters: tuple[str, int | None, str | None, bool]) -> None:
    """For "sum" or "prod", with an axis, a dtype, and whether the identity comes first."""
    (x,), (name, axis, requested, include_initial) = builder.inputs, parameters
    if axis is None and len(x.shape) > 1:
        raise ValueError(f"an array with {len(x.shape)} axes needs an axis; or ravel it first")
    x = x if x.shape else x.broadcast_to((1,))
    axis = normalize_axis_index(axis or 0, len(x.shape))
    requested = requested or _widened(name, x.dtype, builder.out and builder.out.dtype)
    length, dtype = x.shape[axis], result_dtype(name, x.dtype, requested)
    target = builder.result(resized(x.shape, {axis: length + include_initial}), dtype, x.order())
    check_out_dtype(dtype, target.dtype)
    builder.warning = cast_warning(x.dtype, dtype)
    rest = target.narrow(axis, int(include_initial), target.shape[axis])
    source, written = readable(builder, x, rest), writable(builder, rest)
    value = cast(cast(item(0, x.dtype), dtype), accumulator(dtype))
    effects = (store(1, cast(cast(scanned(value), dtype), target.dtype)),)
    order = [*range(axis), *range(axis + 1, len(x.shape)), axis]
    views = [source.permute(order), written.permute(order)]
    add_scan(builder, _MONOIDS[name], value, effects, views)
    if written is not rest:
        add_copy(builder, written, rest)
    if include_initial:
        add_map(builder, constant(name == "prod", dtype), [], target.narrow(axis, 0, 1))
