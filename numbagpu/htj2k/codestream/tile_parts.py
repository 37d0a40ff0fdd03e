"""Finds every tile's parts, and gathers a tile's parameters and packed packet headers."""

from __future__ import annotations

from typing import Any

from numba import int64, uint8

from numbagpu.htj2k.codestream.markers import (
    EOC,
    PPM,
    PPT,
    SOD,
    SOP,
    SOT,
    SOT_BYTES,
    TILE_RANK,
    read_segments,
    segment_end,
)
from numbagpu.htj2k.codestream.state import (
    PART,
    SCRATCH,
    STYLE,
    TILE,
    Damaged,
    State,
    Tile,
    buffer,
    byte,
    check_again,
    copy_bytes,
    count_steps,
    indexed_tile_at,
    number,
    part_at,
    reserve,
    tile_at,
    zeroed,
)
from numbagpu.jit.host import compiled_on_demand
from numbagpu.jit.portable import items_at, subroutine

_PART_BYTES, _STYLE_BYTES, _TILE_BYTES = PART.itemsize, STYLE.itemsize, TILE.itemsize


@subroutine
def find_parts(state: Any, image: Any) -> None:
    """Stops quietly where the stream does: that is an error only if more of it is needed."""
    state.tiles = zeroed(state, image.tiles * _TILE_BYTES)
    state.parts, state.part_count = reserve(state, SCRATCH, 0), 0
    position = image.header_end
    while position + SOT_BYTES <= state.length and number(state, position, 2) == SOT:
        state.at, state.tile = position, number(state, position + 4, 2)
        if state.tile >= state.tile_count:
            raise Damaged("an SOT marker names a tile beyond the image's {tile_count}")
        end = _add_part(state, tile_at(state.tiles, state.tile_count, state.tile), position)
        if end < 0:
            break
        position = end
    state.tile = -1
    state.parts_end = position
    state.has_end_marker = position + 2 <= state.length and number(state, position, 2) == EOC
    state.packed = state.packet_starts = 0
    if state.has_packed:
        share_out_packed(state, image.header_end)


@compiled_on_demand
def look_up_parts(state: State, tile: Tile) -> None:
    """As ``find_parts``, for the state's tile alone, at the places that the image's index gives."""
    entry = indexed_tile_at(state.index, state.tile_count, state.tile)
    state.parts, state.part_count = reserve(state, SCRATCH, 0), 0
    # The index may have missed a part, so only the tile's own count can show that it is whole.
    state.has_end_marker = state.packed = 0
    state.packet_starts, state.packet_count = entry.packet_starts, entry.packet_count
    for index in range(entry.part_count):
        position = items_at(entry.part_starts, entry.part_count, int64)[index]
        if (
            position + SOT_BYTES > state.length
            or number(state, position, 2) != SOT
            or number(state, position + 4, 2) != state.tile
        ):
            raise Damaged("a tile-part is not where the index has it")
        _add_part(state, tile, position)


@subroutine
def _add_part(state: Any, tile: Any, position: int) -> Any:
    """Returns where the part ends, or -1 if the stream ends in its header."""
    size = number(state, position + 6, 4)
    if number(state, position + 2, 2) != 10 or 0 < size < SOT_BYTES:
        raise Damaged("an SOT marker has an impossible length")
    state.value = byte(state, position + 10)
    if state.value != tile.part_count:
        raise Damaged("tile-part {value} is out of turn")
    end = position + size if size else _find_end_marker(state, position + SOT_BYTES)
    is_cut, end = end > state.length, min(end, state.length)
    body = _find_body(state, position + SOT_BYTES, end)
    if body > end:
        if is_cut:
            return -1
        if size != SOT_BYTES:  # Some encoders write an empty part with no SOD.
            raise Damaged("a tile-part ends in its header")
        body = end
    part = part_at(reserve(state, SCRATCH, _PART_BYTES), 1, 0)
    part.header, part.body, part.end = position + SOT_BYTES, body, end
    part.is_cut, part.next = is_cut, -1
    if tile.part_count:
        part_at(state.parts, state.part_count, tile.last_part).next = state.part_count
    else:
        tile.first_part = state.part_count
    tile.last_part = state.part_count
    tile.part_count += 1
    tile.declared_parts = max(tile.declared_parts, byte(state, position + 11))
    state.part_count += 1
    return end


@subroutine
def _find_end_marker(state: Any, start: int) -> Any:
    """The last EOC, as padding may follow it; past the end if there is none."""
    for position in range(state.length - 2, start - 1, -1):
        # In packets, only the counter of an SOP marker can look like EOC.
        if (
            number(state, position, 2) == EOC
            and number(state, position - 4, 2) != SOP
            and number(state, position - 5, 2) != SOP
        ):
            return position
    return state.length + 1


@subroutine
def _find_body(state: Any, position: int, end: int) -> Any:
    """The position after SOD; past ``end`` if there is none."""
    while position + 2 <= end:
        if number(state, position, 2) == SOD:
            return position + 2
        if number(state, position, 2) == SOT:
            raise Damaged("a tile-part has no SOD marker")
        position = segment_end(state, position, end)
    return end + 1


@subroutine
def _join_packed(state: Any, start: int, stop: int, marker: int, target: int) -> Any:
    """Copies a header's PPM or PPT payloads in the order of their indices; returns the size."""
    count_steps(state, 256)
    mark = buffer(state, SCRATCH).used
    places = items_at(zeroed(state, 256 * 8), 256, int64)
    sizes = items_at(zeroed(state, 256 * 8), 256, int64)
    while start < stop:
        end = segment_end(state, start, stop)
        check_again(end <= stop)
        if number(state, start, 2) == marker:
            index = byte(state, min(start + 4, end - 1))
            if end - start < 5 or places[index]:
                raise Damaged("a PPM or PPT marker's index is missing or repeated")
            places[index], sizes[index] = start + 5, end - start - 5
        start = end
    total = 0
    for index in range(256):
        copy_bytes(state, state.data, state.length, places[index], sizes[index], target + total)
        total += sizes[index]
    buffer(state, SCRATCH).used = mark
    return total


@compiled_on_demand
def share_out_packed(state: State, header_end: int) -> None:
    """Gives each part its stretch of the main header's PPM markers."""
    state.packed = zeroed(state, header_end)
    state.packed_length = _join_packed(state, 2, header_end, PPM, state.packed)
    packed = items_at(state.packed, state.packed_length, uint8)
    position = 0
    for index in range(state.part_count):
        part = part_at(state.parts, state.part_count, index)
        size = 0
        for place in range(position, min(position + 4, state.packed_length)):
            size = size << 8 | int64(packed[place])
        part.packed, part.packed_length = position + 4, size
        position += 4 + size
        if position > state.packed_length:
            state.at = part.header - SOT_BYTES
            raise Damaged("the PPM markers end before the packet headers of a tile-part")


@subroutine
def read_tile_headers(state: Any, tile: Any) -> None:
    """Sets the state's styles, coding, orders and packed headers to those of the tile."""
    if not tile.part_count:
        state.at = state.parts_end
        raise Damaged("a tile is missing: the stream is truncated or damaged")
    size = state.component_count * _STYLE_BYTES
    state.styles = reserve(state, SCRATCH, size)
    copy_bytes(state, state.main_styles, size, 0, size, state.styles)
    state.coding, state.order_count, state.has_packed = state.main_coding, 0, 0
    packed_size, index = 0, tile.first_part
    while index >= 0:
        part = part_at(state.parts, state.part_count, index)
        read_segments(state, part.header, part.body, TILE_RANK)
        packed_size += part.packed_length if state.packed else part.body - part.header
        index = part.next
    if not state.order_count:
        state.orders, state.order_count = state.main_orders, state.main_order_count
    state.is_packed = state.packed != 0 or state.has_packed != 0
    if state.is_packed:
        gather_packed(state, tile, packed_size)


@compiled_on_demand
def gather_packed(state: State, tile: Tile, most: int) -> None:
    if state.packed and state.has_packed:
        raise Damaged("the stream has both PPM and PPT markers")
    state.header, state.header_length, state.header_position = zeroed(state, most), 0, 0
    index = tile.first_part
    while index >= 0:
        part = part_at(state.parts, state.part_count, index)
        target = state.header + state.header_length
        if state.packed:
            copy_bytes(
                state, state.packed, state.packed_length, part.packed, part.packed_length, target
            )
            state.header_length += part.packed_length
        else:
            state.header_length += _join_packed(state, part.header, part.body, PPT, target)
        index = part.next


@subroutine
def is_whole(state: Any, tile: Any) -> Any:
    """Whether all the bytes that the encoder wrote for the tile are here."""
    last = part_at(state.parts, state.part_count, tile.last_part)
    if last.is_cut:
        return False
    if last.end + 2 <= state.length and number(state, last.end, 2) not in (SOT, EOC):
        return False  # Its length is not to be trusted.
    if tile.declared_parts:
        return tile.part_count >= tile.declared_parts
    return state.has_end_marker != 0
