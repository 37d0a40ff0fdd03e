"""What the caller passed, as named sources that compiled code can read."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from pydicom import Dataset

from numbagpu.htj2k.addresses import hold
from numbagpu.htj2k.large_files import LargeFile
from numbagpu.htj2k.sources import expanded, is_one_source, is_path, may_change, take_source
from numbagpu.integrations.dicom.parser.reader import MEMORY, OPEN, PATH


class Source(NamedTuple):
    """``data`` is a MEMORY source's bytes, an OPEN one's file, or a PATH as a C string."""

    name: str
    kind: int
    data: Any
    is_in_folder: bool = False
    position: int = 0  # Where an open file stood.

    def read(self, at: int, count: int) -> bytes:
        if self.kind != PATH:
            return bytes(self.data[at : at + count])
        with open(self.data[:-1], "rb") as file:
            file.seek(at)
            return file.read(count)

    def size(self) -> int:
        return len(self.data) if self.kind != PATH else os.stat(self.data[:-1]).st_size


def path_source(path: str, *, is_in_folder: bool = False) -> Source:
    if "\0" in path:
        raise ValueError(f"the path {path!r} has a null character; pass a file's contents as bytes")
    return Source(path, PATH, os.fsencode(path) + b"\0", is_in_folder)


def source_table(sources: Sequence[Source], dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """Rows of zeros that start with SOURCE_FIELDS, and what keeps their addresses good."""
    table = np.zeros(len(sources), dtype)
    table["kind"] = [source.kind for source in sources]
    buffers = [b"" if source.kind == OPEN else source.data for source in sources]
    held, table["address"], table["length"] = hold(buffers)
    for index, source in enumerate(sources):
        if source.kind == OPEN:
            table["address"][index], table["origin"][index] = (
                source.data.descriptor,
                source.position,
            )
    return table, held


def as_path(given: Any) -> str | None:
    return expanded(given) if is_path(given) else None


def listed(given: Any, *, partly: bool = False) -> Iterator[Source]:
    """``partly`` says that little of each will be used, so a large open file is not read whole."""
    if isinstance(given, Dataset) or is_one_source(given):
        given = [given]
    # An iterator may fill the same buffer again before this one has been decoded.
    copies = not isinstance(given, list | tuple | np.ndarray)
    for number, each in enumerate(given):
        if (path := as_path(each)) is not None:
            yield path_source(path)
        else:
            yield _memory_source(each, number, copies, partly)


def _memory_source(given: Any, number: int, copies: bool, partly: bool) -> Source:
    if isinstance(given, Dataset):
        raise TypeError(
            "a source is a path, a bytes-like object or a binary file, not a pydicom Dataset; "
            "pass its filename, or use its pixel_array with the plug-in"
        )
    name, position = as_path(getattr(given, "name", None)) or f"source {number}", _position(given)
    data = take_source(given, partly=partly)
    if isinstance(data, LargeFile):
        return Source(name, OPEN, data, position=data.start)
    if copies and may_change(data):
        data = bytes(data)
    return Source(name, MEMORY, np.frombuffer(data, np.uint8), position=position)


def _position(given: Any) -> int:
    try:
        return int(given.tell()) if hasattr(given, "tell") else 0
    except OSError:  # A pipe has none.
        return 0
