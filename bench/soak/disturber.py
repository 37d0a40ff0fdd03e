"""The thread that takes caches and memory away from the others."""

from __future__ import annotations

import gc
import random
import threading
import time
from collections.abc import Callable

import numbagpu as ng
from bench.harness.rows import MIB
from bench.soak.tally import OUT_OF_MEMORY, Tally

_PAUSE_SECONDS = 0.1
_CAP_SECONDS = 0.3


class Cap:
    """Tells an ``OutOfMemoryError`` that a cap explains from one that nothing does."""

    def __init__(self) -> None:
        self.changes = 0  # Odd while there may be a cap.
        self.is_lifted = threading.Event()
        self.is_lifted.set()

    def set(self, nbytes: int) -> None:
        self.is_lifted.clear()
        self.changes += 1
        ng.memory.set_limit(nbytes)

    def lift(self) -> None:
        ng.memory.set_limit(None)
        self.changes += 1
        self.is_lifted.set()

    def applied_since(self, changes: int) -> bool:
        return bool(changes % 2) or changes != self.changes


class Disturber:
    def __init__(self, tally: Tally, cap: Cap, seed: int) -> None:
        self._tally, self._cap, self._random = tally, cap, random.Random(seed)
        self._deck: list[str] = []
        self.steps = 0
        self.faults: dict[str, Callable[[], object]] = {
            "plan cache cleared": ng.cache.clear,
            "plan cache shrunk": self._shrink_cache,
            "pool trimmed": ng.memory.trim,
            "pool capped loosely": lambda: self._cap_pool(self._random.uniform(1, 1.5)),
            "pool capped tightly": lambda: self._cap_pool(self._random.uniform(0, 1)),
            "scratch and pinned memory capped": self._cap_retention,
            "garbage collected": gc.collect,
        }

    def step(self) -> None:
        self._deck = self._deck or self._random.sample(list(self.faults), len(self.faults))
        name = self._deck.pop()
        try:
            self.faults[name]()
            self._tally.count(name)
        except Exception as error:
            self._tally.failed(name, error)
        time.sleep(self._random.uniform(0, 2 * _PAUSE_SECONDS))
        self.steps += 1

    def _shrink_cache(self) -> None:
        entries = ng.cache.stats().max_entries
        ng.cache.resize(self._random.randrange(4))
        time.sleep(_PAUSE_SECONDS)
        ng.cache.resize(entries)

    def _cap_pool(self, share: float) -> None:
        """To a share of what is in use, until some calls have run out or time is up."""
        enough = self._tally.events[OUT_OF_MEMORY] + 8
        deadline = time.monotonic() + _CAP_SECONDS
        nbytes = int(share * ng.memory.stats().in_use)
        try:
            self._cap.set(nbytes)
            while self._tally.events[OUT_OF_MEMORY] < enough and time.monotonic() < deadline:
                time.sleep(0.01)
        finally:
            self._cap.lift()

    def _cap_retention(self) -> None:
        scratch, pinned = ng.memory.stats().workspace_limit, ng.memory.pinned_stats().total_limit
        ng.memory.set_workspace_limit(self._random.randrange(4) * MIB)
        ng.memory.set_pinned_limits(total=0)
        time.sleep(_PAUSE_SECONDS)
        ng.memory.set_workspace_limit(scratch)
        ng.memory.set_pinned_limits(total=pinned)
