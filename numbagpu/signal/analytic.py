"""The analytic signal, as a complex filter that reads real samples."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import NDArray

from numbagpu.arrays import Out
from numbagpu.core.layout import resized
from numbagpu.fft.convolution.filtering import add_filter
from numbagpu.fft.host_tables import add_table
from numbagpu.fft.operands import cropped, declare_result, with_last
from numbagpu.fft.rules import complex_dtype
from numbagpu.fft.scipy_rules import floating
from numbagpu.ops.steps import add_fill
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.programs import Builder

__all__ = ["hilbert"]


def hilbert(
    x: Any, N: int | None = None, axis: int = -1, *, out: Out | None = None, stream: Any = None
) -> Out:
    """The analytic signal, as `scipy.signal.hilbert`. Its magnitude is the envelope.

    Parameters
    ----------
    x : CUDA array
        A real signal, of any dtype and strides.
    N : int, optional
        The length to which it is cropped, or padded with zeros.
    axis : int, default -1
        The axis of the samples.
    out : CUDA array, optional
        Has the shape of the result and a complex dtype. It may overlap `x` in any way.
    stream : stream, optional
        Where the work is queued, by default on the stream of `x`. The call does not wait.

    Returns
    -------
    CUDA array
        `out`, or else a new array. Its real part is `x`, and its imaginary part is the Hilbert
        transform. It is complex64 for float16, bfloat16 and float32, and otherwise complex128.

    Raises
    ------
    TypeError
        If `x` is on the host, or `out` is not complex.
    ValueError
        If `x` is complex, the length is below 1, or `out` has another shape.
    numpy.exceptions.AxisError
        If `x` has no such axis.

    Examples
    --------
    >>> analytic = ng.signal.hilbert(ng.asarray([1.0, 0, -1, 0]))
    >>> np.allclose(ng.to_host(analytic), [1, 1j, -1, -1j])
    True
    """
    request = None if N is None else operator.index(N), operator.index(axis)
    return run(plan_hilbert, request, (x,), out, stream)


def plan_hilbert(builder: Builder, request: tuple[int | None, int]) -> None:
    (x,), (n, axis) = builder.inputs, request
    if x.dtype.kind == "c":
        raise ValueError(f"x must be real, not {x.dtype}; pass its .real")
    axis = normalize_axis_index(axis, len(x.shape))
    if (n := x.shape[axis] if n is None else n) < 1:
        raise ValueError(f"N is the length of the result, so it must be at least 1, not {n}")
    real = floating(x.dtype)
    dtype = complex_dtype(real)
    result = declare_result(builder, resized(x.shape, {axis: n}), dtype, x.order())
    if not x.size:
        add_fill(builder, result)
        return
    x, target = with_last(x, axis), with_last(result, axis)
    response = add_table(builder, _one_side, n, n, real).broadcast_to(target.shape)
    add_filter(builder, cropped(x, target.shape), response, target, len(x.shape) - 1, dtype)


def _one_side(n: int) -> NDArray[Any]:
    """It doubles the positive frequencies, and keeps those that are their own mirror images."""
    bins = np.arange(n)
    return np.where(bins, 1 + np.sign(n - 2 * bins), 1)
