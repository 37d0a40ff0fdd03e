"""Walks a little-endian data set, as every HTJ2K syntax has, by PS3.5 section 7.

pydicom's parser builds a dataset for each item that it passes, and copies the pixels twice, which
takes far longer than decoding them on the device. Bytes that make no sense raise ``ValueError``,
and too few raise ``EOFError`` or ``struct.error``.
"""

from __future__ import annotations

import struct

from pydicom.valuerep import EXPLICIT_VR_LENGTH_16, EXPLICIT_VR_LENGTH_32

from numbagpu.integrations.dicom.elements import PIXEL_DATA, SEQUENCES, WANTED, Elements

_ITEM, _ITEM_END, _SEQUENCE_END = 0xFFFE_E000, 0xFFFE_E00D, 0xFFFE_E0DD
_UNDEFINED = 0xFFFF_FFFF
_LAST_OF_META = 0x0002_FFFF
_SHORT_VRS = frozenset(vr.encode() for vr in EXPLICIT_VR_LENGTH_16)
_LONG_VRS = frozenset(vr.encode() for vr in EXPLICIT_VR_LENGTH_32)
_VRS = _SHORT_VRS | _LONG_VRS
_explicit_header = struct.Struct("<HH2sH").unpack_from
_implicit_header = struct.Struct("<HHI").unpack_from
_long_length = struct.Struct("<8xI").unpack_from


def parse_meta(data: bytes, at: int) -> tuple[Elements, int]:
    """The file meta information, and where the data set starts."""
    return _elements(data, at, len(data), _LAST_OF_META)


def parse_data_set(data: bytes, at: int) -> Elements:
    """Up to the pixels, which are a list: the Basic Offset Table, then the fragments."""
    return _elements(data, at, len(data), PIXEL_DATA)[0]


def _elements(data: bytes, at: int, end: int, last: int = _ITEM_END) -> tuple[Elements, int]:
    found = Elements()
    # Items under the VR "UN" are implicit, and some writers' others are too.
    is_explicit = data[at + 4 : at + 6] in _VRS
    while at < end and last not in found:
        group, number, vr, length = _explicit_header(data, at)
        if (tag := group << 16 | number) > last:
            break
        if is_explicit and vr in _SHORT_VRS:
            at += 8
        elif is_explicit and vr in _LONG_VRS:
            (length,), at = _long_length(data, at), at + 12
        else:
            length, at = _implicit_header(data, at)[2], at + 8
        if tag == _ITEM_END:
            break
        if tag == PIXEL_DATA and last == _ITEM_END and length != _UNDEFINED:
            at += length  # Those of an icon need not be encapsulated.
        elif length == _UNDEFINED or tag in SEQUENCES or tag == PIXEL_DATA:
            found[tag], at = _items(data, at, length, tag in SEQUENCES)
        else:
            if tag in WANTED:
                found[tag] = data[at : at + length]
            at += length
    if at > end:
        raise EOFError("it ends within an element")
    return found, at


def _items(data: bytes, at: int, length: int, parses: bool) -> tuple[list[Elements | bytes], int]:
    """An item of undefined length has to be parsed in any case, to find its end."""
    items: list[Elements | bytes] = []
    end = None if length == _UNDEFINED else at + length
    while end is None or at < end:
        group, number, size = _implicit_header(data, at)
        tag, at = group << 16 | number, at + 8
        if tag == _SEQUENCE_END:
            break
        if tag != _ITEM:
            raise ValueError(f"there is no item at byte {at - 8}")
        if size == _UNDEFINED:
            item, at = _elements(data, at, len(data))
            items.append(item)
        else:
            items.append(_elements(data, at, at + size)[0] if parses else data[at : at + size])
            at += size
    return items, at if end is None else end
