"""The MagSgn part of the cleanup pass, and dequantisation, for one quad at a time.

The stream is unstuffed into 32-bit words, from which any bit can be read directly. On the GPU they
form a *ring*.
"""

from __future__ import annotations

from typing import Any

from numba import types

from numbagpu.htj2k.blockcoder.quads import four_bytes, joined, pattern
from numbagpu.jit.intrinsics.words import (
    as_int32,
    bit_length,
    count_ones,
    i32,
    larger,
    low_bits,
    shift_left,
    shift_right,
    smaller,
    u32,
)
from numbagpu.jit.portable import portable

RING_WORDS = 256  # Room for 32 quads of 128 bits, and the 128 bytes being added.
LINE_QUADS = 512 + 2  # The widest block's row of exponents, with a zero at each end.
_MOST_PLANES = 62


@portable
def stream_bytes(data: Any, position: int, length: int) -> Any:
    """For ``stream_word``. Two bytes of the segment always follow the stream's ``length``."""
    a, b = smaller(position, length), smaller(position + 1, length)
    return four_bytes(data, a, b, smaller(position + 2, length), smaller(position + 3, length))


@portable
def stream_word(raw: Any, position: int, length: int) -> int:
    """Four bytes of MagSgn, the first lowest. Beyond its end the stream is all ones."""
    fill = ~low_bits(-1, 8 * larger(smaller(length - position, 4), 0))
    return i32(joined(raw) | fill)


@portable
def unstuffed(word: int, previous: int) -> tuple[int, int]:
    """The bits of four bytes, given the byte before them, and how many they are."""
    befores = i32(word << 8 | previous)
    if not i32((befores & 0x7F7F7F7F) + 0x01010101 & befores & 0x80808080):  # None is FF.
        return i32(word), i32(32)
    bits, count = i32(0), i32(0)
    for k in range(4):
        width = i32(7 if befores >> 8 * k & 0xFF == 0xFF else 8)
        bits = i32(bits | shift_left(low_bits(word >> 8 * k, width), count))
        count = i32(count + width)
    return bits, count


@portable
def ring_index(position: int, later: int) -> int:
    return u32((position >> 5) + later & RING_WORDS - 1)


@portable
def exponent_bound(quad: int, left: int, above: int, right: int) -> int:
    """U. The rest are what ``quad_samples`` gave for three quads of the row above."""
    rho = pattern(quad)
    most = larger(larger(left >> 8, right & 0xFF), larger(above & 0xFF, above >> 8))
    has_several = i32(-(rho & rho - 1)) >> 4  # All ones, or zero.
    return i32(larger(i32(most - 1) & i32(has_several), 1) + (quad >> 8))


@portable
def quad_length(quad: int, bound: int) -> int:
    return i32(count_ones(pattern(quad)) * bound - count_ones(quad & 0xF0))


@portable
def _if_significant(quad: int, j: int, value: int) -> int:
    """Or else zero. By a mask, since the host would mispredict a branch."""
    return i32(value & -(pattern(quad) >> j & 1))


@portable
def _window(ring: Any, position: int) -> int:
    """The 64 bits from a position."""
    low, middle = u32(ring[ring_index(position, 0)]), u32(ring[ring_index(position, 1)])
    high, shift = ring[ring_index(position, 2)], position & 31
    first = u32((types.int64(middle) << 32 | low) >> shift)
    return (types.int64(high) << 32 | middle) >> shift << 32 | first


@portable
def sample_length(quad: int, j: int, bound: int) -> int:
    return _if_significant(quad, j, bound - i32(quad >> 4 + j & 1))


@portable
def take(bits: int, quad: int, j: int, count: int) -> int:
    """A sample's v, which is its sign below its magnitude less one, from ``count`` bits."""
    known = i32(quad >> 4 + j & 1)
    return i32(low_bits(bits, count) | shift_left(shift_right(quad, j) & known, count))


@portable
def _take_two(bits: int, quad: int, j: int, bound: int) -> tuple[int, int, int]:
    first = sample_length(quad, j, bound)
    upper = take(bits, quad, j, first)
    second = sample_length(quad, j + 1, bound)
    return upper, take(bits >> (first & 63), quad, j + 1, second), i32(first + second)


@portable
def quad_samples(quad: int, v0: int, v1: int, v2: int, v3: int) -> Any:
    """The four samples, each its magnitude above its sign, and the lower two's exponents."""
    left = _if_significant(quad, 0, v0 + 2), _if_significant(quad, 1, v1 + 2)
    right = _if_significant(quad, 2, v2 + 2), _if_significant(quad, 3, v3 + 2)
    lower = _if_significant(quad, 1, bit_length(v1 | 1))
    lower = i32(lower | _if_significant(quad, 3, bit_length(v3 | 1)) << 8)
    return (left[0], left[1], right[0], right[1]), lower


@portable
def read_quad(ring: Any, position: int, quad: int, bound: int) -> Any:
    """The ``quad_samples`` at a position of the ring."""
    bits = _window(ring, position)
    v0, v1, used = _take_two(bits, quad, 0, bound)
    bits = bits >> (used & 63) if bound <= 16 else _window(ring, i32(position + used))
    v2, v3, _ = _take_two(bits, quad, 2, bound)
    return quad_samples(quad, v0, v1, v2, v3)


@portable
def as_integer(sample: int, plane: int) -> int:
    """A coefficient as the arena's word, at the middle of its interval."""
    half = shift_right(shift_left(1, plane), 1) if sample else i32(0)
    size = i32(shift_left(shift_right(sample, 1), plane) | half)
    return i32(-size if sample & 1 else size)


@portable
def as_real(sample: int, step: float) -> int:
    size = (types.float32(shift_right(sample, 1)) + types.float32(0.5)) * step
    return i32(as_int32(size) | sample << 31) if sample else i32(0)


@portable
def is_plain(block: Any) -> bool:
    """Whether the cleanup pass alone gives the block's coefficients."""
    return block.passes <= 1 and block.region_shift == 0


@portable
def plane_step(block: Any) -> float:
    """The quantiser's step at the cleanup pass's bit-plane."""
    return block.step * types.float32(shift_left(1, block.plane))


@portable
def plain_samples(v: Any, plane: int, step: float) -> Any:
    if step:
        return as_real(v[0], step), as_real(v[1], step), as_real(v[2], step), as_real(v[3], step)
    left = as_integer(v[0], plane), as_integer(v[1], plane)
    return left[0], left[1], as_integer(v[2], plane), as_integer(v[3], plane)


@portable
def coefficient(magnitude: int, negative: int, plane: int, region_shift: int, step: float) -> int:
    """The arena's word for a significant sample, whose magnitude ends at a bit-plane."""
    gap = min(max(region_shift - plane, 0), _MOST_PLANES)
    in_region = region_shift > 0 and magnitude >> gap > 0
    if step:
        scale = step * types.float32(1 << min(plane, _MOST_PLANES))
        if in_region:  # Encoders code real bits below the shift, so they stay, as a fraction.
            scale /= types.float32(1 << region_shift)
        size = (types.float32(magnitude) + types.float32(0.5)) * scale
        return i32(as_int32(size) | negative << 31)
    if in_region:
        magnitude, plane = magnitude >> gap, max(plane - region_shift, 0)
    unit = 1 << min(plane, _MOST_PLANES)
    whole = magnitude * unit + (unit >> 1)
    return i32(-whole if negative else whole)


@portable
def _refined_sample(j: int, sample: int, refinement: int, coding: Any) -> int:
    passes, plane, region_shift, step = coding
    bit = refinement >> j & 1
    if sample:
        magnitude, negative = types.int64(shift_right(sample, 1)), sample & 1
        if passes == 3:
            magnitude, plane = 2 * magnitude + bit, plane - 1
    elif bit:
        magnitude, negative, plane = 1, refinement >> 4 + j & 1, plane - 1
    else:
        return i32(0)
    return coefficient(magnitude, negative, plane, region_shift, step)


@portable
def coding_of(block: Any) -> Any:
    return block.passes, types.int64(block.plane), types.int64(block.region_shift), block.step


@portable
def refined_samples(v: Any, refinement: int, coding: Any) -> Any:
    """As ``plain_samples``, with the refinement passes and the region's shift."""
    return (
        _refined_sample(0, v[0], refinement, coding),
        _refined_sample(1, v[1], refinement, coding),
        _refined_sample(2, v[2], refinement, coding),
        _refined_sample(3, v[3], refinement, coding),
    )
