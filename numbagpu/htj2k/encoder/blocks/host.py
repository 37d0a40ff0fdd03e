"""Codes blocks on the host, a pair of quads at a time."""

from __future__ import annotations

from typing import Any

from numba import int64, uint8

from numbagpu.htj2k.encoder.blocks.codewords import CODEWORDS
from numbagpu.htj2k.encoder.blocks.pairs import block_of, code_pair, four_words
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
from numbagpu.jit.host import host_function
from numbagpu.jit.intrinsics.host_calls import copy_bytes, fetch_and_add
from numbagpu.jit.intrinsics.words import i32, shift_right
from numbagpu.jit.portable import items_at, portable

_MAGSGN_WORDS = 4096
SCRATCH_BYTES = SLOT_BYTES + 4 * (_MAGSGN_WORDS + VLC_WORDS + SYMBOL_WORDS)


@portable
def _append(words: Any, stream: Any, field: Any) -> Any:
    """A stream is its length in bits, and the bits of its unfinished word."""
    end, pending = stream
    pending |= int64(field[0]) << (end & 31)
    words[end >> 5] = pending
    return end + field[1], pending >> ((end & 31) + field[1] & 32)


@portable
def _flush(words: Any, stream: Any) -> int:
    end, pending = stream
    words[end >> 5], words[(end >> 5) + 1] = pending, 0
    return i32(end)


@portable
def _stuff(words: Any, stream: Any, target: int, is_vlc: bool) -> Any:
    """Returns the stream's tail."""
    end, position, length = _flush(words, stream), i32(0), i32(0)
    previous = i32(0xFF if is_vlc else 0)
    while position + 32 <= end:
        word, used = stuffed_word(bits_at(words, position, -1), previous, is_vlc)
        items_at(target + length, 1, i32)[0] = word
        position, previous, length = i32(position + used), shift_right(word, 24), i32(length + 4)
    return tail_of(words, -1, end, (position, previous, length))


@portable
def _code_block(block: Any, slot: int) -> int:
    """Leaves the segment at the start of the slot, and returns its length."""
    magsgn_words = items_at(slot + SLOT_BYTES, _MAGSGN_WORDS, i32)
    vlc_words = items_at(slot + SLOT_BYTES + 4 * _MAGSGN_WORDS, VLC_WORDS, i32)
    symbols = items_at(slot + SCRATCH_BYTES - 4 * SYMBOL_WORDS, SYMBOL_WORDS, i32)
    magsgn, vlc, mel, ones = (0, 0), (VLC_START[1], VLC_START[0]), (0, 0), 0
    for y in range(0, block[3], 2):
        for x in range(0, block[2], 4):
            lines = (
                four_words(block, x, y - 1),
                four_words(block, x, y),
                four_words(block, x, y + 1),
            )
            samples, codes, symbol, is_over = code_pair(block, x, y, lines, CODEWORDS)
            if is_over:
                return TOO_MANY_PLANES
            mel, ones = _append(symbols, mel, symbol), ones | symbol[0]
            if codes[1]:
                vlc = _append(vlc_words, vlc, codes)
                for k in range(8):
                    magsgn = _append(magsgn_words, magsgn, samples[k])
    if not ones:  # The first significant quad has no context, so it gives MEL a one.
        return 0
    tails = (
        _stuff(magsgn_words, magsgn, slot, False),
        _stuff(vlc_words, vlc, slot + SEGMENT_BYTES, True),
    )
    segment = items_at(slot, SEGMENT_BYTES, uint8)
    backwards = items_at(slot + SEGMENT_BYTES, SLOT_BYTES - SEGMENT_BYTES, uint8)
    start, count = terminate(segment, backwards, tails, symbols, _flush(symbols, mel))
    for k in range(count):
        segment[start + k] = backwards[count - 1 - k]
    return start + count + 1


@host_function
def code_blocks(
    shares: int,
    images: int,
    total: int,
    jobs: int,
    arena: int,
    output: int,
    counters: int,
    results: int,
    scratch: int,
) -> None:
    """Takes blocks until none is left, so several threads may run it."""
    while True:
        number = fetch_and_add(counters + 8 * BLOCKS_TAKEN, 1)
        if number >= total:
            return
        share = share_at(shares, find_image(shares, images, number))
        job = block_job_at(jobs + share.jobs, number - share.first)
        length, position = _code_block(block_of(job, arena + 4 * share.arena), scratch), 0
        if length > 0:
            position = fetch_and_add(
                counters + 8 * BYTES_TAKEN, length + ALIGNMENT - 1 & -ALIGNMENT
            )
            copy_bytes(output + position, scratch, length)
        describe_cleanup(segments_at(results, number), position, length, job.planes)


@host_function
def add_refinements(
    first: int, stop: int, jobs: int, arena: int, output: int, results: int
) -> None:
    for number in range(first, stop):
        job = block_job_at(jobs, number)
        if job.shift:
            add_sigprop(job, arena, output, segments_at(results, number))
