"""Queues the decoding of parts on a stream, with their uploads running ahead on another."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from numbagpu.arrays.array import Array
from numbagpu.bindings import driver
from numbagpu.errors import NoDeviceError
from numbagpu.htj2k.blocks.work import BlockWork
from numbagpu.htj2k.limits import Limits
from numbagpu.htj2k.loading import Load
from numbagpu.htj2k.parsing.planning import join
from numbagpu.htj2k.parts import Part, cut
from numbagpu.htj2k.placement import Form, Places, check_out
from numbagpu.htj2k.reconstruction.work import Reconstruction
from numbagpu.htj2k.staging import MARGIN, Shipment, gather, lay_out
from numbagpu.htj2k.tables import Tables
from numbagpu.htj2k.threads import map_tasks
from numbagpu.runtime import pinned, pool
from numbagpu.runtime.call import queueing
from numbagpu.runtime.devices import Device, device_at, initialize
from numbagpu.runtime.foreign import adopt, is_on_device
from numbagpu.runtime.lanes import Fence, Lane
from numbagpu.runtime.operands import layout_of, new_array
from numbagpu.runtime.streams import choose_lane

PART_SAMPLES = 192 << 20  # Enough to fill the device, yet the first part is staged soon.
SMALL_BYTES = 1 << 20  # Up to here, neither another thread nor another stream pays.
PIECE_BYTES = (1 << 19, 4 << 20)  # The least and the most that one task stages and uploads.
# Small results share allocations, since the driver takes longer over one than decoding does.
SLAB_BYTES = 32 << 20

_ALIGNMENT = 256
_ARENA_MARGIN = 64
_COPY_LANE = "htj2k copy lane"


class DevicePart(Part):
    def __init__(self, load: Load, first: int, stop: int, lane: Lane) -> None:
        super().__init__(load, first, stop)
        self._lane = lane
        self._copier = lane if self.nbytes <= SMALL_BYTES else _copy_lane(lane.device)
        self._shipments: list[Shipment] = []
        self._fence: Fence | None = None

    def queue(self, places: Places) -> None:
        try:
            payload, parsed = self._stage_and_parse()
            self._join(parsed, payload)
            if self.is_worth_decoding():
                self._launch(payload, places)
        finally:
            self._guard_shipments()

    def _ship(self, nbytes: int) -> Shipment:
        self._shipments.append(Shipment(nbytes, self._copier))
        return self._shipments[-1]

    def _stage_and_parse(self) -> tuple[Shipment, list[Tables]]:
        first, stop, lengths, device = self.first, self.stop, self.lengths, self._lane.device
        addresses = self.load.headers.images["address"][first:stop].astype(np.int64)
        all_offsets = np.empty(self.load.count, np.int64)
        offsets = all_offsets[first:stop]
        size = lay_out(lengths, offsets)
        payload = self._ship(size)
        if self._copier is self._lane:
            gather(addresses, lengths, offsets, payload.host.address, 0, size)
            payload.send(0, size)
            return payload, [self.parse((first, stop), all_offsets)]

        # Parsing starts first, since it cannot be divided as finely as copying can.
        slices = self.slices(map_tasks.threads // 2)
        parsed: list[Any] = [None] * len(slices)
        piece = _aligned(min(max(size // map_tasks.threads, PIECE_BYTES[0]), PIECE_BYTES[1]))

        def work(task: int) -> None:
            if task < len(slices):
                parsed[task] = self.parse(slices[task], all_offsets)
                return
            low = (task - len(slices)) * piece
            high = min(low + piece, size)
            gather(addresses, lengths, offsets, payload.host.address, low, high)
            with device.activated():
                payload.send(low, high)

        map_tasks(work, len(slices) + -(-size // piece))
        return payload, parsed

    def _join(self, parsed: list[Tables], payload: Shipment) -> None:
        """Spill is rare and its size is known late, so it travels apart from the payload."""
        nbytes = sum([tables.spill.size for tables in parsed])
        if not nbytes:
            self.tables = join(parsed, 0)
            return
        spill = self._ship(nbytes + 2 * MARGIN)
        self.tables = join(parsed, spill.address + MARGIN - payload.address)
        spill.put(MARGIN, self.tables.spill)
        spill.send(0, nbytes + 2 * MARGIN)

    def _send_tables(self, arrays: list[Any], room: int) -> tuple[Shipment, list[int], int]:
        """Returns the arrays' addresses, and the offset of ``room`` spare bytes after them."""
        *offsets, end = itertools.accumulate([_aligned(a.nbytes) for a in arrays], initial=0)
        shipment = self._ship(end + room)
        for offset, array in zip(offsets, arrays, strict=True):
            shipment.put(offset, array)
        shipment.send(0, end)
        return shipment, [shipment.address + offset for offset in offsets], end

    def _launch(self, payload: Shipment, places: Places) -> None:
        load, tables, lane = self.load, self.tables, self._lane
        blocks = BlockWork(tables.blocks, lane.device)
        pixels = Reconstruction(load.headers, load.outputs, tables, self.first, self.stop, *places)
        count, split = tables.blocks.size, len(blocks.uploads)
        shipment, uploads, end = self._send_tables([*blocks.uploads, *pixels.uploads], count)
        lane.follow(self._copier)

        # The two stages run one after the other, so they share their scratch.
        arena_bytes = _aligned(4 * tables.arena_words + _ARENA_MARGIN)
        nbytes = pinned.size_class(arena_bytes + max(blocks.scratch_bytes, pixels.scratch_bytes))
        statuses = shipment.address + end
        with lane.lock:
            memory = lane.device.workspaces.get(nbytes, lane)
            arena, scratch = memory.address, memory.address + arena_bytes
            try:
                self.launches = blocks.queue(
                    lane, uploads[:split], payload.address, arena, scratch, statuses
                )
                self.launches += pixels.queue(lane, uploads[split:], arena, scratch)
            finally:
                lane.mark()  # While the memory is still held.
        if count:
            driver.download(shipment.host.address + end, statuses, count, lane.handle)
            self.statuses = shipment.host.array[end : end + count]

    def _guard_shipments(self) -> None:
        """One fence covers the copies and the kernels, however far queueing came."""
        lane = self._lane
        if not self.launches:
            lane.follow(self._copier)
        self._fence = Fence(lane.device.spare_events, lane.handle)
        for shipment in self._shipments:
            shipment.host.fences = (self._fence,)

    def is_done(self) -> bool:
        return self._fence is None or self._fence.is_done()

    def wait(self) -> None:
        if self._fence is not None:
            with self._lane.device.activated():
                driver.synchronize_event(self._fence.event)
            self._fence = None
            for shipment in self._shipments:
                shipment.release()


class DeviceEngine:
    def __init__(self, ordinal: int | None, out: Any, stream: Any) -> None:
        try:
            initialize()
        except NoDeviceError as error:
            raise NoDeviceError(f"{error}. To decode on the host, pass device='cpu'") from error
        self._out = out
        self._target = target = None if out is None else _adopt_out(out)
        self.described = None if target is None else (target._address, target._layout.view)
        self._lane = _lane_for(ordinal, target, stream)

    def working(self) -> contextlib.AbstractContextManager[None]:
        return queueing(self._lane, writes=() if self._target is None else (self._target,))

    def allocate(self, forms: list[Form]) -> tuple[list[Any], list[int]]:
        lane, device = self._lane, self._lane.device
        arrays, addresses, last = [], [], None
        for slab, offsets, nbytes in _slabs(forms):
            block = device.pool.allocate(pool.size_class(nbytes), lane)
            for form, offset in zip(slab, offsets, strict=True):
                if form is not last:  # Every offset is aligned alike.
                    last, layout = form, layout_of(*form[:3], 0, device)
                addresses.append(block.address + offset)
                arrays.append(new_array(layout, addresses[-1], block, lane))
        return arrays, addresses

    def parts_of(self, load: Load, limits: Limits) -> Iterator[Part]:
        for first, stop in cut(load, PART_SAMPLES, limits.host_bytes, limits.device_bytes):
            yield DevicePart(load, first, stop, self._lane)

    def decode(self, part: Any, places: Places) -> None:
        part.queue(places)
        if isinstance(self._out, Array):
            self._out._lane = self._lane


def _aligned(number: int) -> int:
    return (number + _ALIGNMENT - 1) & -_ALIGNMENT


def _slabs(forms: list[Form]) -> Iterator[tuple[list[Form], list[int], int]]:
    """Runs of forms that share an allocation, their offsets in it, and its size."""
    offsets: list[int] = []
    first = end = 0
    for index, form in enumerate(forms):
        if end and end + form.nbytes > SLAB_BYTES:
            yield forms[first:index], offsets, end
            offsets, first, end = [], index, 0
        offsets.append(end)
        end += _aligned(form.nbytes)
    yield forms[first:], offsets, end


def _copy_lane(device: Device) -> Lane:
    if _COPY_LANE not in device.resources:
        with device.order_lock:
            if _COPY_LANE not in device.resources:
                stream = driver.create_stream()
                device.resources[_COPY_LANE] = Lane(device, stream, None, borrowed=False)
    lane: Lane = device.resources[_COPY_LANE]
    return lane


def _adopt_out(out: Any) -> Any:
    if not isinstance(out, Array) and not is_on_device(out):
        raise TypeError(
            f"out must be a CUDA array, not {type(out).__name__}; make one with numbagpu.empty or "
            "numbagpu.to_device, or pass device='cpu' (as for numbagpu.reference's arrays)"
        )
    target = adopt(out)
    check_out(target._layout.view, target._layout.writeable)
    return target


def _lane_for(ordinal: int | None, target: Any, stream: Any) -> Lane:
    first = None if target is None else target._lane
    if ordinal is None:
        return choose_lane(stream, first)
    if ordinal >= (count := driver.device_count()):
        raise ValueError(f"there is no device 'cuda:{ordinal}'; the last is 'cuda:{count - 1}'")
    device = device_at(ordinal)
    if first is not None and first.device is not device:
        raise ValueError(f"out is on device {first.device.ordinal}, not on 'cuda:{ordinal}'")
    return choose_lane(stream, first or device.legacy)
