"""Reads, through pydicom, the headers of files that will not be decoded, in any syntax.

They say which series a file is of, and whether one without pixels has lost them or never had any.
"""

from __future__ import annotations

import io
import zlib
from typing import Any, NamedTuple

from pydicom import config, uid
from pydicom.dataelem import RawDataElement
from pydicom.filereader import data_element_generator, read_partial

from numbagpu.integrations.dicom.errors import PARSING_ERRORS, NotAnImageError, PerhapsAnImageError
from numbagpu.integrations.dicom.parsing import PIXEL_DATA, SERIES_UID, WANTED, Elements

_FLOAT_PIXEL_DATA = 0x7FE0_0008  # The first of the three kinds.
_ROWS = 0x0028_0010
# Parts of the names of the standard's classes that always have pixels.
_IMAGES = (
    "Image Storage",
    "Enhanced US Volume",
    "Parametric Map",
    "Ophthalmic Thickness Map",
    "Corneal Topography Map",
    "B-scan Volume Analysis",
)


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


def uid_name(value: str) -> str:
    return str(uid.UID(value, config.IGNORE).name)


def missing_pixels(name: str, sop_class: str, header: Header, is_htj2k: bool) -> Exception:
    """The error for a file without pixels. It is an ``EOFError`` if they have been lost."""
    kind, has_rows = uid_name(sop_class), any(header.elements.raw("Rows") or b"")
    is_image = sop_class == uid.SegmentationStorage or any(part in kind for part in _IMAGES)
    # A dose may be only histograms, and a class that pydicom cannot name may be anything.
    is_undecided = sop_class == uid.RTDoseStorage or kind == sop_class or "AIT Storage" in kind
    seems_cut = is_undecided and (has_rows or header.last_tag <= _ROWS)
    if is_image or (is_htj2k and (has_rows or seems_cut)):
        return EOFError("it ends before its pixels")
    if seems_cut or (is_undecided and is_htj2k):
        return PerhapsAnImageError(
            f"{name} ({kind}) has no pixels, and may be truncated; restore it or leave it out"
        )
    return NotAnImageError(f"{name} ({kind}) has no pixels; leave it out")
