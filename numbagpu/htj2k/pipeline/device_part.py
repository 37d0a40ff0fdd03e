"""Queues one part on a stream, with a large part's uploads running ahead on another.

A part makes three uploads: its payload of coded bytes, then the tables of its code-blocks, then
those of its reconstruction. The last are built while the device is already decoding blocks.
"""

from __future__ import annotations

import numpy as np

from numbagpu.bindings import driver
from numbagpu.htj2k.blockcoder.lookup import TABLE
from numbagpu.htj2k.blockcoder.work import BlockWork
from numbagpu.htj2k.codestream.planning import Planning
from numbagpu.htj2k.pipeline.joining import join
from numbagpu.htj2k.pipeline.loading import Load
from numbagpu.htj2k.pipeline.parts import ARENA_MARGIN, Part, aligned, parse
from numbagpu.htj2k.pipeline.placement import Places
from numbagpu.htj2k.pipeline.threads import map_tasks
from numbagpu.htj2k.pipeline.uploads import (
    MARGIN,
    Table,
    Upload,
    copy_stream,
    lay_out,
    pack,
    room_for,
)
from numbagpu.htj2k.tables import BLOCK, Tables
from numbagpu.htj2k.transform.device_work import DeviceReconstruction
from numbagpu.runtime.memory.device_memory import workspaces_of
from numbagpu.runtime.memory.pinned import size_class
from numbagpu.runtime.streams.events import Event
from numbagpu.runtime.streams.stream import Stream

SMALL_BYTES = 1 << 20  # Up to here, neither another thread nor another stream pays.
TILES_A_PARSER = 32  # At least, since each parser costs some Python.
_MOST_PARSERS = 8
MID = True


class DevicePart(Part):
    def __init__(self, load: Load, first: int, stop: int, stream: Stream) -> None:
        super().__init__(load, first, stop)
        self._stream = self._copier = stream
        self._uploads: list[Upload] = []
        self._event: Event | None = None

    def queue(self, places: Places) -> None:
        try:
            # A small stream is sooner sent whole than picked over.
            if self.load.is_partial and self.nbytes > SMALL_BYTES:
                self._queue_needed(places)
            else:
                self._queue_whole(places)
        finally:
            self._guard_uploads()

    def _queue_whole(self, places: Places) -> None:
        """The payload is the codestreams as they are, so they are parsed while it is sent."""
        first, stop = self.first, self.stop
        segments = np.empty((3, stop - first), np.int64)
        segments[0], segments[1] = self.load.headers.images["address"][first:stop], self.lengths
        size = lay_out(segments)
        offsets = np.empty(self.load.count, np.int64)
        offsets[first:stop] = segments[2]
        most = min(map_tasks.threads // 2, _MOST_PARSERS)
        if (shares := self._tile_shares(size, most)) > 1:
            plannings = [self.planning((first, stop), offsets, (k, shares)) for k in range(shares)]
        else:
            plannings = [self.planning(images, offsets) for images in self.slices(most)]
        parsed = self._send_payload(segments, size, plannings)
        if shares > 1 and any(planning.errors for planning in plannings):
            plannings = [self.planning((first, stop), offsets)]
            parsed = parse(plannings)
        self.tables, blocks = self._send_blocks(parsed)
        for planning in plannings:
            planning.close()
        self._launch(blocks, places)

    def _tile_shares(self, size: int, most: int) -> int:
        """Among how many parsers a lone image's tiles are divided."""
        if self.stop - self.first > 1 or size <= SMALL_BYTES:
            return 1
        tiles = int(self.load.headers.images["tiles"][self.first])
        return min(most, tiles // TILES_A_PARSER)

    def _queue_needed(self, places: Places) -> None:
        """The payload is only the wanted blocks' segments, so parsing comes first."""
        self.parse_in_place()
        blocks = self.tables.blocks.copy()
        segments = np.empty((3, 2 * blocks.size), np.int64)
        self._send_payload(segments, pack(blocks, segments), [])
        packed = self.tables._replace(blocks=blocks, spill=self.tables.spill[:0])
        self._launch(self._send_blocks([packed])[1], places)

    def _new_upload(self, nbytes: int) -> Upload:
        self._uploads.append(upload := Upload(nbytes, self._copier))
        return upload

    def _send_payload(self, segments: Table, size: int, plannings: list[Planning]) -> list[Tables]:
        """Runs the plannings meanwhile, and gives their tables."""
        if size <= SMALL_BYTES:
            self._new_upload(size).send(segments, size, whole=True)
            return parse(plannings)
        self._copier = copy_stream(self._stream.device)
        tasks = [planning.task() for planning in plannings]
        return parse(plannings, self._new_upload(size).send(segments, size, tasks))

    def _send_blocks(self, parts: list[Tables]) -> tuple[Tables, BlockWork]:
        """Joins the blocks in pinned memory. The lookup table, spill and statuses follow them."""
        count = spilled = 0
        for part in parts:
            count, spilled = count + len(part.blocks), spilled + len(part.spill)
        spill_at = aligned(count * BLOCK.itemsize) + aligned(TABLE.nbytes)
        self._statuses_at = spill_at + aligned(spilled) + MARGIN
        upload = self._new_upload(self._statuses_at + count)
        spill_start = upload.address + spill_at - self._uploads[0].address
        tables, totals = join(parts, spill_start, upload.host.array)
        lookup, _ = upload.send_tables([TABLE, tables.spill], tables.blocks.nbytes)
        self._block_tables = upload.address, lookup
        return tables, BlockWork(count, totals, self._stream.device)

    def _launch(self, blocks: BlockWork, places: Places) -> None:
        if not self.is_worth_decoding():
            return
        load, tables, stream = self.load, self.tables, self._stream
        payload, upload = self._uploads
        start, count = self._statuses_at, len(tables.blocks)
        pixels = DeviceReconstruction(
            load.headers, load.outputs, tables, self.first, self.stop, *places
        )
        arena_bytes = aligned(4 * tables.arena_words + ARENA_MARGIN)
        # The two stages run one after the other, so they share their scratch.
        nbytes = size_class(arena_bytes + max(blocks.scratch_bytes, pixels.scratch_bytes))
        with stream.lock:
            memory = workspaces_of(stream.device).get(nbytes, stream)
            work = memory.address, memory.address + arena_bytes
            try:
                stream.follow(self._copier)
                self.launches = blocks.queue(
                    stream, self._block_tables, payload.address, *work, upload.address + start
                )
                if MID == 1:
                    self._copier = copy_stream(stream.device)
                listed = pixels.list_tables()
                jobs = self._new_upload(room_for(listed)).send_tables(listed)
                stream.follow(self._copier)
                self.launches += pixels.queue(stream, jobs, *work)
            finally:
                stream.mark()  # While the memory is still held.
        if count:
            driver.download(
                upload.host.address + start, upload.address + start, count, stream.handle
            )
            self.statuses = upload.host.array[start : start + count]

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
