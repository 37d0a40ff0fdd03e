"""Creation and transfers. A transfer is a copy, so that later writes to one side stay there."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from numbagpu.core.containers import leaves
from numbagpu.core.layout import as_dtype, check_copy
from numbagpu.reference import recording
from numbagpu.reference.arrays import Array, queued, run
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


def asarray(
    x: Any, dtype: Any = None, *, device: Any = None, copy: bool | None = None, stream: Any = None
) -> HostArray:
    """`x` as an `Array`. Anything else, even a NumPy array, is copied, as its twin uploads it.

    See Also
    --------
    numbagpu.asarray

    Examples
    --------
    >>> ng.reference.asarray([1, 2])
    array([1, 2])
    """
    dtype = None if dtype is None else as_dtype(dtype)
    if isinstance(x, Array):
        if not copy and (dtype is None or dtype == x.dtype):
            return x
        check_copy(copy, f"a change from {x.dtype} to {dtype} needs a copy")
        return run("asarray", _converted, (x, dtype), {}, makes=True, stream=stream)  # type: ignore[no-any-return]
    check_copy(copy, "data on the host needs an upload")
    if not any(isinstance(leaf, Array) for leaf in leaves(x)):
        _check_transfer(x, stream)
    result: HostArray = run("asarray", _uploaded, (x, dtype), {}, makes=True, stream=stream)
    return result


def _converted(x: HostArray, dtype: Any) -> HostArray:
    return x.astype(x.dtype if dtype is None else dtype, order="K")


def _check_transfer(host: Any, stream: Any) -> None:
    if not isinstance(host, Array) and id(recording.owner(host)) not in recording.pinned:
        recording.refuse("a transfer unless the host's array is from pinned_empty", stream)


def _uploaded(host: Any, dtype: Any = None, out: Out = None) -> HostArray:
    if isinstance(host, np.ma.MaskedArray):
        raise TypeError("a masked array would lose its mask; upload host.filled() instead")
    array = on_host(host) if dtype is None or hasattr(host, "shape") else np.asarray(host, dtype)
    dtype = array.dtype.newbyteorder("=") if dtype is None else dtype
    return deliver(array.astype(as_dtype(dtype), order="A"), out)


@queued
def empty(
    shape: _Shape,
    dtype: DTypeLike = np.float64,
    order: _Order = "C",
    *,
    device: Any = None,
    stream: Any = None,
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


@queued
def zeros(
    shape: _Shape,
    dtype: DTypeLike = np.float64,
    order: _Order = "C",
    *,
    device: Any = None,
    stream: Any = None,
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
    array = np.empty(shape, as_dtype(dtype), order)
    recording.pinned[id(array)] = array
    return array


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
    _check_transfer(host, stream)
    result: HostArray = run(
        "to_device", _uploaded, (host, None, out), {}, makes=True, stream=stream
    )
    return result


def to_host(x: Any, *, out: Out = None, stream: Any = None) -> HostArray:
    """A copy that is a plain NumPy array.

    See Also
    --------
    numbagpu.to_host

    Examples
    --------
    >>> ng.reference.to_host(np.arange(3), out=np.empty(3))
    array([0., 1., 2.])
    """
    _check_transfer(out, stream)
    result = run("to_host", _downloaded, (x, out), {}, stream=stream)
    return np.asarray(result) if out is None else out


def _downloaded(x: Any, out: Out) -> HostArray:
    return deliver(operand(x).copy(order="A"), out)
