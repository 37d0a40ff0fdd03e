"""What packets add to each code-block: its passes, and the lengths and places of their bytes."""

from __future__ import annotations

from typing import Annotated, Any

import numpy as np
from numba import int64, uint32

from numbagpu.htj2k.codestream.header_bits import take
from numbagpu.htj2k.codestream.state import SCRATCH, Damaged, State, integers, reserve
from numbagpu.htj2k.styles import BYPASS, MIXED, RESTART, segment_of
from numbagpu.htj2k.tables import MOST_PART1_PLANES
from numbagpu.jit.host import compiled_on_demand
from numbagpu.jit.intrinsics.words import bit_length
from numbagpu.jit.portable import portable, row_reader, subroutine

# The place of some bytes is their layer, shifted by LAYER_SHIFT, plus their offset in that packet's
# body, whose position is unknown until the header ends.
LAYER_SHIFT = 44
CODED = np.dtype(
    [
        ("cleanup", "i8"),
        # The two pieces of an HT refinement segment; or a Part 1 block's first and last LINK.
        ("head", "i8"),
        ("tail", "i8"),
        ("cleanup_length", "i4"),  # Only an HT block has one.
        ("head_length", "i4"),
        ("tail_length", "i4"),
        ("passes", "i4"),
        ("last_set", "i4"),  # The last with a cleanup segment, to which the above belong.
        ("length_bits", "u1"),
        ("missing_planes", "u1"),
        ("links", "u2"),
    ]
)
Coded = Annotated[Any, CODED]
# What becomes a PIECE, in a list through scratch.
LINK = integers("place length segment next")

coded_at, link_at = row_reader(CODED), row_reader(LINK)
_LINK_BYTES = LINK.itemsize
_LONGEST_SEGMENT = 65535
_LONGEST_PIECE = 1 << 20  # A decision takes at most 15 bits, so no block needs half of this.
_MOST_PART1_PASSES = 3 * MOST_PART1_PLANES - 2


@portable
def _log2(value: int) -> Any:
    return int64(bit_length(uint32(value))) - 1


@portable
def _add_bytes(state: Any, length: int, most: int) -> Any:
    """The place of the body's next ``length`` bytes."""
    if length > most:
        raise Damaged("a block's segment is longer than any can be")
    state.body_length += length
    return state.layer << LAYER_SHIFT | state.body_length - length


@portable
def read_ht_lengths(state: Any, block: Any, passes: int) -> None:
    if passes == 1 and not block.passes:  # By far the commonest case.
        block.passes, length = 1, take(state, int64(block.length_bits))
        block.cleanup, block.cleanup_length = _add_bytes(state, length, _LONGEST_SEGMENT), length
        return
    first = int64(block.passes)
    block.passes = stop = first + passes
    if not block.cleanup_length:
        # Until the first cleanup segment, one field covers all passes up to the last cleanup.
        last_set = (stop - 1) // 3
        covered = 3 * last_set + 1 - first
        extra_bits = _log2(covered) if covered > 0 else 0
        length = take(state, block.length_bits + extra_bits)
        if covered <= 0 or not length:
            if length or take(state, _log2(passes) - extra_bits):
                raise Damaged("a block's placeholder passes have bytes")
            return
        block.cleanup = _add_bytes(state, length, _LONGEST_SEGMENT)
        block.cleanup_length, block.last_set = length, last_set
        first += covered
    if first < stop:
        _read_later_lengths(state, block, first, stop)


@subroutine
def _read_later_lengths(state: Any, block: Any, first: int, stop: int) -> None:
    while first < stop:
        is_cleanup = first % 3 == 0
        count = 2 if first % 3 == 1 and first + 1 < stop else 1
        length = take(state, block.length_bits + count - 1)
        if length:
            place = _add_bytes(state, length, _LONGEST_SEGMENT)
            if is_cleanup:
                block.cleanup, block.cleanup_length, block.last_set = place, length, first // 3
                block.head_length = block.tail_length = 0
            elif first // 3 != block.last_set:
                raise Damaged("a block has refinement bytes in a set with no cleanup segment")
            elif block.head_length:
                block.tail, block.tail_length = place, length
            else:
                block.head, block.head_length = place, length
        first += count


@compiled_on_demand
def read_part1_lengths(state: State, block: Coded, passes: int, style: int) -> None:
    """For a Part 1 block, or one of a mixed stream that has not shown itself to be HT."""
    first = int64(block.passes)
    block.passes = stop = first + passes
    if style & MIXED and not block.links:
        _read_undecided(state, block, first, stop)
        return
    if stop > _MOST_PART1_PASSES:
        raise Damaged("a block has more passes than any can have")
    while first < stop:
        segment = segment_of(first, style)
        end = first + 1 if style & (BYPASS | RESTART) else stop
        while end < stop and segment_of(end, style) == segment:
            end += 1
        _add_link(state, block, take(state, block.length_bits + _log2(end - first)), segment)
        first = end


@subroutine
def _read_undecided(state: Any, block: Any, first: int, stop: int) -> None:
    """The first length that is not zero tells the two coders apart (ITU-T T.814, B.3)."""
    last_set = (stop - 1) // 3
    covered, width, length = 3 * last_set + 1 - first, 0, 0
    if covered > 0:
        width = block.length_bits + _log2(covered)
        length = take(state, width)
        if block.length_bits > 3 and 2 <= length < 1 << (width - 1):
            block.cleanup = _add_bytes(state, length, _LONGEST_SEGMENT)
            block.cleanup_length, block.last_set = length, last_set
            _read_later_lengths(state, block, first + covered, stop)
            return
    more = block.length_bits + _log2(stop - first) - width
    _add_link(state, block, length << more | take(state, more), 0)


@subroutine
def _add_link(state: Any, block: Any, length: int, segment: int) -> None:
    if not length:
        return
    address = reserve(state, SCRATCH, _LINK_BYTES)
    link = link_at(address, 1, 0)
    link.place, link.length, link.segment = (
        _add_bytes(state, length, _LONGEST_PIECE),
        length,
        segment,
    )
    if block.links:
        link_at(block.tail, 1, 0).next = address
    else:
        block.head = address
    block.tail = address
    block.links += 1
