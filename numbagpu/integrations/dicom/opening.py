"""Gets a source's bytes, if they start as a DICOM file's do."""

from __future__ import annotations

from typing import Any

from pydicom import Dataset

from numbagpu.htj2k.pipeline.loading import is_path
from numbagpu.htj2k.sources import read_source
from numbagpu.integrations.dicom.errors import DicomError, NotDicomError, RemnantError

_PREAMBLE, _PREFIX = 128, b"DICM"
START = _PREAMBLE + len(_PREFIX)


def read_bytes(source: Any, name: str) -> bytes:
    if isinstance(source, Dataset):
        raise TypeError(
            "a source is a path, a bytes-like object or a binary file, not a pydicom Dataset; "
            "pass its filename, or use its pixel_array with the plug-in"
        )
    return _read_path(source, name) if is_path(source) else _read_object(source, name)


def _read_path(path: Any, name: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        start = file.read(START)  # A stray file may be huge.
        _check_start(start, name)
        if not file.seekable():
            return start + file.readall()
        file.seek(0)
        return file.readall()


def _read_object(source: Any, name: str) -> bytes:
    position = _position(source)
    data = bytes(read_source(source))
    if position and data[_PREAMBLE:START] != _PREFIX:
        place = "where no DICOM file starts" if data else "which is its end"
        raise DicomError(f"{name} was read from byte {position}, {place}; call its seek(0) first")
    _check_start(data[:START], name)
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
    is_remnant = not any(start) or (len(start) < START and 0 in start)
    kind = RemnantError if is_remnant else NotDicomError
    raise kind(f"{name} is not a DICOM file, having no 'DICM' at byte 128; leave it out")
