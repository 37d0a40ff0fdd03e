"""The manipulation functions that copy. ``ops/rearrangements.py`` has their planners."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from numbagpu.arrays import Out
from numbagpu.arrays.namespace import ng
from numbagpu.arrays.viewing import form_of
from numbagpu.core.layout import as_ints, as_shape
from numbagpu.ops import ramps, rearrangements
from numbagpu.ops.engine.expressions import INT64
from numbagpu.ops.namespace import indexing
from numbagpu.ops.namespace._sections import NEW, documented
from numbagpu.ops.namespace._waiting import awaited
from numbagpu.ops.namespace.viewing import reshape
from numbagpu.runtime.dispatch.call import run

__all__ = ["concat", "repeat", "roll", "stack", "tile"]

_ARRAYS = "sequence of CUDA array: Of any strides. Their dtypes are promoted to one."


def _some(arrays: Iterable[Any]) -> tuple[Any, ...]:
    if not (pieces := tuple(arrays)):
        raise ValueError("there must be at least one array to join")
    return pieces


@documented(
    NEW,
    "ValueError: If there is no array, or the shapes differ on another axis.",
    arrays=_ARRAYS,
    axis="int or None, default 0: The axis to join along. With None the arrays are flattened.",
)
def concat(
    arrays: Iterable[Any], /, axis: int | None = 0, *, out: Out | None = None, stream: Any = None
) -> Out:
    """Joins arrays along an axis that they have, as `numpy.concatenate`.

    Examples
    --------
    >>> print(ng.concat([ng.arange(2), ng.ones(1)]))
    [0. 1. 1.]
    """
    axis = None if axis is None else operator.index(axis)
    return run(rearrangements.plan_concat, axis, _some(arrays), out, stream)


@documented(
    NEW,
    "ValueError: If there is no array, or the shapes differ.",
    arrays=_ARRAYS,
    axis="int, default 0: The place of the new axis in the result.",
)
def stack(
    arrays: Iterable[Any], /, axis: int = 0, *, out: Out | None = None, stream: Any = None
) -> Out:
    """Joins arrays of one shape along a new axis, as `numpy.stack`.

    Examples
    --------
    >>> ng.stack([ng.arange(2), ng.arange(2, 4)], axis=1).tolist()
    [[0, 2], [1, 3]]
    """
    return run(rearrangements.plan_stack, operator.index(axis), _some(arrays), out, stream)


@documented(
    NEW,
    "ValueError: If an axis is out of range, or the shifts and the axes differ in number.",
    shift="int or tuple of int: How far the items move towards the end, along each axis.",
    axis="int or tuple of int, optional: By default the items roll as in the flattened array.",
)
def roll(
    x: Any, /, shift: Any, axis: Any = None, *, out: Out | None = None, stream: Any = None
) -> Out:
    """Shifts the items in a circle, as `numpy.roll`.

    Examples
    --------
    >>> print(ng.roll(ng.arange(4), 1))
    [3 0 1 2]
    """
    shifts, axes = as_ints(shift), None if axis is None else as_ints(axis)
    if axes is not None and len(shifts) != len(axes):
        if 1 not in (len(shifts), len(axes)):
            raise ValueError(f"there are {len(shifts)} shifts for {len(axes)} axes; give one each")
        shifts, axes = (
            (shifts * len(axes), axes) if len(shifts) == 1 else (shifts, axes * len(shifts))
        )
    return run(rearrangements.plan_roll, (shifts, axes), (x,), out, stream)


@documented(
    NEW,
    "ValueError: If a count is negative.",
    repetitions="int or tuple of int: The number of copies along each of the last axes. If there "
    "are more than axes, `x` gains leading ones.",
)
def tile(x: Any, repetitions: Any, /, *, out: Out | None = None, stream: Any = None) -> Out:
    """Repeats a whole array, as `numpy.tile`.

    Examples
    --------
    >>> print(ng.tile(ng.arange(2), (2,)))
    [0 1 0 1]
    """
    return run(rearrangements.plan_tile, as_shape(repetitions), (x,), out, stream)


@documented(
    NEW,
    "TypeError: If the counts are not integers.",
    "ValueError: If a count is negative, or there is not one for each index along the axis.",
    repeats="int, array_like or CUDA array: One count for all items, or one for each index along "
    "the axis. With an array the call waits, and cannot be part of a graph.",
    axis="int, optional: By default the array is flattened.",
)
def repeat(
    x: Any, /, repeats: Any, axis: int | None = None, *, out: Out | None = None, stream: Any = None
) -> Out:
    """Repeats each item, as `numpy.repeat`.

    Examples
    --------
    >>> x = ng.asarray([7, 8])
    >>> print(ng.repeat(x, 2), ng.repeat(x, [1, 3]))
    [7 7 8 8] [7 8 8 8]
    """
    axis, counts = None if axis is None else operator.index(axis), indexing.as_index(repeats)
    is_on_host = isinstance(counts, np.ndarray)
    dtype, shape = indexing.index_dtype(counts), (counts if is_on_host else form_of(counts)).shape
    if dtype.kind not in "biu":
        raise TypeError(f"repeats must be integers, not {dtype}; use astype first")
    if len(shape) > 1:
        raise ValueError(f"repeats has at most one axis, not {len(shape)}")
    if shape in ((), (1,)):
        count = int(counts.item() if is_on_host else awaited(counts, "the count"))
        _check_count(count)
        return run(rearrangements.plan_repeat, (count, axis), (x,), out, stream)
    if axis is None or not form_of(x).shape:
        x, axis = reshape(x, -1, stream=stream), axis or 0
    axis = normalize_axis_index(axis, len(extents := form_of(x).shape))
    if shape[0] != extents[axis]:
        raise ValueError(f"there are {shape[0]} counts for an axis of length {extents[axis]}")
    counts = indexing.upload_beside(counts, x, stream) if is_on_host else counts
    return indexing.take(x, _repeated_indices(counts, stream), axis, out=out, stream=stream)


def _repeated_indices(counts: Any, stream: Any) -> Any:
    """Each index as many times as its count says."""
    ends, total = ng.cumulative_sum(counts, dtype=INT64, stream=stream), 0
    if len(ends):
        _check_count(awaited(ng.min(counts, stream=stream), "the counts"))
        total = awaited(ends[-1], "the counts")
    # ``ends`` only chooses the device, the stream and the library.
    positions: Any = run(ramps.plan_arange, (total, INT64, INT64), (ends,), None, stream, (0, 1))
    return ng.searchsorted(ends, positions, side="right", stream=stream)


def _check_count(count: int) -> None:
    if count < 0:
        raise ValueError(f"repeats cannot be negative, as {count} is")
