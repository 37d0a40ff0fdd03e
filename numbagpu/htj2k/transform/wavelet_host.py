"""One level of the inverse wavelet on the host, in loops over whole lines.

Lines pass through a small ring, each with its even positions in one half and its odd ones in the
other. Every lifting step, along lines or down columns, is then the same loop on adjacent words.
"""

from __future__ import annotations

from typing import Any

from numba import int32, int64

from numbagpu.htj2k.tables import Words
from numbagpu.htj2k.transform.arithmetic import WAVELETS, Wavelet, mirror
from numbagpu.htj2k.transform.tiling import HOST_LINES
from numbagpu.htj2k.transform.wavelet_jobs import find_tile, read_job
from numbagpu.jit.host import host_function
from numbagpu.jit.portable import items_at, portable

_RING = 8


def ring_words(width: int) -> int:
    """The scratch that a call needs for windows up to this wide."""
    return int(_RING * 2 * _half_words(width))


@portable
def _half_words(width: int) -> int:
    """Room for one parity of a line, with its margins."""
    return width // 2 + 16 & -8


@portable
def _interleave(target: int, line: int, half: int, start: int, width: int) -> None:
    """Writes ``width`` positions of a line of the ring, from ``start`` on."""
    pairs, words = width >> 1, items_at(target, width, int32)
    firsts = items_at(line + (start & 1) * half + 4 * (start >> 1), width - pairs, int32)
    seconds = items_at(line + (~start & 1) * half + 4 * (start + 1 >> 1), pairs, int32)
    for k in range(pairs):
        words[2 * k], words[2 * k + 1] = firsts[k], seconds[k]
    if width & 1:
        words[width - 1] = firsts[pairs]


def _tile_driver(wavelet: Wavelet) -> Any:
    steps, scale, lift = wavelet

    @portable
    def lift_all(step: int, centre: int, before: int, after: int, count: int) -> None:
        centres = items_at(centre, count, int32)
        befores, afters = items_at(before, count, int32), items_at(after, count, int32)
        for k in range(count):
            centres[k] = lift(step, centres[k], befores[k], afters[k])

    @portable
    def gather(target: int, job: Any, arena: int, band: int, y: int, count: int) -> None:
        """One parity of a line, scaled, from ``steps`` positions before the window's pair."""
        words, odd = items_at(target, count, int32), band & 1
        if not job.present >> band & 1:
            for k in range(count):
                words[k] = 0
            return
        source = arena + 4 * (job.bands[band] + (y >> 1) * job.band_pitches[band])
        start, end = (job.x - steps) >> 1, (job.last_x - odd >> 1) + 1
        head, tail = max((job.first_x + 1 - odd >> 1) - start, 0), min(end - start, count)
        inner = items_at(target + 4 * head, tail - head, int32)
        samples = items_at(source + 4 * (start + head), tail - head, int32)
        for k in range(tail - head):
            inner[k] = scale(samples[k], odd)
        samples = items_at(source, end, int32)
        for edge in range(head + count - tail):
            k = edge if edge < head else edge - head + tail
            x = mirror(2 * (start + k) + odd, job.first_x, job.last_x)
            words[k] = scale(samples[x >> 1], odd)

    @portable
    def filter_line(line: int, half: int, job: Any, arena: int, y: int, pairs: int) -> None:
        y = mirror(y, job.first_y, job.last_y)
        for odd in range(2):
            gather(line + odd * half, job, arena, 2 * (y & 1) + odd, y, pairs)
        for step in range(steps):
            centre, other = (line + half, line) if step & 1 else (line + 4, line + half)
            lift_all(step, centre, other, other + 4, pairs - 1)
        words = items_at(line, half >> 1, int32)
        for k in range(half >> 1):
            words[k] = scale(words[k], y & 1)

    @portable
    def run_tile(job: Any, arena: int, targets: int, ring: int, top: int, stop: int) -> None:
        half, lead, start = 4 * _half_words(job.width), job.x & 1, top & -2
        pairs = (lead + job.width + 1 >> 1) + steps
        for y in range(start - steps + 1, stop + steps + (stop & 1)):
            filter_line(ring + (y & _RING - 1) * 2 * half, half, job, arena, y, pairs)
            if not y & 1:
                continue
            for step in range(min(steps, y - start + steps - 1)):
                before = ring + (y - step - 2 & _RING - 1) * 2 * half
                centre = ring + (y - step - 1 & _RING - 1) * 2 * half
                after = ring + (y - step & _RING - 1) * 2 * half
                lift_all(step, centre, before, after, half >> 1)
            for done in range(max(y - steps - 1, top), min(y - steps + 1, stop)):
                target = targets + 4 * (job.target + (done - job.y) * job.pitch)
                line = ring + (done & _RING - 1) * 2 * half
                _interleave(target, line, half, steps + lead, job.width)

    @portable
    def run_tiles(
        arena: int, targets: int, jobs: int, count: int, ring: Any, first: int, stop: int
    ) -> None:
        """The jobs' sub-bands count from ``arena``, and their targets from ``targets``."""
        for tile in range(first, stop):
            row, _, down = find_tile(jobs, count, tile)
            job = read_job(jobs, row)
            top = job.y + down * HOST_LINES
            bottom = min(top + HOST_LINES, job.y + job.height)
            run_tile(job, arena, targets, int64(ring.ctypes.data), top, bottom)

    return run_tiles


_run_reals, _run_integers = map(_tile_driver, WAVELETS)


@host_function
def _synthesise_reals(
    arena: int, targets: int, jobs: int, count: int, ring: Words, first: int, stop: int
) -> None:
    _run_reals(arena, targets, jobs, count, ring, first, stop)


@host_function
def _synthesise_integers(
    arena: int, targets: int, jobs: int, count: int, ring: Words, first: int, stop: int
) -> None:
    _run_integers(arena, targets, jobs, count, ring, first, stop)


# Indexed by whether the wavelet is reversible. Apart, so that only those in use are compiled.
SYNTHESISERS = (_synthesise_reals, _synthesise_integers)
