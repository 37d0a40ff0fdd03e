"""Lays out a tile: its resolutions, sub-bands and precincts, before any packet is read."""

from __future__ import annotations

from typing import Any

from numbagpu.htj2k.codestream.markers import settle_style
from numbagpu.htj2k.codestream.state import (
    BAND,
    LARGEST_COUNT,
    PRECINCT,
    RESOLUTION,
    BadRequest,
    OverLimit,
    State,
    area,
    band_at,
    byte,
    check_again,
    component_at,
    divide_up,
    number,
    precinct_at,
    resolution_at,
    shift_up,
    style_at,
    zeroed,
)
from numbagpu.jit.host import compiled_on_demand
from numbagpu.jit.portable import subroutine

_BAND_BYTES, _PRECINCT_BYTES = BAND.itemsize, PRECINCT.itemsize
_RESOLUTION_BYTES = RESOLUTION.itemsize


@subroutine
def lay_out_tile(state: Any) -> None:
    """Its cost does not depend on the size of the tile."""
    state.resolution_count = state.precinct_count = state.most_levels = 0
    state.layers = number(state, state.coding + 2, 2)
    for index in range(state.component_count):
        state.component = index
        style = style_at(state.styles, state.component_count, index)
        settle_style(state, style)
        if state.reduce > style.levels:
            state.value = style.levels
            raise BadRequest("reduce={reduce} is more than the {value} levels of a tile")
        style.first_resolution = state.resolution_count
        state.resolution_count += style.levels + 1
        state.most_levels = max(state.most_levels, style.levels)
    state.component = -1
    _count_precincts(state, state.resolution_count)
    state.resolutions = zeroed(state, state.resolution_count * _RESOLUTION_BYTES)
    for index in range(state.component_count):
        _lay_out_component(state, index)


@subroutine
def _count_precincts(state: Any, count: int) -> None:
    state.precincts_seen += count
    if state.precincts_seen > state.max_precincts:
        state.value = state.precincts_seen
        raise OverLimit("precincts")


@subroutine
def _lay_out_component(state: Any, index: int) -> None:
    style = style_at(state.styles, state.component_count, index)
    component = component_at(state.components, state.component_count, index)
    x0, x1 = divide_up(state.x0, component.dx), divide_up(state.x1, component.dx)
    y0, y1 = divide_up(state.y0, component.dy), divide_up(state.y1, component.dy)
    for r in range(style.levels + 1):
        each = resolution_at(state.resolutions, state.resolution_count, style.first_resolution + r)
        each.component, each.number = index, r
        each.x0, each.x1 = shift_up(x0, style.levels - r), shift_up(x1, style.levels - r)
        each.y0, each.y1 = shift_up(y0, style.levels - r), shift_up(y1, style.levels - r)
        _cut_into_precincts(state, style, each)
        _cut_into_bands(state, each)


@subroutine
def _cut_into_precincts(state: Any, style: Any, resolution: Any) -> None:
    sizes = byte(state, style.coding + 5 + resolution.number) if style.has_precincts else 0xFF
    x, y = sizes & 15, sizes >> 4
    halved = min(resolution.number, 1)
    resolution.precinct_x, resolution.precinct_y = x, y
    wide, high = byte(state, style.coding + 1), byte(state, style.coding + 2)
    check_again(wide + high <= 8 and min(x, y) >= halved)
    resolution.block_x, resolution.block_y = min(wide + 2, x - halved), min(high + 2, y - halved)
    resolution.blocks_x = x - halved - resolution.block_x
    resolution.blocks_y = y - halved - resolution.block_y
    resolution.first_column, resolution.first_row = resolution.x0 >> x, resolution.y0 >> y
    if resolution.x0 < resolution.x1 and resolution.y0 < resolution.y1:
        resolution.across = shift_up(resolution.x1, x) - resolution.first_column
        resolution.down = shift_up(resolution.y1, y) - resolution.first_row
        count = area(resolution.across, resolution.down)
        state.precinct_count = min(state.precinct_count + count, LARGEST_COUNT)


@subroutine
def _cut_into_bands(state: Any, resolution: Any) -> None:
    halved = min(resolution.number, 1)
    resolution.band_count = (1 + 2 * halved) if resolution.across else 0
    resolution.bands = zeroed(state, resolution.band_count * _BAND_BYTES)
    for index in range(resolution.band_count):
        band = band_at(resolution.bands, resolution.band_count, index)
        odd_x, odd_y = (index + halved) & 1, (index + halved) >> 1
        band.x0 = shift_up(resolution.x0 - odd_x, halved)
        band.x1 = shift_up(resolution.x1 - odd_x, halved)
        band.y0 = shift_up(resolution.y0 - odd_y, halved)
        band.y1 = shift_up(resolution.y1 - odd_y, halved)
        if band.x0 < band.x1 and band.y0 < band.y1:
            band.i0, band.i1 = band.x0 >> resolution.block_x, shift_up(band.x1, resolution.block_x)
            band.j0, band.j1 = band.y0 >> resolution.block_y, shift_up(band.y1, resolution.block_y)


@compiled_on_demand
def list_all_precincts(state: State) -> None:
    """As ``list_precincts``, with all of them wanted in the resolutions that ``reduce`` leaves."""
    for index in range(state.resolution_count):
        each = resolution_at(state.resolutions, state.resolution_count, index)
        levels = style_at(state.styles, state.component_count, each.component).levels
        if each.number <= levels - state.reduce:
            each.wanted_i0, each.wanted_i1 = each.first_column, each.first_column + each.across
            each.wanted_j0, each.wanted_j1 = each.first_row, each.first_row + each.down
    state.packet_starts = state.parsed_precincts = 0
    list_precincts(state)


@subroutine
def list_precincts(state: Any) -> None:
    """Lists the wanted precincts, and all the others too unless their packets need no reading."""
    wanted = 0
    for index in range(state.resolution_count):
        each = resolution_at(state.resolutions, state.resolution_count, index)
        count = area(each.wanted_i1 - each.wanted_i0, each.wanted_j1 - each.wanted_j0)
        _count_precincts(state, max(count - 1, 0))  # One is counted already.
        wanted += count
    state.packets_needed = wanted * state.layers
    state.packets_seen += state.packets_needed
    if state.packets_seen > state.max_packets:
        state.value = state.packets_seen
        raise OverLimit("packets")
    if (
        state.packet_count != state.precinct_count * state.layers
        or wanted == state.precinct_count
        or state.order_count
        or state.is_packed
    ):
        state.packet_starts = 0
    is_sparse, total = state.packet_starts or state.parsed_precincts, state.precinct_count
    state.precinct_count = wanted if is_sparse else total
    state.precincts = zeroed(state, state.precinct_count * _PRECINCT_BYTES)
    place = passed = 0
    for index in range(state.resolution_count):
        each = resolution_at(state.resolutions, state.resolution_count, index)
        i0, j0, i1, j1 = each.wanted_i0, each.wanted_j0, each.wanted_i1, each.wanted_j1
        # Where precinct (0, 0) would be in the list of them all.
        origin, pitch = passed - each.first_row * each.across - each.first_column, each.across
        passed += each.across * each.down
        if is_sparse:
            each.first_column, each.first_row, each.across, each.down = i0, j0, i1 - i0, j1 - j0
        each.first_precinct = place
        for row in range(each.first_row, each.first_row + each.down):
            for column in range(each.first_column, each.first_column + each.across):
                precinct = precinct_at(state.precincts, state.precinct_count, place)
                precinct.resolution, precinct.column, precinct.row = index, column, row
                precinct.is_needed = i0 <= column < i1 and j0 <= row < j1
                if state.parsed_precincts:
                    parsed = precinct_at(
                        state.parsed_precincts, total, origin + row * pitch + column
                    )
                    precinct.bands, precinct.bodies = parsed.bands, parsed.bodies
                place += 1
