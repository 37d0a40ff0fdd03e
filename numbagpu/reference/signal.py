"""The functions of ``numbagpu.signal``, computed by SciPy's own, which define them."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from numbagpu.core.window_names import without_suffix
from numbagpu.reference.arrays import queued
from numbagpu.reference.checks import HostArray, Out, deliver, on_host, operand

__all__ = ["csd", "hilbert", "istft", "periodogram", "resample", "spectrogram", "stft", "welch"]


@queued
def stft(
    x: Any,
    fs: float = 1.0,
    window: Any = "hann_periodic",
    nperseg: int | None = 256,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = False,
    return_onesided: bool = True,
    boundary: str | None = "zeros",
    padded: bool = True,
    axis: int = -1,
    scaling: str = "spectrum",
    *,
    stream: Any = None,
) -> tuple[Any, Any, Any]:
    """The frequencies, the times and the short-time Fourier transform.

    See Also
    --------
    numbagpu.signal.stft

    Examples
    --------
    >>> ng.reference.signal.stft(np.ones(64), nperseg=16)[2].shape
    (9, 9)
    """
    options = (
        fs,
        _taper(window),
        nperseg,
        noverlap,
        nfft,
        detrend,
        return_onesided,
        boundary,
        padded,
        axis,
        scaling,
    )
    return _several("stft", _signal(x), *options)


@queued
def istft(
    Zxx: Any,
    fs: float = 1.0,
    window: Any = "hann_periodic",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    input_onesided: bool = True,
    boundary: bool = True,
    time_axis: int = -1,
    freq_axis: int = -2,
    scaling: str = "spectrum",
    *,
    stream: Any = None,
) -> tuple[Any, Any]:
    """The times and the signal whose `stft` is nearest to the given one.

    See Also
    --------
    numbagpu.signal.istft

    Examples
    --------
    >>> ng.reference.signal.istft(np.ones((9, 9), complex))[1].shape
    (64,)
    """
    options = (
        fs,
        _taper(window),
        nperseg,
        noverlap,
        nfft,
        input_onesided,
        boundary,
        time_axis,
        freq_axis,
        scaling,
    )
    return _several("istft", _signal(Zxx), *options)


@queued
def spectrogram(
    x: Any,
    fs: float = 1.0,
    window: Any = ("tukey_periodic", 0.25),
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    mode: str = "psd",
    *,
    stream: Any = None,
) -> tuple[Any, Any, Any]:
    """The frequencies, the times and the spectrum of each frame.

    See Also
    --------
    numbagpu.signal.spectrogram

    Examples
    --------
    >>> ng.reference.signal.spectrogram(np.ones(64), nperseg=16)[2].shape
    (9, 4)
    """
    options = (
        fs,
        _taper(window),
        nperseg,
        noverlap,
        nfft,
        detrend,
        return_onesided,
        scaling,
        axis,
        mode,
    )
    return _several("spectrogram", _signal(x), *options)


@queued
def welch(
    x: Any,
    fs: float = 1.0,
    window: Any = "hann_periodic",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
    *,
    stream: Any = None,
) -> tuple[Any, Any]:
    """The frequencies and the power spectral density by Welch's method.

    See Also
    --------
    numbagpu.signal.welch

    Examples
    --------
    >>> ng.reference.signal.welch(np.ones(64), fs=8, nperseg=8)[0]
    array([0., 1., 2., 3., 4.])
    """
    options = (
        fs,
        _taper(window),
        nperseg,
        noverlap,
        nfft,
        detrend,
        return_onesided,
        scaling,
        axis,
        average,
    )
    return _several("welch", _signal(x), *options)


@queued
def csd(
    x: Any,
    y: Any,
    fs: float = 1.0,
    window: Any = "hann_periodic",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
    *,
    stream: Any = None,
) -> tuple[Any, Any]:
    """The frequencies and the cross spectral density.

    See Also
    --------
    numbagpu.signal.csd

    Examples
    --------
    >>> ng.reference.signal.csd(np.ones((2, 64)), np.ones(64), nperseg=8)[1].shape
    (2, 5)
    """
    first = _signal(x)
    options = (
        fs,
        _taper(window),
        nperseg,
        noverlap,
        nfft,
        detrend,
        return_onesided,
        scaling,
        axis,
        average,
    )
    return _several("csd", first, first if y is x else _signal(y), *options)


@queued
def periodogram(
    x: Any,
    fs: float = 1.0,
    window: Any = "boxcar",
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    *,
    stream: Any = None,
) -> tuple[Any, Any]:
    """The frequencies and the power spectral density of the whole signal.

    See Also
    --------
    numbagpu.signal.periodogram

    Examples
    --------
    >>> ng.reference.signal.periodogram([2.0, 0, -2, 0], scaling="spectrum")[1]
    array([0., 2., 0.])
    """
    options = fs, _taper(window), nfft, detrend, return_onesided, scaling, axis
    return _several("periodogram", _signal(x), *options)


@queued
def hilbert(
    x: Any, N: int | None = None, axis: int = -1, *, out: Out = None, stream: Any = None
) -> HostArray:
    """The analytic signal.

    See Also
    --------
    numbagpu.signal.hilbert

    Examples
    --------
    >>> abs(ng.reference.signal.hilbert([1.0, 0, -1, 0]))
    array([1., 1., 1., 1.])
    """
    return deliver(_scipy().hilbert(_signal(x), N, axis), out)


@queued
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
    """A periodic signal resampled by Fourier's method, and its times if `t` is given.

    See Also
    --------
    numbagpu.signal.resample

    Examples
    --------
    >>> ng.reference.signal.resample([3.0, 3.0], 4)
    array([3., 3., 3., 3.])
    """
    if isinstance(window, list):
        window = np.array(window)
    result = _scipy().resample(
        _signal(x), num, t, axis, without_suffix(window, "_periodic"), domain
    )
    return deliver(result, out) if t is None else (deliver(result[0], out), result[1])


def _scipy() -> Any:
    return importlib.import_module("scipy.signal")  # It takes a second.


def _several(name: str, *arguments: Any) -> tuple[Any, ...]:
    return tuple(getattr(_scipy(), name)(*arguments))


def _signal(x: Any) -> HostArray:
    """SciPy has no bfloat16."""
    array = operand(x)
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def _taper(window: Any) -> Any:
    if window is None or isinstance(window, str | tuple):
        return without_suffix(window, "_periodic")
    if np.iscomplexobj(samples := on_host(window)):
        raise TypeError(f"the window must be real, not {samples.dtype}; pass its .real")
    return _signal(samples).copy()  # SciPy may make it read-only.
