"""Chooses how a kernel walks a source and a target of one shape."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from numbagpu.core.layout import Axis, Ints, View, alignment, axes_of, coalesce
from numbagpu.jit.intrinsics.access import WIDEST
from numbagpu.jit.intrinsics.indexing import divisor, loop_table
from numbagpu.ops import map_kernels
from numbagpu.ops.map_kernels import STRIDED_UNROLL, THREADS, Mapping
from numbagpu.runtime.dispatch.launcher import Kernel, Launch

# The dtypes that carry items of each size unchanged.
CARRIERS = {1: "uint8", 2: "uint16", 4: "uint32", 8: "uint64", 16: "complex128"}
_FEWEST_TILE_ITEMS = 512  # Below this a tile idles most threads, and the caches do as well.


class Walk(NamedTuple):
    """Loops, fastest in the target first, from the first items of two views."""

    source: View
    target: View
    axes: list[Axis]

    @classmethod
    def over(cls, source: View, target: View) -> Walk:
        """Walks the target forwards, since the order of independent items is free."""
        axes = []
        for extent, (from_stride, to_stride) in axes_of(source, target):
            if to_stride < 0:
                source = source._replace(offset=source.offset + (extent - 1) * from_stride)
                target = target._replace(offset=target.offset + (extent - 1) * to_stride)
                from_stride, to_stride = -from_stride, -to_stride
            axes.append(Axis(extent, (from_stride, to_stride)))
        return cls(source, target, coalesce(axes))

    @property
    def itemsizes(self) -> Ints:
        return self.source.dtype.itemsize, self.target.dtype.itemsize

    def split_run(self) -> tuple[int, list[Axis]]:
        """The number of items that are adjacent on both sides, and the loops around them."""
        if self.axes and self.axes[0].strides == self.itemsizes:
            return self.axes[0].extent, self.axes[1:]
        return 1, self.axes

    def in_widest_items(self, *other_strides: int) -> Walk:
        """The same bytes as the largest aligned items, for work that only moves them."""
        run, outer = self.split_run()
        nbytes = run * self.itemsizes[0]
        strides = [stride for axis in outer for stride in axis.strides]
        size = alignment(nbytes, self.source.start, self.target.start, *strides, *other_strides)
        carrier = np.dtype(CARRIERS[size])
        inner = [Axis(nbytes // size, (size, size))] if nbytes > size else []
        source, target = (view._replace(dtype=carrier) for view in (self.source, self.target))
        return Walk(source, target, inner + outer)


def launch_for(mapping: Mapping, walk: Walk, scalar: bytes | bool) -> Launch:
    """The views are aligned to their items, and not empty."""
    kernel, blocks, constants = (
        _dense(mapping, walk) or _tiled(mapping, walk) or _strided(mapping, walk)
    )
    return Launch(kernel, blocks, (walk.source, walk.target), constants, scalar)


_Choice = tuple[Kernel, int, tuple[object, ...]]


def _is_aligned(walk: Walk, width: int, skip: int, outer: list[Axis]) -> bool:
    """Whether groups of ``width`` items, starting ``skip`` items in, are aligned on both sides."""
    return not any(
        offset % (width * size)
        for side, (view, size) in enumerate(zip(walk[:2], walk.itemsizes, strict=True))
        for offset in (view.start + skip * size, *(axis.strides[side] for axis in outer))
    )


def _dense(mapping: Mapping, walk: Walk) -> _Choice | None:
    count, outer = walk.split_run()
    width = WIDEST // max(walk.itemsizes)
    head = next((skip for skip in range(width) if _is_aligned(walk, width, skip, [])), None)
    if outer or head is None:
        return None
    head = min(head, count)
    groups = (count - head) // width
    kernel = Kernel(map_kernels.dense, (mapping, width), THREADS)
    return kernel, max(1, -(-groups // THREADS)), (head, groups, count - groups * width)


def _strided(mapping: Mapping, walk: Walk) -> _Choice:
    run, outer = walk.split_run()
    width, axes = WIDEST // max(walk.itemsizes), walk.axes
    if width > 1 and run % width == 0 and _is_aligned(walk, width, 0, outer):
        inner = Axis(run // width, tuple(width * size for size in walk.itemsizes))
        axes = [inner, *outer] if run > width else outer
    else:
        width = 1
    groups, loops = math.prod(axis.extent for axis in axes), loop_table(axes)
    kernel = Kernel(map_kernels.strided, (mapping, width, len(loops)), THREADS)
    return kernel, -(-groups // (THREADS * STRIDED_UNROLL)), (groups, loops)


def _tiled(mapping: Mapping, walk: Walk) -> _Choice | None:
    if len(walk.axes) < 2:
        return None
    down, *rest = walk.axes
    across = min(rest, key=lambda axis: abs(axis.strides[0]) or math.inf)
    if not 0 < abs(across.strides[0]) < abs(down.strides[0]):
        return None
    rest.remove(across)

    tile_bits = map_kernels.tile_items(walk.itemsizes[0]).bit_length() - 1
    whole_a, whole_d = ((axis.extent - 1).bit_length() for axis in (across, down))
    a_bits = min(whole_a, max(tile_bits // 2, tile_bits - whole_d))
    d_bits = tile_bits - a_bits
    if min(across.extent, 1 << a_bits) * min(down.extent, 1 << d_bits) < _FEWEST_TILE_ITEMS:
        return None

    def describe(axis: Axis, bits: int) -> Ints:
        return (*divisor(-(-axis.extent >> bits)), axis.extent, bits, *axis.strides)

    a, d, loops = describe(across, a_bits), describe(down, d_bits), loop_table(rest)
    kernel = Kernel(map_kernels.tiled, (mapping, len(loops)), THREADS)
    return kernel, a[0] * d[0] * math.prod(axis.extent for axis in rest), (a, d, loops)
