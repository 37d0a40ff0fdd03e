"""Codes blocks on the GPU.

A warp takes a block, with a lane for each of 32 pairs of quads in raster order. One scan places
their bits in the three streams, which are gathered in shared memory. Warps stay resident and take
block after block, so each needs only one slot of the worst case's size, which stays in the cache.
A finished segment goes to the next free bytes of the output, which is therefore dense.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numbagpu.htj2k.encoder.blocks.codewords import CODEWORDS, ENTRIES
from numbagpu.htj2k.encoder.blocks.pairs import address_in, block_of, code_pair, four_words
from numbagpu.htj2k.encoder.blocks.sigprop import add_sigprop
from numbagpu.htj2k.encoder.blocks.streams import (
    ALIGNMENT,
    SEGMENT_BYTES,
    SLOT_BYTES,
    SYMBOL_WORDS,
    VLC_START,
    VLC_WORDS,
    bits_at,
    describe_cleanup,
    stuffed_word,
    tail_of,
    terminate,
)
from numbagpu.htj2k.encoder.tables import (
    BLOCKS_TAKEN,
    BYTES_TAKEN,
    TOO_MANY_PLANES,
    block_job_at,
    find_image,
    segments_at,
    share_at,
)
from numbagpu.jit.intrinsics.access import fetch_and_add, loader, storer
from numbagpu.jit.intrinsics.indexing import (
    WARP,
    WHOLE_WARP,
    block_index,
    inclusive_sum,
    thread_index,
)
from numbagpu.jit.intrinsics.words import count_ones, i32, shift_left, shift_right, u32
from numbagpu.jit.language import cuda, device_function, types
from numbagpu.jit.portable import items_at

WARPS = 8
THREADS = WARPS * WARP
SIGPROP_THREADS = WARP

# MagSgn's ring has room for 32 pairs of 248 bits, after the 1,023 that may be waiting.
_RING_WORDS = VLC_WORDS
_MASK = _RING_WORDS - 1
# A lane's counts of bits share a word for the scan. A warp's are below 2^13, 2^10 and 2^7.
_VLC_SHIFT, _MEL_SHIFT = 13, 23

_load_four, _store_four = loader(4), storer(4)


@device_function
def _aligned_words(block: Any, x: int, y: int) -> Any:
    """As ``four_words``, in one load. Lines are padded, so it stays in the plane."""
    words = cuda.local.array(4, i32)
    for k in range(4):
        words[k] = 0
    if u32(y) < u32(block[3]):
        _load_four(words, 0, address_in(block, x, y))
    room, zero = i32(block[2] - x), i32(0)
    second, third = words[1] if room > 1 else zero, words[2] if room > 2 else zero
    return words[0], second, third, words[3] if room > 3 else zero


@device_function
def _lines_of(block: Any, x: int, y: int) -> Any:
    above, below = i32(y - 1), i32(y + 1)
    if block[0] & 15:  # In a tile whose sub-bands do not start at multiples of four.
        return four_words(block, x, above), four_words(block, x, y), four_words(block, x, below)
    return (
        _aligned_words(block, x, above),
        _aligned_words(block, x, y),
        _aligned_words(block, x, below),
    )


@device_function
def _merge(words: Any, position: int, bits: int) -> None:
    if bits:
        index = shift_right(position, 5)
        cuda.atomic.or_(words, u32(index), shift_left(bits, position))
        rest = shift_right(shift_right(bits, 1), ~position)
        if rest:
            cuda.atomic.or_(words, u32(index + 1), rest)


@device_function
def _merge_samples(ring: Any, position: int, samples: Any) -> None:
    """A word at a time, since a sample has few bits."""
    index, fill, pending = shift_right(position, 5), i32(position & 31), i32(0)
    for k in range(8):
        bits, count = samples[k]
        pending, filled = i32(pending | shift_left(bits, fill)), i32(fill + count)
        if filled >= 32:
            cuda.atomic.or_(ring, u32(index & _MASK), pending)
            index, pending = i32(index + 1), shift_right(shift_right(bits, 1), ~fill)
        fill = i32(filled & 31)
    if pending:
        cuda.atomic.or_(ring, u32(index & _MASK), pending)


@device_function
def _stuff(
    words: Any, end: int, least: int, writer: Any, target: int, is_vlc: bool, lane: int
) -> Any:
    """Advances a writer until fewer than ``least`` bits wait.

    Each lane makes a word, as if no bit were stuffed before it. That holds up to the first lane
    that stuffs one, and the next round starts after it.
    """
    position, previous, length = writer
    while i32(end - position) >= least:
        own = i32(position + 32 * lane)
        bits = bits_at(words, own, _MASK)
        before = i32(cuda.shfl_up_sync(WHOLE_WARP, shift_right(bits, 24), 1))
        word, used = stuffed_word(bits, before if lane else previous, is_vlc)
        ends_round = (used < 32) | (i32(own + 64) > end) | (lane == WARP - 1)
        stops = i32(cuda.ballot_sync(WHOLE_WARP, ends_round))
        last = count_ones(~stops & stops - 1)
        if lane <= last:
            items_at(target + u32(length), 0, i32)[u32(lane)] = word
        outcome = i32(cuda.shfl_sync(WHOLE_WARP, i32(word & -0x1000000 | used), last))
        position, previous = i32(position + 32 * last + (outcome & 63)), shift_right(outcome, 24)
        length = i32(length + 4 * last + 4)
    return position, previous, length


@device_function
def _gather_streams(block: Any, shared: Any, slot: int, lane: int) -> Any:
    """Gives the streams' lengths in bits, MagSgn's writer, and whether a magnitude is too big."""
    table, ring, vlc, symbols = shared
    across = u32(block[2] + 3 >> 2)
    pairs = i32(across * u32(block[3] + 1 >> 1))
    magsgn_end, vlc_end, mel_end = i32(0), i32(VLC_START[1]), i32(0)
    writer, any_over, number = (i32(0), i32(0), i32(0)), False, lane
    while i32(number - lane) < pairs:
        row = u32(u32(number) // across)
        x, y = i32(4 * (number - i32(row * across))), i32(2 * row)
        samples, codes, symbol, is_over = code_pair(block, x, y, _lines_of(block, x, y), table)
        own = i32(codes[1] << _VLC_SHIFT | symbol[1] << _MEL_SHIFT)
        for k in range(8):
            own = i32(own + samples[k][1])
        own = own if number < pairs else i32(0)
        start = i32(inclusive_sum(own, lane) - own)
        total = i32(cuda.shfl_sync(WHOLE_WARP, i32(start + own), WARP - 1))
        added = i32(total & (1 << _VLC_SHIFT) - 1)
        index, last = i32((magsgn_end >> 5) + 1 + lane), i32(magsgn_end + added >> 5)
        while index <= last:
            ring[u32(index & _MASK)], index = 0, i32(index + WARP)
        cuda.syncwarp()
        if own:
            _merge(symbols, i32(mel_end + (start >> _MEL_SHIFT)), symbol[0])
            if codes[1]:
                _merge(vlc, i32(vlc_end + (start >> _VLC_SHIFT & 1023)), codes[0])
                _merge_samples(ring, i32(magsgn_end + (start & (1 << _VLC_SHIFT) - 1)), samples)
        cuda.syncwarp()
        magsgn_end, mel_end = i32(magsgn_end + added), i32(mel_end + (total >> _MEL_SHIFT))
        vlc_end = i32(vlc_end + (total >> _VLC_SHIFT & 1023))
        writer = _stuff(ring, magsgn_end, i32(32 * WARP), writer, slot, False, lane)
        cuda.syncwarp()
        any_over, number = any_over | is_over, i32(number + WARP)
    return (magsgn_end, vlc_end, mel_end), writer, cuda.any_sync(WHOLE_WARP, any_over)


@device_function
def _code_block(block: Any, shared: Any, slot: int, lane: int) -> int:
    """Leaves the segment at the start of the slot, and returns its length."""
    _, ring, vlc, symbols = shared
    for k in range(VLC_WORDS // WARP):
        vlc[u32(k * WARP + lane)] = 0
    for k in range(SYMBOL_WORDS // WARP):
        symbols[u32(k * WARP + lane)] = 0
    if lane == 0:
        ring[0], vlc[0] = 0, VLC_START[0]
    (magsgn_end, vlc_end, mel_end), writer, is_over = _gather_streams(block, shared, slot, lane)
    if is_over:
        return i32(TOO_MANY_PLANES)
    if vlc_end == VLC_START[1]:
        return i32(0)
    writer = _stuff(ring, magsgn_end, i32(32), writer, slot, False, lane)
    vlc_writer = i32(0), i32(0xFF), i32(0)
    vlc_writer = _stuff(vlc, vlc_end, i32(32), vlc_writer, slot + SEGMENT_BYTES, True, lane)
    segment = items_at(slot, 0, types.uint8)
    backwards = items_at(slot + SEGMENT_BYTES, 0, types.uint8)
    start, count = i32(0), i32(0)
    cuda.syncwarp()
    if lane == 0:
        tails = tail_of(ring, _MASK, magsgn_end, writer), tail_of(vlc, _MASK, vlc_end, vlc_writer)
        start, count = terminate(segment, backwards, tails, symbols, mel_end)
    cuda.syncwarp()
    start, count = (
        i32(cuda.shfl_sync(WHOLE_WARP, start, 0)),
        i32(cuda.shfl_sync(WHOLE_WARP, count, 0)),
    )
    for k in range(lane, count, WARP):
        segment[u32(start + k)] = backwards[u32(count - 1 - k)]
    return i32(start + count + 1)


@device_function
def _take(counter: int, amount: int, lane: int) -> int:
    """Adds to a counter once for the warp, and gives every lane its former value."""
    former = fetch_and_add(counter, amount) if lane == 0 else 0
    return cuda.shfl_sync(WHOLE_WARP, former, 0)


def cleanup() -> Callable[..., None]:
    def ht_encode_cleanup(
        shares: int,
        images: int,
        total: int,
        jobs: int,
        arena: int,
        output: int,
        counters: int,
        results: int,
        slots: int,
    ) -> None:
        table = cuda.shared.array(ENTRIES, types.uint16)
        rings = cuda.shared.array((WARPS, _RING_WORDS), i32)
        vlcs = cuda.shared.array((WARPS, VLC_WORDS), i32)
        symbols = cuda.shared.array((WARPS, SYMBOL_WORDS), i32)
        for k in range(thread_index(), ENTRIES, THREADS):
            table[k] = CODEWORDS[k]
        cuda.syncthreads()
        lane, warp = i32(thread_index() & WARP - 1), thread_index() >> 5
        shared = table, rings[warp], vlcs[warp], symbols[warp]
        slot, words = slots + (block_index() * WARPS + warp) * SLOT_BYTES, cuda.local.array(4, i32)
        while True:
            number = _take(counters + 8 * BLOCKS_TAKEN, 1, lane)
            if number >= total:
                return
            share = share_at(shares, find_image(shares, images, number))
            block = block_of(
                block_job_at(jobs + share.jobs, number - share.first), arena + 4 * share.arena
            )
            length, position = _code_block(block, shared, slot, lane), 0
            cuda.syncwarp()
            if length > 0:
                position = _take(
                    counters + 8 * BYTES_TAKEN, length + ALIGNMENT - 1 & -ALIGNMENT, lane
                )
                for offset in range(ALIGNMENT * lane, length, ALIGNMENT * WARP):
                    _load_four(words, 0, slot + offset)
                    _store_four(output + position + offset, words, 0)
            if lane == 0:
                describe_cleanup(segments_at(results, number), position, length, block[6])
            cuda.syncwarp()

    return ht_encode_cleanup


def sigprop() -> Callable[..., None]:
    def ht_encode_sigprop(total: int, jobs: int, arena: int, output: int, results: int) -> None:
        """The pass is serial, so a thread takes a block."""
        number = block_index() * SIGPROP_THREADS + thread_index()
        if number < total and block_job_at(jobs, number).shift:
            add_sigprop(block_job_at(jobs, number), arena, output, segments_at(results, number))

    return ht_encode_sigprop
