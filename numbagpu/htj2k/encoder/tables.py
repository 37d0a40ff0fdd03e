"""The flat tables that the encoder's stages work from, on either processor.

Coefficients lie in an arena, laid out as the decoder would lay it out. Images of one kind share
their tables of jobs, whose words count from the start of each image's own stretch of the arena.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from numbagpu.htj2k.codestream.state import integers
from numbagpu.htj2k.tables import Table
from numbagpu.jit.portable import portable, record_reader

MOST_PLANES = 30  # So that a sample's MagSgn bits fit an int32. It is also OpenJPEG's limit.

# An image's pixels. Adding ``bias`` to a sample, modulo its ``size`` in bytes, makes it unsigned.
SOURCE = integers("address line_stride stride channel_stride size bias bits", align=True)

# An image's part in one stage, whose tiles or blocks are numbered through all the images. Its
# ``count`` jobs start ``jobs`` bytes into ``Work.jobs``.
SHARE = integers("first jobs count arena", align=True)

# A block to code. Its magnitudes are float32 times ``scale``, or if that is 0, int32 >> ``shift``.
BLOCK_JOB = np.dtype(
    [
        ("source", "i8"),  # The word of its top left sample.
        ("refinement", "i8"),  # With a ``shift``: where in the output its SigProp segment goes.
        ("pitch", "i4"),
        ("scale", "f4"),
        ("width", "u2"),
        ("height", "u2"),
        ("planes", "u1"),  # Its magnitudes are below 2^planes, so P is one less.
        ("shift", "u1"),  # 1 if coefficients of 1 and -1 are left to a SigProp pass.
        ("is_causal", "u1"),
    ],
    align=True,
)

# A coded block. Its segments' positions count from the start of the output.
SEGMENTS = np.dtype(
    [
        ("cleanup", "i8"),
        ("refinement", "i8"),
        ("cleanup_length", "i4"),  # 0 for a block of zeros, or TOO_MANY_PLANES.
        ("refinement_length", "i4"),
        ("skipped_planes", "i4"),
        ("passes", "i4"),
    ],
    align=True,
)
TOO_MANY_PLANES = -1

# The int64 that stages report in: the blocks taken, the output's bytes taken, and then for each
# image whether it has a sample beyond its bits.
BLOCKS_TAKEN, BYTES_TAKEN, FIRST_FLAG = range(3)

source_at, share_at = record_reader(SOURCE), record_reader(SHARE)
block_job_at, segments_at = record_reader(BLOCK_JOB), record_reader(SEGMENTS)


class Work(NamedTuple):
    """One part of a batch. The last stage codes blocks, and any others are the wavelet's."""

    jobs: Table  # Bytes.
    shares: Table  # For each stage and image.
    totals: list[int]  # The tiles or blocks of each stage.
    sources: Table
    is_reversible: bool
    arena_words: int
    output_bytes: int  # At most.
    refinement_bytes: int  # The start of the output, which is set aside for SigProp segments.

    def new_counters(self) -> Table:
        counters = np.zeros(FIRST_FLAG + len(self.sources), np.int64)
        counters[BYTES_TAKEN] = self.refinement_bytes
        return counters


class Coded(NamedTuple):
    segments: Table
    counters: Table
    output: int  # Its address on the host.


@portable
def find_image(shares: int, count: int, number: int) -> int:
    """Which of ``count`` images has a stage's tile or block."""
    image = 0
    while count > 1:
        half = count >> 1
        if share_at(shares, image + half).first <= number:
            image += half
        count -= half
    return image
