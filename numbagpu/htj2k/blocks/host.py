"""Decodes blocks on the host, one after another."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import types

from numbagpu.compat.host import host_function
from numbagpu.device.portable import items_at, portable
from numbagpu.htj2k.blocks.lookup import TABLE, TABLE_WORDS
from numbagpu.htj2k.blocks.magnitudes import (
    LINE_QUADS,
    RING_WORDS,
    as_integer,
    as_real,
    coding_of,
    exponent_bound,
    is_plain,
    plane_step,
    quad_length,
    read_quad,
    refined_samples,
    ring_index,
    stream_bytes,
    stream_word,
    unstuffed,
)
from numbagpu.htj2k.blocks.quads import decode_quads, pair_count, quad_words, suffix_length
from numbagpu.htj2k.blocks.refinement import decode_refinements, group_words, refinement_of
from numbagpu.htj2k.blocks.status import EXPONENT_TOO_LARGE, OK
from numbagpu.htj2k.blocks.words import four_bytes, i32, joined, u32

_WIDEST = 1024
# The scratch, in bytes: the ring, a row's exponents, its two lines of samples, then the block's
# pairs and groups. With 4096 samples at most, those are about 1,025 and 640 words.
_EXPONENTS = 4 * RING_WORDS
_LINES = _EXPONENTS + 4 * LINE_QUADS
_QUADS = _LINES + 8 * _WIDEST
_SCRATCH_WORDS = _QUADS // 4 + 2048
_RUN = 32  # The quads that the ring has room for.


def decode_blocks(blocks: Any, payload_address: int, arena_address: int, statuses: Any) -> None:
    """Decodes the rows of a BLOCK table, and gives each a status. It releases the GIL."""
    scratch = np.empty(_SCRATCH_WORDS, np.int32)
    addresses = (payload_address, arena_address, TABLE.ctypes.data, scratch.ctypes.data)
    _decode_blocks(blocks, statuses, *map(int, addresses))


@portable
def _fill_ring(data: Any, length: int, ring: Any, writer: Any) -> Any:
    """Adds four bytes. A writer is a position in bytes, one in bits, and the last byte."""
    position, end, previous = writer
    if position + 4 <= length:
        word = joined(four_bytes(data, position, position + 1, position + 2, position + 3))
    else:
        word = stream_word(stream_bytes(data, position, length), position, length)
    bits, count = unstuffed(word, previous)
    shifted = types.int64(u32(bits)) << (end & 31)
    ring[ring_index(end, 0)] |= shifted
    ring[ring_index(end, 1)] = shifted >> 32
    return i32(position + 4), i32(end + count), i32(word >> 24 & 0xFF)


@portable
def _read_row(
    data: Any, length: int, quads: Any, columns: int, most: int, scratch: int, reader: Any
) -> Any:
    """Puts a row of quads' samples in the scratch. A reader is a position in bits, and a writer.

    The position is negative once an exponent is too large.
    """
    ring, exponents = (
        items_at(scratch, RING_WORDS, i32),
        items_at(scratch + _EXPONENTS, LINE_QUADS, i32),
    )
    lines = items_at(scratch + _LINES, 2 * _WIDEST, i32)
    (position, writer), left = reader, i32(0)
    for start in range(0, columns, _RUN):
        stop = min(start + _RUN, columns)
        while writer[1] < position + (stop - start) * 4 * most:  # A test for each quad is slower.
            writer = _fill_ring(data, length, ring, writer)
        for x in range(start, stop):
            quad, v, lower = i32(quads[x]), (i32(0), i32(0), i32(0), i32(0)), i32(0)
            if quad:
                bound = exponent_bound(quad, left, exponents[x], exponents[x + 1])
                if bound > most:
                    return i32(-1), writer
                v, lower = read_quad(ring, position, quad, bound)
                position = i32(position + quad_length(quad, bound))
            left, exponents[x] = exponents[x], lower
            lines[2 * x], lines[2 * x + 1] = v[0], v[2]
            lines[_WIDEST + 2 * x], lines[_WIDEST + 2 * x + 1] = v[1], v[3]
    return position, writer


@portable
def _refine_row(block: Any, groups: Any, y: int, scratch: int) -> None:
    lines, coding = items_at(scratch + _LINES, 2 * _WIDEST, i32), coding_of(block)
    for x in range(block.width + 1 >> 1):
        upper, lower = 2 * x, _WIDEST + 2 * x
        refinement = (
            refinement_of(groups, pair_count(block.width), x, y) if coding[0] > 1 else i32(0)
        )
        v = refined_samples(
            (lines[upper], lines[lower], lines[upper + 1], lines[lower + 1]), refinement, coding
        )
        lines[upper], lines[lower], lines[upper + 1], lines[lower + 1] = v


@portable
def _store_line(block: Any, line: Any, target: Any) -> None:
    """Apart from reading, so that these loops are vectorised."""
    width, plane, step = types.int64(block.width), i32(block.plane), plane_step(block)
    if not is_plain(block):
        for x in range(width):
            target[x] = line[x]
    elif step:
        for x in range(width):
            target[x] = as_real(line[x], step)
    else:
        for x in range(width):
            target[x] = as_integer(line[x], plane)


@portable
def _decode_magnitudes(block: Any, data: Any, groups: Any, target: int, scratch: int) -> int:
    width, height = types.int64(block.width), types.int64(block.height)
    length = i32(block.cleanup_length - suffix_length(data, block.cleanup_length))
    columns, most = width + 1 >> 1, block.skipped_planes + 2
    reader = (i32(0), (i32(0), i32(0), i32(0)))
    items_at(scratch, RING_WORDS, i32)[0] = 0
    for x in range(columns + 1):
        items_at(scratch + _EXPONENTS, LINE_QUADS, i32)[x] = 0
    for y in range(height + 1 >> 1):
        quads = items_at(scratch + _QUADS + 4 * y * pair_count(width), columns, types.uint16)
        reader = _read_row(data, length, quads, columns, most, scratch, reader)
        if reader[0] < 0:
            return EXPONENT_TOO_LARGE
        if not is_plain(block):
            _refine_row(block, groups, y, scratch)
        for k in range(min(height - 2 * y, 2)):
            line = items_at(scratch + _LINES + 4 * k * _WIDEST, width, i32)
            _store_line(block, line, items_at(target + 4 * (2 * y + k) * block.pitch, width, i32))
    return OK


@portable
def _decode_block(block: Any, payload: int, target: int, table: int, scratch: int) -> int:
    width, height = i32(block.width), i32(block.height)
    data = items_at(payload + block.cleanup, block.cleanup_length, types.uint8)
    start, words = scratch + _QUADS, quad_words(width, height)
    quads = items_at(start, words, i32)
    groups = items_at(start + 4 * words, group_words(width, height), i32)
    lookup = items_at(table, TABLE_WORDS, i32)
    status = decode_quads(data, block.cleanup_length, width, height, lookup, quads)
    if status != OK:
        return status
    if block.passes > 1:
        segment = items_at(payload + block.refinement, block.refinement_length, types.uint8)
        decode_refinements(block, segment, quads, groups)
    return _decode_magnitudes(block, data, groups, target, scratch)


@host_function
def _decode_blocks(
    blocks: Any, statuses: Any, payload: int, arena: int, table: int, scratch: int
) -> None:
    for row in range(len(blocks)):
        block = blocks[row]
        width, height, pitch = types.int64(block.width), types.int64(block.height), block.pitch
        start = arena + 4 * block.target
        target = items_at(start, (height - 1) * pitch + width, i32)
        statuses[row] = _decode_block(block, payload, start, table, scratch) if block.passes else OK
        if statuses[row] or not block.passes:
            for y in range(height):
                for x in range(width):
                    target[y * pitch + x] = 0
