"""Convolution by overlap-save on the block FFTs, which pad in their loads and crop in their stores.

Short taps along one axis or two take a single kernel. Anything else goes by passes: the rows are
transformed, then the columns along each axis but one. Those along that one are filtered in a single
kernel, and the other passes are undone. ``tilings`` chooses the tiles.
"""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

from numbagpu.core.layout import DType, Ints, View, resized
from numbagpu.fft.block import columns, rows, tiles
from numbagpu.fft.block.access import Framing, Segments
from numbagpu.fft.block.rows import add_rows, readable
from numbagpu.fft.convolution.rules import Convolution
from numbagpu.fft.convolution.tilings import AxisTiling, Frames, Tiling, divided, overlapping
from numbagpu.fft.operands import broadcast_batch, with_fastest, with_last
from numbagpu.fft.rules import complex_dtype
from numbagpu.ops.steps import add_copy, add_scaled_copy
from numbagpu.runtime.devices import Device
from numbagpu.runtime.dispatch.programs import Builder, Overlap

# Overlap-save wastes a filter's length of each segment, and short segments run a little faster.
_SEGMENT_OVER_TAPS = 8
_USUAL_SEGMENTS = (1024, 4096)
_TILE_SIDES = (32, 64, 128, 256)
_TILE_SLOWNESS = 2  # On an H100; and more as tiles grow, since fewer then share a multiprocessor.


def add_in_one_kernel(builder: Builder, convolution: Convolution) -> bool:
    """Adds nothing, and returns False, for several axes or for taps too long for one block."""
    *views, axes, _, dtype, conjugate_signal, conjugate_taps = convolution
    extents, is_real = convolution.extents()[0], dtype.kind == "f"
    n = _segment_length(extents.taps, extents.results)
    group = rows.group_for(n, dtype, builder.device)
    if len(axes) > 1 or not group:
        return False
    must_copy = builder.overlap(convolution.signal, convolution.target) is not Overlap.NONE
    signal, taps, target = (with_last(view, axes[0]) for view in views)
    taps = readable(builder, rows.distinct_rows(taps), dtype, conjugate=conjugate_taps)
    response = builder.temporary((*taps.shape[:-1], group.n + is_real), complex_dtype(dtype))
    add_rows(builder, "rfft" if is_real else "fft", group, (taps, None, response), 1)
    signal = readable(builder, signal, dtype, must_copy, conjugate_signal)
    response = response.broadcast_to((*target.shape[:-1], response.shape[-1]))
    operation = "real filter" if is_real else "filter"
    add_rows(builder, operation, group, (signal, response, target), 1 / n, overlapping(extents, n))
    return True


def _segment_length(taps: int, results: int) -> int:
    shortest, longest = _USUAL_SEGMENTS
    ample = max(min(max(_SEGMENT_OVER_TAPS * (taps - 1), shortest), longest), 2 * taps)
    return max(rows.SHORTEST, 1 << (min(ample, results + taps - 1) - 1).bit_length())


class Tile(NamedTuple):
    """One that a block filters whole. Its ``cost`` is in copies of the result."""

    cost: float
    tiling: tiles.Tiling
    axes: tuple[AxisTiling, ...]


def cheapest_tile(convolution: Convolution, device: Device) -> Tile | None:
    """For two axes, along which the signal and the target have columns side by side."""
    order = with_fastest(range(len(convolution.target.shape)), convolution.axes)
    views = (view.permute(order) for view in (convolution.signal, convolution.target))
    if len(convolution.axes) != 2 or not all(columns.has_columns(v, len(order) - 2) for v in views):
        return None
    extents, dtype, found = convolution.extents(), convolution.dtype, []
    for height, width in itertools.product(_TILE_SIDES, repeat=2):
        axes = tuple(filter(None, map(divided, extents, (height, width))))
        if len(axes) == 2 and (tiling := tiles.tiling_for(height, width, dtype, device)):
            area = math.prod(
                a.n * a.signal.segments / e.results for a, e in zip(axes, extents, strict=True)
            )
            slowness = _TILE_SLOWNESS + tiling.shared_bytes / device.shared_bytes
            found.append(Tile(area * slowness, tiling, axes))
    return min(found, key=lambda tile: tile.cost, default=None)


def add_in_tiles(builder: Builder, convolution: Convolution, tile: Tile) -> None:
    """One kernel transforms the taps, and another filters every tile."""
    order, dtype = (
        with_fastest(range(len(convolution.target.shape)), convolution.axes),
        convolution.dtype,
    )
    signal, taps, target = (view.permute(order) for view in convolution[:3])
    (_, tiling, axes), is_real, rank = tile, dtype.kind == "f", len(order)
    taps = taps.without_repeats((rank - 2, rank - 1))
    if convolution.conjugate_taps or not columns.has_columns(taps, rank - 2):
        add_scaled_copy(
            builder,
            taps,
            dtype,
            taps := builder.temporary(taps.shape, dtype),
            1,
            convolution.conjugate_taps,
        )
    response = builder.temporary(
        (*taps.shape[:-2], tiling.height, tiling.width), complex_dtype(dtype)
    )
    name, device = "rfft" if is_real else "fft", builder.device
    builder.steps.append(tiles.launch_for(name, tiling, (taps, None, response), 1, device))
    signal = readable(builder, signal, dtype, conjugate=convolution.conjugate_signal)
    written = target
    if builder.overlap(signal, target) is not Overlap.NONE or target.dtype.kind != dtype.kind:
        written = builder.temporary(target.shape, dtype)
    views = signal, response.broadcast_to((*target.shape[:-2], *response.shape[-2:])), written
    down, across = (Segments(a.signal.segments, a.signal.framing, a.result.framing) for a in axes)
    name, factor = "real filter" if is_real else "filter", 1 / (axes[0].n * axes[1].n)
    builder.steps.append(tiles.launch_for(name, tiling, views, factor, device, (down, across)))
    add_copy(builder, written, target)


def add_by_tiles(builder: Builder, convolution: Convolution, tiling: Tiling) -> None:
    """Both operands are read before the target is written, so any overlap is safe."""
    order = with_fastest(convolution.target.order(), convolution.axes)
    signal, taps, target = (view.permute(order) for view in convolution[:3])
    batch = len(order) - len(convolution.axes)
    passes = _Passes(builder, tiling, convolution.dtype, batch)
    column_axes = list(enumerate(tiling.columns, batch))

    response = passes.from_rows(taps, convolution.conjugate_taps, tiling.rows.taps)
    for axis, each in reversed(column_axes):
        response = passes.forwards(response, axis, each.n, each.taps)
    data = passes.from_rows(signal, convolution.conjugate_signal, tiling.rows.signal)
    for axis, each in column_axes[1:]:
        data = passes.forwards(data, axis, each.n, each.signal)

    results = tiling.rows.result.segments if tiling.is_partitioned else target.shape[batch]
    data = passes.filtered(data, response, results)
    for axis, each in column_axes[1:]:
        data = passes.backwards(data, axis, each.n, each.result, target.shape[axis])
    passes.to_rows(data, target)


def _by_segments(view: View, axis: int, n: int) -> View:
    """With two axes for this one: its segments of ``n`` items, and the items of each."""
    shape, strides = view.shape, view.strides
    return view._replace(
        shape=(*shape[:axis], shape[axis] // n, n, *shape[axis + 1 :]),
        strides=(*strides[:axis], n * strides[axis], *strides[axis:]),
    )


class _Passes:
    """Arrays have ``batch`` axes that broadcast, then the columns' axes, and the rows' last."""

    def __init__(self, builder: Builder, tiling: Tiling, dtype: DType, batch: int) -> None:
        self.builder, self.tiling, self.dtype, self.batch = builder, tiling, dtype, batch
        self.work, self.is_real = complex_dtype(dtype), dtype.kind == "f"
        group = rows.group_for(tiling.rows.n, dtype, builder.device)
        assert group
        self.group, self.bins = group, group.n + self.is_real

    def from_rows(self, view: View, conjugate: bool, frames: Frames) -> View:
        view = view.without_repeats(tuple(range(self.batch, len(view.shape))))
        source = readable(self.builder, view, self.dtype, conjugate=conjugate)
        count = frames.segments
        last = (count, self.bins) if self.tiling.is_partitioned else (count * self.bins,)
        spectra = self._temporary((*view.shape[:-1], *last))
        joined, framing = self._end_to_end(spectra)
        views, segments = (source, None, joined), Segments(count, frames.framing, framing)
        add_rows(self.builder, "rfft" if self.is_real else "fft", self.group, views, 1, segments)
        return spectra

    def to_rows(self, spectra: View, target: View) -> None:
        (n, _, _, frames), (joined, framing) = self.tiling.rows, self._end_to_end(spectra)
        views = broadcast_batch(joined, target.shape, (len(target.shape) - 1,)), None, target
        segments = Segments(frames.segments, framing, frames.framing)
        operation = "irfft" if self.is_real else "ifft"
        add_rows(self.builder, operation, self.group, views, 1 / n, segments)

    def forwards(self, source: View, axis: int, n: int, frames: Frames) -> View:
        target = self._temporary(resized(source.shape, {axis: frames.segments * n}))
        segments = Segments(frames.segments, frames.framing, Framing(n))
        self._add_columns(n, (source, None, target), axis, complex(1, 1), segments)
        return target

    def backwards(self, source: View, axis: int, n: int, frames: Frames, results: int) -> View:
        target = self._temporary(resized(source.shape, {axis: results}))
        segments = Segments(frames.segments, Framing(n), frames.framing)
        self._add_columns(n, (source, None, target), axis, complex(1 / n, -1), segments)
        return target

    def filtered(self, source: View, response: View, results: int) -> View:
        axis, ((n, signal, _, result), *others) = self.batch, self.tiling.columns
        batch = map(max, source.shape[:axis], response.shape[:axis])
        target = self._temporary((*batch, results, *source.shape[axis + 1 :]))
        views = [source, response, target]
        for other, each in reversed(list(enumerate(others, axis + 1))):
            views = [_by_segments(view, other, each.n) for view in views]
        shape = views[2].shape
        source, response = (broadcast_batch(v, shape, (axis, len(shape) - 1)) for v in views[:2])
        segments = Segments(signal.segments, signal.framing, result.framing)
        self._add_columns(n, (source, response, views[2]), axis, 1 / n, segments)
        return target

    def _add_columns(
        self,
        n: int,
        views: tuple[View, View | None, View],
        axis: int,
        factors: complex,
        segments: Segments,
    ) -> None:
        device = self.builder.device
        group = columns.group_for(n, self.work, device)
        assert group
        operation = "filter" if views[1] else "fft or inverse"
        self.builder.steps.append(
            columns.launch_for(operation, group, views, axis, factors, device, segments)
        )

    def _temporary(self, shape: Ints) -> View:
        """Its rows are spaced so that every block's columns start at a sector."""
        pitch = shape[-1] + -shape[-1] % columns.WIDEST
        spaced = self.builder.temporary((*shape[:-1], pitch), self.work)
        return spaced.narrow(len(shape) - 1, 0, shape[-1])

    def _end_to_end(self, spectra: View) -> tuple[View, Framing]:
        """The view in which the segments of a row share the last axis, and their places there."""
        if not self.tiling.is_partitioned:
            return spectra, Framing(self.bins)
        (*batch, count, bins), (*steps, pitch, size) = spectra.shape, spectra.strides
        hop = pitch // size
        shape = (*batch, (count - 1) * hop + bins)
        return spectra._replace(shape=shape, strides=(*steps, size)), Framing(hop)
