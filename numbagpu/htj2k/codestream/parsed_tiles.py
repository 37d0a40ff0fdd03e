"""Keeps what the packet headers of an open image's large tiles say, so that they are read once.

A packet's header can be read only from its start, and without PLT only after all those before it.
Most encoders write one tile, with no PLT and one packet for each whole resolution.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from numbagpu.htj2k.addresses import address_of
from numbagpu.htj2k.codestream.headers import Headers
from numbagpu.htj2k.codestream.index import Index
from numbagpu.htj2k.codestream.planning import parse_tile
from numbagpu.htj2k.codestream.state import SCRATCH
from numbagpu.htj2k.codestream.workspace import Workspace
from numbagpu.htj2k.limits import limits
from numbagpu.htj2k.tables import Table

LARGE_PIXELS = 1 << 22  # The headers of a smaller tile take less time than a patch's pixels.
_PIXELS_A_PACKET = 1 << 16  # If PLT lists packets as short as this, it is enough to seek them.


def has_large_tiles(image: Any) -> bool:
    return _tile_pixels(image) > LARGE_PIXELS


class ParsedTiles:
    """It keeps about 60 bytes for each code-block, up to ``host_bytes``. Threads may share it."""

    def __init__(self) -> None:
        self._tables: dict[int, Table] = {}
        self._parsed: dict[tuple[int, int], Workspace | None] = {}
        self._nbytes = 0

    def add(
        self,
        headers: Headers,
        number: int,
        reduce: int,
        windows: Table,
        near: tuple[slice, slice],
        index: Index | None,
    ) -> int:
        """Parses some rows and columns of an image's tiles, and returns its ``parsed_tiles``.

        A tile that has a fault is left out, since a region may not need the packet that has it.
        """
        image = headers.images[number]
        count, across = int(image["tiles"]), int(image["tiles_across"])
        # No region asked for the rest of its tile, so a short stream may not take much for that.
        most = min(limits().host_bytes, limits().expansion * int(image["length"]))
        table = self._tables.setdefault(reduce, np.zeros(count, np.int64))
        for row in range(count // across)[near[0]]:
            for tile in range(row * across, (row + 1) * across)[near[1]]:
                budget = most - self._nbytes
                if (reduce, tile) in self._parsed or budget <= 0:
                    continue
                if index and index.packet_count(tile) * _PIXELS_A_PACKET > _tile_pixels(image):
                    continue
                parsed = parse_tile(headers, number, tile, reduce, windows, budget)
                if kept := self._parsed.setdefault((reduce, tile), parsed):
                    table[tile] = kept["precincts"]
                    self._nbytes += kept.used(SCRATCH)
        return address_of(table)


def _tile_pixels(image: Any) -> int:
    width = min(image["tile_width"], image["x1"] - image["x0"])
    return int(width) * int(min(image["tile_height"], image["y1"] - image["y0"]))
