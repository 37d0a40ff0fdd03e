"""Colour transform, clamp, shift and cast on the host, in loops over whole lines."""

from __future__ import annotations

from typing import Any

from numba import float32, int32, int64, uint8, uint16

from numbagpu.htj2k.tables import Words
from numbagpu.htj2k.transform.arithmetic import (
    FLOAT16,
    clamp,
    item_size,
    real_bits,
    to_colours,
    to_integer,
)
from numbagpu.htj2k.transform.store_jobs import find_tile, read_job, source_line, store_pixel
from numbagpu.htj2k.transform.tiling import HOST_LINES
from numbagpu.jit.host import host_function
from numbagpu.jit.portable import items_at, portable


def line_words(width: int) -> int:
    """The scratch that a call needs for rectangles up to this wide."""
    return 3 * width


@portable
def _finish_grey(line: int, job: Any, arena: int, y: int, reversible: bool) -> None:
    high, shift, source = job.high[0], job.shift[0], source_line(job, arena, 0, y)
    words = items_at(line, job.width, int32)
    for x in range(job.width):
        words[x] = clamp(to_integer(source[x], reversible), high) + shift


@portable
def _finish_colours(line: int, job: Any, arena: int, y: int, reversible: bool) -> None:
    high, shift, width = job.high[0], job.shift[0], job.width
    luma, words = source_line(job, arena, 0, y), items_at(line, 3 * width, int32)
    cb, cr = source_line(job, arena, 1, y), source_line(job, arena, 2, y)
    for x in range(width):
        red, green, blue = to_colours(luma[x], cb[x], cr[x], reversible)
        words[3 * x] = clamp(red, high) + shift
        words[3 * x + 1] = clamp(green, high) + shift
        words[3 * x + 2] = clamp(blue, high) + shift


@portable
def _finish(line: int, job: Any, arena: int, y: int) -> None:
    """Fills the line with interleaved items, a word each. Constants keep branches out of loops."""
    if job.count == 1 and job.reversible:
        _finish_grey(line, job, arena, y, True)
    elif job.count == 1:
        _finish_grey(line, job, arena, y, False)
    elif job.reversible:
        _finish_colours(line, job, arena, y, True)
    else:
        _finish_colours(line, job, arena, y, False)
    code, words = job.code[0], items_at(line, job.count * job.width, int32)
    if code >= FLOAT16:
        for k in range(job.count * job.width):
            words[k] = real_bits(float32(words[k]), code)


@portable
def _copy(
    address: int, stride: int, line: int, step: int, count: int, size: int, item: Any
) -> None:
    """Narrows every ``step``th word of a line."""
    words = items_at(line, step * (count - 1) + 1, int32)
    if stride == size and step == 1:
        items = items_at(address, count, item)
        for k in range(count):
            items[k] = words[k]
    else:
        for k in range(count):
            items_at(address + k * stride, 1, item)[0] = words[k * step]


@portable
def _write(line: int, job: Any, base: int, y: int) -> None:
    size = item_size(job.code[0])
    step, stride, count = int64(job.count), job.stride[0], int64(job.width)
    if job.interleaved:
        step, stride, count = 1, size, 3 * count
    for c in range(step):
        address = base + job.address[c] + y * job.line_stride[0]
        if size == 1:
            _copy(address, stride, line + 4 * c, step, count, size, uint8)
        elif size == 2:
            _copy(address, stride, line + 4 * c, step, count, size, uint16)
        else:
            _copy(address, stride, line + 4 * c, step, count, size, int32)


@host_function
def store_tiles(
    arena: int, scratch: int, jobs: int, count: int, words: Words, first: int, stop: int
) -> None:
    line = int64(words.ctypes.data)
    for tile in range(first, stop):
        row, _, down = find_tile(jobs, count, tile)
        job = read_job(jobs, row)
        base = scratch if job.to_scratch else 0
        for y in range(down * HOST_LINES, min((down + 1) * HOST_LINES, job.height)):
            if job.regular:
                _finish(line, job, arena, y)
                _write(line, job, base, y)
            else:
                for x in range(job.width):
                    store_pixel(job, arena, base, x, y)
