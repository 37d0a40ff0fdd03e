"""Reads a folder, and tells a stray file from a slice that has been lost."""

from __future__ import annotations

import errno
import os
import re
from typing import Any, NamedTuple

from numbagpu.integrations.dicom.errors import (
    DicomError,
    NotAnImageError,
    NotDicomError,
    OtherSyntaxError,
)
from numbagpu.integrations.dicom.files import Selection
from numbagpu.integrations.dicom.frames import Frame, frames_of

_CANNOT_OPEN = (errno.EACCES, errno.EPERM, errno.ENOENT, errno.ELOOP)
_NUMBER = re.compile(r"[0-9a-f]*[0-9][0-9a-f]*")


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
        except NotDicomError as error:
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
    return Contents(list(images.values()), _doubts(unknown, set(map(_pattern, images))), strays)


def _may_be_a_slice(entry: os.DirEntry[str]) -> bool:
    """A broken link may stand for one."""
    if entry.is_symlink() and not os.path.exists(entry):
        return True
    return entry.is_file()


def _pattern(path: str) -> str:
    return _NUMBER.sub("#", os.path.basename(path).lower())


def _doubts(unknown: dict[str, Exception], patterns: set[str]) -> list[str]:
    """A slice lost from either end leaves no gap in the positions. Only its name gives it away."""
    doubts = []
    for path, error in unknown.items():
        pattern = _pattern(path)
        if isinstance(error, OSError):
            problem, is_doubtful = f"{path} cannot be opened ({error.strerror})", True
        else:
            problem, is_doubtful = f"{path} is truncated or is not DICOM", pattern.endswith(".dcm")
        is_doubtful &= not pattern.startswith(".")  # Such as macOS's and editors' companions.
        if pattern in patterns or (is_doubtful and not patterns):
            raise DicomError(
                f"{problem}, but seems to be a slice; restore it, or move it out of the folder"
            ) from error
        if is_doubtful:
            doubts.append(f"{problem}, so it was passed over; if it is a slice, restore it")
    return doubts
