"""Planners of arrays that are functions of the position: ranges, frequencies and triangles."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numbagpu.arrays.creation import check_new
from numbagpu.core.layout import DType, Ints, View, real_dtype
from numbagpu.core.promotion import check_out_dtype, is_inexact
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
    scalar,
)
from numbagpu.ops.engine.loops import counter
from numbagpu.ops.scalars import encoder
from numbagpu.ops.steps import CALLS_SCALAR, add_map
from numbagpu.runtime.dispatch.launcher import SCALAR_BYTES
from numbagpu.runtime.dispatch.programs import Builder

_DOUBLE = np.dtype("float64")


def _encoder_of(*dtypes: DType) -> Callable[[Sequence[Any]], bytes]:
    """For one number in each slot."""
    encoders = list(map(encoder, dtypes))
    return lambda numbers: b"".join(
        [encode(x).ljust(SCALAR_BYTES) for encode, x in zip(encoders, numbers, strict=True)]
    )


def _is_negative(operand: int) -> Node:
    return node("less", BOOL, address(operand), constant(0, INT64))


def _line(position: Node, work: DType) -> Node:
    """The scalar in slot 0, plus the position times that in slot 1."""
    product = apply("multiply", cast(position, work), scalar(1, work))
    if is_inexact(work):  # A choice that is never taken, so that the product is rounded as NumPy's.
        product = apply("where", _is_negative(0), scalar(1, work), product)
    return apply("add", product, scalar(0, work))


def _add_ramp(builder: Builder, value: Node, count: int, dtype: DType, *starts: int) -> None:
    """The operands are counters from those starts."""
    check_new((count,), dtype, "C")
    counters = [counter((count,), (1,), start) for start in starts]
    add_map(builder, value, counters, builder.result((count,), dtype), CALLS_SCALAR)


def plan_arange(builder: Builder, parameters: tuple[int, DType, DType]) -> None:
    """The scalars are the first item and the step, in the dtype ``work``."""
    count, dtype, work = parameters
    builder.encode = _encoder_of(work, work)
    _add_ramp(builder, _line(address(0), work), count, dtype, 0)


def plan_linspace(builder: Builder, parameters: tuple[int, bool, DType, DType]) -> None:
    """The scalars are the first item, the step, a divisor of the position, and the last item."""
    count, has_last, dtype, work = parameters
    real = real_dtype(work)
    builder.encode = _encoder_of(work, work, real, work)
    builder.warning = cast_warning(work, dtype)
    line = _line(apply("divide", cast(address(0), real), scalar(2, real)), work)
    value = apply("where", _is_negative(1), line, scalar(3, work))
    if dtype.kind in "iu":
        value = apply("floor", cast(value, real))
    _add_ramp(builder, value, count, dtype, 0, has_last - count)


# It rises from zero, and then goes on with the negative numbers, as the bins of an FFT do.
BIN_NUMBER = apply("where", _is_negative(1), address(0), address(2))


def add_bins(builder: Builder, value: Node, count: int, rising: int, dtype: DType) -> None:
    """The result is a function of ``BIN_NUMBER``, which is not negative for ``rising`` items."""
    _add_ramp(builder, value, count, dtype, 0, -rising, -count)


def add_frequencies(builder: Builder, count: int, rising: int, dtype: DType) -> None:
    """Multiples of the scalar: ``rising`` of them from zero, then the negative ones.

    They are computed in double precision, so that a narrower dtype gets NumPy's, correctly rounded.
    """
    builder.encode = encoder(_DOUBLE)
    value = apply("multiply", cast(BIN_NUMBER, _DOUBLE), scalar(0, _DOUBLE))
    add_bins(builder, value, count, rising, dtype)


def _diagonals(builder: Builder, shape: Ints, comparison: str) -> tuple[View, Node]:
    """A counter of each item's diagonal, as operand 0, and its comparison with the scalar."""
    encode, limit = encoder(INT64), max(shape[-2:])
    builder.encode = lambda k: encode(min(max(k, -limit), limit))
    strides = (0,) * (len(shape) - 2) + (-1, 1)
    return counter(shape, strides), node(comparison, BOOL, address(0), scalar(0, INT64))


def plan_eye(builder: Builder, parameters: tuple[Ints, DType]) -> None:
    shape, dtype = parameters
    check_new(shape, dtype, "C")
    diagonals, is_chosen = _diagonals(builder, shape, "equal")
    add_map(builder, is_chosen, [diagonals], builder.result(shape, dtype), CALLS_SCALAR)


def plan_triangle(builder: Builder, comparison: str) -> None:
    (x,) = builder.inputs
    if not x.shape:
        raise ValueError("a 0-d array has no triangle; give it two axes with reshape")
    if len(x.shape) == 1:
        x = x.broadcast_to(x.shape * 2)
    target = builder.result(x.shape, x.dtype, x.order())
    check_out_dtype(x.dtype, target.dtype)
    diagonals, is_kept = _diagonals(builder, x.shape, comparison)
    value = apply("where", is_kept, item(1, x.dtype), constant(0, x.dtype))
    add_map(builder, value, [diagonals, x], target, CALLS_SCALAR)
