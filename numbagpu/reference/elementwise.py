"""Fill, scale, copy and bit reversal. As on the device, overflow and NaN give no warning."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from numbagpu.reference.checks import HostArray, matching, operand, scalar, supported, writable


def fill(x: HostArray, value: Any, *, stream: Any = None) -> HostArray:
    """Sets every element to ``value``, converted as by ``ndarray.fill``, and returns ``x``."""
    writable(x, "x").fill(value)
    return x


def scale(x: Any, alpha: Any, *, out: HostArray | None = None, stream: Any = None) -> HostArray:
    """``numpy.multiply(x, alpha, out=out)`` for a scalar ``alpha``."""
    source, alpha = operand(x), scalar(alpha, "alpha")
    dtype = supported(np.result_type(source, alpha))
    target = np.empty_like(source, dtype) if out is None else writable(out)
    with np.errstate(all="ignore"):
        np.multiply(source, alpha, out=target)
    return target


def copy(x: Any, *, out: HostArray | None = None, stream: Any = None) -> HostArray:
    """``out[...] = x``, which broadcasts and casts. Without ``out``, a copy in C order."""
    duplicate = operand(x).copy(order="C")
    if out is None:
        return duplicate
    with np.errstate(all="ignore"):
        writable(out)[...] = duplicate
    return out


def bit_reverse(
    x: Any, axis: int = -1, *, out: HostArray | None = None, stream: Any = None
) -> HostArray:
    """Moves each element along ``axis`` to the index whose bits are its own index's, reversed."""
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
