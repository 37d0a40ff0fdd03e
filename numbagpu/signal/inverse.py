"""The inverse of the short-time Fourier transform."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from numpy.lib.array_utils import normalize_axis_index

from numbagpu.core.layout import View, real_dtype
from numbagpu.fft.operands import with_fastest, with_last
from numbagpu.fft.planner import add_transform
from numbagpu.fft.rules import complex_dtype
from numbagpu.fft.scipy_rules import floating
from numbagpu.ops.steps import add_fill, dense_copy
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.programs import Builder
from numbagpu.signal import grids, rules, windows
from numbagpu.signal.overlap_add import add_overlap_add, is_invertible

__all__ = ["istft"]


class _Synthesis(NamedTuple):
    fs: float
    window: windows.Window
    nperseg: int | None
    noverlap: int | None
    nfft: int | None
    is_onesided: bool
    has_boundary: bool
    time_axis: int
    freq_axis: int
    is_density: bool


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
    described, operands = windows.described(window, stream)
    request = _Synthesis(
        rules.checked_rate(fs),
        described,
        rules.optional_int(nperseg),
        rules.optional_int(noverlap),
        rules.optional_int(nfft),
        bool(input_onesided),
        bool(boundary),
        int(time_axis),
        int(freq_axis),
        rules.chosen("scaling", scaling, ("spectrum", "psd")) == "psd",
    )
    x: Any = run(plan_synthesis, request, (Zxx, *operands), None, stream)
    return grids.sample_times(Zxx, x.shape[0], 0, 1, request.fs, stream), x


def plan_synthesis(builder: Builder, request: _Synthesis) -> None:
    """The inputs are the spectra, and then the window if it is on the device."""
    z, axis = _by_frames_and_bins(builder.inputs[0], request)
    *batch, count, bins = z.shape
    nperseg, hop, nfft = _lengths(bins, request)
    window, kept = rules.sized(request.window, nperseg), range(nperseg + (count - 1) * hop)
    if request.has_boundary:
        kept = kept[nperseg // 2 : -(nperseg // 2)]
    work = complex_dtype(floating(z.dtype))
    name, dtype = ("irfft", real_dtype(work)) if request.is_onesided else ("ifft", work)
    target = with_last(builder.result((*batch[:axis], len(kept), *batch[axis:]), dtype), axis)
    if not window.is_on_device and not is_invertible(window, count, hop, kept):
        remedy = "another window" if request.has_boundary else "boundary=True"
        builder.warning = UserWarning(
            f"the NOLA condition fails, so some samples are lost; use more overlap or {remedy}"
        )
    if not z.size or not target.size:
        add_fill(builder, target)
        return
    source = z if z.dtype == work else dense_copy(builder, z, work)
    frames, axes = builder.temporary((*batch, count, nfft), dtype), (len(batch) + 1,)
    add_transform(
        builder, name, source, (nfft,), axes, may_overwrite=source is not z, target=frames
    )
    factor = (math.sqrt(request.fs) if request.is_density else 1) / nfft
    add_overlap_add(builder, frames, window, hop, target, kept.start, request.is_density, factor)


def _by_frames_and_bins(z: View, request: _Synthesis) -> tuple[View, int]:
    """With those two axes last, and the axis of the result that will have the samples."""
    if (rank := len(z.shape)) < 2:
        raise ValueError(f"Zxx needs an axis of bins and one of frames, but its shape is {z.shape}")
    time, freq = (normalize_axis_index(k, rank) for k in (request.time_axis, request.freq_axis))
    if time == freq:
        raise ValueError(f"time_axis and freq_axis must differ, but both are axis {time}")
    return z.permute(with_fastest(range(rank), (time, freq))), time - (freq < time)


def _lengths(bins: int, request: _Synthesis) -> tuple[int, int, int]:
    """``nperseg``, the hop and ``nfft``."""
    usual, nfft = 2 * (bins - 1) if request.is_onesided else bins, request.nfft
    nperseg = usual if request.nperseg is None else request.nperseg
    if nfft is None:
        nfft = usual + (request.is_onesided and nperseg == usual + 1)
    noverlap = nperseg // 2 if request.noverlap is None else request.noverlap
    return nperseg, rules.checked_hop(nperseg, noverlap, nfft), nfft
