"""The functions that make arrays. ``empty``, ``zeros`` and ``asarray`` live in lower layers."""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from numbagpu.arrays import Array, Out
from numbagpu.arrays.creation import asarray, empty, is_on
from numbagpu.arrays.placement import stream_on
from numbagpu.arrays.viewing import dtype_of, form_of
from numbagpu.core.layout import DType, as_dtype, as_shape, real_dtype
from numbagpu.core.promotion import is_inexact, promoted
from numbagpu.ops import functions, ramps
from numbagpu.ops.copies import copy as copy_array
from numbagpu.ops.copies import plan_empty_like, plan_full
from numbagpu.ops.engine.expressions import Node
from numbagpu.ops.namespace._sections import NEW, documented
from numbagpu.ops.namespace.viewing import broadcast_arrays, reshape
from numbagpu.ops.scalars import as_scalar
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.foreign import is_on_device
from numbagpu.runtime.dispatch.frameworks import framework_of, refuse_gradient

__all__ = [
    "arange", "empty_like", "eye", "from_dlpack", "full", "full_like", "linspace", "meshgrid",
    "ones", "ones_like", "tril", "triu", "zeros_like",
]  # fmt: skip

_MADE = "Array: A new, contiguous array."
_LIKE = "CUDA array: A new array with the shape of `x`, and the order of its axes."
_DTYPE = "dtype_like, default float64: That of the result."
_DTYPE_OF_X = "dtype_like, optional: That of the result, by default that of `x`."
_FILL_VALUE = "scalar or CUDA array: The value of every item. An array is broadcast."
_OVERFLOW = "OverflowError: If `fill_value` is a Python integer that the dtype cannot hold."
_DIAGONAL = "int, default 0: The diagonal. Those above the main one are positive."


def _number(value: Any, name: str) -> Any:
    """A 0-d array on the device is awaited, since the host needs its value."""
    if is_on_device(value) and not form_of(value).shape:
        refuse_gradient(value, f"taking {name} to the host")
        return dtype_of(value).type(asarray(value).item())
    return as_scalar(value, name)


@documented(
    _MADE,
    "TypeError: If a bound or the step is not a real number.",
    "ValueError: If the length is not finite.",
    "ZeroDivisionError: If `step` is zero.",
    start="int or float: The first item. With no `stop`, it is the stop, and the start is 0.",
    stop="int or float, optional: The end, which is left out.",
    step="int or float, default 1: The difference between neighbours.",
    dtype="dtype_like, optional: By default int64 for integers, and otherwise float64.",
)
def arange(
    start: Any,
    /,
    stop: Any = None,
    step: Any = 1,
    dtype: Any = None,
    *,
    device: Any = None,
    stream: Any = None,
) -> Array:
    """Evenly spaced values in a half-open interval, as `numpy.arange`.

    Examples
    --------
    >>> print(ng.arange(3), ng.arange(1, 0, -0.25))
    [0 1 2] [1.   0.75 0.5  0.25]
    """
    given = (0, start) if stop is None else (start, stop)
    numbers = [_number(x, "a bound or a step") for x in (*given, 1 if step is None else step)]
    if any(isinstance(x, complex | np.complexfloating) for x in numbers):
        raise TypeError("arange needs real numbers; linspace takes complex ones")
    if dtype is None:
        dtype = np.result_type(np.int64, *map(np.asarray, numbers))
    dtype = as_dtype(dtype)
    start, stop, step = (int(x) if isinstance(x, np.integer | np.bool) else x for x in numbers)
    count = _length(start, stop, step)
    if dtype.kind == "b" and count > 2:
        raise TypeError(f"a range of bools has at most 2 items, not {count}; use an integer dtype")
    # As in NumPy, the step is the difference of the first two items, once those are rounded.
    work = real_dtype(promoted([dtype, np.dtype("float32" if is_inexact(dtype) else "int8")]))
    with np.errstate(all="ignore"):
        ends = np.array([start, start + step][:count] or [0], real_dtype(dtype)).astype(work)
        scalars = ends[0], (ends[-1:] - ends[:1])[0]
    return run(
        ramps.plan_arange, (count, dtype, work), (), None, stream_on(device, stream), scalars
    )


def _length(start: Any, stop: Any, step: Any) -> int:
    if not step:
        raise ZeroDivisionError("the step of a range cannot be zero")
    if all(isinstance(x, int) for x in (start, stop, step)):
        return max(-int((start - stop) // step), 0)
    if not math.isfinite(steps := (stop - start) / step):
        raise ValueError(f"the range from {start} to {stop} by {step} has no finite length")
    if not steps and stop != start:  # The quotient has underflowed.
        return int(math.copysign(1, steps) > 0)
    return max(math.ceil(steps), 0)


@documented(
    _MADE,
    "ValueError: If `num` is negative.",
    start="scalar: The first item.",
    stop="scalar: The end of the interval.",
    num="int, default 50: The number of items.",
    endpoint="bool, default True: Whether `stop` is the last item, or the one after it.",
    dtype="dtype_like, optional: For Python numbers, by default float64 or complex128. Integers "
    "are rounded down.",
)
def linspace(
    start: Any,
    stop: Any,
    /,
    num: int = 50,
    endpoint: bool = True,
    *,
    dtype: Any = None,
    device: Any = None,
    stream: Any = None,
) -> Array:
    """So many evenly spaced values in an interval, as `numpy.linspace`.

    Examples
    --------
    >>> print(ng.linspace(0, 1, 3))
    [0.  0.5 1. ]
    """
    if (count := operator.index(num)) < 0:
        raise ValueError(f"num must be at least 0, not {count}")
    bounds = _number(start, "start"), _number(stop, "stop")
    work = as_dtype(np.result_type(*bounds, 1.0))
    gaps = max(count - bool(endpoint), 1)
    with np.errstate(all="ignore"):
        first, last = map(work.type, bounds)
        step = (last - first) / gaps
        # A step that has underflowed is divided out later.
        scalars = (first, step, 1, last) if step else (first, last - first, gaps, last)
    has_last = bool(endpoint) and count > 1
    parameters = count, has_last, work if dtype is None else as_dtype(dtype), work
    return run(ramps.plan_linspace, parameters, (), None, stream_on(device, stream), scalars)


@documented(
    _MADE,
    "ValueError: If an extent is negative.",
    n_rows="int: The number of rows.",
    n_cols="int, optional: The number of columns, by default that of the rows.",
    k=_DIAGONAL,
    dtype=_DTYPE,
)
def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    k: int = 0,
    dtype: Any = None,
    *,
    device: Any = None,
    stream: Any = None,
) -> Array:
    """A matrix with ones on one diagonal and zeros elsewhere, as `numpy.eye`.

    Examples
    --------
    >>> print(ng.eye(2, 3, k=1, dtype=ng.int8))
    [[0 1 0]
     [0 0 1]]
    """
    parameters = as_shape((n_rows, n_rows if n_cols is None else n_cols)), as_dtype(dtype)
    return run(ramps.plan_eye, parameters, (), None, stream_on(device, stream), operator.index(k))


@documented(
    _MADE,
    _OVERFLOW,
    fill_value=_FILL_VALUE,
    dtype="dtype_like, optional: By default the one that NumPy gives `fill_value`.",
)
def full(
    shape: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str = "C",
    *,
    device: Any = None,
    stream: Any = None,
) -> Array:
    """An array with one value in every item, as `numpy.full`.

    Examples
    --------
    >>> print(ng.full(3, 7))
    [7 7 7]
    """
    if is_on_device(fill_value):
        refuse_gradient(fill_value, "full")
        source = asarray(fill_value, device=device, stream=stream)
        dtype = source.dtype if dtype is None else dtype
        target = empty(shape, dtype, order, device=source.device, stream=stream)
        return copy_array(source, out=target, stream=stream)
    value = as_scalar(fill_value, "fill_value")
    if dtype is None:
        dtype = fill_value.dtype if isinstance(fill_value, np.generic) else np.asarray(value).dtype
    parameters = as_shape(shape), as_dtype(dtype), order
    return run(plan_full, parameters, (), None, stream_on(device, stream), value)


@documented(_MADE, dtype=_DTYPE)
def ones(
    shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None, stream: Any = None
) -> Array:
    """An array of ones, as `numpy.ones`.

    Examples
    --------
    >>> print(ng.ones(2))
    [1. 1.]
    """
    return full(shape, 1, as_dtype(dtype), order, device=device, stream=stream)


def _model(x: Any) -> Any:
    """No item of it is read, so no gradient is cut."""
    return x.detach() if framework_of(x) and getattr(x, "requires_grad", False) else x


@documented(_LIKE, dtype=_DTYPE_OF_X)
def empty_like(x: Any, /, dtype: Any = None, *, device: Any = None, stream: Any = None) -> Array:
    """An uninitialised array with the shape of another, as `numpy.empty_like`.

    Examples
    --------
    >>> ng.empty_like(ng.zeros((2, 3)), ng.int8).strides
    (3, 1)
    """
    dtype = dtype_of(x) if dtype is None else as_dtype(dtype)
    if not is_on(x, device):
        return empty(form_of(x).shape, dtype, device=device, stream=stream)
    return run(plan_empty_like, dtype, (_model(x),), None, stream)


class _Filled(NamedTuple):
    """The elementwise function that gives its second operand, so that it fuses as any other."""

    dtype: DType

    def typed(self, operands: Any, scalars: functions.Scalars) -> Node:
        return scalars.node(operands[1], self.dtype)


@documented(_LIKE, _OVERFLOW, fill_value=_FILL_VALUE, dtype=_DTYPE_OF_X)
def full_like(
    x: Any, /, fill_value: Any, dtype: Any = None, *, device: Any = None, stream: Any = None
) -> Array:
    """An array of one value with the shape of another, as `numpy.full_like`.

    Examples
    --------
    >>> print(ng.full_like(ng.arange(2), 5))
    [5 5]
    """
    dtype = dtype_of(x) if dtype is None else as_dtype(dtype)
    if not is_on(x, device):
        return full(form_of(x).shape, fill_value, dtype, device=device, stream=stream)
    if is_on_device(fill_value):
        return copy_array(fill_value, out=empty_like(x, dtype, stream=stream), stream=stream)
    if not functions.is_number(fill_value):
        raise TypeError(f"fill_value must be one number, not a {type(fill_value).__name__}")
    result: Array = functions.call(_Filled(dtype), (_model(x), fill_value), None, stream)
    return result


@documented(_LIKE, dtype=_DTYPE_OF_X)
def ones_like(x: Any, /, dtype: Any = None, *, device: Any = None, stream: Any = None) -> Array:
    """An array of ones with the shape of another, as `numpy.ones_like`.

    Examples
    --------
    >>> print(ng.ones_like(ng.arange(2)))
    [1 1]
    """
    return full_like(x, 1, dtype, device=device, stream=stream)


@documented(_LIKE, dtype=_DTYPE_OF_X)
def zeros_like(x: Any, /, dtype: Any = None, *, device: Any = None, stream: Any = None) -> Array:
    """An array of zeros with the shape of another, as `numpy.zeros_like`.

    Examples
    --------
    >>> print(ng.zeros_like(ng.arange(2)))
    [0 0]
    """
    return full_like(x, 0, dtype, device=device, stream=stream)


@documented(
    "list of CUDA array: One for each of `arrays`, with its dtype.",
    'ValueError: If `indexing` is neither "xy" nor "ij".',
    arrays="CUDA array: The coordinates along each axis.",
    indexing='{"xy", "ij"}, default "xy": With "xy" the first two axes are swapped.',
    copy="bool, default True: With False the results are views, which are cheaper but read-only.",
    sparse="bool, default False: Whether each result has a length of one on all the other axes.",
)
def meshgrid(
    *arrays: Any, indexing: str = "xy", copy: bool = True, sparse: bool = False, stream: Any = None
) -> list[Array]:
    """The coordinates of every point of a grid, as `numpy.meshgrid`.

    Examples
    --------
    >>> x, y = ng.meshgrid(ng.arange(3), ng.arange(2))
    >>> x.tolist(), y.tolist()
    ([[0, 1, 2], [0, 1, 2]], [[0, 0, 0], [1, 1, 1]])
    """
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing must be 'xy' or 'ij', not {indexing!r}")
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    grids = [
        reshape(x, [-1 if k == axis else 1 for k in range(len(axes))], stream=stream)
        for x, axis in zip(arrays, axes, strict=True)
    ]
    grids = grids if sparse else broadcast_arrays(*grids)
    return [copy_array(x, stream=stream) for x in grids] if copy else grids


_triangle = documented(
    NEW,
    "ValueError: If `x` is 0-d, or `out` has another shape.",
    x="CUDA array: Its last two axes are matrices. One with a single axis is repeated as the rows.",
    k=_DIAGONAL,
)


@_triangle
def tril(x: Any, /, k: int = 0, *, out: Out | None = None, stream: Any = None) -> Out:
    """A copy with zeros above a diagonal, as `numpy.tril`.

    Examples
    --------
    >>> ng.tril(ng.asarray([[1, 2], [3, 4]])).tolist()
    [[1, 0], [3, 4]]
    """
    return run(ramps.plan_triangle, "less_equal", (x,), out, stream, operator.index(k))


@_triangle
def triu(x: Any, /, k: int = 0, *, out: Out | None = None, stream: Any = None) -> Out:
    """A copy with zeros below a diagonal, as `numpy.triu`.

    Examples
    --------
    >>> ng.triu(ng.asarray([[1, 2], [3, 4]])).tolist()
    [[1, 2], [0, 4]]
    """
    return run(ramps.plan_triangle, "greater_equal", (x,), out, stream, operator.index(k))


@documented(
    "Array: A view of `x` if that is on the device, and otherwise an uploaded copy.",
    "AttributeError: If `x` does not support DLPack.",
    "ValueError: If a copy is needed and `copy` is False.",
    x="array: Any library's array that has ``__dlpack__``.",
    copy="bool, optional: True always copies, and False never does.",
    stream="stream, optional: Where a copy is queued.",
)
def from_dlpack(
    x: Any, /, *, device: Any = None, copy: bool | None = None, stream: Any = None
) -> Array:
    """An `Array` from another library's array, through DLPack.

    Examples
    --------
    >>> print(ng.from_dlpack(np.arange(3)))
    [0 1 2]
    """
    if not hasattr(type(x), "__dlpack__") and not is_on_device(x):
        raise AttributeError(f"a {type(x).__name__} has no __dlpack__; use numbagpu.asarray")
    source = x if is_on_device(x) or isinstance(x, np.ndarray) else np.from_dlpack(x)
    return asarray(source, device=device, copy=copy, stream=stream)
