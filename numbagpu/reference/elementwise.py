"""Fill, scale, copy and bit reversal. As on the device, overflow and NaN give no warning."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from numbagpu.core.layout import as_dtype
from numbagpu.reference.arrays import queued
from numbagpu.reference.checks import (
    HostArray,
    Out,
    matching,
    operand,
    scalar,
    writable,
)

__all__ = ["bit_reverse", "copy", "fill", "scale"]


@queued
def fill(x: HostArray, value: Any, *, stream: Any = None) -> HostArray:
    """Sets every item of a NumPy array to `value`, and returns that array.

    See Also
    --------
    numbagpu.fill

    Examples
    --------
    >>> ng.reference.fill(np.empty(2), 7)
    array([7., 7.])
    """
    writable(x, "x").fill(value)
    return x


@queued
def scale(x: Any, alpha: Any, *, out: Out = None, stream: Any = None) -> HostArray:
    """``numpy.multiply(x, alpha, out=out)`` for a scalar `alpha`, with no warning of overflow.

    See Also
    --------
    numbagpu.scale

    Examples
    --------
    >>> ng.reference.scale(np.float32([1, 2]), 0.5)
    array([0.5, 1. ], dtype=float32)
    """
    source, alpha = operand(x), scalar(alpha, "alpha")
    dtype = as_dtype(np.result_type(source, alpha))
    target = np.empty_like(source, dtype) if out is None else writable(out)
    with np.errstate(all="ignore"):
        np.multiply(source, alpha, out=target)
    return target


@queued
def copy(x: Any, *, out: Out = None, stream: Any = None) -> HostArray:
    """``out[...] = x``, which broadcasts and casts. Without `out`, a copy in C order.

    See Also
    --------
    numbagpu.copy

    Examples
    --------
    >>> ng.reference.copy([1, 2], out=np.empty((2, 2))).tolist()
    [[1.0, 2.0], [1.0, 2.0]]
    """
    duplicate = operand(x).copy(order="C")
    if out is None:
        return duplicate
    with np.errstate(all="ignore"):
        writable(out)[...] = duplicate
    return out


@queued
def bit_reverse(x: Any, axis: int = -1, *, out: Out = None, stream: Any = None) -> HostArray:
    """Moves item ``j`` along `axis` to the index whose bits are those of ``j`` backwards.

    See Also
    --------
    numbagpu.bit_reverse

    Examples
    --------
    >>> ng.reference.bit_reverse(np.arange(8))
    array([0, 4, 2, 6, 1, 5, 3, 7])
    """
    source = operand(x)
    axis = normalize_axis_index(axis, source.ndim)
    n = source.shape[axis]
    if n.bit_count() != 1:
        raise ValueError(f"length {n} is not a power of two; pad to {1 << n.bit_length()}")
    target = np.empty_like(source) if out is None else matching(out, source.shape, source.dtype)
    order = np.zeros(1, np.intp)
    while order.size < n:  # A new top bit of the index is the bottom bit of its reversal.
        order = np.concatenate([2 * order, 2 * order + 1])
    target[...] = source.take(order, axis)
    return target
