"""Queues one part on a stream, with a large part's uploads running ahead on another.

A part uploads its payload of coded bytes, then the table of its code-blocks, then those of its
reconstruction. The last are built while the device is already decoding blocks. A large payload goes
ahead while it is parsed, and a small one travels with the code-blocks.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from numbagpu.bindings import driver
from numbagpu.htj2k.blockcoder.work import BlockWork
from numbagpu.htj2k.codestream.planning import Planning
from numbagpu.htj2k.limits import limits
from numbagpu.htj2k.pipeline.joining import join
from numbagpu.htj2k.pipeline.loading import Load
from numbagpu.htj2k.pipeline.parts import ARENA_MARGIN, Part, aligned, parse
from numbagpu.htj2k.pipeline.placement import Places
from numbagpu.htj2k.pipeline.threads import map_tasks
from numbagpu.htj2k.pipeline.uploads import (
    MARGIN,
    NO_SEGMENTS,
    Upload,
    copy_stream,
    lay_out,
    new_segments,
    pack,
    segments_of,
)
from numbagpu.htj2k.tables import BLOCK, PIECE, Table, Tables
from numbagpu.htj2k.transform.device_work import DeviceReconstruction
from numbagpu.runtime.memory.device_memory import workspaces_of
from numbagpu.runtime.memory.pinned import size_class
from numbagpu.runtime.streams.events import Event
from numbagpu.runtime.streams.stream import Stream
from numbagpu.runtime.threads import Task

SMALL_BYTES = 1 << 20  # Up to here, neither another thread nor another stream pays.
TILES_A_PARSER = 32  # At least, since each parser costs some Python.
_MOST_PARSERS = 8
# Parts are cut by the headers, which do not show the blocks' scratch. Real ones add about half.
_MOST_OVERRUN = 2


class DevicePart(Part):
    def __init__(self, load: Load, first: int, stop: int, stream: Stream) -> None:
        super().__init__(load, first, stop)
        self._stream = self._copier = stream
        self._uploads: list[Upload] = []
        self._event: Event | None = None

    def queue(self, places: Places) -> None:
        try:
            # A small stream is sooner sent whole than picked over.
            if self.load.files or (self.load.is_partial and self.nbytes > SMALL_BYTES):
                self._queue_needed(places)
            else:
                self._queue_whole(places)
        finally:
            self._guard_uploads()

    def _queue_whole(self, places: Places) -> None:
        """The payload is the codestreams as they are."""
        first, stop = self.first, self.stop
        segments = new_segments(stop - first)
        segments[0, :-1] = self.load.headers.images["address"][first:stop]
        segments[1, :-1] = self.lengths
        size = lay_out(segments)
        offsets = np.empty(self.load.count, np.int64)
        offsets[first:stop] = segments[2, :-1]
        if self.nbytes <= SMALL_BYTES:
            plannings = [self.planning((first, stop), offsets)]
            parsed = parse(plannings)
        else:
            plannings, parsed = self._send_while_parsing(segments, size, offsets)
            segments, size = NO_SEGMENTS, 0
        self.tables, blocks = self._send_blocks(parsed, segments, size)
        for planning in plannings:
            planning.close()
        self._launch(blocks, places)

    def _send_while_parsing(
        self, segments: Table, size: int, offsets: Table
    ) -> tuple[list[Planning], list[Tables]]:
        """Parsers share out the images, or a lone image's tiles."""
        images, most = (self.first, self.stop), min(map_tasks.threads // 2, _MOST_PARSERS)
        tiles = int(self.load.headers.images["tiles"][self.first])
        shares = min(most, tiles // TILES_A_PARSER) if self.stop - self.first == 1 else 1
        if shares > 1:
            plannings = [self.planning(images, offsets, (k, shares)) for k in range(shares)]
        else:
            plannings = [self.planning(some, offsets) for some in self.slices(most)]
        parsed = parse(plannings, self._send_ahead(segments, size, [p.task() for p in plannings]))
        if shares > 1 and any(planning.errors for planning in plannings):
            plannings = [self.planning(images, offsets)]
            parsed = parse(plannings)
        return plannings, parsed

    def _queue_needed(self, places: Places) -> None:
        """The payload is only the wanted blocks' segments, so parsing comes first."""
        self.parse_in_place()
        blocks, _held = self.blocks_in_memory()
        self._launch(self._send_needed(blocks.copy()), places)

    def queue_blocks(self, blocks: Table, arena: int) -> None:
        """After ``parse_in_place``, decodes a copy of its blocks into the caller's arena."""
        stream = self._stream
        try:
            work = self._send_needed(blocks)
            with stream.lock:
                memory = workspaces_of(stream.device).get(size_class(work.scratch_bytes), stream)
                try:
                    self._launch_blocks(work, arena, memory.address)
                finally:
                    stream.mark()  # While the memory is still held.
            self._fetch_statuses()
        finally:
            self._guard_uploads()

    def _send_needed(self, blocks: Table) -> BlockWork:
        segments = new_segments(2 * blocks.size + self.tables.spill.size // PIECE.itemsize)
        if (size := pack(blocks, segments)) > SMALL_BYTES:
            self._send_ahead(segments, size, [])
            segments, size = NO_SEGMENTS, 0
        packed = self.tables._replace(blocks=blocks, spill=self.tables.spill[:0])
        return self._send_blocks([packed], segments, size)[1]

    def _new_upload(self, nbytes: int) -> Upload:
        self._uploads.append(upload := Upload(nbytes, self._copier))
        return upload

    def _send_ahead(self, segments: Table, size: int, others: list[Task]) -> list[int | None]:
        self._copier = copy_stream(self._stream.device)
        return self._new_upload(size).send_in_pieces(segments, size, others)

    def _send_blocks(
        self, parts: list[Tables], segments: Table, size: int
    ) -> tuple[Tables, BlockWork]:
        """This upload is any payload still to go, the blocks, the spill, and room for statuses."""
        count = spilled = 0
        for part in parts:
            count, spilled = count + len(part.blocks), spilled + len(part.spill)
        self._blocks_at = aligned(size)
        spill_at = self._blocks_at + count * BLOCK.itemsize
        self._statuses_at = end = spill_at + spilled + MARGIN
        self._block_upload = upload = self._new_upload(end + count)
        spill_start, room = upload.address + spill_at - self._uploads[0].address, upload.host.array
        tables, totals = join(parts, spill_start, room[self._blocks_at :])
        if spilled:
            room[spill_at : spill_at + spilled] = tables.spill
        upload.send(segments, end)
        return tables, BlockWork(tables.blocks, totals, self._stream.device)

    def _launch(self, blocks: BlockWork, places: Places) -> None:
        if not self.is_worth_decoding():
            return
        load, tables, stream = self.load, self.tables, self._stream
        pixels = DeviceReconstruction(
            load.headers, load.outputs, tables, self.first, self.stop, *places
        )
        arena_bytes = aligned(4 * tables.arena_words + ARENA_MARGIN)
        # The two stages run one after the other, so they share their scratch.
        nbytes = arena_bytes + max(blocks.scratch_bytes, pixels.scratch_bytes)
        if self.stop - self.first > 1 and nbytes > _MOST_OVERRUN * limits().device_bytes:
            self.is_too_large = True
            return
        with stream.lock:
            memory = workspaces_of(stream.device).get(size_class(nbytes), stream)
            work = memory.address, memory.address + arena_bytes
            try:
                self._launch_blocks(blocks, *work)
                self.launches += pixels.queue(
                    stream, self._send_tables(pixels.list_tables()), *work
                )
            finally:
                stream.mark()  # While the memory is still held.
        self._fetch_statuses()

    def _launch_blocks(self, blocks: BlockWork, arena: int, scratch: int) -> None:
        payload, upload = self._uploads[0].address, self._block_upload.address
        addresses = (upload + self._blocks_at, payload, *self._send_tables(blocks.tables))
        statuses = upload + self._statuses_at
        self.launches = blocks.queue(self._stream, addresses, payload, arena, scratch, statuses)

    def _fetch_statuses(self) -> None:
        upload, start = self._block_upload, self._statuses_at
        if count := len(self.tables.blocks):
            handle = self._stream.handle
            driver.download(upload.host.address + start, upload.address + start, count, handle)
            self.statuses = upload.host.array[start : start + count]

    def _send_tables(self, tables: Sequence[Table]) -> list[int]:
        """Gives their addresses, and has the stream wait for all uploads so far."""
        addresses = []
        if tables:
            segments, offsets, size = segments_of(tables)
            (upload := self._new_upload(size)).send(segments, size)
            addresses = [upload.address + offset for offset in offsets]
        self._stream.follow(self._copier)
        return addresses

    def _guard_uploads(self) -> None:
        """One event covers the copies and the kernels, however far queueing came."""
        stream = self._stream
        if self.statuses is None:
            stream.follow(self._copier)
        self._event = Event(stream.device.spare_events, stream.handle)
        for upload in self._uploads:
            upload.host.events = (self._event,)

    def is_done(self) -> bool:
        return self._event is None or self._event.is_done()

    def wait(self) -> None:
        device = self._stream.device  # Refuses a forked child, which cannot read the statuses.
        if self._event is not None:
            with device.activated():
                driver.synchronize_event(self._event.handle)
            self._event = None
            for upload in self._uploads:
                upload.release()
