"""Walks the items of encapsulated pixels (PS3.5 section A.4), and copies frames out of sources.

Writers often get the offset tables wrong, so the fragments' own bytes say where frames start.
"""

from __future__ import annotations

from typing import Any

from numba import int64

from numbagpu.htj2k.codestream.state import integers
from numbagpu.integrations.dicom.parser.reader import (
    PATH,
    SOURCE_FIELDS,
    byte,
    close_source,
    copy_range,
    has,
    number,
    open_source,
    reader_at,
    tag_at,
)
from numbagpu.jit.host import host_function
from numbagpu.jit.intrinsics.host_calls import fetch_and_add
from numbagpu.jit.portable import row_reader, subroutine

ITEM, ITEM_END, SEQUENCE_END = 0xFFFE_E000, 0xFFFE_E00D, 0xFFFE_E0DD
ITEM_HEADER = 8
FAR = 1 << 62  # Beyond the end of any source.

# A fragment that is not empty. ``start`` is where its item's header is.
FRAGMENT = integers("start stop role")
CONTINUES, MAY_START, STARTS = range(3)  # The second follows an end marker and is not padding.
# A walk from ``at`` to ``stop``, into ``table``. It moves ``at``, and sets all after ``room``.
WALK = integers(f"{SOURCE_FIELDS} at stop table room count ending ends_frame")
DELIMITED, UNDELIMITED, CUT, NO_ITEM, FULL = range(5)
# Bytes to copy to ``target``, without the items' headers if there are any. ``copied`` is -1 if
# they are not all there.
COPY = integers(f"{SOURCE_FIELDS} start stop has_items target copied")

fragment_at, walk_at, _copy_at = map(row_reader, (FRAGMENT, WALK, COPY))

_CODESTREAM = 0xFF4F_FF51  # SOC and SIZ.
_CONTAINER = int.from_bytes(b"\0\0\0\x0cjP  ")
_CODESTREAM_BOX = int.from_bytes(b"jp2c")
_LONG_CODESTREAM_BOX = int.from_bytes(b"\0\0\0\1jp2c")  # Eight bytes of length follow.
_JPEG = 0xFF_D8FF  # SOI, and the first byte of the next marker.
_RLE = 0x4000_0000  # After a count of 1 to 15 segments, the offset of the first.
_END = 0xFFD9


@subroutine
def walk_fragments(reader: Any, walk: Any) -> int:
    walk.count = walk.ends_frame = 0
    last = before_last = 0  # The 16 bytes that precede the fragment.
    while walk.at < walk.stop:
        if not has(reader, walk.at, ITEM_HEADER):
            is_item = has(reader, walk.at, 3) and byte(reader, walk.at + 2) != SEQUENCE_END & 0xFF
            return UNDELIMITED if walk.ends_frame and not is_item else CUT
        tag, size = tag_at(reader, walk.at, False), number(reader, walk.at + 4, 4, False)
        if tag != ITEM:
            return DELIMITED if tag == SEQUENCE_END else NO_ITEM
        stop = walk.at + ITEM_HEADER + size
        if size:
            if walk.count == walk.room:
                return FULL
            head, tail = _head(reader, walk.at), min(size, 16)
            if stop > walk.stop or not has(reader, stop - tail, tail):
                return CUT
            fragment = fragment_at(walk.table, walk.room, walk.count)
            fragment.start, fragment.stop = walk.at, stop
            fragment.role = _role(head, last, before_last)
            walk.count += 1
            for at in range(stop - tail, stop):
                before_last, last = (
                    before_last << 8 | last >> 56 & 255,
                    last << 8 | byte(reader, at),
                )
            walk.ends_frame = _is_end(last) or _is_rle(head)
        walk.at = stop
    return DELIMITED


@subroutine
def _head(reader: Any, at: int) -> int:
    """The first eight bytes from an item on. A marker may be split among fragments."""
    head = count = 0
    while count < 8 and has(reader, at, ITEM_HEADER) and tag_at(reader, at, False) == ITEM:
        size = number(reader, at + 4, 4, False)
        taken = min(size, 8 - count)
        if not has(reader, at + ITEM_HEADER, taken):
            break
        for k in range(taken):
            head |= byte(reader, at + ITEM_HEADER + k) << 56 - 8 * (count + k)
        at, count = at + ITEM_HEADER + size, count + taken
    return head


@subroutine
def _role(head: int, last: int, before_last: int) -> int:
    if head >> 32 & 0xFFFF_FFFF == _CODESTREAM:
        is_boxed = last & 0xFFFF_FFFF == _CODESTREAM_BOX or before_last == _LONG_CODESTREAM_BOX
        return CONTINUES if is_boxed else STARTS
    if head == _CONTAINER or head >> 40 & 0xFF_FFFF == _JPEG or _is_rle(head):
        return STARTS
    return MAY_START if head and _is_end(last) else CONTINUES


@subroutine
def _is_rle(head: int) -> bool:
    return head & (1 << 56) - 1 == _RLE and 1 <= head >> 56 <= 15


@subroutine
def _is_end(last: int) -> bool:
    """EOC or EOI, perhaps padded to an even length."""
    return last & 0xFFFF == _END or last >> 8 & 0xFFFF == _END


@host_function
def list_fragments(reader_address: int, walk_address: int) -> int:
    reader, walk = reader_at(reader_address, 1, 0), walk_at(walk_address, 1, 0)
    open_source(reader, walk)
    walk.ending = walk_fragments(reader, walk)
    close_source(reader)
    return 0


@host_function
def copy_frames(reader_address: int, table: int, count: int, cursor: int) -> int:
    """Claims rows of COPY until none is left. A file stays open while they are of it."""
    reader, opened = reader_at(reader_address, 1, 0), -1
    while True:
        index = fetch_and_add(cursor, 1)
        if index >= count:
            break
        row = _copy_at(table, count, index)
        if row.address != opened or row.kind != PATH:
            close_source(reader)
            open_source(reader, row)
            opened = row.address
        size = row.stop - row.start
        if row.has_items:
            row.copied = _copy_items(reader, row)
        else:
            row.copied = size if copy_range(reader, row.start, size, row.target) else -1
    close_source(reader)
    return 0


@subroutine
def _copy_items(reader: Any, row: Any) -> int:
    at, copied = row.start, int64(0)
    while at < row.stop:
        if not has(reader, at, ITEM_HEADER) or tag_at(reader, at, False) != ITEM:
            return -1
        size, at = number(reader, at + 4, 4, False), at + ITEM_HEADER
        if at + size > row.stop or not copy_range(reader, at, size, row.target + copied):
            return -1
        at, copied = at + size, copied + size
    return int(copied)
