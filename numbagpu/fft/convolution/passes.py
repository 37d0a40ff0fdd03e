"""Overlap-save in several passes, for taps that no single kernel takes.

The rows are transformed, then the columns along each axis but one. Those along that one are
filtered in a single kernel, and the other passes are undone. ``tilings`` chooses the tiles.
"""

from __future__ import annotations

from numbagpu.core.layout import DType, Ints, View, resized
from numbagpu.fft.block import columns, rows
from numbagpu.fft.block.access import Framing, Segments
from numbagpu.fft.block.rows import add_rows, readable
from numbagpu.fft.convolution.rules import Convolution
from numbagpu.fft.convolution.tilings import Frames, Tiling
from numbagpu.fft.operands import broadcast_batch, by_segments, with_fastest
from numbagpu.fft.rules import complex_dtype
from numbagpu.runtime.dispatch.programs import Builder


def add_convolution(builder: Builder, convolution: Convolution, tiling: Tiling) -> None:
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
            views = [by_segments(view, other, each.n) for view in views]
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
