"""Walks a file's elements up to its pixels (PS3.5 section 7), and keeps those that are wanted.

pydicom takes about 0.5 ms for a CT slice's header, with the GIL held. That is over ten times what
is left for each file, if a series is to be read as fast as its pixels can be uploaded.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import int64, uint8
from pydicom import uid
from pydicom.valuerep import EXPLICIT_VR_LENGTH_16, EXPLICIT_VR_LENGTH_32

from numbagpu.htj2k.codestream.state import integers
from numbagpu.integrations.dicom.parser import items
from numbagpu.integrations.dicom.parser.elements import (
    FLAG,
    FRAME_GROUPS,
    OFFSETS,
    ROW_BYTES,
    SPAN,
    TABLE,
    VALUE,
)
from numbagpu.integrations.dicom.parser.items import FAR, ITEM, ITEM_END, ITEM_HEADER, SEQUENCE_END
from numbagpu.integrations.dicom.parser.reader import (
    CALLBACK,
    SCRATCH_BYTES,
    SOURCE_FIELDS,
    byte,
    close_source,
    has,
    number,
    open_source,
    reader_at,
    tag_at,
)
from numbagpu.jit.host import host_function
from numbagpu.jit.intrinsics.host_calls import copy_bytes, fetch_and_add
from numbagpu.jit.portable import items_at, row_reader, subroutine

FILE = integers(
    f"{SOURCE_FIELDS} row "
    # The ascending numbers of the frames whose functional groups are wanted, and their rows.
    "wanted wanted_count wanted_rows "
    # What is found. A file that could be opened but not read is left open.
    "status at descriptor last_tag has_meta is_big_endian groups groups_read "
    # The pixels' value. ``is_words`` stands for the VR "OW", and an undefined length is -1.
    "pixels pixel_bytes is_words "
    # The items of encapsulated pixels, if a glance shows them to be one frame.
    "frame_start frame_stop"
)
IMAGE, NO_PIXELS, DEFLATED, NOT_DICOM, REMNANT, UNREADABLE, CUT, NO_ITEM, TOO_DEEP = range(9)
FLOAT_PIXEL_DATA, DOUBLE_PIXEL_DATA, PIXEL_DATA = 0x7FE0_0008, 0x7FE0_0009, 0x7FE0_0010

# A data set, an item or a sequence. ``row`` is where its values go, or 0 if they are not wanted.
_LEVEL = integers("stop row is_sequence entry is_explicit is_big_endian")
_file_at, _level_at = row_reader(FILE), row_reader(_LEVEL)
_MOST_LEVELS = SCRATCH_BYTES // _LEVEL.itemsize
_FRAGMENTS_AT_A_GLANCE = 32

_GOING_ON = -1
_UNDEFINED = 0xFFFF_FFFF
_PREAMBLE, _PREFIX = 128, int.from_bytes(b"DICM")
_META_GROUP, _FIRST_GROUP = 2, 8
_SYNTAX, _POSITION = OFFSETS["TransferSyntaxUID"], OFFSETS["ImagePositionPatient"]
_BIG_ENDIAN = np.frombuffer(uid.ExplicitVRBigEndian.encode(), np.uint8)
_DEFLATED = np.frombuffer(uid.DeflatedExplicitVRLittleEndian.encode(), np.uint8)
_OW, _UN = int.from_bytes(b"OW"), int.from_bytes(b"UN")
# The size of an explicit element's header, by the two letters of its VR. Other bytes have 0.
_HEADER_SIZES = np.zeros((26, 26), np.uint8)
for _size, _vrs in (8, EXPLICIT_VR_LENGTH_16), (12, EXPLICIT_VR_LENGTH_32):
    for _first, _second in (vr.encode() for vr in _vrs):
        _HEADER_SIZES[_first - 65, _second - 65] = _size


@host_function
def parse_files(reader_address: int, table: int, count: int, cursor: int) -> int:
    """Claims rows of FILE until none is left. A CALLBACK source is an inflated data set."""
    reader = reader_at(reader_address, 1, 0)
    while True:
        index = fetch_and_add(cursor, 1)
        if index >= count:
            break
        file = _file_at(table, count, index)
        open_source(reader, file)
        file.descriptor, file.status = -1, _GOING_ON
        if file.kind != CALLBACK:
            file.status = _find_start(reader, file)
        if file.status == _GOING_ON:
            file.status = _walk(reader, file)
        if file.status == IMAGE and file.kind != CALLBACK:
            file.status = _glance_at_pixels(reader, file)
        if reader.has_failed:  # Closing a pipe would lose what is in it.
            file.status, file.descriptor, reader.descriptor = UNREADABLE, reader.descriptor, -1
        close_source(reader)
    return 0


@subroutine
def _find_start(reader: Any, file: Any) -> int:
    """Old files and those from the network may lack the preamble, the prefix or the meta group."""
    is_whole = has(reader, 0, _PREAMBLE + 4)
    if is_whole and number(reader, _PREAMBLE, 4, True) == _PREFIX:
        file.at, file.has_meta = _PREAMBLE + 4, 1
        return _GOING_ON
    length = min(reader.length, _PREAMBLE + 4)
    if length >= 12:
        file.at = 4 if number(reader, 0, 4, True) == _PREFIX else 0
        for is_big_endian in (False, True):
            tag = tag_at(reader, file.at, is_big_endian)
            is_first = tag >> 16 in (_META_GROUP, _FIRST_GROUP) and tag & 0xFFFF < 0x100
            size = number(reader, file.at + 4, 4, False)  # A group's length has four bytes.
            is_implicit = not is_big_endian and (0 < size < 0x100 if tag & 0xFFFF else size == 4)
            if is_first and (is_implicit or _header_size(reader, file.at)):
                file.has_meta, file.is_big_endian = tag >> 16 == _META_GROUP, is_big_endian
                return _GOING_ON
    # A preamble may hold anything, but unlike a short note it is mostly zeros.
    zeros = 0
    for at in range(length):
        zeros += byte(reader, at) == 0
    return REMNANT if zeros == length or (not is_whole and 4 * zeros > 3 * length) else NOT_DICOM


@subroutine
def _header_size(reader: Any, at: int) -> Any:
    first, second = byte(reader, at + 4) - 65, byte(reader, at + 5) - 65
    return int64(_HEADER_SIZES[first, second]) if 0 <= first < 26 and 0 <= second < 26 else 0


@subroutine
def _walk(reader: Any, file: Any) -> int:
    depth, is_in_meta = 0, file.has_meta != 0
    top = _level_at(reader.scratch, _MOST_LEVELS, 0)
    top.stop, top.row, top.is_sequence, top.is_big_endian = FAR, file.row, 0, file.is_big_endian
    top.is_explicit = _GOING_ON
    while True:
        level = _level_at(reader.scratch, _MOST_LEVELS, depth)
        if file.at >= level.stop:
            if file.at > level.stop:
                return CUT
            depth -= 1
            continue
        if not has(reader, file.at, 8):
            is_at_end = not has(reader, file.at, 1) and has(reader, max(file.at - 1, 0), 1)
            return NO_PIXELS if is_at_end and not depth and not is_in_meta else CUT
        if is_in_meta and not depth and number(reader, file.at, 2, False) != _META_GROUP:
            if _has_syntax(file, _DEFLATED):
                return DEFLATED
            top.is_big_endian = file.is_big_endian = _has_syntax(file, _BIG_ENDIAN)
            is_in_meta, top.is_explicit = False, _GOING_ON
        if level.is_explicit == _GOING_ON:  # Some writers' data sets belie their transfer syntax.
            level.is_explicit = _header_size(reader, file.at) != 0
        tag = tag_at(reader, file.at, level.is_big_endian != 0)
        if tag == (SEQUENCE_END if level.is_sequence else ITEM_END):
            file.at, depth = file.at + ITEM_HEADER, max(depth - 1, 0)
            continue
        if depth + 1 == _MOST_LEVELS:
            return TOO_DEEP
        inner = _level_at(reader.scratch, _MOST_LEVELS, depth + 1)
        inner.stop = 0  # Unless the walk is to go into it.
        if level.is_sequence:
            if tag != ITEM:
                return NO_ITEM
            _begin_item(reader, file, level, inner)
        else:
            status = _element(reader, file, tag, depth == 0, level, inner)
            if status != _GOING_ON:
                return int(status)
        depth += inner.stop != 0


@subroutine
def _has_syntax(file: Any, name: Any) -> bool:
    value = items_at(file.row + _SYNTAX, ROW_BYTES - _SYNTAX, uint8)
    for k in range(len(name)):
        if value[k + 1] != name[k]:
            return False
    return bool(value[len(name) + 1] <= 32)


@subroutine
def _element(reader: Any, file: Any, tag: int, is_top: bool, level: Any, inner: Any) -> int:
    is_big_endian = level.is_big_endian != 0
    size = _header_size(reader, file.at) if level.is_explicit else 0
    vr = number(reader, file.at + 4, 2, True) if size else 0
    if is_top:
        file.last_tag = tag
    if size == 12 and not has(reader, file.at, 12):
        return CUT
    width, size = 2 if size == 8 else 4, max(size, 8)
    length = number(reader, file.at + size - width, width, is_big_endian)
    file.at += size
    if is_top and tag >= FLOAT_PIXEL_DATA:
        if tag in (FLOAT_PIXEL_DATA, DOUBLE_PIXEL_DATA, PIXEL_DATA):
            file.pixels, file.is_words = file.at, vr == _OW
            file.pixel_bytes = -1 if length == _UNDEFINED else length
            return IMAGE
        if tag > PIXEL_DATA:
            return NO_PIXELS
    entry = _entry_of(tag) if level.row and length else -1
    kind = TABLE[entry, 2] if entry >= 0 else VALUE
    if length == _UNDEFINED or kind > SPAN:
        inner.stop = FAR if length == _UNDEFINED else file.at + length
        inner.row, inner.is_sequence, inner.entry = level.row if kind > SPAN else 0, 1, entry
        # Items under the VR "UN" are little-endian whatever the file is.
        inner.is_explicit, inner.is_big_endian = level.is_explicit, is_big_endian and vr != _UN
        return _GOING_ON
    if entry >= 0 and not _keep(reader, file.at, length, entry, level):
        return CUT
    file.at += length
    return _GOING_ON


@subroutine
def _entry_of(tag: int) -> int:
    low, high = 0, len(TABLE) - 1
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if TABLE[middle, 0] < tag else (low, middle)
    return low if TABLE[low, 0] == tag else -1


@subroutine
def _keep(reader: Any, at: int, length: int, entry: int, level: Any) -> bool:
    offset, width, unit = TABLE[entry, 1], TABLE[entry, 3], TABLE[entry, 4]
    value = items_at(level.row + offset, width + 1, uint8)
    if TABLE[entry, 2] == SPAN:
        value[0] = width
        for k in range(8):
            value[1 + k], value[9 + k] = at >> 8 * k & 255, length >> 8 * k & 255
        return True
    kept = min(length, width) // unit * unit
    if not has(reader, at, kept):
        return False
    swap = unit - 1 if level.is_big_endian else 0
    value[0] = kept
    for k in range(width):
        value[1 + k] = byte(reader, at + (k ^ swap)) if k < kept else 0
    if length > width and unit == 1:
        value[width] = 63  # A question mark, so that what is left of a number is not taken for it.
    return True


@subroutine
def _begin_item(reader: Any, file: Any, sequence: Any, item: Any) -> None:
    length = number(reader, file.at + 4, 4, sequence.is_big_endian != 0)
    file.at += ITEM_HEADER
    item.row = sequence.row
    if sequence.row:
        items_at(sequence.row, ROW_BYTES, uint8)[TABLE[sequence.entry, 1]] = 1
        if TABLE[sequence.entry, 2] == FRAME_GROUPS:
            item.row = _frame_row(file)
        elif TABLE[sequence.entry, 2] == FLAG:
            item.row = 0
    if item.row or length == _UNDEFINED:
        item.stop = FAR if length == _UNDEFINED else file.at + length
        item.is_sequence, item.is_big_endian = 0, sequence.is_big_endian
        item.is_explicit = _GOING_ON if sequence.is_explicit else 0
    else:
        file.at += length


@subroutine
def _frame_row(file: Any) -> Any:
    """If the next frame is wanted, its row, which starts as the file's but for the position."""
    file.groups += 1
    wanted = items_at(file.wanted, file.wanted_count, int64)
    if file.groups_read == file.wanted_count or wanted[file.groups_read] != file.groups - 1:
        return 0
    row = file.wanted_rows + file.groups_read * ROW_BYTES
    file.groups_read += 1
    copy_bytes(row, file.row, ROW_BYTES)
    items_at(row, ROW_BYTES, uint8)[_POSITION] = 0
    return row


@subroutine
def _glance_at_pixels(reader: Any, file: Any) -> int:
    """Checks that they are all there, and spares the usual compressed slice a second visit."""
    if file.pixel_bytes >= 0:
        return IMAGE if has(reader, file.pixels + file.pixel_bytes - 1, 1) else CUT
    if not has(reader, file.pixels, ITEM_HEADER):
        return CUT
    offset_bytes = number(reader, file.pixels + 4, 4, False)
    if tag_at(reader, file.pixels, False) != ITEM or offset_bytes > 4:
        return IMAGE
    walk = items.walk_at(reader.scratch, 1, 0)
    walk.at, walk.stop = file.pixels + ITEM_HEADER + offset_bytes, FAR
    walk.table, walk.room = reader.scratch + SCRATCH_BYTES // 2, _FRAGMENTS_AT_A_GLANCE
    if items.walk_fragments(reader, walk) == items.DELIMITED and walk.count:
        for k in range(1, walk.count):
            if items.fragment_at(walk.table, walk.room, k).role != items.CONTINUES:
                return IMAGE
        file.frame_start = items.fragment_at(walk.table, walk.room, 0).start
        file.frame_stop = items.fragment_at(walk.table, walk.room, walk.count - 1).stop
    return IMAGE
