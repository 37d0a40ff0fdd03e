"""Takes codestreams and tables to the device, by way of pinned memory."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from numbagpu.bindings import driver
from numbagpu.compat.host import host_function
from numbagpu.runtime.lanes import Lane
from numbagpu.runtime.pinned import size_class

MARGIN = 16  # Kernels read whole words, so this much must be readable around a codestream.


@intrinsic
def _copy_bytes(_: Any, target: Any, source: Any, nbytes: Any) -> Any:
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
def gather(addresses: Any, lengths: Any, offsets: Any, payload: int, low: int, high: int) -> None:
    """Fills bytes ``low`` to ``high`` of the payload from the codestreams that lie there."""
    for index in range(len(lengths)):
        start = max(offsets[index], low)
        stop = min(offsets[index] + lengths[index], high)
        if start < stop:
            _copy_bytes(payload + start, addresses[index] + start - offsets[index], stop - start)


class Shipment:
    """Pinned bytes, and their twin on the device at ``address``. ``lane`` does the copying.

    The device's pool knows only of that lane, so the twin is held by the pinned buffer, which is
    kept until its ``fences`` are done. The lane can then reuse the twin without waiting for any
    other stream, and that is what lets uploads run ahead of the kernels.
    """

    __slots__ = ("address", "host", "lane")

    def __init__(self, nbytes: int, lane: Lane) -> None:
        self.lane = lane
        self.host = lane.device.pinned.allocate(nbytes)
        self.host.companion = twin = lane.device.pool.allocate_scratch(size_class(nbytes), lane)
        self.address = twin.address

    def put(self, offset: int, array: np.ndarray[Any, Any]) -> None:
        if array.size:
            self.host.array.data[offset : offset + array.nbytes] = array.view(np.uint8).data.cast(
                "B"
            )

    def send(self, low: int, high: int) -> None:
        driver.upload(self.address + low, self.host.address + low, high - low, self.lane.handle)

    def release(self) -> None:
        """For when all the work on it is known to be over."""
        self.host.fences, self.host.companion = (), None
