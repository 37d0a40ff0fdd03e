"""What the planners share: declaring the result, and rearranging or padding views."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from numbagpu.core.layout import DType, Ints, View
from numbagpu.ops.steps import add_fill, add_scaled_copy
from numbagpu.runtime.dispatch.programs import Builder


def check_out(builder: Builder, shape: Ints, dtype: DType) -> None:
    """As in NumPy, ``out`` may have any dtype that the result casts to under 'same_kind'."""
    builder.check_out_shape(shape)
    if builder.out and not np.can_cast(dtype, builder.out.dtype, "same_kind"):
        raise TypeError(
            f"the result has dtype {dtype}, which cannot be cast to out's {builder.out.dtype} "
            f"under the rule 'same_kind'; pass an out of dtype {dtype}"
        )


def declare_result(builder: Builder, shape: Ints, dtype: DType, order: Ints | None = None) -> View:
    check_out(builder, shape, dtype)
    return builder.result(shape, dtype, order)


def with_fastest(order: Sequence[int], axes: Sequence[int]) -> Ints:
    """An order of axes, with these moved to its end."""
    return (*(axis for axis in order if axis not in axes), *axes)


def with_last(view: View, axis: int) -> View:
    if axis == len(view.shape) - 1:
        return view
    return view.permute(with_fastest(range(len(view.shape)), (axis,)))


def by_segments(view: View, axis: int, n: int) -> View:
    """With two axes for this one: its segments of ``n`` items, and the items of each."""
    shape, strides = view.shape, view.strides
    return view._replace(
        shape=(*shape[:axis], shape[axis] // n, n, *shape[axis + 1 :]),
        strides=(*strides[:axis], n * strides[axis], *strides[axis:]),
    )


def cropped(view: View, shape: Ints) -> View:
    """No longer than ``shape`` along any axis."""
    return view if view.shape == shape else view._replace(shape=tuple(map(min, view.shape, shape)))


def reversed_along(view: View, axes: Ints) -> View:
    offset = view.offset + sum((view.shape[axis] - 1) * view.strides[axis] for axis in axes)
    strides = tuple(-s if axis in axes else s for axis, s in enumerate(view.strides))
    return view._replace(strides=strides, offset=offset)


def broadcast_batch(view: View, shape: Ints, kept: Ints) -> View:
    """Broadcast to ``shape``, except along the axes in ``kept``."""
    extents = (1,) * (len(shape) - len(view.shape)) + view.shape
    wanted = tuple(extents[axis] if axis in kept else n for axis, n in enumerate(shape))
    # Broadcasting clears the strides of unit axes, which would hide that a view is ``out`` itself.
    return view if view.shape == wanted else view.broadcast_to(wanted)


def add_padded_copy(
    builder: Builder, source: View, target: View, factor: float, conjugate: bool
) -> None:
    """Casts, scales and conjugates the source into the target's corner, and clears the rest."""
    for axis, extent in enumerate(source.shape):
        add_fill(builder, target.narrow(axis, extent, target.shape[axis]))
        target = target.narrow(axis, 0, extent)
    add_scaled_copy(builder, source, target.dtype, target, factor, conjugate)
