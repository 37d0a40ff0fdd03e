"""Carries a parsed stream's headers over to HTJ2K in one layer."""

from __future__ import annotations

import functools
import re
from typing import Any

from numbagpu.htj2k.codestream.index import marker_segments
from numbagpu.htj2k.codestream.markers import (
    COC,
    COD,
    FIRST_COMPONENT,
    QCC,
    QCD,
    RGN,
    SIZ,
    SOT,
    SOT_BYTES,
)
from numbagpu.htj2k.codestream.state import RLCP, RPCL
from numbagpu.htj2k.encoder.codestream.assembly import Frame
from numbagpu.htj2k.encoder.codestream.containers import SEVERAL_CODESTREAMS, carried_boxes
from numbagpu.htj2k.encoder.codestream.outlines import Outline, make_outline
from numbagpu.htj2k.encoder.codestream.parameters import HT_CAPABILITIES, marker_segment
from numbagpu.htj2k.errors import UnsupportedError
from numbagpu.htj2k.styles import CAUSAL, HT

_CRG, _COM = 0xFF63, 0xFF64
# The others describe the old order and lengths of packets, or the old capabilities.
_KEPT = (SIZ, COD, COC, QCD, QCC, RGN, _CRG, _COM)
_NEXT_CODESTREAM = re.compile(rb"\xff\xd9[\0\xff]*(\xff\x4f\xff\x51|\0\0\0\x0cjP  )")


def frame_of(source: memoryview, image: Any) -> Frame:
    """``image`` is the source's IMAGE row, as a tuple of its start, length and ``header_end``."""
    start, length, header_end = image
    data = source[start : start + length]
    main, comments, form = _rewrite_main(bytes(data[:header_end]))
    own = tuple(
        (tile, _rewrite(markers, *form)) for tile, markers in _tile_markers(data, header_end)
    )
    before, after = carried_boxes(source, start) if start else (b"", b"")
    return Frame(_outline(main, own), before, comments, after)


@functools.lru_cache(32)
def _outline(main: bytes, tile_markers: tuple[tuple[int, bytes], ...]) -> Outline:
    return make_outline(main, dict(tile_markers))[0]


@functools.lru_cache(32)
def _rewrite_main(header: bytes) -> tuple[bytes, bytes, tuple[int, int]]:
    """Comments come apart, since they often differ between streams that are otherwise alike."""
    count = int.from_bytes(header[FIRST_COMPONENT - 2 : FIRST_COMPONENT], "big")
    components = header[FIRST_COMPONENT : FIRST_COMPONENT + 3 * count]
    # T.800 allows RPCL only if the sub-sampling is by powers of two.
    is_dyadic = not any(factor & factor - 1 for factor in components[1::3] + components[2::3])
    form = RPCL if is_dyadic else RLCP, 1 if count <= 256 else 2
    segments = [(marker, content) for marker, _, content in marker_segments(memoryview(header), 2)]
    parameters = _rewrite([each for each in segments if each[0] != _COM], *form)
    return parameters, _rewrite([each for each in segments if each[0] == _COM], *form), form


def _tile_markers(
    data: memoryview, position: int
) -> list[tuple[int, list[tuple[int, memoryview]]]]:
    """The tiles whose headers have something to keep, each with those segments."""
    found: dict[int, list[tuple[int, memoryview]]] = {}
    unclaimed = position  # Where the bytes start that no tile-part's length accounts for.
    while position + SOT_BYTES <= len(data) and data[position] << 8 | data[position + 1] == SOT:
        tile, length = divmod(int.from_bytes(data[position + 4 : position + 10], "big"), 1 << 32)
        end, unclaimed = position + length if length else len(data), position + length
        for marker, _, content in marker_segments(data[:end], position + SOT_BYTES):
            if marker in _KEPT:
                found.setdefault(tile, []).append((marker, content))
        position = end
    if _NEXT_CODESTREAM.search(data, unclaimed):  # A decoder stops at the end of the first.
        raise UnsupportedError(SEVERAL_CODESTREAMS)
    return [*found.items()]


def _rewrite(segments: list[tuple[int, memoryview]], order: int, index_bytes: int) -> bytes:
    written = bytearray()
    for marker, old in segments:
        content = bytearray(old)
        if marker == SIZ:
            content[:2] = HT_CAPABILITIES.to_bytes(2, "big")
        elif marker == COD and len(content) > 8:
            content[:4] = content[0] & 1, order, 0, 1  # Only precincts; no SOP or EPH; one layer.
            content[8] = HT | content[8] & CAUSAL
        elif marker == COC and len(content) > index_bytes + 4:
            content[index_bytes + 4] = HT | content[index_bytes + 4] & CAUSAL
        if marker in _KEPT:
            written += marker_segment(marker, bytes(content))
    return bytes(written)
