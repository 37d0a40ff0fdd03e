"""Moves large pageable arrays through pinned chunks, on several threads.

One core copies far more slowly than the bus. Each thread claims chunks, and has a ring of its own,
so that it fills or empties one slot while the bus has another, and no thread waits for another.
Plain bytes take a compiled loop, and whatever needs converting goes through NumPy.
"""

from __future__ import annotations

import collections
import contextlib
import ctypes
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from numbagpu.arrays.transfer.pinned_arrays import HostArray
from numbagpu.bindings import driver
from numbagpu.core.cores import usable_cores
from numbagpu.core.errors import Error, OutOfMemoryError
from numbagpu.jit.native import staged_copy, streaming_copy
from numbagpu.runtime import threads
from numbagpu.runtime.dispatch.stream_choice import wait_for
from numbagpu.runtime.memory.pinned import PinnedBuffer, pinned_pool_of
from numbagpu.runtime.streams.events import Event
from numbagpu.runtime.streams.stream import Stream, side_stream

THRESHOLD_BYTES = 32 << 20  # Below it, waking threads costs more than they save.
CHUNK_BYTES = 4 << 20  # Each costs some 60 us with the GIL held, whatever its size.
PLAIN_CHUNK_BYTES = 2 << 20  # With smaller ones, the threads queue for the driver.
CHUNKS_A_CALL = 16  # Then the compiled loop returns to Python, which notices an interrupt.
SLOTS = 2
THREADS = min(12, usable_cores())

_Chunk = tuple[HostArray, int]  # A piece of the host array, and its address on the device.


def _chunks(host: HostArray, address: int, itemsize: int, most_bytes: int) -> Iterator[_Chunk]:
    """Cuts ``host`` into pieces that follow one another in C order."""
    if host.flags.c_contiguous:
        host = host.reshape(-1)
    axis, row_bytes = host.ndim - 1, itemsize
    while axis and row_bytes * host.shape[axis] <= most_bytes:
        row_bytes *= host.shape[axis]
        axis -= 1
    extent = host.shape[axis]
    step = math.ceil(extent / math.ceil(extent / (most_bytes // row_bytes)))
    for outer in np.ndindex(host.shape[:axis]):
        rows = host[outer]
        for start in range(0, extent, step):
            yield rows[start : start + step], address + start * row_bytes
        address += extent * row_bytes


class _Slot:
    """Room for one chunk, and an event after the last copy that was queued on it."""

    def __init__(self, stream: Stream, nbytes: int) -> None:
        self._stream = stream
        self._event: Event | None = None
        self._buffer: PinnedBuffer | None = None
        try:
            self._buffer = pinned_pool_of(stream.device).allocate(nbytes)
            self.bytes, self.address = self._buffer.array, self._buffer.address
        except OutOfMemoryError:  # The driver takes pageable memory too, only more slowly.
            self.bytes = np.empty(nbytes, np.uint8)
            self.address = self.bytes.ctypes.data

    def note_copy(self) -> int:
        """Gives the event's handle, which may be recorded again after a later copy."""
        self._event = Event(self._stream.device.spare_events, self._stream.handle)
        if self._buffer is not None:
            self._buffer.events = (self._event,)
        return self._event.handle

    def wait(self) -> None:
        if self._event is not None:
            driver.synchronize_event(self._event.handle)

    def note_idle(self) -> None:
        """Spares the next transfer's threads from queueing for the pool while it polls events."""
        if self._buffer is not None:
            self._buffer.events = ()


class _Transfer:
    """The stream and the slots that one transfer's threads use."""

    def __init__(self, stream: Stream, slot_bytes: int) -> None:
        self.slot_bytes = slot_bytes
        self._slots: list[_Slot] = []
        # That handle would mean another stream in each thread.
        self._stream = (
            side_stream(stream.device) if stream.handle == driver.PER_THREAD_STREAM else stream
        )
        self.stream = self._stream.handle
        wait_for(stream)  # One thread spins for the stream's earlier work, not all of them.

    def new_slot(self) -> _Slot:
        slot = _Slot(self._stream, self.slot_bytes)
        self._slots.append(slot)
        return slot

    def run(self, work: Callable[[], None], stop: Callable[[], None], chunks: int) -> None:
        def on_device() -> None:
            with self._stream.device.activated():
                work()

        try:
            threads.share(on_device, stop, min(THREADS, chunks))
        except BaseException:
            with contextlib.suppress(Error):
                driver.synchronize_stream(self.stream)  # A copy may have no event yet.
            raise
        else:
            driver.synchronize_stream(self.stream)
            for slot in self._slots:
                slot.note_idle()
        finally:
            self._slots.clear()


class _Conversion:
    """``x`` is C-contiguous, of the host array's shape. It is held for as long as a thread runs."""

    def __init__(self, host: HostArray, x: Any, stream: Stream) -> None:
        self._x, self._transfer = x, _Transfer(stream, max(CHUNK_BYTES, x.itemsize))
        chunks = _chunks(host, x._address, x.itemsize, self._transfer.slot_bytes)
        self._unclaimed = collections.deque(chunks)

    def run(self, uploads: bool) -> None:
        work = self._send if uploads else self._receive
        self._transfer.run(work, self._unclaimed.clear, len(self._unclaimed))

    def _claims(self) -> Iterator[tuple[HostArray, int, HostArray, _Slot]]:
        """This thread's chunks, each with the next slot of its ring, and that viewed as items."""
        ring: collections.deque[_Slot] = collections.deque()
        while True:
            try:
                piece, address = self._unclaimed.popleft()
            except IndexError:
                return
            if len(ring) < SLOTS:
                ring.append(self._transfer.new_slot())
            else:
                ring.rotate(-1)
            yield piece, address, np.ndarray(piece.shape, self._x.dtype, ring[-1].bytes), ring[-1]

    def _send(self) -> None:
        for piece, address, staged, slot in self._claims():
            slot.wait()
            np.copyto(staged, piece)
            driver.upload(address, slot.address, staged.nbytes, self._transfer.stream)
            slot.note_copy()

    def _receive(self) -> None:
        arriving: collections.deque[tuple[HostArray, HostArray, _Slot]] = collections.deque()

        def deliver() -> None:
            piece, staged, slot = arriving.popleft()
            slot.wait()
            np.copyto(piece, staged)

        for piece, address, staged, slot in self._claims():
            driver.download(slot.address, address, staged.nbytes, self._transfer.stream)
            slot.note_copy()
            arriving.append((piece, staged, slot))
            if len(arriving) == SLOTS:
                deliver()
        while arriving:
            deliver()


def _copy_plain(host: HostArray, x: Any, stream: Stream, uploads: bool) -> None:
    nbytes, cursor = host.nbytes, ctypes.c_int64()
    transfer = _Transfer(stream, PLAIN_CHUNK_BYTES)
    send = "cuMemcpyHtoDAsync_v2" if uploads else "cuMemcpyDtoHAsync_v2"
    loop, names = staged_copy.loop(uploads), (send, "cuEventRecord", "cuEventSynchronize")
    # An upload goes through the cache, from which the bus reads faster.
    copy = streaming_copy.PLAIN_COPY if uploads else streaming_copy.address()
    functions = (*map(driver.address_of, names), copy)
    sizes = (nbytes, transfer.slot_bytes, CHUNKS_A_CALL, transfer.stream)

    def work() -> None:
        """As a closure it holds both arrays, for as long as any thread has their addresses."""
        if cursor.value >= nbytes:
            return
        places = (ctypes.addressof(cursor), host.ctypes.data, x._address)
        slots = transfer.new_slot(), transfer.new_slot()
        ring = [word for slot in slots for word in (slot.address, slot.note_copy())]
        while cursor.value < nbytes:
            if failure := loop(*functions, *places, *sizes, *ring):
                status, index = divmod(failure, 1 << 32)
                raise driver.error(names[index].removesuffix("_v2"), status)

    def stop() -> None:
        cursor.value = nbytes

    transfer.run(work, stop, math.ceil(nbytes / transfer.slot_bytes))


def move(host: HostArray, x: Any, stream: Stream, uploads: bool) -> None:
    """Within ``queueing``, to or from a C-contiguous array. It casts, and is complete on return."""
    if host.flags.c_contiguous and host.dtype == x.dtype:
        _copy_plain(host, x, stream, uploads)
    else:
        _Conversion(host, x, stream).run(uploads)
