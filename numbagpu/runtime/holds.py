"""Keeps other libraries' arrays alive until the work that we queued on them has finished."""

from __future__ import annotations

import collections
import threading
from typing import NamedTuple

from numbagpu.bindings import driver
from numbagpu.runtime.blocks import ForeignBlock
from numbagpu.runtime.lanes import Fence

# One event covers a batch, which closes at whichever of these comes first.
_BATCH_OPERANDS = 64
_BATCH_BYTES = 16 << 20
_FEW_OWNERS = 3  # One call's operands, however large, are no reason to wait.


class _Batch(NamedTuple):
    fences: list[Fence]
    owners: dict[int, tuple[object, int]]  # By id, with the bytes that each pins.

    def is_done(self) -> bool:
        return all(fence.is_done() for fence in self.fences)


class Holds:
    def __init__(self, most_bytes: int) -> None:
        # By block id. Held from here, or the collector would finalise an owner with its array.
        self.adopted: dict[int, object] = {}
        self.dropped: list[ForeignBlock] = []
        self._batches: collections.deque[_Batch] = collections.deque()
        self._counts: collections.Counter[int] = collections.Counter()
        self._held_bytes = self._new_bytes = 0
        self._most_bytes = most_bytes
        self._lock = threading.Lock()

    def is_due(self, nbytes: int) -> bool:
        """Counts one more foreign operand, and says whether it is time for ``release``."""
        self._new_bytes += nbytes
        return self._new_bytes >= _BATCH_BYTES or len(self.dropped) >= _BATCH_OPERANDS

    def close_batch(self) -> None:
        with self._lock:
            self._new_bytes = 0
            blocks = self.dropped[:]
            if not blocks:
                return
            lanes = {lane for block in blocks for lane in (block.home, *block.recorded)}
            batch = _Batch([lane.fence() for lane in lanes], {})
            for block in blocks:
                owner = self.adopted.pop(id(block))
                batch.owners[id(owner)] = owner, block.nbytes
            del self.dropped[: len(blocks)]
            self._count(batch, 1)
            self._batches.append(batch)

    def _count(self, batch: _Batch, change: int) -> None:
        """An owner that is in many batches pins its memory once."""
        for key, (_, nbytes) in batch.owners.items():
            before = self._counts.pop(key, 0)
            if before + change:
                self._counts[key] = before + change
            if not (before and before + change):
                self._held_bytes += change * nbytes

    def release_finished(self, most_busy: float = float("inf")) -> None:
        """Looks at batches, oldest first, until it has met ``most_busy`` unfinished ones."""
        finished = []  # So that owners' finalizers run after the lock is given up.
        busy: list[_Batch] = []
        with self._lock:
            try:
                while self._batches and len(busy) < most_busy:
                    if self._batches[0].is_done():
                        self._count(self._batches[0], -1)
                        finished.append(self._batches.popleft())
                    else:
                        busy.append(self._batches.popleft())
            finally:
                self._batches.extendleft(reversed(busy))

    def release(self) -> None:
        """Lets go of what the device has finished with.

        A host far ahead of the device could otherwise pin all of its memory in temporaries that
        their own library would have reused, so beyond a budget this waits for the oldest.
        """
        self.close_batch()
        with self._lock:
            over = self._held_bytes > self._most_bytes and len(self._counts) > _FEW_OWNERS
            fences = self._batches[0].fences if over else []
        for fence in fences:
            driver.synchronize_event(fence.event)
        self.release_finished(most_busy=8)
