"""Decodes Part 1 blocks on the GPU.

A thread takes all the passes of a block. Then a warp puts the block's coefficients together, with
a lane for each column of a stripe.
"""

from __future__ import annotations

from collections.abc import Callable

from numbagpu.htj2k.blockcoder.kernels import THREADS, WARPS, clear
from numbagpu.htj2k.blockcoder.part1.coefficients import store_column
from numbagpu.htj2k.blockcoder.part1.contexts import (
    CONTEXTS,
    NEIGHBOUR_BYTES,
    NEIGHBOURS,
    STATE_WORDS,
    STATES,
)
from numbagpu.htj2k.blockcoder.part1.passes import decode_passes
from numbagpu.htj2k.blockcoder.status import OK
from numbagpu.htj2k.tables import BLOCK
from numbagpu.jit.intrinsics.indexing import WARP, block_index, thread_index
from numbagpu.jit.intrinsics.words import i32, u32
from numbagpu.jit.language import cuda, types
from numbagpu.jit.portable import items_at, record_reader

_block_at = record_reader(BLOCK)
_ALL_CONTEXTS = CONTEXTS * THREADS


def passes() -> Callable[..., None]:
    def part1_passes(
        blocks: int, order: int, firsts: int, warps: int, payload: int, scratch: int, statuses: int
    ) -> None:
        """Each warp takes the rows in ``order`` from its entry of ``firsts`` up to the next."""
        states = cuda.shared.array(STATE_WORDS, i32)
        neighbours = cuda.shared.array(NEIGHBOUR_BYTES, types.uint8)
        contexts = cuda.shared.array(_ALL_CONTEXTS, i32)  # Each lane keeps to its own bank.
        for k in range(thread_index(), STATE_WORDS, THREADS):
            states[k] = STATES[k]
        for k in range(thread_index(), NEIGHBOUR_BYTES, THREADS):
            neighbours[k] = NEIGHBOURS[k]
        cuda.syncthreads()
        warp, bounds = block_index() * WARPS + (thread_index() >> 5), items_at(firsts, 0, i32)
        if warp >= warps:
            return
        rank = bounds[warp] + (thread_index() & WARP - 1)
        if rank >= bounds[warp + 1]:
            return
        row = items_at(order, 0, i32)[rank]
        block = _block_at(blocks, row)
        model = states, neighbours, contexts, i32(thread_index()), THREADS, payload
        status = decode_passes(block, model, scratch + 4 * block.quads)
        items_at(statuses, 0, types.uint8)[row] = status

    return part1_passes


def coefficients() -> Callable[..., None]:
    def part1_coefficients(
        blocks: int, count: int, scratch: int, arena: int, statuses: int
    ) -> None:
        """It also writes the empty blocks, so that Part 1 streams need no HT kernel."""
        lane, row = i32(thread_index() & WARP - 1), block_index() * WARPS + (thread_index() >> 5)
        if row >= count:
            return
        block = _block_at(blocks, row)
        target, width = arena + 4 * block.target, u32(block.width)
        if block.part1_passes:
            for column in range(lane, width * (block.height + 3 >> 2), WARP):
                stripe = types.int64(u32(column) // width)
                own = scratch + 4 * block.quads
                store_column(block, own, target, stripe, column - stripe * types.int64(width))
        elif not block.passes:
            clear(target, 4 * block.pitch, block.width, block.height, lane)
            if lane == 0:
                items_at(statuses, count, types.uint8)[row] = OK

    return part1_coefficients
