"""``numbagpu.fft`` for Dask arrays. Each axis that is transformed is in one chunk.

The functions take their namesakes' arguments, but for ``out``, ``stream`` and ``overwrite_x``.
With ``device="cpu"`` they run ``numbagpu.reference`` on host chunks.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from numbagpu import fft as on_device
from numbagpu.core.layout import Ints, as_ints, resized
from numbagpu.fft import rules, scipy_rules
from numbagpu.fft.convolution import rules as convolution_rules
from numbagpu.fft.convolution.filter_rules import filter_dtype, filter_shapes
from numbagpu.integrations.dask.batches import map_batches, operand
from numbagpu.integrations.dask.transfers import to_device
from numbagpu.reference import fft as on_host

__all__ = [
    "convolve", "correlate", "dct", "dctn", "dst", "dstn", "fft", "fft2", "fftn", "fftshift",
    "hfft", "idct", "idctn", "idst", "idstn", "ifft", "ifft2", "ifftn", "ifftshift", "ihfft",
    "irfft", "irfft2", "irfftn", "rfft", "rfft2", "rfftn", "spectral_filter",
]  # fmt: skip

_Function = Callable[..., Any]


def _function(name: str, device: str) -> _Function:
    function: _Function = getattr(on_host if device == "cpu" else on_device, name)
    return function


def _named(name: str, function: _Function) -> _Function:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"``numbagpu.fft.{name}`` of a Dask array, chunk by chunk."
    return function


# Fourier transforms


def _fourier(name: str, a: Any, s: Any, axes: Any, device: str, options: dict[str, Any]) -> Any:
    x, kind = operand(a, device), name.rstrip("2n")
    lengths, axes = rules.as_lengths(s), rules.as_axes(axes)
    recipe = rules.recipe(kind, x.shape, x.dtype, lengths, axes, options["norm"])
    whole = {stage.axis for stage in recipe.stages}
    function = _function(name, device)
    return map_batches(function, options, [x], whole, recipe.shape, recipe.dtype, device)


def _fourier_along_one(name: str) -> _Function:
    def transform(
        a: Any,
        n: int | None = None,
        axis: int = -1,
        norm: str | None = None,
        *,
        device: str = "gpu",
    ) -> Any:
        s, axes = scipy_rules.one_axis(n, axis)
        return _fourier(name, a, s, axes, device, {"n": n, "axis": axis, "norm": norm})

    return _named(name, transform)


def _fourier_over_many(name: str, default_axes: Ints | None = None) -> _Function:
    def transform(
        a: Any,
        s: Any = None,
        axes: Any = default_axes,
        norm: str | None = None,
        *,
        device: str = "gpu",
    ) -> Any:
        s, axes = rules.as_lengths(s), rules.as_axes(axes)
        return _fourier(name, a, s, axes, device, {"s": s, "axes": axes, "norm": norm})

    return _named(name, transform)


fft, ifft = _fourier_along_one("fft"), _fourier_along_one("ifft")
rfft, irfft = _fourier_along_one("rfft"), _fourier_along_one("irfft")
hfft, ihfft = _fourier_along_one("hfft"), _fourier_along_one("ihfft")
fft2, ifft2 = _fourier_over_many("fft2", (-2, -1)), _fourier_over_many("ifft2", (-2, -1))
rfft2, irfft2 = _fourier_over_many("rfft2", (-2, -1)), _fourier_over_many("irfft2", (-2, -1))
fftn, ifftn = _fourier_over_many("fftn"), _fourier_over_many("ifftn")
rfftn, irfftn = _fourier_over_many("rfftn"), _fourier_over_many("irfftn")


def _shift(name: str) -> _Function:
    def shift(x: Any, axes: Any = None, *, device: str = "gpu") -> Any:
        x = operand(x, device)
        axes = range(x.ndim) if axes is None else as_ints(axes)
        axes = normalize_axis_tuple(axes, x.ndim, allow_duplicate=True)
        function = _function(name, device)
        return map_batches(function, {"axes": axes}, [x], axes, x.shape, x.dtype, device)

    return _named(name, shift)


fftshift, ifftshift = _shift("fftshift"), _shift("ifftshift")


# Cosine and sine transforms


def _cosines(name: str, x: Any, s: Any, axes: Any, device: str, options: dict[str, Any]) -> Any:
    x = operand(x, device)
    lengths, axes = scipy_rules.lengths_and_axes(x.shape, s, axes)
    # A transform of two items, or of one if an axis is that short, refuses a bad type or norm now.
    probe = np.zeros(min((2, *lengths)))
    _function(name.removesuffix("n"), "cpu")(probe, options["type"], norm=options["norm"])
    shape = resized(x.shape, dict(zip(axes, lengths, strict=True)))
    dtype = scipy_rules.floating(x.dtype) if axes else x.dtype
    return map_batches(_function(name, device), options, [x], axes, shape, dtype, device)


def _cosines_along_one(name: str) -> _Function:
    def transform(
        x: Any,
        type: int = 2,
        n: int | None = None,
        axis: int = -1,
        norm: str | None = None,
        *,
        orthogonalize: bool | None = None,
        device: str = "gpu",
    ) -> Any:
        options = {"type": type, "n": n, "axis": axis, "norm": norm, "orthogonalize": orthogonalize}
        return _cosines(name, x, *scipy_rules.one_axis(n, axis), device, options)

    return _named(name, transform)


def _cosines_over_many(name: str) -> _Function:
    def transform(
        x: Any,
        type: int = 2,
        s: Any = None,
        axes: Any = None,
        norm: str | None = None,
        *,
        orthogonalize: bool | None = None,
        device: str = "gpu",
    ) -> Any:
        s, axes = scipy_rules.many_axes(s, axes)
        options = {"type": type, "s": s, "axes": axes, "norm": norm, "orthogonalize": orthogonalize}
        return _cosines(name, x, s, axes, device, options)

    return _named(name, transform)


dct, idct = _cosines_along_one("dct"), _cosines_along_one("idct")
dst, idst = _cosines_along_one("dst"), _cosines_along_one("idst")
dctn, idctn = _cosines_over_many("dctn"), _cosines_over_many("idctn")
dstn, idstn = _cosines_over_many("dstn"), _cosines_over_many("idstn")


# Filters


def spectral_filter(
    x: Any, response: Any, axis: int = -1, *, n: int | None = None, device: str = "gpu"
) -> Any:
    """``numbagpu.fft.spectral_filter``. A response for each row takes the chunks of ``x``."""
    x, response = operand(x, device), operand(response, device)
    axis, n = operator.index(axis), None if n is None else operator.index(n)
    shapes = filter_shapes(x.shape, x.dtype, response.shape, axis, n)
    if shapes.units:
        response = response[(slice(None), *[None] * shapes.units)]
    function, options = _function("spectral_filter", device), {"axis": axis, "n": n}
    dtype = filter_dtype(x.dtype, response.dtype)
    return map_batches(
        function, options, [x, response], {shapes.axis}, shapes.result, dtype, device
    )


def convolve(a: Any, b: Any, mode: str = "full", axes: Any = None, *, device: str = "gpu") -> Any:
    """``numbagpu.fft.convolve``. The axes that are not convolved may be chunked."""
    return _convolution("convolve", a, b, mode, axes, device)


def correlate(a: Any, b: Any, mode: str = "full", axes: Any = None, *, device: str = "gpu") -> Any:
    """``numbagpu.fft.correlate``. The axes that are not correlated may be chunked."""
    return _convolution("correlate", a, b, mode, axes, device)


def _convolution(name: str, a: Any, b: Any, mode: str, axes: Any, device: str) -> Any:
    a, b = operand(a, device), operand(b, device)
    mode, axes = convolution_rules.checked_mode(mode), convolution_rules.as_axes(axes)
    convolution_rules.check_ranks(a.shape, b.shape)
    if not (a.size and b.size):  # As in SciPy.
        return operand(np.empty(0), device) if device == "cpu" else to_device(np.empty(0))
    chosen = convolution_rules.chosen_axes(axes, a.ndim)
    _, shape, transformed = convolution_rules.window(a.shape, b.shape, mode, chosen)
    # One item of b only scales a's. A longer b is convolved, reversed or cropped.
    whole = {k for k, n in enumerate(b.shape) if n > 1 and k in chosen}
    dtype = convolution_rules.result_dtype(a.dtype, b.dtype, transformed)
    function, options = _function(name, device), {"mode": mode, "axes": axes}
    return map_batches(function, options, [a, b], whole, shape, dtype, device)
