"""New arrays, and views of other libraries' arrays."""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np

from numbagpu.arrays.results import NewArray
from numbagpu.arrays.steps import add_fill
from numbagpu.core.layout import DType, Ints, as_dtype, as_shape
from numbagpu.runtime.call import run
from numbagpu.runtime.foreign import adopt, lasting
from numbagpu.runtime.programs import Builder


def asarray(x: Any) -> NewArray:
    """An ``Array`` over the memory of any CUDA array. It never copies.

    Over a tensor or a CuPy array, its calls follow that library's current stream.
    """
    array: NewArray = lasting(adopt(x))
    return array


def empty(shape: Any, dtype: Any = np.float64, order: str = "C", *, stream: Any = None) -> NewArray:
    """An uninitialised array from the pool."""
    return run(_plan_new, (as_shape(shape), as_dtype(dtype), order, False), (), None, stream)


def zeros(shape: Any, dtype: Any = np.float64, order: str = "C", *, stream: Any = None) -> NewArray:
    """An array of zeros from the pool."""
    return run(_plan_new, (as_shape(shape), as_dtype(dtype), order, True), (), None, stream)


def check_new(shape: Ints, dtype: DType, order: str) -> None:
    if order not in ("C", "F"):
        raise ValueError(f"order must be 'C' or 'F', not {order!r}")
    if math.prod(filter(None, shape)) * dtype.itemsize > sys.maxsize:
        raise ValueError(f"an array of shape {shape} and dtype {dtype} is too big")


def _plan_new(builder: Builder, parameters: tuple[Ints, DType, str, bool]) -> None:
    shape, dtype, order, zeroed = parameters
    check_new(shape, dtype, order)
    result = builder.result(shape, dtype, range(len(shape))[:: 1 if order == "C" else -1])
    if zeroed:
        add_fill(builder, result)
