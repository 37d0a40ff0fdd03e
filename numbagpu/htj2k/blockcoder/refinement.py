"""SigProp and MagRef. They need only the quads' patterns, so they run before any magnitude is read.

A *group* is four columns of a stripe. Masks over it have a byte for each column, in which bit 0 is
the row above the stripe, bits 1 to 4 are its rows, and bit 5 is the row below.

The result is one word for each group, with a byte for each column. A row's bit in the low half is
its MagRef bit, or says that SigProp made it significant; in the high half it is then the sign.
"""

from __future__ import annotations

from typing import Any

from numba import types

from numbagpu.htj2k.blockcoder.quads import pair_count, pattern
from numbagpu.htj2k.styles import CAUSAL
from numbagpu.jit.intrinsics.words import i32, u32
from numbagpu.jit.portable import portable

_COLUMNS = 0x01010101


@portable
def group_words(width: int, height: int) -> int:
    return i32(pair_count(width) * (height + 3 >> 2))


@portable
def _forward_bit(data: Any, length: int, reader: Any) -> Any:
    """SigProp's stream. A reader is a position, the last byte, its unread bits and their count."""
    position, last, bits, count = reader
    if count == 0:
        bits = i32(data[u32(position)] if position < length else 0)
        position, count, last = i32(position + 1), i32(7 if last == 0xFF else 8), bits
    return bits & 1, (position, last, i32(bits >> 1), i32(count - 1))


@portable
def _backward_bit(data: Any, reader: Any) -> Any:
    """MagRef's stream."""
    position, last, bits, count = reader
    if count == 0:
        bits = i32(data[u32(position)] if position >= 0 else 0)
        count = i32(7 if last > 0x8F and bits & 0x7F == 0x7F else 8)
        position, last = i32(position - 1), bits
    return bits & 1, (position, last, i32(bits >> 1), i32(count - 1))


@portable
def _two_rows(quads: Any, pairs: int, height: int, column: int, quad_row: int) -> int:
    """The cleanup pass's significance in a row of quads, two bits in each column's byte."""
    if quad_row < 0 or 2 * quad_row >= height:
        return 0
    pair = quads[u32(quad_row * pairs + column)]
    a, b = pattern(pair), pattern(pair >> 16)
    return a & 3 | a >> 2 << 8 | (b & 3) << 16 | b >> 2 << 24


@portable
def _significant(quads: Any, groups: Any, shape: Any, column: int, stripe: int) -> int:
    """A group's mask before SigProp reaches it. ``shape`` is its pairs, height and causality."""
    pairs, height, causal = shape
    if column >= pairs:
        return 0
    mask = _two_rows(quads, pairs, height, column, 2 * stripe) << 1
    mask |= _two_rows(quads, pairs, height, column, 2 * stripe + 1) << 3
    if stripe:
        mask |= _two_rows(quads, pairs, height, column, 2 * stripe - 1) >> 1 & _COLUMNS
        mask |= groups[u32((stripe - 1) * pairs + column)] >> 3 & _COLUMNS
    if not causal:
        mask |= (_two_rows(quads, pairs, height, column, 2 * stripe + 2) & _COLUMNS) << 5
    return mask


@portable
def neighbours(mask: int) -> int:
    mask |= mask << 1 | mask >> 1
    return mask | mask << 8 | mask >> 8


@portable
def _propagate(data: Any, length: int, reader: Any, reached: int, waiting: int) -> Any:
    """SigProp over the ``waiting`` samples of a group: the newly significant, and signs."""
    found = signs = 0
    while reached & waiting:
        sample = reached & waiting & -(reached & waiting)
        waiting &= -2 * sample
        bit, reader = _forward_bit(data, length, reader)
        if bit:
            found |= sample
            reached |= neighbours(sample)
    unsigned = found
    while unsigned:
        bit, reader = _forward_bit(data, length, reader)
        signs |= unsigned & -unsigned & -bit
        unsigned &= unsigned - 1
    return found, signs, reader


@portable
def _refine_magnitudes(data: Any, reader: Any, samples: int) -> Any:
    bits = 0
    while samples:
        bit, reader = _backward_bit(data, reader)
        bits |= samples & -samples & -bit
        samples &= samples - 1
    return bits, reader


@portable
def decode_refinements(block: Any, data: Any, quads: Any, groups: Any) -> None:
    width, height = types.int64(block.width), types.int64(block.height)
    length, has_magref = block.refinement_length, block.passes == 3
    shape = (pair_count(width), height, block.style & CAUSAL)
    forward = (i32(0), i32(0), i32(0), i32(0))
    backward = (i32(length - 1), i32(0xFF), i32(0), i32(0))
    for stripe in range(height + 3 >> 2):
        rows = (1 << min(height - 4 * stripe, 4)) - 1 << 1
        before, here = 0, _significant(quads, groups, shape, 0, stripe)
        for column in range(shape[0]):
            after = _significant(quads, groups, shape, column + 1, stripe)
            inside = rows * _COLUMNS & (1 << 8 * min(width - 4 * column, 4)) - 1
            reached = neighbours(before >> 24 | here << 8 | (after & 0xFF) << 40) >> 8
            found, signs, forward = _propagate(data, length, forward, reached, inside & ~here)
            refined = 0
            if has_magref:
                refined, backward = _refine_magnitudes(data, backward, inside & here)
            groups[u32(stripe * shape[0] + column)] = i32((found | refined) >> 1 | signs << 3)
            before, here = here | found, after


@portable
def refinement_of(groups: Any, pairs: int, x: int, y: int) -> int:
    """For the quad in column ``x`` of row ``y``: its samples' bits, then their signs, as in rho."""
    two_columns = groups[u32((y >> 1) * pairs + (x >> 1))] >> 16 * (x & 1) + 2 * (y & 1)
    return i32(two_columns & 0x33 | two_columns >> 6 & 0xCC)
