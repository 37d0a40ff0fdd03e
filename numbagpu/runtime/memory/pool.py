"""The stream-ordered allocator.

The driver's pool splits and joins memory. In front of it, dropped allocations wait on shelves, by
stream and size, so that a loop allocates with no driver call at all.

Any stream may still be using an exposed allocation. Those are set aside, and go to the shelves
together, behind one event that follows all streams.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable
from typing import cast

from numbagpu.bindings import driver
from numbagpu.core.errors import CaptureError, OutOfMemoryError
from numbagpu.runtime.devices import Device
from numbagpu.runtime.memory.allocations import Allocation
from numbagpu.runtime.streams.device_waits import captures_of
from numbagpu.runtime.streams.events import Event
from numbagpu.runtime.streams.stream import Stream

_GRANULE = 512
_UNLIMITED = (1 << 64) - 1
# Shelved memory beyond these goes back to the driver's pool before more is taken from it.
_MOST_SHELVED_BYTES = 64 << 20
_MOST_SHELVES = 512
_MOST_EXPOSED = 256

_Shelved = tuple[int, tuple[Event, ...]]


def size_class(nbytes: int) -> int:
    """Four classes to a doubling up to 1 MiB. Above that, rounding wastes real memory, so there are
    256: enough for arrays that differ by a row or two to share their allocations.
    """
    step = max(_GRANULE, 1 << max(nbytes.bit_length() - (3 if nbytes < 1 << 20 else 9), 0))
    return -(-nbytes // step) * step


class Pool:
    """When memory runs out, it calls ``reclaim`` and then ``evict_plans``, with no lock held."""

    def __init__(
        self, device: Device, reclaim: Callable[[], None], evict_plans: Callable[[], None]
    ) -> None:
        self._device = device
        self._reclaim, self._evict_plans = reclaim, evict_plans
        self._handle = driver.create_pool(device.ordinal)
        driver.set_pool_threshold(self._handle, _UNLIMITED)
        self._capacity = driver.device_memory(device.ordinal)
        self._side_stream: int | None = None  # Unlike ``side_stream``, it waits for callers' work.
        self._lock = threading.Lock()
        self._returned: list[Allocation] = []
        self._shelves: dict[tuple[Stream, int], list[_Shelved]] = {}
        self._shelved_bytes = self._exposed_bytes = 0
        self._exposed: list[tuple[Stream, int, int]] = []  # With their sizes and addresses.
        self.limit: int | None = None
        self.lent_bytes = self.scratch_bytes = self.peak = self.hits = self.misses = 0

    def allocate(self, nbytes: int, stream: Stream, may_evict: bool = True) -> Allocation:
        """An allocation that ``stream`` may use at once. ``nbytes`` is a size class."""
        returned = self._returned
        try:  # In a loop, the one dropped last is usually what is wanted. A pop is atomic.
            last = returned.pop()
        except IndexError:
            pass
        else:
            if last.nbytes == nbytes and last.sole is stream and last.is_plain:
                self.hits += 1
                return Allocation(last.address, nbytes, stream, returned)
            returned.append(last)
        if not nbytes:
            return Allocation(0, 0, stream, [])
        if stream.capture is not None:
            return cast(Allocation, stream.capture.allocate(nbytes))
        try:
            return self._allocate(nbytes, stream)
        except OutOfMemoryError:
            if nbytes > self._capacity:  # Reclaiming would stall the device for nothing.
                raise OutOfMemoryError(self._shortage(nbytes)) from None
            self._reclaim()
        if may_evict and (self.limit is None or nbytes <= self.limit):
            with contextlib.suppress(OutOfMemoryError):
                return self._allocate(nbytes, stream)
            self._evict_plans()
        try:
            return self._allocate(nbytes, stream)
        except OutOfMemoryError:
            raise OutOfMemoryError(self._shortage(nbytes)) from None

    def take_back_later(self, allocation: Allocation) -> None:
        """For an allocation that had been returning elsewhere."""
        allocation.returns = self._returned

    def allocate_scratch(self, nbytes: int, stream: Stream, may_evict: bool = True) -> Allocation:
        allocation = self.allocate(nbytes, stream, may_evict)
        with self._lock:
            allocation.is_scratch, allocation.is_plain = True, False
            self.scratch_bytes += nbytes
        return allocation

    def _allocate(self, nbytes: int, stream: Stream) -> Allocation:
        with self._lock:
            if self._returned:
                self._shelve_returned()
            if self._exposed and self._is_short(nbytes):
                self._shelve_exposed()
            shelf = self._shelves.get((stream, nbytes))
            if shelf:
                address, events = shelf[-1]
                for event in events:
                    stream.wait(event)
                del shelf[-1]
                self._shelved_bytes -= nbytes
                self.hits += 1
            else:
                address = self._take_from_driver(nbytes, stream)
            self.lent_bytes = lent = self.lent_bytes + nbytes
            if lent > self.peak:
                self.peak = lent
            return Allocation(address, nbytes, stream, self._returned)

    def _shelve_returned(self) -> None:
        returned = self._returned
        while returned:
            try:
                allocation = returned.pop()
            except IndexError:  # Another thread's ``allocate`` was quicker.
                return
            stream, nbytes = allocation.sole, allocation.nbytes
            events: tuple[Event, ...] | None = ()
            if stream is None or not allocation.is_plain:
                stream = allocation.users()[-1]
                try:
                    events = None if allocation.exposed else allocation.events_for_reuse(stream)
                except CaptureError:  # One of its streams is being captured.
                    events = None
                except BaseException:
                    returned.append(allocation)
                    raise
            if events is None:
                self._exposed.append((stream, nbytes, allocation.address))
                self._exposed_bytes += nbytes
            else:
                self._shelves.setdefault((stream, nbytes), []).append((allocation.address, events))
                self._shelved_bytes += nbytes
            self.lent_bytes -= nbytes
            if allocation.is_scratch:
                self.scratch_bytes -= nbytes

    def _room_after(self, nbytes: int) -> int:
        most = self._capacity if self.limit is None else min(self.limit, self._capacity)
        return most - self.lent_bytes - nbytes

    def _is_short(self, nbytes: int) -> bool:
        """Until then we spare the streams that event, and a capture unknown to us its risk."""
        allowance = min(self._room_after(nbytes), _MOST_SHELVED_BYTES)
        return self._exposed_bytes >= allowance or len(self._exposed) >= _MOST_EXPOSED

    def _shelve_exposed(self) -> None:
        device = self._device
        with captures_of(device).held_off() as is_clear:
            if not is_clear:
                return
            events = (Event(device.spare_events, device.context, driver.record_context_event),)
        exposed, self._exposed, self._exposed_bytes = self._exposed, [], 0
        for stream, nbytes, address in exposed:
            self._shelves.setdefault((stream, nbytes), []).append((address, events))
            self._shelved_bytes += nbytes

    def _take_from_driver(self, nbytes: int, stream: Stream) -> int:
        room = self._room_after(nbytes)
        if room < 0:  # The driver would take all free memory, from other processes too, to fail.
            raise OutOfMemoryError
        allowance = min(room, _MOST_SHELVED_BYTES)
        if self._shelved_bytes > allowance or len(self._shelves) > _MOST_SHELVES:
            self._clear_shelves(allowance // 2, _MOST_SHELVES // 2, stream)
        before = self.reserved()
        address = driver.allocate(self._handle, nbytes, stream.handle)
        if self.reserved() > before:
            self.misses += 1
        else:
            self.hits += 1
        return address

    def _clear_shelves(self, keep_bytes: int, keep_shelves: int, caller: Stream | None) -> None:
        """Gives shelved allocations to the driver's pool, the largest first."""
        for key in sorted(self._shelves, key=lambda key: -key[1]):
            if self._shelved_bytes <= keep_bytes and len(self._shelves) <= keep_shelves:
                break
            (stream, nbytes), shelf = key, self._shelves[key]
            if not stream.borrowed and self._device.is_capturing(stream.handle):
                continue
            while shelf:
                self._free(*shelf[-1], stream, caller)
                del shelf[-1]
                self._shelved_bytes -= nbytes
            del self._shelves[key]

    def _free(
        self, address: int, events: tuple[Event, ...], chosen: Stream, caller: Stream | None
    ) -> None:
        pending = [event for event in events if not event.is_done()]
        if chosen is caller or not (pending or chosen.borrowed):
            stream = chosen.handle
        else:  # That stream may be gone, and must not be held up if it is not.
            if self._side_stream is None:
                self._side_stream = driver.create_stream()
            stream = self._side_stream
            pending.append(chosen.event())
        for event in pending:
            driver.wait_for_event(stream, event.handle)
        driver.free(address, stream)

    def _shortage(self, nbytes: int) -> str:
        cause = f"could not allocate {nbytes:,} bytes on device {self._device.ordinal}"
        state = f"numbagpu has {self.lent_bytes:,} in use"
        if nbytes > self._capacity:
            return f"{cause}: it has only {self._capacity:,} in all"
        if self.limit is not None and self.lent_bytes + nbytes > self.limit:
            return f"{cause}: {state}, of a limit of {self.limit:,}; see memory.set_limit"
        return f"{cause}: {state}; drop arrays, or empty other libraries' pools"

    def reserved(self) -> int:
        return driver.pool_reserved(self._handle)

    def settle(self) -> None:
        """Brings the counters up to date with what has been dropped."""
        with self._lock:
            self._shelve_returned()

    def reset_peak(self) -> None:
        with self._lock:
            self._shelve_returned()
            self.peak = self.lent_bytes

    def trim(self) -> None:
        """Waits for the device, and returns all unused memory to it."""
        with self._lock:
            self._shelve_returned()
            if self._exposed:
                self._shelve_exposed()
            self._clear_shelves(0, 0, None)
        captures_of(self._device).wait_for_device()
        driver.trim_pool(self._handle, 0)

    def set_limit(self, nbytes: int | None) -> None:
        with self._lock:
            self.limit = nbytes
            driver.set_pool_threshold(self._handle, _UNLIMITED if nbytes is None else nbytes)
