"""Reads a folder, and tells a stray file from a slice that has been lost."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from numbagpu.integrations.dicom.errors import (
    DicomError,
    NotAnImageError,
    NotDicomError,
    OtherSyntaxError,
    PerhapsAnImageError,
    RemnantError,
)
from numbagpu.integrations.dicom.files import Selection
from numbagpu.integrations.dicom.frames import Frame, frames_of

_CANNOT_OPEN = (errno.EACCES, errno.EPERM, errno.ENOENT, errno.ELOOP)
_NUMBER = re.compile(r"[0-9a-f]*[0-9][0-9a-f]*")
_HEX_DIGIT = re.compile(r"[0-9a-f]")
_EXTENSION = re.compile(r"(\.[a-z]+)?\Z")


class Contents(NamedTuple):
    """Each image's frames, doubts for the user to be told, and the files that are not DICOM."""

    files: list[list[Frame]]
    doubts: list[str]
    strays: list[str]


def read_folder(folder: Any, selection: Selection) -> Contents:
    """On one thread: parsing holds the GIL, and more threads only make it slower."""
    with os.scandir(os.fsdecode(folder)) as entries:
        paths = sorted(entry.path for entry in entries if _may_be_a_slice(entry))
    images: dict[str, list[Frame]] = {}
    unknown: dict[str, Exception] = {}
    refusal = None
    for path in paths:
        try:
            images[path] = frames_of(path, path, selection)
        except (NotDicomError, PerhapsAnImageError) as error:
            unknown[path] = error
        except NotAnImageError:
            continue
        except OtherSyntaxError as error:
            refusal = refusal or error
        except OSError as error:
            if error.errno not in _CANNOT_OPEN:
                raise
            unknown[path] = error
    if refusal:
        uids = sorted({f"'{frames[0].series_uid}'" for frames in images.values() if frames})
        hint = f". The HTJ2K files here are of the series {', '.join(uids)}" if uids else ""
        raise DicomError(f"{refusal}{hint}")
    strays = [path for path, error in unknown.items() if isinstance(error, NotDicomError)]
    return Contents(list(images.values()), _doubts(unknown, list(images)), strays)


def _may_be_a_slice(entry: os.DirEntry[str]) -> bool:
    """A broken link may stand for one."""
    return (entry.is_symlink() and not os.path.exists(entry)) or entry.is_file()


def _doubts(unknown: dict[str, Exception], slices: list[str]) -> list[str]:
    """A slice lost from either end leaves no gap in the positions. Only its file gives it away."""
    if not unknown:
        return []
    names, doubts = _SliceNames(slices), []
    for path, error in unknown.items():
        is_doubtful = _is_doubtful(path, error, names)
        is_lost = names.match(path) or (is_doubtful and not slices)
        # Whole objects without pixels are often numbered along with the slices.
        if is_lost and not isinstance(error, PerhapsAnImageError):
            raise DicomError(
                f"{path} {_problem(error)}, but seems to be a slice; "
                "restore it, or move it out of the folder"
            ) from error
        if is_doubtful:
            doubts.append(
                f"{path} {_problem(error)}, so it was passed over; if it is a slice, restore it"
            )
    return doubts


def _is_doubtful(path: str, error: Exception, names: _SliceNames) -> bool:
    if _name(path).startswith("."):  # Such as macOS's and editors' companions.
        return False
    if not isinstance(error, NotDicomError) or path.lower().endswith(".dcm"):
        return True
    return isinstance(error, RemnantError) and names.allow_extension(path)


def _problem(error: Exception) -> str:
    if isinstance(error, OSError):
        return f"cannot be opened ({error.strerror})"
    if isinstance(error, PerhapsAnImageError):
        return "has no pixels and may be truncated"
    return "is truncated or is not DICOM"


class _SliceNames:
    """Says how much a file's name is like those of a folder's slices."""

    def __init__(self, paths: Iterable[str]) -> None:
        names = list(map(_name, paths))
        self._patterns = {pattern for name in names for pattern in _patterns(name)}
        self._extensions = set(map(_extension, names))

    def match(self, path: str) -> bool:
        """Whether it is named like a slice but for its numbers."""
        return not self._patterns.isdisjoint(_patterns(_name(path)))

    def allow_extension(self, path: str) -> bool:
        """Where the slices' extensions vary, they rule nothing out."""
        return len(self._extensions) > 1 or _extension(_name(path)) in self._extensions


def _name(path: str) -> str:
    return os.path.basename(path).lower()


def _patterns(name: str) -> tuple[str, str]:
    """A hexadecimal number may be all letters, and then only its width tells it from a word."""
    return _NUMBER.sub("#", name), _HEX_DIGIT.sub("?", name)


def _extension(name: str) -> str:
    return str(_EXTENSION.findall(name)[0])
