"""Chooses the tiles of a convolution that takes several block FFT passes, on plain data.

Each axis is cut for overlap-save into segments of a power of two. The last axis is that of the
*rows*, and the others are those of the *columns*. Taps along one axis that are too long for a row
are *partitioned*: cut into rows, as is the signal, which leaves a short convolution of columns.

A cost is the number of items that the passes transform or copy, weighted by their slowness.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from numbagpu.core.layout import DType, Ints, View
from numbagpu.fft.block import column_launches, launches
from numbagpu.fft.block.launches import Cut
from numbagpu.fft.block.planner import complex_dtype
from numbagpu.fft.convolution.rules import Extents
from numbagpu.runtime.devices import Device

# Estimates of a pass's time over a copy's, by its number of complex items. Short rows have narrow
# accesses, as do long columns; long rows leave a multiprocessor few blocks.
ROW_SLOWNESS = {32: 1.4, 64: 1.2, 128: 1.05, 256: 1, 512: 1, 1024: 1, 2048: 1.05}
ROW_SLOWNESS |= {4096: 1.15, 8192: 1.3, 16384: 1.6}
COLUMN_SLOWNESS = {32: 1.1, 64: 1, 128: 1, 256: 1, 512: 1.1, 1024: 1.2, 2048: 1.6, 4096: 2}
_FILTER_SLOWNESS = 1.3
# cuFFT takes a pass for each axis up to this length, and about three for a longer one.
_LONGEST_CUFFT_PASS = 16384
_CUFFT_SLOWNESS = 1.3
# On an H200, a unit of the cuFFT route's cost takes at least this many times one of the tiles'.
_CUFFT_UNIT = 1.5


class Problem(NamedTuple):
    """``batches`` has the numbers of distinct signals, of distinct taps and of results."""

    axes: tuple[Extents, ...]
    batches: Ints
    dtype: DType


class Pieces(NamedTuple):
    segments: int
    cut: Cut


class Division(NamedTuple):
    """How one axis of each array is cut into segments of ``n`` items."""

    n: int
    signal: Pieces
    taps: Pieces
    result: Pieces


class Tiling(NamedTuple):
    """The first of the columns' axes is filtered, and the rest are transformed around that."""

    cost: float
    rows: Division
    columns: tuple[Division, ...]
    is_partitioned: bool


def problem_of(
    signal: View, taps: View, target: View, axes: Ints, starts: Ints, dtype: DType
) -> Problem:
    extents = tuple(
        Extents(signal.shape[axis], taps.shape[axis], start, target.shape[axis])
        for axis, start in zip(axes, starts, strict=True)
    )
    shapes = (view.without_repeats().shape for view in (signal, taps, target))
    batches = (math.prod(n for k, n in enumerate(shape) if k not in axes) for shape in shapes)
    return Problem(extents, tuple(batches), dtype)


def cheapest(problem: Problem, device: Device) -> Tiling | None:
    return min(candidates(problem, device), key=lambda tiling: tiling.cost, default=None)


def candidates(problem: Problem, device: Device) -> Iterator[Tiling]:
    """Columns that are only transformed share one length, which bounds the kernels to compile."""
    is_real, work = problem.dtype.kind == "f", complex_dtype(problem.dtype)
    lengths = [n for n in COLUMN_SLOWNESS if column_launches.team_for(n, work, device)]
    for n in (items << is_real for items in ROW_SLOWNESS):
        *outer, last = problem.axes
        is_partitioned = not outer
        if is_partitioned:
            rows, outer = _partitioned(last, n)
        elif divided := _divided(last, n):
            rows = divided
        else:
            continue
        if not launches.team_for(n, is_real, work, device):
            continue
        for filtered, others in itertools.product(
            _each(outer[:1], lengths), _each(outer[1:], lengths)
        ):
            tiling = Tiling(0, rows, filtered + others, is_partitioned)
            yield tiling._replace(cost=_cost(tiling, outer, problem))


def _each(axes: list[Extents], lengths: list[int]) -> set[tuple[Division, ...]]:
    """The ways to divide all these axes at one length."""
    ways = (tuple(filter(None, (_divided(axis, n) for axis in axes))) for n in lengths)
    return {way for way in ways if len(way) == len(axes)}


def _divided(axis: Extents, n: int) -> Division | None:
    whole = Pieces(1, Cut(n))
    if n >= axis.least_period:  # The zeros at one end serve the other too.
        return Division(n, whole, whole, Pieces(1, Cut(n, -axis.start, axis.start)))
    if n < axis.taps:
        return None
    count, signal, result = launches.overlap_save(n, axis.taps, axis.start, axis.results)
    return Division(n, Pieces(count, signal), whole, Pieces(count, result))


def _partitioned(axis: Extents, n: int) -> tuple[Division, list[Extents]]:
    """Row ``j`` of the result sums, over ``p``, row ``p`` of the taps convolved with segment
    ``j - p`` of the signal. Segments that are all padding are left out."""
    hop = n // 2
    parts, results = -(-axis.taps // hop), -(-axis.results // hop)
    first = max(1 - parts, -axis.start // hop)
    count = min(results - 1, -((axis.start - axis.signal) // hop)) - first + 1
    signal = Pieces(count, Cut(hop, axis.start + (first - 1) * hop))
    taps, result = Pieces(parts, Cut(hop, stop=hop)), Pieces(results, Cut(hop, -hop, hop))
    return Division(n, signal, taps, result), [Extents(count, parts, -first, results)]


def _cost(tiling: Tiling, outer: list[Extents], problem: Problem) -> float:
    rows, (filtered, *others) = tiling.rows, tiling.columns
    items = rows.n >> (problem.dtype.kind == "f")
    lengths = zip(*((axis.signal, axis.taps, axis.results) for axis in outer), strict=True)
    total = 0.0
    for side, (batch, extents) in enumerate(zip(problem.batches, lengths, strict=True)):
        per_row = 1 if tiling.is_partitioned else rows[1:][side].segments
        size = float(batch * math.prod(extents) * per_row * rows.n)
        total += size * ROW_SLOWNESS[items]
        for division, extent in zip(others, extents[1:], strict=True):
            size *= division[1:][side].segments * division.n / extent
            total += size * COLUMN_SLOWNESS[division.n]
        size *= filtered[1:][side].segments * filtered.n / extents[0]
        # The signal's columns are read by the filter, which is counted with the result.
        total += size * COLUMN_SLOWNESS[filtered.n] * (0, 1, _FILTER_SLOWNESS)[side]
    return total


def cost_through_cufft(problem: Problem) -> float:
    """Each operand is padded and transformed. Their product is inverted and cropped."""
    periods = [axis.least_period for axis in problem.axes]
    passes = _CUFFT_SLOWNESS * sum(1 if n <= _LONGEST_CUFFT_PASS else 3 for n in periods)
    signals, taps, results = problem.batches
    per_item = (signals + taps) * (1 + passes) + results * (2 + passes)
    return _CUFFT_UNIT * math.prod(periods) * per_item
