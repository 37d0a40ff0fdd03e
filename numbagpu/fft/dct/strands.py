"""Describes passes of ``cosine_kernels`` in items and factors, and turns them into launches."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from numbagpu.core.layout import Ints, View, real_dtype
from numbagpu.fft.dct import kernels
from numbagpu.fft.lines import THREADS, interleaved_lines, sweep
from numbagpu.runtime.dispatch.launcher import Kernel, Launch


class Strand(NamedTuple):
    """Position ``k`` stands for item ``start + k * step``, times ``gain * ratio ** k``."""

    start: int
    step: int
    gain: float = 1.0
    ratio: int = 1  # 1 or -1.


Strands = tuple[Strand, Strand]


class Angle(NamedTuple):
    """Position ``k`` turns by ``pi * (start + k * step) / denominator``."""

    start: int
    step: int
    denominator: int


class Line(NamedTuple):
    """``n`` real items along ``axis``, of which those beyond the view's end are zeros.

    ``first`` and ``last`` multiply the items at its ends. Then it may be taken ``backwards``, or
    with ``alternating`` signs.
    """

    view: View
    axis: int
    n: int
    factor: float = 1.0
    first: float = 1.0
    last: float = 1.0
    backwards: bool = False
    alternating: bool = False

    def resolve(self, strand: Strand) -> Strand:
        """The same strand in the view's own indices, with all the gains but those of the ends."""
        start, step, gain, ratio = strand
        if self.alternating:
            gain, ratio = gain * (-1) ** (start % 2), ratio * (-1) ** (step % 2)
        if self.backwards:
            start, step = self.n - 1 - start, -step
        return Strand(start, step, gain * self.factor, ratio)

    def gain(self, strand: Strand, k: int, with_ends: bool) -> float:
        start, step, gain, ratio = self.resolve(strand)
        ends = ((0, self.first), (self.n - 1, self.last)) if with_ends else ()
        for index, extra in ends:
            gain *= extra if start + k * step == index else 1.0
        return gain * ratio if k % 2 else gain

    def words(self, strand: Strand, positions: int, *others: tuple[Line, Strand]) -> Ints:
        """A kernel's form of the strand. It takes over the gains of ``others``."""
        start, step, _, _ = self.resolve(strand)
        stride, extent = self.view.strides[self.axis], self.view.shape[self.axis]
        nearest, furthest = (0, extent - 1) if step > 0 else (extent - 1, 0)
        low = max(0, -((start - nearest) // step))
        high = min(positions, (furthest - start) // step + 1)
        gains = np.ones(4)
        for line, each in ((self, strand), *others):
            gains[:2] *= [line.gain(each, k, False) for k in (0, 1)]
            gains[2:] *= [line.gain(each, k, True) for k in (low, high - 1)]
        bits = gains.astype(self.view.dtype).view(f"u{self.view.dtype.itemsize}")
        return (start * stride, step * stride, low, high, *map(int, bits))


def rearrange(
    source: Line, reads: Strands, target: Line, writes: Strands, positions: int
) -> Launch:
    """An item of ``target`` with a factor of its own must come from an end of its source strand."""
    pairs = zip(reads, writes, strict=True)
    constants = (
        tuple(source.words(read, positions, (target, write)) for read, write in pairs),
        tuple(target.words(write, positions) for write in writes),
    )
    views = source.view, target.view
    return _launch(kernels.rearrange, views, source.axis, positions, constants)


def pack(source: Line, reads: Strands, angle: Angle, target: View) -> Launch:
    axis, positions = source.axis, target.shape[source.axis]
    words = tuple(source.words(read, positions) for read in reads)
    constants = (words, target.strides[axis], tuple(angle))
    return _launch(kernels.pack, (source.view, target), axis, positions, constants)


def unpack(source: View, angle: Angle, target: Line, writes: Strands) -> Launch:
    axis, positions = target.axis, source.shape[target.axis]
    words = tuple(target.words(write, positions) for write in writes)
    constants = (source.strides[axis], words, tuple(angle))
    return _launch(kernels.unpack, (source, target.view), axis, positions, constants)


def _launch(
    make: Callable[..., Callable[..., None]],
    views: tuple[View, View],
    axis: int,
    positions: int,
    constants: tuple[Any, ...],
) -> Launch:
    interleaved = max(interleaved_lines(view, axis) for view in views)
    blocks, grid, loops = sweep(*views, axis, positions, interleaved)
    kernel = Kernel(make, (real_dtype(views[0].dtype).name, len(loops)), THREADS)
    return Launch(kernel, blocks, views, (*constants, grid, loops))
