"""Joins each finished rectangle to its place in an output, in the form that drivers read."""

from __future__ import annotations

from typing import Annotated, Any

import numpy as np
from numba import int32

from numbagpu.htj2k.codestream.state import Components, Images
from numbagpu.htj2k.tables import Matrix, Stores, Vector
from numbagpu.htj2k.transform.arithmetic import (
    INT32,
    TARGET_FIELDS,
    clamp,
    item_size,
    put,
    sample_range,
    to_colours,
    to_integer,
)
from numbagpu.htj2k.transform.tiling import TILE_FIELDS, covering, tile_finder, tile_height
from numbagpu.jit.host import host_function
from numbagpu.jit.portable import items_at, portable, record_reader

# The target's fields have an entry for each of the ``count`` components.
STORE_JOB = np.dtype(
    [
        ("sources", "i8", (3,)),
        *[(name, kind, (3,)) for name, kind in TARGET_FIELDS],
        *TILE_FIELDS,
        ("pitches", "i4", (3,)),
        ("count", "u1"),
        ("reversible", "u1"),
        ("to_scratch", "u1"),  # Whether the addresses count from the scratch.
        # The components differ only in evenly spaced addresses, and their items fit a word.
        ("regular", "u1"),
        ("aligned", "u1"),  # Every line of the sources starts at a multiple of four words.
        ("interleaved", "u1"),  # Regular, with lines of adjacent pixels of three adjacent items.
    ],
    align=True,
)
read_job = record_reader(STORE_JOB)
find_tile = tile_finder(read_job)


@portable
def _classify(job: Any) -> None:
    size, spacing = item_size(job.code[0]), job.address[1] - job.address[0]
    regular = size <= 4 and job.shift[0] < 1 << 31
    job.aligned = (job.sources[0] | job.sources[1] | job.sources[2]) & 3 == 0
    for c in range(1, job.count):
        regular &= job.address[c] == job.address[0] + c * spacing
        regular &= job.line_stride[c] == job.line_stride[0] and job.stride[c] == job.stride[0]
        regular &= job.shift[c] == job.shift[0] and job.high[c] == job.high[0]
        regular &= job.code[c] == job.code[0]
    job.regular = regular
    job.interleaved = regular and job.count == 3 and spacing == size and job.stride[0] == 3 * size


@host_function
def list_jobs(
    stores: Stores,
    jobs: Annotated[Any, STORE_JOB, 1],
    images: Images,
    components: Components,
    raw: bool,
    windows: Matrix,
    first_output: Vector,
    dtypes: Vector,
    addresses: Vector,
    strides: Matrix,
    planes: Matrix,
    width: int,
    least: int,
    most: int,
    wanted: int,
) -> tuple[int, int, int, int]:
    """Returns the number of tiles, their height, the number of samples and the greatest width.

    ``planes``, unless empty, has each component's address and pitch in bytes within the scratch,
    or zeros if it goes straight to its output. Samples there are clamped but not shifted.
    """
    lines = tiles = samples = widest = 0
    for k in range(len(stores)):
        lines += covering(stores[k].x1 - stores[k].x0, width) * (stores[k].y1 - stores[k].y0)
    height = tile_height(lines, least, most, wanted)
    for k in range(len(stores)):
        row, job = stores[k], jobs[k]
        job.width, job.height = row.x1 - row.x0, row.y1 - row.y0
        job.first_tile, job.across = tiles, covering(job.width, width)
        job.count, job.reversible = row.count, row.reversible
        job.to_scratch = len(planes) > 0 and planes[row.component, 1] > 0
        tiles += job.across * covering(job.height, height)
        samples += job.width * job.height * job.count
        widest = max(widest, job.width)
        for c in range(row.count):
            component = row.component + c
            job.sources[c], job.pitches[c] = row.sources[c], row.pitches[c]
            high, shift = sample_range(components[component].depth, components[component].signed)
            if job.to_scratch:
                address, line_stride = planes[component, 0], planes[component, 1]
                stride, code, shift = 4, INT32, 0
            else:
                channel = component - images[row.image].first_component
                output = first_output[row.image] + (channel if raw else 0)
                address = addresses[output] + (0 if raw else channel * strides[output, 2])
                line_stride, stride, code = strides[output, 0], strides[output, 1], dtypes[output]
            x, y = row.x0 - windows[component, 0], row.y0 - windows[component, 1]
            job.address[c] = address + y * line_stride + x * stride
            job.line_stride[c], job.stride[c] = line_stride, stride
            job.high[c], job.shift[c], job.code[c] = high, shift, code
        _classify(job)
    return tiles, height, samples, widest


@portable
def source_line(job: Any, arena: int, c: int, y: int) -> Any:
    return items_at(arena + 4 * (job.sources[c] + y * job.pitches[c]), job.width, int32)


@portable
def store_pixel(job: Any, arena: int, base: int, x: int, y: int) -> None:
    """The way that suits every job."""
    first = source_line(job, arena, 0, y)[x]
    if job.count == 3:
        cb, cr = source_line(job, arena, 1, y)[x], source_line(job, arena, 2, y)[x]
        first, second, third = to_colours(first, cb, cr, job.reversible)
    else:
        first = second = third = to_integer(first, job.reversible)
    for c in range(job.count):
        value = clamp(first if c == 0 else second if c == 1 else third, job.high[c])
        address = base + job.address[c] + y * job.line_stride[c] + x * job.stride[c]
        put(address, value + job.shift[c], job.code[c])
