"""Where a stream's tile-parts and packets start, so that a region need not parse what it skips.

An index is only a hint. The parser checks each position that it uses against what it finds there,
and after any fault it reads the image again without the index.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np
from numba import int64, uint8

from numbagpu.core import forks
from numbagpu.htj2k.addresses import address_of
from numbagpu.htj2k.codestream.markers import EOC, PLT, SOD, SOT, SOT_BYTES, TLM
from numbagpu.htj2k.codestream.state import IMAGE, INDEXED_TILE
from numbagpu.htj2k.large_files import IN_FILE, PREAD, Data, LargeFile, read_exactly
from numbagpu.htj2k.tables import Matrix, Table
from numbagpu.jit.host import host_function
from numbagpu.jit.portable import items_at

# Within these, the parser passes over all the headers about as soon as they could be indexed.
INDEXED_BYTES, INDEXED_TILES = 4 << 20, 1024
SEEKING_BYTES = 1 << 20  # Likewise for the packets of one tile.
_PARTS_AT_ONCE = 4096
_KEPT_INDEXES = 8  # Each takes 50 bytes a tile, and 8 a packet of a large tile.


_recent: dict[object, Index] = {}
_lock = forks.lock()


def is_worth_indexing(images: Any) -> Any:
    return (images["length"] > INDEXED_BYTES) | (images["tiles"] > INDEXED_TILES)


def index_of(source: Data, image: Any) -> Index:
    """Those of the last few files are kept, for callers who name a file anew for each region."""
    if not isinstance(source, LargeFile):
        return Index(source, image)
    key = source.version(), _outline(image)
    index = _recent.get(key) or Index(source, image)
    with _lock:
        _recent.pop(key, None)
        _recent[key] = index
        if len(_recent) > _KEPT_INDEXES:
            del _recent[next(iter(_recent))]
    return index


class Index:
    """``address`` is that of an INDEXED_TILE row for each tile. Threads may share it."""

    def __init__(self, source: Data, image: Any) -> None:
        self._outline = _outline(image)
        _, _, first, count, across = self._outline
        data = _codestream(source, image)
        parts = _parts_in_tlm(data, first, count)
        tiles, lengths = parts or _parts_by_sot(image)
        starts = first + np.cumsum(lengths) - lengths
        self._part_starts = starts[np.argsort(tiles, kind="stable")]
        counts = np.bincount(tiles, minlength=count)
        self._first_parts = np.cumsum(counts) - counts
        self._rows = np.zeros(count, INDEXED_TILE)
        self._rows["part_count"] = counts
        self._rows["part_starts"] = address_of(self._part_starts) + 8 * self._first_parts
        self.address = address_of(self._rows)
        is_large = np.bincount(tiles, lengths, count) > SEEKING_BYTES
        self._unread = is_large.reshape(-1, across) if is_large.any() else None
        self._packet_starts: dict[int, Table] = {}

    def suits(self, image: Any) -> bool:
        """A caller's buffer may have changed, and the parser counts on a row for every tile."""
        return _outline(image) == self._outline

    def add_packets(self, source: Data, image: Any, rows: slice, columns: slice) -> None:
        """Reads the PLT markers of the large ones among some tiles, once."""
        if self._unread is None:
            return
        for row, column in np.argwhere(self._unread[rows, columns]).tolist():
            tile = (rows.start + row) * self._unread.shape[1] + columns.start + column
            self._add_tile(_codestream(source, image), tile)
            self._unread.flat[tile] = False

    def packet_count(self, tile: int) -> int:
        """How many of the tile's packets it has found."""
        return int(self._rows[tile]["packet_count"])

    def _add_tile(self, data: Data, tile: int) -> None:
        row, first = self._rows[tile], self._first_parts[tile]
        found = []
        for position in self._part_starts[first : first + row["part_count"]].tolist():
            if (starts := _packets_in_plt(data, position)) is None:
                return
            found.append(starts)
        starts = np.concatenate([*found, [len(data)]])
        # Another thread may be using its own.
        starts = self._packet_starts.setdefault(tile, starts)
        row["packet_count"] = len(starts) - 1
        row["packet_starts"] = address_of(starts)


def _outline(image: Any) -> tuple[int, ...]:
    return tuple(int(image[k]) for k in ("start", "length", "header_end", "tiles", "tiles_across"))


def _codestream(source: Data, image: Any) -> Data:
    start, length = int(image["start"]), int(image["length"])
    if isinstance(source, LargeFile):
        return source.narrowed(start, length)
    return memoryview(source)[start : start + length]


def tiles_near(image: Any, component: Any, window: list[int], reduce: int) -> tuple[slice, slice]:
    """The rows and columns of the tiles that a component's window meets."""
    x0, y0, x1, y1 = window
    dx, dy = int(component["dx"]) << reduce, int(component["dy"]) << reduce
    return (
        _tiles_meeting(y0, y1, dy, int(image["tile_y0"]), int(image["tile_height"])),
        _tiles_meeting(x0, x1, dx, int(image["tile_x0"]), int(image["tile_width"])),
    )


def _tiles_meeting(start: int, stop: int, step: int, origin: int, size: int) -> slice:
    return slice(
        max(start * step - origin, 0) // size, max((stop - 1) * step - origin, 0) // size + 1
    )


def marker_segments(data: Data, position: int) -> Iterator[tuple[int, int, Any]]:
    """The marker, end and content of each segment of a header, and last its SOD if it has one."""
    while position + 2 <= len(data):
        marker = _number(data, position, 2)
        if marker < 0xFF30 or marker == SOT:
            return
        is_bare = marker < 0xFF40 or marker == SOD
        end = position + 2 + (0 if is_bare else _number(data, position + 2, 2))
        yield marker, end, data[position + 4 : end]
        if marker == SOD:
            return
        position = end


def _number(data: Data, position: int, size: int) -> int:
    return int.from_bytes(data[position : position + size], "big")


def _parts_in_tlm(data: Data, first: int, count: int) -> tuple[Table, Table] | None:
    """Each tile-part's tile and length, if TLM markers account for the whole stream."""
    contents = [content for marker, _, content in marker_segments(data, 2) if marker == TLM]
    if not contents or min(map(len, contents)) < 2:
        return None
    tiles, lengths, listed = [], [], 0
    for content in sorted(contents, key=lambda content: content[0]):
        tile_bytes, length_bytes = content[1] >> 4 & 3, 4 if content[1] & 0x40 else 2
        if tile_bytes == 3 or (len(content) - 2) % (tile_bytes + length_bytes):
            return None
        fields = [("tile", f">u{tile_bytes}")] * bool(tile_bytes) + [
            ("length", f">u{length_bytes}")
        ]
        rows = np.frombuffer(content[2:], fields)
        tiles.append(rows["tile"] if tile_bytes else np.arange(listed, listed + len(rows)))
        lengths.append(rows["length"])
        listed += len(rows)
    numbers, sizes = np.concatenate(tiles), np.concatenate(lengths, dtype=np.int64)
    if not listed or numbers.max() >= count or _number(data, first + int(sizes.sum()), 2) != EOC:
        return None
    return numbers.astype(np.uint16), sizes


def _parts_by_sot(image: Any) -> tuple[Table, Table]:
    """Each tile-part's tile and length, as far as the chain of SOT markers is sound."""
    rows, marker = np.empty((_PARTS_AT_ONCE, 2), np.int64), np.empty(SOT_BYTES, np.uint8)
    found, position = [rows[:0]], int(image["header_end"])
    while listed := follow_sot(image, position, rows, PREAD, address_of(marker)):
        found.append(rows[:listed].copy())
        position += int(rows[:listed, 1].sum())
    tiles, lengths = np.concatenate(found).T
    return tiles.astype(np.uint16), lengths


@host_function
def follow_sot(
    image: Annotated[Any, IMAGE], position: int, rows: Matrix, pread: int, marker: int
) -> int:
    """``marker`` is room for one from a file."""
    listed, size = 0, image.length
    while listed < len(rows) and position + SOT_BYTES <= size:
        address = image.address + position
        if address >= IN_FILE:
            if not read_exactly(pread, image.descriptor, address - IN_FILE, SOT_BYTES, marker):
                break
            address = marker
        data = items_at(address, SOT_BYTES, uint8)
        if data[0] != 0xFF or data[1] != SOT & 0xFF:
            break
        fields = 0  # Isot and Psot.
        for index in range(4, 10):
            fields = fields << 8 | int64(data[index])
        tile, length = fields >> 32, fields & 0xFFFFFFFF or size - position
        if tile >= image.tiles or length < SOT_BYTES:
            break
        rows[listed, 0], rows[listed, 1] = tile, length
        listed, position = listed + 1, position + length
    return listed


def _packets_in_plt(data: Data, position: int) -> Table | None:
    """Where a tile-part's packets start, if its PLT markers account for all its bytes."""
    coded, markers, body = bytearray(), 0, None
    for marker, end, content in marker_segments(data, position + SOT_BYTES):
        if marker == SOD:
            body = end
        elif marker == PLT:
            if content[:1] != bytes([markers & 0xFF]):
                return None
            coded += content[1:]
            markers += 1
    if body is None:
        return None
    groups = np.frombuffer(coded, np.uint8)
    starts = np.empty(np.count_nonzero(groups < 0x80), np.int64)
    end = add_up_lengths(address_of(groups), len(groups), address_of(starts), body, len(data))
    length = _number(data, position + 6, 4)
    is_whole = end == position + length if length else end > 0 and _number(data, end, 2) == EOC
    return starts if is_whole else None


@host_function
def add_up_lengths(groups: int, size: int, starts: int, position: int, stop: int) -> int:
    """Returns where the last packet ends, or -1 if a length is impossible."""
    length = 0
    for index in range(size):
        group = int64(items_at(groups, size, uint8)[index])
        length = length << 7 | group & 0x7F
        if position + length > stop or not (length or group):
            return -1
        if group < 0x80:
            items_at(starts, 1, int64)[0] = position
            starts, position, length = starts + 8, position + length, 0
    return -1 if length else position
