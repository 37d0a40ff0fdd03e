"""Turns a block FFT recipe over some views into a launch. Their last axis is the row."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from numbagpu.core.layout import Axis, DType, Ints, View, alignment, coalesce
from numbagpu.fft.block import complex_fft, kernel
from numbagpu.fft.block.complex_fft import Team
from numbagpu.fft.block.recipes import Work
from numbagpu.fft.block.rows import FAR
from numbagpu.jit.intrinsics.indexing import divisor, loop_table
from numbagpu.runtime.devices import Device
from numbagpu.runtime.dispatch.launcher import Kernel, Launch

SHORTEST = 32
_MOST_SINGLE_ITEMS, _LONGEST_DOUBLE = 16384, 8192
_FEWEST_THREADS = 128
# A multiprocessor has too few teams this large for one's loads to hide behind another's arithmetic.
_FEWEST_PREFETCHED_ITEMS = 8192
# How far ahead, in devicefuls of blocks. On an H200 half saves a tenth of the time; one saves less.
_PREFETCH_WAVES = 0.5


class Cut(NamedTuple):
    """Item ``i`` of segment ``s`` is item ``s hop + shift + i`` of its line. It is read or written
    only if the line has that item, and ``first <= i < stop``."""

    hop: int = 0
    shift: int = 0
    first: int = 0
    stop: int = FAR


class Segments(NamedTuple):
    per_row: int = 1
    source: Cut = Cut()
    target: Cut = Cut()


def overlap_save(n: int, taps: int, start: int, results: int) -> Segments:
    """The segments of ``n`` items that give a full convolution's ``results`` from ``start`` on."""
    skip = taps - 1
    hop = n - skip
    return Segments(-(-results // hop), Cut(hop, start - skip), Cut(hop, -skip, skip))


def team_for(n: int, is_real: bool, dtype: DType, device: Device) -> Team | None:
    """The team for a transform of length ``n`` in a complex dtype, if the device has room."""
    items = n // 2 if is_real else n
    fits = items <= _MOST_SINGLE_ITEMS if dtype == np.complex64 else n <= _LONGEST_DOUBLE
    if n.bit_count() != 1 or n < SHORTEST or not fits:
        return None
    team = Team(items, complex_fft.usual_held(items, dtype.name), dtype.name)
    return team if team.shared_items * dtype.itemsize <= device.shared_bytes else None


def has_rows(view: View) -> bool:
    """Whether the kernel can read or write it as it lies, given the right dtype."""
    return view.is_aligned() and (view.shape[-1] == 1 or view.strides[-1] == view.dtype.itemsize)


def _is_whole(view: View, team: Team, extra: int = 0) -> bool:
    size = np.dtype(team.dtype).itemsize
    rows = view.narrow(len(view.shape) - 1, 0, 1)
    is_aligned = alignment(view.start, *rows.moving_strides(), limit=size) == size
    return is_aligned and view.shape[-1] * view.dtype.itemsize >= (team.n + extra) * size


def row_loops(
    source: View, response: View, target: View, allow_single: bool = True
) -> list[tuple[Ints, ...]]:
    """The tables that locate a row of the source and target, and a row of the response."""
    strides = zip(response.strides, source.strides, target.strides, strict=True)
    axes = coalesce(Axis(*axis) for axis in zip(target.shape[:-1], strides, strict=False))
    return [
        loop_table([Axis(extent, steps[part]) for extent, steps in axes], allow_single)
        for part in (slice(1, 3), slice(0, 2))
    ]


def launch_for(
    name: str,
    team: Team,
    views: tuple[View, View | None, View],
    factors: complex,
    device: Device,
    segments: Segments = Segments(),  # noqa: B008, as it is immutable.
) -> Launch:
    """The views are source, response and target, and their leading axes agree."""
    source, response, target = views[0], views[1] or views[0], views[2]
    is_whole = (
        segments == Segments()
        and _is_whole(source, team, name == "irfft")
        and _is_whole(target, team)
    )
    work = Work(name, team, is_whole, views[1] is not None and response.dtype.kind == "f")
    loops, response_loops = row_loops(source, response, target)
    count = math.prod(target.shape[:-1]) * segments.per_row
    sides = tuple((view.shape[-1], view.dtype.itemsize) for view in (source, target))
    constants = (count, sides, divisor(segments.per_row), segments[1:], loops, response_loops)
    chosen = _kernel(work, len(loops), device)
    blocks = -(-count // (chosen.threads // team.threads))
    scalar = np.array(factors, team.dtype).tobytes()
    return Launch(chosen, blocks, (source, response, target), constants, scalar)


def _kernel(work: Work, table_length: int, device: Device) -> Kernel:
    team, size = work.team, np.dtype(work.team.dtype).itemsize
    threads = max(team.threads, _FEWEST_THREADS)
    shared_bytes = threads // team.threads * team.shared_items * size
    resident = resident_blocks(work, threads, shared_bytes, device)
    form = (work, threads, table_length, blocks_ahead(work, resident, device))
    return Kernel(kernel.over_rows, form, threads, shared_bytes, resident)


def blocks_ahead(work: Work, resident: int, device: Device) -> int:
    """How much later the block is whose source a block prefetches, or 0 for none."""
    is_wanted = work.is_whole and work.team.n >= _FEWEST_PREFETCHED_ITEMS
    if not is_wanted or device.compute_capability < (9, 0):
        return 0
    return int(_PREFETCH_WAVES * resident * device.multiprocessors)


def resident_blocks(work: Work, threads: int, shared_bytes: int, device: Device) -> int:
    return device.resident_blocks(threads, _registers(work), shared_bytes)


def _registers(work: Work) -> int:
    """About twice what a thread's items take: the fewest at which nothing spills."""
    team, is_plain = work.team, work.name in ("fft", "ifft")
    if team.dtype == "complex64" and team.held < 32:
        if work.name in ("dct3", "dst3"):
            return 96 if work.is_whole else 128
        return 64 if is_plain else 80
    if "filter" in work.name:
        return 168 if work.name == "real filter" and team.dtype == "complex128" else 128
    return 128 if is_plain or team.n > complex_fft.MOST_TABULATED else 168
