"""Decodes a Part 1 block on the host."""

from __future__ import annotations

from numba import int64

from numbagpu.htj2k.blockcoder.part1.coefficients import store_column
from numbagpu.htj2k.blockcoder.part1.contexts import (
    CONTEXTS,
    NEIGHBOURS,
    STATES,
)
from numbagpu.htj2k.blockcoder.part1.groups import GROUP_BYTES
from numbagpu.htj2k.blockcoder.part1.passes import decode_passes
from numbagpu.htj2k.tables import MOST_PART1_PLANES, Block
from numbagpu.jit.host import compiled_on_demand
from numbagpu.jit.intrinsics.words import i32
from numbagpu.jit.portable import items_at

# A block of 4 by 1024 samples has the most groups: 256, and with its border 516.
SCRATCH_BYTES = 4 * CONTEXTS + GROUP_BYTES * 517 + 8 * 256 * MOST_PART1_PLANES


@compiled_on_demand
def decode_block(block: Block, payload: int, target: int, scratch: int) -> int:
    model = STATES, NEIGHBOURS, items_at(scratch, CONTEXTS, i32), 0, 1, payload
    own = scratch + 4 * CONTEXTS
    status = decode_passes(block, model, own)
    for stripe in range(block.height + 3 >> 2):
        for x in range(int64(block.width)):
            store_column(block, own, target, stripe, x)
    return status
