"""Takes codestreams and tables to the device, by way of pinned memory."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from numbagpu.bindings import driver
from numbagpu.htj2k.pipeline.parts import aligned
from numbagpu.jit.host import host_function
from numbagpu.jit.portable import items_at
from numbagpu.runtime.devices import Device
from numbagpu.runtime.memory.device_memory import pool_of
from numbagpu.runtime.memory.pinned import PinnedBuffer, pinned_pool_of, size_class
from numbagpu.runtime.streams.stream import Stream

MARGIN = 16  # Spare bytes at each end, so that no payload is empty.

_COPY_STREAM = "htj2k copy stream"
_MOST_KEPT_BYTES = 4 << 20  # Only a small job would notice the time that a new twin takes.


@intrinsic
def copy_bytes(_: Any, target: Any, source: Any, nbytes: Any) -> Any:
    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        pointers = [builder.inttoptr(address, cgutils.voidptr_t) for address in args[:2]]
        cgutils.raw_memcpy(builder, *pointers, args[2], 1)
        return context.get_dummy_value()

    return types.void(types.int64, types.int64, types.int64), codegen


@host_function
def lay_out(lengths: Any, offsets: Any) -> int:
    """Gives each codestream its offset in the payload, and returns the payload's size."""
    end = MARGIN
    for index in range(len(lengths)):
        offsets[index] = end
        end += (lengths[index] + 15) & -16
    return end + MARGIN


@host_function
def pack(blocks: Any, addresses: Any, lengths: Any, offsets: Any) -> int:
    """As ``lay_out``, for each block's two segments. Its addresses become their offsets."""
    end = MARGIN
    for index in range(len(blocks)):
        block, first, second = blocks[index], 2 * index, 2 * index + 1
        addresses[first], addresses[second] = block.cleanup, block.refinement
        lengths[first] = block.cleanup_length if block.passes > 0 else 0
        lengths[second] = block.refinement_length if block.passes > 1 else 0
        block.cleanup = offsets[first] = end
        block.refinement = offsets[second] = end + lengths[first]
        end += lengths[first] + lengths[second]
    return end + MARGIN


@host_function
def gather(segments: int, count: int, payload: int, low: int, high: int) -> None:
    """Fills bytes ``low`` to ``high`` of the payload from the segments that lie there.

    ``segments`` is three rows of ``count`` words: their addresses, lengths and offsets.
    """
    addresses = items_at(segments, count, types.int64)
    lengths = items_at(segments + 8 * count, count, types.int64)
    offsets = items_at(segments + 16 * count, count, types.int64)
    for index in range(count):
        start = max(offsets[index], low)
        stop = min(offsets[index] + lengths[index], high)
        if start < stop:
            copy_bytes(payload + start, addresses[index] + start - offsets[index], stop - start)


def lay_out_tables(tables: Sequence[np.ndarray[Any, Any]]) -> tuple[list[int], int]:
    """The tables' offsets in one upload, and its size."""
    *offsets, end = itertools.accumulate([aligned(table.nbytes) for table in tables], initial=0)
    return offsets, end


def put_tables(
    host: PinnedBuffer, offsets: Sequence[int], tables: Sequence[np.ndarray[Any, Any]]
) -> None:
    for offset, table in zip(offsets, tables, strict=True):
        host.array[offset : offset + table.nbytes] = table.ravel().view(np.uint8)


def copy_stream(device: Device) -> Stream:
    """A stream for uploads. It never waits for another, so any number of callers can share it."""
    if _COPY_STREAM not in device.resources:
        with device.order_lock:
            if _COPY_STREAM not in device.resources:
                stream = driver.create_stream()
                device.resources[_COPY_STREAM] = Stream(device, stream, None, borrowed=False)
    chosen: Stream = device.resources[_COPY_STREAM]
    return chosen


class Shipment:
    """Pinned bytes, and their twin on the device at ``address``. ``stream`` does the copying.

    The device's pool knows only of that stream, so the twin is held by the pinned buffer, which is
    kept until its ``events`` are done. The stream can then reuse the twin without waiting for any
    other stream, and that is what lets uploads run ahead of the kernels.
    """

    __slots__ = ("address", "host", "stream")

    def __init__(self, nbytes: int, stream: Stream) -> None:
        self.stream = stream
        self.host = pinned_pool_of(stream.device).allocate(nbytes)
        twin = self.host.companion  # If there is one, all work on it is over.
        if twin is None or twin.nbytes < nbytes:
            twin = self.host.companion = pool_of(stream.device).allocate_scratch(
                size_class(nbytes), stream
            )
        self.address: int = twin.address

    def send(self, low: int, high: int) -> None:
        driver.upload(self.address + low, self.host.address + low, high - low, self.stream.handle)

    def release(self) -> None:
        """For when all the work on it is known to be over."""
        self.host.events = ()
        if self.host.array.size > _MOST_KEPT_BYTES:
            self.host.companion = None
