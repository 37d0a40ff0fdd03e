"""The loops of work that only moves bytes, and so may take them in any order and any pieces."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from numbagpu.core.layout import Axis, Ints, View, alignment, axes_of, coalesce

# The dtypes that carry items of each size unchanged.
CARRIERS = {1: "uint8", 2: "uint16", 4: "uint32", 8: "uint64", 16: "complex128"}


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

    def views(self) -> tuple[View, View]:
        """The source and the target, with these loops as their axes."""
        shape = tuple(axis.extent for axis in reversed(self.axes))
        source, target = (
            View(shape, tuple(axis.strides[side] for axis in reversed(self.axes)), *view[2:])
            for side, view in enumerate(self[:2])
        )
        return source, target
