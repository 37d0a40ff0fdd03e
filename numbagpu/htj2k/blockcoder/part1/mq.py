"""The MQ arithmetic decoder of ITU-T T.800, Annex C.

A *coder* is the interval A in the high half of a word, the code value C at the top of 64 bits, the
number of bits that C holds beyond its 16, and a source. A *source* is the last byte fed, the
address of the next, how many are left in this piece, and the address of the next PIECE.

A *model* is the table of states, that of neighbourhoods, the array of the contexts' states, the
index and the stride of this block's in it, and the payload's address.
"""

from __future__ import annotations

from typing import Any

from numba import int64, uint8

from numbagpu.htj2k.blockcoder.part1.contexts import CONTEXTS, INITIAL
from numbagpu.htj2k.tables import CONTINUED, PIECE
from numbagpu.jit.intrinsics.words import bit_length, i32, shift_left, shift_right, u32
from numbagpu.jit.portable import items_at, portable, record_reader

_piece_at = record_reader(PIECE)
_PIECE_BYTES = PIECE.itemsize


@portable
def reset_contexts(model: Any) -> None:
    states, _, contexts, first, stride, _ = model
    for context in range(CONTEXTS):
        contexts[u32(first + context * stride)] = states[u32(INITIAL + context)]


@portable
def _open(address: int, payload: int) -> tuple[int, int, int]:
    piece = _piece_at(address, 0)
    return payload + piece.start, i32(piece.length), address + _PIECE_BYTES


@portable
def fill(coder: Any, payload: int) -> Any:
    """Feeds as many bytes as fit. Past a marker or the segment's end, all bits are ones."""
    interval, code, spare, (last, position, left, piece) = coder
    while spare <= 40:
        if left == 0 and _piece_at(piece, 0).segment == CONTINUED:
            position, left, piece = _open(piece, payload)
        byte = i32(items_at(position, left, uint8)[0] if left else 0xFF)
        is_marker = (last == 0xFF) & (byte > 0x8F)
        taken = i32((left != 0) & ~is_marker)
        # After FF, a byte's top bit is a carry into the byte before.
        spare = i32(spare + 8 - ((last == 0xFF) & ~is_marker))
        last = i32(0xFF if is_marker else byte)
        code += int64(last) << (48 - spare)
        position, left = position + taken, i32(left - taken)
    return interval, code, spare, (last, position, left, piece)


@portable
def start(piece: int, segment: int, payload: int) -> Any:
    """The coder of the segment that begins with pass ``segment``, looked for from ``piece`` on."""
    while _piece_at(piece, 0).segment < segment:
        piece += _PIECE_BYTES
    position, left = payload, i32(0)
    if _piece_at(piece, 0).segment == segment:
        position, left, piece = _open(piece, payload)
    return fill((u32(1 << 31), 0, i32(-15), (i32(0), position, left, piece)), payload)


@portable
def decide(coder: Any, context: int, model: Any) -> tuple[int, Any]:
    """The next decision, and the coder after it.

    It selects where the standard branches: a warp's lanes stay together, and the host has no
    coin tosses to mispredict.
    """
    interval, code, spare, source = coder
    states, _, contexts, first, stride, payload = model
    slot = u32(first + context * stride)
    state = contexts[slot]
    estimate = u32(state & 0xFFFF0000)
    rest = u32(interval - estimate)
    is_low = u32(code >> 32) < estimate
    unlikely = i32(is_low ^ (rest < estimate))
    interval = estimate if is_low else rest
    code -= int64(u32(0) if is_low else estimate) << 32
    shift = i32(32 - bit_length(u32(interval | 1)))
    following = states[u32(shift_right(state, i32(1 + 8 * unlikely)) & 127)]
    contexts[slot] = following if shift else state
    coder = u32(shift_left(i32(interval), shift)), code << shift, i32(spare - shift), source
    if coder[2] < 0:
        coder = fill(coder, payload)
    return i32((state ^ unlikely) & 1), coder
