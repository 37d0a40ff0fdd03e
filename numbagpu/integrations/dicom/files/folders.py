"""Lists folders, and chooses the images among their files by their contents alone."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator
from typing import Any

from numbagpu.htj2k.large_files import LargeFile
from numbagpu.integrations.archives.folders import entries
from numbagpu.integrations.dicom.errors import (
    DicomError,
    NotAnImageError,
    PerhapsAnImageError,
    shortened,
)
from numbagpu.integrations.dicom.files.headers import Header, read_headers
from numbagpu.integrations.dicom.files.sources import Source, as_path, listed, path_source

_CANNOT_OPEN = (errno.EACCES, errno.EPERM, errno.ENOENT, errno.ELOOP)


class Selection:
    """The series that is asked for, if any, the others that were met, and doubts to warn of."""

    def __init__(self, series_uid: str | None = None) -> None:
        self.series_uid = series_uid
        self.others: set[str] = set()
        self.doubts: list[str] = []
        self.large_files: list[LargeFile] = []  # Open ones, which are read bit by bit.
        self._files = 0

    def images(self, given: Any, *, partly: bool = False) -> Iterator[Header]:
        """The headers of a folder's images, or of the files given, which must all be images."""
        folder = as_folder(given)
        sources = folder_sources(entries(folder)[0]) if folder else listed(given, partly=partly)
        for header in read_headers(sources):
            self._files += 1
            if isinstance(header.source.data, LargeFile):
                self.large_files.append(header.source.data)
            if header.error is not None and self.passes_over(header):
                continue
            if self.series_uid is not None and self._is_of_another(header):
                continue
            if header.error is not None:
                raise header.error
            yield header

    def nothing_in(self, given: Any) -> DicomError:
        """The error for finding no images."""
        which = "" if self.series_uid is None else f" of the series '{self.series_uid}'"
        if folder := as_folder(given):
            place = f"in {folder}"
            remedy = "subfolders are not searched, so pass the right one, which scan can find"
        else:
            place, remedy = (
                f"among the {self._files} files given",
                "pass the series' files or folder",
            )
        if self.others:
            remedy = f"choose one of those there: {shortened(sorted(map(repr, self.others)))}"
        message = f"there are no DICOM images{which} {place}; {remedy}"
        return DicomError(". ".join([message, *self.doubts[:1]]))

    def _is_of_another(self, header: Header) -> bool:
        its_series = header.elements.text("SeriesInstanceUID")
        if self.series_uid and not its_series and header.error is None:
            raise DicomError(
                f"{header.source.name} has no SeriesInstanceUID, so it may be a slice of "
                f"'{self.series_uid}'; give it its UID, or leave it out"
            )
        if its_series in ("", self.series_uid):
            return False
        self.others.add(its_series)
        return True

    def passes_over(self, header: Header) -> bool:
        """Whether a file with an error is a folder's stray one, rather than a damaged image."""
        error, name = header.error, header.source.name
        cannot_open = isinstance(error, OSError) and error.errno in _CANNOT_OPEN
        if not header.source.is_in_folder or not (
            cannot_open or isinstance(error, NotAnImageError)
        ):
            return False
        # A slice that is lost from either end leaves no gap in the positions.
        is_doubtful = cannot_open or isinstance(error, PerhapsAnImageError)
        its_series = header.elements.text("SeriesInstanceUID")
        is_ours = self.series_uid is None or its_series in ("", self.series_uid)
        if is_doubtful and is_ours and not os.path.basename(name).startswith("."):
            self.doubts.append(passed_over(name, error))
        return True


def passed_over(name: str, error: Exception | None) -> str:
    if isinstance(error, OSError):
        problem = f"{name} cannot be opened ({error.strerror})"
    else:
        problem = str(error).rpartition("; ")[0] or str(error)
    return f"{problem}, so it was passed over; if it belongs to a series, restore it"


def as_folder(given: Any) -> str | None:
    path = as_path(given)
    return path if path is not None and os.path.isdir(path) else None


def folder_sources(paths: list[str]) -> list[Source]:
    return [path_source(path, is_in_folder=True) for path in paths]
