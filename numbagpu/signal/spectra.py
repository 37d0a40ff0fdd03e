"""The short-time Fourier transform, spectrograms and spectral densities."""

from __future__ import annotations

from typing import Any

from numbagpu.signal.analysis import analyse
from numbagpu.signal.rules import AVERAGES, Request, chosen, optional_int

__all__ = ["csd", "periodogram", "spectrogram", "stft", "welch"]

_BOUNDARIES = ("zeros", "even", "odd", "constant", None)
_MODES = ("psd", "complex", "magnitude", "angle", "phase")
_SPECTROGRAM = {"usual_overlap": 8, "needs_samples": True}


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
    """The short-time Fourier transform, as `scipy.signal.stft`.

    Parameters
    ----------
    x : CUDA array
        The signal, of any dtype and strides.
    fs : float, default 1.0
        The sampling frequency.
    window : str, tuple, host array or CUDA array, default "hann_periodic"
        A name for `scipy.signal.get_window`, or the `nperseg` real samples themselves.
    nperseg : int or None, default 256
        The length of a frame. None takes that of the window's array, or else 256.
    noverlap : int, optional
        The samples that neighbouring frames share, by default ``nperseg // 2``.
    nfft : int, optional
        The length to which each frame is padded with zeros, by default `nperseg`.
    detrend : {"constant", "linear", False} or callable, default False
        What is taken out of each frame. A function is given all the frames in one CUDA array, with
        their samples along `axis`, and returns a CUDA array of that shape.
    return_onesided : bool, default True
        Whether a real signal's negative frequencies are left out.
    boundary : {"zeros", "even", "odd", "constant", None}, default "zeros"
        How the signal is extended, so that the first frame is centred on its first sample.
    padded : bool, default True
        Whether zeros are appended to complete the last frame.
    axis : int, default -1
        The axis of the samples.
    scaling : {"spectrum", "psd"}, default "spectrum"
        Whether the result's magnitude is an amplitude, or the root of a spectral density.
    stream : stream, optional
        Where the work is queued, by default on the stream of `x`. The call does not wait.

    Returns
    -------
    f, t : CUDA array
        The frequencies of the bins and the times of the frames, in float64.
    Zxx : CUDA array
        It has the bins along `axis`, and the frames along a new last axis. The bins are adjacent
        in memory. Its dtype is ``result_type(x, complex64)``, and so is that of the arithmetic.

    Raises
    ------
    TypeError
        If `x` is on the host, or the window is complex.
    ValueError
        If an option is unknown, `fs` or `nperseg` is not positive, `noverlap` is not below
        `nperseg`, `nfft` is below it, or the window has another length or is longer than `x`.
    numpy.exceptions.AxisError
        If `x` has no such axis.

    Warns
    -----
    UserWarning
        If `nperseg` is cut to the length of `x`, or one side of a complex signal's spectrum is
        asked for. Both sides are then returned.

    See Also
    --------
    istft : The inverse.

    Examples
    --------
    >>> tone = ng.to_device(np.cos(2 * np.pi * 125 * np.arange(1024) / 1000))
    >>> f, t, z = ng.signal.stft(tone, fs=1000, nperseg=64)
    >>> z.shape
    (33, 33)
    >>> float(f[ng.argmax(abs(z[:, 10]))])
    125.0
    """
    scaling = "density" if chosen("scaling", scaling, ("spectrum", "psd")) == "psd" else scaling
    edges = {"boundary": chosen("boundary", boundary, _BOUNDARIES), "is_padded": bool(padded)}
    request = _request(
        "complex", fs, nperseg, noverlap, nfft, return_onesided, scaling, axis, **edges
    )
    return analyse((x,), window, detrend, request, stream)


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
    """The spectrum of each frame of a signal, as `scipy.signal.spectrogram`.

    Parameters
    ----------
    x, fs, window, nperseg, nfft, detrend, return_onesided, axis, stream
        As for `stft`, but for their defaults.
    noverlap : int, optional
        The samples that neighbouring frames share, by default ``nperseg // 8``.
    scaling : {"density", "spectrum"}, default "density"
        Whether the power is per unit of frequency, or per bin.
    mode : {"psd", "complex", "magnitude", "angle", "phase"}, default "psd"
        The power, the spectrum itself, its magnitude, its angle, or that angle unwrapped along the
        frequencies.

    Returns
    -------
    f, t : CUDA array
        The frequencies of the bins and the times of the frames' centres, in float64.
    Sxx : CUDA array
        It has the layout and precision of the result of `stft`, and is real in all modes but
        "complex".

    See Also
    --------
    stft : Describes the errors and warnings.

    Examples
    --------
    >>> f, t, power = ng.signal.spectrogram(ng.ones((3, 1024), dtype=ng.float32), nperseg=64)
    >>> power.shape, power.dtype.name
    ((3, 33, 18), 'float32')
    """
    mode = chosen("mode", mode, _MODES)
    request = _request(
        mode, fs, nperseg, noverlap, nfft, return_onesided, scaling, axis, **_SPECTROGRAM
    )
    return analyse((x,), window, detrend, request, stream)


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
    """The power spectral density by Welch's method, as `scipy.signal.welch`.

    Parameters
    ----------
    x, fs, window, nperseg, noverlap, nfft, axis, stream
        As for `stft`.
    detrend : {"constant", "linear", False} or callable, default "constant"
        What is taken out of each frame. A function is called once for each frame, which is slow.
        It is given a CUDA array with the samples along its last axis, and returns another.
    return_onesided : bool, default True
        Whether the power at a real signal's negative frequencies is added to that at the positive
        ones. A complex signal always gets both sides.
    scaling : {"density", "spectrum"}, default "density"
        Whether the power is per unit of frequency, or per bin.
    average : {"mean", "median"}, default "mean"
        How the frames are combined. The median is corrected for its bias.

    Returns
    -------
    f : CUDA array
        The frequencies of the bins, in float64.
    Pxx : CUDA array
        It has the bins along `axis`. It is real, with the precision of
        ``result_type(x, complex64)``.

    See Also
    --------
    stft : Describes the errors, and the warning about `nperseg`.

    Examples
    --------
    >>> tone = ng.to_device(3 * np.cos(2 * np.pi * 125 * np.arange(1024) / 1000))
    >>> f, power = ng.signal.welch(tone, fs=1000, nperseg=64, scaling="spectrum")
    >>> float(f[8]), round(float(power[8]), 6)
    (125.0, 4.5)
    """
    average = chosen("average", average, AVERAGES)
    request = _request(average, fs, nperseg, noverlap, nfft, return_onesided, scaling, axis)
    return analyse((x,), window, detrend, request, stream)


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
    """The cross spectral density, the average of ``conj(X) * Y``, as `scipy.signal.csd`.

    Parameters
    ----------
    x, y : CUDA array
        The shorter is padded with zeros along `axis`, and their other axes broadcast.
    fs, window, nperseg, noverlap, nfft, detrend, return_onesided, scaling, axis, average, stream
        As for `welch`.

    Returns
    -------
    f : CUDA array
        The frequencies of the bins, in float64.
    Pxy : CUDA array
        It has the bins along `axis`, and the dtype ``result_type(x, y, complex64)``. If `y` is the
        same object as `x`, it is the real result of `welch`.

    Raises
    ------
    ValueError
        If the signals do not broadcast, or one side is asked for and only `y` is complex.

    See Also
    --------
    stft : Describes the other errors.

    Examples
    --------
    >>> angles = 2 * np.pi * np.arange(1024) / 8
    >>> x, y = ng.to_device(np.cos(angles)), ng.to_device(np.cos(angles + 0.5))
    >>> f, cross = ng.signal.csd(x, y, nperseg=64)
    >>> round(float(ng.angle(cross[8])), 6)
    0.5
    """
    average = chosen("average", average, AVERAGES)
    request = _request(average, fs, nperseg, noverlap, nfft, return_onesided, scaling, axis)
    return analyse((x,) if y is x else (x, y), window, detrend, request, stream)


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
    """The power spectral density of the whole signal, as `scipy.signal.periodogram`.

    Parameters
    ----------
    x, fs, detrend, return_onesided, scaling, axis, stream
        As for `welch`.
    window : str, tuple, host array, CUDA array or None, default "boxcar"
        An array has the length of the signal, after any cropping. None means "boxcar".
    nfft : int, optional
        The length to which the signal is cropped, or padded with zeros.

    Returns
    -------
    f, Pxx : CUDA array
        As for `welch`.

    See Also
    --------
    stft : Describes the errors.

    Examples
    --------
    >>> f, power = ng.signal.periodogram(ng.asarray([2.0, 0, -2, 0]), scaling="spectrum")
    >>> ng.to_host(f).tolist(), ng.to_host(power).tolist()
    ([0.0, 0.25, 0.5], [0.0, 2.0, 0.0])
    """
    request = _request("mean", fs, None, 0, nfft, return_onesided, scaling, axis, is_one_frame=True)
    return analyse((x,), "boxcar" if window is None else window, detrend, request, stream)


def _request(
    result: str,
    fs: Any,
    nperseg: Any,
    noverlap: Any,
    nfft: Any,
    is_onesided: Any,
    scaling: str,
    axis: Any,
    **rest: Any,
) -> Request:
    is_density = chosen("scaling", scaling, ("density", "spectrum")) == "density"
    lengths = optional_int(nperseg), optional_int(noverlap), optional_int(nfft)
    return Request(result, float(fs), *lengths, bool(is_onesided), is_density, int(axis), **rest)
