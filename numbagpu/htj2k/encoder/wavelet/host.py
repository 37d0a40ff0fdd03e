"""One level of the forward wavelet on the host, in loops over the lines of a tile.

Scratch has, for each channel, a pair of lines and the state of the column filter. All are at fixed
distances, so that the compiler knows that they do not overlap, and vectorises the loops.
"""

from __future__ import annotations

from typing import Any

from numba import int32, int64, uint8, uint16

from numbagpu.htj2k.encoder.tables import FIRST_FLAG, find_image, share_at, source_at
from numbagpu.htj2k.encoder.wavelet.arithmetic import ANALYSES, Analysis, centred, extended
from numbagpu.htj2k.encoder.wavelet.jobs import (
    WORD_BYTES,
    bounds_of,
    find_tile,
    job_at,
    locate_input,
)
from numbagpu.jit.host import host_function
from numbagpu.jit.portable import items_at, portable

_MARGIN = 4
TILE = _HEIGHT, _WIDTH = 128, 1024
_PITCH = _WIDTH + 4 * _MARGIN
_HALF = _PITCH // 2
_CHANNEL = 6 * _PITCH
_HALVES, _OFFSETS = 3 * _CHANNEL, 3 * _CHANNEL + _PITCH
SCRATCH_BYTES = 4 * _OFFSETS + 8 * _PITCH


@portable
def _gather(line: int, address: int, offsets: Any, count: int, size: int) -> None:
    words = items_at(line, count, int32)
    if size == WORD_BYTES:
        for k in range(count):
            words[k] = items_at(address + offsets[k], 1, int32)[0]
    elif size == 2:
        for k in range(count):
            words[k] = items_at(address + offsets[k], 1, uint16)[0]
    else:
        for k in range(count):
            words[k] = items_at(address + offsets[k], 1, uint8)[0]


@portable
def _copy_words(target: int, source: int, first: int, stop: int) -> None:
    targets, sources = items_at(target, stop, int32), items_at(source, stop, int32)
    for k in range(first, stop):
        targets[k] = sources[k]


def _tile_driver(analysis: Analysis) -> Any:
    steps, lift, finish, lift_column, to_word, to_colours = analysis

    @portable
    def convert(line: int, count: int, channels: int, form: Any) -> Any:
        """Makes words of a line of pixels. Returns the union of what ``centred`` checks."""
        words, union = items_at(line, _HALVES, int32), int32(0)
        if channels == 1:
            for k in range(count):
                sample, unsigned = centred(words[k], form)
                words[k], union = to_word(sample), int32(union | unsigned)
            return union
        for k in range(count):
            red, a = centred(words[k], form)
            green, b = centred(words[_CHANNEL + k], form)
            blue, c = centred(words[2 * _CHANNEL + k], form)
            words[k], words[_CHANNEL + k], words[2 * _CHANNEL + k] = to_colours(red, green, blue)
            union = int32(union | a | b | c)
        return union

    @portable
    def filter_columns(lines: int, count: int, is_lone: bool) -> None:
        words = items_at(lines, _CHANNEL, int32)
        for k in range(count):
            odd, even = lift_column(words, 2 * _PITCH + k, _PITCH, words[k], words[_PITCH + k])
            words[_PITCH + k], words[k] = finish(even, odd, is_lone)

    @portable
    def filter_line(line: int, target: int, pairs: int, is_lone: bool) -> None:
        """Leaves the low-pass half at ``target``, and the high-pass one after it."""
        words, halves = items_at(line, _PITCH, int32), items_at(target, _PITCH, int32)
        for k in range(pairs):
            halves[k], halves[_HALF + k] = words[2 * k], words[2 * k + 1]
        for step in range(0, steps, 2):
            for k in range(pairs - 1):
                halves[_HALF + k] = lift(step, halves[_HALF + k], halves[k], halves[k + 1])
            for k in range(1, pairs):
                halves[k] = lift(step + 1, halves[k], halves[_HALF + k - 1], halves[_HALF + k])
        for k in range(pairs):
            halves[k], halves[_HALF + k] = finish(halves[k], halves[_HALF + k], is_lone)

    @portable
    def run_tile(
        job: Any, source: Any, arena: int, x: int, top: int, channels: int, scratch: int
    ) -> Any:
        """Returns whether a sample is beyond its bits."""
        address, line_stride, stride, channel_stride, form = locate_input(job, source, arena)
        first_x, last_x = bounds_of(job.left, job.width)
        first_y, last_y = bounds_of(job.top, job.height)
        left, right = max(x, first_x) - x, min(x + _WIDTH, last_x + 1) - x
        lines, count = (
            range(max(top, first_y), min(top + _HEIGHT, last_y + 1)),
            (right + 1 & -2) + 2 * _MARGIN,
        )
        offsets, halves = items_at(scratch + 4 * _OFFSETS, count, int64), scratch + 4 * _HALVES
        for k in range(count):
            offsets[k] = extended(x - _MARGIN + k, first_x, last_x) * stride
        union = 0
        for y in range(top - steps - 1, lines.stop + steps, 2):
            for which in range(2):
                line = scratch + 4 * which * _PITCH
                start = address + extended(y + which, first_y, last_y) * line_stride
                for c in range(channels):
                    _gather(
                        line + 4 * c * _CHANNEL, start + c * channel_stride, offsets, count, form[0]
                    )
                if form[0] != WORD_BYTES:
                    union |= convert(line, count, channels, form)
            for c in range(channels):
                pair, planes = scratch + 4 * c * _CHANNEL, arena + 4 * c * job.channel_pitch
                if not job.is_plain:
                    filter_columns(pair, count, first_y == last_y)
                for which in range(2):
                    line, done = (
                        pair + 4 * which * _PITCH,
                        y + which - (0 if job.is_plain else steps),
                    )
                    if not lines.start <= done < lines.stop:
                        continue
                    if job.is_plain:
                        word = job.source + (done - first_y) * job.pitch + x - first_x
                        _copy_words(planes + 4 * word, line + 4 * _MARGIN, left, right)
                        continue
                    filter_line(line, halves, count >> 1, first_x == last_x)
                    for odd in range(2):
                        band = 2 * (done & 1) + odd
                        word = job.bands[band] + (done >> 1) * job.band_pitches[band] + (x >> 1)
                        half = halves + 4 * odd * _HALF + 2 * _MARGIN
                        _copy_words(
                            planes + 4 * word, half, left + 1 - odd >> 1, right + 1 - odd >> 1
                        )
        return union >> form[2] != 0

    @portable
    def run_tiles(first: int, stop: int, stage: Any, scratch: int) -> None:
        shares, images, jobs, arena, sources, counters, channels = stage
        for tile in range(first, stop):
            image = find_image(shares, images, tile)
            share = share_at(shares, image)
            row, across, down = find_tile(jobs + share.jobs, share.count, tile - share.first)
            job, source = job_at(jobs + share.jobs, row), source_at(sources, image)
            own, x, top = arena + 4 * share.arena, across * _WIDTH, down * _HEIGHT
            if run_tile(job, source, own, x, top, channels, scratch):
                items_at(counters, FIRST_FLAG + images, int64)[FIRST_FLAG + image] = 1

    return run_tiles


_run_reals, _run_integers = map(_tile_driver, ANALYSES)


@host_function
def _analyse_reals(
    first: int, stop: int, shares: int, images: int, jobs: int, arena: int,
    sources: int, counters: int, channels: int, scratch: int,
) -> None:  # fmt: skip
    _run_reals(first, stop, (shares, images, jobs, arena, sources, counters, channels), scratch)


@host_function
def _analyse_integers(
    first: int, stop: int, shares: int, images: int, jobs: int, arena: int,
    sources: int, counters: int, channels: int, scratch: int,
) -> None:  # fmt: skip
    _run_integers(first, stop, (shares, images, jobs, arena, sources, counters, channels), scratch)


# Indexed by whether the wavelet is reversible. Apart, so that only those in use are compiled.
ANALYSERS = (_analyse_reals, _analyse_integers)
