"""Turns the packets of a range of images into the tables that decoding works from."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numba import int64

from numbagpu.htj2k.addresses import address_of
from numbagpu.htj2k.codestream.block_rows import write_blocks
from numbagpu.htj2k.codestream.geometry import lay_out_tile
from numbagpu.htj2k.codestream.headers import Headers
from numbagpu.htj2k.codestream.locating import locate_block
from numbagpu.htj2k.codestream.markers import read_main_header
from numbagpu.htj2k.codestream.progression import read_packets
from numbagpu.htj2k.codestream.records import COMPONENT, WINDOW, image_at, tile_at
from numbagpu.htj2k.codestream.state import (
    BLOCKS,
    SCRATCH,
    SPILL,
    STORES,
    SYNTHESES,
    begin_image,
    buffer,
    compiled,
    state_at,
)
from numbagpu.htj2k.codestream.tile_parts import index_parts, read_tile_headers
from numbagpu.htj2k.codestream.windows import place_planes, tile_is_wanted
from numbagpu.htj2k.codestream.workspace import Workspace
from numbagpu.htj2k.tables import BLOCK, STORE, SYNTHESIS, Tables
from numbagpu.jit.host import host_function
from numbagpu.jit.portable import items_at, portable

__all__ = ["Planning", "join", "locate_block", "move_block", "plan"]

_BYTE = np.dtype(np.uint8)
_COMPONENT_BYTES, _WINDOW_BYTES = COMPONENT.itemsize, WINDOW.itemsize
_MOST_LEVELS = 32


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
    return planning.tables()


class Planning:
    """``plan`` in steps, so that compiled threads can do the long one.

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

    def task(self) -> tuple[Any, ...]:
        """The work of ``run`` for ``crew``. If it raises, ``run`` can say why."""
        return _plan_images, self._workspace.reset(), *self._ranges[0], *self._arguments

    def run(self, task_succeeded: bool = False) -> None:
        if not (task_succeeded and len(self._ranges) == 1):
            self.errors = self._workspace.run(_plan_images, self._ranges, *self._arguments)

    def tables(self, borrow_blocks: bool = False) -> Tables:
        """Borrowed blocks are valid until ``close``, which otherwise follows at once."""
        workspace = self._workspace
        tables = Tables(
            workspace.rows(BLOCKS, BLOCK, copy=not borrow_blocks),
            workspace.rows(SYNTHESES, SYNTHESIS),
            workspace.rows(STORES, STORE),
            workspace.rows(SPILL, _BYTE),
            0,
            (workspace["arena_words"] + 7) & ~7,  # So that a following arena keeps its alignment.
            self.errors,
        )
        if not borrow_blocks:
            self.close()
        return tables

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
        begin_image(state, image.address, image.length)
        state.start, state.component_count = image.start, image.component_count
        state.components = components + image.first_component * _COMPONENT_BYTES
        state.windows = windows + image.first_component * _WINDOW_BYTES
        image.reduce = state.reduce = reduce
        image.payload_offset = state.payload_offset = items_at(payload_offsets, stop, int64)[index]
        image.header_end = read_main_header(state)
        state.main_styles, state.main_coding = state.styles, state.coding
        state.main_orders, state.main_order_count = state.orders, state.order_count
        index_parts(state, image)
        mark = buffer(state, SCRATCH).used
        low, high = image.tiles * state.share, image.tiles * (state.share + 1)
        for number in range(low // state.shares, high // state.shares):
            _choose_tile(state, image, number)
            if tile_is_wanted(state):
                tile = tile_at(state.tiles, state.tile_count, number)
                read_tile_headers(state, tile)
                lay_out_tile(state)
                place_planes(state, image.first_component)
                read_packets(state, tile)
                write_blocks(state)
                buffer(state, SCRATCH).used = mark


@compiled
def _choose_tile(state: Any, image: Any, number: int) -> None:
    x = image.tile_x0 + number % image.tiles_across * image.tile_width
    y = image.tile_y0 + number // image.tiles_across * image.tile_height
    state.tile = number
    state.x0, state.x1 = max(x, image.x0), min(x + image.tile_width, image.x1)
    state.y0, state.y1 = max(y, image.y0), min(y + image.tile_height, image.y1)


def join(parts: Sequence[Tables], spill_start: int, placed: Any = None) -> Tables:
    """Concatenates results of ``plan``, which stay as they are, for one arena and one payload.

    ``placed`` is their blocks, if ``move_block`` has already been applied to a copy of each.
    """
    if placed is None and len(parts) == 1 and not len(parts[0].spill):
        only = parts[0]
        return Tables(*only[:4], spill_start, only.arena_words, only.errors)
    blocks = _concatenate([part.blocks for part in parts], BLOCK) if placed is None else placed
    syntheses = _concatenate([part.syntheses for part in parts], SYNTHESIS)
    stores = _concatenate([part.stores for part in parts], STORE)
    sizes = [(*(len(table) for table in part[:4]), part.arena_words) for part in parts]
    counts = np.array(sizes, np.int64).reshape(-1, 5)
    if placed is not None:
        counts[:, 0] = 0
    _move_apart(blocks, syntheses, stores, counts, spill_start)
    return Tables(
        blocks,
        syntheses,
        stores,
        _concatenate([part.spill for part in parts], _BYTE),
        spill_start,
        sum(part.arena_words for part in parts),
        {image: error for part in parts for image, error in part.errors.items()},
    )


def _concatenate(tables: list[np.ndarray[Any, Any]], dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    """As bytes, since NumPy copies records field by field."""
    joined = bytearray().join([np.frombuffer(table, _BYTE).data for table in tables])
    return np.ndarray(len(joined) // dtype.itemsize, dtype, joined)


@portable
def move_block(block: Any, arena: int, spill: int) -> None:
    """For a row whose tables' arena and spill now start at these places."""
    block.target += arena
    if block.refinement < 0:
        block.refinement = spill + ~block.refinement


@host_function
def _move_apart(blocks: Any, syntheses: Any, stores: Any, sizes: Any, spill: int) -> None:
    """``sizes`` is each part's blocks, syntheses, stores, spilled bytes and arena words."""
    block = synthesis = store = arena = 0
    for part in range(len(sizes)):
        for index in range(block, block + sizes[part, 0]):
            move_block(blocks[index], arena, spill)
        for index in range(synthesis, synthesis + sizes[part, 1]):
            syntheses[index].target += arena
            for band in range(4):
                syntheses[index].bands[band] += arena
        for index in range(store, store + sizes[part, 2]):
            for slot in range(stores[index].count):
                stores[index].sources[slot] += arena
        block += sizes[part, 0]
        synthesis += sizes[part, 1]
        store += sizes[part, 2]
        spill += sizes[part, 3]
        arena += sizes[part, 4]
