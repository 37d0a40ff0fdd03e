"""A pool of page-locked host memory, which the device copies to and from without the host's help.

Locking pages takes far longer than copying them, and freeing them waits for the device.
"""

from __future__ import annotations

import collections
import ctypes
import functools
import gc
import threading
from typing import Any, NamedTuple

import numpy as np

from numbagpu.bindings import driver
from numbagpu.core.errors import OutOfMemoryError
from numbagpu.runtime.devices import Device, per_device
from numbagpu.runtime.streams.device_waits import captures_of
from numbagpu.runtime.streams.events import Event

SMALLEST = 1 << 16
DEFAULT_LIMIT = 1 << 30


@functools.lru_cache(256)
def size_class(nbytes: int) -> int:
    """Four classes to a doubling, so that requests of about one size share their memory."""
    step = max(SMALLEST, 1 << max(nbytes.bit_length() - 3, 0))
    return -(-nbytes // step) * step or SMALLEST


class _Memory(NamedTuple):
    address: int
    array: np.ndarray[Any, Any]
    companion: Any


_Returned = tuple[_Memory, tuple[Event, ...]]


class PinnedBuffer:
    """``array`` is its bytes, and is valid only while the buffer is held.

    Once dropped, it is not lent again until ``events`` are done. ``companion`` stays with the
    memory until that is freed, so the next borrower finds it.
    """

    __slots__ = ("_returns", "address", "array", "companion", "events")
    _is_in_cycle = staticmethod(gc.is_finalized)

    def __init__(self, memory: _Memory, returns: list[_Returned]) -> None:
        self.address, self.array, self.companion = memory
        self.events: tuple[Event, ...] = ()
        self._returns = returns

    def __del__(self) -> None:
        # In a reference cycle, the collector finalises the companion too.
        companion = None if self._is_in_cycle(self) else self.companion
        self._returns.append((_Memory(self.address, self.array, companion), self.events))


class PinnedPool:
    """Idle memory beyond ``limit``, or ``class_limit`` of one size, is freed before more is taken.

    Nothing is freed during a capture, which a wait for the device would ruin. The pool's device
    must be active.
    """

    def __init__(self, device: Device) -> None:
        self._captures = captures_of(device)
        self._lock = threading.Lock()
        self._returned: list[_Returned] = []  # Finalizers append to it, without the lock.
        self._idle: list[_Memory] = []  # The longest unused first.
        self.limit = self.class_limit = DEFAULT_LIMIT
        self.reserved = self.in_use = self.peak = self.hits = self.misses = 0

    def allocate(self, nbytes: int) -> PinnedBuffer:
        nbytes = size_class(nbytes)
        with self._lock:
            self._collect()
            if memory := self._reuse(nbytes):
                self.hits += 1
            else:
                memory = self._grow(nbytes)
                self.misses += 1
            self.in_use += memory.array.size
            self.peak = max(self.peak, self.in_use)
            return PinnedBuffer(memory, self._returned)

    def settle(self) -> None:
        """Brings ``in_use`` up to date."""
        with self._lock:
            self._collect()

    def enforce_limits(self) -> None:
        with self._lock:
            self._collect()
            self._free_idle(self.limit)

    def reset_peak(self) -> None:
        with self._lock:
            self._collect()
            self.peak = self.in_use

    def _collect(self) -> None:
        returned = self._returned
        for index in reversed(range(len(returned))):
            memory, events = returned[index]
            if not events or all(event.is_done() for event in events):
                del returned[index]
                self._idle.append(memory)
                self.in_use -= memory.array.size

    def _reuse(self, nbytes: int) -> _Memory | None:
        """The best fit, unless it would waste more than half."""
        best, least = None, 2 * nbytes
        for index, memory in enumerate(self._idle):
            if nbytes <= memory.array.size <= least:
                best, least = index, memory.array.size
        return None if best is None else self._idle.pop(best)

    def _grow(self, nbytes: int) -> _Memory:
        self._free_idle(self.limit)
        try:
            address = driver.allocate_pinned(nbytes)
        except OutOfMemoryError:
            self._trim()
            try:
                address = driver.allocate_pinned(nbytes)
            except OutOfMemoryError:
                raise OutOfMemoryError(
                    f"could not pin {nbytes:,} bytes of host memory; numbagpu has "
                    f"{self.reserved:,} pinned"
                ) from None
        self.reserved += nbytes
        array = np.frombuffer(memoryview((ctypes.c_ubyte * nbytes).from_address(address)), np.uint8)
        return _Memory(address, array, None)

    def _free_idle(self, keep_bytes: int) -> None:
        if self.reserved - self.in_use <= min(keep_bytes, self.class_limit):
            return
        total, by_class = 0, collections.Counter[int]()
        for index in reversed(range(len(self._idle))):
            size = self._idle[index].array.size
            if total + size <= keep_bytes and by_class[size] + size <= self.class_limit:
                total += size
                by_class[size] += size
                continue
            with self._captures.held_off() as is_clear:
                if is_clear:
                    self.reserved -= size
                    driver.free_pinned(self._idle.pop(index).address)

    def _trim(self) -> None:
        for _, events in self._returned[:]:
            for event in events:
                driver.synchronize_event(event.handle)
        self._collect()
        self._free_idle(0)

    def trim(self) -> None:
        """Waits for the copies of dropped buffers, and frees all that is not lent."""
        with self._lock:
            self._trim()


pinned_pool_of = per_device(PinnedPool)
