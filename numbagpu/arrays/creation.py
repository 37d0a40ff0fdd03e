"""New arrays, and views of other libraries' arrays."""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np

from numbagpu.arrays.array import Array
from numbagpu.core.layout import DType, Ints, View, as_dtype, as_shape
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.foreign import adopt, lasting
from numbagpu.runtime.dispatch.programs import Builder


def asarray(x: Any) -> Array:
    """An ``Array`` over the memory of any CUDA array. It never copies.

    Over a tensor or a CuPy array, its calls follow that library's current stream.
    """
    array: Array = lasting(adopt(x))
    return array


def empty(shape: Any, dtype: Any = np.float64, order: str = "C", *, stream: Any = None) -> Array:
    """An uninitialised array from the pool."""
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
