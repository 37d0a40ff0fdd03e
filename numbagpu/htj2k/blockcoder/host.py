"""Decodes blocks on the host, one after another.

MagSgn takes a row of quads in three loops. Only the second, which finds each sample's bits, is
serial; the compiler vectorises the others, which do the arithmetic.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import int64, types

from numbagpu.htj2k.blockcoder.host_streams import (
    MOST_STREAM_BITS,
    STREAM_WORDS,
    bits_at,
    extend_magnitudes,
    extend_vlc,
    long_bits_at,
    start_vlc,
)
from numbagpu.htj2k.blockcoder.lookup import LATER_START, TABLE, TABLE_WORDS
from numbagpu.htj2k.blockcoder.magnitudes import (
    LINE_QUADS,
    as_integer,
    as_real,
    coding_of,
    exponent_bound,
    is_plain,
    plane_step,
    quad_samples,
    refined_samples,
    sample_length,
    take,
)
from numbagpu.htj2k.blockcoder.part1 import host as part1
from numbagpu.htj2k.blockcoder.quads import (
    MOST_PAIR_BITS,
    decode_pair,
    has_two_zeros,
    is_bad_suffix,
    mel_start,
    pair_count,
    quad_words,
    skip_two_zeros,
    suffix_length,
)
from numbagpu.htj2k.blockcoder.refinement import decode_refinements, group_words, refinement_of
from numbagpu.htj2k.blockcoder.status import (
    BAD_SUFFIX_LENGTH,
    EXPONENT_TOO_LARGE,
    OK,
    SHORT_SEGMENT,
)
from numbagpu.htj2k.tables import BLOCK, Block
from numbagpu.jit.host import NotLinked, compiled_on_demand, host_function, separately_compiled
from numbagpu.jit.intrinsics.words import i32, larger, shift_right, u32
from numbagpu.jit.portable import items_at, portable, prefetch_for_writing, record_reader

# A row is nine runs with a word for each quad: the exponents; for each of its two columns, the
# length of the upper sample and that of both; and the four samples. Fixed distances and equal
# strides show the compiler that they do not overlap.
_PITCH = LINE_QUADS + 7 & -8
_LENGTHS, _SAMPLES, _ROW_WORDS = _PITCH, 5 * _PITCH, 9 * _PITCH
# The scratch, in bytes: the row, the unstuffed stream, then the block's pairs and groups, which
# are about 1,025 and 640 words at most. VLC has the row and the stream before MagSgn does.
_STREAM = 4 * _ROW_WORDS
_QUADS = _STREAM + 4 * STREAM_WORDS
_SCRATCH_WORDS = max(_QUADS // 4 + 2048, part1.SCRATCH_BYTES // 4)
_CACHE_LINE = 64
_block_at = record_reader(BLOCK)


def decode_blocks(blocks: Any, payload_address: int, arena_address: int, statuses: Any) -> None:
    """Decodes the rows of a BLOCK table, and gives each a status. It releases the GIL.

    Both arrays are contiguous. They go by address, or Numba would leak them at ``NotLinked``.
    """
    scratch = np.empty(_SCRATCH_WORDS, np.int32)
    addresses = (payload_address, arena_address, TABLE.ctypes.data, scratch.ctypes.data)
    tables = blocks.ctypes.data, statuses.ctypes.data
    while True:
        try:
            return _decode_blocks(*tables, len(blocks), *map(int, addresses))
        except NotLinked as missing:
            missing.link()


@portable
def _quads_of(block: Any, scratch: int) -> tuple[Any, Any]:
    """The block's pairs of quads, and its groups of refinement bits."""
    start, words = scratch + _QUADS, quad_words(block.width, block.height)
    groups = items_at(start + 4 * words, group_words(block.width, block.height), i32)
    return items_at(start, words, i32), groups


@separately_compiled
def _decode_quads(
    block: Block, payload: int, suffix: int, lookup: int, scratch: int, target: int
) -> None:
    """MEL and VLC, as ``quads.decode_quads`` but with fewer branches to mispredict.

    This loop leaves the memory idle, so it fetches the ``target`` that MagSgn would wait for.
    """
    length, width, pitch = block.cleanup_length, int64(block.width), 4 * block.pitch
    data = items_at(payload + block.cleanup, length, types.uint8)
    pairs = int64(pair_count(width))
    table, quads = items_at(lookup, TABLE_WORDS, i32), _quads_of(block, scratch)[0]
    stream = items_at(scratch + _STREAM, STREAM_WORDS, u32)
    above = items_at(scratch, pairs + 1, i32)  # The significance of each pair's lower samples.
    for x in range(pairs + 1):
        above[x] = 0
    mel, writer, position = mel_start(length, i32(suffix)), start_vlc(data, length), 0
    for y in range(block.height + 1 >> 1):
        needed = max(8 * suffix, position + MOST_PAIR_BITS * pairs)
        writer = extend_vlc(data, stream, writer, needed)
        for offset in range(0, 4 * width + _CACHE_LINE - 4, _CACHE_LINE):
            prefetch_for_writing(target + 2 * y * pitch + offset)
            prefetch_for_writing(target + (2 * y + 1) * pitch + offset)
        start, context, near = i32(LATER_START if y else 0), i32(0), i32(0)
        bits = i32(bits_at(stream, position))
        for x in range(pairs):
            near, has_b = i32(near >> 4 & 1 | above[x] << 1 | above[x + 1] << 5), 4 * x + 2 < width
            if not context | near and has_b and has_two_zeros(mel):
                quads[y * pairs + x], mel = 0, skip_two_zeros(mel)
                continue
            ahead = long_bits_at(stream, position)  # So that the next pair waits for no load.
            quads[y * pairs + x], used, above[x], context, mel = decode_pair(
                data, length, table, start, context, near, has_b, bits, mel
            )
            bits, position = i32(ahead >> (used & 63)), position + used


@compiled_on_demand
def _decode_refinements(block: Block, payload: int, scratch: int) -> None:
    segment = items_at(payload + block.refinement, block.refinement_length, types.uint8)
    decode_refinements(block, segment, *_quads_of(block, scratch))


@portable
def _measure_two(row: Any, x: int, quad: int, j: int, bound: int) -> int:
    upper = sample_length(quad, j, bound)
    both = i32(upper + sample_length(quad, j + 1, bound))
    row[_LENGTHS + j * _PITCH + x], row[_LENGTHS + (j + 1) * _PITCH + x] = upper, both
    return both


@portable
def _measure_row(quads: Any, columns: int, row: Any) -> tuple[int, int]:
    """Fills in the samples' lengths. Returns their sum, and the largest exponent bound.

    With an inner loop, the compiler would peel off a quad and leave the rest short of a vector.
    """
    total, largest = i32(0), i32(0)
    for x in range(columns):
        quad = i32(quads[x])
        bound = exponent_bound(quad, row[x], row[x + 1], row[x + 2])
        largest = larger(largest, bound)
        total = i32(total + _measure_two(row, x, quad, 0, bound))
        total = i32(total + _measure_two(row, x, quad, 2, bound))
    return total, largest


@portable
def _find_bits(stream: Any, position: int, columns: int, row: Any, paired: bool) -> None:
    """Gives each sample the 32 bits from its first on. If ``paired``, the upper ones' serve two."""
    for x in range(columns):
        for upper in (x, x + 2 * _PITCH):
            row[_SAMPLES + upper] = bits_at(stream, position)
            if not paired:
                row[_SAMPLES + _PITCH + upper] = bits_at(stream, position + row[_LENGTHS + upper])
            position = i32(position + row[_LENGTHS + _PITCH + upper])


@portable
def _take_two(row: Any, x: int, quad: int, j: int, paired: bool) -> tuple[int, int]:
    upper, lower = row[_SAMPLES + j * _PITCH + x], row[_SAMPLES + (j + 1) * _PITCH + x]
    first, both = row[_LENGTHS + j * _PITCH + x], row[_LENGTHS + (j + 1) * _PITCH + x]
    lower = shift_right(upper, first) if paired else lower
    return take(upper, quad, j, first), take(lower, quad, j + 1, i32(both - first))


@portable
def _put_quad(row: Any, x: int, v: Any) -> None:
    row[_SAMPLES + x], row[_SAMPLES + _PITCH + x] = v[0], v[1]
    row[_SAMPLES + 2 * _PITCH + x], row[_SAMPLES + 3 * _PITCH + x] = v[2], v[3]


@portable
def _finish_row(quads: Any, columns: int, row: Any, paired: bool) -> None:
    """Turns the bits into samples, and fills in the exponents for the next row."""
    for x in range(columns):
        quad = i32(quads[x])
        v0, v1 = _take_two(row, x, quad, 0, paired)
        v2, v3 = _take_two(row, x, quad, 2, paired)
        v, row[x + 1] = quad_samples(quad, v0, v1, v2, v3)
        _put_quad(row, x, v)


@compiled_on_demand
def _refine_row(block: Block, y: int, scratch: int) -> None:
    row, groups = items_at(scratch, _ROW_WORDS, i32), _quads_of(block, scratch)[1]
    coding = coding_of(block)
    for x in range(block.width + 1 >> 1):
        refinement = (
            refinement_of(groups, pair_count(block.width), x, y) if coding[0] > 1 else i32(0)
        )
        at = _SAMPLES + x
        v = (row[at], row[at + _PITCH], row[at + 2 * _PITCH], row[at + 3 * _PITCH])
        _put_quad(row, x, refined_samples(v, refinement, coding))


@portable
def _store_line(block: Any, lefts: Any, target: Any) -> None:
    """Dequantises the quads' upper or lower samples, of which ``lefts`` is the first run."""
    width, plane, step = types.int64(block.width), i32(block.plane), plane_step(block)
    plain, right = is_plain(block), 2 * _PITCH
    if plain and step:
        for x in range(width >> 1):
            a, b = lefts[x], lefts[right + x]
            target[2 * x], target[2 * x + 1] = as_real(a, step), as_real(b, step)
    elif plain:
        for x in range(width >> 1):
            a, b = lefts[x], lefts[right + x]
            target[2 * x], target[2 * x + 1] = as_integer(a, plane), as_integer(b, plane)
    else:
        for x in range(width >> 1):
            target[2 * x], target[2 * x + 1] = lefts[x], lefts[right + x]
    if width & 1:
        last = lefts[width >> 1]
        if plain:
            last = as_real(last, step) if step else as_integer(last, plane)
        target[width - 1] = last


@portable
def _decode_magnitudes(block: Any, data: Any, suffix: int, target: int, scratch: int) -> int:
    width, height = types.int64(block.width), types.int64(block.height)
    length = i32(block.cleanup_length - suffix)
    columns, most = width + 1 >> 1, block.skipped_planes + 2
    row, stream = items_at(scratch, _ROW_WORDS, i32), items_at(scratch + _STREAM, STREAM_WORDS, u32)
    position, writer, whole = i32(0), (0, i32(0), 0, 0), min(8 * length, MOST_STREAM_BITS)
    for x in range(columns + 2):
        row[x] = 0
    for y in range(height + 1 >> 1):
        quads = items_at(scratch + _QUADS + 4 * y * pair_count(width), columns, types.uint16)
        total, largest = _measure_row(quads, columns, row)
        if largest > most:
            return EXPONENT_TOO_LARGE
        writer = extend_magnitudes(data, length, stream, writer, max(whole, position + total))
        if largest > 16:
            _find_bits(stream, position, columns, row, False)
        elif total:  # Lossy blocks have many empty rows.
            _find_bits(stream, position, columns, row, True)
        position = i32(position + total)
        _finish_row(quads, columns, row, largest <= 16)
        if not is_plain(block):
            _refine_row(block, y, scratch)
        for k in range(min(height - 2 * y, 2)):
            line = items_at(scratch + 4 * (_SAMPLES + k * _PITCH), 3 * _PITCH, i32)
            _store_line(block, line, items_at(target + 4 * (2 * y + k) * block.pitch, width, i32))
    return OK


@portable
def _decode_block(block: Any, payload: int, target: int, table: int, scratch: int) -> int:
    data = items_at(payload + block.cleanup, block.cleanup_length, types.uint8)
    if block.cleanup_length < 2:
        return SHORT_SEGMENT
    suffix = suffix_length(data, block.cleanup_length)  # Only once, as the buffer may change.
    if is_bad_suffix(suffix, block.cleanup_length):
        return BAD_SUFFIX_LENGTH
    _decode_quads(block, payload, int64(suffix), table, scratch, target)
    if block.passes > 1:
        _decode_refinements(block, payload, scratch)
    return _decode_magnitudes(block, data, suffix, target, scratch)


@host_function
def _decode_blocks(
    blocks: int, results: int, count: int, payload: int, arena: int, table: int, scratch: int
) -> None:
    statuses = items_at(results, count, types.uint8)
    for row in range(count):
        block = _block_at(blocks, row)
        width, height, pitch = types.int64(block.width), types.int64(block.height), block.pitch
        start = arena + 4 * block.target
        target = items_at(start, (height - 1) * pitch + width, i32)
        if block.part1_passes:
            statuses[row] = part1.decode_block(block, payload, start, scratch)
            continue
        statuses[row] = _decode_block(block, payload, start, table, scratch) if block.passes else OK
        if statuses[row] or not block.passes:
            for y in range(height):
                for x in range(width):
                    target[y * pitch + x] = 0
