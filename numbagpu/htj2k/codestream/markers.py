"""The marker segments that set coding parameters, in the main header and in tile-part headers."""

from __future__ import annotations

from typing import Any

from numbagpu.htj2k.codestream.state import (
    ORDER,
    SCRATCH,
    STYLE,
    Damaged,
    State,
    Unsupported,
    byte,
    check_again,
    count_steps,
    number,
    order_at,
    reserve,
    style_at,
    zeroed,
)
from numbagpu.htj2k.styles import BYPASS, HT, MIXED, RESTART
from numbagpu.jit.host import separately_compiled
from numbagpu.jit.portable import subroutine

SOC, SIZ, COD, COC, QCD, QCC, RGN, POC = (
    0xFF00 + low for low in (0x4F, 0x51, 0x52, 0x53, 0x5C, 0x5D, 0x5E, 0x5F)
)
TLM, PLT, PPM, PPT, SOT, SOP, EPH, SOD, EOC = (
    0xFF00 + low for low in (0x55, 0x58, 0x60, 0x61, 0x90, 0x91, 0x92, 0x93, 0xD9)
)
SOT_BYTES = 12
FIRST_COMPONENT = 42  # The position of its three bytes in the codestream.
# The ranks of COD and QCD. COC and QCC rank one higher.
MAIN_RANK, TILE_RANK = 1, 3
_LAST_PROGRESSION = 4
_LARGEST_REGION_SHIFT = 37
_ORDER_BYTES, _STYLE_BYTES = ORDER.itemsize, STYLE.itemsize


@subroutine
def segment_end(state: Any, position: int, stop: int) -> Any:
    """Where the marker segment at ``position`` ends: past ``stop`` if it is incomplete."""
    state.at = position
    if position + 2 > stop:
        return stop + 1
    marker = number(state, position, 2)
    if marker < 0xFF30 or marker in (SOC, EOC, EPH):
        state.value = marker
        raise Damaged("a header has {value:04X} where its next marker should be")
    if marker < 0xFF40 or marker == SOD:
        return position + 2
    if position + 4 > stop:
        return stop + 1
    if number(state, position + 2, 2) < 2:
        raise Damaged("a marker segment is shorter than its own length field")
    return position + 2 + number(state, position + 2, 2)


@subroutine
def read_main_header(state: Any) -> Any:
    """Sets the state's styles, coding and orders, and returns the position of the first SOT."""
    state.styles = zeroed(state, state.component_count * _STYLE_BYTES)
    state.coding = state.order_count = state.has_packed = 0
    end = read_segments(state, 2, state.length, MAIN_RANK)
    state.at = end
    if end + 2 > state.length:
        raise Damaged("the stream is truncated in its main header")
    if not state.coding:
        raise Damaged("the main header has no COD marker")
    return end


@separately_compiled
def read_segments(state: State, position: int, stop: int, rank: int) -> int:
    """Applies the markers of one header, and returns where it ends."""
    while position + 2 <= stop:
        marker = number(state, position, 2)
        if marker in (SOT, SOD):
            break
        end = segment_end(state, position, stop)
        if end > stop:
            raise Damaged("the stream is truncated in a header, or a marker's length is damaged")
        if marker in (COD, COC):
            _read_coding(state, marker, position + 4, end, rank)
        elif marker in (QCD, QCC):
            _read_steps(state, marker, position + 4, end, rank)
        elif marker == RGN:
            _read_region(state, position + 4, end)
        elif marker == POC:
            _read_orders(state, position + 4, end)
        elif marker == (PPM if rank == MAIN_RANK else PPT):
            state.has_packed = 1
        elif 0xFF70 <= marker <= 0xFF79:
            state.value = marker
            raise Unsupported("JPEG 2000 Part 2 extensions are not supported: marker {value:04X}")
        position = end
    return position


@subroutine
def _read_component(state: Any, position: int, end: int) -> tuple[int, int]:
    """A component's index, and the position after it."""
    size = 1 if state.component_count <= 256 else 2
    if position + size > end:
        raise Damaged("a marker segment is too short for its component's index")
    state.value = number(state, position, size)
    if state.value >= state.component_count:
        raise Damaged("a marker names component {value} of {component_count}")
    return state.value, position + size


@subroutine
def _read_coding(state: Any, marker: int, position: int, end: int, rank: int) -> None:
    first, stop, coding = 0, state.component_count, position + 5
    if marker == COC:
        first, position = _read_component(state, position, end)
        stop, coding, rank = first + 1, position + 1, rank + 1
    if coding + 5 > end:
        raise Damaged("a COD or COC marker is too short")
    flags = byte(state, position)
    if flags > 7 or byte(state, coding + 4) > 1:
        raise Unsupported("JPEG 2000 Part 2 wavelets and partitions are not supported")
    if marker == COD:
        if byte(state, position + 1) > _LAST_PROGRESSION or not number(state, position + 2, 2):
            raise Damaged("a COD marker has an unknown progression, or no layers")
        if byte(state, position + 4) > 1:
            raise Unsupported("JPEG 2000 Part 2 multi-component transforms are not supported")
        state.coding = position
    _check_sizes(state, coding, end, flags & 1)
    count_steps(state, stop - first)
    for index in range(first, stop):
        style = style_at(state.styles, state.component_count, index)
        if rank >= style.coding_rank:
            style.coding, style.has_precincts, style.coding_rank = coding, flags & 1, rank


@subroutine
def _check_sizes(state: Any, coding: int, end: int, has_precincts: int) -> None:
    state.value = levels = byte(state, coding)
    if levels > 32:
        raise Damaged("a COD or COC marker has {value} levels, and the most is 32")
    if byte(state, coding + 1) + byte(state, coding + 2) > 8:
        raise Damaged("a COD or COC marker has code-blocks of more than 4096 samples")
    if has_precincts:
        if coding + 6 + levels > end:
            raise Damaged("a COD or COC marker is too short for its precinct sizes")
        for position in range(coding + 6, coding + 6 + levels):
            if byte(state, position) < 16 or not byte(state, position) & 15:
                raise Damaged("only the lowest resolution may have precincts of size 1")


@subroutine
def _read_steps(state: Any, marker: int, position: int, end: int, rank: int) -> None:
    first, stop = 0, state.component_count
    if marker == QCC:
        first, position = _read_component(state, position, end)
        stop, rank = first + 1, rank + 1
    if position >= end:
        raise Damaged("a QCD or QCC marker is empty")
    if byte(state, position) & 31 > 2:
        raise Unsupported("JPEG 2000 Part 2 quantisation styles are not supported")
    count_steps(state, stop - first)
    for index in range(first, stop):
        style = style_at(state.styles, state.component_count, index)
        if rank >= style.steps_rank:
            style.steps, style.steps_end, style.steps_rank = position, end, rank


@subroutine
def _read_region(state: Any, position: int, end: int) -> None:
    index, position = _read_component(state, position, end)
    if position + 2 > end:
        raise Damaged("an RGN marker is too short")
    if byte(state, position):
        raise Unsupported("JPEG 2000 Part 2 regions of interest are not supported")
    state.value = byte(state, position + 1)
    if state.value > _LARGEST_REGION_SHIFT:
        raise Unsupported("a region shifted by {value} bits needs more than 32-bit coefficients")
    style_at(state.styles, state.component_count, index).region_shift = state.value


@subroutine
def _read_orders(state: Any, start: int, end: int) -> None:
    """Appends to the state's orders. Nothing else takes scratch while headers are read."""
    size = 1 if state.component_count <= 256 else 2
    if start == end or (end - start) % (5 + 2 * size):
        raise Damaged("a POC marker does not hold whole entries")
    for position in range(start, end, 5 + 2 * size):
        address = reserve(state, SCRATCH, _ORDER_BYTES)
        if not state.order_count:
            state.orders = address
        state.order_count += 1
        order = order_at(address, 1, 0)
        order.first_resolution = byte(state, position)
        order.first_component = number(state, position + 1, size)
        order.end_layer = number(state, position + 1 + size, 2)
        order.end_resolution = byte(state, position + 3 + size)
        order.end_component = number(state, position + 4 + size, size) or state.component_count
        order.kind = byte(state, position + 4 + 2 * size)
        if order.kind > _LAST_PROGRESSION:
            raise Damaged("a POC marker has an unknown progression")


@subroutine
def settle_style(state: Any, style: Any) -> None:
    """Checks what can be judged only once every marker has had its say."""
    state.at = style.coding
    flags = byte(state, style.coding + 3)
    if flags & MIXED and (flags & (BYPASS | RESTART) or not flags & HT):
        raise Unsupported("mixed HT and Part 1 code-blocks with this style are not supported")
    if not style.steps_rank:
        raise Damaged("the main header has no QCD marker")
    style.levels = byte(state, style.coding)
    style.reversible = byte(state, style.coding + 4)
    end = style.coding + 5 + style.has_precincts * (style.levels + 1)
    check_again(style.levels <= 32 and style.reversible <= 1 and end <= state.length)
    style.block_style = flags


@subroutine
def has_colour_transform(state: Any) -> Any:
    """Some encoders declare one for a grey picture too, and other decoders ignore that."""
    return state.component_count >= 3 and byte(state, state.coding + 4) != 0
