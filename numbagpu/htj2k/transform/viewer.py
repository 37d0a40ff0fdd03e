"""The viewer's stage: replication, palette, channel order and sYCC, on the device and the host."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numba import float32, int32, int64, uint64

from numbagpu.htj2k.transform.arithmetic import clamp, inverse_ict, nearest
from numbagpu.htj2k.transform.casts import put
from numbagpu.htj2k.transform.tiling import Tiling
from numbagpu.htj2k.transform.viewer_jobs import find_tile, read_job
from numbagpu.jit.host import host_function
from numbagpu.jit.intrinsics.indexing import block_index, thread_index
from numbagpu.jit.intrinsics.warps import WARP
from numbagpu.jit.portable import items_at, portable

WARPS = 4
TILING = Tiling(WARP, least_height=2, most_height=32, wanted=16384)


@portable
def _shown(job: Any, axis: int, pixel: int) -> Any:
    """The sample that a pixel shows, along one axis."""
    position, spacing = max(job.phase[axis] + pixel * job.finest[axis], 0), job.spacing[axis]
    if spacing <= 2:  # Nearly always, and it saves a division.
        return min(position >> spacing - 1, job.last[axis])
    return min(int64(uint64(position) // uint64(spacing)), job.last[axis])


@portable
def _value(job: Any, scratch: int, palettes: int, x: int, y: int) -> Any:
    """A channel's value before its shift. A component too small to have samples is mid-range."""
    column, line, sample = _shown(job, 0, x), _shown(job, 1, y), 0
    if column | line >= 0:
        sample = items_at(scratch + job.plane + line * job.pitch, job.last[0] + 1, int32)[column]
    if job.entries == 0:
        return sample
    index = min(max(sample + job.index_shift, 0), job.entries - 1)
    return items_at(palettes + 8 * job.palette, job.entries, int64)[index]


@portable
def _put(job: Any, x: int, y: int, value: int) -> None:
    put(job.address + y * job.line_stride + x * job.stride, value + job.shift, job.code)


@portable
def _view_pixel(jobs: int, row: int, scratch: int, palettes: int, x: int, y: int) -> None:
    job = read_job(jobs, row)
    value = _value(job, scratch, palettes, x, y)
    if job.count == 1:
        _put(job, x, y, value)
        return
    second, third = read_job(jobs, row + 1), read_job(jobs, row + 2)
    cb, cr = _value(second, scratch, palettes, x, y), _value(third, scratch, palettes, x, y)
    red, green, blue = inverse_ict(float32(value), float32(cb), float32(cr))
    _put(job, x, y, clamp(nearest(red), job.high))
    _put(second, x, y, clamp(nearest(green), second.high))
    _put(third, x, y, clamp(nearest(blue), third.high))


def viewing() -> Callable[..., None]:
    """A lane takes one column of its warp's tile."""

    def view(scratch: int, palettes: int, jobs: int, count: int, tiles: int, height: int) -> None:
        tile, lane = block_index() * WARPS + (thread_index() >> 5), thread_index() & WARP - 1
        if tile >= tiles:
            return
        row, across, down = find_tile(jobs, count, tile)
        job, x = read_job(jobs, row), across * WARP + lane
        if x < job.width:
            for y in range(down * height, min((down + 1) * height, job.height)):
                _view_pixel(jobs, row, scratch, palettes, x, y)

    return view


@host_function
def view_tiles(
    scratch: int, palettes: int, jobs: int, count: int, height: int, first: int, stop: int
) -> None:
    for tile in range(first, stop):
        row, _, down = find_tile(jobs, count, tile)
        job = read_job(jobs, row)
        for y in range(down * height, min((down + 1) * height, job.height)):
            for x in range(job.width):
                _view_pixel(jobs, row, scratch, palettes, x, y)
