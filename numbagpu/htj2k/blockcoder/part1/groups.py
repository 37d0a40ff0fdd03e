"""How a Part 1 block's state lies in scratch: as bit masks, for groups of 4 rows by 8 columns.

A mask has the sample in row r and column c at bit 6c + r, so its bits are in the order of the scan
and one step finds the next sample that a pass visits. The two spare bits of a column leave room for
the rows above and below, which a neighbourhood needs.

The scratch has a GROUP for each group, with a border of empty ones, and then for each bit-plane a
mask of each group's magnitude bits. Keeping the magnitudes out of the serial passes spares those a
read and a write of the arena for every decision.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import int64

from numbagpu.jit.portable import portable, row_reader

# The first two are shifted by SHIFT, and hold the rows above and below too.
GROUP = np.dtype(
    [(name, "i8") for name in ("significant", "negative", "visited", "refined")], align=True
)
SHIFT = 7  # One column and one row.
FIRST_ROW = 0x041041041041
GROUP_BYTES = GROUP.itemsize

group_at = row_reader(GROUP)


@portable
def shape_of(block: Any) -> tuple[int, int]:
    """The number of stripes, and of groups in each."""
    return int64(block.height) + 3 >> 2, int64(block.width) + 7 >> 3


@portable
def plane_count(block: Any) -> int:
    return (int64(block.part1_passes) + 4) // 3


@portable
def group_index(stripe: int, column: int, across: int) -> int:
    """One empty group is the right border of a stripe, and the left border of the next."""
    return (stripe + 1) * (across + 1) + column


@portable
def group_count(stripes: int, across: int) -> int:
    return (stripes + 2) * (across + 1)


@portable
def scratch_words(block: Any) -> int:
    """In the 32-bit words that scratch is counted in, with room to align it."""
    stripes, across = shape_of(block)
    nbytes = GROUP_BYTES * (group_count(stripes, across) + 1)
    return (nbytes + 8 * stripes * across * plane_count(block)) >> 2


@portable
def addresses_of(block: Any, scratch: int) -> tuple[int, int]:
    """Where the groups and the bit-planes start, in the block's own scratch."""
    stripes, across = shape_of(block)
    groups = scratch + GROUP_BYTES - 1 & -GROUP_BYTES
    return groups, groups + GROUP_BYTES * group_count(stripes, across)
