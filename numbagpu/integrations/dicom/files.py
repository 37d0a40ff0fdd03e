"""Reads a file's elements, and tells an image from a stray file and from a truncated one."""

from __future__ import annotations

import contextlib
import io
import os
import struct
import zlib
from collections.abc import Iterator
from typing import Any

from pydicom import Dataset, config, uid
from pydicom.errors import BytesLengthException, InvalidDicomError
from pydicom.filereader import read_partial

from numbagpu.htj2k.loading import is_path
from numbagpu.htj2k.sources import read_source
from numbagpu.integrations.dicom.elements import PIXEL_DATA, SERIES_UID, WANTED, Elements
from numbagpu.integrations.dicom.errors import (
    DicomError,
    NotAnImageError,
    NotDicomError,
    OtherSyntaxError,
)
from numbagpu.integrations.dicom.parsing import parse_data_set, parse_meta

SYNTAXES = (uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K)

_PREAMBLE, _PREFIX = 128, b"DICM"
_START = _PREAMBLE + len(_PREFIX)
_FLOAT_PIXEL_DATA = 0x7FE0_0008  # The first of the three kinds.
# What our parser and pydicom's raise for bytes that make no sense.
_PARSING_ERRORS = (
    BytesLengthException,
    EOFError,
    InvalidDicomError,
    LookupError,
    NotImplementedError,
    OSError,
    RecursionError,
    TypeError,
    ValueError,
    struct.error,
    zlib.error,
)


class Selection:
    """The series that is asked for, if any, and the others that were met."""

    def __init__(self, series_uid: str | None) -> None:
        self.series_uid = series_uid
        self.others: set[str] = set()

    def passes_over(self, elements: Elements, is_whole: bool) -> bool:
        """A truncated file may have lost some or all of its UID."""
        wanted, its_series = self.series_uid, elements.text("SeriesInstanceUID")
        if wanted is None or wanted == its_series:
            return False
        if not is_whole and wanted.startswith(its_series):
            return False
        self.others.add(its_series)
        return True


def listed(sources: Any) -> list[tuple[Any, str]]:
    """Each source with its name, which for one without a path is its place in the list."""
    single = isinstance(sources, bytes | bytearray | memoryview | Dataset) or is_path(sources)
    each = [sources] if single or hasattr(sources, "read") else sources
    return [(source, _name_of(source, number)) for number, source in enumerate(each)]


def _name_of(source: Any, number: int) -> str:
    path: Any = source if is_path(source) else getattr(source, "name", None)
    return os.fsdecode(path) if is_path(path) else f"source {number}"


@contextlib.contextmanager
def reporting_damage(name: str) -> Iterator[None]:
    try:
        yield
    except DicomError:
        raise
    except _PARSING_ERRORS as error:
        cause = "it ends within an element" if isinstance(error, struct.error) else error
        raise DicomError(
            f"{name} is truncated or damaged ({cause}); copy or export it again"
        ) from error


def read_elements(source: Any, name: str, selection: Selection) -> Elements | None:
    """Those of an HTJ2K image, or None if it is not of the series asked for."""
    data = _read(source, name)
    with reporting_damage(name):
        meta, start = parse_meta(data, _START)
        if not (syntax := meta.text("TransferSyntaxUID")):
            raise ValueError("TransferSyntaxUID is missing")
        if syntax in SYNTAXES:
            try:
                elements = parse_data_set(data, start)
            except _PARSING_ERRORS:
                header = parse_data_set(data, start, SERIES_UID)
                if selection.passes_over(header, is_whole=SERIES_UID in header):
                    return None
                raise
            has_pixels = PIXEL_DATA in elements
        else:
            elements, has_pixels = _read_other_syntax(data)
        if selection.passes_over(elements, is_whole=has_pixels):
            return None
        if not has_pixels:
            kind = _uid_name(meta.text("MediaStorageSOPClassUID"))
            if "Image Storage" in kind or (syntax in SYNTAXES and elements.raw("Rows")):
                raise EOFError("it ends before its pixels")
            raise NotAnImageError(f"{name} ({kind}) has no pixels; leave it out")
        if syntax not in SYNTAXES:
            raise OtherSyntaxError(
                f"{name} has the transfer syntax '{_uid_name(syntax)}', and numbagpu decodes "
                "only HTJ2K; read it with pydicom, or if it is of another series, leave it out "
                "or pass series_uid"
            )
    return elements


def _read(source: Any, name: str) -> bytes:
    if isinstance(source, Dataset):
        raise TypeError(
            "a source is a path, a bytes-like object or a binary file, not a pydicom Dataset; "
            "pass its filename, or use its pixel_array with the plug-in"
        )
    if not is_path(source):
        data = bytes(read_source(source))
        _check_start(data[:_START], name)
        return data
    with open(source, "rb", buffering=0) as file:
        start = file.read(_START)  # A stray file may be huge.
        _check_start(start, name)
        if not file.seekable():
            return start + file.readall()
        file.seek(0)
        return file.readall()


def _check_start(start: bytes, name: str) -> None:
    if start[_PREAMBLE:] == _PREFIX:
        return
    if (bytes(_PREAMBLE) + _PREFIX).startswith(start):
        raise NotDicomError(f"{name} is truncated to {len(start)} bytes; copy or export it again")
    raise NotDicomError(f"{name} is not a DICOM file, having no 'DICM' at byte 128; leave it out")


def _uid_name(value: str) -> str:
    return str(uid.UID(value, config.IGNORE).name)


def _read_other_syntax(data: bytes) -> tuple[Elements, bool]:
    """Its elements up to the pixels, and whether there are any."""
    has_pixels = False

    def is_at_pixels(tag: int, *_: Any) -> bool:
        nonlocal has_pixels
        has_pixels = _FLOAT_PIXEL_DATA <= tag <= PIXEL_DATA
        return has_pixels

    dataset = read_partial(io.BytesIO(data), is_at_pixels, specific_tags=list(WANTED))
    return Elements({int(element.tag): element.value for element in dataset.values()}), has_pixels
