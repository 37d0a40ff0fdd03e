"""The manipulation functions that give views. ``core/views.py`` has their rules."""

from __future__ import annotations

import operator
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from numbagpu.arrays import Array
from numbagpu.arrays.creation import check_new
from numbagpu.arrays.viewing import dtype_of, form_of, rank_of, view_of
from numbagpu.core import views
from numbagpu.core.layout import as_ints, as_shape, broadcast_shape
from numbagpu.ops.copies import copy as copy_array
from numbagpu.ops.namespace._sections import VIEW, documented
from numbagpu.runtime.dispatch.tracing import Deferred
from numbagpu.runtime.memory.operands import layout_of

__all__ = [
    "broadcast_arrays", "broadcast_to", "expand_dims", "flip", "matrix_transpose", "moveaxis",
    "permute_dims", "reshape", "squeeze", "unstack",
]  # fmt: skip

_BAD_AXIS = "ValueError: If an axis is out of range or repeated."


@documented(
    "list of CUDA array: A view of each, as from `broadcast_to`.",
    "ValueError: If the shapes do not broadcast together.",
    arrays="CUDA array: Of any dtypes and strides.",
)
def broadcast_arrays(*arrays: Any) -> list[Any]:
    """Views of some arrays in their common shape, as `numpy.broadcast_arrays`.

    Examples
    --------
    >>> [x.shape for x in ng.broadcast_arrays(ng.zeros((2, 1)), ng.zeros(3))]
    [(2, 3), (2, 3)]
    """
    shapes = [form_of(x).shape for x in arrays]
    common = broadcast_shape([(), *shapes])
    return [
        view_of(x, views.indexed, ()) if shape == common else broadcast_to(x, common)
        for x, shape in zip(arrays, shapes, strict=True)
    ]


@documented(
    "CUDA array: A view. If it is an `Array`, it is read-only.",
    "ValueError: If `x` does not broadcast to that shape.",
)
def broadcast_to(x: Any, /, shape: Any) -> Any:
    """A view that repeats an array to fill a shape, as `numpy.broadcast_to`.

    Examples
    --------
    >>> ng.broadcast_to(ng.arange(2), (2, 2)).tolist()
    [[0, 1], [0, 1]]
    """
    check_new(extents := as_shape(shape), dtype_of(x), "C")
    view = view_of(x, views.broadcast, extents)
    if type(view) is Array:
        old = view._layout
        view._layout = layout_of(*old.view[:3], view._address, old.device, writeable=False)
    return view


@documented(VIEW, _BAD_AXIS, axis="int or tuple of int, default 0: The new axes, in the result.")
def expand_dims(x: Any, /, axis: Any = 0) -> Any:
    """A view with new axes of length one, as `numpy.expand_dims`.

    Examples
    --------
    >>> ng.expand_dims(ng.zeros(3), axis=-1).shape
    (3, 1)
    """
    return view_of(x, views.expanded, as_ints(axis))


@documented(
    "CUDA array: A view. For a tensor it is a copy, since PyTorch has no negative strides.",
    _BAD_AXIS,
    axis="int or tuple of int, optional: The axes to reverse, by default all.",
)
def flip(x: Any, /, axis: Any = None) -> Any:
    """A view with the items along some axes in reverse, as `numpy.flip`.

    Examples
    --------
    >>> print(ng.flip(ng.arange(3)))
    [2 1 0]
    """
    return view_of(x, views.flipped, None if axis is None else as_ints(axis))


@documented(VIEW, "ValueError: If `x` has fewer than two axes.")
def matrix_transpose(x: Any, /) -> Any:
    """A view with the last two axes swapped, as `numpy.matrix_transpose`.

    Examples
    --------
    >>> ng.matrix_transpose(ng.zeros((2, 3, 4))).shape
    (2, 4, 3)
    """
    if (rank := rank_of(x)) < 2:
        raise ValueError(f"a matrix transpose needs at least two axes, not {rank}")
    return view_of(x, views.swapped, -2, -1)


@documented(
    VIEW,
    _BAD_AXIS,
    source="int or tuple of int: The axes to move.",
    destination="int or tuple of int: Their new places. The others keep their order.",
)
def moveaxis(x: Any, /, source: Any, destination: Any) -> Any:
    """A view with some axes in new places, as `numpy.moveaxis`.

    Examples
    --------
    >>> ng.moveaxis(ng.zeros((2, 3, 4)), 0, -1).shape
    (3, 4, 2)
    """
    return view_of(x, views.moved, as_ints(source), as_ints(destination))


@documented(
    VIEW,
    "ValueError: If `axes` is not a permutation of the axes.",
    axes="tuple of int, optional: The old axis for each new one. By default they are reversed.",
)
def permute_dims(x: Any, /, axes: Any = None) -> Any:
    """A view with the axes permuted, as `numpy.permute_dims`.

    Examples
    --------
    >>> ng.permute_dims(ng.zeros((2, 3, 4)), (1, 0, 2)).shape
    (3, 2, 4)
    """
    return view_of(x, views.permuted, None if axes is None else as_ints(axes))


@documented(
    "CUDA array: A view where NumPy gives one, and otherwise a copy.",
    "ValueError: If the size differs, or if a copy is needed and `copy` is False.",
    shape="int or tuple of int: The new extents, of which one may be -1.",
    copy="bool, optional: True always copies, and False never does.",
    stream="stream, optional: Where a copy is queued, by default on the stream of `x`.",
)
def reshape(x: Any, /, shape: Any, *, copy: bool | None = None, stream: Any = None) -> Any:
    """The same items, in C order, in another shape, as `numpy.reshape`.

    Examples
    --------
    >>> ng.reshape(ng.arange(4), (2, -1)).tolist()
    [[0, 1], [2, 3]]
    """
    extents = as_ints(shape)
    must_copy = not isinstance(x, Deferred) and views.reshaped(form_of(x), extents) is None
    if must_copy and copy is False:
        raise ValueError(f"shape {extents} needs a copy of strides {form_of(x).strides}; allow one")
    return view_of(
        copy_array(x, stream=stream) if copy or must_copy else x, views.reshaped, extents
    )


@documented(
    VIEW,
    "ValueError: If an axis is out of range, or has another length.",
    axis="int or tuple of int, optional: The axes to drop, by default all of length one.",
)
def squeeze(x: Any, /, axis: Any = None) -> Any:
    """A view without axes of length one, as `numpy.squeeze`.

    Examples
    --------
    >>> ng.squeeze(ng.zeros((1, 3, 1)), axis=0).shape
    (3, 1)
    """
    return view_of(x, views.squeezed, None if axis is None else as_ints(axis))


@documented(
    "tuple of CUDA array: A view for each index along the axis.",
    "ValueError: If the axis is out of range.",
    axis="int, default 0: The axis to split.",
)
def unstack(x: Any, /, axis: int = 0) -> tuple[Any, ...]:
    """The slices of an array along an axis, as `numpy.unstack`.

    Examples
    --------
    >>> print(*ng.unstack(ng.asarray([[1, 2], [3, 4]]), axis=1))
    [1 3] [2 4]
    """
    shape = form_of(x).shape
    axis = normalize_axis_index(operator.index(axis), len(shape))
    whole = ((None, None, None),) * axis
    return tuple(view_of(x, views.indexed, (*whole, k)) for k in range(shape[axis]))
