"""Chooses the tiles of a convolution that takes several block FFT passes, on plain data.

Each axis is cut for overlap-save into segments of a power of two. The last axis is that of the
*rows*, and the others are those of the *columns*. Taps along one axis that are too long for a row
are *partitioned*: cut into rows, as is the signal, which leaves a short convolution of columns.

A cost is the number of items that the passes transform or copy, weighted by their slowness.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from numbagpu.bindings import driver
from numbagpu.core.layout import DType, Ints
from numbagpu.fft.block import columns, rows
from numbagpu.fft.block.access import Framing, Segments
from numbagpu.fft.convolution.rules import Convolution, Extents
from numbagpu.fft.rules import complex_dtype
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
# Tiles overlap by the taps' length along every axis, so the quickest may store the signal many
# times. Their scratch may be this share of the device's memory, or else this many times cuFFT's.
_HARMLESS_SHARE, _MOST_OVER_CUFFT = 1 / 16, 1.5


class Sizes(NamedTuple):
    """``batches`` has the numbers of distinct signals, of distinct taps and of results."""

    axes: tuple[Extents, ...]
    batches: Ints
    dtype: DType


class Frames(NamedTuple):
    """The segments of one array along one axis."""

    segments: int
    framing: Framing


class AxisTiling(NamedTuple):
    """How one axis of each array is cut into segments of ``n`` items."""

    n: int
    signal: Frames
    taps: Frames
    result: Frames


class Tiling(NamedTuple):
    """The first of the columns' axes is filtered, and the rest are transformed around that."""

    cost: float
    rows: AxisTiling
    columns: tuple[AxisTiling, ...]
    is_partitioned: bool


def choose(convolution: Convolution, device: Device) -> Tiling | None:
    """The cheapest tiling, or None if the convolution should go through cuFFT."""
    shapes = (view.without_repeats().shape for view in convolution[:3])
    batches = (math.prod(n for k, n in enumerate(s) if k not in convolution.axes) for s in shapes)
    sizes = Sizes(convolution.extents(), tuple(batches), convolution.dtype)
    tiling = min(_candidates(sizes, device), key=lambda tiling: tiling.cost, default=None)
    return tiling if tiling and _beats_cufft(tiling, sizes, device) else None


def _beats_cufft(tiling: Tiling, sizes: Sizes, device: Device) -> bool:
    """Tiles lose where an axis is far shorter than the shortest of them, or by their scratch."""
    # Through cuFFT, each operand is padded and transformed. Their product is inverted and cropped.
    periods, (signals, taps, results) = [axis.least_period for axis in sizes.axes], sizes.batches
    passes = _CUFFT_SLOWNESS * sum(1 if n <= _LONGEST_CUFFT_PASS else 3 for n in periods)
    per_item = (signals + taps) * (1 + passes) + results * (2 + passes)
    if tiling.cost > _CUFFT_UNIT * math.prod(periods) * per_item:
        return False
    # It keeps both operands' spectra, and as much as the result for padding or for its own use.
    items, cufft_items = _scratch_items(tiling, sizes), sum(sizes.batches) * math.prod(periods)
    harmless = _HARMLESS_SHARE * driver.device_memory(device.ordinal) / sizes.dtype.itemsize
    return items <= max(harmless, _MOST_OVER_CUFFT * cufft_items)


def _candidates(sizes: Sizes, device: Device) -> Iterator[Tiling]:
    """Columns that are only transformed share one length, which bounds the kernels to compile."""
    is_real, work = sizes.dtype.kind == "f", complex_dtype(sizes.dtype)
    lengths = [n for n in COLUMN_SLOWNESS if columns.group_for(n, work, device)]
    last, is_partitioned = sizes.axes[-1], len(sizes.axes) == 1
    for n in (items << is_real for items in ROW_SLOWNESS):
        along_rows, outer = (
            _partitioned(last, n) if is_partitioned else (divided(last, n), sizes.axes[:-1])
        )
        if not along_rows or not rows.group_for(n, sizes.dtype, device):
            continue
        for filtered, others in itertools.product(
            _each(outer[:1], lengths), _each(outer[1:], lengths)
        ):
            tiling = Tiling(0, along_rows, filtered + others, is_partitioned)
            yield tiling._replace(cost=_cost(tiling, outer, sizes))


def overlapping(axis: Extents, n: int) -> Segments:
    """The segments of ``n`` items from which overlap-save takes the results."""
    skip = axis.taps - 1
    hop = n - skip
    count = -(-axis.results // hop)
    return Segments(count, Framing(hop, axis.start - skip), Framing(hop, -skip, skip))


def _each(axes: Sequence[Extents], lengths: list[int]) -> set[tuple[AxisTiling, ...]]:
    """The ways to divide all these axes at one length."""
    ways = (tuple(filter(None, (divided(axis, n) for axis in axes))) for n in lengths)
    return {way for way in ways if len(way) == len(axes)}


def divided(axis: Extents, n: int) -> AxisTiling | None:
    whole = Frames(1, Framing(n))
    if n >= axis.least_period:  # The zeros at one end serve the other too.
        return AxisTiling(n, whole, whole, Frames(1, Framing(n, -axis.start, axis.start)))
    if n < axis.taps:
        return None
    count, signal, result = overlapping(axis, n)
    return AxisTiling(n, Frames(count, signal), whole, Frames(count, result))


def _partitioned(axis: Extents, n: int) -> tuple[AxisTiling, Sequence[Extents]]:
    """Row ``j`` of the result sums, over ``p``, row ``p`` of the taps convolved with segment
    ``j - p`` of the signal. Segments that are all padding are left out."""
    hop = n // 2
    parts, results = -(-axis.taps // hop), -(-axis.results // hop)
    first = max(1 - parts, -axis.start // hop)
    count = min(results - 1, -((axis.start - axis.signal) // hop)) - first + 1
    signal = Frames(count, Framing(hop, axis.start + (first - 1) * hop))
    taps, result = Frames(parts, Framing(hop, stop=hop)), Frames(results, Framing(hop, -hop, hop))
    return AxisTiling(n, signal, taps, result), [Extents(count, parts, -first, results)]


def _cost(tiling: Tiling, outer: Sequence[Extents], sizes: Sizes) -> float:
    along_rows, (filtered, *others) = tiling.rows, tiling.columns
    items = along_rows.n >> (sizes.dtype.kind == "f")
    lengths = zip(*((axis.signal, axis.taps, axis.results) for axis in outer), strict=True)
    total = 0.0
    for operand, (batch, extents) in enumerate(zip(sizes.batches, lengths, strict=True)):
        per_row = 1 if tiling.is_partitioned else along_rows[1:][operand].segments
        size = float(batch * math.prod(extents) * per_row * along_rows.n)
        total += size * ROW_SLOWNESS[items]
        for each, extent in zip(others, extents[1:], strict=True):
            size *= each[1:][operand].segments * each.n / extent
            total += size * COLUMN_SLOWNESS[each.n]
        size *= filtered[1:][operand].segments * filtered.n / extents[0]
        # The signal's columns are read by the filter, which is counted with the result.
        total += size * COLUMN_SLOWNESS[filtered.n] * (0, 1, _FILTER_SLOWNESS)[operand]
    return total


def _scratch_items(tiling: Tiling, sizes: Sizes) -> int:
    """The three spectra of the pass that filters, which is the largest."""
    along_rows, (filtered, *others) = tiling.rows, tiling.columns
    plane = along_rows.n * math.prod(each.n for each in others)
    tiles = math.prod(each.signal.segments for each in others)
    if tiling.is_partitioned:
        read, written = along_rows.signal.segments, along_rows.result.segments
    else:
        read, written = sizes.axes[0].signal, sizes.axes[0].results
        tiles *= along_rows.signal.segments
    signals, taps, results = sizes.batches
    return plane * (taps * filtered.n + tiles * (signals * read + results * written))
