"""``x[key]`` and ``x[key] = value``, where the key has arrays or masks, by NumPy's rules."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from numbagpu.arrays.transfer.upload import as_host_array
from numbagpu.arrays.viewing import form_of, view_of
from numbagpu.core import views
from numbagpu.core.layout import Ints
from numbagpu.ops import gathers, selections
from numbagpu.ops.copies import copy, fill, plan_copy, plan_like
from numbagpu.ops.functions import is_number
from numbagpu.ops.gathers import Gather
from numbagpu.ops.namespace.indexing import (
    as_index,
    check_range,
    count_selected,
    gathered,
    index_dtype,
    nonzero,
    prepared,
    upload_beside,
)
from numbagpu.ops.namespace.ufuncs import where
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.foreign import adopt, is_on_device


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
            item = operator.index(item) if is_integer else as_index(item)
            if not is_integer and index_dtype(item).kind not in "biu":
                raise IndexError(
                    "only integers, slices, Ellipsis, None and arrays of integers or bools are "
                    f"valid indices, not {index_dtype(item)}"
                )
        found.append(item)
    return found


def _is_mask(item: Any) -> bool:
    return hasattr(item, "shape") and index_dtype(item).kind == "b"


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
        return run(selections.plan_select, count_selected(mask, stream), (x, mask), None, stream)
    parsed = _parsed(x, items, stream)
    return gathered(*parsed[:3], None, stream, is_safe=parsed.is_of_masks)


def _on_device(value: Any, x: Any, stream: Any) -> Any:
    """A host value is converted as NumPy would for an assignment to ``x``."""
    if is_on_device(value):
        return value
    if is_number(value):
        return fill(run(plan_like, ((), x.dtype), (x,), None, stream), value, stream=stream)
    host = as_host_array(value) if isinstance(value, np.ndarray) else np.array(value, x.dtype)
    return upload_beside(host, x, stream)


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
    indices, is_unchecked = prepared(view, gather, given_indices, stream)
    if is_unchecked and not is_of_masks:
        check_range(view, gather, indices, stream)()
    run(gathers.plan_scatter, (gather, is_of_masks), (value, *indices), view, stream)
