"""Maps large files, so that only the pages which decoding touches are read."""

from __future__ import annotations

import contextlib
import errno
import io
import mmap
import os
import stat
from collections.abc import Callable, Iterator
from typing import Any

MAPPED_BYTES = 1 << 20  # A shorter file is read about as soon as it is mapped.


class FileMap(mmap.mmap):
    """A whole file, read-only. Unlike a caller's map, it loses nothing if its pages are dropped."""

    _path: Any
    _status: os.stat_result

    def version(self) -> tuple[int, ...]:
        """The same for two maps only if they are of one file, which has not changed in between."""
        now = self._status
        return now.st_dev, now.st_ino, len(self), now.st_mtime_ns, now.st_ctime_ns

    def has_changed(self) -> bool:
        """To touch a page that the file has lost would kill the process."""
        if self.size() != len(self):
            return True
        try:  # By its path, since a descriptor for this would halve how many files can be open.
            now = os.stat(self._path)
        except OSError:
            return False
        return os.path.samestat(now, self._status) and now.st_mtime_ns != self._status.st_mtime_ns

    def change_error(self) -> OSError:
        name = "the file" if isinstance(self._path, int) else os.fsdecode(self._path)
        return OSError(f"{name} has been truncated or changed since it was opened; open it again")


def is_real(file: Any) -> bool:
    """Whether it reads its descriptor's own bytes, unlike a member of an archive, for example."""
    return type(getattr(file, "raw", file)) is io.FileIO


def map_rest(file: Any) -> memoryview | None:
    """As a real file's ``read()``; or None, if that would do as well or is the only way."""
    file.flush()
    status = os.fstat(file.fileno())
    if not (stat.S_ISREG(status.st_mode) and file.readable()):
        return None
    if status.st_size - (position := file.tell()) <= MAPPED_BYTES:
        return None
    try:
        whole = FileMap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        if error.errno == errno.ENODEV:  # Its file system has no maps.
            return None
        raise
    whole._path = file.name if isinstance(file.name, int) else os.path.abspath(file.name)
    whole._status = status
    file.seek(0, os.SEEK_END)
    return memoryview(whole)[position:]


def map_of(data: Any) -> FileMap | None:
    owner = getattr(data, "obj", None)
    return owner if isinstance(owner, FileMap) else None


def maps_among(buffers: list[Any]) -> dict[FileMap, list[int]]:
    """Each map, with the indices of its views."""
    found: dict[FileMap, list[int]] = {}
    for index, data in enumerate(buffers):
        if type(data) is memoryview and (whole := map_of(data)):
            found.setdefault(whole, []).append(index)
    return found


@contextlib.contextmanager
def skimming(data: bytes | memoryview) -> Iterator[Callable[[int, int], None]]:
    """For touching a few bytes all over a file, which would otherwise bring in the whole of it.

    Nothing is read ahead meanwhile. It gives a function that drops the pages of a range of `data`.
    """
    whole = map_of(data)
    if whole is None or not hasattr(whole, "madvise"):
        yield lambda *_: None
        return

    def drop(start: int, stop: int) -> None:
        first = (len(whole) - len(data) + start) & -mmap.PAGESIZE
        with contextlib.suppress(OSError):  # The process has locked its pages.
            whole.madvise(mmap.MADV_DONTNEED, first, stop - start + mmap.PAGESIZE)

    whole.madvise(mmap.MADV_RANDOM)
    try:
        yield drop
    finally:
        whole.madvise(mmap.MADV_NORMAL)
