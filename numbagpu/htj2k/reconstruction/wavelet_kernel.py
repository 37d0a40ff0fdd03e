"""One level of the inverse wavelet on the device, rows and columns in one pass.

A warp slides down its tile two lines at a time. Each lane holds four adjacent positions, lifts
along the line by shuffles, and keeps the column filter's state in registers. The two outer lanes
only supply neighbours. Mirroring is in the addresses alone, so edges take the same path.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numba import int32, int64

from numbagpu.compat.language import cuda, device_function
from numbagpu.device.access import loader, storer
from numbagpu.device.indexing import block_index, thread_index
from numbagpu.device.instructions import opaque
from numbagpu.htj2k.reconstruction.arithmetic import WAVELETS, Wavelet, mirror
from numbagpu.htj2k.reconstruction.tiling import WARP, Tiling
from numbagpu.htj2k.reconstruction.wavelet_jobs import find_tile, read_job

WARPS = 4
_TILE_WIDTH = 4 * (WARP - 2)
# Each tile reads 4 or 8 lines more than it writes, so low ones are for latency alone.
TILING = Tiling(_TILE_WIDTH, least_height=4, most_height=64, wanted=4096)

_ALL_LANES = 0xFFFFFFFF
_load_word, _store_group = loader(1), storer(4)


@device_function
def _locate_columns(columns: Any, pitches: Any, job: Any, arena: int, x: int) -> None:
    """The addresses, in line 0 of their sub-bands, of a lane's two lines of four positions."""
    for k in range(4):
        column = mirror(int32(x + k), job.first_x, job.last_x) >> 1
        pitches[k] = job.band_pitches[k]
        for odd in range(2):
            columns[4 * odd + k] = opaque(arena + 4 * (job.bands[2 * odd + (k & 1)] + column))


@device_function
def _read_pair(
    words: Any, columns: Any, pitches: Any, y: int, first: int, last: int, present: int
) -> None:
    for odd in range(2):
        line = int32(mirror(int32(y + odd), first, last) >> 1)
        for k in range(4):
            band = 2 * odd + (k & 1)
            if present & 1 << band:
                _load_word(words, 4 * odd + k, columns[4 * odd + k] + 4 * (line * pitches[band]))


def _filters(wavelet: Wavelet) -> tuple[Any, Any]:
    steps, scale, lift = wavelet

    @device_function
    def filter_line(lines: Any, words: Any, at: int) -> None:
        a, b = scale(words[at], 0), scale(words[at + 1], 1)
        c, d = scale(words[at + 2], 0), scale(words[at + 3], 1)
        for half in range(steps // 2):
            a = lift(2 * half, a, cuda.shfl_up_sync(_ALL_LANES, d, 1), b)
            c = lift(2 * half, c, b, d)
            b = lift(2 * half + 1, b, a, c)
            d = lift(2 * half + 1, d, c, cuda.shfl_down_sync(_ALL_LANES, a, 1))
        lines[at], lines[at + 1], lines[at + 2], lines[at + 3] = a, b, c, d

    @device_function
    def filter_columns(lines: Any, state: Any) -> None:
        """Takes in a pair of lines, and puts in its place the finished pair ``steps`` lines up."""
        for k in range(4):
            centre, after = scale(lines[k], 0), scale(lines[4 + k], 1)
            for step in range(steps):
                before, state[4 * step + k] = state[4 * step + k], after
                centre, after = before, lift(step, centre, before, after)
            lines[k], lines[4 + k] = centre, after

    return filter_line, filter_columns


@device_function
def _shift_left(lines: Any) -> None:
    """Lanes start at even positions, but an aligned store starts where the window does."""
    for odd in range(2):
        incoming = cuda.shfl_down_sync(_ALL_LANES, lines[4 * odd], 1)
        for k in range(3):
            lines[4 * odd + k] = lines[4 * odd + k + 1]
        lines[4 * odd + 3] = incoming


def synthesis(reversible: int) -> Callable[..., None]:
    steps = WAVELETS[reversible].steps
    filter_line, filter_columns = _filters(WAVELETS[reversible])
    held = 4 * steps

    def synthesise(arena: int, jobs: int, count: int, tiles: int, tile_height: int) -> None:
        tile, lane = block_index() * WARPS + (thread_index() >> 5), thread_index() & WARP - 1
        if tile >= tiles:
            return
        row, across, down = find_tile(jobs, count, tile)
        job = read_job(jobs, row)
        columns, pitches = cuda.local.array(8, int64), cuda.local.array(4, int32)
        words, lines = cuda.local.array(8, int32), cuda.local.array(8, int32)
        state = cuda.local.array(held, int32)
        for k in range(held):
            state[k] = 0
        for k in range(8):
            words[k] = 0  # For good, where a sub-band is absent.

        column = across * _TILE_WIDTH + 4 * (lane - 1)
        _locate_columns(columns, pitches, job, arena, (job.x & -2) + column)
        start = int32((job.y & -2) + down * tile_height)
        top, bottom = int32(max(start, job.y)), int32(min(start + tile_height, job.y + job.height))
        # The last group of a line may reach into the plane's padding.
        writes = 0 < lane < WARP - 1 and column < job.width
        first, last, present, shifted = job.first_y, job.last_y, job.present, job.x & 1
        y, pitch = int32(start - 2 * steps), 4 * job.pitch
        target = arena + 4 * (job.target + column) + (y - job.y) * pitch

        _read_pair(words, columns, pitches, y + steps, first, last, present)
        while y < bottom:
            filter_line(lines, words, 0)
            filter_line(lines, words, 4)
            if int32(y + 2) < bottom:  # Early, so that the rest hides its latency.
                _read_pair(words, columns, pitches, y + steps + 2, first, last, present)
            filter_columns(lines, state)
            if shifted:
                _shift_left(lines)
            for odd in range(2):
                if writes and top <= int32(y + odd) < bottom:
                    _store_group(target, lines, odd)
                target = opaque(target + pitch)
            y = int32(y + 2)

    return synthesise
