"""Reads one packet: the bits of its header, the blocks that it adds to, and their segments."""

from __future__ import annotations

from typing import Any

from numba import int32, int64, uint8, uint32, uint64

from numbagpu.htj2k.codestream.contributions import CODED, LAYER_SHIFT, coded_at
from numbagpu.htj2k.codestream.markers import EPH, SOP
from numbagpu.htj2k.codestream.state import (
    PRECINCT_BAND,
    SCRATCH,
    Damaged,
    band_at,
    count_steps,
    number,
    part_at,
    precinct_band_at,
    reserve,
    resolution_at,
    zeroed,
)
from numbagpu.jit.intrinsics.words import bit_length
from numbagpu.jit.portable import items_at, portable, subroutine

_CODED_BYTES, _PRECINCT_BAND_BYTES = CODED.itemsize, PRECINCT_BAND.itemsize
_INCLUSION, _MISSING_PLANES = 0, 1
_MOST_MISSING_PLANES = 74
_LONGEST_SEGMENT = 65535
_WINDOW = 16  # How many bits are examined at once for a run.
_LOOK_AHEAD = 16  # More bytes than the reader ever holds unread.


@portable
def header_byte(state: Any, position: int) -> Any:
    """Zero outside the header, so that the reader may look ahead."""
    if state.header_start <= position < state.header_length:
        return int64(items_at(state.header, state.header_length, uint8)[uint64(position)])
    return 0


@portable
def _fill(state: Any, wanted: int) -> None:
    """As a call, it would make parsing 5% slower."""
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


@subroutine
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
def nodes_at_height(grid: Any, height: int) -> tuple[int, int]:
    """How many a tag tree has across, and in all."""
    across = ((grid.across - 1) >> height) + 1
    return across, across * (((grid.down - 1) >> height) + 1)


@portable
def read_tag(state: Any, grid: Any, tree: int, i: int, j: int, threshold: int) -> Any:
    """A leaf's value in one of a precinct band's two tag trees, or anything above ``threshold``.

    A node is twice its lower bound, plus one once that is exact. The walk starts from the nearest
    ancestor that takes no more bits, which is seldom far, and not from the root.
    """
    nodes = items_at(grid.trees + 4 * tree * grid.node_count, grid.node_count, int32)
    bound = height = start = 0
    while start < grid.node_count:
        across, size = nodes_at_height(grid, height)
        node = int64(nodes[start + (j >> height) * across + (i >> height)])
        if node & 1 or node >> 1 > threshold:
            bound = node >> 1
            break
        start += size
        height += 1
    while height and bound <= threshold:
        height -= 1
        across, size = nodes_at_height(grid, height)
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


@subroutine
def open_precinct(state: Any, precinct: Any) -> None:
    """Makes its blocks and tag trees, which is put off until they are used."""
    resolution = resolution_at(state.resolutions, state.resolution_count, precinct.resolution)
    precinct.bodies = reserve(state, SCRATCH, 8 * state.layers)
    precinct.bands = reserve(state, SCRATCH, resolution.band_count * _PRECINCT_BAND_BYTES)
    x, y = resolution.blocks_x, resolution.blocks_y
    for index in range(resolution.band_count):
        band = band_at(resolution.bands, resolution.band_count, index)
        grid = precinct_band_at(precinct.bands, resolution.band_count, index)
        grid.i0, grid.j0 = (max(precinct.column << x, band.i0), max(precinct.row << y, band.j0))
        grid.across = min((precinct.column + 1) << x, band.i1) - grid.i0
        grid.down = min((precinct.row + 1) << y, band.j1) - grid.j0
        if grid.across <= 0 or grid.down <= 0:
            grid.across = grid.down = 0
            continue
        grid.node_count = 0
        for height in range(int64(bit_length(uint32((grid.across - 1) | (grid.down - 1)))) + 1):
            grid.node_count += nodes_at_height(grid, height)[1]
        size = grid.across * grid.down * _CODED_BYTES
        grid.blocks = zeroed(state, size + 8 * grid.node_count)
        grid.trees = grid.blocks + size


@subroutine
def read_packet(state: Any, precinct: Any) -> bool:
    """Reads the precinct's next layer. Returns false if the tile has no more packets."""
    resolution = resolution_at(state.resolutions, state.resolution_count, precinct.resolution)
    state.component, state.resolution = resolution.component, resolution.number
    state.layer = precinct.next_layer
    if not _begin_packet(state):
        return False
    if take(state, 1):
        if not precinct.bands:
            open_precinct(state, precinct)
        for index in range(resolution.band_count):
            _read_precinct_band(
                state, precinct_band_at(precinct.bands, resolution.band_count, index)
            )
    _end_packet_header(state)
    if precinct.bands:
        items_at(precinct.bodies, state.layers, int64)[state.layer] = state.position
    state.position += state.body_length
    if state.position > state.part_end:
        if part_at(state.parts, state.part_count, state.part).is_cut:
            raise Damaged("the stream is truncated: it ends inside a packet's body")
        raise Damaged("a packet's body overruns its tile-part")
    precinct.next_layer += 1
    state.packets_needed -= precinct.is_needed
    return True


@portable
def _begin_packet(state: Any) -> bool:
    while state.position == state.part_end:
        following = part_at(state.parts, state.part_count, state.part).next
        if following < 0:
            break
        part = part_at(state.parts, state.part_count, following)
        state.part, state.position, state.part_end = following, part.body, part.end
    state.at = state.position
    if state.is_packed:
        if state.header_position == state.header_length:
            return False
    elif state.position == state.part_end:
        return False
    if state.position + 2 <= state.part_end and number(state, state.position, 2) == SOP:
        if state.position + 6 > state.part_end or number(state, state.position + 2, 2) != 4:
            raise Damaged("an SOP marker is truncated or damaged")
        state.position += 6
    if not state.is_packed:
        state.header, state.header_length = state.data, state.part_end
        state.header_position = state.position
    state.header_start = state.header_position
    state.bit_count = state.body_length = 0
    return True


@portable
def _end_packet_header(state: Any) -> None:
    end_header(state)
    if state.has_eph:
        position = state.header_position
        if header_byte(state, position) << 8 | header_byte(state, position + 1) != EPH:
            raise Damaged("a packet's header is truncated or damaged: no EPH marker ends it")
        state.header_position += 2
    if not state.is_packed:
        state.position = state.header_position


@subroutine
def _read_precinct_band(state: Any, grid: Any) -> None:
    count, layer = grid.across * grid.down, state.layer
    count_steps(state, count)
    for j in range(grid.down):
        for i in range(grid.across):
            block = coded_at(grid.blocks, count, j * grid.across + i)
            if block.passes:
                if not take(state, 1):
                    continue
            else:
                if read_tag(state, grid, _INCLUSION, i, j, layer) > layer:
                    continue
                missing = read_tag(state, grid, _MISSING_PLANES, i, j, _MOST_MISSING_PLANES)
                if missing > _MOST_MISSING_PLANES:
                    end_header(state)  # Truncation looks the same, and is the better message.
                    raise Damaged("a block has more missing bit-planes than any can have")
                block.missing_planes, block.length_bits = missing, 3
            passes = read_pass_count(state)
            block.length_bits += read_ones(state)
            if block.length_bits > 32:
                raise Damaged("a block's length field is wider than 32 bits")
            _read_lengths(state, block, passes)


@portable
def _log2(value: int) -> Any:
    return int64(bit_length(uint32(value))) - 1


@portable
def _add_segment(state: Any, length: int) -> Any:
    """The place of the body's next ``length`` bytes."""
    if length > _LONGEST_SEGMENT:
        raise Damaged("a block's segment is longer than any can be")
    state.body_length += length
    return state.layer << LAYER_SHIFT | state.body_length - length


@portable
def _read_lengths(state: Any, block: Any, passes: int) -> None:
    if passes == 1 and not block.passes:  # By far the commonest case.
        block.passes, length = 1, take(state, int64(block.length_bits))
        block.cleanup, block.cleanup_length = _add_segment(state, length), length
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
        block.cleanup = _add_segment(state, length)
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
            place = _add_segment(state, length)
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
