"""Writes a BLOCK row for every needed block of a tile whose packets have been read."""

from __future__ import annotations

from typing import Any

from numba import int32, int64

from numbagpu.htj2k.blockcoder.part1.groups import scratch_words
from numbagpu.htj2k.codestream.contributions import LAYER_SHIFT, Coded, coded_at, link_at
from numbagpu.htj2k.codestream.packets import open_precinct
from numbagpu.htj2k.codestream.state import (
    BLOCKS,
    SPILL,
    Damaged,
    State,
    Unsupported,
    band_at,
    buffer,
    check_words,
    copy_bytes,
    precinct_at,
    precinct_band_at,
    reserve,
    resolution_at,
    style_at,
)
from numbagpu.htj2k.styles import HT
from numbagpu.htj2k.tables import BLOCK, CONTINUED, MOST_PART1_PLANES, NO_SEGMENT, PIECE, Block
from numbagpu.jit.host import compiled_on_demand
from numbagpu.jit.intrinsics.words import as_float32
from numbagpu.jit.portable import items_at, portable, row_reader, subroutine

_block_at, _piece_at = row_reader(BLOCK), row_reader(PIECE)
_BLOCK_BYTES, _PIECE_BYTES = BLOCK.itemsize, PIECE.itemsize
_MOST_SKIPPED_PLANES = 30


@subroutine
def write_blocks(state: Any) -> None:
    for index in range(state.precinct_count):
        precinct = precinct_at(state.precincts, state.precinct_count, index)
        if not precinct.is_needed:
            continue
        if not precinct.bands:
            open_precinct(state, precinct)
        resolution = resolution_at(state.resolutions, state.resolution_count, precinct.resolution)
        state.component, state.resolution = resolution.component, resolution.number
        for each in range(resolution.band_count):
            band = band_at(resolution.bands, resolution.band_count, each)
            grid = precinct_band_at(precinct.bands, resolution.band_count, each)
            kind = each + min(resolution.number, 1)
            _write_precinct_band(state, resolution, band, kind, grid, precinct.bodies)
    state.component = state.resolution = -1


@portable
def _write_precinct_band(
    state: Any, resolution: Any, band: Any, kind: int, grid: Any, bodies: int
) -> None:
    i0, i1 = (max(grid.i0, band.wanted_i0), min(grid.i0 + grid.across, band.wanted_i1))
    j0, j1 = (max(grid.j0, band.wanted_j0), min(grid.j0 + grid.down, band.wanted_j1))
    if i0 >= i1 or j0 >= j1:
        return
    style = style_at(state.styles, state.component_count, resolution.component)
    x, y, count = resolution.block_x, resolution.block_y, (i1 - i0) * (j1 - j0)
    rows = reserve(state, BLOCKS, count * _BLOCK_BYTES)
    # Read once, since the compiler must assume that writing a row changes every record.
    image, payload, step = state.image, state.payload_offset, as_float32(int32(band.step))
    origin, pitch, x0, x1 = band.origin, band.pitch, band.x0, band.x1
    region_shift, flags, planes = style.region_shift, style.block_style, band.planes
    blocks, block_count = grid.blocks, grid.across * grid.down
    for j in range(j0, j1):
        top = max(j << y, band.y0)
        height = min((j + 1) << y, band.y1) - top
        first_row, first_block = ((j - j0) * (i1 - i0) - i0, (j - grid.j0) * grid.across - grid.i0)
        for i in range(i0, i1):
            left = max(i << x, x0)
            row = _block_at(rows, count, first_row + i)
            row.target, row.pitch = origin + top * pitch + left, pitch
            row.width, row.height = min((i + 1) << x, x1) - left, height
            row.image, row.step, row.region_shift, row.style = image, step, region_shift, flags
            row.cleanup = row.refinement = payload
            row.quads = row.cleanup_length = row.refinement_length = 0
            row.passes = row.part1_passes = row.skipped_planes = row.plane = 0
            row.band = kind
            block = coded_at(blocks, block_count, first_block + i)
            if block.cleanup_length:
                _describe_segments(state, row, block, planes + region_shift, bodies)
            elif block.links or (block.passes and not flags & HT):
                list_pieces(state, row, block, planes + region_shift, bodies)


@portable
def _position(state: Any, bodies: int, place: int) -> Any:
    body = items_at(bodies, state.layers, int64)[place >> LAYER_SHIFT]
    return body + (place & (1 << LAYER_SHIFT) - 1)


@portable
def _describe_segments(state: Any, row: Any, block: Any, planes: int, bodies: int) -> None:
    state.at = _position(state, bodies, block.cleanup)
    skipped = block.missing_planes + block.last_set
    passes = min(block.passes - 3 * block.last_set, 3) if block.head_length else 1
    plane = planes - 1 - skipped
    if plane < (1 if passes > 1 else 0):
        raise Damaged("a block has more bit-planes than its sub-band")
    if skipped > _MOST_SKIPPED_PLANES:
        raise Unsupported("a block's precision needs more than 32-bit coefficients")
    row.passes, row.skipped_planes, row.plane = passes, skipped, plane
    row.cleanup, row.cleanup_length = state.payload_offset + state.at, block.cleanup_length
    row.refinement_length = block.head_length + block.tail_length
    if block.tail_length:
        row.refinement = _spill(state, block, bodies)
    elif block.head_length:
        row.refinement = state.payload_offset + _position(state, bodies, block.head)


@subroutine
def _spill(state: Any, block: Any, bodies: int) -> Any:
    """Joins the two pieces. Returns the complement of their offset, for ``join`` to resolve."""
    offset = buffer(state, SPILL).used
    head, tail = int64(block.head_length), int64(block.tail_length)
    target = reserve(state, SPILL, head + tail + _PIECE_BYTES - 1 & -_PIECE_BYTES)
    for place, size, at in (block.head, head, target), (block.tail, tail, target + head):
        copy_bytes(state, state.data, state.length, _position(state, bodies, place), size, at)
    return ~offset


@compiled_on_demand
def list_pieces(state: State, row: Block, block: Coded, planes: int, bodies: int) -> None:
    """Describes a Part 1 block. Its list's offset is a complement, as that of ``_spill`` is."""
    row.refinement = ~buffer(state, SPILL).used
    count = int64(block.links) + 1
    row.refinement_length = count * _PIECE_BYTES
    pieces, address, previous = reserve(state, SPILL, count * _PIECE_BYTES), block.head, -1
    for index in range(count - 1):
        link, piece = link_at(address, 1, 0), _piece_at(pieces, count, index)
        piece.start = state.payload_offset + _position(state, bodies, link.place)
        piece.length = link.length
        piece.segment = CONTINUED if link.segment == previous else link.segment
        row.cleanup_length += link.length
        address, previous = link.next, link.segment
    last = _piece_at(pieces, count, count - 1)
    last.start, last.length, last.segment = state.payload_offset, 0, NO_SEGMENT
    row.cleanup = _piece_at(pieces, count, 0).start
    state.at = row.cleanup - state.payload_offset
    planes -= block.missing_planes
    if block.passes > 3 * min(planes, MOST_PART1_PLANES) - 2:
        raise Damaged("a block has more bit-planes than its sub-band")
    row.part1_passes, row.plane = block.passes, planes - 1
    # It has a bit for each decision, so it also bounds the time of the host, which reuses it.
    state.part1_words += scratch_words(row)
    check_words(state)
