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
    coding_of,
    exponent_bound,
    is_plain,
    plain_samples,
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

# A block has at most 4096 samples and sides of 1024, so about 1,025 pairs and 640 groups.
_QUADS_START = RING_WORDS + LINE_QUADS
_SCRATCH_WORDS = _QUADS_START + 2048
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
def _store(target: Any, pitch: int, x: int, y: int, width: int, height: int, samples: Any) -> None:
    first = y * pitch + x
    target[first] = samples[0]
    if x + 1 < width:
        target[first + 1] = samples[2]
    if y + 1 < height:
        target[first + pitch] = samples[1]
        if x + 1 < width:
            target[first + pitch + 1] = samples[3]


@portable
def _decode_magnitudes(
    block: Any, data: Any, quads: Any, groups: Any, target: Any, scratch: int
) -> int:
    ring = items_at(scratch, RING_WORDS, i32)
    exponents = items_at(scratch + 4 * RING_WORDS, LINE_QUADS, i32)
    width, height, pitch = types.int64(block.width), types.int64(block.height), block.pitch
    length = i32(block.cleanup_length - suffix_length(data, block.cleanup_length))
    pairs, columns, most = pair_count(width), width + 1 >> 1, block.skipped_planes + 2
    plain, plane, step, coding = is_plain(block), block.plane, plane_step(block), coding_of(block)
    writer, position = (i32(0), i32(0), i32(0)), i32(0)
    ring[0] = 0
    for x in range(width + 3 >> 1):
        exponents[x] = 0
    for y in range(height + 1 >> 1):
        left = i32(0)
        for x in range(columns):
            if not x & _RUN - 1:  # For the most that a run can take: a test for each is slower.
                while writer[1] < position + min(columns, _RUN) * 4 * most:
                    writer = _fill_ring(data, length, ring, writer)
            quad = i32(quads[y * pairs + (x >> 1)] >> 16 * (x & 1) & 0xFFFF)
            samples, lower = (i32(0), i32(0), i32(0), i32(0)), i32(0)
            if quad or not plain:
                bound = exponent_bound(quad, left, exponents[x], exponents[x + 1])
                if bound > most:
                    return EXPONENT_TOO_LARGE
                v, lower = read_quad(ring, position, quad, bound)
                position = i32(position + quad_length(quad, bound))
                if plain:
                    samples = plain_samples(quad, v, plane, step)
                else:
                    refinement = refinement_of(groups, pairs, x, y) if coding[0] > 1 else i32(0)
                    samples = refined_samples(quad, v, refinement, coding)
            left, exponents[x] = exponents[x], lower
            _store(target, pitch, 2 * x, 2 * y, width, height, samples)
    return OK


@portable
def _decode_block(block: Any, payload: int, target: Any, table: int, scratch: int) -> int:
    width, height = i32(block.width), i32(block.height)
    data = items_at(payload + block.cleanup, block.cleanup_length, types.uint8)
    start, words = scratch + 4 * _QUADS_START, quad_words(width, height)
    quads = items_at(start, words, i32)
    groups = items_at(start + 4 * words, group_words(width, height), i32)
    lookup = items_at(table, TABLE_WORDS, i32)
    status = decode_quads(data, block.cleanup_length, width, height, lookup, quads)
    if status != OK:
        return status
    if block.passes > 1:
        segment = items_at(payload + block.refinement, block.refinement_length, types.uint8)
        decode_refinements(block, segment, quads, groups)
    return _decode_magnitudes(block, data, quads, groups, target, scratch)


@host_function
def _decode_blocks(
    blocks: Any, statuses: Any, payload: int, arena: int, table: int, scratch: int
) -> None:
    for row in range(len(blocks)):
        block = blocks[row]
        width, height, pitch = types.int64(block.width), types.int64(block.height), block.pitch
        target = items_at(arena + 4 * block.target, (height - 1) * pitch + width, i32)
        statuses[row] = (
            _decode_block(block, payload, target, table, scratch) if block.passes else OK
        )
        if statuses[row] or not block.passes:
            for y in range(height):
                for x in range(width):
                    target[y * pitch + x] = 0
