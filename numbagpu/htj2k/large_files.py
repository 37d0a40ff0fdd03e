"""Keeps a large file open, so that only the bytes which decoding needs are read.

They are read with ``pread``. A memory map would kill the process if the file were truncated.
"""

from __future__ import annotations

import copy
import ctypes
import io
import os
import stat
import weakref
from typing import Any

from numbagpu.jit.intrinsics.host_calls import call_at
from numbagpu.jit.portable import subroutine

LARGE_BYTES = 1 << 20  # A shorter file is sooner read whole.
# Compiled code knows a byte of a file by this plus its position, which is no memory's address.
IN_FILE = 1 << 62
PREAD = ctypes.cast(ctypes.CDLL(None).pread, ctypes.c_void_p).value or 0
UNREADABLE = "the file has been truncated since it was opened, or its storage has failed"
_MOST_AT_ONCE = 1 << 30  # The result of pread is taken as a C int.


class LargeFile:
    """The bytes from a file's position to its end. Slicing reads them.

    It has a descriptor of its own, which threads and forked processes may share.
    """

    def __init__(self, file: Any, status: os.stat_result) -> None:
        self._name = "the file" if isinstance(file.name, int) else os.fsdecode(file.name)
        self._status = status
        self.start: int = file.tell()
        self._length: int = status.st_size - self.start
        self._owner: LargeFile | None = None
        self.descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self.descriptor).atexit = False

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, where: slice) -> bytes:
        start, stop, _ = where.indices(len(self))
        pieces = []
        while start < stop:
            pieces.append(os.pread(self.descriptor, stop - start, self.start + start))
            if not pieces[-1]:
                raise self.change_error()
            start += len(pieces[-1])
        return b"".join(pieces)

    def narrowed(self, start: int, length: int) -> LargeFile:
        """Unlike a slice, it reads nothing."""
        part = copy.copy(self)
        part._owner, part.start, part._length = self, self.start + start, length
        return part

    def kept_among(self, kept: dict[Any, LargeFile]) -> bytes | LargeFile:
        """For holding any number at once. Those of one file share a descriptor, and a further
        file is read whole once ``kept`` has half of the descriptors that a process may open.
        """
        then = self._status
        key = then.st_dev, then.st_ino, then.st_size, then.st_mtime_ns, then.st_ctime_ns
        if key not in kept and 2 * len(kept) >= os.sysconf("SC_OPEN_MAX"):
            return self[:]
        first = kept.setdefault(key, self)
        return first.narrowed(self.start - first.start, len(self))

    def version(self) -> tuple[int, ...]:
        """The same for two only if they are of one file, which has not changed in between."""
        then = self._status
        return then.st_dev, then.st_ino, self.start, len(self), then.st_mtime_ns, then.st_ctime_ns

    def has_changed(self) -> bool:
        now, then = os.fstat(self.descriptor), self._status
        return (now.st_size, now.st_mtime_ns) != (then.st_size, then.st_mtime_ns)

    def change_error(self) -> OSError:
        return OSError(
            f"{self._name} has been truncated or changed since it was opened; open it again"
        )


Data = bytes | memoryview | LargeFile


def check_unchanged(data: Any) -> None:
    """For after reading, since what was read may be of two versions of a file."""
    if type(data) is LargeFile and data.has_changed():
        raise data.change_error()


def is_real(file: Any) -> bool:
    """Whether it reads its descriptor's own bytes, unlike a member of an archive, for example."""
    return type(getattr(file, "raw", file)) is io.FileIO


def take_rest(file: Any) -> LargeFile | None:
    """In place of a real file's ``read()``; or None, if that does as well or is the only way."""
    file.flush()
    status = os.fstat(file.fileno())
    if not (stat.S_ISREG(status.st_mode) and file.readable()):
        return None
    if status.st_size - file.tell() <= LARGE_BYTES:
        return None
    rest = LargeFile(file, status)
    file.seek(0, os.SEEK_END)
    return rest


def files_among(buffers: list[Any]) -> dict[int, LargeFile]:
    return {index: data for index, data in enumerate(buffers) if type(data) is LargeFile}


@subroutine
def read_at_least(
    pread: int, descriptor: int, position: int, least: int, most: int, target: int
) -> int:
    """Returns the bytes read, which are fewer only at the file's end, or -1 after an error.

    ``pread`` is ``PREAD``, which differs between processes, or another function like it.
    """
    done = 0
    while done < least:
        wanted = min(most - done, _MOST_AT_ONCE)
        count = call_at(pread, (descriptor, target + done, wanted, position + done))
        if count <= 0:
            return -1 if count < 0 else done
        done += count
    return done


@subroutine
def read_exactly(pread: int, descriptor: int, position: int, count: int, target: int) -> bool:
    """Says whether it could."""
    return bool(read_at_least(pread, descriptor, position, count, count, target) >= count)
