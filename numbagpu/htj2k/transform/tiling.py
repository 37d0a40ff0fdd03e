"""Cuts a table's rectangles into numbered tiles, each the work of a warp or of a host loop.

A row holds ``first_tile`` and ``across``, its tiles in a line, so tables do not grow with area.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from numba import int64, uint32

from numbagpu.jit.portable import portable

TILE_FIELDS = [("first_tile", "i8"), ("width", "i4"), ("height", "i4"), ("across", "i4")]


class Tiling(NamedTuple):
    """Tiles are as tall as leaves about ``wanted`` of them. Heights are powers of two."""

    width: int
    least_height: int
    most_height: int
    wanted: int


HOST_LINES = 128
HOST_TILING = Tiling(1 << 31, HOST_LINES, HOST_LINES, 1)  # Whole lines, which vectorise best.


@portable
def tile_height(lines: int, least: int, most: int, wanted: int) -> int:
    """``lines`` is the number of tiles that there would be at a height of one."""
    height = least
    while height < most and lines >= 2 * height * wanted:
        height *= 2
    return height


@portable
def covering(length: int, side: int) -> int:
    return (length + side - 1) // side


def tile_finder(read: Any) -> Any:
    """``find(table, count, tile)`` gives a tile's row of the table, and its column and line."""

    @portable
    def find(table: int, count: int, tile: int) -> Any:
        row = 0
        while count > 1:
            half = count >> 1
            if read(table, row + half).first_tile <= tile:
                row += half
            count -= half
        job = read(table, row)
        number, across = uint32(tile - job.first_tile), uint32(job.across)
        line = uint32(number // across)
        return row, int64(uint32(number - line * across)), int64(line)

    return find
