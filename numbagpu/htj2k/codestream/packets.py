"""Reads one packet: which blocks it adds to, and where its body lies."""

from __future__ import annotations

from typing import Any

from numba import int32, int64, uint32

from numbagpu.htj2k.codestream.contributions import (
    CODED,
    coded_at,
    read_ht_lengths,
    read_part1_lengths,
)
from numbagpu.htj2k.codestream.header_bits import (
    end_header,
    header_byte,
    peek,
    read_ones,
    read_pass_count,
    take,
)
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
    style_at,
    zeroed,
)
from numbagpu.htj2k.styles import HT, MIXED
from numbagpu.jit.intrinsics.words import bit_length
from numbagpu.jit.portable import items_at, portable, subroutine

_CODED_BYTES, _PRECINCT_BAND_BYTES = CODED.itemsize, PRECINCT_BAND.itemsize
_INCLUSION, _MISSING_PLANES = 0, 1
_MOST_MISSING_PLANES = 74
_WINDOW = 16  # How many bits are examined at once for a run.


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
            zeros = _WINDOW - int64(bit_length(uint32(peek(state, _WINDOW))))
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
    style = style_at(state.styles, state.component_count, state.component).block_style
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
            if style & (HT | MIXED) == HT or block.cleanup_length:
                read_ht_lengths(state, block, passes)
            else:
                read_part1_lengths(state, block, passes, style)
