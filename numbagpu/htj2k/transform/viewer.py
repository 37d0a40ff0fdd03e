"""The viewer's stage: replication, palette, channel order and sYCC, on the device and the host.

Components go to planes in the scratch, and each channel of the picture is then one job.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import float32, int32, int64, uint64

from numbagpu.htj2k.codestream.boxes import SYCC
from numbagpu.htj2k.transform.arithmetic import (
    TARGET_FIELDS,
    clamp,
    inverse_ict,
    nearest,
    put,
    sample_range,
)
from numbagpu.htj2k.transform.outputs import Outputs
from numbagpu.htj2k.transform.tiling import TILE_FIELDS, Tiling, covering, tile_finder, tile_height
from numbagpu.jit.host import host_function
from numbagpu.jit.portable import items_at, portable, record_reader

VIEWER_JOB = np.dtype(
    [
        *TARGET_FIELDS,
        ("plane", "i8"),  # In bytes, as is the pitch.
        ("pitch", "i8"),
        ("index_shift", "i8"),  # Takes a sample of the plane to its row of the palette.
        ("palette", "i8"),  # The column's first entry. Entries are not yet shifted.
        *TILE_FIELDS,
        ("entries", "i4"),  # 0 without a palette.
        # For x and y: pixel p shows sample (phase + p * finest) // spacing, kept within [0, last].
        ("phase", "i4", (2,)),
        ("finest", "i4", (2,)),
        ("spacing", "i4", (2,)),
        ("last", "i4", (2,)),
        ("count", "i4"),  # 1; or 3 for sYCC's first channel, whose tiles serve the next two.
    ],
    align=True,
)
read_job = record_reader(VIEWER_JOB)
find_tile = tile_finder(read_job)

_COMPONENT, _DEPTH, _SIGNED, _PALETTE, _ENTRIES = range(5)


class Viewer:
    """The viewer's stage for some of a batch's images."""

    def __init__(self, headers: Any, outputs: Outputs, chosen: Any) -> None:
        self._headers, self._outputs, self._chosen = headers, outputs, chosen
        self.planes = np.zeros((len(headers.components), 2), np.int64)
        self.scratch_bytes = _place_planes(headers.images, outputs.windows, chosen, self.planes)
        self._channels, self.palettes = _mapped_channels(headers, chosen)

    def list_jobs(self, addresses: Any, strides: Any, tiling: Tiling) -> tuple[Any, int, int, int]:
        """The jobs, the number of tiles, their height, and the number of samples."""
        headers, outputs, chosen = self._headers, self._outputs, self._chosen
        heights, widths, channels = outputs.shapes[chosen].T
        lines = int((covering(widths, tiling.width) * heights * channels).sum())
        height = tile_height(lines, *tiling[1:])
        jobs = np.zeros(channels.sum(), VIEWER_JOB)
        described = (outputs.pictures, outputs.windows, outputs.shapes, outputs.dtypes)
        sources = (headers.images, headers.components, chosen, self._channels, self.planes)
        tiles = _list_jobs(jobs, *sources, *described, addresses, strides, tiling.width, height)
        return jobs, tiles, height, int((heights * widths * channels).sum())


def _mapped_channels(headers: Any, chosen: Any) -> tuple[Any, Any]:
    """The channels of the images that have a mapping, and all their palettes' columns."""
    channels, columns, used = [], [np.zeros(1, np.int64)], 1
    for i in chosen[headers.images["has_mapping"][chosen] != 0].tolist():
        palette, mapped = headers.mapping(i)
        for component, column, depth, signed in mapped:
            entries = 0 if column < 0 else len(palette)
            channels.append((component, depth, signed, used, entries))
            if entries:
                columns.append(palette[:, column].astype(np.int64) - sample_range(depth, signed)[1])
                used += entries
    return np.array(channels, np.int64).reshape(-1, 5), np.concatenate(columns)


@host_function
def _place_planes(images: Any, windows: Any, chosen: Any, planes: Any) -> int:
    used = 0
    for i in chosen:
        first = images[i].first_component
        for c in range(first, first + images[i].component_count):
            planes[c, 0], planes[c, 1] = used, 4 * (windows[c, 2] - windows[c, 0] + 3 & -4)
            used += planes[c, 1] * (windows[c, 3] - windows[c, 1])
    return used


@portable
def _set_source(job: Any, picture: Any, component: Any, windows: Any, c: int) -> None:
    job.index_shift = sample_range(component.depth, component.signed)[1]
    job.finest[0], job.finest[1] = picture.dx, picture.dy
    job.spacing[0], job.spacing[1] = component.dx, component.dy
    for axis in range(2):
        start = picture.y0 if axis else picture.x0
        job.phase[axis] = start * job.finest[axis] - windows[c, axis] * job.spacing[axis]
        job.last[axis] = windows[c, 2 + axis] - windows[c, axis] - 1


@host_function
def _list_jobs(
    jobs: Any,
    images: Any,
    components: Any,
    chosen: Any,
    channels: Any,
    planes: Any,
    pictures: Any,
    windows: Any,
    shapes: Any,
    dtypes: Any,
    addresses: Any,
    strides: Any,
    width: int,
    height: int,
) -> int:
    row = mapped = tiles = 0
    for i in chosen:
        image = images[i]
        for k in range(shapes[i, 2]):
            job = jobs[row]
            row += 1
            if image.has_mapping:
                c = image.first_component + channels[mapped, _COMPONENT]
                span = sample_range(channels[mapped, _DEPTH], channels[mapped, _SIGNED])
                job.palette, job.entries = channels[mapped, _PALETTE], channels[mapped, _ENTRIES]
                mapped += 1
            else:
                c = image.first_component + k
                span = sample_range(components[c].depth, components[c].signed)
            _set_source(job, pictures[i], components[c], windows, c)
            job.plane, job.pitch = planes[c, 0], planes[c, 1]
            job.high, job.shift = span
            job.address, job.code = addresses[i] + k * strides[i, 2], dtypes[i]
            job.line_stride, job.stride = strides[i, 0], strides[i, 1]
            job.height, job.width = shapes[i, 0], shapes[i, 1]
            job.first_tile, job.across, job.count = tiles, covering(job.width, width), 1
            if image.colorspace == SYCC and k < 3 <= shapes[i, 2]:
                job.count = 0 if k else 3
            if job.count:
                tiles += job.across * covering(job.height, height)
    return tiles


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
def view_pixel(jobs: int, row: int, scratch: int, palettes: int, x: int, y: int) -> None:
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


@host_function
def view_tiles(
    scratch: int, palettes: int, jobs: int, count: int, height: int, first: int, stop: int
) -> None:
    for tile in range(first, stop):
        row, _, down = find_tile(jobs, count, tile)
        job = read_job(jobs, row)
        for y in range(down * height, min((down + 1) * height, job.height)):
            for x in range(job.width):
                view_pixel(jobs, row, scratch, palettes, x, y)
