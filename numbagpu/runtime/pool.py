"""The stream-ordered allocator.

The driver's pool splits and joins memory. In front of it, dropped blocks wait on shelves, by
stream and size, so that a loop allocates with no driver call at all.

Any stream may still be using an exposed block. Those are set aside, and go to the shelves together,
behind one event that follows all streams.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from numbagpu.bindings import driver
from numbagpu.core.errors import CaptureError, OutOfMemoryError
from numbagpu.runtime.blocks import Block
from numbagpu.runtime.lanes import Fence, Lane

if TYPE_CHECKING:
    from numbagpu.runtime.devices import Device

_GRANULE = 512
_UNLIMITED = (1 << 64) - 1
# Shelved memory beyond these goes back to the driver's pool before more is taken from it.
_MOST_SHELVED_BYTES = 64 << 20
_MOST_SHELVES = 512
_MOST_EXPOSED = 256

_Shelved = tuple[int, tuple[Fence, ...]]


def size_class(nbytes: int) -> int:
    """Four classes to a doubling up to 1 MiB. Above that, rounding would waste real memory."""
    step = max(_GRANULE, 1 << max(nbytes.bit_length() - 3, 0)) if nbytes < 1 << 20 else _GRANULE
    return -(-nbytes // step) * step


class Pool:
    def __init__(self, device: Device, reclaim: Callable[[], None]) -> None:
        self._device = device
        self._reclaim = reclaim
        self._handle = driver.create_pool(device.ordinal)
        driver.set_pool_threshold(self._handle, _UNLIMITED)
        self._capacity = driver.device_memory(device.ordinal)
        self._side_stream: int | None = None  # Unlike ``Device.side``, it waits for callers' work.
        self._lock = threading.Lock()
        self._returned: list[Block] = []
        self._shelves: dict[tuple[Lane, int], list[_Shelved]] = {}
        self._shelved_bytes = self._exposed_bytes = 0
        self._exposed: list[tuple[Lane, int, int]] = []  # With their sizes and addresses.
        self.limit: int | None = None
        self.lent_bytes = self.scratch_bytes = self.peak = self.hits = self.misses = 0

    def allocate(self, nbytes: int, lane: Lane) -> Block:
        """A block that ``lane`` may use at once. ``nbytes`` is a size class."""
        returned = self._returned
        try:  # In a loop, the block dropped last is usually just what is wanted. A pop is atomic.
            last = returned.pop()
        except IndexError:
            pass
        else:
            if last.nbytes == nbytes and last.sole is lane and last.is_plain:
                self.hits += 1
                return Block(last.address, nbytes, lane, returned)
            returned.append(last)
        if not nbytes:
            return Block(0, 0, lane, [])
        if lane.capture is not None:
            return lane.capture.allocate(nbytes)
        try:
            return self._allocate(nbytes, lane)
        except OutOfMemoryError:
            if nbytes > self._capacity:  # Reclaiming would stall the device for nothing.
                raise OutOfMemoryError(self._shortage(nbytes)) from None
            self._reclaim()
        try:
            return self._allocate(nbytes, lane)
        except OutOfMemoryError:
            raise OutOfMemoryError(self._shortage(nbytes)) from None

    def take_back_later(self, block: Block) -> None:
        """For a block that had been returning elsewhere."""
        block.returns = self._returned

    def allocate_scratch(self, nbytes: int, lane: Lane) -> Block:
        block = self.allocate(nbytes, lane)
        with self._lock:
            block.is_scratch, block.is_plain = True, False
            self.scratch_bytes += nbytes
        return block

    def _allocate(self, nbytes: int, lane: Lane) -> Block:
        with self._lock:
            if self._returned:
                self._shelve_returned()
            if self._exposed and self._is_short(nbytes):
                self._shelve_exposed()
            shelf = self._shelves.get((lane, nbytes))
            if shelf:
                address, fences = shelf[-1]
                for fence in fences:
                    lane.wait(fence)
                del shelf[-1]
                self._shelved_bytes -= nbytes
                self.hits += 1
            else:
                address = self._take_from_driver(nbytes, lane)
            self.lent_bytes = lent = self.lent_bytes + nbytes
            if lent > self.peak:
                self.peak = lent
            return Block(address, nbytes, lane, self._returned)

    def _shelve_returned(self) -> None:
        returned = self._returned
        while returned:
            try:
                block = returned.pop()
            except IndexError:  # Another thread's ``allocate`` was quicker.
                return
            lane, nbytes = block.sole, block.nbytes
            fences: tuple[Fence, ...] | None = ()
            if lane is None or not block.is_plain:
                lane = block.users()[-1]
                try:
                    fences = None if block.exposed else block.fences_for_reuse(lane)
                except CaptureError:  # One of its streams is being captured.
                    fences = None
                except BaseException:
                    returned.append(block)
                    raise
            if fences is None:
                self._exposed.append((lane, nbytes, block.address))
                self._exposed_bytes += nbytes
            else:
                self._shelves.setdefault((lane, nbytes), []).append((block.address, fences))
                self._shelved_bytes += nbytes
            self.lent_bytes -= nbytes
            if block.is_scratch:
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
        with device.captures.held_off() as is_clear:
            if not is_clear:
                return
            fences = (Fence(device.spare_events, device.context, driver.record_context_event),)
        exposed, self._exposed, self._exposed_bytes = self._exposed, [], 0
        for lane, nbytes, address in exposed:
            self._shelves.setdefault((lane, nbytes), []).append((address, fences))
            self._shelved_bytes += nbytes

    def _take_from_driver(self, nbytes: int, lane: Lane) -> int:
        room = self._room_after(nbytes)
        if room < 0:  # The driver would take all free memory, from other processes too, to fail.
            raise OutOfMemoryError
        allowance = min(room, _MOST_SHELVED_BYTES)
        if self._shelved_bytes > allowance or len(self._shelves) > _MOST_SHELVES:
            self._clear_shelves(allowance // 2, _MOST_SHELVES // 2, lane)
        before = self.reserved()
        address = driver.allocate(self._handle, nbytes, lane.handle)
        if self.reserved() > before:
            self.misses += 1
        else:
            self.hits += 1
        return address

    def _clear_shelves(self, keep_bytes: int, keep_shelves: int, caller: Lane | None) -> None:
        """Gives shelved blocks to the driver's pool, the largest first."""
        for key in sorted(self._shelves, key=lambda key: -key[1]):
            if self._shelved_bytes <= keep_bytes and len(self._shelves) <= keep_shelves:
                break
            (lane, nbytes), shelf = key, self._shelves[key]
            if not lane.borrowed and self._device.is_capturing(lane.handle):
                continue
            while shelf:
                self._free(*shelf[-1], lane, caller)
                del shelf[-1]
                self._shelved_bytes -= nbytes
            del self._shelves[key]

    def _free(
        self, address: int, fences: tuple[Fence, ...], lane: Lane, caller: Lane | None
    ) -> None:
        pending = [fence for fence in fences if not fence.is_done()]
        if lane is caller or not (pending or lane.borrowed):
            stream = lane.handle
        else:  # The lane's stream may be gone, and must not be held up if it is not.
            if self._side_stream is None:
                self._side_stream = driver.create_stream()
            stream = self._side_stream
            pending.append(lane.fence())
        for fence in pending:
            driver.wait_for_event(stream, fence.event)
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
        self._device.captures.wait_for_device()
        driver.trim_pool(self._handle, 0)

    def set_limit(self, nbytes: int | None) -> None:
        with self._lock:
            self.limit = nbytes
            driver.set_pool_threshold(self._handle, _UNLIMITED if nbytes is None else nbytes)
