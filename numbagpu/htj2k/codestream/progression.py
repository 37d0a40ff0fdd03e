"""Takes a tile's packets in their order, as far as the last one that is needed."""

from __future__ import annotations

from typing import Any

from numbagpu.htj2k.codestream.packets import read_packet
from numbagpu.htj2k.codestream.seeking import seek_packet
from numbagpu.htj2k.codestream.state import (
    CPRL,
    ORDER,
    RLCP,
    RPCL,
    SCRATCH,
    Damaged,
    State,
    Tile,
    byte,
    component_at,
    count_steps,
    integers,
    order_at,
    part_at,
    precinct_at,
    reserve,
    resolution_at,
    style_at,
    zeroed,
)
from numbagpu.htj2k.codestream.tile_parts import is_whole
from numbagpu.jit.host import separately_compiled
from numbagpu.jit.portable import portable, row_reader, subroutine

# Precincts are sorted by ``major`` and then ``minor``. Neighbours in one ``group`` take turns, a
# layer at a time.
_ENTRY = integers("major minor group precinct")
_entry_at = row_reader(_ENTRY)
_ENTRY_BYTES, _ORDER_BYTES = _ENTRY.itemsize, ORDER.itemsize


@separately_compiled
def read_packets(state: State, tile: Tile) -> None:
    part = part_at(state.parts, state.part_count, tile.first_part)
    state.part, state.position, state.part_end = tile.first_part, part.body, part.end
    state.has_eph = byte(state, state.coding) & 4
    if not state.order_count:
        state.orders, state.order_count = zeroed(state, _ORDER_BYTES), 1
        whole = order_at(state.orders, 1, 0)
        whole.end_layer, whole.end_component = state.layers, state.component_count
        whole.end_resolution, whole.kind = 33, byte(state, state.coding + 1)
    entries = reserve(state, SCRATCH, 2 * state.precinct_count * _ENTRY_BYTES)
    for index in range(state.order_count):
        order = order_at(state.orders, state.order_count, index)
        count = _list_entries(state, order, entries)
        if not _read_in_turn(state, order, _sort(state, entries, count), count):
            break
    if state.packets_needed and not is_whole(state, tile):
        state.at = state.parts_end
        raise Damaged("the stream is truncated or damaged: a tile stops before a needed packet")
    state.component = state.resolution = state.layer = -1


@subroutine
def _list_entries(state: Any, order: Any, entries: int) -> int:
    """Lists the precincts by resolution, component and position, and returns how many."""
    count = 0
    count_steps(state, 1)
    for r in range(order.first_resolution, min(order.end_resolution, state.most_levels + 1)):
        count_steps(state, state.component_count)
        for c in range(order.first_component, min(order.end_component, state.component_count)):
            style = style_at(state.styles, state.component_count, c)
            if r > style.levels:
                continue
            each = resolution_at(
                state.resolutions, state.resolution_count, style.first_resolution + r
            )
            for index in range(each.first_precinct, each.first_precinct + each.across * each.down):
                entry = _entry_at(entries, state.precinct_count, count)
                entry.precinct = index
                set_keys(state, entry, order.kind, each, style.levels - r)
                count += 1
    count_steps(state, count)
    return count


@portable
def set_keys(state: Any, entry: Any, kind: int, resolution: Any, halvings: int) -> None:
    r, c = resolution.number, resolution.component
    if kind < RPCL:
        entry.major = entry.minor = 0
        entry.group = r if kind == RLCP else 0
        return
    precinct = precinct_at(state.precincts, state.precinct_count, entry.precinct)
    component = component_at(state.components, state.component_count, c)
    x = max(state.x0, (precinct.column << (resolution.precinct_x + halvings)) * component.dx)
    y = max(state.y0, (precinct.row << (resolution.precinct_y + halvings)) * component.dy)
    leader = r if kind == RPCL else c if kind == CPRL else 0
    entry.major, entry.minor, entry.group = leader << 32 | y, x << 20 | c << 6 | r, entry.precinct


@portable
def _is_before(entries: int, count: int, first: int, second: int) -> Any:
    a, b = _entry_at(entries, count, first), _entry_at(entries, count, second)
    return a.major < b.major or (a.major == b.major and a.minor < b.minor)


@portable
def _run_end(entries: int, count: int, start: int) -> int:
    end = min(start + 1, count)
    while end < count and not _is_before(entries, count, end, end - 1):
        end += 1
    return end


@subroutine
def _sort(state: Any, entries: int, count: int) -> int:
    """Merges ascending runs, of which there are few. Returns the address of the result.

    There must be room for as many entries again after them.
    """
    spare = entries + count * _ENTRY_BYTES
    while _run_end(entries, count, 0) < count:
        count_steps(state, count)
        start = 0
        while start < count:
            left = start
            right = middle = _run_end(entries, count, start)
            end = _run_end(entries, count, middle)
            for place in range(start, end):
                if left == middle or (right < end and _is_before(entries, count, right, left)):
                    old, right = _entry_at(entries, count, right), right + 1
                else:
                    old, left = _entry_at(entries, count, left), left + 1
                new = _entry_at(spare, count, place)
                new.major, new.minor = old.major, old.minor
                new.group, new.precinct = old.group, old.precinct
            start = end
        entries, spare = spare, entries
    return entries


@subroutine
def _read_in_turn(state: Any, order: Any, entries: int, count: int) -> bool:
    """Returns whether to go on to the next order."""
    start = 0
    while start < count:
        group, end = _entry_at(entries, count, start).group, start + 1
        while end < count and _entry_at(entries, count, end).group == group:
            end += 1
        for layer in range(min(order.end_layer, state.layers)):
            count_steps(state, end - start)
            for place in range(start, end):
                index = _entry_at(entries, count, place).precinct
                precinct = precinct_at(state.precincts, state.precinct_count, index)
                if precinct.next_layer != layer:
                    continue
                if state.packet_starts:
                    seek_packet(state, precinct)
                is_read = read_packet(state, precinct)
                if state.packet_starts and state.position != state.packet_end:
                    raise Damaged("a packet is not as long as its PLT marker says")
                if not (is_read and state.packets_needed):
                    return False
        start = end
    return True
