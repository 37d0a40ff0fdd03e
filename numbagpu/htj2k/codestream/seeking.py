"""Goes straight to a packet, by its number in the progression and the positions from PLT markers.

The number is counted resolution by resolution, so the tile's other precincts are never listed.
"""

from __future__ import annotations

from typing import Any

from numba import int64

from numbagpu.htj2k.codestream.markers import SOP
from numbagpu.htj2k.codestream.state import (
    CPRL,
    LRCP,
    RPCL,
    Damaged,
    Precinct,
    State,
    byte,
    component_at,
    count_steps,
    number,
    part_at,
    resolution_at,
    shift_up,
    style_at,
)
from numbagpu.jit.host import compiled_on_demand
from numbagpu.jit.portable import items_at, subroutine


@compiled_on_demand
def seek_packet(state: State, precinct: Precinct) -> None:
    """Moves on to the precinct's next packet, and sets ``packet_end`` to where that should end."""
    count_steps(state, state.resolution_count)
    kind = byte(state, state.coding + 1)
    if kind < RPCL:
        packet = _number_by_layer(state, precinct, kind)
    else:
        packet = _rank_by_position(state, precinct, kind) * state.layers + precinct.next_layer
    starts = items_at(state.packet_starts, state.packet_count + 1, int64)
    state.position = position = starts[packet]
    part = part_at(state.parts, state.part_count, state.part)
    while position >= part.end and part.next >= 0:
        state.part = part.next
        part = part_at(state.parts, state.part_count, state.part)
    state.part_end, state.packet_end = part.end, min(starts[packet + 1], part.end)
    length = state.packet_end - position
    if (
        position < part.body
        or length <= 0
        # Half of all bytes would pass for an empty packet, but a real one is padded with zeros.
        or 0 < byte(state, position) < 0x80
        or (
            length > 6
            and number(state, position, 2) == SOP
            and number(state, position + 4, 2) != packet & 0xFFFF
        )
    ):
        raise Damaged("a packet is not where its PLT marker says")


@subroutine
def _grid(resolution: Any) -> tuple[int, int, int, int]:
    """The first column and row of all its precincts, and how many there are across and down."""
    x, y = resolution.precinct_x, resolution.precinct_y
    column, row = resolution.x0 >> x, resolution.y0 >> y
    if not resolution.band_count:
        return column, row, 0, 0
    return column, row, shift_up(resolution.x1, x) - column, shift_up(resolution.y1, y) - row


@subroutine
def _number_by_layer(state: Any, precinct: Any, kind: int) -> Any:
    """For LRCP, where a layer spans all resolutions, and RLCP, where it spans one."""
    own = resolution_at(state.resolutions, state.resolution_count, precinct.resolution)
    column, row, across, _ = _grid(own)
    packet = (precinct.row - row) * across + precinct.column - column
    for index in range(state.resolution_count):
        other = resolution_at(state.resolutions, state.resolution_count, index)
        _, _, across, down = _grid(other)
        if kind == LRCP or other.number == own.number:
            is_earlier = (other.number, other.component) < (own.number, own.component)
            packet += across * down * (precinct.next_layer + is_earlier)
        elif other.number < own.number:
            packet += across * down * state.layers
    return packet


@subroutine
def _rank_by_position(state: Any, precinct: Any, kind: int) -> Any:
    """How many precincts come before this one in RPCL, PCRL or CPRL."""
    own = resolution_at(state.resolutions, state.resolution_count, precinct.resolution)
    width, height = _precinct_size(state, own)
    x, y = max(state.x0, precinct.column * width), max(state.y0, precinct.row * height)
    rank = 0
    for index in range(state.resolution_count):
        other = resolution_at(state.resolutions, state.resolution_count, index)
        column, row, across, down = _grid(other)
        lead = other.number - own.number if kind == RPCL else 0
        lead = other.component - own.component if kind == CPRL else lead
        if lead < 0:
            rank += across * down
        elif lead == 0:
            width, height = _precinct_size(state, other)
            above = _starts_before(y, state.y0, height, row, down)
            level = _starts_before(y + 1, state.y0, height, row, down) - above
            # At one position, the order is that of the list: by component, then by resolution.
            stop = x + (index < precinct.resolution)
            rank += above * across + level * _starts_before(stop, state.x0, width, column, across)
    return rank


@subroutine
def _precinct_size(state: Any, resolution: Any) -> tuple[int, int]:
    """On the reference grid."""
    component = component_at(state.components, state.component_count, resolution.component)
    style = style_at(state.styles, state.component_count, resolution.component)
    halvings = style.levels - resolution.number
    return (
        component.dx << resolution.precinct_x + halvings,
        component.dy << resolution.precinct_y + halvings,
    )


@subroutine
def _starts_before(stop: int, edge: int, size: int, first: int, count: int) -> int:
    """How many of a line of precincts do. One that overhangs the tile starts at its ``edge``."""
    return min(max((stop + size - 1) // size - first, 0), count) if stop > edge else 0
