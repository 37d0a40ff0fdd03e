"""Host scalars as the bytes that kernels and vendors read."""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from numbagpu.core.layout import DType
from numbagpu.runtime.dispatch.foreign import is_on_device
from numbagpu.runtime.dispatch.launcher import SCALAR_BYTES
from numbagpu.runtime.dispatch.tracing import TracedNumber

_PYTHON_TYPES = (bool, int, float, complex)
COMMON_TYPES = frozenset((*_PYTHON_TYPES, np.float32, np.float64, np.complex64, np.complex128))
_FORMATS = {"float32": "=f", "float64": "=d", "complex64": "=2f", "complex128": "=2d"}


def as_scalar(value: Any, name: str, error: type[Exception] = TypeError) -> Any:
    """A Python number or NumPy scalar. Its type decides promotion, as in NumPy 2."""
    if type(value) in COMMON_TYPES:
        return value
    if type(value) is TracedNumber:
        return value.fixed()
    if is_on_device(value):
        raise TypeError(f"{name} must be a host scalar, not a device array; use its item()")
    array = np.asarray(value)
    if not array.ndim and array.dtype.name == "bfloat16":  # NumPy cannot promote it.
        return float(array)
    if array.ndim or array.dtype.kind not in "biufc":
        raise error(f"{name} must be one number, not a {type(value).__name__}")
    return array[()]


def encoder(dtype: DType) -> Callable[[Any], bytes]:
    """The function that gives a number's bytes in ``dtype``, with NumPy's errors."""

    def by_numpy(value: Any) -> bytes:
        if dtype.kind in "biu":
            return np.array(value, dtype).tobytes()
        with np.errstate(over="ignore"):
            return np.array(value, dtype).tobytes()

    if dtype.name not in _FORMATS:
        return by_numpy
    pack, is_complex = struct.Struct(_FORMATS[dtype.name]).pack, dtype.kind == "c"

    def encode(value: Any) -> bytes:
        try:
            return pack(value.real, value.imag) if is_complex else pack(value)
        except (OverflowError, struct.error):
            return by_numpy(value)

    return encode


def packed(dtype: DType, *numbers: float) -> bytes:
    """A launch's scalars, one in each slot."""
    encode = encoder(dtype)
    return b"".join([encode(x).ljust(SCALAR_BYTES, b"\0") for x in numbers])
