"""The helpers of ``numpy.fft``: the bins' frequencies, and the shifts that sort them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from numbagpu.arrays import Array, Out
from numbagpu.arrays.placement import stream_on
from numbagpu.core.layout import DType, Ints, as_dtype, as_ints
from numbagpu.ops.copies import cast_warning
from numbagpu.ops.ramps import add_frequencies
from numbagpu.ops.rearrangements import add_roll
from numbagpu.ops.scalars import as_scalar
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.programs import Builder

__all__ = ["fftfreq", "fftshift", "ifftshift", "rfftfreq"]


def fftfreq(
    n: int, d: float = 1.0, dtype: Any = np.float64, *, device: Any = None, stream: Any = None
) -> Array:
    """The frequency of each bin of `fft`, as `numpy.fft.fftfreq`.

    Parameters
    ----------
    n : int
        The number of samples.
    d : float, default 1.0
        Their spacing. The frequencies are in cycles per unit of it.
    dtype : dtype_like, default float64
        A real floating-point type. The values are computed in double precision and rounded.
    device : device, optional
        Where the array is to be, as `Array.device`, 0 or "cuda:0". By default it is on the current
        device.
    stream : stream, optional
        Where the work is queued. It also chooses the device. The call does not wait.

    Returns
    -------
    Array
        `n` frequencies: zero, the positive ones, and then the negative ones.

    Raises
    ------
    TypeError
        If `d` is not a real number, or `dtype` is not a real floating-point type.
    ValueError
        If `n` is negative or not an integer.
    ZeroDivisionError
        If `n` is 0, or `d` is a Python zero.

    Examples
    --------
    >>> ng.to_host(ng.fft.fftfreq(4, 0.5)).tolist()
    [0.0, 0.5, -1.0, -0.5]
    """
    return _frequencies(n, d, dtype, False, stream_on(device, stream))


def rfftfreq(
    n: int, d: float = 1.0, dtype: Any = np.float64, *, device: Any = None, stream: Any = None
) -> Array:
    """The frequency of each bin of `rfft`, as `numpy.fft.rfftfreq`.

    Parameters
    ----------
    n, d, dtype, device, stream
        As for `fftfreq`.

    Returns
    -------
    Array
        ``n // 2 + 1`` frequencies, from zero up.

    See Also
    --------
    fftfreq : Describes the errors.

    Examples
    --------
    >>> ng.to_host(ng.fft.rfftfreq(4, 0.5)).tolist()
    [0.0, 0.5, 1.0]
    """
    return _frequencies(n, d, dtype, True, stream_on(device, stream))


def _frequencies(n: int, d: float, dtype: Any, half: bool, stream: Any) -> Array:
    if not isinstance(n, int | np.integer) or n < 0:
        raise ValueError(f"n should be a positive integer, not {n!r}")
    step = 1.0 / (n * as_scalar(d, "d"))
    if np.iscomplexobj(step):
        raise TypeError(f"d must be real, not {d!r}")
    return run(_plan_frequencies, (int(n), as_dtype(dtype), half), (), None, stream, step)


def _plan_frequencies(builder: Builder, parameters: tuple[int, DType, bool]) -> None:
    n, dtype, half = parameters
    if dtype.kind != "f" and dtype.name != "bfloat16":
        raise TypeError(f"frequencies need a real floating-point dtype, not {dtype}")
    count = n // 2 + 1 if half else n
    add_frequencies(builder, count, count if half else (n + 1) // 2, dtype)


def fftshift(
    x: Any, axes: int | Sequence[int] | None = None, *, out: Out | None = None, stream: Any = None
) -> Out:
    """Moves the zero frequency to the centre, as `numpy.fft.fftshift`.

    Parameters
    ----------
    x : CUDA array
        Of any dtype and strides.
    axes : int or sequence of int, optional
        The axes that are rolled by half their length, by default all.
    out : CUDA array, optional
        Has the shape of `x`, and may overlap it in any way. The items are cast as by ``astype``.
    stream : stream, optional
        Where the work is queued, by default on the stream of `x`. The call does not wait.

    Returns
    -------
    CUDA array
        `out`, or else a new array with the shape, dtype and order of axes of `x`.

    Raises
    ------
    ValueError
        If `out` has another shape or is read-only.
    numpy.exceptions.AxisError
        If `x` has no such axis.

    Examples
    --------
    >>> x = ng.to_device(np.int32([0, 1, 2, -2, -1]))
    >>> ng.to_host(ng.fft.fftshift(x)).tolist()
    [-2, -1, 0, 1, 2]
    """
    return run(plan_shift, (None if axes is None else as_ints(axes), 1), (x,), out, stream)


def ifftshift(
    x: Any, axes: int | Sequence[int] | None = None, *, out: Out | None = None, stream: Any = None
) -> Out:
    """The inverse of `fftshift`, from which it differs only for odd lengths.

    Parameters
    ----------
    x, axes, out, stream
        As for `fftshift`.

    Returns
    -------
    CUDA array
        `out`, or else a new array with the shape, dtype and order of axes of `x`.

    See Also
    --------
    fftshift : Describes the errors.

    Examples
    --------
    >>> x = ng.to_device(np.int32([-2, -1, 0, 1, 2]))
    >>> ng.to_host(ng.fft.ifftshift(x)).tolist()
    [0, 1, 2, -2, -1]
    """
    return run(plan_shift, (None if axes is None else as_ints(axes), -1), (x,), out, stream)


def plan_shift(builder: Builder, parameters: tuple[Ints | None, int]) -> None:
    (x,), (axes, direction) = builder.inputs, parameters
    rank = len(x.shape)
    axes = normalize_axis_tuple(range(rank) if axes is None else axes, rank, allow_duplicate=True)
    result = builder.result(x.shape, x.dtype, x.order())
    builder.warning = cast_warning(x.dtype, result.dtype)
    totals = [direction * axes.count(axis) * (n // 2) for axis, n in enumerate(x.shape)]
    add_roll(builder, x, result, totals)
