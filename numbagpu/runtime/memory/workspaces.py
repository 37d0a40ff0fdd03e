"""Each stream's scratch memory, shared by all the plans that run on it."""

from __future__ import annotations

import threading

from numbagpu.core.errors import OutOfMemoryError
from numbagpu.runtime.memory.allocations import Allocation
from numbagpu.runtime.memory.pool import Pool, size_class
from numbagpu.runtime.streams.stream import Stream

SMALLEST = 1 << 20
DEFAULT_LIMIT = 256 << 20


class Workspaces:
    """Dropping a workspace is always safe: the pool reuses it only after its stream's work."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._allocations: dict[Stream, Allocation] = {}
        self._lock = threading.Lock()
        self.limit = DEFAULT_LIMIT
        self.transient_count = self.transient_bytes = 0

    def retained_bytes(self) -> int:
        return sum(allocation.nbytes for allocation in list(self._allocations.values()))

    def get(self, nbytes: int, stream: Stream) -> Allocation:
        """At least ``nbytes``. The caller holds it and ``stream.lock`` while queueing work."""
        allocation = self._allocations.get(stream)
        if allocation is not None and allocation.nbytes >= nbytes:
            return allocation
        if stream.capture is not None:  # A graph has scratch of its own.
            return self._pool.allocate(size_class(nbytes), stream)
        del allocation  # So that the pool can reclaim it, should memory run out.
        grown = max(SMALLEST, 1 << (nbytes - 1).bit_length())
        keep, needed = self._may_keep(grown, stream), size_class(nbytes)
        wanted = grown if keep else needed
        try:  # Rounding up must not be what evicts plans, or makes a call fail.
            allocation = self._pool.allocate_scratch(wanted, stream, may_evict=wanted == needed)
        except OutOfMemoryError:
            if wanted == needed:
                raise
            keep, allocation = False, self._pool.allocate_scratch(needed, stream)
        with self._lock:
            if keep and self._may_keep(grown, stream):  # Another thread may have taken the room.
                self._allocations[stream] = allocation
            else:
                self.transient_count += 1
                self.transient_bytes = max(self.transient_bytes, allocation.nbytes)
        return allocation

    def _may_keep(self, nbytes: int, stream: Stream) -> bool:
        others = (
            allocation
            for other, allocation in list(self._allocations.items())
            if other is not stream
        )
        return nbytes + sum(allocation.nbytes for allocation in others) <= self.limit

    def forget(self, stream: Stream) -> None:
        with self._lock:
            self._allocations.pop(stream, None)

    def release(self, keep_bytes: int = 0) -> None:
        """Drops workspaces, the largest first, until at most ``keep_bytes`` are retained."""
        with self._lock:
            while self.retained_bytes() > keep_bytes:
                del self._allocations[
                    max(self._allocations, key=lambda stream: self._allocations[stream].nbytes)
                ]
