"""Filtering, convolution and correlation, as products of NumPy's spectra."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from numbagpu.reference.arrays import queued
from numbagpu.reference.checks import (
    Axes,
    HostArray,
    Out,
    deliver,
    floating,
    operand,
)

__all__ = ["convolve", "correlate", "spectral_filter", "spectral_filter2"]


@queued
def spectral_filter(
    x: Any,
    response: Any,
    axis: int = -1,
    *,
    n: int | None = None,
    out: Out = None,
    stream: Any = None,
) -> HostArray:
    """``ifft(fft(x, n) * response)``, or for real `x`, ``irfft(rfft(x, n) * response, n)``.

    See Also
    --------
    numbagpu.fft.spectral_filter

    Examples
    --------
    >>> ng.reference.fft.spectral_filter([1, 2, 3, 6], [1, 0, 0])  # Keeps the mean
    array([3., 3., 3., 3.])
    """
    x, response = operand(x), operand(response)
    axis = normalize_axis_index(axis, x.ndim) - x.ndim  # From the end, it survives broadcasting.
    n = x.shape[axis] if n is None else operator.index(n)
    if response.ndim == 1:
        response = response.reshape(response.shape + (1,) * (-1 - axis))
    work = np.result_type(np.result_type(x.dtype, 1j), response.dtype)
    with np.errstate(all="ignore"):
        if x.dtype.kind == "c":
            spectrum = np.fft.fft(x.astype(work), n, axis)
        else:
            spectrum = np.fft.rfft(x.astype(np.finfo(work).dtype), n, axis)
        if response.ndim >= -axis and response.shape[axis] not in (1, spectrum.shape[axis]):
            raise ValueError(
                f"the response has {response.shape[axis]} bins, not {spectrum.shape[axis]}"
            )
        inverse = np.fft.ifft if x.dtype.kind == "c" else np.fft.irfft
        return deliver(inverse(spectrum * response, n, axis), out)


@queued
def spectral_filter2(x: Any, response: Any, *, out: Out = None, stream: Any = None) -> HostArray:
    """``ifft2(fft2(x) * response)``, or for real `x`, the same with ``rfft2`` and ``irfft2``.

    See Also
    --------
    numbagpu.fft.spectral_filter2

    Examples
    --------
    >>> ng.reference.fft.spectral_filter2([[1, 2], [3, 6]], [[1, 0], [0, 0]]).tolist()
    [[3.0, 3.0], [3.0, 3.0]]
    """
    x, response = operand(x), operand(response)
    normalize_axis_index(-2, x.ndim)
    work = np.result_type(np.result_type(x.dtype, 1j), response.dtype)
    with np.errstate(all="ignore"):
        if x.dtype.kind == "c":
            spectrum = np.fft.fft2(x.astype(work))
        else:
            spectrum = np.fft.rfft2(x.astype(np.finfo(work).dtype))
        if (product := spectrum * response).shape[-2:] != (bins := spectrum.shape[-2:]):
            raise ValueError(f"the response has {response.shape[-2:]} bins, not {bins}")
        inverse = np.fft.ifftn if x.dtype.kind == "c" else np.fft.irfftn
        return deliver(inverse(product, x.shape[-2:], (-2, -1)), out)


@queued
def convolve(
    a: Any, b: Any, mode: str = "full", axes: Axes = None, *, out: Out = None, stream: Any = None
) -> HostArray:
    """The linear convolution over `axes`, always as one product of NumPy's spectra.

    See Also
    --------
    numbagpu.fft.convolve

    Examples
    --------
    >>> ng.reference.fft.convolve([1, 2, 3], [1, 1]).round(6)
    array([1., 3., 5., 3.])
    """
    with np.errstate(all="ignore"):
        return deliver(_convolve(operand(a), operand(b), mode, axes, reverse=False), out)


@queued
def correlate(
    a: Any, b: Any, mode: str = "full", axes: Axes = None, *, out: Out = None, stream: Any = None
) -> HostArray:
    """`convolve`, with `b` conjugated and reversed along `axes`.

    See Also
    --------
    numbagpu.fft.correlate

    Examples
    --------
    >>> ng.reference.fft.correlate([1, 2, 3], [1, 2], "valid").round(6)
    array([5., 8.])
    """
    a, b = operand(a), operand(b)
    conjugate = np.asarray(b.conj()) if b.dtype.kind == "c" else b
    with np.errstate(all="ignore"):
        return deliver(_convolve(a, conjugate, mode, axes, reverse=True), out)


def _convolve(a: HostArray, b: HostArray, mode: str, axes: Any, reverse: bool) -> HostArray:
    if mode not in ("full", "same", "valid"):
        raise ValueError(f'mode must be "full", "same" or "valid", not {mode!r}')
    if a.ndim != b.ndim:
        raise ValueError("a and b need the same dimensionality")
    if not a.ndim:
        return np.asarray(a * b)
    if not (a.size and b.size):
        return np.empty(0)
    try:
        axes = normalize_axis_tuple(range(a.ndim) if axes is None else axes, a.ndim)
    except TypeError:
        raise ValueError(f"axes must be an integer or a sequence of them, not {axes!r}") from None
    if not axes:
        raise ValueError("axes cannot be empty; pass None to take every axis")
    b = np.flip(b, axes) if reverse else b
    cropped = axes if mode == "same" else ()
    axes = [axis for axis in axes if a.shape[axis] > 1 and b.shape[axis] > 1]
    full = _full_convolution(a, b, axes) if axes else a * b

    shape = [a.shape[axis] if axis in cropped else n for axis, n in enumerate(full.shape)]
    if mode == "valid":
        excess = [a.shape[axis] - b.shape[axis] for axis in axes]
        if min(excess, default=0) < 0 < max(excess, default=0):
            raise ValueError('for mode "valid", one operand must be as large along every axis')
        for axis, difference in zip(axes, excess, strict=True):
            shape[axis] = abs(difference) + 1
    centre = (slice((m - n) // 2, (m + n) // 2) for m, n in zip(full.shape, shape, strict=True))
    return full[tuple(centre)].copy()


def _full_convolution(a: HostArray, b: HostArray, axes: list[int]) -> HostArray:
    dtype = np.result_type(floating(a.dtype), floating(b.dtype))
    s = [a.shape[axis] + b.shape[axis] - 1 for axis in axes]
    product = np.fft.fftn(a.astype(dtype), s, axes) * np.fft.fftn(b.astype(dtype), s, axes)
    full = np.fft.ifftn(product, s, axes)
    return full if dtype.kind == "c" else full.real
