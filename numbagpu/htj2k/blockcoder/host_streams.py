"""Unstuffs VLC and MagSgn on the host into *streams*: uint32 words, of which any bit can be read.

A *writer* is a position in the segment, the last byte read, the stream's length in bits, and the
bits of its last word. Callers extend a stream over its whole segment at first, since reading a word
that was only just written stalls the processor. Only the bits beyond the segment are added later.
"""

from __future__ import annotations

from typing import Any

from numba import int64

from numbagpu.htj2k.blockcoder.magnitudes import stream_bytes, stream_word, unstuffed
from numbagpu.htj2k.blockcoder.quads import bytes_down_from, joined, vlc_bits, vlc_start
from numbagpu.jit.intrinsics.words import i32, u32
from numbagpu.jit.portable import portable

# MagSgn is the longer, at up to 128 bits for each of a block's 1,024 quads.
MOST_STREAM_BITS = 128 * 1024
STREAM_WORDS = MOST_STREAM_BITS // 32 + 8  # Readers and writers reach a little further.


@portable
def bits_at(stream: Any, position: int) -> int:
    """At least 32 bits."""
    word = int64(u32(position)) >> 5
    return (int64(stream[word]) | int64(stream[word + 1]) << 32) >> (position & 31)


@portable
def long_bits_at(stream: Any, position: int) -> int:
    """64 bits."""
    return int64(u32(bits_at(stream, position))) | bits_at(stream, position + 32) << 32


@portable
def _append(stream: Any, end: int, held: int, bits: int, count: int) -> tuple[int, int]:
    held |= int64(u32(bits)) << (end & 31)
    stream[end >> 5], stream[(end >> 5) + 1] = held, held >> 32
    return end + count, held >> ((end & 31) + count & 32)


@portable
def start_vlc(data: Any, length: int) -> Any:
    bits, count, position, last, _ = vlc_start(data, length)
    return int64(position), last, int64(count), bits


@portable
def extend_vlc(data: Any, stream: Any, writer: Any, needed: int) -> Any:
    position, last, end, held = writer
    while end < needed:
        bits, count = i32(0), i32(32)
        if position >= 3:
            bits = joined(
                (data[position], data[position - 1], data[position - 2], data[position - 3])
            )
        # Only a byte of 7F or FF, after one with its top bit set, can be short.
        if (bits & 0x7F7F7F7F) + 0x01010101 & (bits << 8 | last) & 0x80808080 or position < 3:
            raw = bytes_down_from(data, position)
            (bits, count), last = vlc_bits(raw, last), raw[3]
        else:
            last = i32(bits >> 24 & 0xFF)
        end, held = _append(stream, end, held, bits, count)
        position -= 4
    return position, last, end, held


@portable
def extend_magnitudes(data: Any, length: int, stream: Any, writer: Any, needed: int) -> Any:
    position, last, end, held = writer
    while end < needed:
        if position + 4 <= length:
            word = joined(
                (data[position], data[position + 1], data[position + 2], data[position + 3])
            )
        else:
            word = stream_word(stream_bytes(data, position, length), position, length)
        bits, count = unstuffed(word, last)
        end, held = _append(stream, end, held, bits, count)
        position, last = position + 4, i32(word >> 24 & 0xFF)
    return position, last, end, held
