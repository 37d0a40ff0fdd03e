"""The helpers of ``numpy.fft``: the bins' frequencies, and the shifts that sort them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from numbagpu.arrays import Array, Out
from numbagpu.core.layout import DType, Ints, View, as_dtype, as_ints
from numbagpu.jit.intrinsics.access import from_words
from numbagpu.jit.intrinsics.indexing import block_index, thread_index
from numbagpu.jit.intrinsics.items import store_item
from numbagpu.jit.language import types
from numbagpu.ops.copies import cast_warning
from numbagpu.ops.scalars import as_scalar, encoder
from numbagpu.ops.steps import CALLS_SCALAR, add_copy, staged
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.launcher import Kernel, Launch
from numbagpu.runtime.dispatch.programs import Builder, Overlap

__all__ = ["fftfreq", "fftshift", "ifftshift", "rfftfreq"]

_THREADS = 256
_DOUBLE = np.dtype(np.float64)
_AXES_AT_ONCE = 4  # A shift is copies of blocks, and each axis doubles their number.


def fftfreq(n: int, d: float = 1.0, dtype: Any = np.float64, *, stream: Any = None) -> Array:
    """The frequency of each bin of `fft`, as `numpy.fft.fftfreq`.

    Parameters
    ----------
    n : int
        The number of samples.
    d : float, default 1.0
        Their spacing. The frequencies are in cycles per unit of it.
    dtype : dtype_like, default float64
        A real floating-point type. The values are computed in double precision and rounded.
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
    return _frequencies(n, d, dtype, False, stream)


def rfftfreq(n: int, d: float = 1.0, dtype: Any = np.float64, *, stream: Any = None) -> Array:
    """The frequency of each bin of `rfft`, as `numpy.fft.rfftfreq`.

    Parameters
    ----------
    n, d, dtype, stream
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
    return _frequencies(n, d, dtype, True, stream)


def _frequencies(n: int, d: float, dtype: Any, half: bool, stream: Any) -> Array:
    if not isinstance(n, int | np.integer) or n < 0:
        raise ValueError(f"n should be a positive integer, not {n!r}")
    step = 1.0 / (n * as_scalar(d, "d"))
    if np.iscomplexobj(step):
        raise TypeError(f"d must be real, not {d!r}")
    return run(_plan_frequencies, (int(n), as_dtype(dtype), half), (), None, stream, step)


def _plan_frequencies(builder: Builder, parameters: tuple[int, DType, bool]) -> None:
    n, dtype, half = parameters
    if dtype.kind != "f":
        raise TypeError(f"frequencies need a real floating-point dtype, not {dtype}")
    count = n // 2 + 1 if half else n
    result = builder.result((count,), dtype)
    # In double precision, so that a narrower dtype gets NumPy's values correctly rounded.
    exact = result if dtype == _DOUBLE else builder.temporary((count,), _DOUBLE)
    builder.encode = encoder(_DOUBLE)
    if count:
        constants = (count, count if half else (n + 1) // 2)
        kernel, blocks = Kernel(ramp, (), _THREADS), -(-count // _THREADS)
        builder.steps.append(Launch(kernel, blocks, (exact,), constants, CALLS_SCALAR))
        add_copy(builder, exact, result)


def ramp() -> Callable[..., None]:
    """Multiples of the scalar: ``rising`` of them from zero, then the negative ones."""

    def frequency_ramp(target: int, low: int, high: int, count: int, rising: int) -> None:
        index, step = (
            block_index() * _THREADS + thread_index(),
            from_words(types.float64, low, high),
        )
        if index < count:
            multiple = index if index < rising else index - count
            store_item(types.float64, target + 8 * index, multiple * step)

    return frequency_ramp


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
    totals = ((a, direction * axes.count(a) * (n // 2) % (n or 1)) for a, n in enumerate(x.shape))
    shifts = [(axis, shift) for axis, shift in totals if shift]
    if shifts and builder.overlap(x, result) is not Overlap.NONE:
        x = staged(builder, x)
    while len(shifts) > _AXES_AT_ONCE:
        partial = builder.temporary(x.shape, x.dtype, x.order())
        _add_roll(builder, x, partial, shifts[:_AXES_AT_ONCE])
        x, shifts = partial, shifts[_AXES_AT_ONCE:]
    _add_roll(builder, x, result, shifts)


def _add_roll(builder: Builder, source: View, target: View, shifts: list[tuple[int, int]]) -> None:
    if not shifts:
        add_copy(builder, source, target)
        return
    (axis, shift), rest = shifts[0], shifts[1:]
    n = source.shape[axis]
    _add_roll(builder, source.narrow(axis, 0, n - shift), target.narrow(axis, shift, n), rest)
    _add_roll(builder, source.narrow(axis, n - shift, n), target.narrow(axis, 0, shift), rest)
