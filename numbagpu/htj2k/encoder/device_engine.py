"""Queues the encoder's kernels on a stream, and brings their results to pinned memory.

A part's tables go up in one copy, and its blocks' lengths come back in another. Only then is the
size of the output known, which comes on a second stream while the next part is coded.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from numbagpu.bindings import driver
from numbagpu.htj2k.encoder import kernels
from numbagpu.htj2k.encoder.blocks.streams import SLOT_BYTES
from numbagpu.htj2k.encoder.compiling import prepare
from numbagpu.htj2k.encoder.engines import Form
from numbagpu.htj2k.encoder.tables import BYTES_TAKEN, SEGMENTS, Coded, Work
from numbagpu.htj2k.encoder.wavelet.jobs import COLOUR_STAGE
from numbagpu.htj2k.encoder.wavelet.kernel import TILE_WIDTH
from numbagpu.htj2k.limits import limits
from numbagpu.htj2k.pipeline import device_engine as decoder
from numbagpu.htj2k.pipeline.device_part import DevicePart
from numbagpu.htj2k.pipeline.loading import Load
from numbagpu.htj2k.pipeline.parts import ARENA_MARGIN, aligned
from numbagpu.htj2k.pipeline.uploads import Upload, segments_of
from numbagpu.htj2k.tables import Table
from numbagpu.jit.intrinsics.indexing import WARP
from numbagpu.runtime.devices import Device, per_device
from numbagpu.runtime.dispatch.call import lends_scratch, queueing
from numbagpu.runtime.dispatch.foreign import adopt_input, is_on_device
from numbagpu.runtime.dispatch.frameworks import framework_of
from numbagpu.runtime.dispatch.launcher import launch
from numbagpu.runtime.memory.device_memory import pool_of
from numbagpu.runtime.memory.pinned import pinned_pool_of, size_class
from numbagpu.runtime.streams.events import Event
from numbagpu.runtime.streams.stream import Stream

PART_SAMPLES = 64 << 20  # Enough to fill the device, yet the host soon has streams to put together.
TILE_HEIGHT = 32  # A warp reads 6 or 10 lines more than this.


@per_device
def _download_stream(device: Device) -> Stream:
    """It never waits for another, so any number of callers can share it."""
    return Stream(device, driver.create_stream(), None, borrowed=False)


class DeviceEngine:
    def __init__(self, arrays: list[Any], ordinal: int | None, stream: Any) -> None:
        decoder.require_device("encode")
        self._arrays = adopted = [*map(_adopt, arrays)]
        first = adopted[0] if adopted else None
        self._stream = decoder.stream_for(ordinal, first, stream, "the image")
        self._stream.refuse_capture("HTJ2K encoding")
        self.addresses = [array._address for array in adopted]
        forms = {layout: self._form_of(layout) for layout in {array._layout for array in adopted}}
        self.forms = [forms[array._layout] for array in adopted]
        self._framework = framework_of(arrays[0]) if arrays else None
        self.tile = TILE_HEIGHT, TILE_WIDTH
        self.part_samples, self.transcoded_samples = PART_SAMPLES, decoder.PART_SAMPLES
        self.working_bytes = limits().device_bytes

    def _form_of(self, layout: Any) -> Form:
        if layout.device is not (device := self._stream.device):
            raise ValueError(
                f"an image is on device {layout.device.ordinal}, but the call runs on device "
                f"{device.ordinal}; encode each device's images in a call of their own"
            )
        return Form(*layout.view[:3])

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        prepare(self._stream.device)
        with queueing(self._stream, reads=self._arrays):
            yield

    def part(self, load: Load, first: int, stop: int) -> DevicePart:
        return DevicePart(load, first, stop, self._stream)

    def encode(self, work: Work) -> _Coding:
        with self._coding(work) as (coding, arena):
            coding.analyse(arena)
        return coding

    def transcode(self, work: Work, part: Any, blocks: Table) -> _Coding:
        with self._coding(work) as (coding, arena):
            part.queue_blocks(blocks, arena)
        return coding

    @contextlib.contextmanager
    def _coding(self, work: Work) -> Iterator[tuple[_Coding, int]]:
        """Codes the blocks once the caller has queued what fills the arena."""
        stream, cleanup = self._stream, kernels.CLEANUP
        warps = cleanup.threads // WARP
        grid = min(-(-work.totals[-1] // warps), kernels.RESIDENT * stream.device.multiprocessors)
        arena_bytes = aligned(4 * work.arena_words + ARENA_MARGIN)
        _memory, arena = self._allocate(arena_bytes + grid * warps * SLOT_BYTES)
        coding = _Coding(work, stream, *self._allocate(work.output_bytes))
        try:
            coding.send()
            yield coding, arena
            coding.code_blocks(grid, arena, arena + arena_bytes)
        finally:
            coding.guard()  # While the arena is still held. The next part may then have it.

    def _allocate(self, nbytes: int) -> tuple[object, int]:
        stream, nbytes = self._stream, size_class(nbytes)
        if self._framework and lends_scratch(self._framework, stream):
            return self._framework.scratch(nbytes, stream.device)
        memory = pool_of(stream.device).allocate_scratch(nbytes, stream)
        return memory, memory.address


class _Coding:
    def __init__(self, work: Work, stream: Stream, owner: object, output: int) -> None:
        self._work, self._stream, self._owner, self._output = work, stream, owner, output
        self._tables = work.jobs, work.shares, work.sources, work.new_counters()
        self._segments, offsets, self._sent = segments_of(self._tables)
        self._counters_at, self._end = offsets[-1], self._sent + work.totals[-1] * SEGMENTS.itemsize
        self._upload = Upload(self._end, stream)
        addresses = (self._upload.address + offset for offset in offsets)
        self._jobs, self._shares, self._sources, self._counters = addresses

    def send(self) -> None:
        self._upload.send(self._segments, self._sent)

    def _stage(self, stage: int) -> tuple[int, int]:
        """The address of its shares, and their number."""
        shares = self._work.shares
        return self._shares + stage * shares[stage].nbytes, shares.shape[1]

    def analyse(self, arena: int) -> None:
        tables = self._jobs, arena, self._sources, self._counters
        for stage, tiles in enumerate(self._work.totals[:-1]):
            if tiles:
                kernel = kernels.ANALYSES[self._work.is_reversible, stage == COLOUR_STAGE]
                grid = -(-tiles * WARP // kernel.threads)
                launch(kernel, self._stream, grid, *self._stage(stage), *tables, tiles, TILE_HEIGHT)

    def code_blocks(self, grid: int, arena: int, slots: int) -> None:
        work, stream, upload = self._work, self._stream, self._upload
        total, results = work.totals[-1], upload.address + self._sent
        tables, stage = (total, self._jobs, arena, self._output), self._stage(len(work.totals) - 1)
        if total:
            launch(kernels.CLEANUP, stream, grid, *stage, *tables, self._counters, results, slots)
        if work.refinement_bytes:
            launch(kernels.SIGPROP, stream, -(-total // kernels.SIGPROP.threads), *tables, results)
        start = self._counters_at
        driver.download(
            upload.host.address + start, self._counters, self._end - start, stream.handle
        )

    def guard(self) -> None:
        self._stream.mark()
        self._event = Event(self._stream.device.spare_events, self._stream.handle)
        self._upload.host.events = (self._event,)

    def lengths(self) -> Coded:
        driver.synchronize_event(self._event.handle)
        self._upload.release()
        stream, returned = self._stream, self._upload.host.array
        counters = np.ndarray(len(self._tables[-1]), np.int64, returned, self._counters_at)
        nbytes, copier = int(counters[BYTES_TAKEN]), _download_stream(stream.device)
        self._pinned = pinned_pool_of(stream.device).allocate(nbytes)
        try:
            if nbytes:
                driver.download(self._pinned.address, self._output, nbytes, copier.handle)
        finally:
            self._event = Event(stream.device.spare_events, copier.handle)
            self._pinned.events = (self._event,)
            stream.wait(self._event)  # The output's allocator knows only of this stream.
            stream.mark()
        return Coded(
            returned[self._sent : self._end].view(SEGMENTS), counters, self._pinned.address
        )

    def wait(self) -> None:
        driver.synchronize_event(self._event.handle)
        self._owner = None


def _adopt(array: Any) -> Any:
    if not is_on_device(array):
        raise TypeError(
            f"pixels must be a CUDA array, not {type(array).__name__}; upload them with "
            "numbagpu.to_device, or pass device='cpu' (as for numbagpu.reference's arrays)"
        )
    return adopt_input(array)
