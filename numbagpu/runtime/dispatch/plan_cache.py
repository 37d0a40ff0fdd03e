"""The one cache of vendor plans, twiddle tables and graphs."""

from __future__ import annotations

import collections
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from numbagpu.bindings import driver
from numbagpu.core import forks
from numbagpu.core.errors import CaptureError, OutOfMemoryError
from numbagpu.runtime.devices import Device
from numbagpu.runtime.memory.device_memory import evictors, pool_of, reclaim
from numbagpu.runtime.memory.plans import Plan, destroy_retired
from numbagpu.runtime.memory.pool import size_class
from numbagpu.runtime.streams.stream import side_stream

DEFAULT_ENTRIES = 4096  # Each batch size has its own plan, and programs cycle through many.
DEFAULT_BYTES = 1280 << 20  # Both directions' twiddles for 2^28 words, and 256 MiB for the rest.


class PlanKey(NamedTuple):
    """``build(device, description)`` gives the vendor's plan and the bytes that it retains.

    For a plan that is inserted ready-made, ``build`` is any object that names its maker.
    """

    build: Any
    device: Device
    description: Hashable


def refuse_blocking_capture(device: Device) -> None:
    """The vendors prepare on the legacy stream, which would ruin the capture of a blocking one."""
    if device.is_capturing(driver.LEGACY_STREAM):
        raise CaptureError(
            "a call cannot be planned while a blocking stream is captured; make the same call once "
            "before the capture begins, or capture a non-blocking stream"
        )


class PlanRequest:
    """A program's need for a plan. It remembers the answer, which spares hashing the key."""

    __slots__ = ("answer", "key")

    def __init__(self, key: PlanKey) -> None:
        self.key = key
        self.answer: Callable[[], Plan | None] = lambda: None


class Table:
    """A plan that is read-only device memory, such as twiddles.

    Its maker fills it on the device's side stream, and waits for that.
    """

    workspace_bytes = 0
    is_table = True

    def __init__(self, device: Device, nbytes: int) -> None:
        self._allocation = pool_of(device).allocate(size_class(nbytes), side_stream(device))
        self.address = self._allocation.address

    def destroy(self) -> None:
        del self._allocation


class PlanCache:
    """Least recently used plans go first. A miss is a plan that had to be built."""

    def __init__(self) -> None:
        self._entries: collections.OrderedDict[Any, None] = collections.OrderedDict()
        self._alive: weakref.WeakValueDictionary[PlanKey, Plan] = weakref.WeakValueDictionary()
        self._lock = threading.Lock()
        self._building = threading.RLock()  # Apart, so that hits go on while a plan is built.
        self.max_entries = DEFAULT_ENTRIES
        self.max_bytes = DEFAULT_BYTES
        self.retained_bytes = self.hits = self.misses = self.evictions = 0

    def __len__(self) -> int:
        return len(self._entries)

    def fetch(self, requests: Sequence[PlanRequest]) -> tuple[list[Plan], int]:
        """The plans, and the largest work area that one of them needs."""
        found = []
        work_bytes = 0
        for request in requests:
            plan: Any = request.answer()
            try:  # Both steps are atomic, and the lock would cost more than they do.
                self._entries.move_to_end(plan)
                self.hits += 1
            except KeyError:
                plan = self._find(request.key)
                request.answer = weakref.ref(plan)
            found.append(plan)
            if plan.workspace_bytes > work_bytes:
                work_bytes = plan.workspace_bytes
        return found, work_bytes

    def lookup(self, key: PlanKey) -> Plan | None:
        """With ``insert``, for what takes too long to build while others wait."""
        plan = self._alive.get(key)
        return plan and self._admit(plan, built=False)

    def insert(self, key: PlanKey, plan: Plan) -> None:
        self._remove(key)
        self._register(key, plan)

    def _register(self, key: PlanKey, plan: Plan) -> Plan:
        with self._lock:
            self._alive[key] = plan
        return self._admit(plan, built=True)

    def entries_where(self, condition: Callable[[PlanKey], bool]) -> dict[PlanKey, Plan]:
        with self._lock:
            return {key: plan for key, plan in self._alive.items() if condition(key)}

    def discard(self, condition: Callable[[PlanKey], bool]) -> None:
        for key in self.entries_where(condition):
            self._remove(key)

    def _remove(self, key: PlanKey) -> None:
        with self._lock:
            plan = self._alive.pop(key, None)
            if plan is not None and plan in self._entries:
                del self._entries[plan]
                self.retained_bytes -= plan.nbytes

    def _find(self, key: PlanKey) -> Plan:
        plan = self._alive.get(key)
        if plan is not None:
            return self._admit(plan, built=False)
        refuse_blocking_capture(key.device)
        with self._building:
            plan = self._alive.get(key)
            if plan is not None:
                return self._admit(plan, built=False)
            plan = self._register(key, self._build(key))
        destroy_retired()
        return plan

    def _build(self, key: PlanKey) -> Plan:
        try:
            return Plan(key.device, *key.build(key.device, key.description))
        except OutOfMemoryError:
            self.evict_idle(key.device)
        return Plan(key.device, *key.build(key.device, key.description))

    def _admit(self, plan: Plan, built: bool) -> Plan:
        with self._lock:
            self.misses += built
            self.hits += not built
            if plan in self._entries:
                self._entries.move_to_end(plan)
            elif self.max_entries and 2 * plan.nbytes <= self.max_bytes:
                # A larger one would flush the rest, and the two of one call would evict each other.
                self._entries[plan] = None
                self.retained_bytes += plan.nbytes
                self._evict()
        return plan

    def _evict(self) -> None:
        while len(self._entries) > self.max_entries or self.retained_bytes > self.max_bytes:
            self.retained_bytes -= self._entries.popitem(last=False)[0].nbytes
            self.evictions += 1

    def evict_idle(self, device: Device) -> None:
        """Frees the device's plans that only the cache holds, for when its memory has run out."""
        with self._lock:
            held = [weakref.ref(plan) for plan in list(self._entries) if plan.device is device]
            for reference in held:
                self.retained_bytes -= reference().nbytes  # type: ignore[union-attr]
                del self._entries[reference()]
        reclaim(device)
        with self._lock:  # Dropping a plan that is in use would free nothing.
            for reference in held:
                if (plan := reference()) is None:
                    self.evictions += 1
                elif plan not in self._entries:
                    self._entries[plan] = None
                    self.retained_bytes += plan.nbytes
            self._evict()

    def resize(self, entries: int, nbytes: int) -> None:
        with self._lock:
            self.max_entries, self.max_bytes = entries, nbytes
            self._evict()
        destroy_retired()

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self.retained_bytes = 0
        destroy_retired()


cache = PlanCache()
forks.guard(cache)
evictors.append(cache.evict_idle)
