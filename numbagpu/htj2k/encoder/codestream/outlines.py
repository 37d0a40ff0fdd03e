"""All of a codestream that its coding parameters fix: the main header, tile-parts and packets.

The decoder's parser works it out, from a stream that has those parameters and no packets. So both
agree on the geometry, and on the order of the blocks.
"""

from __future__ import annotations

import struct
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from numbagpu.htj2k.codestream import state
from numbagpu.htj2k.codestream.headers import Headers, read_headers
from numbagpu.htj2k.codestream.index import marker_segments
from numbagpu.htj2k.codestream.markers import EOC, RGN, SOC, SOD, SOT, TLM
from numbagpu.htj2k.codestream.packet_rows import PACKET
from numbagpu.htj2k.codestream.planning import plan_with_packets
from numbagpu.htj2k.codestream.workspace import TrustingWorkspace
from numbagpu.htj2k.encoder.codestream.parameters import marker_segment
from numbagpu.htj2k.tables import BLOCK, STORE, SYNTHESIS, Table, Tables

_CAP, _PART_15 = 0xFF50, 0x00020000
_HAS_9_7, _HAS_TILE_PARAMETERS, _HAS_REGION = 1 << 5, 1 << 11, 1 << 12  # Of Ccap.
_TLM_ENTRY = np.dtype([("tile", ">u2"), ("length", ">u4")])
_TLM_FORM, _TLM_ENTRIES = 0x60, 10921
# A tile of this many pixels has a tile-part for each resolution, so that TLM shows where each
# reduced picture ends. A smaller one would notice their 25 bytes each.
_DIVIDED_PIXELS = 1 << 18

# ``number`` is among its tile's ``count``. Its own markers, and its length in TLM, are at those
# positions in the outline's ``markers``.
TILE_PART = state.integers("tile number count first_packet stop_packet markers markers_end entry")


class Outline(NamedTuple):
    markers: Table  # The bytes of the main header, and then those of the tile headers.
    header_length: int
    parts: Table
    packets: Table  # In the stream's order.
    planes: Table  # Each block's Mb.
    most_blocks: int  # In one sub-band of a precinct.


def make_outline(main: bytes, tile_markers: Mapping[int, bytes]) -> tuple[Outline, Tables]:
    """``main`` is the marker segments from SIZ on. The second result is the decoder's plan."""
    start = SOC.to_bytes(2, "big") + main
    tiles = int(_headers_of(start + SOT.to_bytes(2, "big")).images["tiles"][0])
    own = [tile_markers.get(tile, b"") for tile in range(tiles)]
    blank = b"".join([start, *map(_blank_tile, range(tiles), own), EOC.to_bytes(2, "big")])
    headers = _headers_of(blank)
    tables, packets = _plan(headers)

    counts = packets["across"].astype(np.int64) * packets["down"]
    totals = counts.sum(axis=1)
    packets["first_block"] = totals.cumsum() - totals
    planes = np.repeat(packets["planes"].ravel(), counts.ravel())
    packets = packets[
        np.lexsort([packets[key] for key in ("minor", "major", "resolution", "tile")])
    ]
    image = headers.images[0]
    pixels = int(min(image["tile_width"], image["x1"])) * int(
        min(image["tile_height"], image["y1"])
    )
    parts = _list_parts(packets, tiles, pixels >= _DIVIDED_PIXELS)

    size_end = 4 + int.from_bytes(main[2:4], "big")
    header = start[:size_end] + _capabilities(main, own, tables, planes) + start[size_end:]
    header += _blank_tlm(parts, len(header))
    ends = len(header) + np.cumsum([*map(len, own)])[parts["tile"]]
    parts["markers_end"], parts["markers"] = ends, np.append(len(header), ends[:-1])
    markers = np.frombuffer(b"".join([header, *own]), np.uint8)
    return Outline(markers, len(header), parts, packets, planes, int(counts.max(initial=0))), tables


def _blank_tile(tile: int, markers: bytes) -> bytes:
    start = marker_segment(SOT, struct.pack(">HIBB", tile, 14 + len(markers), 0, 1))
    return start + markers + SOD.to_bytes(2, "big")


def _headers_of(stream: bytes) -> Headers:
    headers, _ = read_headers([stream])
    if headers.errors:
        raise headers.errors.pop(0)
    return headers


def _plan(headers: Headers) -> tuple[Tables, Table]:
    corners = np.array(headers.images[["x0", "y0", "x1", "y1"]].tolist(), np.int64)
    factors = np.stack([headers.components[name] for name in ("dx", "dy", "dx", "dy")], axis=1)
    workspace = TrustingWorkspace()
    plan_with_packets(headers, -(-corners // factors), workspace)
    kinds = ((state.BLOCKS, BLOCK), (state.SYNTHESES, SYNTHESIS), (state.STORES, STORE))
    blocks, syntheses, stores = (workspace.rows(*kind, copy=False) for kind in kinds)
    words = workspace["arena_words"] + 7 & -8  # So that a following arena keeps its alignment.
    tables = Tables(blocks, syntheses, stores, np.empty(0, np.uint8), 0, words, {})
    return tables, workspace.rows(state.PACKETS, PACKET, copy=False)


def _list_parts(packets: Table, tiles: int, is_divided: bool) -> Table:
    most = int(packets["resolution"].max(initial=0)) + 1 if is_divided else 1
    keys = packets["tile"] * most + packets["resolution"] * is_divided
    bounds = keys.searchsorted(np.arange(tiles * most + 1))
    is_kept = (bounds[1:] > bounds[:-1]).reshape(tiles, most)
    is_kept[:, 0] |= ~is_kept.any(axis=1)  # Sub-sampling can leave a tile without packets.
    kept = np.flatnonzero(is_kept)
    parts = np.zeros(len(kept), TILE_PART)
    parts["tile"], parts["number"] = kept // most, is_kept.cumsum(axis=1)[is_kept] - 1
    parts["count"] = is_kept.sum(axis=1)[parts["tile"]]
    parts["first_packet"], parts["stop_packet"] = bounds[kept], bounds[kept + 1]
    return parts


def _capabilities(main: bytes, tile_markers: list[bytes], tables: Tables, planes: Table) -> bytes:
    most = int(planes.max(initial=0))
    flags = max(most - 8, 0) if most <= 27 else 19 + (most - 24) // 4
    flags |= _HAS_9_7 * bool(tables.blocks["step"].any()) | _HAS_TILE_PARAMETERS * any(tile_markers)
    segments = marker_segments(memoryview(b"".join([main, *tile_markers])), 0)
    flags |= _HAS_REGION * any(marker == RGN for marker, _, _ in segments)
    return marker_segment(_CAP, struct.pack(">IH", _PART_15, flags))


def _blank_tlm(parts: Table, position: int) -> bytes:
    """The markers, to go at a position. Each part notes where its length is to be filled in."""
    entries, numbers = np.zeros(len(parts), _TLM_ENTRY), np.arange(len(parts))
    entries["tile"] = parts["tile"]
    parts["entry"] = (
        position + 6 * (numbers // _TLM_ENTRIES + 1) + _TLM_ENTRY.itemsize * numbers + 2
    )
    return b"".join(
        marker_segment(TLM, bytes((index, _TLM_FORM)) + entries[first:][:_TLM_ENTRIES].tobytes())
        for index, first in enumerate(range(0, len(parts), _TLM_ENTRIES))
    )
