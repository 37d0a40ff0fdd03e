"""The passes of a convolution by tiles. Each pads in its loads and crops in its stores.

The rows are transformed, then the columns along each axis but one. Those along that one are
filtered in a single kernel, and the other passes are undone. See ``tilings``.
"""

from __future__ import annotations

from numbagpu.core.layout import DType, Ints, View, resized
from numbagpu.fft.block import column_launches, launches
from numbagpu.fft.block.launches import Cut, Segments
from numbagpu.fft.block.planner import add_rows, as_rows, complex_dtype
from numbagpu.fft.block.tilings import Pieces, Tiling
from numbagpu.fft.convolution.spectra import spread
from numbagpu.runtime.dispatch.programs import Builder


def add_convolution(
    builder: Builder,
    operands: tuple[View, View],
    conjugates: tuple[bool, bool],
    target: View,
    axes: Ints,
    tiling: Tiling,
    dtype: DType,
) -> None:
    """Of a signal and its taps. Both are read before the target is written, so they may overlap."""
    batch = [axis for axis in target.order() if axis not in axes]
    signal, taps, target = (view.permute((*batch, *axes)) for view in (*operands, target))
    passes = _Passes(builder, tiling, dtype, len(batch))
    others, rows = tiling.columns[1:], tiling.rows

    response = passes.from_rows(taps, conjugates[1], rows.taps)
    for axis, division in reversed(list(enumerate(tiling.columns, len(batch)))):
        response = passes.forwards(response, axis, division.n, division.taps)
    data = passes.from_rows(signal, conjugates[0], rows.signal)
    for axis, division in enumerate(others, len(batch) + 1):
        data = passes.forwards(data, axis, division.n, division.signal)

    results = rows.result.segments if tiling.is_partitioned else target.shape[len(batch)]
    data = passes.filtered(data, response, results)
    for axis, division in enumerate(others, len(batch) + 1):
        data = passes.backwards(data, axis, division.n, division.result, target.shape[axis])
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
        team = launches.team_for(tiling.rows.n, self.is_real, self.work, builder.device)
        assert team
        self.team, self.bins = team, team.n + self.is_real

    def from_rows(self, view: View, conjugate: bool, pieces: Pieces) -> View:
        view = view.without_repeats(tuple(range(self.batch, len(view.shape))))
        source = as_rows(self.builder, view, self.dtype, True, conjugate)
        count = pieces.segments
        last = (count, self.bins) if self.tiling.is_partitioned else (count * self.bins,)
        spectra = self._temporary((*view.shape[:-1], *last))
        lines, cut = self._lines(spectra)
        name, factor = ("rfft", 0.5) if self.is_real else ("fft", 1)
        views, segments = (source, None, lines), Segments(count, pieces.cut, cut)
        add_rows(self.builder, name, self.team, views, self.work, factor, segments)
        return spectra

    def to_rows(self, spectra: View, target: View) -> None:
        rows, (lines, cut) = self.tiling.rows, self._lines(spectra)
        views = spread(lines, target.shape, (len(target.shape) - 1,)), None, target
        segments = Segments(rows.result.segments, cut, rows.result.cut)
        name = "irfft" if self.is_real else "ifft"
        add_rows(self.builder, name, self.team, views, self.dtype, 1 / rows.n, segments)

    def forwards(self, source: View, axis: int, n: int, pieces: Pieces) -> View:
        target = self._temporary(resized(source.shape, {axis: pieces.segments * n}))
        segments = Segments(pieces.segments, pieces.cut, Cut(n))
        self._add_columns(n, (source, None, target), axis, complex(1, 1), segments)
        return target

    def backwards(self, source: View, axis: int, n: int, pieces: Pieces, results: int) -> View:
        target = self._temporary(resized(source.shape, {axis: results}))
        segments = Segments(pieces.segments, Cut(n), pieces.cut)
        self._add_columns(n, (source, None, target), axis, complex(1 / n, -1), segments)
        return target

    def filtered(self, source: View, response: View, results: int) -> View:
        axis, (division, *others) = self.batch, self.tiling.columns
        batch = map(max, source.shape[:axis], response.shape[:axis])
        target = self._temporary((*batch, results, *source.shape[axis + 1 :]))
        views = [source, response, target]
        for other, each in reversed(list(enumerate(others, axis + 1))):
            views = [_by_segments(view, other, each.n) for view in views]
        shape = views[2].shape
        source, response = (spread(view, shape, (axis, len(shape) - 1)) for view in views[:2])
        segments = Segments(division.signal.segments, division.signal.cut, division.result.cut)
        self._add_columns(division.n, (source, response, views[2]), axis, 1 / division.n, segments)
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
        team = column_launches.team_for(n, self.work, device)
        assert team
        launch = column_launches.launch_for(team, views, axis, factors, device, segments)
        self.builder.steps.append(launch)

    def _temporary(self, shape: Ints) -> View:
        """Its rows are spaced so that every block's columns start at a sector."""
        pitch = shape[-1] + -shape[-1] % column_launches.WIDEST
        spaced = self.builder.temporary((*shape[:-1], pitch), self.work)
        return spaced.narrow(len(shape) - 1, 0, shape[-1])

    def _lines(self, spectra: View) -> tuple[View, Cut]:
        """The view in which the segments of a row share the last axis, and their places there."""
        if not self.tiling.is_partitioned:
            return spectra, Cut(self.bins)
        (*batch, count, bins), (*steps, pitch, size) = spectra.shape, spectra.strides
        hop = pitch // size
        shape = (*batch, (count - 1) * hop + bins)
        return spectra._replace(shape=shape, strides=(*steps, size)), Cut(hop)
