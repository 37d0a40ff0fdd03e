"""The launches that decode a table of blocks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from numbagpu.htj2k.blockcoder import kernels
from numbagpu.htj2k.blockcoder.kernels import THREADS, WARPS
from numbagpu.htj2k.blockcoder.part1 import kernels as part1
from numbagpu.jit.intrinsics.indexing import WARP
from numbagpu.runtime.devices import Device
from numbagpu.runtime.dispatch.launcher import Kernel, launch
from numbagpu.runtime.streams.stream import Stream

# The serial kernels wait on their own results, and a warp is as slow as all its lanes' branches
# together. So blocks share a warp only once each multiprocessor has this many warps.
_WARPS_TO_FILL = 8

QUADS = Kernel(kernels.quads, (), THREADS)
REFINEMENTS = Kernel(kernels.refinements, (), THREADS)
MAGNITUDES = [Kernel(kernels.magnitudes, (refined,), THREADS) for refined in (False, True)]
PART1_PASSES = Kernel(part1.passes, (), THREADS)
PART1_COEFFICIENTS = Kernel(part1.coefficients, (), THREADS)


class BlockWork:
    """``blocks`` and ``totals`` are from ``joining.join``."""

    def __init__(self, blocks: np.ndarray[Any, Any], totals: Sequence[int], device: Device) -> None:
        self._blocks, self._count = blocks, len(blocks)
        words, self._ht, self._refinements, refined, self._part1 = totals
        self._refined = bool(refined)
        self.scratch_bytes = 4 * words
        self._warps = _WARPS_TO_FILL * device.multiprocessors

    def list_tables(self) -> list[np.ndarray[Any, Any]]:
        """The rows of any Part 1 blocks, longest first, so that those of a warp are alike."""
        if not self._part1:
            return []
        rows = np.flatnonzero(self._blocks["part1_passes"]).astype(np.int32)
        # NumPy sorts 16-bit keys in linear time.
        lengths = np.minimum(self._blocks["cleanup_length"][rows], 0xFFFF).astype(np.uint16)
        return [rows[np.argsort(~lengths, kind="stable")]]

    def queue(
        self,
        stream: Stream,
        tables: Sequence[int],
        payload: int,
        arena: int,
        scratch: int,
        statuses: int,
    ) -> int:
        """Returns the number of launches.

        ``tables`` has the addresses of the blocks, of ``lookup.TABLE`` and of ``list_tables``.
        """
        (blocks, lookup, *order), count, launches = tables, self._count, 0
        by_warps = -(-count // WARPS)
        if self._ht or (count and not self._part1):
            grid, lanes = self._spread(count)
            launch(QUADS, stream, grid, blocks, count, lanes, payload, lookup, scratch, statuses)
            if self._refinements:
                launch(REFINEMENTS, stream, grid, blocks, count, lanes, payload, scratch, statuses)
            kernel = MAGNITUDES[self._refined]
            launch(kernel, stream, by_warps, blocks, count, payload, scratch, arena, statuses)
            launches += 3 if self._refinements else 2
        if self._part1:  # Last, since the HT kernels take these for blocks of zeros.
            grid, lanes = self._spread(self._part1)
            rest = (self._part1, lanes, payload, scratch, statuses)
            launch(PART1_PASSES, stream, grid, blocks, *order, *rest)
            launch(PART1_COEFFICIENTS, stream, by_warps, blocks, count, scratch, arena, statuses)
            launches += 2
        return launches

    def _spread(self, count: int) -> tuple[int, int]:
        """The grid of a kernel with a thread for each block, and the lanes that a warp uses."""
        lanes = min(WARP, -(-count // self._warps))
        return -(-count // (lanes * WARPS)), lanes
