"""Queues one part on a stream, with a large part's uploads running ahead on another."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numbagpu.bindings import driver
from numbagpu.htj2k.blockcoder.work import BlockWork
from numbagpu.htj2k.codestream.planning import Planning, join
from numbagpu.htj2k.pipeline import parcel
from numbagpu.htj2k.pipeline.block_placing import place_blocks
from numbagpu.htj2k.pipeline.crew import Job
from numbagpu.htj2k.pipeline.loading import Load
from numbagpu.htj2k.pipeline.parts import ARENA_MARGIN, Part, aligned
from numbagpu.htj2k.pipeline.placement import Places
from numbagpu.htj2k.pipeline.staging import (
    MARGIN,
    Shipment,
    copy_stream,
    gather,
    lay_out,
    lay_out_tables,
    pack,
    put_tables,
)
from numbagpu.htj2k.pipeline.threads import map_tasks
from numbagpu.htj2k.transform.work import Reconstruction, queue_jobs
from numbagpu.runtime.memory.device_memory import workspaces_of
from numbagpu.runtime.memory.pinned import size_class
from numbagpu.runtime.streams.events import Event
from numbagpu.runtime.streams.stream import Stream

SMALL_BYTES = 1 << 20  # Up to here, neither another thread nor another stream pays.
PIECE_BYTES = 1 << 19  # What one task stages, while that makes no more tasks than this:
_MOST_PIECES = 64
_MOST_PARSERS = 8
TILES_A_PARSER = 32  # At least, since each parser costs the calling thread some Python.
UPLOAD_BYTES = 2 << 20  # Each upload has a fixed cost, on the host and on the device.

Table = np.ndarray[Any, Any]


class DevicePart(Part):
    def __init__(self, load: Load, first: int, stop: int, stream: Stream) -> None:
        super().__init__(load, first, stop)
        self._stream = self._copier = stream
        self._shipments: list[Shipment] = []
        self._pinned_blocks: Shipment | None = None
        self._totals: Any = None
        self._event: Event | None = None

    def queue(self, places: Places) -> None:
        try:
            if self.nbytes <= SMALL_BYTES and not self.load.outputs.any_viewed:
                self._queue_parcel(places)
                return
            # A small stream is sooner sent whole than picked over.
            selective = self.load.is_partial and self.nbytes > SMALL_BYTES
            payload, blocks = self._send_needed() if selective else self._send_whole()
            if self.is_worth_decoding():
                self._launch(payload, blocks, places)
        finally:
            self._guard_shipments()

    def _queue_parcel(self, places: Places) -> None:
        """Parses first, so that the codestreams and the tables can travel together."""
        load, stream, first = self.load, self._stream, self.first
        headers, outputs = load.headers, load.outputs
        offsets = np.empty(load.count, np.int64)
        own_offsets = offsets[first:]
        size = lay_out(self.lengths, own_offsets)
        planning = self.planning((first, self.stop), offsets)
        planning.run()
        self.tables = tables = join([planning.tables()], size)
        if not self.is_worth_decoding():
            return
        shipment = Shipment(parcel.room_for(tables), stream)
        self._shipments.append(shipment)
        (table, lookup, syntheses, stores, end), totals, stages, tiles = parcel.fill(
            shipment.host.array,
            first,
            self.lengths,
            own_offsets,
            *tables[:5],
            headers.images,
            headers.components,
            outputs.raw,
            outputs.windows,
            outputs.first_output,
            outputs.dtypes,
            *places,
        )
        shipment.send(0, end)
        start, blocks = shipment.address, BlockWork(tables.blocks, stream.device, totals)

        def queue(arena: int, scratch: int) -> None:
            uploads = (start + table, start + lookup)
            self.launches = blocks.queue(stream, uploads, start, arena, scratch, start + end)
            store = (start + stores, len(tables.stores), *tiles)
            self.launches += queue_jobs(
                stages.tolist(), start + syntheses, store, stream, arena, scratch
            )

        self._run(queue, blocks.scratch_bytes, shipment, end)

    def _ship(self, nbytes: int) -> Shipment:
        """The first shipment, the payload, decides which stream carries them all."""
        if not self._shipments and nbytes > SMALL_BYTES:
            self._copier = copy_stream(self._stream.device)
        self._shipments.append(Shipment(nbytes, self._copier))
        return self._shipments[-1]

    def _send_whole(self) -> tuple[Shipment, Table]:
        """Uploads the codestreams as they are, and parses them meanwhile."""
        first, stop = self.first, self.stop
        segments = np.empty((3, stop - first), np.int64)
        segments[0], segments[1] = self.load.headers.images["address"][first:stop], self.lengths
        size = lay_out(self.lengths, segments[2])
        offsets = np.empty(self.load.count, np.int64)
        offsets[first:stop] = segments[2]
        most = min(map_tasks.threads // 2, _MOST_PARSERS)
        shares = self._tile_shares(size, most)
        if shares > 1:
            plannings = [self.planning((first, stop), offsets, (k, shares)) for k in range(shares)]
        else:
            plannings = [self.planning(images, offsets) for images in self.slices(most)]
        payload = self._send(segments, size, plannings)
        if shares > 1 and any(planning.errors for planning in plannings):
            plannings = [self.planning((first, stop), offsets)]
            plannings[0].run()
        self._join(plannings, payload, size)
        return payload, self.tables.blocks

    def _tile_shares(self, size: int, most: int) -> int:
        """Among how many parsers a lone image's tiles are divided."""
        if self.stop - self.first > 1 or size <= SMALL_BYTES:
            return 1
        tiles = int(self.load.headers.images["tiles"][self.first])
        return min(most, tiles // TILES_A_PARSER)

    def _join(self, plannings: list[Planning], payload: Shipment, size: int) -> None:
        """Several parsers' blocks go from their memory straight to pinned memory of their own."""
        several = len(plannings) > 1
        parsed = [planning.tables(borrow_blocks=several) for planning in plannings]
        spill_start, placed = size, None
        if nbytes := sum([tables.spill.size for tables in parsed]):
            # Spill is rare and its size is known late, so it travels apart from the payload.
            spill = self._ship(nbytes + 2 * MARGIN)
            spill_start = spill.address + MARGIN - payload.address
        if several:
            self._pinned_blocks = self._ship(sum([tables.blocks.nbytes for tables in parsed]))
            room = self._pinned_blocks.host
            placed, self._totals = place_blocks(parsed, spill_start, room, map_tasks.threads)
        self.tables = join(parsed, spill_start, placed)
        if nbytes:
            put_tables(spill.host, [MARGIN], [self.tables.spill])
            spill.send(0, nbytes + 2 * MARGIN)
        if several:
            for planning in plannings:
                planning.close()

    def _send_needed(self) -> tuple[Shipment, Table]:
        """Parses first, and uploads only the segments of the blocks that are wanted."""
        self.parse_in_place()
        blocks = self.tables.blocks.copy()
        segments = np.empty((3, 2 * blocks.size), np.int64)
        return self._send(segments, pack(blocks, *segments)), blocks

    def _send(self, segments: Table, size: int, plannings: Sequence[Planning] = ()) -> Shipment:
        """Stages and uploads a payload piece by piece, and runs the plannings meanwhile."""
        payload = self._ship(size)
        sources = (segments.ctypes.data, segments.shape[1], payload.host.address)
        if size <= SMALL_BYTES:
            gather(*sources, 0, size)
            payload.send(0, size)
            for planning in plannings:
                planning.run()
            return payload
        piece = aligned(max(PIECE_BYTES, size // _MOST_PIECES))
        lows, count = range(0, size, piece), len(plannings)
        # The plannings start first, since they cannot be divided as finely.
        tasks = [planning.task() for planning in plannings]
        tasks += [(gather, *sources, low, min(low + piece, size)) for low in lows]
        at_once = max(UPLOAD_BYTES // piece, 1)
        with Job(tasks, map_tasks.threads, (segments, payload, plannings, self.load.held)) as job:
            for start in range(0, len(lows), at_once):
                job.wait(count + start, count + min(start + at_once, len(lows)))
                payload.send(lows[start], min(lows[start] + at_once * piece, size))
            outcomes = [job.wait(index, index + 1) for index in range(count)]
        for planning, succeeded in zip(plannings, outcomes, strict=True):
            planning.run(succeeded)
        return payload

    def _send_tables(self, arrays: list[Table], room: int) -> tuple[Shipment, list[int], int]:
        """Also returns the arrays' addresses, and the offset of ``room`` spare bytes after them."""
        offsets, end = lay_out_tables(arrays)
        shipment = self._ship(end + room)
        put_tables(shipment.host, offsets, arrays)
        shipment.send(0, end)
        return shipment, [shipment.address + offset for offset in offsets], end

    def _launch(self, payload: Shipment, table: Table, places: Places) -> None:
        load, tables, stream = self.load, self.tables, self._stream
        blocks = BlockWork(table, stream.device, self._totals)
        pixels = Reconstruction(load.headers, load.outputs, tables, self.first, self.stop, *places)
        count, split = table.size, len(blocks.uploads)
        arrays, sent = [*blocks.uploads, *pixels.uploads], []
        if self._pinned_blocks is not None and count:
            self._pinned_blocks.send(0, arrays.pop(0).nbytes)
            sent.append(self._pinned_blocks.address)
        shipment, addresses, end = self._send_tables(arrays, count)
        uploads = sent + addresses
        stream.follow(self._copier)

        def queue(arena: int, scratch: int) -> None:
            self.launches = blocks.queue(
                stream, uploads[:split], payload.address, arena, scratch, shipment.address + end
            )
            self.launches += pixels.queue(stream, uploads[split:], arena, scratch)

        # The two stages run one after the other, so they share their scratch.
        self._run(queue, max(blocks.scratch_bytes, pixels.scratch_bytes), shipment, end)

    def _run(
        self, queue: Callable[[int, int], None], scratch_bytes: int, shipment: Shipment, end: int
    ) -> None:
        """Lends ``queue`` an arena and scratch, then fetches the statuses from offset ``end``."""
        stream, count = self._stream, len(self.tables.blocks)
        arena_bytes = aligned(4 * self.tables.arena_words + ARENA_MARGIN)
        with stream.lock:
            memory = workspaces_of(stream.device).get(
                size_class(arena_bytes + scratch_bytes), stream
            )
            try:
                queue(memory.address, memory.address + arena_bytes)
            finally:
                stream.mark()  # While the memory is still held.
        if count:
            driver.download(
                shipment.host.address + end, shipment.address + end, count, stream.handle
            )
            self.statuses = shipment.host.array[end : end + count]

    def _guard_shipments(self) -> None:
        """One event covers the copies and the kernels, however far queueing came."""
        stream = self._stream
        if not self.launches:
            stream.follow(self._copier)
        self._event = Event(stream.device.spare_events, stream.handle)
        for shipment in self._shipments:
            shipment.host.events = (self._event,)

    def is_done(self) -> bool:
        return self._event is None or self._event.is_done()

    def wait(self) -> None:
        device = self._stream.device  # Refuses a forked child, which cannot read the statuses.
        if self._event is not None:
            with device.activated():
                driver.synchronize_event(self._event.handle)
            self._event = None
            for shipment in self._shipments:
                shipment.release()
