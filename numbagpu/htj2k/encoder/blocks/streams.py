"""Makes the bytes of a cleanup segment from the plain bits of its streams.

MagSgn and VLC are stuffed a word at a time. A *writer* says how far that has come: the position in
the plain bits, the last byte that was made, and the number of bytes. MEL is coded last, from a
bit for each of its symbols.
"""

from __future__ import annotations

from typing import Any

from numba import int64

from numbagpu.htj2k.blockcoder.quads import MEL_EXPONENTS
from numbagpu.htj2k.encoder.tables import MOST_PLANES
from numbagpu.jit.intrinsics.words import (
    i32,
    larger,
    low_bits,
    shift_left,
    shift_right,
    smaller,
    trailing_zeros,
    u32,
)
from numbagpu.jit.portable import portable

ALIGNMENT = 16  # Of the segments in the output.
VLC_START = (15, 4)  # The bits that keep a place for Scup, and their count.
# A block has at most 1,024 quads, of 15 VLC bits and 1.5 symbols. A read takes a further word.
VLC_WORDS, SYMBOL_WORDS = 512, 64


def most_cleanup_bytes(width: Any, height: Any, planes: Any) -> Any:
    """The room for a block's segment, aligned. Two stuffed bytes hold at least 15 bits."""
    quads = (width + 1 >> 1) * (height + 1 >> 1)
    magsgn, vlc, mel = (
        2 * width * height * (planes + 1) // 15 + 2,
        2 * quads + 3,
        3 * quads // 10 + 3,
    )
    return magsgn + vlc + mel + ALIGNMENT - 1 & -ALIGNMENT


# A *slot* is where a block is put together: its segment, and then its VLC bytes in writing order.
SEGMENT_BYTES = most_cleanup_bytes(64, 64, MOST_PLANES)
SLOT_BYTES = SEGMENT_BYTES + 2 * 1024 + ALIGNMENT


@portable
def bits_at(words: Any, position: int, mask: int) -> int:
    """The 32 bits from a position. ``mask`` is for the index, if the words form a ring."""
    index = shift_right(position, 5)
    both = int64(words[u32(index + 1 & mask)]) << 32 | u32(words[u32(index & mask)])
    return i32(both >> (position & 31))


@portable
def _byte_width(bits: int, previous: int, is_vlc: bool) -> int:
    is_stuffed = (previous > 0x8F) & (bits & 0x7F == 0x7F) if is_vlc else previous == 0xFF
    return i32(8 - i32(is_stuffed))


@portable
def stuffed_word(bits: int, previous: int, is_vlc: bool) -> tuple[int, int]:
    """The next four bytes, and how many of the bits they hold."""
    word, used = i32(0), i32(0)
    for k in range(4):
        width = _byte_width(bits, previous, is_vlc)
        previous, bits = low_bits(bits, width), shift_right(bits, width)
        word, used = i32(word | previous << 8 * k), i32(used + width)
    return word, used


@portable
def tail_of(words: Any, mask: int, end: int, writer: Any) -> Any:
    """The fewer than 32 bits that a writer has left, their count, its last byte and its length."""
    count = i32(end - writer[0])
    return low_bits(bits_at(words, writer[0], mask), count), count, writer[1], writer[2]


@portable
def _write_whole_bytes(data: Any, tail: Any, is_vlc: bool) -> Any:
    bits, count, previous, length = tail
    width = _byte_width(bits, previous, is_vlc)
    while count >= width:
        data[u32(length)] = previous = low_bits(bits, width)
        bits, count, length = shift_right(bits, width), i32(count - width), i32(length + 1)
        width = _byte_width(bits, previous, is_vlc)
    return bits, count, previous, length


@portable
def _end_magsgn(segment: Any, tail: Any) -> int:
    """A decoder takes ones to follow, so a last byte of them is left out."""
    bits, count, previous, length = _write_whole_bytes(segment, tail, False)
    if count:
        previous = low_bits(bits | shift_left(-1, count), _byte_width(bits, previous, False))
        segment[u32(length)], length = previous, i32(length + 1)
    return i32(length - i32(previous == 0xFF))


@portable
def _write_mel(segment: Any, length: int, symbols: Any, total: int) -> Any:
    """The segment's new length, the unfinished byte, and the mask of its bits in use."""
    position, state, bits, count, width = i32(0), i32(0), i32(0), i32(0), i32(8)
    while position < total:
        exponent = i32(MEL_EXPONENTS >> 4 * state & 15)
        zeros = trailing_zeros(int64(bits_at(symbols, position, -1)) | 1 << 32)
        if zeros >= shift_left(1, exponent):  # Also the last run, since only zeros follow it.
            bits, count, state = i32(bits << 1 | 1), i32(count + 1), smaller(state + 1, 12)
            position = i32(position + shift_left(1, exponent))
        else:
            bits, count = i32(shift_left(bits, exponent + 1) | zeros), i32(count + exponent + 1)
            position, state = i32(position + zeros + 1), larger(state - 1, 0)
        if count >= width:
            count = i32(count - width)
            segment[u32(length)] = byte = shift_right(bits, count)
            bits, width, length = low_bits(bits, count), i32(8 - i32(byte == 0xFF)), i32(length + 1)
    return length, shift_left(bits, width - count), i32(shift_left(0xFF, width - count) & 0xFF)


@portable
def terminate(segment: Any, vlc: Any, tails: Any, symbols: Any, symbol_count: int) -> Any:
    """Ends MagSgn and VLC, whose ``tails`` these are, and writes MEL and Scup.

    It returns where in the segment the VLC bytes belong, reversed, and how many they are. The
    segment's last byte follows them.
    """
    start = _end_magsgn(segment, tails[0])
    length, mel, mel_mask = _write_mel(segment, start, symbols, symbol_count)
    bits, count, _, vlc_length = _write_whole_bytes(vlc, tails[1], True)
    if mel_mask | count:
        both = i32(mel | bits)
        clashes = (both ^ mel) & mel_mask | low_bits(both ^ bits, count)
        if clashes or both == 0xFF or vlc_length == 0:
            vlc[u32(vlc_length)], vlc_length, both = bits, i32(vlc_length + 1), mel
        segment[u32(length)], length = both, i32(length + 1)
    suffix = i32(length - start + vlc_length + 1)
    vlc[0] = vlc[0] & 0xF0 | suffix & 15
    segment[u32(length + vlc_length)] = suffix >> 4
    return length, vlc_length


@portable
def describe_cleanup(segments: Any, position: int, length: int, planes: int) -> None:
    segments.cleanup, segments.cleanup_length = position, length
    segments.refinement = segments.refinement_length = 0
    segments.skipped_planes, segments.passes = planes - 1, 1
