"""Takes codestreams and tables to the device, by way of pinned memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import int64

from numbagpu.bindings import driver
from numbagpu.htj2k.addresses import address_of
from numbagpu.htj2k.pipeline.parts import aligned
from numbagpu.htj2k.pipeline.threads import map_tasks
from numbagpu.htj2k.tables import Matrix
from numbagpu.jit.host import host_function, native_address
from numbagpu.jit.intrinsics.host_calls import call_at, copy_bytes
from numbagpu.jit.portable import items_at
from numbagpu.runtime.devices import Device, per_device
from numbagpu.runtime.memory.device_memory import pool_of
from numbagpu.runtime.memory.pinned import pinned_pool_of, size_class
from numbagpu.runtime.streams.stream import Stream
from numbagpu.runtime.threads import Task, run_compiled

MARGIN = 16  # Spare bytes at each end, so that no payload is empty.
PIECE_BYTES = 1 << 20  # Each copy has a fixed cost, on the host and on the device.
MOST_PIECES = 64
MOST_THREADS = 16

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


def room_for(tables: Sequence[Table]) -> int:
    return sum([aligned(table.nbytes) for table in tables])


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

    def send(
        self, segments: Any, size: int, others: Sequence[Task] = (), whole: bool = False
    ) -> list[int | None]:
        """Fills the first ``size`` bytes from segments, and queues their copy, piece by piece.

        ``segments`` is a buffer of three rows of words: their addresses, lengths and offsets. Any
        ``others`` start first, on the same threads, and their results are returned.
        """
        stream = self.stream
        arguments = (
            address_of(segments), segments.size // 3, self.host.address, self.address,
            driver.address_of("cuCtxSetCurrent"), stream.device.context,
            driver.address_of("cuMemcpyHtoDAsync_v2"), stream.handle,
        )  # fmt: skip
        if whole:
            results = [_gather_and_send(0, size, *arguments) if size else 0]
        else:
            code, piece = (
                native_address(_gather_and_send),
                aligned(max(PIECE_BYTES, size // MOST_PIECES)),
            )
            tasks = [
                (code, low, min(low + piece, size), *arguments) for low in range(0, size, piece)
            ]
            results = run_compiled([*others, *tasks], min(map_tasks.threads, MOST_THREADS))
        for status in results[len(others) :]:
            if status:
                raise driver.error("cuMemcpyHtoDAsync", status)
        return results[: len(others)]

    def send_tables(self, tables: Sequence[Table], filled: int = 0) -> list[int]:
        """Sends the ``filled`` bytes and the tables after them, and gives the tables' addresses."""
        offsets, end = [], aligned(filled)
        for table in tables:
            offsets.append(end)
            end += aligned(table.nbytes)
        words = (*map(address_of, tables), *[table.nbytes for table in tables], *offsets)
        self.send(np.array(words, np.int64), end, whole=True)
        return [self.address + offset for offset in offsets]

    def release(self) -> None:
        """For when all the work on it is known to be over."""
        self.host.events = ()
        if self.host.array.size > _MOST_KEPT_BYTES:
            self.host.companion = None
