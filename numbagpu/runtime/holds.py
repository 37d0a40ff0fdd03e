"""Keeps other libraries' arrays alive until the work that we queued on them has finished."""

from __future__ import annotations

import threading
from typing import NamedTuple

from numbagpu.bindings import driver
from numbagpu.runtime.blocks import ForeignBlock
from numbagpu.runtime.lanes import Fence

# One event covers a batch, which closes at whichever of these comes first.
_BATCH_OPERANDS = 64
_BATCH_BYTES = 16 << 20


class _Batch(NamedTuple):
    fences: list[Fence]
    owners: list[object]
    nbytes: int


class Holds:
    def __init__(self, most_bytes: int) -> None:
        self.dropped: list[ForeignBlock] = []
        self._batches: list[_Batch] = []
        self._most_bytes = most_bytes
        self._bytes_adopted = 0
        self._lock = threading.Lock()

    def is_due(self, nbytes: int) -> bool:
        """Counts one more foreign operand, and says whether it is time for ``release``."""
        self._bytes_adopted += nbytes
        return self._bytes_adopted >= _BATCH_BYTES or len(self.dropped) >= _BATCH_OPERANDS

    def close_batch(self) -> None:
        with self._lock:
            self._bytes_adopted = 0
            blocks = self.dropped[:]
            if blocks:
                lanes = {lane for block in blocks for lane in (block.home, *block.recorded)}
                fences = [lane.fence() for lane in lanes]
                nbytes = sum({id(block.owner): block.nbytes for block in blocks}.values())
                self._batches.append(_Batch(fences, [block.owner for block in blocks], nbytes))
                del self.dropped[: len(blocks)]

    def release_finished(self) -> None:
        with self._lock:
            earlier = self._batches  # Owners' finalizers run after the lock is given up.
            self._batches = [b for b in earlier if not all(f.is_done() for f in b.fences)]

    def release(self) -> None:
        """Lets go of what the device has finished with.

        A host far ahead of the device could otherwise pin all of its memory in temporaries that
        their own library would have reused, so beyond a budget this waits for the oldest.
        """
        self.close_batch()
        backlog = self._batches[:-2]
        if sum(batch.nbytes for batch in backlog) > self._most_bytes:
            for fence in backlog[0].fences:
                driver.synchronize_event(fence.event)
        self.release_finished()
