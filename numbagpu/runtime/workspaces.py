"""Each stream's scratch memory, shared by all the plans that run on it."""

from __future__ import annotations

import threading

from numbagpu.core.errors import OutOfMemoryError
from numbagpu.runtime.blocks import Block
from numbagpu.runtime.lanes import Lane
from numbagpu.runtime.pool import Pool, size_class

SMALLEST = 1 << 20
DEFAULT_LIMIT = 256 << 20


class Workspaces:
    """Dropping a workspace is always safe: the pool reuses it only after its stream's work."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._blocks: dict[Lane, Block] = {}
        self._lock = threading.Lock()
        self.limit = DEFAULT_LIMIT
        self.transient_count = self.transient_bytes = 0

    def retained_bytes(self) -> int:
        return sum(block.nbytes for block in list(self._blocks.values()))

    def get(self, nbytes: int, lane: Lane) -> Block:
        """At least ``nbytes``. The caller holds the block and ``lane.lock`` while queueing work."""
        block = self._blocks.get(lane)
        if block is not None and block.nbytes >= nbytes:
            return block
        if lane.capture is not None:  # A graph has scratch of its own.
            return lane.capture.allocate(size_class(nbytes))
        del block  # So that the pool can reclaim it, should memory run out.
        grown = max(SMALLEST, 1 << (nbytes - 1).bit_length())
        keep = self._may_keep(grown, lane)
        try:
            block = self._pool.allocate_scratch(grown if keep else size_class(nbytes), lane)
        except OutOfMemoryError:  # Rounding up must not be what makes a call fail.
            if not keep or grown == size_class(nbytes):
                raise
            keep, block = False, self._pool.allocate_scratch(size_class(nbytes), lane)
        with self._lock:
            if keep and self._may_keep(grown, lane):  # Another thread may have taken the room.
                self._blocks[lane] = block
            else:
                self.transient_count += 1
                self.transient_bytes = max(self.transient_bytes, block.nbytes)
        return block

    def _may_keep(self, nbytes: int, lane: Lane) -> bool:
        others = (block for other, block in list(self._blocks.items()) if other is not lane)
        return nbytes + sum(block.nbytes for block in others) <= self.limit

    def forget(self, lane: Lane) -> None:
        with self._lock:
            self._blocks.pop(lane, None)

    def release(self, keep_bytes: int = 0) -> None:
        """Drops workspaces, the largest first, until at most ``keep_bytes`` are retained."""
        with self._lock:
            while self.retained_bytes() > keep_bytes:
                del self._blocks[max(self._blocks, key=lambda lane: self._blocks[lane].nbytes)]
