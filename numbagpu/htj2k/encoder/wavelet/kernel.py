"""One level of the forward wavelet on the device, columns and rows in one pass.

A warp slides down its tile two lines at a time. Each lane holds four adjacent positions, keeps the
column filter's state in registers, and lifts along the line by shuffles. The two outer lanes only
supply neighbours. The first level reads the pixels, at any strides, and shifts them and transforms
their colours on the way.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numba import int32, int64, uint8, uint16

from numbagpu.htj2k.encoder.tables import FIRST_FLAG, find_image, share_at, source_at
from numbagpu.htj2k.encoder.wavelet.arithmetic import ANALYSES, centred, extended
from numbagpu.htj2k.encoder.wavelet.jobs import (
    WORD_BYTES,
    bounds_of,
    find_tile,
    job_at,
    locate_input,
)
from numbagpu.jit.intrinsics.access import storer
from numbagpu.jit.intrinsics.indexing import WARP, WHOLE_WARP, block_index, thread_index
from numbagpu.jit.intrinsics.words import larger, shift_right, smaller
from numbagpu.jit.language import cuda, device_function
from numbagpu.jit.portable import items_at

WARPS = 4
TILE_WIDTH = 4 * (WARP - 2)

_store_two = storer(2)


@device_function
def _store_pair(address: int, first: int, second: int, kept: int) -> None:
    """Bits 0 and 2 of ``kept`` say which of the two words exist."""
    if kept & 5 == 5 and not address & 7:
        both = cuda.local.array(2, int32)
        both[0], both[1] = first, second
        _store_two(address, both, 0)
    else:
        if kept & 1:
            items_at(address, 1, int32)[0] = first
        if kept & 4:
            items_at(address + 4, 1, int32)[0] = second


def analysis(reversible: int, channels: int) -> Callable[..., None]:
    """``channels`` is 3 for a colour transform, and otherwise 1."""
    steps, lift, finish, lift_column, to_word, to_colours = ANALYSES[reversible]
    line_words = 4 * channels
    pair_words, state_words = 2 * line_words, steps * line_words
    green, blue = (4, 8) if channels == 3 else (0, 0)

    @device_function
    def read_pair(words: Any, starts: Any, columns: Any, channel_stride: int, size: int) -> None:
        """All the loads come before any use, so that they are on their way together."""
        if channels == 1 and size == WORD_BYTES:
            for k in range(pair_words):
                words[k] = items_at(starts[k >> 2] + columns[k & 3], 1, int32)[0]
        elif size == 2:
            for k in range(pair_words):
                line = starts[k // line_words] + (k >> 2) % channels * channel_stride
                words[k] = items_at(line + columns[k & 3], 1, uint16)[0]
        else:
            for k in range(pair_words):
                line = starts[k // line_words] + (k >> 2) % channels * channel_stride
                words[k] = items_at(line + columns[k & 3], 1, uint8)[0]

    @device_function
    def convert(words: Any, form: Any) -> Any:
        """Makes words of pixels. Returns the union of what ``centred`` checks."""
        union = int32(0)
        for k in range(pair_words):
            words[k], unsigned = centred(words[k], form)
            union = int32(union | unsigned)
        for k in range(8):
            at = (k >> 2) * line_words + (k & 3)
            if channels == 3:
                colours = to_colours(words[at], words[at + green], words[at + blue])
                words[at], words[at + green], words[at + blue] = colours
            else:
                words[at] = to_word(words[at])
        return union

    @device_function
    def write_line(words: Any, at: int, low: int, high: int, kept: int, is_lone: bool) -> None:
        a, b, c, d = words[at], words[at + 1], words[at + 2], words[at + 3]
        for half in range(steps // 2):
            b = lift(2 * half, b, a, c)
            d = lift(2 * half, d, c, int32(cuda.shfl_down_sync(WHOLE_WARP, a, 1)))
            a = lift(2 * half + 1, a, int32(cuda.shfl_up_sync(WHOLE_WARP, d, 1)), b)
            c = lift(2 * half + 1, c, b, d)
        a, b = finish(a, b, is_lone)
        c, d = finish(c, d, is_lone)
        _store_pair(low, a, c, kept)
        _store_pair(high, b, d, shift_right(kept, 1))

    @device_function
    def write_lines(words: Any, at: int, bands: Any, pitch: int, kept: int, is_lone: bool) -> None:
        """One line of each channel. The calls are written out, since a loop is not unrolled."""
        low, high = bands
        write_line(words, at, low, high, kept, is_lone)
        if channels == 3:
            write_line(words, at + green, low + pitch, high + pitch, kept, is_lone)
            write_line(words, at + blue, low + 2 * pitch, high + 2 * pitch, kept, is_lone)

    @device_function
    def write_plain(words: Any, at: int, target: int, pitch: int, kept: int) -> None:
        for k in range(line_words):
            if kept >> (k & 3) & 1:
                items_at(target + (k >> 2) * pitch, 4, int32)[k & 3] = words[at + k]

    @device_function
    def band_lines(job: Any, planes: int, band: int, line: int) -> Any:
        low = job.bands[band] + int64(line >> 1) * job.band_pitches[band]
        high = job.bands[band + 1] + int64(line >> 1) * job.band_pitches[band + 1]
        return planes + 4 * low, planes + 4 * high

    def analyse(
        shares: int,
        images: int,
        jobs: int,
        arena: int,
        sources: int,
        counters: int,
        tiles: int,
        tile_height: int,
    ) -> None:
        tile, lane = block_index() * WARPS + (thread_index() >> 5), thread_index() & WARP - 1
        if tile >= tiles:
            return
        image = find_image(shares, images, tile)
        share = share_at(shares, image)
        row, across, down = find_tile(jobs + share.jobs, share.count, tile - share.first)
        job, arena = job_at(jobs + share.jobs, row), arena + 4 * share.arena
        address, line_stride, stride, channel_stride, form = locate_input(
            job, source_at(sources, image), arena
        )
        first_x, last_x = bounds_of(job.left, job.width)
        first_y, last_y = bounds_of(job.top, job.height)
        x, kept = int32(across * TILE_WIDTH + 4 * (lane - 1)), int32(0)
        columns = cuda.local.array(4, int64)
        for k in range(4):
            columns[k] = extended(int32(x + k), first_x, last_x) * stride
            exists = (0 < lane < WARP - 1) & (first_x <= int32(x + k) <= last_x)
            kept = int32(kept | int32(exists) << k)
        words, state = cuda.local.array(pair_words, int32), cuda.local.array(state_words, int32)
        for k in range(state_words):
            state[k] = 0

        start = int32(down * tile_height)
        top, bottom = larger(start, first_y), smaller(start + tile_height, last_y + 1)
        pitch, is_plain, union = 4 * job.channel_pitch, job.is_plain != 0, int32(0)
        y = int32(start - steps - 1)
        while y < int32(bottom + steps):
            starts = (
                address + extended(y, first_y, last_y) * line_stride,
                address + extended(int32(y + 1), first_y, last_y) * line_stride,
            )
            read_pair(words, starts, columns, channel_stride, form[0])
            if form[0] != WORD_BYTES:
                union = int32(union | convert(words, form))
            if is_plain:
                target = arena + 4 * (job.source + (y - first_y) * job.pitch + x - first_x)
                if top <= y < bottom:
                    write_plain(words, 0, target, pitch, kept)
                if top <= y + 1 < bottom:
                    write_plain(words, line_words, target + 4 * job.pitch, pitch, kept)
            else:
                for k in range(line_words):
                    odd, even = lift_column(state, k, line_words, words[k], words[line_words + k])
                    words[line_words + k], words[k] = finish(even, odd, first_y == last_y)
                line, planes = int32(y - steps), arena + 2 * x
                if top <= line:
                    bands = band_lines(job, planes, 2, line)
                    write_lines(words, 0, bands, pitch, kept, first_x == last_x)
                if top <= int32(line + 1) < bottom:
                    bands = band_lines(job, planes, 0, int32(line + 1))
                    write_lines(words, line_words, bands, pitch, kept, first_x == last_x)
            y = int32(y + 2)
        if shift_right(union, form[2]):
            items_at(counters, 0, int64)[FIRST_FLAG + image] = 1

    return analyse
