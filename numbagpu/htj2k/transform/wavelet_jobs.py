"""Sorts syntheses into stages, one for each level and wavelet, in the form that drivers read."""

from __future__ import annotations

from typing import Annotated, Any

import numpy as np

from numbagpu.htj2k.tables import Matrix, Syntheses
from numbagpu.htj2k.transform.arithmetic import WAVELETS
from numbagpu.htj2k.transform.tiling import TILE_FIELDS, Tiling, covering, tile_finder, tile_height
from numbagpu.jit.host import host_function
from numbagpu.jit.portable import portable, record_reader

# Positions count from an even one at or just before the first that exists, so they fit 32 bits.
WAVELET_JOB = np.dtype(
    [
        ("bands", "i8", (4,)),  # Position (x, y) is at (x >> 1, y >> 1) of its sub-band.
        ("target", "i8"),
        *TILE_FIELDS,
        ("pitch", "i4"),
        ("band_pitches", "i4", (4,)),
        ("x", "i4"),  # The window's top left.
        ("y", "i4"),
        ("first_x", "i4"),  # The positions that exist, inclusive. Lines are mirrored here,
        ("last_x", "i4"),  # which the window does not feel unless the resolution ends too.
        ("first_y", "i4"),
        ("last_y", "i4"),
        ("present", "i4"),  # Bit b: sub-band b has samples.
        ("zero", "i4"),  # What a kernel reads, at a pitch of 0, for a sub-band that has none.
    ],
    align=True,
)
read_job = record_reader(WAVELET_JOB)
find_tile = tile_finder(read_job)

_MOST_STAGES = 2 * 32
_REACH = tuple(wavelet.steps for wavelet in WAVELETS)
_REVERSIBLE, _FIRST, _COUNT, _TILES, _HEIGHT, _SAMPLES = range(6)


def list_jobs(syntheses: Any, tiling: Tiling) -> tuple[Any, list[list[int]]]:
    """The jobs, and the stages in the order to run them.

    A stage is: whether it is reversible, its first job, its numbers of jobs and of tiles, a tile's
    height, and its number of samples.
    """
    jobs, stages = np.empty(len(syntheses), WAVELET_JOB), np.zeros((_MOST_STAGES, 6), np.int64)
    used = _fill_jobs(syntheses, jobs, stages, *tiling)
    return jobs, [stage for stage in stages[:used].tolist()[::-1] if stage[_COUNT]]


@portable
def _existing(start: int, stop: int, low: int, high: int, reach: int) -> tuple[int, int, int, int]:
    """Along one axis: the origin, the first and last positions, and a bit for each parity."""
    first, last = max(low, start - reach), min(high, stop + reach) - 1
    origin = first & -2
    return origin, first - origin, last - origin, 3 if last > first else 1 << (first & 1)


@portable
def _fill(job: Any, row: Any) -> None:
    reach = _REACH[row.reversible]
    x, job.first_x, job.last_x, across = _existing(row.x0, row.x1, row.left, row.right, reach)
    y, job.first_y, job.last_y, down = _existing(row.y0, row.y1, row.top, row.bottom, reach)
    job.x, job.y, job.width, job.height = row.x0 - x, row.y0 - y, row.x1 - row.x0, row.y1 - row.y0
    job.target, job.pitch, job.zero = row.target, row.pitch, 0
    job.present = across * (down & 1) | across * (down & 2) << 1
    for b in range(4):
        job.bands[b] = row.bands[b] + (y >> 1) * row.band_pitches[b] + (x >> 1)
        job.band_pitches[b] = row.band_pitches[b] * (job.present >> b & 1)


@host_function
def _fill_jobs(
    syntheses: Syntheses,
    jobs: Annotated[Any, WAVELET_JOB, 1],
    stages: Matrix,
    width: int,
    least: int,
    most: int,
    wanted: int,
) -> int:
    """Returns how many of the stages are used. Some of those may be empty."""
    used = first = 0
    for k in range(len(syntheses)):
        row = syntheses[k]
        s = 2 * row.level + row.reversible
        used = max(used, s + 1)
        stages[s, _COUNT] += 1
        stages[s, _TILES] += covering(row.x1 - row.x0, width) * (row.y1 - row.y0)
        stages[s, _SAMPLES] += (row.x1 - row.x0) * (row.y1 - row.y0)
    for s in range(used):
        stages[s, _REVERSIBLE], stages[s, _FIRST] = s & 1, first
        stages[s, _HEIGHT] = tile_height(stages[s, _TILES], least, most, wanted)
        first += stages[s, _COUNT]
        stages[s, _COUNT] = stages[s, _TILES] = 0
    for k in range(len(syntheses)):
        row = syntheses[k]
        s = 2 * row.level + row.reversible
        job = jobs[stages[s, _FIRST] + stages[s, _COUNT]]
        _fill(job, row)
        job.first_tile, job.across = stages[s, _TILES], covering(job.width, width)
        stages[s, _COUNT] += 1
        # Tiles start on even lines.
        stages[s, _TILES] += job.across * covering(job.height + (job.y & 1), stages[s, _HEIGHT])
    return used
