"""Resampling by cropping or padding the spectrum."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import NDArray

from numbagpu.arrays.viewing import form_of
from numbagpu.core.layout import DType, View, as_dtype, resized
from numbagpu.core.promotion import promoted
from numbagpu.fft.host_tables import add_table
from numbagpu.fft.operands import declare_result, reversed_along, with_last
from numbagpu.fft.planner import add_transform
from numbagpu.fft.rules import complex_dtype
from numbagpu.fft.scipy_rules import floating
from numbagpu.ops.engine.expressions import cast, constant, item
from numbagpu.ops.steps import add_copy, add_fill, add_map, add_product, add_scaled_copy, dense_copy
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.foreign import is_on_device
from numbagpu.runtime.dispatch.frameworks import refuse_gradient
from numbagpu.runtime.dispatch.programs import Builder
from numbagpu.signal import grids, rules, windows
from numbagpu.signal.terms import times, total
from numbagpu.signal.windows import Window

__all__ = ["resample"]


class _Resampling(NamedTuple):
    num: int
    axis: int
    window: Window | None
    is_spectrum: bool


def resample(
    x: Any,
    num: int,
    t: Any = None,
    axis: int = 0,
    window: Any = None,
    domain: str = "time",
    *,
    out: Any = None,
    stream: Any = None,
) -> Any:
    """Resamples a periodic signal by Fourier's method, as `scipy.signal.resample`.

    Parameters
    ----------
    x : CUDA array
        The signal, of any dtype and strides.
    num : int
        The number of samples in the result.
    t : host array or CUDA array, optional
        The evenly spaced times of the samples of `x`. Only the first two are read.
    axis : int, default 0
        The axis of the samples.
    window : str, tuple, float, host array, CUDA array or callable, optional
        Weights for the spectrum of `x`. An array has one for each sample, in the order of
        `fftfreq`. A function is given those frequencies on the host, and returns such an array.
        Anything else goes to `scipy.signal.get_window`, and is centred on frequency zero.
    domain : {"time", "freq"}, default "time"
        Whether `x` is the signal, or its two-sided spectrum.
    out : CUDA array, optional
        Takes the new signal. It has that shape, and any dtype that it casts to under the rule
        "same_kind". It may overlap `x` in any way.
    stream : stream, optional
        Where the work is queued, by default on the stream of `x`. The call does not wait.

    Returns
    -------
    y : CUDA array
        `out`, or else a new array with `num` samples along `axis`. It is real for a real signal.
        It has single precision for halves, float32 and complex64, and otherwise double. A complex
        result is also promoted with the window, which is float64 if it is named.
    times : CUDA array
        The times of the new samples, in float64. It is returned only if `t` is given.

    Raises
    ------
    TypeError
        If `x` is on the host, or the result does not cast to the dtype of `out`.
    ValueError
        If either length is below 1, `domain` is unknown, or the window or `out` has another shape.
    numpy.exceptions.AxisError
        If `x` has no such axis.

    Examples
    --------
    >>> doubled = ng.signal.resample(ng.asarray([1.0, 0, -1, 0]), 8)
    >>> np.allclose(ng.to_host(doubled), np.cos(np.arange(8) * np.pi / 4))
    True
    """
    is_spectrum, shape = (
        rules.chosen("domain", domain, ("time", "freq")) == "freq",
        form_of(x).shape,
    )
    axis = 0 if len(shape) == 1 else normalize_axis_index(operator.index(axis), len(shape))
    n, num = shape[axis], operator.index(num)
    if n < 1 or num < 1:
        raise ValueError(f"cannot resample {n} samples to {num}; both must be at least 1")
    described, operands = (None, ()) if window is None else _described(window, n, stream)
    if t is not None:
        t = _checked_times(t)
    resampling = _Resampling(num, axis, described, is_spectrum)
    y = run(plan_resample, resampling, (x, *operands), out, stream)
    if t is None:
        return y
    if not isinstance(t, np.ndarray):
        return y, run(grids.plan_respaced, (num, n / num), (x, t), None, stream)
    first, second = float(t[0]), float(t[1])
    return y, grids.sample_times(x, num, first, (second - first) * (n / num), 1, stream)


def _described(window: Any, n: int, stream: Any) -> tuple[Window, tuple[Any, ...]]:
    if callable(window):
        window = window(np.fft.fftfreq(n))
    elif isinstance(window, int | float):
        window = "kaiser", window
    described, operands = windows.described(window, stream)
    if described.name is None and described.length != n:
        raise ValueError(
            f"the window has {described.length} weights, but it needs one for each of the {n} bins"
        )
    return described._replace(length=n), operands


def _checked_times(t: Any) -> Any:
    if is_on_device(t):
        refuse_gradient(t, "resample has no backward pass, and")
        shape, _, dtype = form_of(t)[:3]
    else:
        t = np.asarray(t)
        shape, dtype = t.shape, as_dtype(t.dtype.newbyteorder("="))
    if dtype.kind == "c":
        raise TypeError(f"t must be real, not {dtype}")
    if len(shape) != 1 or shape[0] < 2:
        raise IndexError(f"t must be 1-D with at least two times, but its shape is {shape}")
    return t


def plan_resample(builder: Builder, resampling: _Resampling) -> None:
    """The inputs are the signal, and then the window if it is on the device."""
    x, (num, axis, window, is_spectrum) = builder.inputs[0], resampling
    is_real, dtype = x.dtype.kind != "c" and not is_spectrum, floating(x.dtype)
    if window and not is_real:
        dtype = floating(promoted([x.dtype, window.dtype]))
    work = complex_dtype(dtype)
    shape = resized(x.shape, {axis: num})
    target = with_last(declare_result(builder, shape, dtype if is_real else work, x.order()), axis)
    if not x.size:
        return
    x, last, n = with_last(x, axis), len(shape) - 1, x.shape[axis]
    spectrum, common = x, min(n, num)
    if not is_spectrum:
        sample = dtype if is_real else work
        source = x if x.dtype == sample else dense_copy(builder, x, sample)
        name, is_copy = "rfft" if is_real else "fft", source is not x
        spectrum = add_transform(builder, name, source, None, (last,), may_overwrite=is_copy)
    if is_real:
        spectrum = spectrum.narrow(last, 0, common // 2 + 1)
    if window:
        weights = _add_weights(builder, window, work, spectrum.shape[-1] if is_real else None)
        weighted = builder.temporary(x.shape, work) if is_spectrum else spectrum
        add_product(builder, spectrum, weights, work, weighted)
        spectrum = weighted
    bins = builder.temporary((*x.shape[:-1], num // 2 + 1 if is_real else num), work)
    (_add_one_side if is_real else _add_both_sides)(builder, spectrum, bins, n, num)
    name = "irfft" if is_real else "ifft"
    add_transform(builder, name, bins, (num,), (last,), may_overwrite=True, target=target)


def _add_weights(builder: Builder, window: Window, dtype: DType, folded: int | None) -> View:
    """One for each bin; or for that many of a real signal's, each the mean with its mirror's."""
    n = window.length
    if window.name is None:
        weights = windows.add_window(builder, window, dtype)
    else:
        weights = add_table(builder, _centred, window, n, dtype)
    if folded is None:
        return weights
    means = builder.temporary((folded,), dtype)
    add_copy(builder, weights.narrow(0, 0, 1), means.narrow(0, 0, 1))
    pair = [weights.narrow(0, 1, folded), reversed_along(weights, (0,)).narrow(0, 0, folded - 1)]
    mean = times(
        total(*(cast(item(k, weights.dtype), dtype) for k in (0, 1))), constant(0.5, dtype)
    )
    add_map(builder, mean, pair, means.narrow(0, 1, folded))
    return means


def _centred(window: Window) -> NDArray[Any]:
    return np.fft.fftshift(window.values())


def _add_bins(
    builder: Builder, source: View, start: int, target: View, to: int, count: int, factor: float
) -> None:
    last = len(source.shape) - 1
    source, target = source.narrow(last, start, start + count), target.narrow(last, to, to + count)
    add_scaled_copy(builder, source, target.dtype, target, factor)


def _add_one_side(builder: Builder, old: View, new: View, n: int, num: int) -> None:
    """The Nyquist bin of the shorter length stands for two bins of the longer."""
    count, last = old.shape[-1], len(old.shape) - 1
    is_split = n != num and min(n, num) % 2 == 0
    _add_bins(builder, old, 0, new, 0, count - is_split, 1 / n)
    if is_split:
        _add_bins(builder, old, count - 1, new, count - 1, 1, (2 if num < n else 0.5) / n)
    add_fill(builder, new.narrow(last, count, new.shape[-1]))


def _add_both_sides(builder: Builder, old: View, new: View, n: int, num: int) -> None:
    """As ``_add_one_side``, where those two bins are both there."""
    last, half, negative = len(old.shape) - 1, min(n, num) // 2, (min(n, num) - 1) // 2
    _add_bins(builder, old, 0, new, 0, half + 1, 1 / n)
    add_fill(builder, new.narrow(last, half + 1, num - negative))
    _add_bins(builder, old, n - negative, new, num - negative, negative, 1 / n)
    if half == negative or n == num:
        return
    if num > n:
        for to in half, num - half:
            _add_bins(builder, old, half, new, to, 1, 0.5 / n)
        return
    pair, nyquist = (
        [old.narrow(last, k, k + 1) for k in (half, n - half)],
        new.narrow(last, half, half + 1),
    )
    add_map(builder, total(*(cast(item(k, old.dtype), new.dtype) for k in (0, 1))), pair, nyquist)
    _add_bins(builder, new, half, new, half, 1, 1 / n)
