"""Reads every element of a file as bytes, and writes them with explicit VR, little-endian.

pydicom's own round trip would not do for an only copy. It passes over a truncated end and repeated
tags, decodes and encodes text when the VR encoding changes, and leaves OW values big-endian.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from pydicom.datadict import dictionary_VR, tag_for_keyword
from pydicom.tag import Tag
from pydicom.valuerep import EXPLICIT_VR_LENGTH_16, EXPLICIT_VR_LENGTH_32

from numbagpu.integrations.dicom.parser.data_sets import PIXEL_DATA
from numbagpu.integrations.dicom.parser.items import ITEM, ITEM_END, SEQUENCE_END

_UNDEFINED = 0xFFFF_FFFF
_MOST_LEVELS = 64
_SHORT, _LONG = ({vr.value for vr in vrs} for vrs in (EXPLICIT_VR_LENGTH_16, EXPLICIT_VR_LENGTH_32))
_VRS = {vr.encode(): vr for vr in _SHORT | _LONG}
_WORD_BYTES = {
    vr: size
    for size, vrs in ((2, "AT OW SS US"), (4, "FL OF OL SL UL"), (8, "FD OD OV SV UV"))
    for vr in vrs.split()
}
_FOLLOWS_PIXELS = "US or SS"


class Element(NamedTuple):
    """``value`` is a sequence's list of items, or else little-endian bytes with no delimiter."""

    vr: str
    value: Any
    is_delimited: bool = False


class DataSet(dict[int, Element]):
    """Elements by tag. The methods take a tag or a keyword."""

    def raw(self, key: int | str) -> bytes:
        element = self.get(tag_of(key))
        return b"" if element is None or element.vr == "SQ" else bytes(element.value)

    def text(self, key: int | str) -> str:
        return self.raw(key).decode("latin-1").strip(" \0")

    def short(self, key: int | str) -> int | None:
        return int.from_bytes(raw[:2], "little") if (raw := self.raw(key)) else None

    def put(self, key: int | str, value: int | str | bytes) -> None:
        """An integer is for the VR US."""
        vr = _implicit_vr(tag := tag_of(key))
        if isinstance(value, int):
            value = value.to_bytes(2, "little")
        padding = b" " if isinstance(value, str) and vr != "UI" else b"\0"
        data = value.encode("latin-1") if isinstance(value, str) else value
        self[tag] = Element(vr, data + padding * (len(data) % 2))

    def remove(self, key: int | str) -> None:
        self.pop(tag_of(key), None)

    def nested(self) -> Iterator[DataSet]:
        """The items of its sequences, at every depth."""
        for element in list(self.values()):
            for item in element.value if element.vr == "SQ" else ():
                yield item
                yield from item.nested()


def tag_of(key: int | str) -> int:
    return key if isinstance(key, int) else int(tag_for_keyword(key))


class Reader:
    """Bytes that make no sense raise ``ValueError``."""

    def __init__(self, data: bytes, at: int = 0) -> None:
        self._data, self.at = memoryview(data), at

    def meta_group(self) -> DataSet:
        found = DataSet()
        while bytes(self._data[self.at : self.at + 2]) == b"\2\0":
            self._add_element(found, "<", True, 0)
        return found

    def rest(self, is_big_endian: bool) -> DataSet:
        """The data set that ends the file. Zeros after it are padding."""
        found, is_explicit = DataSet(), self._has_vr()
        while any(self._data[self.at :]):
            self._add_element(found, ">" if is_big_endian else "<", is_explicit, 0)
        return found

    def _has_vr(self) -> bool:
        """Some writers' data sets belie their transfer syntax, so the bytes decide."""
        return bytes(self._data[self.at + 4 : self.at + 6]) in _VRS

    def _take(self, count: int) -> memoryview:
        if self.at + count > len(self._data):
            raise ValueError("it ends within an element")
        self.at += count
        return self._data[self.at - count : self.at]

    def _header(self, order: str, is_explicit: bool) -> tuple[int, str | None, int]:
        head = self._take(8)
        group, number, length = struct.unpack(f"{order}HHI", head)
        vr = _VRS.get(bytes(head[4:6])) if is_explicit and group != ITEM >> 16 else None
        if vr in _LONG:
            (length,) = struct.unpack(f"{order}I", self._take(4))
        elif vr:
            (length,) = struct.unpack_from(f"{order}H", head, 6)
        return group << 16 | number, vr, length

    def _add_element(self, found: DataSet, order: str, is_explicit: bool, depth: int) -> None:
        tag, stated, length = self._header(order, is_explicit)
        if tag >> 16 == ITEM >> 16:
            raise ValueError(f"there is a stray item or delimiter before byte {self.at}")
        vr, start = stated or _implicit_vr(tag), self.at
        if length == _UNDEFINED and (tag == PIXEL_DATA or stated in ("OB", "OW")):
            element = Element("OB", self._fragments(order), True)
        elif length == _UNDEFINED and stated == "UN":  # Its items are little-endian in any file.
            self._items(length, "<", True, depth + 1)
            element = Element(vr, self._data[start : self.at - 8], True)
        elif length == _UNDEFINED or vr == "SQ":
            items = self._items(length, order, is_explicit, depth + 1)
            element = Element("SQ", items, length == _UNDEFINED)
        else:
            value = self._take(length)
            element = Element(vr, _swapped(value, vr) if order == ">" else value)
        if found.setdefault(tag, element) is not element and found[tag] != element:
            raise ValueError(f"the element {Tag(tag)} is there twice, with different values")

    def _items(self, length: int, order: str, is_explicit: bool, depth: int) -> list[DataSet]:
        if depth > _MOST_LEVELS:
            raise ValueError(f"its sequences are nested too deeply at byte {self.at}")
        items = []
        for _ in self._until(length, SEQUENCE_END, order):
            item_length, item = self._item_length(order), DataSet()
            has_vrs = is_explicit and self._has_vr()
            for _ in self._until(item_length, ITEM_END, order):
                self._add_element(item, order, has_vrs, depth)
            items.append(item)
        return items

    def _fragments(self, order: str) -> memoryview:
        start = stop = self.at
        for _ in self._until(_UNDEFINED, SEQUENCE_END, order):
            self._take(self._item_length(order))
            if (stop := self.at) == len(self._data):  # Some writers leave out the last delimiter.
                break
        return self._data[start:stop]

    def _item_length(self, order: str) -> int:
        tag, _, length = self._header(order, False)
        if tag != ITEM:
            raise ValueError(f"there is no item at byte {self.at - 8}")
        return length

    def _until(self, length: int, delimiter: int, order: str) -> Iterator[None]:
        """Yields while the value that starts here has more in it, and steps over its delimiter."""
        stop, ending = self.at + length, struct.pack(f"{order}HH", *divmod(delimiter, 1 << 16))
        while length == _UNDEFINED or self.at < stop:
            if self._data[self.at : self.at + 4] == ending:
                self._take(8)
                break
            yield
        if length != _UNDEFINED and self.at != stop:
            raise ValueError(f"a sequence or item does not end at byte {stop}, as its length says")


def _implicit_vr(tag: int) -> str:
    """A private element gets UN, as in PS3.5 6.2.2, since a guess at its VR could be wrong."""
    group, number = divmod(tag, 1 << 16)
    if number == 0:
        return "UL"
    if group % 2:
        return "LO" if 0x10 <= number <= 0xFF else "UN"
    try:
        vr = str(dictionary_VR(tag))
    except KeyError:
        return "UN"
    return "OW" if "OW" in vr else vr


def _swapped(value: memoryview, vr: str) -> Any:
    if (size := _WORD_BYTES.get(vr)) is None:
        return value
    if len(value) % size:
        raise ValueError(f"an element of the VR {vr} has {len(value)} bytes")
    return np.frombuffer(value, f"u{size}").byteswap().tobytes()


def encoded(data_set: DataSet, is_signed: bool = False) -> list[Any]:
    """Pieces to be joined. A group's length, where there is one, is counted again."""
    if (representation := data_set.short("PixelRepresentation")) is not None:
        is_signed = bool(representation)
    result = []
    for group, tags in itertools.groupby(sorted(data_set), lambda tag: tag >> 16):
        pieces = [
            piece
            for tag in tags
            if tag & 0xFFFF
            for piece in _encoded_element(tag, data_set[tag], is_signed)
        ]
        if group << 16 in data_set and (length := sum(map(len, pieces))) < _UNDEFINED:
            result += _encoded_element(group << 16, Element("UL", struct.pack("<I", length)), False)
        result += pieces
    return result


def _encoded_element(tag: int, element: Element, is_signed: bool) -> list[Any]:
    vr, value, is_delimited = element
    pieces = [value] if vr != "SQ" else []
    for item in value if vr == "SQ" else ():
        inner = encoded(item, is_signed)
        if is_delimited:
            pieces += [_marker(ITEM, _UNDEFINED), *inner, _marker(ITEM_END, 0)]
        else:
            pieces += [_marker(ITEM, sum(map(len, inner))), *inner]
    length = _UNDEFINED if is_delimited else sum(map(len, pieces))
    if vr == _FOLLOWS_PIXELS:
        vr = "SS" if is_signed else "US"
    if vr not in _LONG and (vr not in _SHORT or length > 0xFFFF):  # PS3.5 6.2.2.
        vr = "UN"
    layout = "<HH2s2xI" if vr in _LONG else "<HH2sH"
    header = struct.pack(layout, *divmod(tag, 1 << 16), vr.encode(), length)
    return [header, *pieces, *[_marker(SEQUENCE_END, 0)] * is_delimited]


def _marker(tag: int, length: int) -> bytes:
    return struct.pack("<HHI", *divmod(tag, 1 << 16), length)
