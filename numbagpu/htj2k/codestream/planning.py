"""Turns images' packets into the tables that decoding works from, and traces a row back."""

from __future__ import annotations

import contextlib
from collections.abc import Collection
from typing import Any

import numpy as np
from numba import int64

from numbagpu.htj2k.addresses import address_of
from numbagpu.htj2k.codestream.block_rows import write_blocks
from numbagpu.htj2k.codestream.geometry import lay_out_tile, list_all_precincts
from numbagpu.htj2k.codestream.headers import Headers
from numbagpu.htj2k.codestream.markers import read_main_header
from numbagpu.htj2k.codestream.packet_rows import list_packets
from numbagpu.htj2k.codestream.progression import read_packets
from numbagpu.htj2k.codestream.state import (
    BLOCKS,
    COMPONENT,
    SCRATCH,
    SPILL,
    STORES,
    SYNTHESES,
    TILE,
    WINDOW,
    begin_image,
    buffer,
    image_at,
    state_at,
    tile_at,
    zeroed,
)
from numbagpu.htj2k.codestream.tile_parts import find_parts, look_up_parts, read_tile_headers
from numbagpu.htj2k.codestream.windows import place_planes, tile_is_wanted, wanted_tiles
from numbagpu.htj2k.codestream.workspace import Workspace
from numbagpu.htj2k.tables import BLOCK, STORE, SYNTHESIS, Tables
from numbagpu.jit.host import host_function, native_address
from numbagpu.jit.portable import items_at, subroutine

_BYTE = np.dtype(np.uint8)
_COMPONENT_BYTES, _TILE_BYTES, _WINDOW_BYTES = COMPONENT.itemsize, TILE.itemsize, WINDOW.itemsize
_MOST_LEVELS = 32
_BANDS = ("LL", "HL", "LH", "HH")


def plan(
    headers: Headers,
    first: int,
    stop: int,
    reduce: int,
    windows: np.ndarray[Any, Any],
    payload_offsets: np.ndarray[Any, Any],
    errors: Collection[int],
) -> Tables:
    """The tables for the images from ``first`` up to ``stop`` that are not in ``errors``.

    ``windows`` is the x0, y0, x1, y1 wanted of each of the batch's components, in its reduced
    absolute coordinates. ``payload_offsets`` says where each image's codestream lies in the
    payload. The result holds only the errors found here, and must go through ``join``.
    """
    planning = Planning(headers, first, stop, reduce, windows, payload_offsets, errors)
    planning.run()
    with contextlib.closing(planning):
        return planning.tables(copy=True)


def parse_tile(
    headers: Headers, image: int, tile: int, reduce: int, windows: np.ndarray[Any, Any], budget: int
) -> Workspace | None:
    """Reads all the packets of a tile that a window meets. Its ``precincts`` are then complete."""
    workspace, offsets = Workspace(budget), np.zeros(image + 1, np.int64)
    workspace["kept_tile"] = tile
    tables = map(address_of, (headers.images, headers.components, windows, offsets))
    errors = workspace.run(_plan_images, [(image, image + 1)], reduce, *tables)
    return None if errors or workspace.used(SCRATCH) > budget else workspace


def plan_with_packets(
    headers: Headers, windows: np.ndarray[Any, Any], workspace: Workspace
) -> None:
    """Leaves a lone image's tables in the workspace, with a PACKET row for each precinct."""
    offsets = np.zeros(1, np.int64)
    workspace["lists_packets"] = 1
    tables = map(address_of, (headers.images, headers.components, windows, offsets))
    if errors := workspace.run(_plan_images, [(0, 1)], 0, *tables):
        raise errors.pop(0)


class Planning:
    """``plan`` in steps, so that the tables need not be copied out of its memory.

    ``share`` is which of how many runs of tiles to take. Each run has its share of the limits, so
    after an error in one, only planning the whole image can tell what is wrong.
    """

    def __init__(
        self,
        headers: Headers,
        first: int,
        stop: int,
        reduce: int,
        windows: np.ndarray[Any, Any],
        payload_offsets: np.ndarray[Any, Any],
        errors: Collection[int],
        share: tuple[int, int] = (0, 1),
    ) -> None:
        if not 0 <= first <= stop <= min(len(headers.images), len(payload_offsets)):
            raise IndexError(f"images {first} to {stop} are not all in the batch")
        if windows.shape != (len(headers.components), 4) or reduce < 0:
            raise ValueError("every component needs a window, and reduce cannot be negative")
        windows = np.ascontiguousarray(windows, np.int64)
        payload_offsets = np.ascontiguousarray(payload_offsets, np.int64)
        self._arrays = (headers.images, headers.components, windows, payload_offsets)
        self._arguments = (min(int(reduce), _MOST_LEVELS + 1), *map(address_of, self._arrays))
        self._ranges = _ranges_without(first, stop, errors) if errors else [(first, stop)]
        self._workspace = Workspace.borrow()
        self._workspace.share = share
        self.errors: dict[int, Exception] = {}

    def task(self) -> tuple[int, ...]:
        """The usual work of ``run``, for ``run_compiled``. Then ``run`` is told of its result."""
        state = self._workspace.reset()
        return native_address(_plan_images), state, *self._ranges[0], *self._arguments

    def run(self, result: int | None = None) -> None:
        """If the task raised, or was not all the work, this starts again and can say why."""
        if result is not None and len(self._ranges) == 1:
            return
        self.errors = self._workspace.run(_plan_images, self._ranges, *self._arguments)

    def tables(self, copy: bool = False) -> Tables:
        """Unless they are copies, they are valid only until ``close``."""
        workspace = self._workspace
        return Tables(
            workspace.rows(BLOCKS, BLOCK, copy),
            workspace.rows(SYNTHESES, SYNTHESIS, copy),
            workspace.rows(STORES, STORE, copy),
            workspace.rows(SPILL, _BYTE, copy),
            0,
            (workspace["arena_words"] + 7) & ~7,  # So that a following arena keeps its alignment.
            self.errors,
        )

    def close(self) -> None:
        self._workspace.give_back()


def _ranges_without(first: int, stop: int, skipped: Collection[int]) -> list[tuple[int, int]]:
    gaps = [index for index in range(first, stop) if index in skipped]
    return list(zip([first, *(gap + 1 for gap in gaps)], [*gaps, stop], strict=True))


@host_function
def _plan_images(
    state_address: int,
    first: int,
    stop: int,
    reduce: int,
    images: int,
    components: int,
    windows: int,
    payload_offsets: int,
) -> None:
    state = state_at(state_address, 1, 0)
    for index in range(first, stop):
        state.image = index
        image = image_at(images, stop, index)
        if not image.component_count:
            continue
        begin_image(state, image)
        state.start, state.component_count = image.start, image.component_count
        state.components = components + image.first_component * _COMPONENT_BYTES
        state.windows = windows + image.first_component * _WINDOW_BYTES
        image.reduce = state.reduce = reduce
        image.payload_offset = state.payload_offset = items_at(payload_offsets, stop, int64)[index]
        image.header_end = read_main_header(state)
        state.main_styles, state.main_coding = state.styles, state.coding
        state.main_orders, state.main_order_count = state.orders, state.order_count
        state.tile_count = image.tiles
        # PPM markers are shared out in the order of all the tile-parts.
        if image.index and not state.has_packed and index != state.unindexed_image:
            state.index = image.index
        else:
            find_parts(state, image)
        _plan_tiles(state, image)
        state.bytes_seen += image.length


@subroutine
def _plan_tiles(state: Any, image: Any) -> None:
    mark = buffer(state, SCRATCH).used
    column, row, across, down = wanted_tiles(state, image)
    low, high = across * down * state.share, across * down * (state.share + 1)
    for step in range(low // state.shares, high // state.shares):
        _choose_tile(state, image, column + step % across, row + step // across)
        if 0 <= state.kept_tile != state.tile or not tile_is_wanted(state):
            continue
        if state.index:
            tile = tile_at(zeroed(state, _TILE_BYTES), 1, 0)
            look_up_parts(state, tile)
        else:
            tile = tile_at(state.tiles, state.tile_count, state.tile)
        read_tile_headers(state, tile)
        lay_out_tile(state)
        if state.kept_tile >= 0:
            list_all_precincts(state)
            read_packets(state, tile)
            return
        parsed = items_at(image.parsed_tiles, image.tiles, int64)
        state.parsed_precincts = parsed[state.tile] if image.parsed_tiles else 0
        place_planes(state, image.first_component)
        if not state.parsed_precincts:
            read_packets(state, tile)
        write_blocks(state)
        if state.lists_packets:
            list_packets(state)
        buffer(state, SCRATCH).used = mark


@subroutine
def _choose_tile(state: Any, image: Any, column: int, row: int) -> None:
    x, y = image.tile_x0 + column * image.tile_width, image.tile_y0 + row * image.tile_height
    state.tile = row * image.tiles_across + column
    state.x0, state.x1 = max(x, image.x0), min(x + image.tile_width, image.x1)
    state.y0, state.y1 = max(y, image.y0), min(y + image.tile_height, image.y1)


def locate_block(headers: Headers, tables: Tables, row: int) -> str:
    """Says where a block is, for a message. The source need no longer be in memory."""
    block = tables.blocks[row]
    image = headers.images[block["image"]]
    stores = tables.stores[tables.stores["image"] == block["image"]]
    syntheses = tables.syntheses[tables.syntheses["image"] == block["image"]]
    band, level, result = _trace(block, syntheses)
    store, slot = _find_store(block, stores, result)
    component = int(store["component"]) + slot
    return (
        f"tile {_tile(image, headers.components[component], store)}, "
        f"component {component - image['first_component']}, "
        f"sub-band {_BANDS[band]} of level {level + image['reduce']}, "
        f"byte {block['cleanup'] - image['payload_offset'] + image['start']}"
    )


def _meets(block: Any, first: Any, last: Any) -> Any:
    """Whether a block's words meet a window's. Planes are disjoint, so then they share one."""
    end = block["target"] + (int(block["height"]) - 1) * int(block["pitch"]) + block["width"]
    return (block["target"] <= last) & (first < end)


def _trace(block: Any, rows: np.ndarray[Any, Any]) -> tuple[int, int, int | None]:
    """The block's sub-band and level, and the word where its last synthesis writes, if any."""
    reach = np.where(rows["reversible"], 2, 4)
    x0, x1 = np.maximum(rows["x0"] - reach, rows["left"]), rows["x1"] + reach
    y0, y1 = np.maximum(rows["y0"] - reach, rows["top"]), rows["y1"] + reach
    x1, y1 = np.minimum(x1, rows["right"]), np.minimum(y1, rows["bottom"])
    for band in range(4):
        i0, i1 = ((x + 1 - (band & 1)) >> 1 for x in (x0, x1))
        j0, j1 = ((y + 1 - (band >> 1)) >> 1 for y in (y0, y1))
        origin, pitch = rows["bands"][:, band], rows["band_pitches"][:, band]
        found = _meets(block, origin + j0 * pitch + i0, origin + (j1 - 1) * pitch + i1 - 1)
        for index in np.flatnonzero(found & (i0 < i1) & (j0 < j1)):
            level = int(rows["level"][index])  # A tile-component's rows start with level 0.
            return band, level + 1, int(rows["target"][index - level])
    return 0, 0, None


def _find_store(block: Any, stores: np.ndarray[Any, Any], result: int | None) -> tuple[Any, int]:
    first = stores["sources"]
    if result is None:
        width, height = stores["x1"] - stores["x0"], stores["y1"] - stores["y0"]
        last = first + (height[:, None] - 1) * stores["pitches"] + width[:, None] - 1
        found = _meets(block, first, last)
    else:
        found = first == result
    index, slot = np.argwhere(found & (np.arange(3) < stores["count"][:, None]))[0]
    return stores[index], int(slot)


def _tile(image: Any, component: Any, store: Any) -> int:
    x = (store["x0"] << image["reduce"]) * component["dx"] - image["tile_x0"]
    y = (store["y0"] << image["reduce"]) * component["dy"] - image["tile_y0"]
    return int(y // image["tile_height"] * image["tiles_across"] + x // image["tile_width"])
