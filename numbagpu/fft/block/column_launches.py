"""Turns a block FFT along a strided axis into a launch. The views' last axis is contiguous."""

from __future__ import annotations

import math

import numpy as np

from numbagpu.core.layout import DType, View
from numbagpu.fft.block import column_kernel, complex_fft
from numbagpu.fft.block.complex_fft import Team
from numbagpu.fft.block.launches import Segments, resident_blocks, row_loops
from numbagpu.fft.block.recipes import Work
from numbagpu.jit.intrinsics.indexing import divisor
from numbagpu.runtime.devices import Device
from numbagpu.runtime.dispatch.launcher import Kernel, Launch

_LONGEST = {"complex64": 4096, "complex128": 1024}
_USUAL_THREADS = 256
# Columns to a block. In single precision, four fill a sector and sixteen a cache line.
_NARROWEST, WIDEST = 4, 16


def team_for(n: int, dtype: DType, device: Device) -> Team | None:
    """The team for a column of a power of two complex items, if the device has room."""
    if n > _LONGEST[dtype.name]:
        return None
    # Fewer threads to a column leave room in the block for more columns.
    held = 32 if n == 2048 else complex_fft.usual_held(n, dtype.name)
    team = Team(n, held, dtype.name, whole_warps=False)
    return team if _shared_bytes(team) <= device.shared_bytes else None


def width_of(team: Team) -> int:
    return min(max(_USUAL_THREADS // team.threads, _NARROWEST), WIDEST)


def _shared_bytes(team: Team) -> int:
    width = width_of(team)
    return width * column_kernel.shared_pitch(team, width) * np.dtype(team.dtype).itemsize


def launch_for(
    team: Team,
    views: tuple[View, View | None, View],
    axis: int,
    factors: complex,
    device: Device,
    segments: Segments,
) -> Launch:
    """A filter, or without a response a transform. The views are source, response and target.

    They agree but for ``axis``, and for the response's last axis, which repeats along the others'.
    """
    source, response, target = views[0], views[1] or views[0], views[2]
    work, width = (
        Work("filter" if views[1] else "fft", team, False, is_strided=True),
        width_of(team),
    )
    planes, columns = target.narrow(axis, 0, 1), target.shape[-1]
    loops, response_loops = row_loops(source, response, planes, allow_single=False)
    groups, threads, shared_bytes = -(-columns // width), width * team.threads, _shared_bytes(team)
    sides = tuple((view.shape[axis], view.strides[axis]) for view in (source, target))
    divisors = tuple(map(divisor, (groups, segments.per_row, response.shape[-1])))
    constants = (columns, response.strides[axis], sides, divisors, segments[1:])
    resident = resident_blocks(work, threads, shared_bytes, device)
    form = (work, width, len(loops))
    return Launch(
        Kernel(column_kernel.over_columns, form, threads, shared_bytes, resident),
        groups * segments.per_row * math.prod(planes.shape[:-1]),
        (source, response, target),
        (*constants, loops, response_loops),
        np.array(factors, team.dtype).tobytes(),
    )
