"""New arrays, and views of other libraries' arrays."""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np

from numbagpu.arrays.array import Array
from numbagpu.arrays.namespace import ng
from numbagpu.core.layout import DType, Ints, View, as_dtype, as_shape
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.foreign import adopt, is_on_device, lasting
from numbagpu.runtime.dispatch.programs import Builder

__all__ = ["asarray", "empty"]


def asarray(
    x: Any, dtype: Any = None, *, device: Any = None, copy: bool | None = None, stream: Any = None
) -> Array:
    """TODO"""
    if not is_on_device(x):
        return ng.to_device(np.asarray(x, dtype), stream=stream)
    array: Array = lasting(adopt(x))
    return array


def empty(shape: Any, dtype: Any = np.float64, order: str = "C", *, stream: Any = None) -> Array:
    """An uninitialised array from the memory pool.

    Parameters
    ----------
    shape : int or tuple of int
        The extent of each axis.
    dtype : dtype_like, default float64
        Bool, an integer, float or complex type of NumPy, or bfloat16.
    order : {"C", "F"}, default "C"
        Whether the last axis or the first is contiguous.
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
    return run(plan_empty, (as_shape(shape), as_dtype(dtype), order), (), None, stream)


def check_new(shape: Ints, dtype: DType, order: str) -> None:
    if order not in ("C", "F"):
        raise ValueError(f"order must be 'C' or 'F', not {order!r}")
    if math.prod(filter(None, shape)) * dtype.itemsize > sys.maxsize:
        raise ValueError(f"an array of shape {shape} and dtype {dtype} is too big")


def plan_empty(builder: Builder, parameters: tuple[Ints, DType, str]) -> View:
    shape, dtype, order = parameters
    check_new(shape, dtype, order)
    return builder.result(shape, dtype, range(len(shape))[:: 1 if order == "C" else -1])
