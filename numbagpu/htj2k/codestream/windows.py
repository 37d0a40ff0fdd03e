"""Works down from the wanted samples to the blocks that they need, giving each stage a plane."""

from __future__ import annotations

from typing import Any

from numbagpu.htj2k.codestream.geometry import list_precincts
from numbagpu.htj2k.codestream.markers import has_colour_transform
from numbagpu.htj2k.codestream.state import (
    STORES,
    SYNTHESES,
    Damaged,
    OverLimit,
    State,
    Unsupported,
    area,
    band_at,
    byte,
    check_words,
    component_at,
    count_steps,
    divide_up,
    number,
    reserve,
    resolution_at,
    shift_up,
    style_at,
    window_at,
)
from numbagpu.htj2k.tables import STORE, SYNTHESIS
from numbagpu.jit.host import separately_compiled
from numbagpu.jit.portable import row_reader, subroutine

_store_at, _synthesis_at = row_reader(STORE), row_reader(SYNTHESIS)
_STORE_BYTES, _SYNTHESIS_BYTES = STORE.itemsize, SYNTHESIS.itemsize
_UNQUANTISED, _DERIVED = 0, 1
_MOST_PLANES = 31


@subroutine
def wanted_tiles(state: Any, image: Any) -> tuple[int, int, int, int]:
    """The first column and row of the tiles that meet a window, and how many across and down."""
    left = top = 1 << 32
    right = bottom = -1
    for index in range(state.component_count):
        window = window_at(state.windows, state.component_count, index)
        component = component_at(state.components, state.component_count, index)
        if window.x0 < window.x1 and window.y0 < window.y1:
            x, y = component.dx << state.reduce, component.dy << state.reduce
            left, right = min(left, window.x0 * x), max(right, (window.x1 - 1) * x)
            top, bottom = min(top, window.y0 * y), max(bottom, (window.y1 - 1) * y)
    if right < 0:
        return 0, 0, 0, 0
    column, row = (
        (left - image.tile_x0) // image.tile_width,
        (top - image.tile_y0) // image.tile_height,
    )
    across = (right - image.tile_x0) // image.tile_width + 1 - column
    return column, row, across, (bottom - image.tile_y0) // image.tile_height + 1 - row


@subroutine
def tile_is_wanted(state: Any) -> bool:
    count_steps(state, state.component_count)
    for index in range(state.component_count):
        x0, y0, x1, y1 = _wanted_in_tile(state, index)
        if x0 < x1 and y0 < y1:
            return True
    return False


@subroutine
def _wanted_in_tile(state: Any, index: int) -> tuple[int, int, int, int]:
    window = window_at(state.windows, state.component_count, index)
    component = component_at(state.components, state.component_count, index)
    return (
        max(window.x0, shift_up(divide_up(state.x0, component.dx), state.reduce)),
        max(window.y0, shift_up(divide_up(state.y0, component.dy), state.reduce)),
        min(window.x1, shift_up(divide_up(state.x1, component.dx), state.reduce)),
        min(window.y1, shift_up(divide_up(state.y1, component.dy), state.reduce)),
    )


@separately_compiled
def place_planes(state: State, first_component: int) -> None:
    """Writes the tile's syntheses and stores, marks the blocks they need, and lists precincts."""
    index = 0
    while index < state.component_count:
        count = 3 if index == 0 and has_colour_transform(state) else 1
        if count == 3:
            _check_colour_transform(state)
        x0 = y0 = 1 << 32
        x1 = y1 = 0
        for each in range(index, index + count):
            left, top, right, bottom = _wanted_in_tile(state, each)
            if left < right and top < bottom:
                x0, y0, x1, y1 = min(x0, left), min(y0, top), max(x1, right), max(y1, bottom)
        if x0 < x1:
            store = _store_at(reserve(state, STORES, _STORE_BYTES), 1, 0)
            store.x0, store.y0, store.x1, store.y1 = x0, y0, x1, y1
            store.image, store.component = state.image, first_component + index
            store.count = count
            store.reversible = style_at(state.styles, state.component_count, index).reversible
            for slot in range(3):
                store.sources[slot] = store.pitches[slot] = 0
                if slot < count:
                    source, pitch = _place_component(state, index + slot, x0, y0, x1, y1)
                    store.sources[slot], store.pitches[slot] = source, pitch
        index += count
    state.component = state.resolution = -1
    list_precincts(state)


@subroutine
def _check_colour_transform(state: Any) -> None:
    state.at = state.coding
    first = component_at(state.components, 3, 0)
    for index in range(1, 3):
        other = component_at(state.components, 3, index)
        if other.dx != first.dx or other.dy != first.dy:
            raise Damaged("a colour transform joins components of different sizes")
        if style_at(state.styles, 3, index).reversible != style_at(state.styles, 3, 0).reversible:
            raise Damaged("a colour transform joins components of different wavelets")


@subroutine
def _new_plane(state: Any, width: int, height: int) -> tuple[int, int]:
    """Its first word and its pitch. Rows of wide planes start on the device's 32-byte sectors."""
    if width > 1 << 30:
        raise Unsupported("a tile more than 2^30 samples wide is not supported")
    spare = 7 if width > 32 else 3
    first, pitch = (state.arena_words + spare) & ~spare, (width + spare) & ~spare
    state.arena_words = first + pitch * height
    check_words(state)
    return first, pitch


@subroutine
def _place_component(state: Any, index: int, x0: int, y0: int, x1: int, y1: int) -> tuple[int, int]:
    """Returns the word of the window's top left sample, and the pitch there."""
    state.component = index
    style = style_at(state.styles, state.component_count, index)
    top = style.levels - state.reduce
    reach = 2 if style.reversible else 4
    source, source_pitch = target, pitch = _place_low(state, style, top, x0, y0, x1, y1)
    for r in range(top, 0, -1):
        whole = resolution_at(state.resolutions, state.resolution_count, style.first_resolution + r)
        row = _synthesis_at(reserve(state, SYNTHESES, _SYNTHESIS_BYTES), 1, 0)
        row.x0, row.y0, row.x1, row.y1 = x0, y0, x1, y1
        row.left, row.top, row.right, row.bottom = whole.x0, whole.y0, whole.x1, whole.y1
        row.target, row.pitch, row.image = target, pitch, state.image
        row.level, row.reversible = top - r, style.reversible
        x0, x1 = max(x0 - reach, whole.x0), min(x1 + reach, whole.x1)
        y0, y1 = max(y0 - reach, whole.y0), min(y1 + reach, whole.y1)
        for kind in range(1, 4):
            even_x, even_y = 1 - (kind & 1), 1 - (kind >> 1)
            left, right = (x0 + even_x) >> 1, (x1 + even_x) >> 1
            upper, lower = (y0 + even_y) >> 1, (y1 + even_y) >> 1
            band = _place_band(state, style, whole, kind, left, upper, right, lower)
            row.bands[kind], row.band_pitches[kind] = band.origin, band.pitch
        x0, y0, x1, y1 = (x0 + 1) >> 1, (y0 + 1) >> 1, (x1 + 1) >> 1, (y1 + 1) >> 1
        if x0 == x1 or y0 == y1:  # A lone high-pass line needs nothing from below.
            row.bands[0] = row.band_pitches[0] = 0
            break
        target, pitch = _place_low(state, style, r - 1, x0, y0, x1, y1)
        row.bands[0], row.band_pitches[0] = target - y0 * pitch - x0, pitch
    return source, source_pitch


@subroutine
def _place_low(state: Any, style: Any, r: int, x0: int, y0: int, x1: int, y1: int) -> Any:
    """The word of a window's top left sample in resolution ``r``, and the pitch there."""
    if r:
        return _new_plane(state, x1 - x0, y1 - y0)
    lowest = resolution_at(state.resolutions, state.resolution_count, style.first_resolution)
    band = _place_band(state, style, lowest, 0, x0, y0, x1, y1)
    return band.origin + y0 * band.pitch + x0, band.pitch


@subroutine
def _place_band(
    state: Any, style: Any, resolution: Any, kind: int, x0: int, y0: int, x1: int, y1: int
) -> Any:
    """Gives sub-band ``kind`` (LL, HL, LH, HH) a plane of the whole blocks that meet a window."""
    band = band_at(resolution.bands, resolution.band_count, max(kind - 1, 0))
    if x0 < x1 and y0 < y1:
        x, y = resolution.block_x, resolution.block_y
        band.wanted_i0, band.wanted_i1 = x0 >> x, shift_up(x1, x)
        band.wanted_j0, band.wanted_j1 = y0 >> y, shift_up(y1, y)
        _want_blocks(state, resolution, band)
        x0, x1 = max(band.wanted_i0 << x, band.x0), min(band.wanted_i1 << x, band.x1)
        y0, y1 = max(band.wanted_j0 << y, band.y0), min(band.wanted_j1 << y, band.y1)
        first, band.pitch = _new_plane(state, x1 - x0, y1 - y0)
        band.origin = first - y0 * band.pitch - x0
        _read_step(state, style, band, resolution.number, kind)
    return band


@subroutine
def _read_step(state: Any, style: Any, band: Any, r: int, kind: int) -> None:
    state.at, state.resolution = style.steps, r
    guard_bits, method = byte(state, style.steps) >> 5, byte(state, style.steps) & 31
    size = 1 if method == _UNQUANTISED else 2
    lower_levels = max(r - 1, 0)
    position = style.steps + 1 + (0 if method == _DERIVED else size * (3 * lower_levels + kind))
    if position + size > style.steps_end:
        raise Damaged("a QCD or QCC marker has too few steps for the levels")
    entry = (byte(state, position) & 0xF8) << 8 if size == 1 else number(state, position, 2)
    exponent = (entry >> 11) - (lower_levels if method == _DERIVED else 0)
    state.value = band.planes = guard_bits + exponent - 1
    if band.planes > _MOST_PLANES:
        raise Unsupported("a precision of {value} bit-planes needs more than 32-bit coefficients")
    if not style.reversible:
        depth = component_at(state.components, state.component_count, state.component).depth
        gain = (kind + 1) >> 1
        band.step = (127 + depth + gain - exponent) << 23 | (entry & 0x7FF) << 12


@subroutine
def _want_blocks(state: Any, resolution: Any, band: Any) -> None:
    """Counts a sub-band's wanted blocks, and widens its resolution's wanted precincts to them."""
    state.blocks_seen += area(band.wanted_i1 - band.wanted_i0, band.wanted_j1 - band.wanted_j0)
    if state.blocks_seen > state.max_blocks:
        state.value = state.blocks_seen
        raise OverLimit("blocks")
    x, y = resolution.blocks_x, resolution.blocks_y
    i0, j0 = band.wanted_i0 >> x, band.wanted_j0 >> y
    if resolution.wanted_i1:
        i0, j0 = min(i0, resolution.wanted_i0), min(j0, resolution.wanted_j0)
    resolution.wanted_i0, resolution.wanted_j0 = i0, j0
    resolution.wanted_i1 = max(resolution.wanted_i1, shift_up(band.wanted_i1, x))
    resolution.wanted_j1 = max(resolution.wanted_j1, shift_up(band.wanted_j1, y))
