"""Colour transform, clamp, shift and cast on the device. A lane takes four adjacent pixels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numba import float32, int32, int64, uint8, uint16, uint32

from numbagpu.htj2k.transform.arithmetic import (
    FLOAT16,
    clamp,
    item_size,
    real_bits,
    to_colours,
    to_integer,
)
from numbagpu.htj2k.transform.store_jobs import find_tile, read_job, store_pixel
from numbagpu.htj2k.transform.tiling import Tiling
from numbagpu.jit.intrinsics.access import item_bytes, loader, storer
from numbagpu.jit.intrinsics.indexing import WARP, block_index, thread_index
from numbagpu.jit.language import cuda, device_function

WARPS = 4
_TILE_WIDTH = 4 * WARP
_GREY_LINES = 4  # In flight at once.
_GREY_WORDS = 4 * _GREY_LINES
TILING = Tiling(_TILE_WIDTH, least_height=4, most_height=32, wanted=8192)

_load_group, _store_group, _store_item = loader(4), storer(4), storer(1)


def _item_writer(item: Any) -> Any:
    size = item_bytes(item)

    @device_function
    def write(address: int, stride: int, words: Any, group: int, count: int) -> None:
        items = cuda.local.array(4, item)
        for k in range(4):
            items[k] = words[4 * group + k]
        if (count >= 4) & (stride == size) & (address & 4 * size - 1 == 0):
            _store_group(address, items, 0)
            return
        for k in range(4):
            if k < count:
                _store_item(address + k * stride, items, k)

    return write


_write_8, _write_16, _write_32 = map(_item_writer, (uint8, uint16, uint32))


@device_function
def _write_group(address: int, stride: int, words: Any, group: int, count: int, form: Any) -> None:
    """Clamps, shifts, casts and stores up to four samples."""
    high, shift, code, size = form
    for k in range(4):
        words[4 * group + k] = clamp(words[4 * group + k], high) + shift
    if code >= FLOAT16:
        for k in range(4):
            words[4 * group + k] = real_bits(float32(words[4 * group + k]), code)
    if size == 1:
        _write_8(address, stride, words, group, count)
    elif size == 2:
        _write_16(address, stride, words, group, count)
    else:
        _write_32(address, stride, words, group, count)


@device_function
def _store_grey(job: Any, source: int, target: int, lines: int, count: int, form: Any) -> None:
    words = cuda.local.array(_GREY_WORDS, int32)
    pitch, line_stride, stride = 4 * job.pitches[0], job.line_stride[0], job.stride[0]
    reversible = job.reversible
    while lines > 0:
        for line in range(_GREY_LINES):
            _load_group(words, line, source)
            source += pitch if line + 1 < lines else 0  # A branch would make the loads take turns.
        if not reversible:
            for k in range(_GREY_WORDS):
                words[k] = to_integer(words[k], False)
        for line in range(_GREY_LINES):
            if line < lines:
                _write_group(target, stride, words, line, count, form)
            target += line_stride
        lines = int32(lines - _GREY_LINES)


@device_function
def _transform(words: Any, reversible: bool) -> None:
    for k in range(4):
        colour = to_colours(words[k], words[4 + k], words[8 + k], reversible)
        words[k], words[4 + k], words[8 + k] = colour


@device_function
def _store_colours(job: Any, sources: Any, target: int, lines: int, count: int, form: Any) -> None:
    """Writes three groups a line: one for each colour, or the twelve interleaved items in turn."""
    words, colours = cuda.local.array(12, int32), cuda.local.array(12, int32)
    reversible, interleaved, size = job.reversible, job.interleaved, form[3]
    spacing = 4 * size if interleaved else job.address[1] - job.address[0]
    line_stride, stride = job.line_stride[0], size if interleaved else job.stride[0]
    pitches = job.pitches[0], job.pitches[1], job.pitches[2]
    while lines > 0:
        for c in range(3):
            _load_group(words, c, sources[c])
            sources[c] += 4 * pitches[c]
        if reversible:
            _transform(words, True)
        else:
            _transform(words, False)
        for k in range(12):
            colours[k] = words[k % 3 * 4 + k // 3] if interleaved else words[k]
        for group in range(3):
            items = int32(3 * count - 4 * group) if interleaved else count
            _write_group(target + group * spacing, stride, colours, group, items, form)
        target += line_stride
        lines = int32(lines - 1)


@device_function
def _store_regular(job: Any, arena: int, base: int, x: int, y: int, lines: int) -> None:
    """A group of four words lies within its plane's pitch, even where fewer are wanted."""
    sources, count = cuda.local.array(3, int64), int32(min(job.width - x, 4))
    for c in range(3):
        sources[c] = arena + 4 * (job.sources[c] + y * job.pitches[c] + x)
    target = base + job.address[0] + y * job.line_stride[0] + x * job.stride[0]
    form = job.high[0], int32(job.shift[0]), job.code[0], int32(item_size(job.code[0]))
    if job.count == 1:
        _store_grey(job, sources[0], target, lines, count, form)
    else:
        _store_colours(job, sources, target, lines, count, form)


def storing() -> Callable[..., None]:
    def store(arena: int, scratch: int, jobs: int, count: int, tiles: int, height: int) -> None:
        tile, lane = block_index() * WARPS + (thread_index() >> 5), thread_index() & WARP - 1
        if tile >= tiles:
            return
        row, across, down = find_tile(jobs, count, tile)
        job = read_job(jobs, row)
        left, top = across * _TILE_WIDTH, down * height
        lines, base = int32(min(height, job.height - top)), scratch if job.to_scratch else 0
        if not (job.regular and job.aligned):
            for y in range(top, top + lines):
                for x in range(left + lane, min(left + _TILE_WIDTH, job.width), WARP):
                    store_pixel(job, arena, base, x, y)
        elif left + 4 * lane < job.width:
            _store_regular(job, arena, base, left + 4 * lane, top, lines)

    return store
