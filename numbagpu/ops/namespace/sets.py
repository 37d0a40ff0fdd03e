"""The distinct values of an array. Each function sorts it, and waits once, for their number."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from numbagpu.arrays import Array
from numbagpu.arrays.viewing import form_of, view_of
from numbagpu.core import views
from numbagpu.ops import gathers, runs, selections
from numbagpu.ops.namespace._waiting import awaited
from numbagpu.ops.namespace.reductions import count_nonzero
from numbagpu.ops.namespace.sorting import argsort, sort
from numbagpu.runtime.dispatch.call import run

__all__ = [
    "UniqueAllResult", "UniqueCountsResult", "UniqueInverseResult", "unique_all", "unique_counts",
    "unique_inverse", "unique_values",
]  # fmt: skip


class UniqueAllResult(NamedTuple):
    """What `unique_all` returns.

    Attributes
    ----------
    values : CUDA array
        The distinct values.
    indices : CUDA array
        Where each first occurs.
    inverse_indices : CUDA array
        Each item's place among them.
    counts : CUDA array
        How often each occurs.

    Examples
    --------
    >>> ng.to_host(ng.unique_all(ng.asarray([7, 5, 7])).indices)
    array([1, 0])
    """

    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCountsResult(NamedTuple):
    """What `unique_counts` returns.

    Attributes
    ----------
    values : CUDA array
        The distinct values.
    counts : CUDA array
        How often each occurs.

    Examples
    --------
    >>> ng.to_host(ng.unique_counts(ng.asarray([7, 5, 7])).counts)
    array([1, 2])
    """

    values: Array
    counts: Array


class UniqueInverseResult(NamedTuple):
    """What `unique_inverse` returns.

    Attributes
    ----------
    values : CUDA array
        The distinct values.
    inverse_indices : CUDA array
        Each item's place among them.

    Examples
    --------
    >>> ng.to_host(ng.unique_inverse(ng.asarray([7, 5, 7])).inverse_indices)
    array([1, 0, 1])
    """

    values: Array
    inverse_indices: Array


class _Runs:
    """The runs of equal items in the sorted array. Only some results need the items' origins."""

    def __init__(self, x: Any, stream: Any, with_origins: bool) -> None:
        self._shape, self._stream = form_of(x).shape, stream
        if with_origins:
            flat = view_of(x, views.reshaped, (-1,))
            self._origins: Any = argsort(flat, stream=stream)
            self._items = self._run(
                gathers.plan_gather, gathers.Gather((0,), 0), flat, self._origins
            )
        else:
            self._items = sort(x, None, stream=stream)
        self._heads = self._run(runs.plan_heads, None, self._items)
        count: Any = count_nonzero(self._heads, stream=stream)
        self._count = awaited(count, "the number of distinct values")

    def _run(self, planner: Any, parameters: Any, *inputs: Any) -> Any:
        return run(planner, parameters, inputs, None, self._stream)

    def values(self) -> Any:
        return self._run(selections.plan_select, self._count, self._items, self._heads)

    def indices(self) -> Any:
        return self._run(selections.plan_select, self._count, self._origins, self._heads)

    def inverse_indices(self) -> Any:
        numbers = self._run(runs.plan_run_numbers, None, self._heads, self._origins)
        return view_of(numbers, views.reshaped, self._shape)

    def counts(self) -> Any:
        starts = view_of(
            self._run(selections.plan_nonzero, self._count, self._heads), views.indexed, (0,)
        )
        return self._run(runs.plan_run_lengths, math.prod(self._shape), starts)


def unique_values(x: Any, /, *, stream: Any = None) -> Array:
    """The distinct values of an array, in the order of `sort`.

    No NaN equals another. Of 0.0 and -0.0, the one that occurs first stands for both.

    Parameters
    ----------
    x : CUDA array
        Of any dtype, shape and strides.
    stream : stream, optional
        Where the work is queued, by default on the stream of `x`.

    Returns
    -------
    CUDA array
        With one axis.

    Raises
    ------
    CaptureError
        If a graph is being captured, since the call waits for the number of values.

    Examples
    --------
    >>> ng.to_host(ng.unique_values(ng.asarray([30, 10, 30, 20])))
    array([10, 20, 30])
    """
    values: Array = _Runs(x, stream, with_origins=False).values()
    return values


def unique_counts(x: Any, /, *, stream: Any = None) -> UniqueCountsResult:
    """The distinct values of an array and how often each occurs, as a named tuple.

    Parameters
    ----------
    x : CUDA array
        Of any dtype, shape and strides.
    stream : stream, optional
        Where the work is queued, by default on the stream of `x`.

    Returns
    -------
    values : CUDA array
        As from `unique_values`.
    counts : CUDA array
        How often each value occurs, as int64.

    Raises
    ------
    CaptureError
        If a graph is being captured, since the call waits for the number of values.

    Examples
    --------
    >>> found = ng.unique_counts(ng.asarray([30, 10, 30, 20]))
    >>> ng.to_host(found.values), ng.to_host(found.counts)
    (array([10, 20, 30]), array([1, 1, 2]))
    """
    found = _Runs(x, stream, with_origins=False)
    return UniqueCountsResult(found.values(), found.counts())


def unique_inverse(x: Any, /, *, stream: Any = None) -> UniqueInverseResult:
    """The distinct values of an array and which of them each item is, as a named tuple.

    Parameters
    ----------
    x : CUDA array
        Of any dtype, shape and strides.
    stream : stream, optional
        Where the work is queued, by default on the stream of `x`.

    Returns
    -------
    values : CUDA array
        As from `unique_values`.
    inverse_indices : CUDA array
        Each item's place in `values`, as int64 in the shape of `x`.

    Raises
    ------
    CaptureError
        If a graph is being captured, since the call waits for the number of values.

    Examples
    --------
    >>> found = ng.unique_inverse(ng.asarray([30, 10, 30, 20]))
    >>> ng.to_host(found.inverse_indices)
    array([2, 0, 2, 1])
    """
    found = _Runs(x, stream, with_origins=True)
    return UniqueInverseResult(found.values(), found.inverse_indices())


def unique_all(x: Any, /, *, stream: Any = None) -> UniqueAllResult:
    """The distinct values of an array, with where and how often they occur, as a named tuple.

    Parameters
    ----------
    x : CUDA array
        Of any dtype, shape and strides.
    stream : stream, optional
        Where the work is queued, by default on the stream of `x`.

    Returns
    -------
    values : CUDA array
        As from `unique_values`.
    indices : CUDA array
        Where each value first occurs in the flattened array, as int64.
    inverse_indices : CUDA array
        Each item's place in `values`, as int64 in the shape of `x`.
    counts : CUDA array
        How often each value occurs, as int64.

    Raises
    ------
    CaptureError
        If a graph is being captured, since the call waits for the number of values.

    Examples
    --------
    >>> found = ng.unique_all(ng.asarray([30, 10, 30, 20]))
    >>> ng.to_host(found.values), ng.to_host(found.indices)
    (array([10, 20, 30]), array([1, 3, 0]))
    """
    found = _Runs(x, stream, with_origins=True)
    return UniqueAllResult(found.values(), found.indices(), found.inverse_indices(), found.counts())
