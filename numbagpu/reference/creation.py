"""Creation and transfers. A transfer is a copy, so that later writes to one side stay there."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from numbagpu.core.layout import as_dtype
from numbagpu.reference.checks import (
    HostArray,
    Out,
    deliver,
    on_host,
    operand,
)

__all__ = ["asarray", "empty", "pinned_empty", "to_device", "to_host", "zeros"]

_Shape: TypeAlias = int | Sequence[int]
_Order: TypeAlias = Literal["C", "F"]


def asarray(x: Any) -> HostArray:
    """`x` as a NumPy array that shares its memory. It takes host data, and refuses a CUDA array.

    See Also
    --------
    numbagpu.asarray

    Examples
    --------
    >>> ng.reference.asarray([1, 2])
    array([1, 2])
    """
    return operand(x)


def empty(
    shape: _Shape, dtype: DTypeLike = np.float64, order: _Order = "C", *, stream: Any = None
) -> HostArray:
    """A new NumPy array with arbitrary contents.

    See Also
    --------
    numbagpu.empty

    Examples
    --------
    >>> ng.reference.empty((2, 3), "float32", order="F").strides
    (4, 8)
    """
    return np.empty(shape, as_dtype(dtype), order)


def zeros(
    shape: _Shape, dtype: DTypeLike = np.float64, order: _Order = "C", *, stream: Any = None
) -> HostArray:
    """A new NumPy array of zeros.

    See Also
    --------
    numbagpu.zeros

    Examples
    --------
    >>> ng.reference.zeros(2)
    array([0., 0.])
    """
    return np.zeros(shape, as_dtype(dtype), order)


def pinned_empty(shape: _Shape, dtype: DTypeLike = np.float64, order: _Order = "C") -> HostArray:
    """A new NumPy array with arbitrary contents, in ordinary memory.

    See Also
    --------
    numbagpu.pinned_empty

    Examples
    --------
    >>> ng.reference.pinned_empty(3, "uint8").nbytes
    3
    """
    return empty(shape, dtype, order)


def to_device(host: ArrayLike, *, out: Out = None, stream: Any = None) -> HostArray:
    """A NumPy copy of `host`, in native byte order.

    See Also
    --------
    numbagpu.to_device

    Examples
    --------
    >>> ng.reference.to_device(np.array([1, 2], ">u2"))
    array([1, 2], dtype=uint16)
    """
    if isinstance(host, np.ma.MaskedArray):
        raise TypeError("a masked array would lose its mask; upload host.filled() instead")
    array = on_host(host)
    return deliver(array.astype(as_dtype(array.dtype.newbyteorder("=")), order="A"), out)


def to_host(x: Any, *, out: Out = None, stream: Any = None) -> HostArray:
    """A copy of a NumPy array.

    See Also
    --------
    numbagpu.to_host

    Examples
    --------
    >>> ng.reference.to_host(np.arange(3), out=np.empty(3))
    array([0., 1., 2.])
    """
    return deliver(operand(x).copy(order="A"), out)
