"""``zeros``, ``fill``, ``scale`` and ``copy``, and the conversions behind ``Array``'s methods."""

from __future__ import annotations

from typing import Any

import numpy as np

from numbagpu.arrays import Array, Out
from numbagpu.arrays.creation import plan_empty
from numbagpu.arrays.placement import stream_on
from numbagpu.core.layout import DType, Ints, View, as_dtype, as_shape, dtype_name
from numbagpu.ops.scalars import as_scalar, encoder
from numbagpu.ops.steps import CALLS_SCALAR, add_copy, add_fill, add_multiply
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.launcher import SCALAR_BYTES
from numbagpu.runtime.dispatch.programs import Builder

__all__ = ["copy", "fill", "scale", "zeros"]


def zeros(
    shape: Any, dtype: Any = np.float64, order: str = "C", *, device: Any = None, stream: Any = None
) -> Array:
    """An array of zeros from the memory pool.

    Parameters
    ----------
    shape : int or tuple of int
        The extent of each axis.
    dtype : dtype_like, default float64
        Bool, an integer, float or complex type of NumPy, or bfloat16.
    order : {"C", "F"}, default "C"
        Whether the last axis or the first is contiguous.
    device : device, optional
        Where the array is to be, as `Array.device`, 0 or "cuda:0". By default it is on the current
        device.
    stream : stream, optional
        Where the filling is queued. It also chooses the device. The call does not wait.

    Returns
    -------
    Array
        A contiguous array.

    Raises
    ------
    TypeError
        If the dtype is not supported.
    ValueError
        If an extent is negative, or `order` is neither "C" nor "F".
    OutOfMemoryError
        If the memory cannot be had, even after the caches are released.

    Examples
    --------
    >>> ng.to_host(ng.zeros((1, 3), "int32"))
    array([[0, 0, 0]], dtype=int32)
    """
    parameters = as_shape(shape), as_dtype(dtype), order
    return run(_plan_zeros, parameters, (), None, stream_on(device, stream))


def _plan_zeros(builder: Builder, parameters: tuple[Ints, DType, str]) -> None:
    add_fill(builder, plan_empty(builder, parameters))


def plan_full(builder: Builder, parameters: tuple[Ints, DType, str]) -> None:
    """An input, if there is one, only chooses the device, the stream and the library."""
    target = plan_empty(builder, parameters)
    encode, count = encoder(target.dtype), SCALAR_BYTES // target.dtype.itemsize
    builder.encode = lambda value: encode(value) * count
    add_fill(builder, target, CALLS_SCALAR)


def fill(x: Out, value: Any, *, stream: Any = None) -> Out:
    """Sets every item of an array to one value.

    Parameters
    ----------
    x : CUDA array
        A writeable array, at any strides.
    value : scalar
        A host number, which is converted as by `numpy.ndarray.fill`.
    stream : stream, optional
        Where the work is queued, by default on the stream of `x`. The call does not wait.

    Returns
    -------
    CUDA array
        `x` itself.

    Raises
    ------
    OverflowError
        If `value` is a Python integer that the dtype cannot hold.
    TypeError
        If `x` is on the host, or `value` is on the device.
    ValueError
        If `x` is read-only or broadcast, or `value` is not one number.

    Examples
    --------
    >>> x = ng.zeros(4, "int32")
    >>> _ = ng.fill(x[::2], 7)
    >>> ng.to_host(x).tolist()
    [7, 0, 7, 0]
    """
    if x is None:
        raise TypeError("fill needs a CUDA array, not None")
    # NumPy reports text and sequences here as bad values.
    return run(plan_fill, None, (), x, stream, as_scalar(value, "value", ValueError))


def plan_fill(builder: Builder, _: None) -> None:
    assert builder.out is not None
    dtype = builder.out.dtype

    def encode(value: Any) -> bytes:
        items = np.empty(SCALAR_BYTES // dtype.itemsize, dtype)
        items.fill(value)
        return items.tobytes()

    builder.encode = encode
    add_fill(builder, builder.out, CALLS_SCALAR)


def scale(x: Any, alpha: Any, *, out: Out | None = None, stream: Any = None) -> Out:
    """Multiplies an array by a host scalar, as ``numpy.multiply(x, alpha, out=out)`` does.

    Parameters
    ----------
    x : CUDA array
        Of any dtype and strides.
    alpha : scalar
        As in NumPy 2, a Python number keeps the precision of `x`, and a NumPy scalar may raise it.
    out : CUDA array, optional
        Receives the product, which is broadcast to its shape and cast under the rule "same_kind".
        It may overlap `x`.
    stream : stream, optional
        Where the work is queued, by default on the stream of `x`. The call does not wait.

    Returns
    -------
    CUDA array
        `out`, or else a new array with the layout of `x`.

    Raises
    ------
    TypeError
        If `alpha` is not one host number, or the product does not cast to the dtype of `out`.
    ValueError
        If `out` is read-only, or `x` does not broadcast to it.

    Examples
    --------
    >>> ng.to_host(ng.scale(ng.to_device(np.float32([1, 2])), 0.5))
    array([0.5, 1. ], dtype=float32)
    """
    if type(alpha) is not float:
        alpha = as_scalar(alpha, "alpha")
    return run(plan_scale, type(alpha), (x,), out, stream, alpha)


def plan_scale(builder: Builder, scalar_type: type) -> None:
    (x,) = builder.inputs
    work = as_dtype(np.result_type(x.dtype, scalar_type(0)))
    target = builder.out or builder.result(x.shape, work, x.order())
    if not np.can_cast(work, target.dtype, "same_kind"):
        raise TypeError(
            f"the product has dtype {work}, which cannot be cast to out's {target.dtype} under the "
            f"rule 'same_kind'; give an out of dtype {work}, or cast the result with astype"
        )
    builder.encode = encoder(work)
    add_multiply(builder, x.broadcast_to(target.shape), work, target, CALLS_SCALAR)
    if x.shape and x.shape == target.shape:
        builder.allow_resizing(0, (True, True))


def copy(x: Any, *, out: Out | None = None, stream: Any = None) -> Out:
    """Copies an array on the device, as ``out[...] = x`` does.

    Parameters
    ----------
    x : CUDA array
        Of any dtype and strides.
    out : CUDA array, optional
        Receives `x`, which is broadcast to its shape and cast as by `Array.astype`. It may overlap
        `x` in any way.
    stream : stream, optional
        Where the work is queued, by default on the stream of `x`. The call does not wait.

    Returns
    -------
    CUDA array
        `out`, or else a new array in C order.

    Raises
    ------
    TypeError
        If an array is on the host. `to_device` and `to_host` transfer.
    ValueError
        If `out` is read-only, or `x` does not broadcast to it.

    Examples
    --------
    >>> ng.to_host(ng.copy(ng.to_device([1, 2]), out=ng.empty((2, 2)))).tolist()
    [[1.0, 2.0], [1.0, 2.0]]
    """
    return run(plan_copy, (None, "C"), (x,), out, stream)


def _astype(x: Any, dtype: Any, order: str, stream: Any) -> Array:
    """A copy with this dtype, in the order "C", "F" or "K" (that of ``x``)."""
    return run(plan_copy, (dtype_name(dtype), order), (x,), None, stream)


def plan_copy(builder: Builder, parameters: tuple[str | None, str]) -> None:
    (x,), (name, order) = builder.inputs, parameters
    dtype = x.dtype if name is None else np.dtype(name)
    target = builder.out or builder.result(x.shape, dtype, axis_order(x, order))
    builder.warning = cast_warning(x.dtype, target.dtype)
    add_copy(builder, x.broadcast_to(target.shape), target)


def axis_order(x: View, order: str) -> tuple[int, ...]:
    if order not in ("C", "F", "K"):
        raise ValueError(f"order must be 'C', 'F' or 'K', not {order!r}")
    axes = tuple(range(len(x.shape)))
    return x.order() if order == "K" else axes[::-1] if order == "F" else axes


def cast_warning(source: DType, target: DType) -> Warning | None:
    if source.kind == "c" and target.kind not in "cb":
        return np.exceptions.ComplexWarning(
            "Casting complex values to real discards the imaginary part"
        )
    return None


def plan_empty_like(builder: Builder, dtype: DType) -> None:
    (x,) = builder.inputs
    builder.result(x.shape, dtype, x.order())


def plan_like(builder: Builder, parameters: tuple[Ints, DType]) -> None:
    """An empty array on the input's device and stream, and of its library."""
    builder.result(*parameters)
