"""Reads a file's elements, and tells an image from a stray file and from a truncated one."""

from __future__ import annotations

import contextlib
import os
import struct
from collections.abc import Iterator
from typing import Any

from pydicom import Dataset, uid

from numbagpu.htj2k.pipeline.loading import is_path
from numbagpu.htj2k.sources import read_source
from numbagpu.integrations.dicom.errors import (
    PARSING_ERRORS,
    DicomError,
    NotDicomError,
    OtherSyntaxError,
    RemnantError,
)
from numbagpu.integrations.dicom.headers import (
    missing_pixels,
    read_header,
    surviving_series,
    uid_name,
)
from numbagpu.integrations.dicom.parsing import PIXEL_DATA, Elements, parse_data_set, parse_meta

SYNTAXES = (uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K)
_PREAMBLE, _PREFIX = 128, b"DICM"
_START = _PREAMBLE + len(_PREFIX)


class Selection:
    """The series that is asked for, if any, and the others that were met."""

    def __init__(self, series_uid: str | None) -> None:
        self.series_uid = series_uid
        self.others: set[str] = set()

    def passes_over(self, its_series: str) -> bool:
        """Only a file that is known to be of another series."""
        if self.series_uid is None or its_series in ("", self.series_uid):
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
    except PARSING_ERRORS as error:
        cause = "it ends within an element" if isinstance(error, struct.error) else error
        raise DicomError(
            f"{name} is truncated or damaged ({cause}); copy or export it again"
        ) from error


def read_elements(source: Any, name: str, selection: Selection) -> Elements | None:
    """Those of an HTJ2K image, or None if it is not of the series asked for."""
    data = _read_bytes(source, name)
    with reporting_damage(name):
        meta, start = parse_meta(data, _START)
        if not (syntax := meta.text("TransferSyntaxUID")):
            raise ValueError("TransferSyntaxUID is missing")
        try:
            elements = _image_elements(data, start, meta, name)
        except PARSING_ERRORS:
            if selection.series_uid is None:
                raise
            if selection.passes_over(surviving_series(data[start:], syntax)):
                return None
            raise
        its_series = elements.text("SeriesInstanceUID")
    if selection.passes_over(its_series):
        return None
    if selection.series_uid and not its_series:
        raise DicomError(
            f"{name} has no SeriesInstanceUID, so it may be a slice of '{selection.series_uid}'; "
            "give it its UID, or leave it out"
        )
    if syntax not in SYNTAXES:
        raise OtherSyntaxError(
            f"{name} has the transfer syntax '{uid_name(syntax)}', and numbagpu decodes "
            "only HTJ2K; read it with pydicom, or if it is of another series, leave it out "
            "or pass series_uid"
        )
    return elements


def _image_elements(data: bytes, start: int, meta: Elements, name: str) -> Elements:
    """In any syntax. A file that is damaged or has no pixels raises one of ``PARSING_ERRORS``."""
    is_htj2k = meta.text("TransferSyntaxUID") in SYNTAXES
    if is_htj2k and PIXEL_DATA in (elements := parse_data_set(data, start)):
        return elements
    header = read_header(data)
    if is_htj2k or not header.has_pixels:
        raise missing_pixels(name, meta.text("MediaStorageSOPClassUID"), header, is_htj2k)
    return header.elements


def _read_bytes(source: Any, name: str) -> bytes:
    if isinstance(source, Dataset):
        raise TypeError(
            "a source is a path, a bytes-like object or a binary file, not a pydicom Dataset; "
            "pass its filename, or use its pixel_array with the plug-in"
        )
    return _read_path(source, name) if is_path(source) else _read_object(source, name)


def _read_path(path: Any, name: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        start = file.read(_START)  # A stray file may be huge.
        _check_start(start, name)
        if not file.seekable():
            return start + file.readall()
        file.seek(0)
        return file.readall()


def _read_object(source: Any, name: str) -> bytes:
    position = _position(source)
    data = bytes(read_source(source))
    if position and data[_PREAMBLE:_START] != _PREFIX:
        place = "where no DICOM file starts" if data else "which is its end"
        raise DicomError(f"{name} was read from byte {position}, {place}; call its seek(0) first")
    _check_start(data[:_START], name)
    return data


def _position(source: Any) -> int:
    try:
        return int(source.tell()) if hasattr(source, "tell") else 0
    except OSError:  # A pipe has none.
        return 0


def _check_start(start: bytes, name: str) -> None:
    if start[_PREAMBLE:] == _PREFIX:
        return
    if (bytes(_PREAMBLE) + _PREFIX).startswith(start):
        raise RemnantError(f"{name} is truncated to {len(start)} bytes; copy or export it again")
    # A preamble may hold anything, but unlike a short note it is padded with zeros.
    is_remnant = not any(start) or (len(start) < _START and 0 in start)
    kind = RemnantError if is_remnant else NotDicomError
    raise kind(f"{name} is not a DICOM file, having no 'DICM' at byte 128; leave it out")
