"""NumPy's rules for views, on plain data. The time taken depends on the rank alone."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from numbagpu.core.layout import MAX_RANK, DType, Ints, View, as_shape, dense_strides, permutation


class NotBasic(IndexError):
    """The key needs a copy, if it is valid at all."""


def _as_index(item: Any) -> Any:
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    if not isinstance(item, bool) and (isinstance(item, np.integer) or not hasattr(item, "shape")):
        try:
            return operator.index(item)
        except TypeError:
            pass
    raise NotBasic(f"a {type(item).__name__} is not an integer, a slice, Ellipsis or None")


def _spelled_out(key: Any, rank: int) -> list[Any]:
    """The key with one integer or slice for every axis, and None for each new one."""
    items = [_as_index(item) for item in (key if isinstance(key, tuple) else (key,))]
    ellipses = items.count(Ellipsis)
    if ellipses > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    used = len(items) - ellipses - items.count(None)
    if used > rank:
        raise IndexError(f"too many indices: the array has {rank} axes, but {used} were indexed")
    place = items.index(Ellipsis) if ellipses else len(items)
    items[place : place + 1] = [slice(None)] * (rank - used)
    return items


def index(view: View, key: Any) -> View:
    shape, strides, offset, axis = [], [], view.offset, 0
    for item in _spelled_out(key, len(view.shape)):
        if item is None:
            shape.append(1)
            strides.append(0)
            continue
        extent, stride = view.shape[axis], view.strides[axis]
        if isinstance(item, slice):
            chosen = range(*item.indices(extent)) or range(0)
            shape.append(len(chosen))
            strides.append(stride * chosen.step)
            offset += stride * chosen.start
        elif -extent <= item < extent:
            offset += stride * (item % extent)
        else:
            raise IndexError(f"index {item} is out of bounds for axis {axis} with size {extent}")
        axis += 1
    if len(shape) > MAX_RANK:
        raise IndexError(f"an array has at most {MAX_RANK} axes, not {len(shape)}")
    # A huge step leaves one item, and a stride that no longer fits in 64 bits.
    kept = tuple(s if abs(s) < 1 << 62 else 0 for s in strides)
    return View(tuple(shape), kept, view.dtype, offset, view.slot, view.phase)


def hashable_key(key: Any) -> tuple[Any, ...]:
    """A basic index, for ``indexed``. Before Python 3.12 a slice has no hash."""
    return tuple(
        tuple(n if n is None else operator.index(n) for n in (item.start, item.stop, item.step))
        if isinstance(item, slice)
        else item
        for item in map(_as_index, key if isinstance(key, tuple) else (key,))
    )


def indexed(view: View, key: tuple[Any, ...]) -> View:
    return index(view, tuple(slice(*item) if type(item) is tuple else item for item in key))


def permuted(view: View, axes: Ints | None) -> View:
    return view.permute(permutation(axes, len(view.shape)))


def reshaped(view: View, shape: Ints) -> View | None:
    """As ``reshape``, where one extent may be negative."""
    return reshape(view, resolve_shape(shape, view.size))


def squeezed(view: View, axes: Ints | None) -> View:
    """Without those axes, or else all that have one item."""
    rank = len(view.shape)
    units = [axis for axis in range(rank) if view.shape[axis] == 1]
    dropped = units if axes is None else normalize_axis_tuple(axes, rank)
    if not set(dropped) <= set(units):
        raise ValueError(f"cannot squeeze axis {axes} of shape {view.shape}: its size is not one")
    return view.permute([axis for axis in range(rank) if axis not in dropped])


def resolve_shape(requested: Ints, size: int) -> Ints:
    """Fills in the one negative extent, if there is one."""
    unknown = [axis for axis, extent in enumerate(requested) if extent < 0]
    if len(unknown) > 1:
        raise ValueError("can only specify one unknown dimension")
    known = math.prod(extent for extent in requested if extent >= 0)
    if (not known or size % known) if unknown else known != size:
        raise ValueError(f"cannot reshape array of size {size} into shape {requested}")
    return as_shape([size // known if extent < 0 else extent for extent in requested])


def reshape(view: View, shape: Ints) -> View | None:
    """The same items in C order under a new shape, or None if that needs a copy."""
    if shape == view.shape:
        return view
    if view.size <= 1:
        return view._replace(shape=shape, strides=dense_strides(shape, view.dtype.itemsize))
    old = [(n, s) for n, s in zip(view.shape, view.strides, strict=True) if n > 1]
    strides = []
    left, stride = 1, old[-1][1]  # What is left of the evenly spaced run being divided up.
    for extent in reversed(shape):
        if left == 1 and extent > 1:
            left, stride = old.pop()
        while left % extent:
            outer, outer_stride = old.pop()
            if outer_stride != left * stride:
                return None
            left *= outer
        strides.append(stride)
        left, stride = left // extent, stride * extent
    return view._replace(shape=shape, strides=tuple(reversed(strides)))


def reinterpret(view: View, dtype: DType) -> View:
    old, new = view.dtype.itemsize, dtype.itemsize
    if old == new:
        return view._replace(dtype=dtype)
    if not view.shape:
        raise ValueError("the dtype of a 0-d array can only change to one of the same size")
    if view.shape[-1] != 1 and view.size and view.strides[-1] != old:
        raise ValueError(
            "to change to a dtype of a different size, the last axis must be contiguous"
        )
    extent, remainder = divmod(view.shape[-1] * old, new)
    if remainder:
        raise ValueError(
            f"the last axis holds {view.shape[-1] * old} bytes, not a whole number of {dtype} items"
        )
    return View((*view.shape[:-1], extent), (*view.strides[:-1], new), dtype, *view[3:])


def expanded(view: View, axes: Ints) -> View:
    """With new axes of one item, at those places in the result."""
    rank = len(view.shape) + len(axes)
    new = normalize_axis_tuple(axes, rank)
    return index(view, tuple(None if axis in new else slice(None) for axis in range(rank)))


def flipped(view: View, axes: Ints | None) -> View:
    every = range(len(view.shape))
    chosen = every if axes is None else normalize_axis_tuple(axes, len(every))
    return index(view, tuple(slice(None, None, -1 if axis in chosen else 1) for axis in every))


def moved(view: View, sources: Ints, destinations: Ints) -> View:
    rank = len(view.shape)
    sources = normalize_axis_tuple(sources, rank, "source")
    destinations = normalize_axis_tuple(destinations, rank, "destination")
    if len(sources) != len(destinations):
        raise ValueError("source and destination must have the same number of axes")
    order = [axis for axis in range(rank) if axis not in sources]
    for destination, source in sorted(zip(destinations, sources, strict=True)):
        order.insert(destination, source)
    return view.permute(order)


def swapped(view: View, first: int, second: int) -> View:
    order = list(range(len(view.shape)))
    first, second = normalize_axis_tuple((first, second), len(order), allow_duplicate=True)
    order[first], order[second] = second, first
    return view.permute(order)


def diagonal(view: View, offset: int, first: int, second: int) -> View:
    """As NumPy's, whose last axis it is."""
    if len(view.shape) < 2:
        raise ValueError(f"a diagonal needs at least two axes, not {len(view.shape)}")
    key = ..., slice(max(-offset, 0), None), slice(max(offset, 0), None)
    corner = index(moved(view, (first, second), (-2, -1)), key)
    shape, strides = corner[:2]
    return corner._replace(
        shape=(*shape[:-2], min(shape[-2:])), strides=(*strides[:-2], sum(strides[-2:]))
    )


def broadcast(view: View, shape: Ints) -> View:
    """Unlike an assignment's broadcast, it drops no axis."""
    pairs = zip(view.shape[::-1], shape[::-1], strict=False)
    if len(view.shape) > len(shape) or any(extent not in (1, new) for extent, new in pairs):
        raise ValueError(f"cannot broadcast shape {view.shape} to shape {shape}")
    return view.broadcast_to(shape)
