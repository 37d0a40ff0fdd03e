"""NumPy's rules for views, on plain data. The time taken depends on the rank alone."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from numbagpu.core.layout import MAX_RANK, DType, Ints, View, as_shape, dense_strides


def _as_index(item: Any) -> Any:
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    if not isinstance(item, bool | np.bool_):
        try:
            return operator.index(item)
        except TypeError:
            pass
    raise IndexError(
        "only integers, slices, Ellipsis and None are valid indices; for a "
        f"{type(item).__name__}, hand the array to CuPy or PyTorch with from_dlpack"
    )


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
    return View(tuple(shape), kept, view.dtype, offset)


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
    return View((*view.shape[:-1], extent), (*view.strides[:-1], new), dtype, view.offset)
