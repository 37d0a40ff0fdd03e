"""The boxes of a JPH file: new ones for pixels, or those of a JP2 file, carried over."""

from __future__ import annotations

import struct

from numbagpu.htj2k.codestream.boxes import GREY, SRGB
from numbagpu.htj2k.encoder.codestream.parameters import Picture
from numbagpu.htj2k.errors import UnsupportedError

SEVERAL_CODESTREAMS = "a file with several codestreams cannot be transcoded"
_COLOUR, _OPACITY, _UNSPECIFIED = 0, 1, 0xFFFF
_JPEG_2000 = 7
# These name the old codestream's features, or positions in it.
_OUTDATED = (b"ftyp", b"rreq", b"iptr", b"cidx", b"fidx")
# A table of fragments, a film, and the signature of a further file.
_HOLD_OTHERS = (b"ftbl", b"moov", b"jP  ")


def _box(kind: bytes, content: bytes) -> bytes:
    return struct.pack(">I4s", 8 + len(content), kind) + content


_SIGNATURE = _box(b"jP  ", b"\r\n\x87\n")
_START = _SIGNATURE + _box(b"ftyp", b"jph \0\0\0\0jph ")


def new_boxes(picture: Picture) -> bytes:
    """All that comes before the codestream's box. One channel beyond the colours is opacity."""
    height, width, channels, *_ = picture
    colours, space = (1, GREY) if channels < 3 else (3, SRGB)
    form = struct.pack(">IIH4B", height, width, channels, picture.depth_code, _JPEG_2000, 0, 0)
    header = _box(b"ihdr", form) + _box(b"colr", struct.pack(">3BI", 1, 0, 0, space))
    if channels > colours:
        other = (_OPACITY, 0) if channels == colours + 1 else (_UNSPECIFIED, _UNSPECIFIED)
        meanings = ((_COLOUR, k + 1) if k < colours else other for k in range(channels))
        entries = (struct.pack(">3H", k, *meaning) for k, meaning in enumerate(meanings))
        header += _box(b"cdef", struct.pack(">H", channels) + b"".join(entries))
    return _START + _box(b"jp2h", header)


def carried_boxes(file: memoryview, start: int) -> tuple[bytes, bytes]:
    """What comes before and after the box of the codestream at ``start``, in a parsed file."""
    before, after, position = [_START], list[bytes](), len(_SIGNATURE)
    while position + 8 <= len(file):
        size, kind = struct.unpack_from(">I4s", file, position)
        if size == 1:
            size = int.from_bytes(file[position + 8 : position + 16], "big")
        end = position + size if size >= 8 else len(file)
        if kind in _HOLD_OTHERS or (kind == b"jp2c" and position >= start):
            raise UnsupportedError(SEVERAL_CODESTREAMS)
        if kind != b"jp2c" and kind not in _OUTDATED:
            (before if position < start else after).append(bytes(file[position:end]))
        position = end
    return b"".join(before), b"".join(after)
