"""Advanced indexing, ``take`` and ``nonzero``. Each waits, for a count or a check."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from numbagpu.arrays import Array, Out
from numbagpu.arrays.transfer.download import to_host
from numbagpu.arrays.transfer.pinned_arrays import pinned_empty
from numbagpu.arrays.transfer.upload import as_host_array, to_device
from numbagpu.arrays.viewing import form_of, view_of
from numbagpu.bindings import driver
from numbagpu.core import views
from numbagpu.core.layout import DType, Ints
from numbagpu.ops import gathers
from numbagpu.ops.copies import copy, fill, plan_copy, plan_like
from numbagpu.ops.functions import is_number
from numbagpu.ops.gathers import Gather
from numbagpu.ops.namespace.reductions import count_nonzero
from numbagpu.ops.namespace.ufuncs import where
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.foreign import adopt, is_on_device
from numbagpu.runtime.dispatch.stream_choice import choose_stream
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
    return _gather(x, Gather((axis,), axis), [_as_array(indices)], out, stream)  # type: ignore[no-any-return]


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
    indices, rank = _as_array(indices), len(form_of(x).shape)
    if len(indices.shape) != rank:
        raise ValueError(f"indices needs {rank} axes, as x has, not {len(indices.shape)}")
    gather = Gather((normalize_axis_index(operator.index(axis), rank),), None)
    return _gather(x, gather, [indices], out, stream)  # type: ignore[no-any-return]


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
    rows: Any = run(gathers.plan_nonzero, _count(x, stream), (x,), None, stream)
    return tuple(view_of(rows, views.indexed, (axis,)) for axis in range(rank))


def awaited(x: Any, what: str) -> Any:
    """The number in an array of one item."""
    return _requested(x, what)()


def _requested(x: Any, what: str) -> Callable[[], Any]:
    """Queues its download. The result waits for that alone, and not for work that comes later."""
    x = adopt(x)
    stream = choose_stream(None, x._stream)
    stream.refuse_capture(f"waiting for {what}")
    with stream.device.activated():
        host = to_host(x, out=pinned_empty(x.shape, x.dtype), stream=stream)
        event = stream.event()

    def wait() -> Any:
        with stream.device.activated():
            driver.synchronize_event(event.handle)
        return host.item()

    return wait


def _count(mask: Any, stream: Any) -> int:
    return int(
        awaited(count_nonzero(mask, stream=stream), "the number of items that a mask selects")
    )


def _as_array(index: Any) -> Any:
    """An index on the device as it is, and any other as a NumPy array."""
    if is_on_device(index):
        return index
    array = as_host_array(plain(index))
    return array if array.size or isinstance(index, np.ndarray) else array.astype(np.int64)


def _dtype_of(index: Any) -> DType:
    return index.dtype if isinstance(index, np.ndarray) else form_of(index).dtype


def _upload(host: Any, like: Any, stream: Any) -> Any:
    """To the device and the stream of ``like``."""
    target: Any = run(plan_like, (host.shape, host.dtype.newbyteorder("=")), (like,), None, stream)
    return to_device(host, out=target, stream=stream)


def _prepared(
    x: Any, gather: Gather, indices: Sequence[Any], stream: Any
) -> tuple[list[Any], bool]:
    """The indices on the device, and whether some have yet to be checked."""
    shape, found = form_of(x).shape, []
    for axis, index in zip(gather.axes, indices, strict=True):
        if _dtype_of(index).kind not in "iu":
            raise IndexError(f"indices must be integers, not {_dtype_of(index)}; use astype first")
        if isinstance(index, np.ndarray):
            for extreme in (int(index.min()), int(index.max())) if index.size else ():
                if not -shape[axis] <= extreme < shape[axis]:
                    raise _out_of_bounds(f"index {extreme}", axis, shape)
            index = _upload(index, x, stream)
        found.append(index)
    return found, not all(isinstance(index, np.ndarray) for index in indices)


def _out_of_bounds(what: str, axis: int, shape: Ints) -> IndexError:
    return IndexError(f"{what} is out of bounds for axis {axis} with size {shape[axis]}")


def _verdict(flag: Any, x: Any, gather: Gather) -> Callable[[], None]:
    """What waits for the flag, and raises if it is set."""
    wait, shape = _requested(flag, "the check that indices are in range"), form_of(x).shape

    def verdict() -> None:
        if number := wait():
            raise _out_of_bounds("an index", gather.axes[number - 1], shape)

    return verdict


def _check(x: Any, gather: Gather, indices: Sequence[Any], stream: Any) -> Callable[[], None]:
    flag: Any = run(gathers.plan_flag, None, (x,), None, stream)
    shape = form_of(x).shape
    run(gathers.plan_check, tuple(shape[axis] for axis in gather.axes), indices, flag, stream)
    return _verdict(flag, x, gather)


def _gather(
    x: Any, gather: Gather, given: Sequence[Any], out: Any, stream: Any, is_safe: bool = False
) -> Any:
    indices, is_unchecked = _prepared(x, gather, given, stream)
    if is_safe or not is_unchecked:
        return run(gathers.plan_gather, gather, (x, *indices), out, stream)
    others = [n for axis, n in enumerate(form_of(x).shape) if axis not in gather.axes]
    if out is None and all(others) and (gather.place is None or math.prod(others) < _LONG_ROW):
        flag: Any = run(gathers.plan_flag, None, (x,), None, stream)
        result: Any = run(gathers.plan_gather, gather, (x, *indices, flag), None, stream)
        _verdict(flag, x, gather)()
        return result
    verdict = _check(x, gather, indices, stream)
    if out is not None:
        verdict()
    result = run(gathers.plan_gather, gather, (x, *indices), out, stream)
    verdict()
    return result


class _Key(NamedTuple):
    """An advanced index: the view that its basic part makes, and the gather on that."""

    view: Any
    gather: Gather
    indices: list[Any]
    is_of_masks: bool  # Then the indices are in range, and no two name the same item.


def _items(key: Any) -> list[Any]:
    found = []
    for item in key if isinstance(key, tuple) else (key,):
        if not (item is None or item is Ellipsis or isinstance(item, slice)):
            is_integer = isinstance(item, int | np.integer) and not isinstance(item, bool)
            item = operator.index(item) if is_integer else _as_array(item)
            if not is_integer and _dtype_of(item).kind not in "biu":
                raise IndexError(
                    "only integers, slices, Ellipsis, None and arrays of integers or bools are "
                    f"valid indices, not {_dtype_of(item)}"
                )
        found.append(item)
    return found


def _is_mask(item: Any) -> bool:
    return hasattr(item, "shape") and _dtype_of(item).kind == "b"


def _check_mask(mask: Any, shape: Ints, axis: int) -> None:
    if tuple(mask.shape) != shape[axis : axis + len(mask.shape)]:
        raise IndexError(
            f"a mask of shape {tuple(mask.shape)} does not match shape {shape} from axis {axis} on"
        )


def _parsed(x: Any, items: list[Any], stream: Any) -> _Key:
    shape = form_of(x).shape
    spans = [len(i.shape) if _is_mask(i) else int(i is not None and i is not ...) for i in items]
    if sum(spans) > len(shape):
        raise IndexError(f"too many indices: the array has {len(shape)} axes, not {sum(spans)}")
    basic: list[Any] = []
    axes: list[int] = []
    indices, places, axis, made = [], [], 0, 0  # ``made`` counts the view's axes.
    for position, (item, span) in enumerate(zip(items, spans, strict=True)):
        if item is Ellipsis:
            span = len(shape) - sum(spans)
        if item is None or item is Ellipsis or isinstance(item, slice):
            basic.append(item)
            made += 1 if item is None else span
        elif type(item) is int:  # It counts as advanced for where the result's axes go.
            basic.append(item)
            places.append((position, made))
        else:
            places.append((position, made))
            parts = [item]
            if _is_mask(item):
                _check_mask(item, shape, axis)
                mask = item if span else item[None]
                parts = [
                    *(
                        mask.nonzero()
                        if isinstance(mask, np.ndarray)
                        else nonzero(mask, stream=stream)
                    )
                ]
            basic += [slice(None)] * span or [None]
            axes += range(made, made := made + len(parts))
            indices += parts
        axis += span
    are_together = places[-1][0] - places[0][0] == len(places) - 1
    arrays = [item for item in items if hasattr(item, "shape")]
    gather = Gather(tuple(axes), places[0][1] if are_together else 0)
    view = view_of(x, views.indexed, views.hashable_key(tuple(basic)))
    return _Key(view, gather, indices, len(arrays) == 1 and _is_mask(arrays[0]))


def _lone_mask(x: Any, items: list[Any]) -> Any:
    if len(items) != 1 or not _is_mask(items[0]) or isinstance(items[0], np.ndarray):
        return None
    _check_mask(items[0], form_of(x).shape, 0)
    return items[0]


def _getitem(x: Any, key: Any, stream: Any = None) -> Any:
    """``x[key]``, for a key that is not basic."""
    items = _items(key)
    if (mask := _lone_mask(x, items)) is not None and len(mask.shape) == x.ndim:
        return run(gathers.plan_select, _count(mask, stream), (x, mask), None, stream)
    parsed = _parsed(x, items, stream)
    return _gather(*parsed[:3], None, stream, is_safe=parsed.is_of_masks)


def _on_device(value: Any, x: Any, stream: Any) -> Any:
    """A host value is converted as NumPy would for an assignment to ``x``."""
    if is_on_device(value):
        return value
    if is_number(value):
        return fill(run(plan_like, ((), x.dtype), (x,), None, stream), value, stream=stream)
    host = as_host_array(value) if isinstance(value, np.ndarray) else np.array(value, x.dtype)
    return _upload(host, x, stream)


def _assign(x: Any, value: Any, stream: Any = None) -> None:
    """``x[...] = value``."""
    if is_number(value) or np.isscalar(value):
        fill(x, value, stream=stream)
    else:
        copy(_on_device(value, x, stream), out=x, stream=stream)


def _setitem(x: Any, key: Any, value: Any, stream: Any = None) -> None:
    """``x[key] = value``, for a key that is not basic."""
    items, value = _items(key), _on_device(value, x, stream)
    mask, given = _lone_mask(x, items), form_of(value)
    if mask is not None and len(given.shape) <= (rest := x.ndim - len(mask.shape)):
        if given.dtype != x.dtype:  # Every selected row gets the same, so nothing need be counted.
            value = run(plan_copy, (x.dtype.name, "K"), (value,), None, stream)
        given.broadcast_to(x.shape[x.ndim - rest :])
        spread = view_of(adopt(mask) if rest else mask, views.indexed, (..., *[None] * rest))
        where(spread, value, x, out=x, stream=stream)
        return
    view, gather, given_indices, is_of_masks = _parsed(x, items, stream)
    indices, is_unchecked = _prepared(view, gather, given_indices, stream)
    if is_unchecked and not is_of_masks:
        _check(view, gather, indices, stream)()
    run(gathers.plan_scatter, (gather, is_of_masks), (value, *indices), view, stream)
