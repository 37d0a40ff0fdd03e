"""Picks the elements that decoding needs from a little-endian data set (PS3.5 section 7).

pydicom's parser builds a dataset for each item that it passes, and copies the pixels twice, which
takes far longer than decoding them on the device. Bytes that make no sense raise ``ValueError``,
and too few raise ``EOFError`` or ``struct.error``.
"""

from __future__ import annotations

import functools
import struct
from math import isfinite, nan
from typing import Any

from pydicom.datadict import tag_for_keyword
from pydicom.valuerep import EXPLICIT_VR_LENGTH_16, EXPLICIT_VR_LENGTH_32

_TAGS: dict[str, int] = {
    keyword: tag_for_keyword(keyword)
    for keyword in (
        "MediaStorageSOPClassUID",
        "TransferSyntaxUID",
        "SeriesInstanceUID",
        "SliceThickness",
        "SpacingBetweenSlices",
        "ImagePositionPatient",
        "ImageOrientationPatient",
        "PlanePositionSequence",
        "PlaneOrientationSequence",
        "SamplesPerPixel",
        "PhotometricInterpretation",
        "NumberOfFrames",
        "Rows",
        "Columns",
        "PixelSpacing",
        "BitsAllocated",
        "BitsStored",
        "PixelRepresentation",
        "RescaleIntercept",
        "RescaleSlope",
        "ModalityLUTSequence",
        "PixelMeasuresSequence",
        "PixelValueTransformationSequence",
        "GridFrameOffsetVector",
        "SharedFunctionalGroupsSequence",
        "PerFrameFunctionalGroupsSequence",
        "PixelData",
    )
}
WANTED = frozenset(_TAGS.values())
SEQUENCES = frozenset(tag for keyword, tag in _TAGS.items() if keyword.endswith("Sequence"))
PIXEL_DATA, SERIES_UID = _TAGS["PixelData"], _TAGS["SeriesInstanceUID"]
_ITEM, _ITEM_END, _SEQUENCE_END = 0xFFFE_E000, 0xFFFE_E00D, 0xFFFE_E0DD
_UNDEFINED = 0xFFFF_FFFF
_LAST_OF_META = 0x0002_FFFF
_SHORT_VRS = frozenset(vr.encode() for vr in EXPLICIT_VR_LENGTH_16)
_LONG_VRS = frozenset(vr.encode() for vr in EXPLICIT_VR_LENGTH_32)
_VRS = _SHORT_VRS | _LONG_VRS
_explicit_header = struct.Struct("<HH2sH").unpack_from
_implicit_header = struct.Struct("<HHI").unpack_from
_long_length = struct.Struct("<8xI").unpack_from


class Elements(dict[int, Any]):
    """By tag. Values stay bytes until they are asked for, and an empty one counts as absent."""

    def raw(self, keyword: str) -> Any:
        return self.get(_TAGS[keyword]) or None

    def text(self, keyword: str) -> str:
        return str(bytes.strip(self.raw(keyword) or b"", b" \0"), "latin-1")

    def short(self, keyword: str) -> int:
        if (value := self.raw(keyword)) is None:
            raise ValueError(f"{keyword} is missing")
        return int.from_bytes(value[:2], "little")

    def numbers(self, keyword: str, count: int) -> tuple[float, ...] | None:
        """The values of a decimal or integer string."""
        if not (text := self.text(keyword)):
            return None
        values = _parse_numbers(text)
        if len(values) != count:
            wanted = "a number" if count == 1 else f"{count} numbers"
            raise ValueError(f"{keyword} should be {wanted}, but is '{text[:100]}'")
        return values

    def number(self, keyword: str) -> float | None:
        values = self.numbers(keyword, 1)
        return None if values is None else values[0]

    def number_or_nan(self, keyword: str, default: float) -> float:
        """For one that matters only if it is used."""
        if not (text := self.text(keyword)):
            return default
        values = _parse_numbers(text)
        return values[0] if len(values) == 1 else nan

    def lenient_numbers(self, keyword: str, count: int) -> tuple[float, ...] | None:
        """Numbers that are not worth refusing a file for."""
        values = _parse_numbers(self.text(keyword))
        return values if len(values) == count else None

    def lenient_number(self, keyword: str) -> float | None:
        """A number that is seldom needed, and so is not worth refusing a file for."""
        return next(iter(_parse_numbers(self.text(keyword))), None)

    def sequence(self, keyword: str) -> list[Elements]:
        return self.raw(keyword) or []


@functools.lru_cache(64)  # Most values are the same in every slice.
def _parse_numbers(text: str) -> tuple[float, ...]:
    """Nothing, unless all are finite numbers."""
    try:
        values = tuple(map(float, text.split("\\")))
    except ValueError:
        return ()
    return values if all(map(isfinite, values)) else ()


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
