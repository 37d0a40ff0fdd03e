"""New arrays, and views of other libraries' arrays."""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np

from numbagpu.arrays.array import Array
from numbagpu.arrays.namespace import ng
from numbagpu.arrays.placement import as_device, stream_on
from numbagpu.core.layout import DType, Ints, View, as_dtype, as_shape, check_copy
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.foreign import adopt, is_on_device, lasting
from numbagpu.runtime.dispatch.programs import Builder
from numbagpu.runtime.dispatch.tracing import Deferred

__all__ = ["asarray", "empty"]


def asarray(
    x: Any, dtype: Any = None, *, device: Any = None, copy: bool | None = None, stream: Any = None
) -> Array:
    """An `Array` over the memory of any CUDA array, or with an upload of host data.

    Over a tensor or a CuPy array, its calls follow that library's current stream.

    Parameters
    ----------
    x : CUDA array or array_like
        An array of Numba, CuPy, PyTorch or JAX, or anything with DLPack or the CUDA array
        interface, at any strides. Anything else that NumPy takes is uploaded, as by `to_device`. A
        list may hold CUDA arrays, which are stacked.
    dtype : dtype_like, optional
        That of the result, by default that of `x`.
    device : device, optional
        Where the result is to be, as `Array.device`, 0 or "cuda:0". A copy between two devices goes
        through the host, and waits.
    copy : bool, optional
        True always copies, and False never does. By default it copies only if it must.
    stream : stream, optional
        Where a copy is queued.

    Returns
    -------
    Array
        If nothing is copied, `x` itself or a view that keeps its memory alive. That is read-only if
        `x` is, as a JAX array is.

    Raises
    ------
    TypeError
        If the dtype is not supported.
    ValueError
        If `copy` is False, and `x` is on the host or has another dtype or device.

    Examples
    --------
    >>> x = ng.asarray([1, 2], ng.float32)
    >>> x, ng.asarray(x) is x
    (Array([1., 2.], dtype=float32), True)
    """
    dtype = None if dtype is None else as_dtype(dtype)
    if not is_on_device(x):
        check_copy(copy, "data on the host needs an upload")
        return _uploaded(x, dtype, device, stream)
    array: Any = x if isinstance(x, Deferred) else lasting(adopt(x))
    if not is_on(array, device):
        check_copy(copy, "another device needs a copy")
        array, copy = _uploaded(ng.to_host(array), None, device, stream), None
    if dtype is not None and dtype != array.dtype:
        check_copy(copy, f"a change from {array.dtype} to {dtype} needs a copy")
        copy = True
    if copy:
        array = ng._astype(array, array.dtype if dtype is None else dtype, "K", stream)
    return array  # type: ignore[no-any-return]


def _holds_device_arrays(x: Any) -> bool:
    if isinstance(x, list | tuple):
        return any(map(_holds_device_arrays, x))
    return not isinstance(x, int | float) and is_on_device(x)


def _uploaded(x: Any, dtype: DType | None, device: Any, stream: Any) -> Array:
    # NumPy would download Numba's own arrays in silence. A list of numbers is not searched.
    is_nested = isinstance(x, list | tuple) and not set(map(type, x)) <= {int, float}
    if is_nested and _holds_device_arrays(x):
        pieces = [asarray(each, dtype, device=device, stream=stream) for each in x]
        return ng.stack(pieces, stream=stream)  # type: ignore[no-any-return]
    host, target = np.asanyarray(x, dtype), None
    if device is not None:
        native, order = host.dtype.newbyteorder("="), "F" if host.flags.fnc else "C"
        target = empty(host.shape, native, order, device=device, stream=stream)
    return ng.to_device(host, out=target, stream=stream)  # type: ignore[no-any-return]


def is_on(x: Any, device: Any) -> bool:
    """Whether a CUDA array is on that device, where None stands for any."""
    return device is None or adopt(x)._layout.device is as_device(device)


def empty(
    shape: Any, dtype: Any = np.float64, order: str = "C", *, device: Any = None, stream: Any = None
) -> Array:
    """An uninitialised array from the memory pool.

    Parameters
    ----------
    shape : int or tuple of int
        The extent of each axis.
    dtype : dtype_like, default float64
        Bool, an integer, float or complex type of NumPy, or bfloat16.
    order : {"C", "F"}, default "C"
        Whether the last axis or the first is contiguous.
    device : device, optional
        Where the array is to be, as `Array.device`, 0 or "cuda:0". By default it is on the current
        device.
    stream : stream, optional
        The stream that the array starts on. It also chooses the device.

    Returns
    -------
    Array
        A contiguous array, whose items are arbitrary until they are written.

    Raises
    ------
    TypeError
        If the dtype is not supported.
    ValueError
        If an extent is negative, or `order` is neither "C" nor "F".
    OutOfMemoryError
        If the memory cannot be had, even after the caches are released.

    Examples
    --------
    >>> ng.empty((2, 3), "float32", order="F").strides
    (4, 8)
    """
    parameters = as_shape(shape), as_dtype(dtype), order
    return run(plan_empty, parameters, (), None, stream_on(device, stream))


def check_new(shape: Ints, dtype: DType, order: str) -> None:
    if order not in ("C", "F"):
        raise ValueError(f"order must be 'C' or 'F', not {order!r}")
    if math.prod(filter(None, shape)) * dtype.itemsize > sys.maxsize:
        raise ValueError(f"an array of shape {shape} and dtype {dtype} is too big")


def plan_empty(builder: Builder, parameters: tuple[Ints, DType, str]) -> View:
    shape, dtype, order = parameters
    check_new(shape, dtype, order)
    return builder.result(shape, dtype, range(len(shape))[:: 1 if order == "C" else -1])
