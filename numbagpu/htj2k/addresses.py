"""Finds buffers' addresses, in a fifth of the time that NumPy's ``ctypes`` takes."""

from __future__ import annotations

from typing import Any

import _cffi_backend  # type: ignore[import-untyped]
import numpy as np

_ffi = _cffi_backend.FFI()
_BYTES, _POINTERS, _WORD = map(_ffi.typeof, ("char[]", "char *[]", "uintptr_t"))
_BYTE, _INT64 = np.dtype(np.uint8), np.dtype(np.int64)


def address_of(array: np.ndarray[Any, Any]) -> int:
    """The array is contiguous."""
    return int(_ffi.cast(_WORD, _ffi.from_buffer(_BYTES, array)))


def hold(buffers: list[Any]) -> tuple[list[Any], np.ndarray[Any, Any], np.ndarray[Any, Any]]:
    """What keeps the buffers from being freed or resized, their addresses and their lengths."""
    # Python may crash if it collects a cycle, such as a traceback's, that has a memoryview and its
    # export. An array takes no part in collection, and keeps its own view out of it.
    held = [
        _ffi.from_buffer(_BYTES, np.frombuffer(each, _BYTE) if type(each) is memoryview else each)
        for each in buffers
    ]
    addresses = np.frombuffer(_ffi.buffer(_ffi.new(_POINTERS, held)), _INT64)
    return held, addresses, np.array(list(map(len, held)), _INT64)


def bytes_of(held: Any) -> memoryview:
    """A view of one of the buffers that ``hold`` keeps."""
    return memoryview(_ffi.buffer(held))
