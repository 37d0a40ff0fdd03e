"""The inverse of the short-time Fourier transform."""

from __future__ import annotations

from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from numbagpu.arrays.namespace import ng
from numbagpu.arrays.viewing import form_of
from numbagpu.fft.rules import complex_dtype
from numbagpu.fft.scipy_rules import floating
from numbagpu.fft.transforms import ifft, irfft
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.frameworks import refuse_gradient
from numbagpu.signal import grids, rules, windows
from numbagpu.signal.overlap_add import Synthesis, plan_overlap_add

__all__ = ["istft"]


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
    """The signal whose `stft` is nearest to the given one, as `scipy.signal.istft`.

    Parameters
    ----------
    Zxx : CUDA array
        The spectra of the frames, at any strides. It is fastest with the bins adjacent in memory.
    fs, window, noverlap, scaling, stream
        As they were for `stft`.
    nperseg : int, optional
        The length of a frame. By default it is the number of bins for two sides, and
        ``2 * (bins - 1)`` for one.
    nfft : int, optional
        The length of the transforms. It has the same default, but follows an odd `nperseg` that
        has the same number of bins.
    input_onesided : bool, default True
        Whether `Zxx` has one side of a real signal's spectra.
    boundary : bool, default True
        Whether `stft` extended the signal, so that ``nperseg // 2`` samples go from each end.
    time_axis, freq_axis : int, default -1 and -2
        The axes of the frames and of the bins.

    Returns
    -------
    t : CUDA array
        The times of the samples, in float64. As in SciPy, it is as long as the first axis of `x`.
    x : CUDA array
        It has the samples in place of the frames, no axis of bins, and the precision of `Zxx`. It
        is real if the input is one-sided.

    Raises
    ------
    ValueError
        If `Zxx` has fewer than two axes, or `time_axis` is `freq_axis`.

    Warns
    -----
    UserWarning
        If the windows leave some samples with no weight, which breaks the NOLA condition. A window
        on the device is not checked, since that would need a wait.

    See Also
    --------
    stft : Describes the other errors.

    Examples
    --------
    >>> x = np.random.default_rng(0).standard_normal(1024)
    >>> f, t, z = ng.signal.stft(ng.to_device(x), nperseg=64)
    >>> t, restored = ng.signal.istft(z)
    >>> np.allclose(ng.to_host(restored), x)
    True
    """
    shape, _, dtype = form_of(Zxx)[:3]
    refuse_gradient(Zxx, "istft has no backward pass, and")
    if len(shape) < 2:
        raise ValueError(f"Zxx needs an axis of bins and one of frames, but its shape is {shape}")
    time_axis, freq_axis = (
        normalize_axis_index(int(k), len(shape)) for k in (time_axis, freq_axis)
    )
    if time_axis == freq_axis:
        raise ValueError(f"time_axis and freq_axis must differ, but both are axis {time_axis}")
    usual = 2 * (shape[freq_axis] - 1) if input_onesided else shape[freq_axis]
    nperseg = usual if nperseg is None else int(nperseg)
    nfft = usual + bool(input_onesided and nperseg == usual + 1) if nfft is None else int(nfft)
    hop = rules.checked_hop(nperseg, nperseg // 2 if noverlap is None else int(noverlap), nfft)
    described, operands = windows.described(window, stream)
    described, fs = rules.sized(described, nperseg), rules.checked_rate(fs)
    is_density = rules.chosen("scaling", scaling, ("spectrum", "psd")) == "psd"
    kept = range(nperseg + (shape[time_axis] - 1) * hop)
    if boundary:
        kept = kept[nperseg // 2 : -(nperseg // 2)]

    if dtype.kind != "c":
        Zxx = ng.astype(Zxx, complex_dtype(floating(dtype)), stream=stream)
    frames: Any = (irfft if input_onesided else ifft)(Zxx, nfft, freq_axis, stream=stream)
    synthesis = Synthesis(fs, described, hop, kept, is_density, time_axis, freq_axis)
    x: Any = run(plan_overlap_add, synthesis, (frames, *operands), None, stream)
    return grids.sample_times(Zxx, x.shape[0], 0, 1, fs, stream), x
