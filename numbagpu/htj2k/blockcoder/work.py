"""The launches that decode a table of blocks."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from numbagpu.htj2k.blockcoder import kernels
from numbagpu.htj2k.blockcoder.kernels import THREADS, WARPS
from numbagpu.htj2k.blockcoder.part1 import kernels as part1
from numbagpu.htj2k.tables import Table
from numbagpu.jit.intrinsics.indexing import WARP
from numbagpu.runtime.devices import Device
from numbagpu.runtime.dispatch.launcher import Kernel, launch
from numbagpu.runtime.streams.stream import Stream

# The serial kernels wait on their own results, and a warp is as slow as all its lanes' branches
# together. So blocks share a warp only once each multiprocessor has this many warps.
_WARPS_TO_FILL = 8
_PART1_WARPS = 12  # On an H100, 8 take up to 7% longer, and 24 no longer fit at once.


QUADS = Kernel(kernels.quads, (), THREADS)
REFINEMENTS = Kernel(kernels.refinements, (), THREADS)
MAGNITUDES = [Kernel(kernels.magnitudes, (refined,), THREADS) for refined in (False, True)]
PART1_PASSES = Kernel(part1.passes, (), THREADS)
PART1_COEFFICIENTS = Kernel(part1.coefficients, (), THREADS)


class BlockWork:
    """``blocks`` and ``totals`` are from ``joining.join``."""

    def __init__(self, blocks: Table, totals: Sequence[int], device: Device) -> None:
        self._count = len(blocks)
        words, self._ht, self._refinements, refined, part1_count = totals
        self._refined = bool(refined)
        self.scratch_bytes = 4 * words
        self._warps = _WARPS_TO_FILL * device.multiprocessors
        self.tables = (
            _share_out(blocks, _PART1_WARPS * device.multiprocessors) if part1_count else []
        )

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

        ``tables`` has the addresses of the blocks, of ``lookup.TABLE`` and of ``self.tables``.
        """
        (blocks, lookup, *order), count, launches = tables, self._count, 0
        by_warps = -(-count // WARPS)
        if self._ht or (count and not self.tables):
            lanes = min(WARP, -(-count // self._warps))
            grid = -(-count // (lanes * WARPS))
            launch(QUADS, stream, grid, blocks, count, lanes, payload, lookup, scratch, statuses)
            if self._refinements:
                launch(REFINEMENTS, stream, grid, blocks, count, lanes, payload, scratch, statuses)
            kernel = MAGNITUDES[self._refined]
            launch(kernel, stream, by_warps, blocks, count, payload, scratch, arena, statuses)
            launches += 3 if self._refinements else 2
        if self.tables:  # Last, since the HT kernels take these for blocks of zeros.
            warps = len(self.tables[1]) - 1
            arguments = (blocks, *order, warps, payload, scratch, statuses)
            launch(PART1_PASSES, stream, -(-warps // WARPS), *arguments)
            launch(PART1_COEFFICIENTS, stream, by_warps, blocks, count, scratch, arena, statuses)
            launches += 2
        return launches


def _share_out(blocks: Table, warps: int) -> list[Table]:
    """The rows of the Part 1 blocks, longest first, and where each warp's share of them starts.

    Neighbours in that order are alike, so their lanes stay together. Warps get equal numbers of
    bytes, which leaves the longest blocks, that all others wait for, with the least company. With
    equal numbers of blocks instead, lossy images took 40 to 50% longer.
    """
    rows = np.flatnonzero(blocks["part1_passes"]).astype(np.int32)
    lengths = np.minimum(blocks["cleanup_length"][rows], 0xFFFF).astype(np.uint16)
    order = np.argsort(~lengths, kind="stable")  # NumPy sorts 16-bit keys in linear time.
    weights = lengths[order] + 1.0
    # In whole 2^-16ths of a warp, so that no rounding can give one more blocks than it has lanes.
    shares = np.clip(weights * (warps * 65536 / weights.sum()), 65536 // WARP, 65536)
    ends = np.cumsum(shares.astype(np.int64)) + 65535 >> 16
    firsts = np.flatnonzero(np.diff(ends, prepend=0, append=0)).astype(np.int32)
    return [rows[order], firsts]
