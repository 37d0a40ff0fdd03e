"""Gets at the bytes of whatever the caller passed."""

from __future__ import annotations

import array
import contextlib
import io
import mmap
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from numbagpu.htj2k import large_files
from numbagpu.htj2k.large_files import Data, LargeFile, check_unchanged

if TYPE_CHECKING:
    from numbagpu.htj2k.codestream.index import Index
    from numbagpu.htj2k.codestream.parsed_tiles import ParsedTiles


def is_path(source: Any) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(source, str | os.PathLike)


def expanded(path: str | os.PathLike[str]) -> str:
    """A leading ``~`` is the home folder, unless there is a file at the path as it stands."""
    text = os.fsdecode(path)
    return os.path.expanduser(text) if text[:1] == "~" and not os.path.lexists(text) else text


def name_of(source: Any) -> str | None:
    """Its path, or the name of its file."""
    name = source if is_path(source) else getattr(source, "name", None)
    return os.fsdecode(name) if is_path(name) else None


class OpenSource:
    """Bytes that were taken from a source earlier, and what is known of their layout."""

    def __init__(self, source: Any, *, partly: bool) -> None:
        self.name = name_of(source)
        self._data: Data | None = take_source(source, partly=partly)
        self._index: Index | None = None
        self._parsed: ParsedTiles | None = None

    def _checked_data(self) -> Data:
        if (data := self._data) is None:
            raise ValueError("the image is closed; read it inside its with block, or open it again")
        check_unchanged(data)
        return data


def take_source(source: Any, *, partly: bool) -> Data:
    """As ``read_source``, but if only a part will be used, a large file is left unread."""
    if partly and isinstance(source, OpenSource):
        return source._checked_data()
    if partly and is_path(source):
        with open(expanded(source), "rb", buffering=0) as file:
            return large_files.take_rest(file) or file.readall()
    is_file = partly and large_files.is_real(source)
    return (is_file and large_files.take_rest(source)) or read_source(source)


def read_source(source: Any) -> bytes | memoryview:
    """A path's or binary file's bytes, or a flat view of a bytes-like object.

    A file is read from its current position. Only a strided buffer is copied.
    """
    if type(source) is bytes:
        return source
    if is_path(source):
        with open(expanded(source), "rb", buffering=0) as file:
            return file.readall()
    if isinstance(source, OpenSource):
        if not isinstance(data := source._checked_data(), LargeFile):
            return data
        whole = data[:]
        check_unchanged(data)
        return whole
    try:
        view = memoryview(source)
    except TypeError:
        return _read_file(source)
    if isinstance(source, np.number) or view.format == "O":
        raise _not_a_source(source)
    return view.cast("B") if view.c_contiguous and view.nbytes else view.tobytes()


def _read_file(source: Any) -> bytes:
    if not hasattr(source, "read"):
        raise _not_a_source(source)
    if isinstance(source, io.TextIOBase) or isinstance(data := source.read(), str):
        raise TypeError("the file is open as text: open it with mode 'rb'")
    return bytes(data)


def _not_a_source(source: Any) -> TypeError:
    kind = "an array of objects" if isinstance(source, np.ndarray) else type(source).__name__
    return TypeError(f"a source is a path, a bytes-like object or a binary file, not {kind}")


def is_one_source(sources: Any) -> bool:
    """Whether what should be a list is a single source, though Python could iterate over it."""
    if isinstance(sources, np.ndarray):  # It may also hold paths, or a stream in each row.
        return sources.dtype.kind in "biuf" and (sources.ndim < 2 or sources.shape[1:] == (1,))
    single = (str, os.PathLike, bytes, bytearray, memoryview, array.array)
    return isinstance(sources, single) or hasattr(sources, "read")


def list_sources(sources: Iterable[Any], *, partly: bool) -> list[Any]:
    """A generator may refill a buffer, or move or close a file, so each is taken as it comes."""
    if type(sources) in (list, tuple, np.ndarray):
        return list(sources)
    listed: list[Any] = []
    kept: dict[Any, LargeFile] = {}
    versions: dict[str, tuple[int, ...]] = {}
    for source in sources:
        if is_path(source):
            _check_not_refilled(expanded(source), versions)
        taken = _taken(source, partly, kept)
        is_repeat = listed and type(taken) is type(listed[-1]) is bytes and taken == listed[-1]
        listed.append(listed[-1] if is_repeat else taken)
    return listed


def _check_not_refilled(path: str, versions: dict[str, tuple[int, ...]]) -> None:
    """Paths are read later, a part at a time, so each mention would get the last contents."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):  # It is reported in its turn.
        return
    version = status.st_ino, status.st_size, status.st_mtime_ns
    if versions.setdefault(path, version) != version:
        raise ValueError(
            f"the generator has rewritten {path} since it last yielded it; yield the file's bytes"
        )


def _taken(source: Any, partly: bool, kept: dict[Any, LargeFile]) -> Any:
    if isinstance(source, str | os.PathLike | bytes | OpenSource):
        return source
    if hasattr(source, "read") and not isinstance(source, mmap.mmap):
        with contextlib.suppress(OSError, ValueError):  # It is reported in its turn.
            is_fixed = large_files.is_real(source) and not source.writable()
            taken = OpenSource(source, partly=partly and is_fixed)
            if isinstance(taken._data, LargeFile):
                taken._data = taken._data.kept_among(kept)
            return taken
        return source
    data = read_source(source)
    return bytes(data) if may_change(data) else data


def may_change(data: Any) -> bool:
    """A read-only view may still show a buffer that its owner writes to."""
    while (owner := getattr(data, "obj", getattr(data, "base", None))) is not None:
        data = owner
    return not (isinstance(data, bytes | mmap.mmap) and memoryview(data).readonly)
