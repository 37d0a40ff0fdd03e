"""Shapes, strides and dtypes as plain data. Strides are in bytes, as in NumPy."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

Ints = tuple[int, ...]
DType = np.dtype[Any]

MAX_RANK = 64
DTYPES = {
    np.dtype(name): np.dtype(name)
    for name in (
        *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
        *("float16", "float32", "float64", "complex64", "complex128"),
    )
}
_NAMES = {dtype: dtype.name for dtype in DTYPES}


def as_dtype(dtype: Any) -> DType:
    requested: DType = np.dtype(dtype)
    try:
        return DTYPES[requested]
    except KeyError:
        if requested.name == "bfloat16" and requested.isnative:  # From ml_dtypes.
            return requested
        raise TypeError(
            f"dtype {requested} is not supported; use bool, an integer, float16 to float64, "
            "complex64 or complex128, in native byte order"
        ) from None


def dtype_name(dtype: Any) -> str:
    """For calls, since NumPy takes microseconds to work out a dtype's name."""
    return _NAMES.get(found := as_dtype(dtype)) or found.name


def real_dtype(dtype: DType) -> DType:
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def as_ints(value: Any) -> Ints:
    """One integer or a sequence of them, as a tuple."""
    if isinstance(value, int):  # torch.compile cannot follow the exception below.
        return (operator.index(value),)
    try:
        return tuple(map(operator.index, value))
    except TypeError:
        if isinstance(value, tuple | list):
            raise
        return (operator.index(value),)


def as_shape(shape: Any) -> Ints:
    extents = as_ints(shape)
    if len(extents) > MAX_RANK:
        raise ValueError(f"an array has at most {MAX_RANK} axes, not {len(extents)}")
    if extents and min(extents) < 0:
        raise ValueError(f"negative dimensions are not allowed: {extents}")
    return extents


def resized(shape: Ints, extents: dict[int, int]) -> Ints:
    return tuple(extents.get(axis, extent) for axis, extent in enumerate(shape))


def dense_strides(shape: Ints, itemsize: int, order: Sequence[int] | None = None) -> Ints:
    """Strides with no gaps. ``order`` lists the axes from slowest to fastest; C by default."""
    strides = [0] * len(shape)
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = itemsize
        itemsize *= shape[axis] or 1
    return tuple(strides)


def is_c_contiguous(shape: Ints, strides: Ints, itemsize: int) -> bool:
    expected = dense_strides(shape, itemsize)
    return 0 in shape or all(
        n == 1 or s == e for n, s, e in zip(shape, strides, expected, strict=True)
    )


def span(shape: Ints, strides: Ints, itemsize: int) -> tuple[int, int]:
    """The half-open range of bytes that a view touches, relative to its first item."""
    if 0 in shape:
        return 0, 0
    low, high = 0, itemsize
    for extent, stride in zip(shape, strides, strict=True):
        if stride < 0:
            low += (extent - 1) * stride
        else:
            high += (extent - 1) * stride
    return low, high


def permutation(axes: Any, rank: int) -> Ints:
    """The ``axes`` of a transpose, checked. None reverses them."""
    order = range(rank)[::-1] if axes is None else as_ints(axes)
    if len(order) != rank:
        raise ValueError(f"axes {axes} do not match an array with {rank} axes")
    return normalize_axis_tuple(order, rank)


def diagonal_shape(shape: Ints, strides: Ints, axes: Sequence[int]) -> tuple[Ints, Ints]:
    """The shape and strides of the view in which axis ``k`` is axis ``axes[k]``."""
    extents, steps = [0] * len(set(axes)), [0] * len(set(axes))
    for source, axis in enumerate(axes):
        if axes.index(axis) < source and shape[source] != extents[axis]:
            raise ValueError(
                f"an index is repeated with extents {extents[axis]} and {shape[source]}; "
                "a diagonal needs them equal"
            )
        extents[axis] = shape[source]
        steps[axis] += strides[source]
    return tuple(extents), tuple(steps)


def alignment(*offsets: int, limit: int = 16) -> int:
    """The largest power of two, up to ``limit``, that divides every offset."""
    return math.gcd(limit, *offsets)


class Axis(NamedTuple):
    """One loop over several operands at once: its length, and its stride in each."""

    extent: int
    strides: Ints


def coalesce(axes: Iterable[Axis]) -> list[Axis]:
    """The fewest loops that visit the same items, fastest first in the last operand."""
    merged: list[Axis] = []
    for axis in sorted(axes, key=lambda axis: [abs(s) for s in reversed(axis.strides)]):
        if axis.extent == 1:
            continue
        if merged and axis.strides == tuple(s * merged[-1].extent for s in merged[-1].strides):
            merged[-1] = Axis(merged[-1].extent * axis.extent, merged[-1].strides)
        else:
            merged.append(axis)
    return merged


class View(NamedTuple):
    """Items within a buffer whose address is not known yet. Planners work on these.

    ``slot`` names the buffer, and ``phase`` is congruent to its address modulo every power of two,
    up to 256, that divides either.
    """

    shape: Ints
    strides: Ints
    dtype: DType
    offset: int = 0
    slot: int = 0
    phase: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def start(self) -> int:
        """Stands in for the first item's address in questions of alignment."""
        return self.phase + self.offset

    def in_slot(self, slot: int) -> View:
        return View(self.shape, self.strides, self.dtype, self.offset, slot, self.phase)

    def moving_strides(self) -> list[int]:
        """The strides of the axes that have more than one item."""
        return [s for n, s in zip(self.shape, self.strides, strict=True) if n > 1]

    def has_items_of(self, other: View) -> bool:
        """Whether each item would be the other's, if both were in one buffer."""
        is_alike = (self.shape, self.dtype, self.offset) == (other.shape, other.dtype, other.offset)
        return is_alike and self.moving_strides() == other.moving_strides()

    def is_aligned(self) -> bool:
        offsets = self.phase + self.offset
        for extent, stride in zip(self.shape, self.strides, strict=True):
            if extent > 1:
                offsets |= stride
        return not offsets % self.dtype.itemsize

    def may_overlap_itself(self) -> bool:
        """False only if each axis steps over all that the faster ones reach."""
        reach = self.dtype.itemsize
        for extent, (stride,) in coalesce(axes_of(self)):
            if abs(stride) < reach:
                return self.size > 0
            reach += (extent - 1) * abs(stride)
        return False

    def check_as_out(self, name: str = "out") -> None:
        if self.may_overlap_itself():
            raise ValueError(
                f"{name}, with shape {self.shape} and strides {self.strides}, may overlap itself; "
                "pass an array that is not broadcast"
            )

    def order(self) -> Ints:
        """The axes from slowest to fastest. Unit and broadcast axes keep their places."""
        if len(self.shape) < 2:
            return (0,) * len(self.shape)
        axes = list(range(len(self.shape)))
        moving = [a for a in axes if self.shape[a] > 1 and self.strides[a]]
        by_stride = sorted(moving, key=lambda a: -abs(self.strides[a]))
        for place, axis in zip(moving, by_stride, strict=True):
            axes[place] = axis
        return tuple(axes)

    def narrow(self, axis: int, start: int, stop: int) -> View:
        shape = (*self.shape[:axis], stop - start, *self.shape[axis + 1 :])
        return self._replace(shape=shape, offset=self.offset + start * self.strides[axis])

    def without_repeats(self, kept: Ints = ()) -> View:
        """Each broadcast axis cut to one item, except for those in ``kept``."""
        axes = enumerate(zip(self.shape, self.strides, strict=True))
        return self._replace(shape=tuple(n if step or k in kept else 1 for k, (n, step) in axes))

    def repeated(self, shape: Ints) -> View:
        """Broadcast along new axes at its end, which give it that shape."""
        return View(shape, self.strides + (0,) * (len(shape) - len(self.shape)), *self[2:])

    def permute(self, axes: Sequence[int]) -> View:
        return self._replace(
            shape=tuple(self.shape[a] for a in axes), strides=tuple(self.strides[a] for a in axes)
        )

    def real(self) -> View:
        return self._replace(dtype=real_dtype(self.dtype))

    def imag(self) -> View:
        return self.real()._replace(offset=self.offset + self.dtype.itemsize // 2)

    def broadcast_to(self, shape: Ints) -> View:
        """As in an assignment, so leading unit axes may be dropped as well as added."""
        if self.shape == shape and 1 not in shape:
            return self
        extra = max(len(self.shape) - len(shape), 0)
        missing = max(len(shape) - len(self.shape), 0)
        extents = (1,) * missing + self.shape[extra:]
        if any(n != 1 for n in self.shape[:extra]) or any(
            n not in (1, m) for n, m in zip(extents, shape, strict=True)
        ):
            raise ValueError(f"could not broadcast shape {self.shape} into out of shape {shape}")
        strides = (0,) * missing + self.strides[extra:]
        return self._replace(
            shape=shape, strides=tuple(s * (n != 1) for n, s in zip(extents, strides, strict=True))
        )


def axes_of(*views: View) -> list[Axis]:
    """The loops over views of one shape, in the order of their axes."""
    strides = zip(*(view.strides for view in views), strict=True)
    return [Axis(n, s) for n, s in zip(views[0].shape, strides, strict=True)]


def broadcast_shape(shapes: Sequence[Ints]) -> Ints:
    """As ``numpy.broadcast_shapes``, in a tenth of its time."""
    result = shapes[0]
    for shape in shapes:
        if shape != result:
            longer, shorter = (shape, result) if len(shape) > len(result) else (result, shape)
            extents = list(longer)
            for axis, extent in enumerate(shorter, len(longer) - len(shorter)):
                if extents[axis] == 1:
                    extents[axis] = extent
                elif extent != 1 and extent != extents[axis]:
                    listed = " ".join(map(str, shapes))
                    raise ValueError(f"shapes {listed} could not be broadcast together")
            result = tuple(extents)
    return result


def check_copy(copy: bool | None, need: str) -> None:
    if copy is not None and not copy:
        raise ValueError(f"{need}, which copy=False forbids; leave copy unset")
