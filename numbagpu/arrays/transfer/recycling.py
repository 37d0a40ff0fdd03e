"""Memory for large downloads, taken from earlier results that have been dropped.

The first touch of a page costs more than copying into it, and the C allocator hands large blocks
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

_Block = np.ndarray[Any, Any]


class _Shelf:
    """Finalizers use it, so it has no lock: a block belongs to whoever pops it."""

    def __init__(self) -> None:
        self.blocks: collections.deque[_Block] = collections.deque()  # The longest unused first.

    def take(self, nbytes: int) -> _Block:
        with contextlib.suppress(IndexError):
            for _ in range(len(self.blocks)):
                block = self.blocks.popleft()
                if block.size == nbytes:
                    return block
                self.blocks.append(block)
        return np.empty(nbytes, np.uint8)

    def put(self, block: _Block) -> None:
        self.blocks.append(block)
        with contextlib.suppress(IndexError):
            while sum(kept.size for kept in self.blocks.copy()) > KEPT_BYTES:
                self.blocks.popleft()


class _Loan:
    def __init__(self, block: _Block) -> None:
        self._block, self._put = block, _shelf.put

    def __del__(self) -> None:
        self._put(self._block)


_shelf = _Shelf()


def empty(shape: Ints, dtype: DType, order: Any) -> np.ndarray[Any, Any]:
    nbytes = math.prod(shape) * dtype.itemsize
    if not SMALLEST_BYTES <= nbytes <= KEPT_BYTES:
        return np.empty(shape, dtype, order)
    block = _shelf.take(size_class(nbytes))
    # NumPy lets views skip an array in their chain of bases, but not an object of another kind.
    base: Any = (ctypes.c_ubyte * block.size).from_address(block.ctypes.data)
    base.loan = _Loan(block)
    return np.ndarray(shape, dtype, base, order=order)


def trim() -> None:
    _shelf.blocks.clear()
