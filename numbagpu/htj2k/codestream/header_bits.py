"""The bits of a packet header, and the codes made of them."""

from __future__ import annotations

from typing import Any

from numba import int32, int64, uint8, uint32, uint64

from numbagpu.htj2k.codestream.state import Damaged, compiled
from numbagpu.jit.portable import bit_length, items_at, portable

_WINDOW = 16  # How many bits are examined at once for a run.
_LOOK_AHEAD = 16  # More bytes than the reader ever holds unread.


@portable
def header_byte(state: Any, position: int) -> Any:
    """Zero outside the header, so that the reader may look ahead."""
    if state.header_start <= position < state.header_length:
        return int64(items_at(state.header, state.header_length, uint8)[uint64(position)])
    return 0


@compiled
def _fill(state: Any, wanted: int) -> None:
    position, bits, count = state.header_position, state.bits, state.bit_count
    if position > state.header_length + _LOOK_AHEAD:
        raise Damaged("a packet's header is truncated, or overruns its tile-part")
    last = header_byte(state, position - 1)
    if count < 32 and last != 0xFF and position + 4 <= state.header_length:
        data = items_at(state.header, state.header_length, uint8)
        word = 0
        for index in range(4):
            word = word << 8 | int64(data[uint64(position + index)])
        if not word & ((word & 0x7F7F7F7F) + 0x01010101) & 0x80808080:  # No byte is FF.
            bits, count, position = bits << 32 | word, count + 32, position + 4
    while count < wanted:
        width = 7 if last == 0xFF else 8
        last = header_byte(state, position)
        bits = bits << width | last & ((1 << width) - 1)
        count += width
        position += 1
    state.header_position, state.bits, state.bit_count = position, bits, count


@compiled
def end_header(state: Any) -> None:
    """Gives back the bytes that were only looked at."""
    position, count = state.header_position, state.bit_count
    while True:
        count -= 7 if header_byte(state, position - 2) == 0xFF else 8
        if count < 0:
            break
        position -= 1
    if header_byte(state, position - 1) == 0xFF:
        position += 1
    if position > state.header_length:
        raise Damaged("a packet's header is truncated, or overruns its tile-part")
    state.header_position = position


@portable
def _peek(state: Any, count: int) -> Any:
    if state.bit_count < count:
        _fill(state, count)
    return state.bits >> (state.bit_count - count) & ((1 << count) - 1)


@portable
def take(state: Any, count: int) -> Any:
    """At most 56 bits."""
    value = _peek(state, count)
    state.bit_count -= count
    return value


@portable
def read_pass_count(state: Any) -> Any:
    code = _peek(state, 16)
    if code < 0x8000:
        size, count = 1, 1
    elif code < 0xC000:
        size, count = 2, 2
    elif code < 0xF000:
        size, count = 4, 3 + (code >> 12 & 3)
    elif code < 0xFF80:
        size, count = 9, 6 + (code >> 7 & 31)
    else:
        size, count = 16, 37 + (code & 127)
    state.bit_count -= size
    return count


@portable
def read_ones(state: Any) -> Any:
    """The number of ones before a zero; 32 stands for any more."""
    ones = 32 - int64(bit_length(uint32(_peek(state, 32) ^ 0xFFFFFFFF)))
    state.bit_count -= min(ones + 1, 32)
    return ones


@portable
def nodes_at_height(share: Any, height: int) -> tuple[int, int]:
    """How many a tag tree has across, and in all."""
    across = ((share.across - 1) >> height) + 1
    return across, across * (((share.down - 1) >> height) + 1)


@portable
def read_tag(state: Any, share: Any, tree: int, i: int, j: int, threshold: int) -> Any:
    """A leaf's value in one of a share's two tag trees, or anything above ``threshold``.

    A node is twice its lower bound, plus one once that is exact. The walk starts from the nearest
    ancestor that takes no more bits, which is seldom far, and not from the root.
    """
    nodes = items_at(share.trees + 4 * tree * share.node_count, share.node_count, int32)
    bound = height = start = 0
    while start < share.node_count:
        across, size = nodes_at_height(share, height)
        node = int64(nodes[start + (j >> height) * across + (i >> height)])
        if node & 1 or node >> 1 > threshold:
            bound = node >> 1
            break
        start += size
        height += 1
    while height and bound <= threshold:
        height -= 1
        across, size = nodes_at_height(share, height)
        start -= size
        place = start + (j >> height) * across + (i >> height)
        bound = max(bound, int64(nodes[place]) >> 1)
        exact = False
        while not exact and bound <= threshold:
            zeros = _WINDOW - int64(bit_length(uint32(_peek(state, _WINDOW))))
            zeros = min(zeros, threshold + 1 - bound)
            bound += zeros
            exact = (zeros < _WINDOW) & (bound <= threshold)
            state.bit_count -= zeros + exact
        nodes[place] = 2 * bound + exact
    return bound
