"""Takes codestreams and tables to the device, by way of pinned memory."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import int64

from numbagpu.bindings import driver
from numbagpu.htj2k.addresses import address_of
from numbagpu.htj2k.blockcoder.lookup import TABLE
from numbagpu.htj2k.pipeline.parts import aligned
from numbagpu.htj2k.pipeline.threads import map_tasks
from numbagpu.htj2k.tables import PIECE, Matrix, Table
from numbagpu.jit.host import host_function, native_address
from numbagpu.jit.intrinsics.host_calls import call_at, copy_bytes
from numbagpu.jit.portable import items_at, portable, row_reader
from numbagpu.runtime.devices import Device, per_device
from numbagpu.runtime.memory.device_memory import pool_of
from numbagpu.runtime.memory.pinned import pinned_pool_of, size_class
from numbagpu.runtime.streams.stream import Stream
from numbagpu.runtime.threads import Task, run_compiled

MARGIN = 16  # Spare bytes after a payload or a spill, which a wide load may reach.
PIECE_BYTES = 1 << 20  # What one task copies, while that makes no more tasks than this:
_MOST_PIECES = 32
_MOST_THREADS = 16  # Enough to fill the bus.
_MOST_KEPT_BYTES = 4 << 20  # Only a small job would notice the time that allocating takes.


NO_SEGMENTS = np.empty((3, 0), np.int64)
_LOOKUP = np.array((address_of(TABLE), TABLE.nbytes, 0), np.int64)
_PAYLOAD_START = aligned(TABLE.nbytes)
_PIECE_BYTES = PIECE.itemsize
_piece_at = row_reader(PIECE)


def new_segments(count: int) -> Table:
    """Three rows, for the addresses, lengths and offsets of a payload's pieces.

    It has one more than ``count``: the block decoder's lookup table, which starts every payload.
    """
    segments = np.zeros((3, count + 1), np.int64)
    segments[:, count] = _LOOKUP
    return segments


@host_function
def lay_out(segments: Matrix) -> int:
    """Gives each codestream its offset in the payload, and returns the payload's size."""
    end = _PAYLOAD_START
    for index in range(segments.shape[1] - 1):
        segments[2, index] = end
        end += (segments[1, index] + 15) & -16
    return end + MARGIN


@host_function
def pack(blocks: Any, segments: Any) -> int:
    """As ``lay_out``, for the bytes of each block. Its addresses become their offsets.

    It takes two segments for an HT block, and one for each PIECE of a Part 1 block.
    """
    end, used = _PAYLOAD_START, 0
    for block in blocks:
        if block.part1_passes:
            count = block.refinement_length // _PIECE_BYTES
            for index in range(count - 1):
                piece = _piece_at(block.refinement, count, index)
                piece.start, end = end, _append(segments, used, end, piece.start, piece.length)
                used += 1
            end = end + _PIECE_BYTES - 1 & -_PIECE_BYTES
        else:
            start, length = block.cleanup, block.cleanup_length
            block.cleanup, end = end, _append(segments, used, end, start, length)
            used += 1
        start, length = block.refinement, block.refinement_length
        block.refinement, end = end, _append(segments, used, end, start, length)
        used += 1
    return end + MARGIN


@portable
def _append(segments: Any, index: int, offset: int, address: int, length: int) -> int:
    segments[0, index], segments[1, index], segments[2, index] = address, length, offset
    return offset + length


@host_function
def _gather_and_send(
    low: int,
    high: int,
    segments: int,
    count: int,
    host: int,
    device: int,
    set_context: int,
    context: int,
    copy: int,
    stream: int,
) -> int:
    """Gives the driver's status. The pool's threads run it too, and have no context at first."""
    addresses, lengths = (
        items_at(segments, count, int64),
        items_at(segments + 8 * count, count, int64),
    )
    offsets = items_at(segments + 16 * count, count, int64)
    for index in range(count):
        start, stop = max(offsets[index], low), min(offsets[index] + lengths[index], high)
        if start < stop:
            copy_bytes(host + start, addresses[index] + start - offsets[index], stop - start)
    status: int = call_at(set_context, (context,))
    return status or call_at(copy, (device + low, host + low, high - low, stream))


@per_device
def copy_stream(device: Device) -> Stream:
    """A stream for uploads. It never waits for another, so any number of callers can share it."""
    return Stream(device, driver.create_stream(), None, borrowed=False)


class Upload:
    """Pinned bytes, ``host``, and as many on the device at ``address``. ``stream`` copies them.

    The device's pool knows only of that stream, so the device's bytes are held by the pinned
    buffer, which is kept until its ``events`` are done. The stream can then reuse them without
    waiting for any other stream, and that is what lets uploads run ahead of the kernels.
    """

    __slots__ = ("address", "host", "stream")

    def __init__(self, nbytes: int, stream: Stream) -> None:
        self.stream = stream
        self.host = pinned_pool_of(stream.device).allocate(nbytes)
        memory = self.host.companion  # If there is one, all work on it is over.
        if memory is None or memory.nbytes < nbytes:
            memory = pool_of(stream.device).allocate_scratch(size_class(nbytes), stream)
            self.host.companion = memory
        self.address: int = memory.address

    def send(self, segments: Table, size: int) -> None:
        """Copies any segments into the first ``size`` bytes, and queues those for the device."""
        _check(_gather_and_send(0, size, *self._arguments(segments)))

    def send_in_pieces(self, segments: Table, size: int, others: list[Task]) -> list[int | None]:
        """As ``send``, on the pool's threads. It gives the results of ``others``, run first."""
        code, arguments = native_address(_gather_and_send), self._arguments(segments)
        piece = aligned(max(PIECE_BYTES, size // _MOST_PIECES))
        tasks = [(code, low, min(low + piece, size), *arguments) for low in range(0, size, piece)]
        results = run_compiled([*others, *tasks], min(map_tasks.threads, _MOST_THREADS))
        for status in results[len(others) :]:
            _check(status)
        return results[: len(others)]

    def _arguments(self, segments: Table) -> tuple[int, ...]:
        return (
            address_of(segments), segments.shape[1], self.host.address, self.address,
            driver.address_of("cuCtxSetCurrent"), self.stream.device.context,
            driver.address_of("cuMemcpyHtoDAsync_v2"), self.stream.handle,
        )  # fmt: skip

    def release(self) -> None:
        """For when all the work on it is known to be over."""
        self.host.events = ()
        if self.host.array.size > _MOST_KEPT_BYTES:
            self.host.companion = None


def _check(status: int | None) -> None:
    if status:
        raise driver.error("cuMemcpyHtoDAsync", status)


def segments_of(tables: Sequence[Table]) -> tuple[Table, list[int], int]:
    """For tables that follow one another in an upload: their segments, offsets and whole size."""
    lengths = [table.nbytes for table in tables]
    *offsets, end = itertools.accumulate(map(aligned, lengths), initial=0)
    return np.array(([*map(address_of, tables)], lengths, offsets), np.int64), offsets, end or 1
