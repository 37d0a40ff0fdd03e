"""Reads parts of a deflated data set, in a fixed amount of memory whatever lies between them."""

from __future__ import annotations

import contextlib
import ctypes
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from numbagpu.integrations.dicom.errors import check_size, damaged
from numbagpu.integrations.dicom.files.sources import Source

_PIECE_BYTES = 64 << 10
_PREAD = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_int64] * 4)


class Deflated(NamedTuple):
    """A data set that starts at a byte of its file, and has ``size`` bytes until it is inflated."""

    source: Source
    start: int
    size: int

    def __hash__(self) -> int:
        return id(self)  # A source's bytes may be many, or mutable.

    def read(self, at: int, count: int) -> bytes:
        return Inflater(self).read(at, count)


class Inflater:
    """Going back by more than a piece means inflating again from the start."""

    def __init__(self, deflated: Deflated) -> None:
        self._deflated = deflated
        self._rewind()

    def _rewind(self) -> None:
        self._stream = zlib.decompressobj(-zlib.MAX_WBITS)
        self._next_input = self._deflated.start
        self._previous = self._piece = b""
        self._piece_start = 0

    def read(self, at: int, count: int) -> bytes:
        return b"".join(self.pieces(at, count))

    def pieces(self, at: int, count: int) -> Iterator[bytes]:
        """Fewer bytes only if the data set ends first."""
        stop = at + count
        check_size(self._deflated.source.name, stop, self._deflated.size)
        if at < self._piece_start - len(self._previous):
            self._rewind()
        if at < self._piece_start:
            yield (piece := self._previous[at - self._piece_start :][:count])
            at += len(piece)
        while at < stop and (at < self._piece_start + len(self._piece) or self._advance()):
            if piece := self._piece[at - self._piece_start : stop - self._piece_start]:
                yield piece
                at += len(piece)

    def _advance(self) -> bool:
        source, piece = self._deflated.source, b""
        while not piece and not self._stream.eof:
            if not (data := self._stream.unconsumed_tail):
                data = source.read(self._next_input, _PIECE_BYTES)
                self._next_input += len(data)
            try:
                piece = self._stream.decompress(data, _PIECE_BYTES)
            except zlib.error as error:
                raise damaged(source.name, error) from error
            if not data and not piece and not self._stream.eof:
                raise damaged(source.name, "it ends within its deflated data")
        if piece:
            self._piece_start += len(self._piece)
            self._previous, self._piece = self._piece, piece
        return bool(piece)

    @contextlib.contextmanager
    def as_pread(self) -> Iterator[int]:
        """The address of a C function that reads like pread. Its first error is raised on exit."""
        errors: list[BaseException] = []

        def pread(_: int, target: int, count: int, at: int) -> int:
            try:
                piece = next(self.pieces(at, count), b"")
                ctypes.memmove(target, piece, len(piece))
                return len(piece)
            except BaseException as error:
                errors.append(error)
                return -1

        function = _PREAD(pread)
        yield ctypes.cast(function, ctypes.c_void_p).value or 0
        if errors:
            raise errors.pop()
