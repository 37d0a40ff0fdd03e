"""Traces a BLOCK row back to its place in the image, from the tables alone."""

from __future__ import annotations

from typing import Any

import numpy as np

from numbagpu.htj2k.codestream.headers import Headers
from numbagpu.htj2k.tables import Tables

_BANDS = ("LL", "HL", "LH", "HH")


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
