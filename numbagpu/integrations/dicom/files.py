"""Reads a file's elements, and tells an image from a stray file and from a truncated one."""

from __future__ import annotations

import contextlib
import os
import struct
from collections.abc import Iterator
from typing import Any

from pydicom import Dataset, uid

from numbagpu.htj2k.pipeline.loading import is_path
from numbagpu.integrations.dicom.elements import PIXEL_DATA, Elements
from numbagpu.integrations.dicom.errors import PARSING_ERRORS, DicomError, OtherSyntaxError
from numbagpu.integrations.dicom.headers import read_header, surviving_series
from numbagpu.integrations.dicom.kinds import missing_pixels, uid_name
from numbagpu.integrations.dicom.opening import START, read_bytes
from numbagpu.integrations.dicom.parsing import parse_data_set, parse_meta

SYNTAXES = (uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K)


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
    data = read_bytes(source, name)
    with reporting_damage(name):
        meta, start = parse_meta(data, START)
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
