"""Turns the decoder's plan for an image into the stages of the forward transform.

The first stage has the three channels that a colour transform joins. The second has the first level
of all others, and each further stage has one level.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import int32, int64

from numbagpu.htj2k.tables import SYNTHESIS, Table, Tables
from numbagpu.htj2k.transform.tiling import TILE_FIELDS, tile_finder
from numbagpu.jit.portable import portable, record_reader

COLOUR_STAGE = 0
WORD_BYTES = 4

# One level of a tile-component. Positions count from an even one at or just before its first.
ANALYSIS_JOB = np.dtype(
    [
        ("bands", "i8", (4,)),  # Position (x, y) goes to (x >> 1, y >> 1) of its sub-band.
        ("channel_pitch", "i8"),  # The words from one colour's planes to the next one's.
        ("source", "i8"),  # The word of the first position, unless it is read from the pixels.
        *TILE_FIELDS,
        ("pitch", "i4"),
        ("band_pitches", "i4", (4,)),
        ("left", "i4"),  # The first position in the image, whose parity is that of its number.
        ("top", "i4"),
        ("channel", "i4"),  # The first one of the pixels to read, or -1.
        ("is_plain", "i4"),  # There are no levels, so the samples go straight to ``source``.
    ],
    align=True,
)
job_at = record_reader(ANALYSIS_JOB)
find_tile = tile_finder(job_at)


def list_stages(
    tables: Tables, channels: int, levels: int, tile: tuple[int, int]
) -> list[tuple[Table, int]]:
    """Each stage's jobs, and the number of tiles, of that height and width, that cover them."""
    rows = tables.syntheses if levels else _without_levels(tables.stores)
    jobs = np.zeros(len(rows), ANALYSIS_JOB)
    left, top, pitches = rows["left"], rows["top"], rows["band_pitches"]
    jobs["bands"] = rows["bands"] + (top >> 1)[:, None] * pitches + (left >> 1)[:, None]
    jobs["band_pitches"], jobs["source"], jobs["pitch"] = pitches, rows["target"], rows["pitch"]
    jobs["left"], jobs["width"] = left, rows["right"] - left
    jobs["top"], jobs["height"] = top, rows["bottom"] - top
    jobs["channel"], jobs["is_plain"] = -1, not levels
    jobs["across"] = -(-(jobs["width"] + (left & 1)) // tile[1])

    firsts = jobs[rows["level"] == 0].reshape(-1, channels)
    firsts["channel"] = np.arange(channels)
    joined = 3 if tables.stores["count"][0] == 3 else 0
    if joined:  # Their planes have the same sizes, and so the same layout.
        firsts["channel_pitch"][:, 0] = firsts["source"][:, 1] - firsts["source"][:, 0]
    stages = [firsts[:, : joined // 3].flatten(), firsts[:, joined:].flatten()]
    stages += [jobs[rows["level"] == level] for level in range(1, levels)]
    return [(stage, _number_tiles(stage, tile[0])) for stage in stages]


def _without_levels(stores: Table) -> Table:
    owners, slots = np.nonzero(np.arange(3) < stores["count"][:, None])
    rows = np.zeros(len(owners), SYNTHESIS)
    for side, corner in (("left", "x0"), ("top", "y0"), ("right", "x1"), ("bottom", "y1")):
        rows[side] = stores[corner][owners]
    rows["target"], rows["pitch"] = (
        stores["sources"][owners, slots],
        stores["pitches"][owners, slots],
    )
    return rows


def _number_tiles(jobs: Table, height: int) -> int:
    counts = jobs["across"].astype(np.int64) * -(-(jobs["height"] + (jobs["top"] & 1)) // height)
    jobs["first_tile"] = counts.cumsum() - counts
    return int(counts.sum())


@portable
def locate_input(job: Any, source: Any, arena: int) -> Any:
    """The first position's address, the strides of lines, columns and channels, and a ``form``."""
    if job.channel < 0:
        form = int32(WORD_BYTES), int32(0), int32(0)
        return arena + 4 * job.source, 4 * int64(job.pitch), WORD_BYTES, 0, form
    address = source.address + job.top * source.line_stride + job.left * source.stride
    address += job.channel * source.channel_stride
    form = int32(source.size), int32(source.bias), int32(source.bits)
    return address, source.line_stride, source.stride, source.channel_stride, form


@portable
def bounds_of(start: int, length: int) -> Any:
    """The first and the last position along one axis."""
    return int32(start & 1), int32((start & 1) + length - 1)
