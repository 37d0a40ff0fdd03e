"""Takes codestreams and tables to the device, by way of pinned memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from numbagpu.bindings import driver
from numbagpu.htj2k.addresses import address_of
from numbagpu.htj2k.pipeline.parts import aligned
from numbagpu.htj2k.tables import Matrix
from numbagpu.jit.host import host_function
from numbagpu.jit.intrinsics.host_calls import call_at, copy_bytes
from numbagpu.runtime.devices import Device, per_device
from numbagpu.runtime.memory.device_memory import pool_of
from numbagpu.runtime.memory.pinned import pinned_pool_of, size_class
from numbagpu.runtime.streams.stream import Stream

MARGIN = 16  # Spare bytes at each end, so that no payload is empty.
PIECE_BYTES = 1 << 20  # Each copy has a fixed cost, on the host and on the device.

_MOST_KEPT_BYTES = 4 << 20  # Only a small job would notice the time that allocating takes.

Table = np.ndarray[Any, Any]


@host_function
def lay_out(segments: Matrix) -> int:
    """Gives each codestream its offset in the payload, and returns the payload's size."""
    end = MARGIN
    for index in range(segments.shape[1]):
        segments[2, index] = end
        end += (segments[1, index] + 15) & -16
    return end + MARGIN


@host_function
def pack(blocks: Any, segments: Any) -> int:
    """As ``lay_out``, for each block's two segments. Its addresses become their offsets."""
    end = MARGIN
    for index in range(len(blocks)):
        block, first, second = blocks[index], 2 * index, 2 * index + 1
        segments[0, first], segments[0, second] = block.cleanup, block.refinement
        segments[1, first] = block.cleanup_length if block.passes > 0 else 0
        segments[1, second] = block.refinement_length if block.passes > 1 else 0
        block.cleanup = segments[2, first] = end
        block.refinement = segments[2, second] = end + segments[1, first]
        end += segments[1, first] + segments[1, second]
    return end + MARGIN


@host_function
def _gather_and_send(
    segments: Matrix,
    host: int,
    device: int,
    low: int,
    high: int,
    piece: int,
    copy: int,
    stream: int,
) -> int:
    """Calls the driver itself, since threads that came back for the GIL would queue for it."""
    index = status = 0
    while low < high and not status:
        end = min(low + piece, high)
        while index < segments.shape[1] and segments[2, index] < end:
            address, length, offset = segments[0, index], segments[1, index], segments[2, index]
            start, stop = max(offset, low), min(offset + length, end)
            if start < stop:
                copy_bytes(host + start, address + start - offset, stop - start)
            if offset + length > end:
                break
            index += 1
        status = call_at(copy, (device + low, host + low, end - low, stream))
        low = end
    return status


@per_device
def copy_stream(device: Device) -> Stream:
    """A stream for uploads. It never waits for another, so any number of callers can share it."""
    return Stream(device, driver.create_stream(), None, borrowed=False)


def room_for(tables: Sequence[Table]) -> int:
    return sum([aligned(table.nbytes) for table in tables])


class Upload:
    """Pinned bytes, ``host``, and as many on the device at ``address``. ``stream`` copies them.

    The device's pool knows only of that stream, so the device's bytes are held by the pinned
    buffer, which is kept until its ``events`` are done. The stream can then reuse them without
    waiting for any other stream, and that is what lets uploads run ahead of the kernels.
    """

    __slots__ = ("_copy", "address", "host", "stream")

    def __init__(self, nbytes: int, stream: Stream) -> None:
        self.stream = stream
        self.host = pinned_pool_of(stream.device).allocate(nbytes)
        memory = self.host.companion  # If there is one, all work on it is over.
        if memory is None or memory.nbytes < nbytes:
            memory = pool_of(stream.device).allocate_scratch(size_class(nbytes), stream)
            self.host.companion = memory
        self.address: int = memory.address
        self._copy = driver.address_of("cuMemcpyHtoDAsync_v2")

    def send(self, segments: Table, low: int, high: int) -> None:
        """Fills bytes ``low`` to ``high`` from the segments that lie there, and queues their copy.

        ``segments`` is three rows: their addresses, their lengths and their ascending offsets.
        """
        places = (self.host.address, self.address, low, high, PIECE_BYTES)
        if status := _gather_and_send(segments, *places, self._copy, self.stream.handle):
            raise driver.error("cuMemcpyHtoDAsync", status)

    def send_tables(self, tables: Sequence[Table], filled: int = 0) -> list[int]:
        """Sends the ``filled`` bytes and the tables after them, and gives the tables' addresses."""
        offsets, end = [], aligned(filled)
        for table in tables:
            offsets.append(end)
            end += aligned(table.nbytes)
        rows = [*map(address_of, tables)], [table.nbytes for table in tables], offsets
        self.send(np.array(rows, np.int64), 0, end)
        return [self.address + offset for offset in offsets]

    def release(self) -> None:
        """For when all the work on it is known to be over."""
        self.host.events = ()
        if self.host.array.size > _MOST_KEPT_BYTES:
            self.host.companion = None
