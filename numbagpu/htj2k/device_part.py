"""Queues one part on a stream, with its uploads running ahead on another."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numbagpu.bindings import driver
from numbagpu.htj2k.blocks.work import BlockWork
from numbagpu.htj2k.loading import Load
from numbagpu.htj2k.parsing.planning import join
from numbagpu.htj2k.parts import ARENA_MARGIN, Part, aligned
from numbagpu.htj2k.placement import Places
from numbagpu.htj2k.reconstruction.work import Reconstruction
from numbagpu.htj2k.staging import MARGIN, Shipment, copy_lane, gather, lay_out, pack
from numbagpu.htj2k.threads import map_tasks
from numbagpu.runtime.lanes import Fence, Lane
from numbagpu.runtime.pinned import size_class

SMALL_BYTES = 1 << 20  # Up to here, neither another thread nor another stream pays.
PIECE_BYTES = (1 << 19, 4 << 20)  # The least and the most that one task stages and uploads.

Table = np.ndarray[Any, Any]


class DevicePart(Part):
    def __init__(self, load: Load, first: int, stop: int, lane: Lane) -> None:
        super().__init__(load, first, stop)
        self._lane = self._copier = lane
        self._shipments: list[Shipment] = []
        self._fence: Fence | None = None

    def queue(self, places: Places) -> None:
        try:
            # A small stream is sooner sent whole, while it is being parsed, than picked over.
            selective = self.load.is_partial and self.nbytes > SMALL_BYTES
            payload, blocks = self._send_needed() if selective else self._send_whole()
            if self.is_worth_decoding():
                self._launch(payload, blocks, places)
        finally:
            self._guard_shipments()

    def _ship(self, nbytes: int) -> Shipment:
        """The first shipment, the payload, decides which stream carries them all."""
        if not self._shipments and nbytes > SMALL_BYTES:
            self._copier = copy_lane(self._lane.device)
        self._shipments.append(Shipment(nbytes, self._copier))
        return self._shipments[-1]

    def _send_whole(self) -> tuple[Shipment, Table]:
        """Uploads the codestreams as they are, and parses them meanwhile."""
        first, stop = self.first, self.stop
        addresses = self.load.headers.images["address"][first:stop].astype(np.int64)
        all_offsets = np.empty(self.load.count, np.int64)
        offsets = all_offsets[first:stop]
        size = lay_out(self.lengths, offsets)
        slices = self.slices(map_tasks.threads // 2)
        parsed: list[Any] = [None] * len(slices)

        def parse(task: int) -> None:
            parsed[task] = self.parse(slices[task], all_offsets)

        parsing = [functools.partial(parse, task) for task in range(len(slices))]
        payload = self._send((addresses, self.lengths, offsets), size, parsing)
        if nbytes := sum([tables.spill.size for tables in parsed]):
            # Spill is rare and its size is known late, so it travels apart from the payload.
            spill = self._ship(nbytes + 2 * MARGIN)
            self.tables = join(parsed, spill.address + MARGIN - payload.address)
            spill.put(MARGIN, self.tables.spill)
            spill.send(0, nbytes + 2 * MARGIN)
        else:
            self.tables = join(parsed, size)
        return payload, self.tables.blocks

    def _send_needed(self) -> tuple[Shipment, Table]:
        """Parses first, and uploads only the segments of the blocks that are wanted."""
        self.parse_in_place()
        blocks = self.tables.blocks.copy()
        addresses, lengths, offsets = np.empty((3, 2 * blocks.size), np.int64)
        size = pack(blocks, addresses, lengths, offsets)
        return self._send((addresses, lengths, offsets), size), blocks

    def _send(
        self, segments: tuple[Table, ...], size: int, others: Sequence[Callable[[], None]] = ()
    ) -> Shipment:
        """Stages and uploads a payload piece by piece, sharing the threads with other tasks."""
        payload, device = self._ship(size), self._lane.device
        if size <= SMALL_BYTES:
            gather(*segments, payload.host.address, 0, size)
            payload.send(0, size)
            for other in others:
                other()
            return payload
        piece = aligned(min(max(size // map_tasks.threads, PIECE_BYTES[0]), PIECE_BYTES[1]))

        def send(low: int) -> None:
            high = min(low + piece, size)
            gather(*segments, payload.host.address, low, high)
            with device.activated():
                payload.send(low, high)

        # The others start first, since they cannot be divided as finely.
        tasks = list(others)
        tasks += [functools.partial(send, low) for low in range(0, size, piece)]
        map_tasks(lambda task: tasks[task](), len(tasks))
        return payload

    def _send_tables(self, arrays: list[Table], room: int) -> tuple[Shipment, list[int], int]:
        """Also returns the arrays' addresses, and the offset of ``room`` spare bytes after them."""
        *offsets, end = itertools.accumulate([aligned(a.nbytes) for a in arrays], initial=0)
        shipment = self._ship(end + room)
        for offset, array in zip(offsets, arrays, strict=True):
            shipment.put(offset, array)
        shipment.send(0, end)
        return shipment, [shipment.address + offset for offset in offsets], end

    def _launch(self, payload: Shipment, table: Table, places: Places) -> None:
        load, tables, lane = self.load, self.tables, self._lane
        blocks = BlockWork(table, lane.device)
        pixels = Reconstruction(load.headers, load.outputs, tables, self.first, self.stop, *places)
        count, split = table.size, len(blocks.uploads)
        shipment, uploads, end = self._send_tables([*blocks.uploads, *pixels.uploads], count)
        lane.follow(self._copier)

        # The two stages run one after the other, so they share their scratch.
        arena_bytes = aligned(4 * tables.arena_words + ARENA_MARGIN)
        nbytes = size_class(arena_bytes + max(blocks.scratch_bytes, pixels.scratch_bytes))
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
