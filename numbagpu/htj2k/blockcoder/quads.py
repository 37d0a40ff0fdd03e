"""The serial part of the cleanup pass: MEL and VLC give each quad's pattern and its u.

The result is one word for each pair of quads, row by row. Each half holds what ``lookup`` says is
known of the samples in its low byte, and u in its high byte.
"""

from __future__ import annotations

from typing import Any

from numba import types

from numbagpu.htj2k.blockcoder.lookup import FIRST_ROW_MODE, LATER_START, U_START
from numbagpu.htj2k.blockcoder.status import BAD_SUFFIX_LENGTH, OK, SHORT_SEGMENT
from numbagpu.jit.intrinsics.words import (
    i32,
    larger,
    low_bits,
    shift_left,
    shift_right,
    smaller,
    u32,
)
from numbagpu.jit.portable import portable

MOST_PAIR_BITS = 30
_LONGEST_SUFFIX = 4079
MEL_EXPONENTS = 0x5433222111000  # A digit for each state.
_REGISTER_WIDTH = 64  # Up to this width, the row above is remembered in one integer.


@portable
def four_bytes(data: Any, a: int, b: int, c: int, d: int) -> Any:
    """Left apart, since joining them would make the GPU wait for the loads at once."""
    return i32(data[u32(a)]), i32(data[u32(b)]), i32(data[u32(c)]), i32(data[u32(d)])


@portable
def joined(raw: Any) -> int:
    """Four bytes as a word, the first lowest."""
    return i32(raw[0] | raw[1] << 8 | raw[2] << 16 | raw[3] << 24)


@portable
def pair_count(width: int) -> int:
    return i32(width + 3 >> 2)


@portable
def quad_words(width: int, height: int) -> int:
    return i32(pair_count(width) * (height + 1 >> 1))


@portable
def pattern(quad: int) -> int:
    """Rho."""
    return i32((quad | quad >> 4) & 15)


@portable
def suffix_length(data: Any, length: int) -> int:
    """Scup."""
    return i32(16 * data[u32(length - 1)] + (data[u32(length - 2)] & 15))


@portable
def _mel_refill(data: Any, length: int, position: int, bits: int, count: int) -> Any:
    """Appends a byte below the others. The sign of ``position`` tells whether the last was FF."""
    index = abs(position)
    byte = i32(0xFF)
    if index < i32(length - 1):
        byte = i32(data[u32(index)] | (15 if index == i32(length - 2) else 0))
    width = i32(7 if position < 0 else 8)
    bits = i32(shift_left(bits, width) | low_bits(byte, width))
    return i32(-index - 1 if byte == 0xFF else index + 1), bits, i32(count + width)


@portable
def _mel_symbol(data: Any, length: int, mel: Any) -> Any:
    """The next symbol. ``left`` is twice the zeros to come, plus one if a one follows them."""
    position, bits, count, state, left = mel
    if left == 0:
        if count < 6:
            position, bits, count = _mel_refill(data, length, position, bits, count)
        exponent = i32(MEL_EXPONENTS >> 4 * state & 15)
        count = i32(count - 1)
        if shift_right(bits, count) & 1:
            left, state = shift_left(2, exponent), smaller(state + 1, 12)
        else:
            count = i32(count - exponent)
            left = i32(2 * low_bits(shift_right(bits, count), exponent) + 1)
            state = larger(state - 1, 0)
    return i32(left == 1), (position, bits, count, state, larger(left - 2, 0))


@portable
def has_two_zeros(mel: Any) -> bool:
    return mel[4] >= 4


@portable
def skip_two_zeros(mel: Any) -> Any:
    position, bits, count, state, left = mel
    return position, bits, count, state, i32(left - 4)


@portable
def bytes_down_from(data: Any, top: int) -> Any:
    """A valid stream stops short of the MagSgn bytes, so any may stand below the first."""
    return four_bytes(
        data, larger(top, 0), larger(top - 1, 0), larger(top - 2, 0), larger(top - 3, 0)
    )


@portable
def _append_byte(bits: int, count: int, byte: int, previous: int) -> tuple[int, int]:
    is_short = (previous > 0x8F) & (byte & 0x7F == 0x7F)
    byte = i32(0x7F) if is_short else byte
    return i32(bits | shift_left(byte, count)), i32(count + 8 - is_short)


@portable
def vlc_bits(raw: Any, previous: int) -> tuple[int, int]:
    """The bits of four bytes, given the byte before them, and how many they are."""
    bits, count = _append_byte(i32(0), i32(0), raw[0], previous)
    bits, count = _append_byte(bits, count, raw[1], raw[0])
    bits, count = _append_byte(bits, count, raw[2], raw[1])
    return _append_byte(bits, count, raw[3], raw[2])


@portable
def vlc_start(data: Any, length: int) -> Any:
    """The reader is its bits, their count, a position, the last byte, and four bytes read ahead.

    Reading ahead hides the GPU's memory latency.
    """
    last = i32(data[u32(length - 2)] | 15)
    count = i32(3 if last & 0x70 == 0x70 else 4)
    position = i32(length - 3)
    ahead = bytes_down_from(data, position)
    return types.int64(low_bits(last >> 4, count)), count, position, last, ahead


@portable
def _vlc_refill(data: Any, vlc: Any) -> Any:
    """Makes sure of a pair's bits."""
    bits, count, position, last, ahead = vlc
    while count < MOST_PAIR_BITS:
        fresh, width = vlc_bits(ahead, last)
        bits |= types.int64(u32(fresh)) << (count & 31)
        count, position, last = i32(count + width), i32(position - 4), i32(ahead[3] & 0xF0)
        ahead = bytes_down_from(data, position)
    return bits, count, position, last, ahead


@portable
def _codeword(
    data: Any, length: int, table: Any, start: int, context: int, bits: int, mel: Any
) -> Any:
    """A quad's table entry, which is zero if MEL says that it has no codeword."""
    entry = table[u32(start + 128 * context + (bits & 127))]
    if context == 0:
        symbol, mel = _mel_symbol(data, length, mel)
        entry = i32(entry & -symbol)
    return entry, mel


@portable
def _u_values(table: Any, mode: int, bits: int) -> tuple[int, int, int]:
    """Both quads' u, and the bits used. An extension would make u too large for 32-bit samples."""
    entry = table[u32(U_START + 64 * mode + (bits & 63))]
    prefixes, suffix_a, suffix_b = i32(entry & 15), i32(entry >> 4 & 15), i32(entry >> 8 & 15)
    a = (entry >> 12 & 15) + low_bits(shift_right(bits, prefixes), suffix_a)
    b = (entry >> 16) + low_bits(shift_right(bits, prefixes + suffix_a), suffix_b)
    return i32(a), i32(b), i32(prefixes + suffix_a + suffix_b)


@portable
def _lower_row(pair: int) -> int:
    """The significance of a pair's four lower samples."""
    both = pattern(pair) | pattern(pair >> 16) << 4
    return i32(both >> 1 & 1 | both >> 2 & 2 | both >> 3 & 4 | both >> 4 & 8)


@portable
def _samples_above(quads: Any, index: int, column: int, pairs: int) -> int:
    """The six samples above a pair, from the one before it. ``index`` is the pair above."""
    before = _lower_row(quads[u32(index - 1)]) >> 3 if column else 0
    after = _lower_row(quads[u32(index + 1)]) & 1 if column + 1 < pairs else 0
    return i32(before | _lower_row(quads[u32(index)]) << 1 | after << 5)


@portable
def _context_from_above(samples: int) -> int:
    """The part of a context that four samples give."""
    return i32((samples | samples >> 1) & 5)


@portable
def is_bad_suffix(suffix: int, length: int) -> bool:
    return suffix < 2 or suffix > length or suffix > _LONGEST_SUFFIX


@portable
def mel_start(length: int, suffix: int) -> Any:
    return i32(length - suffix), i32(0), i32(0), i32(0), i32(0)


@portable
def decode_pair(
    data: Any,
    length: int,
    table: Any,
    start: int,
    context: int,
    near: int,
    has_b: bool,
    bits: int,
    mel: Any,
) -> Any:
    """``start`` is that of the row's table, and ``near`` the six samples above the pair.

    Returns the pair's word, the bits used, its lower samples' significance, the next pair's
    ``context``, and ``mel``.
    """
    context = i32(context | _context_from_above(near))
    a, mel = _codeword(data, length, table, start, context, bits, mel)
    b, used = i32(0), i32(a >> 8 & 7)
    if has_b:
        context = i32(a >> 12 & 7 | _context_from_above(near >> 2))
        b, mel = _codeword(data, length, table, start, context, shift_right(bits, used), mel)
        used = i32(used + (b >> 8 & 7))
    mode = i32(a >> 11 & 1 | b >> 10 & 2)
    if mode == 3 and not start:
        symbol, mel = _mel_symbol(data, length, mel)
        mode = i32(FIRST_ROW_MODE + symbol)
    u_a, u_b, u_length = _u_values(table, mode, shift_right(bits, used))
    word = i32(a & 0xFF | u_a << 8 | shift_left(b & 0xFF, 16) | u_b << 24)
    return word, i32(used + u_length), i32(a >> 15 | b >> 13 & 12), i32(b >> 12 & 7), mel


@portable
def decode_quads(data: Any, length: int, width: int, height: int, table: Any, quads: Any) -> int:
    """Fills ``quads`` from a cleanup segment, and returns a status."""
    if length < 2:
        return SHORT_SEGMENT
    suffix = suffix_length(data, length)
    if is_bad_suffix(suffix, length):
        return BAD_SUFFIX_LENGTH
    mel, vlc = mel_start(length, suffix), vlc_start(data, length)
    pairs, words = pair_count(width), quad_words(width, height)
    above = below = 0
    start, column, context, near = i32(0), i32(0), i32(0), i32(0)
    index = i32(0)
    while index < words:  # One flat loop keeps a warp's blocks in step, whatever their widths.
        near = i32(near >> 4 & 1 | (above & 31) << 1)
        if width > _REGISTER_WIDTH:
            near = _samples_above(quads, index - pairs, column, pairs) if start else i32(0)
        stream, count, position, last, ahead = _vlc_refill(data, vlc)
        has_b = i32(4 * column + 2) < width
        quads[u32(index)], used, lower, context, mel = decode_pair(
            data, length, table, start, context, near, has_b, i32(stream), mel
        )
        vlc = (stream >> used, i32(count - used), position, last, ahead)
        below |= types.int64(lower) << (4 * column & 63)
        above = types.int64(types.uint64(above) >> types.uint64(4))
        column, index = i32(column + 1), i32(index + 1)
        if column == pairs:
            above, below = below, 0
            start, column, context, near = i32(LATER_START), i32(0), i32(0), i32(0)
    return OK
