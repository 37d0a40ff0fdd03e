"""Sorting, and searching in what is sorted. ``ops/engine/keys.py`` has the order."""

from __future__ import annotations

import operator
from typing import Any, Literal

import numpy as np

from numbagpu.arrays import Out
from numbagpu.arrays.viewing import form_of, rank_of
from numbagpu.core.layout import as_dtype
from numbagpu.ops.copies import fill, plan_like
from numbagpu.ops.functions import is_number
from numbagpu.ops.namespace._sections import CANNOT_CAST, NEW, documented
from numbagpu.ops.namespace.indexing import take
from numbagpu.ops.scalars import as_scalar
from numbagpu.ops.sorting import Sort, plan_search, plan_sort
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.foreign import is_on_device

__all__ = ["argsort", "searchsorted", "sort"]

_BAD_AXIS = "ValueError: If the axis is out of range, or `out` has another shape."
_PARAMETERS = {
    "axis": "int or None, default -1: With None, the flattened array is sorted.",
    "descending": "bool, default False: Whether the largest items come first, after any NaN.",
    "stable": "bool, default True: It has no effect: equal items always keep their order, also "
    "when descending.",
}


def _sort(
    x: Any, axis: int | None, descending: bool, gives_indices: bool, out: Out | None, stream: Any
) -> Out:
    axis = None if axis is None else operator.index(axis)
    return run(plan_sort, Sort(axis, bool(descending), gives_indices), (x,), out, stream)


@documented(NEW, CANNOT_CAST, _BAD_AXIS, **_PARAMETERS)
def sort(
    x: Any,
    /,
    axis: int | None = -1,
    *,
    descending: bool = False,
    stable: bool = True,
    out: Out | None = None,
    stream: Any = None,
) -> Out:
    """A sorted copy, as `numpy.sort`.

    NaN comes after all numbers, and -0.0 equals 0.0. Complex numbers go by their real parts first.

    Examples
    --------
    >>> ng.to_host(ng.sort(ng.asarray([3.0, np.nan, -1.0, 2.0])))
    array([-1.,  2.,  3., nan])
    """
    return _sort(x, axis, descending, False, out, stream)


@documented(
    "CUDA array: `out`, or else a new array of int64.", CANNOT_CAST, _BAD_AXIS, **_PARAMETERS
)
def argsort(
    x: Any,
    /,
    axis: int | None = -1,
    *,
    descending: bool = False,
    stable: bool = True,
    out: Out | None = None,
    stream: Any = None,
) -> Out:
    """The indices that would sort an array, as `numpy.argsort`.

    The order is that of `sort`.

    Examples
    --------
    >>> ng.to_host(ng.argsort(ng.asarray([20, 30, 10, 30]), descending=True))
    array([1, 3, 0, 2])
    """
    return _sort(x, axis, descending, True, out, stream)


def searchsorted(
    x1: Any,
    x2: Any,
    /,
    side: Literal["left", "right"] = "left",
    sorter: Any = None,
    *,
    out: Out | None = None,
    stream: Any = None,
) -> Out:
    """Where values would go in a sorted array to keep it sorted, as `numpy.searchsorted`.

    The call does not wait, except to learn whether a `sorter` on the device is in range.

    Parameters
    ----------
    x1 : CUDA array
        With one axis, and in the ascending order of `sort` unless there is a `sorter`.
    x2 : CUDA array or number
        The values, in any shape. The two are compared in their promoted dtype.
    side : {"left", "right"}, default "left"
        Whether a value goes before the items that equal it, or after them.
    sorter : CUDA array or array_like, optional
        The indices that sort `x1`, as from `argsort`. Negative ones count from the end.
    out : CUDA array, optional
        Receives the result, which is cast under the rule "same_kind". It may overlap the others.
    stream : stream, optional
        Where the work is queued, by default on the stream of `x1`.

    Returns
    -------
    CUDA array
        `out`, or else a new array of int64, in the shape of `x2`.

    Raises
    ------
    ValueError
        If `x1` has not one axis, `sorter` has another shape than `x1`, or `side` is unknown.
    IndexError
        If an item of `sorter` is out of range, or is no integer.
    CaptureError
        If there is a `sorter` while a graph is being captured.

    Examples
    --------
    >>> ng.to_host(ng.searchsorted(ng.asarray([10, 20, 20, 30]), ng.asarray([20, 35]), "right"))
    array([3, 4])
    """
    if side not in ("left", "right"):
        raise ValueError(f"side must be 'left' or 'right', not {side!r}")
    if (rank := rank_of(x1)) != 1:
        raise ValueError(f"x1 must have one axis, not {rank}; search each row by itself")
    if sorter is not None:
        x1 = _in_order(x1, sorter, stream)
    if is_number(x2):
        number = as_scalar(x2, "x2")
        dtype = as_dtype(np.asarray(number).dtype)  # NumPy does not round it to that of ``x1``.
        x2 = fill(run(plan_like, ((), dtype), (x1,), None, stream), number, stream=stream)
    return run(plan_search, side == "right", (x1, x2), out, stream)


def _in_order(x: Any, sorter: Any, stream: Any) -> Any:
    shape = form_of(x).shape
    given = form_of(sorter).shape if is_on_device(sorter) else np.shape(sorter)
    if given != shape:
        raise ValueError(f"sorter has shape {given}, but x1 has shape {shape}; pass argsort(x1)")
    try:
        return take(x, sorter, stream=stream)
    except IndexError as error:
        raise IndexError(f"sorter must hold indices of x1, as from argsort: {error}") from None
