"""Writes large HTJ2K files in a moment, by repeating the packets of one small encoded picture."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import imagecodecs
from numpy.typing import NDArray

RESOLUTIONS = 4  # Versions of imagecodecs differ on whether the lowest counts.
_SOT, _SOD, _EOC, _COD = b"\xff\x90", b"\xff\x93", b"\xff\xd9", b"\xff\x52"
_TLM, _PLT = 0x55, 0x58
_SEGMENT_BYTES = 65_000
_RESOLUTION_PARTS = 1  # For imagecodecs: a tile-part for each resolution.


class Pattern:
    """A grey square whose side is a power of two, as a main header and one packet a resolution."""

    def __init__(self, pixels: NDArray[Any]) -> None:
        self.side = len(pixels)
        stream = bytes(
            imagecodecs.htj2k_encode(pixels, resolutions=RESOLUTIONS, tilepart=_RESOLUTION_PARTS)
        )
        position = stream.index(_SOT + b"\0\x0a")
        self._header, self._packets = stream[:position], []
        while stream.startswith(_SOT, position):
            end = position + int.from_bytes(stream[position + 6 : position + 10], "big")
            self._packets.append(stream[position + 14 : end])
            position = end

    def write_tiles(self, path: Path, across: int, *, tlm: bool) -> None:
        """A square of ``across`` tiles each way, each of which shows the pattern."""
        body, count = _SOD + b"".join(self._packets), across * across
        with path.open("wb") as file:
            file.write(self._main_header(across, self.side))
            if tlm:
                entries = [struct.pack(">HI", tile, 12 + len(body)) for tile in range(count)]
                file.writelines(_segments(_TLM, b"\x60", entries))
            for tile in range(count):
                file.write(_sot(tile, 12 + len(body)) + body)
            file.write(_EOC)

    def write_precincts(self, path: Path, across: int, *, plt: bool) -> None:
        """One tile, whose precincts repeat the pattern's coefficients.

        The wavelet crosses their borders, so the pixels near those are not the pattern's.
        """
        header, count = self._main_header(across, across * self.side), across * across
        at, top = header.index(_COD), self.side.bit_length() - 1
        sizes = bytes(0x11 * size for size in range(top + 1 - len(self._packets), top + 1))
        coding = struct.pack(">HB", 12 + len(sizes), 1) + header[at + 5 : at + 14] + sizes
        lengths = [code for packet in self._packets for code in [length_code(len(packet))] * count]
        with path.open("wb") as file:
            file.write(header[: at + 2] + coding + header[at + 14 :] + _sot(0, 0))
            file.writelines([*(_segments(_PLT, b"", lengths) if plt else ()), _SOD])
            for packet in self._packets:
                file.writelines(itertools.repeat(packet * across, across))
            file.write(_EOC)

    def _main_header(self, across: int, tile: int) -> bytes:
        side = across * self.side
        return (
            self._header[:8] + struct.pack(">6I", side, side, 0, 0, tile, tile) + self._header[32:]
        )


def length_code(length: int) -> bytes:
    """A packet's length, as PLT markers have it."""
    shifts = range(7 * ((length.bit_length() - 1) // 7), 0, -7)
    return bytes([*(0x80 | length >> shift & 0x7F for shift in shifts), length & 0x7F])


def _sot(tile: int, length: int) -> bytes:
    return _SOT + struct.pack(">HHIBB", 10, tile, length, 0, 1)


def _segments(code: int, style: bytes, entries: list[bytes]) -> Iterator[bytes]:
    step = _SEGMENT_BYTES // max(map(len, entries))
    for index, start in enumerate(range(0, len(entries), step)):
        content = style + b"".join(entries[start : start + step])
        yield struct.pack(">BBHB", 0xFF, code, 3 + len(content), index) + content
