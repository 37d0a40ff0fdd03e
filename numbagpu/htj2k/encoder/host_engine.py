"""Encodes parts on the host's threads."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from numbagpu.htj2k.addresses import address_of
from numbagpu.htj2k.encoder.blocks import host as blocks
from numbagpu.htj2k.encoder.compiling import prepare
from numbagpu.htj2k.encoder.engines import Form
from numbagpu.htj2k.encoder.tables import SEGMENTS, Coded, Work
from numbagpu.htj2k.encoder.tasks import run_tasks, split
from numbagpu.htj2k.encoder.wavelet import host as wavelet
from numbagpu.htj2k.encoder.wavelet.jobs import COLOUR_STAGE
from numbagpu.htj2k.limits import limits
from numbagpu.htj2k.pipeline.host_engine import decode_on_threads
from numbagpu.htj2k.pipeline.loading import Load
from numbagpu.htj2k.pipeline.parts import ALIGNMENT, ARENA_MARGIN, Part, aligned
from numbagpu.htj2k.pipeline.threads import map_tasks
from numbagpu.htj2k.tables import Table

_SAMPLES_A_THREAD = 1 << 20  # In a part. More would only push the arena out of the caches.
_WORDS_A_TASK = 1 << 16  # Of the arena, at least.


class HostEngine:
    tile = wavelet.TILE

    def __init__(self, arrays: list[Any]) -> None:
        self._arrays = [*map(_checked, arrays)]
        self.addresses = [array.__array_interface__["data"][0] for array in self._arrays]
        self.forms = [Form(array.shape, array.strides, array.dtype) for array in self._arrays]
        self.part_samples = self.transcoded_samples = _SAMPLES_A_THREAD * map_tasks.threads
        self.working_bytes = limits().host_bytes
        self._memory = np.empty(0, np.uint8)

    def working(self) -> contextlib.AbstractContextManager[None]:
        prepare(None)
        return contextlib.nullcontext()

    def part(self, load: Load, first: int, stop: int) -> Part:
        return Part(load, first, stop)

    def encode(self, work: Work) -> _Finished:
        arena, counters = self._arena(work), work.new_counters()
        tables = address_of(work.jobs), arena, address_of(work.sources), address_of(counters)
        for stage, tiles in enumerate(work.totals[:-1]):
            if tiles:
                shares, channels = work.shares[stage], 3 if stage == COLOUR_STAGE else 1
                ranges = split(tiles, work.arena_words // _WORDS_A_TASK >> 2 * max(stage - 1, 0))
                scratch = np.empty((len(ranges), wavelet.SCRATCH_BYTES), np.uint8)
                common = address_of(shares), len(shares), *tables, channels
                tasks = [(*each, *common, address_of(scratch[k])) for k, each in enumerate(ranges)]
                run_tasks(wavelet.ANALYSERS[work.is_reversible], tasks)
        return _Finished(work, arena, counters)

    def transcode(self, work: Work, part: Any, blocks: Table) -> _Finished:
        arena = self._arena(work)
        part.statuses = decode_on_threads(blocks, arena, work.arena_words)
        return _Finished(work, arena, work.new_counters())

    def _arena(self, work: Work) -> int:
        """Parts share it, which spares the page faults."""
        if self._memory.size < (nbytes := 4 * work.arena_words + ARENA_MARGIN + ALIGNMENT):
            del self._memory
            self._memory = np.empty(nbytes, np.uint8)
        return aligned(address_of(self._memory))


class _Finished:
    """Codes the blocks at once."""

    def __init__(self, work: Work, arena: int, counters: Table) -> None:
        total, shares = work.totals[-1], work.shares[-1]
        self._output = np.empty(work.output_bytes, np.uint8)
        self._coded = Coded(np.empty(total, SEGMENTS), counters, address_of(self._output))
        tables = address_of(work.jobs), arena, self._coded.output
        results, ranges = (
            address_of(self._coded.segments),
            split(total, work.arena_words // _WORDS_A_TASK),
        )
        scratch = np.empty((len(ranges), blocks.SCRATCH_BYTES), np.uint8)
        common = address_of(shares), len(shares), total, *tables, address_of(counters), results
        run_tasks(blocks.code_blocks, [(*common, address_of(own)) for own in scratch])
        if work.refinement_bytes:
            run_tasks(blocks.add_refinements, [(*each, *tables, results) for each in ranges])

    def lengths(self) -> Coded:
        return self._coded

    def wait(self) -> None:
        """There is nothing to wait for."""


def _checked(array: Any) -> Table:
    if not isinstance(array, np.ndarray):
        raise TypeError(
            f"with device='cpu', pixels must be a NumPy array, not {type(array).__name__}"
        )
    if isinstance(array, np.ma.MaskedArray):
        raise TypeError("HTJ2K has no place for a mask; pass the array's filled()")
    is_usable = array.dtype.isnative and array.flags.aligned
    return array if is_usable else array.astype(array.dtype.newbyteorder("="))
