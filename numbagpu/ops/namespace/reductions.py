"""The reductions and the cumulative functions. ``ops/statistics.py`` has what each computes."""

from __future__ import annotations

import functools
import operator
from typing import Any

from numbagpu.arrays import Out
from numbagpu.core.layout import as_ints, dtype_name
from numbagpu.ops.namespace._sections import CANNOT_CAST, NEW, documented
from numbagpu.ops.statistics import Reduction, plan_cumulative, plan_reduction
from numbagpu.runtime.dispatch.call import run

__all__ = [
    "all", "any", "argmax", "argmin", "count_nonzero", "cumulative_prod", "cumulative_sum", "max",
    "mean", "min", "prod", "std", "sum", "var",
]  # fmt: skip

_documented = functools.partial(
    documented,
    NEW,
    CANNOT_CAST,
    "ValueError: If an axis is out of range, or `out` has another shape.",
    axis="int or tuple of int, optional: The axes to reduce, by default all.",
    dtype="dtype_like, optional: That of the result, to which the items are cast first.",
    correction="float, default 0: The sum of squares is divided by the number of items less this. "
    "NumPy calls it ``ddof``.",
    keepdims="bool, default False: Whether the reduced axes stay, with a length of one.",
    include_initial="bool, default False: Whether the result begins with the value for no items, "
    "and so is one longer.",
)
_ONE_AXIS = "int, optional: By default the index is into the flattened array."
_SCANNED_AXIS = "int, optional: It may be left out if the array has only one."


def _reduce(
    name: str,
    x: Any,
    axis: Any,
    keepdims: bool,
    out: Out | None,
    stream: Any,
    dtype: Any = None,
    correction: float = 0,
) -> Out:
    if axis is not None:
        axis = (axis,) if type(axis) is int else as_ints(axis)
    if dtype is not None:
        dtype = dtype_name(dtype)
    reduction = tuple.__new__(Reduction, (name, axis, bool(keepdims), dtype, correction))
    return run(plan_reduction, reduction, (x,), out, stream)


@_documented()
def all(
    x: Any,
    /,
    axis: Any = None,
    *,
    keepdims: bool = False,
    out: Out | None = None,
    stream: Any = None,
) -> Out:
    """Whether every item is true, or not zero.

    Examples
    --------
    >>> print(ng.all(ng.asarray([[1, 0], [1, 1]]), axis=1))
    [False  True]
    """
    return _reduce("all", x, axis, keepdims, out, stream)


@_documented()
def any(
    x: Any,
    /,
    axis: Any = None,
    *,
    keepdims: bool = False,
    out: Out | None = None,
    stream: Any = None,
) -> Out:
    """Whether some item is true, or not zero.

    Examples
    --------
    >>> print(ng.any(ng.asarray([[0, 0], [0, 1]]), axis=1))
    [False  True]
    """
    return _reduce("any", x, axis, keepdims, out, stream)


@_documented(axis=_ONE_AXIS)
def argmax(
    x: Any,
    /,
    axis: int | None = None,
    *,
    keepdims: bool = False,
    out: Out | None = None,
    stream: Any = None,
) -> Out:
    """The index of the largest item, as an int64.

    It is the first of several that are equal, and NaN counts as the largest. No items are a
    `ValueError`.

    Examples
    --------
    >>> print(ng.argmax(ng.asarray([3, 9, 9])))
    1
    """
    return _reduce(
        "argmax", x, None if axis is None else operator.index(axis), keepdims, out, stream
    )


@_documented(axis=_ONE_AXIS)
def argmin(
    x: Any,
    /,
    axis: int | None = None,
    *,
    keepdims: bool = False,
    out: Out | None = None,
    stream: Any = None,
) -> Out:
    """The index of the smallest item, as an int64.

    It is the first of several that are equal, and NaN counts as the smallest. No items are a
    `ValueError`.

    Examples
    --------
    >>> print(ng.argmin(ng.asarray([3, 1, 1])))
    1
    """
    return _reduce(
        "argmin", x, None if axis is None else operator.index(axis), keepdims, out, stream
    )


@_documented()
def count_nonzero(
    x: Any,
    /,
    axis: Any = None,
    *,
    keepdims: bool = False,
    out: Out | None = None,
    stream: Any = None,
) -> Out:
    """The number of items that are true, or not zero, as an int64.

    Examples
    --------
    >>> print(ng.count_nonzero(ng.asarray([3, 0, 1])))
    2
    """
    return _reduce("count_nonzero", x, axis, keepdims, out, stream)


@_documented()
def max(
    x: Any,
    /,
    axis: Any = None,
    *,
    keepdims: bool = False,
    out: Out | None = None,
    stream: Any = None,
) -> Out:
    """The largest item, or NaN if there is one.

    No items are a `ValueError`.

    Examples
    --------
    >>> print(ng.max(ng.asarray([[1, 8], [5, 2]]), axis=0))
    [5 8]
    """
    return _reduce("max", x, axis, keepdims, out, stream)


@_documented()
def mean(
    x: Any,
    /,
    axis: Any = None,
    *,
    dtype: Any = None,
    keepdims: bool = False,
    out: Out | None = None,
    stream: Any = None,
) -> Out:
    """The arithmetic mean, which for integers is a float64.

    Examples
    --------
    >>> print(ng.mean(ng.asarray([1, 2])))
    1.5
    """
    return _reduce("mean", x, axis, keepdims, out, stream, dtype)


@_documented()
def min(
    x: Any,
    /,
    axis: Any = None,
    *,
    keepdims: bool = False,
    out: Out | None = None,
    stream: Any = None,
) -> Out:
    """The smallest item, or NaN if there is one.

    No items are a `ValueError`.

    Examples
    --------
    >>> print(ng.min(ng.asarray([[1, 8], [5, 2]]), axis=0))
    [1 2]
    """
    return _reduce("min", x, axis, keepdims, out, stream)


@_documented()
def prod(
    x: Any,
    /,
    axis: Any = None,
    *,
    dtype: Any = None,
    keepdims: bool = False,
    out: Out | None = None,
    stream: Any = None,
) -> Out:
    """The product of the items. Integers widen to 64 bits.

    Examples
    --------
    >>> print(ng.prod(ng.asarray([2, 3, 4])))
    24
    """
    return _reduce("prod", x, axis, keepdims, out, stream, dtype)


@_documented()
def std(
    x: Any,
    /,
    axis: Any = None,
    *,
    dtype: Any = None,
    correction: float = 0,
    keepdims: bool = False,
    out: Out | None = None,
    stream: Any = None,
) -> Out:
    """The standard deviation, which for integers is a float64.

    Examples
    --------
    >>> print(ng.std(ng.asarray([1, 5])))
    2.0
    """
    return _reduce("std", x, axis, keepdims, out, stream, dtype, float(correction))


@_documented()
def sum(
    x: Any,
    /,
    axis: Any = None,
    *,
    dtype: Any = None,
    keepdims: bool = False,
    out: Out | None = None,
    stream: Any = None,
) -> Out:
    """The sum of the items. Integers widen to 64 bits.

    Floats are added in a tree, and halves in float32. The same call always gives the same bits.

    Examples
    --------
    >>> print(ng.sum(ng.asarray([200, 100], dtype="uint8")))
    300
    """
    return _reduce("sum", x, axis, keepdims, out, stream, dtype)


@_documented()
def var(
    x: Any,
    /,
    axis: Any = None,
    *,
    dtype: Any = None,
    correction: float = 0,
    keepdims: bool = False,
    out: Out | None = None,
    stream: Any = None,
) -> Out:
    """The variance, which for integers is a float64.

    It takes one pass, which is not harmed by a mean that is far from zero.

    Examples
    --------
    >>> print(ng.var(ng.asarray([1, 5]), correction=1))
    8.0
    """
    return _reduce("var", x, axis, keepdims, out, stream, dtype, float(correction))


@_documented(axis=_SCANNED_AXIS)
def cumulative_prod(
    x: Any,
    /,
    axis: int | None = None,
    *,
    dtype: Any = None,
    include_initial: bool = False,
    out: Out | None = None,
    stream: Any = None,
) -> Out:
    """The running product along an axis. Integers widen to 64 bits.

    Examples
    --------
    >>> print(ng.cumulative_prod(ng.asarray([2, 3, 4])))
    [ 2  6 24]
    """
    return run(plan_cumulative, _scan("prod", axis, dtype, include_initial), (x,), out, stream)


@_documented(axis=_SCANNED_AXIS)
def cumulative_sum(
    x: Any,
    /,
    axis: int | None = None,
    *,
    dtype: Any = None,
    include_initial: bool = False,
    out: Out | None = None,
    stream: Any = None,
) -> Out:
    """The running sum along an axis. Integers widen to 64 bits.

    Examples
    --------
    >>> print(ng.cumulative_sum(ng.asarray([2, 3, 4])))
    [2 5 9]
    """
    return run(plan_cumulative, _scan("sum", axis, dtype, include_initial), (x,), out, stream)


def _scan(name: str, axis: Any, dtype: Any, include_initial: bool) -> tuple[Any, ...]:
    axis = None if axis is None else operator.index(axis)
    return name, axis, None if dtype is None else dtype_name(dtype), bool(include_initial)
