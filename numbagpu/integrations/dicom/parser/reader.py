"""Reads a file through a small window, so that whatever is skipped costs nothing.

For a source in memory, the window is all of it. Threads that read files from Python spend longer
queueing for the GIL than reading, so compiled code calls the C library itself.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import int64, uint8

from numbagpu.htj2k.addresses import address_of
from numbagpu.htj2k.codestream.state import integers
from numbagpu.htj2k.large_files import read_at_least
from numbagpu.jit.host import native_address
from numbagpu.jit.intrinsics.host_calls import call_at, copy_bytes
from numbagpu.jit.portable import items_at, row_reader, subroutine
from numbagpu.runtime.threads import run_compiled

# What a source's address is: that of its bytes, of its path, or of a function like pread; or the
# descriptor of an open file, in which the source starts at ``origin``.
MEMORY, PATH, CALLBACK, OPEN = range(4)
SOURCE_FIELDS = "kind address length origin"

# ``window`` is the address of the source's bytes from ``start`` on, of which it has ``length``.
# ``descriptor`` is one that the reader must close, and ``handle`` is what ``read`` is given.
_READER = integers(
    "open close pread read buffer scratch descriptor handle origin has_failed window start length"
)
reader_at = row_reader(_READER)

_WINDOW_BYTES = 8 << 10  # Most headers fit, and copying it takes less time than a system call.
SCRATCH_BYTES = 4 << 10
_OPEN_FLAGS = os.O_RDONLY | os.O_CLOEXEC
_C_FUNCTIONS = tuple(
    ctypes.cast(getattr(ctypes.CDLL(None), name), ctypes.c_void_p).value
    for name in ("open", "close", "pread")
)


def run_readers(function: Any, threads: int, arguments: Sequence[int]) -> None:
    """Calls ``function(reader, *arguments)`` so many times on the pool, each with a new reader."""
    memory = np.empty((threads, _WINDOW_BYTES + SCRATCH_BYTES), np.uint8)
    buffers = range(first := address_of(memory), first + memory.nbytes, memory.shape[1])
    rows = [(*_C_FUNCTIONS, 0, at, at + _WINDOW_BYTES, -1, 0, 0, 0, 0, 0, 0) for at in buffers]
    readers = np.array(rows, np.int64)
    each = range(first := address_of(readers), first + readers.nbytes, _READER.itemsize)
    code = native_address(function)
    if None in run_compiled([(code, reader, *arguments) for reader in each], threads):
        raise AssertionError(f"{function.__name__} raised an exception")


@subroutine
def open_source(reader: Any, source: Any) -> None:
    reader.start = reader.length = reader.read = reader.has_failed = 0
    reader.window, reader.origin = reader.buffer, source.origin
    if source.kind == MEMORY:
        reader.window, reader.length = source.address, source.length
    elif source.kind == CALLBACK:
        reader.read = source.address
    elif source.kind == OPEN:
        reader.read, reader.handle = reader.pread, source.address
    else:
        reader.handle = reader.descriptor = call_at(
            reader.open, (source.address, int64(_OPEN_FLAGS))
        )
        reader.read, reader.has_failed = reader.pread, reader.descriptor < 0


@subroutine
def close_source(reader: Any) -> None:
    if reader.descriptor >= 0:
        call_at(reader.close, (reader.descriptor,))
    reader.descriptor = -1


@subroutine
def _read(reader: Any, at: int, target: int, least: int, most: int) -> int:
    if reader.has_failed or not reader.read:
        return 0
    done = read_at_least(reader.read, reader.handle, reader.origin + at, least, most, target)
    reader.has_failed = done < 0
    return 0 if done < 0 else done


@subroutine
def _fill_window(reader: Any, at: int, count: int) -> bool:
    reader.start, reader.length = at, _read(reader, at, reader.buffer, count, int64(_WINDOW_BYTES))
    return bool(reader.length >= count)


@subroutine
def has(reader: Any, at: int, count: int) -> bool:
    """Brings a few bytes into the window, and says whether the source has them."""
    if reader.start <= at and at + count <= reader.start + reader.length:
        return True
    return bool(reader.read != 0 and _fill_window(reader, int64(at), int64(count)))


@subroutine
def byte(reader: Any, at: int) -> Any:
    """One that is in the window."""
    return int64(items_at(reader.window, reader.length, uint8)[at - reader.start])


@subroutine
def number(reader: Any, at: int, size: int, is_big_endian: bool) -> Any:
    value = 0
    for k in range(size):
        value = value << 8 | byte(reader, at + (k if is_big_endian else size - 1 - k))
    return value


@subroutine
def tag_at(reader: Any, at: int, is_big_endian: bool) -> Any:
    return number(reader, at, 2, is_big_endian) << 16 | number(reader, at + 2, 2, is_big_endian)


@subroutine
def copy_range(reader: Any, at: int, count: int, target: int) -> bool:
    """Says whether the source has all of it. What is not in the window goes straight there."""
    done = 0
    if reader.start <= at < reader.start + reader.length:
        done = min(count, reader.start + reader.length - at)
        copy_bytes(target, reader.window + at - reader.start, done)
    rest = count - done
    return bool(_read(reader, at + done, target + done, rest, rest) == rest)
