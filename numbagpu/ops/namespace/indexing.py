"""``take``, ``nonzero`` and the gathers behind ``x[key]``. Each waits, for a count or a check."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from numbagpu.arrays import Array, Out
from numbagpu.arrays.transfer.upload import as_host_array, to_device
from numbagpu.arrays.viewing import form_of, view_of
from numbagpu.core import views
from numbagpu.core.layout import DType, Ints
from numbagpu.ops import gathers, selections
from numbagpu.ops.copies import plan_like
from numbagpu.ops.gathers import Gather
from numbagpu.ops.namespace._waiting import awaited, requested
from numbagpu.ops.namespace.reductions import count_nonzero
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.foreign import is_on_device
from numbagpu.runtime.dispatch.tracing import plain

__all__ = ["nonzero", "take", "take_along_axis"]

# Where an index names so many items, a check of its own costs little, and the device can then
# gather while the host waits for it. Otherwise the gather checks as it goes.
_LONG_ROW = 16


def take(
    x: Any, indices: Any, /, axis: int | None = None, *, out: Out | None = None, stream: Any = None
) -> Out:
    """Picks items along an axis, as `numpy.take`.

    With indices on the device the call waits, to learn whether they are in range.

    Parameters
    ----------
    x : CUDA array
        Of any dtype and strides.
    indices : CUDA array or array_like
        Integers, in any shape. Negative ones count from the end.
    axis : int, optional
        By default the indices are into the flattened array.
    out : CUDA array, optional
        Receives the result. It is left alone if an index is out of range.
    stream : stream, optional
        Where the work is queued, by default on the stream of `x`.

    Returns
    -------
    CUDA array
        `out`, or else a new array. It has the axes of `indices` in the place of `axis`.

    Raises
    ------
    IndexError
        If an index is out of range, or is no integer.
    CaptureError
        If a graph is being captured.

    Examples
    --------
    >>> print(ng.take(ng.asarray([10, 20, 30]), ng.asarray([2, -3])))
    [30 10]
    """
    if axis is None:
        x, axis = view_of(x, views.reshaped, (-1,)), 0
    axis = normalize_axis_index(operator.index(axis), len(form_of(x).shape))
    return gathered(x, Gather((axis,), axis), [as_index(indices)], out, stream)  # type: ignore[no-any-return]


def take_along_axis(
    x: Any, indices: Any, /, axis: int = -1, *, out: Out | None = None, stream: Any = None
) -> Out:
    """Picks items along an axis with other indices for each row, as `numpy.take_along_axis`.

    With indices on the device the call waits, to learn whether they are in range.

    Parameters
    ----------
    x : CUDA array
        Of any dtype and strides.
    indices : CUDA array or array_like
        Integers, with as many axes as `x`. On all axes but `axis`, the two broadcast.
    axis : int, default -1
        The axis that is indexed.
    out : CUDA array, optional
        Receives the result. It is left alone if an index is out of range.
    stream : stream, optional
        Where the work is queued, by default on the stream of `x`.

    Returns
    -------
    CUDA array
        `out`, or else a new array.

    Raises
    ------
    IndexError
        If an index is out of range or is no integer, or the shapes do not broadcast.
    ValueError
        If the numbers of axes differ.
    CaptureError
        If a graph is being captured.

    Examples
    --------
    >>> x = ng.asarray([[1, 9], [7, 2]])
    >>> print(ng.take_along_axis(x, ng.argmax(x, axis=1, keepdims=True), axis=1).T)
    [[9 7]]
    """
    indices, rank = as_index(indices), len(form_of(x).shape)
    if len(indices.shape) != rank:
        raise ValueError(f"indices needs {rank} axes, as x has, not {len(indices.shape)}")
    gather = Gather((normalize_axis_index(operator.index(axis), rank),), None)
    return gathered(x, gather, [indices], out, stream)  # type: ignore[no-any-return]


def nonzero(x: Any, /, *, stream: Any = None) -> tuple[Array, ...]:
    """The indices of the items that are not zero, in C order. The call waits for their number.

    Parameters
    ----------
    x : CUDA array
        With at least one axis.
    stream : stream, optional
        Where the work is queued, by default on the stream of `x`.

    Returns
    -------
    tuple of CUDA array
        One array of int64 for each axis.

    Raises
    ------
    ValueError
        If `x` is 0-d.
    CaptureError
        If a graph is being captured.

    Examples
    --------
    >>> print(*ng.nonzero(ng.asarray([[0, 3], [4, 0]])))
    [0 1] [1 0]
    """
    if not (rank := len(form_of(x).shape)):
        raise ValueError("nonzero needs an array with an axis; reshape the 0-d array first")
    rows: Any = run(selections.plan_nonzero, count_selected(x, stream), (x,), None, stream)
    return tuple(view_of(rows, views.indexed, (axis,)) for axis in range(rank))


def count_selected(mask: Any, stream: Any) -> int:
    return int(
        awaited(count_nonzero(mask, stream=stream), "the number of items that a mask selects")
    )


def as_index(index: Any) -> Any:
    """An index on the device as it is, and any other as a NumPy array."""
    if is_on_device(index):
        return index
    array = as_host_array(plain(index))
    return array if array.size or isinstance(index, np.ndarray) else array.astype(np.int64)


def index_dtype(index: Any) -> DType:
    return index.dtype if isinstance(index, np.ndarray) else form_of(index).dtype


def upload_beside(host: Any, like: Any, stream: Any) -> Any:
    """To the device and the stream of ``like``."""
    target: Any = run(plan_like, (host.shape, host.dtype.newbyteorder("=")), (like,), None, stream)
    return to_device(host, out=target, stream=stream)


def prepared(x: Any, gather: Gather, indices: Sequence[Any], stream: Any) -> tuple[list[Any], bool]:
    """The indices on the device, and whether some have yet to be checked."""
    shape, found = form_of(x).shape, []
    for axis, index in zip(gather.axes, indices, strict=True):
        if index_dtype(index).kind not in "iu":
            raise IndexError(
                f"indices must be integers, not {index_dtype(index)}; use astype first"
            )
        if isinstance(index, np.ndarray):
            for extreme in (int(index.min()), int(index.max())) if index.size else ():
                if not -shape[axis] <= extreme < shape[axis]:
                    raise _out_of_bounds(f"index {extreme}", axis, shape)
            index = upload_beside(index, x, stream)
        found.append(index)
    return found, not all(isinstance(index, np.ndarray) for index in indices)


def _out_of_bounds(what: str, axis: int, shape: Ints) -> IndexError:
    return IndexError(f"{what} is out of bounds for axis {axis} with size {shape[axis]}")


def _verdict(flag: Any, x: Any, gather: Gather) -> Callable[[], None]:
    """What waits for the flag, and raises if it is set."""
    wait, shape = requested(flag, "the check that indices are in range"), form_of(x).shape

    def verdict() -> None:
        if number := wait():
            raise _out_of_bounds("an index", gather.axes[number - 1], shape)

    return verdict


def check_range(x: Any, gather: Gather, indices: Sequence[Any], stream: Any) -> Callable[[], None]:
    flag: Any = run(gathers.plan_flag, None, (x,), None, stream)
    shape = form_of(x).shape
    run(gathers.plan_check, tuple(shape[axis] for axis in gather.axes), indices, flag, stream)
    return _verdict(flag, x, gather)


def gathered(
    x: Any, gather: Gather, given: Sequence[Any], out: Any, stream: Any, is_safe: bool = False
) -> Any:
    indices, is_unchecked = prepared(x, gather, given, stream)
    if is_safe or not is_unchecked:
        return run(gathers.plan_gather, gather, (x, *indices), out, stream)
    others = [n for axis, n in enumerate(form_of(x).shape) if axis not in gather.axes]
    if out is None and all(others) and (gather.place is None or math.prod(others) < _LONG_ROW):
        flag: Any = run(gathers.plan_flag, None, (x,), None, stream)
        result: Any = run(gathers.plan_gather, gather, (x, *indices, flag), None, stream)
        _verdict(flag, x, gather)()
        return result
    verdict = check_range(x, gather, indices, stream)
    if out is not None:
        verdict()
    result = run(gathers.plan_gather, gather, (x, *indices), out, stream)
    verdict()
    return result
