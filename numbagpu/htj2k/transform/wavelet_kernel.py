"""One level of the inverse wavelet on the device, rows and columns in one pass.

A warp slides down its tile two lines at a time. Each lane holds four adjacent positions, lifts
along the line by shuffles, and keeps the column filter's state in registers. The two outer lanes
only supply neighbours. Mirroring is in the addresses alone, so edges take the same path.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numba import int32, int64, uint32

from numbagpu.htj2k.transform.arithmetic import WAVELETS, Wavelet, mirror
from numbagpu.htj2k.transform.tiling import Tiling
from numbagpu.htj2k.transform.wavelet_jobs import WAVELET_JOB, find_tile, read_job
from numbagpu.jit.intrinsics.access import loader, storer
from numbagpu.jit.intrinsics.indexing import WARP, WHOLE_WARP, block_index, thread_index
from numbagpu.jit.intrinsics.instructions import opaque
from numbagpu.jit.language import cuda, device_function

WARPS = 4
_TILE_WIDTH = 4 * (WARP - 2)
# Each tile reads 4 or 8 lines more than it writes, so low ones are for latency alone.
TILING = Tiling(_TILE_WIDTH, least_height=4, most_height=64, wanted=4096)

_SLOTS = 2  # Pairs of lines in registers: one is filtered while the others are on their way.
_BUFFERED = 8 * _SLOTS
_JOB_BYTES = WAVELET_JOB.itemsize
_ZERO_OFFSET = WAVELET_JOB.fields["zero"][1]  # type: ignore[index]
_load_word, _store_group = loader(1), storer(4)


@device_function
def _locate_columns(columns: Any, pitches: Any, job: Any, arena: int, zero: int, x: int) -> None:
    """The addresses, in line 0 of their sub-bands, of a lane's two lines of four positions."""
    for k in range(4):
        column = mirror(int32(x + k), job.first_x, job.last_x) >> 1
        pitches[k] = job.band_pitches[k]
        for odd in range(2):
            band = 2 * odd + (k & 1)
            address = arena + 4 * (job.bands[band] + column)
            columns[4 * odd + k] = opaque(address if job.present >> band & 1 else zero)


@device_function
def _read_pair(words: Any, slot: int, columns: Any, pitches: Any, y: int, existing: Any) -> None:
    for odd in range(2):
        line = uint32(uint32(mirror(int32(y + odd), existing[0], existing[1])) >> 1 << 2)
        for k in range(4):
            offset = int64(line * pitches[2 * odd + (k & 1)])
            _load_word(words, 8 * slot + 4 * odd + k, columns[4 * odd + k] + offset)


def _filters(wavelet: Wavelet) -> tuple[Any, Any]:
    steps, scale, lift = wavelet

    @device_function
    def filter_lines(lines: Any, words: Any, slot: int) -> None:
        for k in range(8):
            lines[k] = scale(words[8 * slot + k], k & 1)
        for odd in range(2):
            at = 4 * odd
            a, b, c, d = lines[at], lines[at + 1], lines[at + 2], lines[at + 3]
            for half in range(steps // 2):
                a = lift(2 * half, a, cuda.shfl_up_sync(WHOLE_WARP, d, 1), b)
                c = lift(2 * half, c, b, d)
                b = lift(2 * half + 1, b, a, c)
                d = lift(2 * half + 1, d, c, cuda.shfl_down_sync(WHOLE_WARP, a, 1))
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

    return filter_lines, filter_columns


@device_function
def _align(lines: Any, shifted: bool) -> None:
    """Lanes start at even positions, but an aligned store starts where the window does."""
    for odd in range(2):
        incoming = cuda.shfl_down_sync(WHOLE_WARP, lines[4 * odd], 1)
        for k in range(3):
            lines[4 * odd + k] = lines[4 * odd + k + 1] if shifted else lines[4 * odd + k]
        lines[4 * odd + 3] = incoming if shifted else lines[4 * odd + 3]


def synthesis(reversible: int) -> Callable[..., None]:
    steps = WAVELETS[reversible].steps
    filter_lines, filter_columns = _filters(WAVELETS[reversible])
    held = 4 * steps

    def synthesise(arena: int, jobs: int, count: int, tiles: int, tile_height: int) -> None:
        tile, lane = block_index() * WARPS + (thread_index() >> 5), thread_index() & WARP - 1
        if tile >= tiles:
            return
        row, across, down = find_tile(jobs, count, tile)
        job = read_job(jobs, row)
        columns, pitches = cuda.local.array(8, int64), cuda.local.array(4, uint32)
        words, lines = cuda.local.array(_BUFFERED, int32), cuda.local.array(8, int32)
        state = cuda.local.array(held, int32)
        for k in range(held):
            state[k] = 0

        column = across * _TILE_WIDTH + 4 * (lane - 1)
        zero = jobs + row * _JOB_BYTES + _ZERO_OFFSET
        _locate_columns(columns, pitches, job, arena, zero, (job.x & -2) + column)
        start = int32((job.y & -2) + down * tile_height)
        top, bottom = int32(max(start, job.y)), int32(min(start + tile_height, job.y + job.height))
        # The last group of a line may reach into the plane's padding.
        writes = 0 < lane < WARP - 1 and column < job.width
        existing, shifted = (job.first_y, job.last_y), job.x & 1 != 0
        y, pitch = int32(start - 2 * steps), 4 * job.pitch
        target = arena + 4 * (job.target + column) + (y - job.y) * pitch

        for slot in range(_SLOTS - 1):
            _read_pair(words, slot, columns, pitches, y + steps + 2 * slot, existing)
        while y < bottom:
            # Unrolled, because moving a pair to another slot would wait for it to arrive.
            for slot in range(_SLOTS):
                ahead = int32(min(int32(y + 2 * (_SLOTS - 1)), int32(bottom - 1 & -2)) + steps)
                _read_pair(words, (slot + _SLOTS - 1) % _SLOTS, columns, pitches, ahead, existing)
                filter_lines(lines, words, slot)
                filter_columns(lines, state)
                _align(lines, shifted)
                for odd in range(2):
                    if writes & (top <= y) & (y < bottom):
                        _store_group(target, lines, odd)
                    target, y = opaque(target + pitch), int32(y + 1)

    return synthesise
