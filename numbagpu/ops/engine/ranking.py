"""A block's stable counting sort of one tile by one digit, which is each pass of a radix sort."""

from __future__ import annotations

from collections.abc import Sequence

from numbagpu.jit.intrinsics.indexing import WARP
from numbagpu.jit.symbolic import (
    Item,
    SharedArray,
    ballot,
    constant,
    count_lanes,
    only_if,
    opaque,
    select,
    shuffle_up,
    syncthreads,
    syncwarp,
    thread_index,
)
from numbagpu.ops.engine.loops import THREAD_BITS, THREADS

DIGIT_BITS, DIGITS = THREAD_BITS, THREADS  # Each thread also looks after one digit's count.
_WARPS = THREADS // WARP


def held_places(items: int) -> list[Item]:
    """Those of a thread's items in the tile. Each warp has one stretch, and reads it coalesced."""
    thread = thread_index()
    first = thread // WARP * (WARP * items) + thread % WARP
    return [first + k * WARP for k in range(items)]


def ranked(digits: Sequence[Item]) -> tuple[list[Item], Item]:
    """The new places of the items at ``held_places``, and where the thread's own digit ends.

    It has barriers, but a caller that repeats it needs another in between.
    """
    thread, counts = thread_index(), SharedArray("uint32", _WARPS * DIGITS)
    lane, own = thread % WARP, thread // WARP * DIGITS
    for k in range(0, DIGITS, WARP):
        counts[own + lane + k] = thread.like(0)
    # NVVM would test a known bit in three instructions, where the assembler needs less than one.
    bits = [opaque(constant(1 << k, "int64")).to("uint32") for k in range(DIGIT_BITS)]
    lower, higher, ranks = (1 << lane) - 1, -2 << lane, []
    for digit in digits:
        peers = _peers(digit, bits)
        syncwarp()
        ranks.append(counts[own + digit] + count_lanes(peers & lower))
        syncwarp()
        with only_if(peers & higher == 0):
            counts[own + digit] = ranks[-1] + 1
    syncthreads()

    # Each warp's count of a digit becomes the place of its first item with that digit.
    column = [counts[thread + warp * DIGITS] for warp in range(_WARPS)]
    start = end = _running_total(sum(column[1:], column[0]))
    for warp in reversed(range(_WARPS)):
        counts[thread + warp * DIGITS] = start = start - column[warp]
    syncthreads()
    return [counts[own + digit] + rank for digit, rank in zip(digits, ranks, strict=True)], end


def _peers(digit: Item, bits: Sequence[Item]) -> Item:
    """The lanes that have the same digit. The GPU's own ``match`` takes a turn for each value."""
    peers = digit.like(-1)
    for bit in bits:
        is_set = digit & bit != 0
        lanes = ballot(is_set)
        peers &= select(is_set, lanes, ~lanes)
    return peers


def _running_total(count: Item) -> Item:
    """The sum over this thread and those before it."""
    thread, totals = thread_index(), SharedArray("uint32", _WARPS)
    lane, warp = thread % WARP, thread // WARP
    for bit in range(WARP.bit_length() - 1):
        count += select(lane >= 1 << bit, shuffle_up(count, 1 << bit), 0)
    with only_if(lane == WARP - 1):
        totals[warp] = count
    syncthreads()
    for earlier in range(_WARPS - 1):
        count += select(warp > earlier, totals[warp.like(earlier)], 0)
    return count
