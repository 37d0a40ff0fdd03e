"""Reads, through pydicom, the headers of files that will not be decoded, in any syntax."""

from __future__ import annotations

import io
import zlib
from typing import Any, NamedTuple

from pydicom import uid
from pydicom.dataelem import RawDataElement
from pydicom.filereader import data_element_generator, read_partial

from numbagpu.integrations.dicom.elements import PIXEL_DATA, SERIES_UID, WANTED, Elements
from numbagpu.integrations.dicom.errors import PARSING_ERRORS

_FLOAT_PIXEL_DATA = 0x7FE0_0008  # The first of the three kinds.


class Header(NamedTuple):
    """The elements up to the pixels, and the tag of the last that was begun."""

    elements: Elements
    last_tag: int

    @property
    def has_pixels(self) -> bool:
        return _is_pixels(self.last_tag)


def _is_pixels(tag: int) -> bool:
    return _FLOAT_PIXEL_DATA <= tag <= PIXEL_DATA


def read_header(data: bytes) -> Header:
    last_tag = 0

    def is_at_pixels(tag: int, *_: Any) -> bool:
        nonlocal last_tag
        last_tag = int(tag)
        return _is_pixels(last_tag)

    dataset = read_partial(io.BytesIO(data), is_at_pixels, specific_tags=list(WANTED))
    elements = Elements({int(element.tag): element.value for element in dataset.values()})
    return Header(elements, last_tag)


def surviving_series(data_set: bytes, syntax: str) -> str:
    """The SeriesInstanceUID, whatever damage follows it; or nothing, unless all of it is there."""
    try:
        if syntax == uid.DeflatedExplicitVRLittleEndian:
            data_set = zlib.decompressobj(-zlib.MAX_WBITS).decompress(data_set)
        for element in data_element_generator(
            io.BytesIO(data_set),
            is_implicit_VR=syntax == uid.ImplicitVRLittleEndian,
            is_little_endian=syntax != uid.ExplicitVRBigEndian,
            stop_when=lambda tag, *_: tag > SERIES_UID,
        ):
            if element.tag == SERIES_UID and _is_whole(element):
                return Elements({SERIES_UID: element.value}).text("SeriesInstanceUID")
    except PARSING_ERRORS:
        pass
    return ""


def _is_whole(element: Any) -> bool:
    return isinstance(element, RawDataElement) and len(element.value or b"") == element.length
