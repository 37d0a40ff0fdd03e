"""Contractions, as one batched matrix product."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from numbagpu.reference.checks import HostArray, matching, operand, scalar

_SINGLE = ("float32", "complex64")
_DOUBLE = ("float64", "complex128")


class _Side(NamedTuple):
    """An operand as a stack of matrices, (batch, free, contracted), and the extents of each."""

    matrices: HostArray
    batch: tuple[int, ...]
    free: tuple[int, ...]
    contracted: tuple[int, ...]


def dot_general(
    lhs: Any,
    rhs: Any,
    dimension_numbers: Sequence[Sequence[Sequence[int]]],
    *,
    alpha: complex = 1,
    beta: complex = 0,
    conj_lhs: bool = False,
    conj_rhs: bool = False,
    precision: str | None = None,
    out: HostArray | None = None,
    stream: Any = None,
) -> HostArray:
    """``out = alpha * op(lhs) . op(rhs) + beta * out``; its axes are batch, lhs free, rhs free.

    ``dimension_numbers`` is ``((lhs_contract, rhs_contract), (lhs_batch, rhs_batch))``. With
    ``beta`` 0, ``out`` is not read. ``precision`` is checked, but full precision is always used.
    """
    a, b = operand(lhs), operand(rhs)
    _check_dtypes(a.dtype, b.dtype, precision)
    alpha, beta = _factor(alpha, "alpha", a.dtype), _factor(beta, "beta", a.dtype)
    if beta != 0 and out is None:
        raise ValueError("a beta other than 0 needs out")
    (lhs_contract, rhs_contract), (lhs_batch, rhs_batch) = dimension_numbers
    left = _arrange(a.conj() if conj_lhs else a, "lhs", lhs_batch, lhs_contract)
    right = _arrange(b.conj() if conj_rhs else b, "rhs", rhs_batch, rhs_contract)
    _check_extents("batch", left.batch, right.batch)
    _check_extents("contracting", left.contracted, right.contracted)

    shape = left.batch + left.free + right.free
    target = np.empty(shape, a.dtype) if out is None else matching(out, shape, a.dtype)
    with np.errstate(all="ignore"):
        result = (left.matrices @ right.matrices.swapaxes(1, 2)).reshape(shape)
        if math.prod(left.contracted):  # An empty sum stays 0 even if alpha is infinite.
            result = alpha * result
        target[...] = result + beta * target if beta != 0 else result
    return target


def _check_dtypes(lhs: np.dtype[Any], rhs: np.dtype[Any], precision: str | None) -> None:
    if lhs != rhs:
        raise TypeError(f"lhs has dtype {lhs}, but rhs has {rhs}")
    if lhs.name not in _SINGLE + _DOUBLE:
        raise TypeError(f"dot_general takes {', '.join(_SINGLE + _DOUBLE)}, not {lhs}")
    allowed = (None, "highest", "tf32", "3xtf32") if lhs.name in _SINGLE else (None, "highest")
    if precision not in allowed:
        raise ValueError(f"precision for {lhs} must be one of {allowed}, not {precision!r}")


def _factor(value: Any, name: str, dtype: np.dtype[Any]) -> Any:
    value = scalar(value, name)
    if dtype.kind != "c" and np.iscomplexobj(value):
        raise TypeError(f"{name} is complex, but the operands are {dtype}")
    return dtype.type(value)


def _arrange(x: HostArray, name: str, batch: Sequence[int], contract: Sequence[int]) -> _Side:
    batch = [normalize_axis_index(axis, x.ndim, f"{name} batch") for axis in batch]
    contract = [normalize_axis_index(axis, x.ndim, f"{name} contracting") for axis in contract]
    for axis in range(x.ndim):
        if axis in batch and axis in contract:
            raise ValueError(f"{name} axis {axis} is both a batch and a contracting axis")
        if [*batch, *contract].count(axis) > 1:
            raise ValueError(f"{name} axis {axis} is repeated")
    free = [axis for axis in range(x.ndim) if axis not in batch and axis not in contract]
    extents = [tuple(x.shape[axis] for axis in group) for group in (batch, free, contract)]
    matrices = x.transpose([*batch, *free, *contract]).reshape([math.prod(e) for e in extents])
    return _Side(matrices, *extents)


def _check_extents(role: str, lhs: tuple[int, ...], rhs: tuple[int, ...]) -> None:
    if len(lhs) != len(rhs):
        raise ValueError(f"lhs has {len(lhs)} {role} axes, but rhs has {len(rhs)}")
    if lhs != rhs:
        raise ValueError(f"the {role} axes have extents {lhs} in lhs, but {rhs} in rhs")
