"""Memory for large downloads, taken from earlier results that have been dropped.

The first touch of a page costs more than copying into it, and the C allocator hands large buffers
straight back to the system. Pinned memory would be faster still, but a result must survive a fork
or a device reset, and may be changed as soon as ``to_device`` has returned.
"""

from __future__ import annotations

import collections
import contextlib
import ctypes
import math
from typing import Any

import numpy as np

from numbagpu.core.layout import DType, Ints
from numbagpu.runtime.memory.pinned import size_class

SMALLEST_BYTES = 16 << 20
KEPT_BYTES = 512 << 20

_Buffer = np.ndarray[Any, Any]


class _Shelf:
    """Finalizers use it, so it has no lock: a buffer belongs to whoever pops it."""

    def __init__(self) -> None:
        self.buffers: collections.deque[_Buffer] = collections.deque()  # The longest unused first.

    def take(self, nbytes: int) -> _Buffer:
        with contextlib.suppress(IndexError):
            for _ in range(len(self.buffers)):
                buffer = self.buffers.popleft()
                if buffer.size == nbytes:
                    return buffer
                self.buffers.append(buffer)
        return np.empty(nbytes, np.uint8)

    def put(self, buffer: _Buffer) -> None:
        self.buffers.append(buffer)
        with contextlib.suppress(IndexError):
            while sum(kept.size for kept in self.buffers.copy()) > KEPT_BYTES:
                self.buffers.popleft()


class _Loan:
    def __init__(self, buffer: _Buffer) -> None:
        self._buffer, self._put = buffer, _shelf.put

    def __del__(self) -> None:
        self._put(self._buffer)


_shelf = _Shelf()


def empty(shape: Ints, dtype: DType, order: Any) -> np.ndarray[Any, Any]:
    nbytes = math.prod(shape) * dtype.itemsize
    if not SMALLEST_BYTES <= nbytes <= KEPT_BYTES:
        return np.empty(shape, dtype, order)
    buffer = _shelf.take(size_class(nbytes))
    # NumPy lets views skip an array in their chain of bases, but not an object of another kind.
    base: Any = (ctypes.c_ubyte * buffer.size).from_address(buffer.ctypes.data)
    base.loan = _Loan(buffer)
    return np.ndarray(shape, dtype, base, order=order)


def trim() -> None:
    _shelf.buffers.clear()
