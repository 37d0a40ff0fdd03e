"""Reads the bits of a packet's header, and its codes for numbers."""

from __future__ import annotations

from typing import Any

from numba import int64, uint8, uint32, uint64

from numbagpu.htj2k.codestream.state import Damaged, byte_at
from numbagpu.htj2k.large_files import IN_FILE
from numbagpu.jit.intrinsics.words import bit_length
from numbagpu.jit.portable import items_at, portable, subroutine

_LOOK_AHEAD = 16  # More bytes than the reader ever holds unread.


@portable
def header_byte(state: Any, position: int) -> Any:
    """Zero outside the header, so that the reader may look ahead."""
    if state.header_start <= position < state.header_length:
        return byte_at(state, state.header, state.header_length, position)
    return 0


@portable
def _fill(state: Any, wanted: int) -> None:
    """The usual case is inlined, since a call would make parsing 5% slower."""
    position = state.header_position
    if state.bit_count < 32 and position + 4 <= state.header_length and state.header < IN_FILE:
        data = items_at(state.header, state.header_length, uint8)
        word = 0
        for index in range(4):
            word = word << 8 | int64(data[uint64(position + index)])
        follows_ff = position > state.header_start and data[uint64(position - 1)] == 0xFF
        if not (follows_ff or word & ((word & 0x7F7F7F7F) + 0x01010101) & 0x80808080):  # No FF.
            state.bits, state.header_position = state.bits << 32 | word, position + 4
            state.bit_count += 32
            if state.bit_count >= wanted:
                return
    _fill_by_bytes(state, int64(wanted))


@subroutine
def _fill_by_bytes(state: Any, wanted: int) -> None:
    position, bits, count = state.header_position, state.bits, state.bit_count
    if position > state.header_length + _LOOK_AHEAD:
        raise Damaged("a packet's header is truncated, or overruns its tile-part")
    last = header_byte(state, position - 1)
    while count < wanted:
        width = 7 if last == 0xFF else 8
        last = header_byte(state, position)
        bits = bits << width | last & ((1 << width) - 1)
        count += width
        position += 1
    state.header_position, state.bits, state.bit_count = position, bits, count


@subroutine
def end_header(state: Any) -> None:
    """Gives back the bytes that were only looked at."""
    position, count = state.header_position, state.bit_count
    while True:
        count -= 7 if header_byte(state, position - 2) == 0xFF else 8
        if count < 0:
            break
        position -= 1
    if header_byte(state, position - 1) == 0xFF:
        position += 1
    if position > state.header_length:
        raise Damaged("a packet's header is truncated, or overruns its tile-part")
    state.header_position = position


@portable
def peek(state: Any, count: int) -> Any:
    if state.bit_count < count:
        _fill(state, count)
    return state.bits >> (state.bit_count - count) & ((1 << count) - 1)


@portable
def take(state: Any, count: int) -> Any:
    """At most 56 bits."""
    value = peek(state, count)
    state.bit_count -= count
    return value


@portable
def read_pass_count(state: Any) -> Any:
    code = peek(state, 16)
    if code < 0x8000:
        size, count = 1, 1
    elif code < 0xC000:
        size, count = 2, 2
    elif code < 0xF000:
        size, count = 4, 3 + (code >> 12 & 3)
    elif code < 0xFF80:
        size, count = 9, 6 + (code >> 7 & 31)
    else:
        size, count = 16, 37 + (code & 127)
    state.bit_count -= size
    return count


@portable
def read_ones(state: Any) -> Any:
    """The number of ones before a zero; 32 stands for any more."""
    ones = 32 - int64(bit_length(uint32(peek(state, 32) ^ 0xFFFFFFFF)))
    state.bit_count -= min(ones + 1, 32)
    return ones
