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
from numbagpu.core.layout import as_ints, resized
from numbagpu.fft import rules, scipy_rules
from numbagpu.fft.convolution import rules as convolution_rules
from numbagpu.fft.convolution.rules import filter2_shapes, filter_dtype, filter_shapes
from numbagpu.integrations.dask.batches import map_batches, operand
from numbagpu.integrations.dask.transfers import to_device
from numbagpu.reference import fft as on_host

__all__ = [
    "convolve", "correlate", "dct", "dctn", "dst", "dstn", "fft", "fft2", "fftn", "fftshift",
    "hfft", "idct", "idctn", "idst", "idstn", "ifft", "ifft2", "ifftn", "ifftshift", "ihfft",
    "irfft", "irfft2", "irfftn", "rfft", "rfft2", "rfftn", "spectral_filter", "spectral_filter2",
]  # fmt: skip

_Function = Callable[..., Any]
_Length = int | None
_Norm = str | None


def _function(name: str, device: str) -> _Function:
    function: _Function = getattr(on_host if device == "cpu" else on_device, name)
    return function


# Fourier transforms


def _fourier(name: str, a: Any, s: Any, axes: Any, device: str, options: dict[str, Any]) -> Any:
    x, kind = operand(a, device), name.rstrip("2n")
    problem = rules.problem_of(kind, x.shape, x.dtype, s, axes, options["norm"])
    whole = {stage.axis for stage in problem.stages}
    function = _function(name, device)
    return map_batches(function, options, [x], whole, problem.shape, problem.dtype, device)


def _fourier_along_one(name: str, a: Any, n: _Length, axis: int, norm: _Norm, device: str) -> Any:
    s, axes = scipy_rules.one_axis(n, axis)
    return _fourier(name, a, s, axes, device, {"n": n, "axis": axis, "norm": norm})


def _fourier_over_many(name: str, a: Any, s: Any, axes: Any, norm: _Norm, device: str) -> Any:
    s, axes = rules.as_lengths(s), rules.as_axes(axes)
    return _fourier(name, a, s, axes, device, {"s": s, "axes": axes, "norm": norm})


def fft(
    a: Any, n: _Length = None, axis: int = -1, norm: _Norm = None, *, device: str = "gpu"
) -> Any:
    """The lazy Fourier transform along `axis`, which must be in one chunk.

    See Also
    --------
    numbagpu.fft.fft

    Examples
    --------
    >>> import numbagpu.integrations.dask as ngd
    >>> x = ngd.to_device(np.ones((4, 8)), chunks=(2, -1))
    >>> ngd.fft.fft(x).chunks
    ((2, 2), (8,))
    """
    return _fourier_along_one("fft", a, n, axis, norm, device)


def ifft(
    a: Any, n: _Length = None, axis: int = -1, norm: _Norm = None, *, device: str = "gpu"
) -> Any:
    """The lazy inverse Fourier transform along `axis`, which must be in one chunk.

    See Also
    --------
    numbagpu.fft.ifft

    Examples
    --------
    >>> import numbagpu.integrations.dask as ngd
    >>> x = ngd.to_device(np.ones((4, 8)), chunks=(2, -1))
    >>> ngd.fft.ifft(x).chunks
    ((2, 2), (8,))
    """
    return _fourier_along_one("ifft", a, n, axis, norm, device)


def rfft(
    a: Any, n: _Length = None, axis: int = -1, norm: _Norm = None, *, device: str = "gpu"
) -> Any:
    """The lazy half spectrum of real data along `axis`, which must be in one chunk.

    See Also
    --------
    numbagpu.fft.rfft

    Examples
    --------
    >>> import numbagpu.integrations.dask as ngd
    >>> x = ngd.to_device(np.ones((4, 8)), chunks=(2, -1))
    >>> ngd.fft.rfft(x).chunks
    ((2, 2), (5,))
    """
    return _fourier_along_one("rfft", a, n, axis, norm, device)


def irfft(
    a: Any, n: _Length = None, axis: int = -1, norm: _Norm = None, *, device: str = "gpu"
) -> Any:
    """The lazy real signal of a half spectrum along `axis`, which must be in one chunk.

    See Also
    --------
    numbagpu.fft.irfft

    Examples
    --------
    >>> import numbagpu.integrations.dask as ngd
    >>> x = ngd.to_device(np.ones((4, 8)), chunks=(2, -1))
    >>> ngd.fft.irfft(x).chunks
    ((2, 2), (14,))
    """
    return _fourier_along_one("irfft", a, n, axis, norm, device)


def hfft(
    a: Any, n: _Length = None, axis: int = -1, norm: _Norm = None, *, device: str = "gpu"
) -> Any:
    """The lazy real spectrum of a Hermitian signal along `axis`, which must be in one chunk.

    See Also
    --------
    numbagpu.fft.hfft

    Examples
    --------
    >>> import numbagpu.integrations.dask as ngd
    >>> x = ngd.to_device(np.ones((4, 8)), chunks=(2, -1))
    >>> ngd.fft.hfft(x).chunks
    ((2, 2), (14,))
    """
    return _fourier_along_one("hfft", a, n, axis, norm, device)


def ihfft(
    a: Any, n: _Length = None, axis: int = -1, norm: _Norm = None, *, device: str = "gpu"
) -> Any:
    """The lazy inverse of `hfft` along `axis`, which must be in one chunk.

    See Also
    --------
    numbagpu.fft.ihfft

    Examples
    --------
    >>> import numbagpu.integrations.dask as ngd
    >>> x = ngd.to_device(np.ones((4, 8)), chunks=(2, -1))
    >>> ngd.fft.ihfft(x).chunks
    ((2, 2), (5,))
    """
    return _fourier_along_one("ihfft", a, n, axis, norm, device)


def fft2(
    a: Any, s: Any = None, axes: Any = (-2, -1), norm: _Norm = None, *, device: str = "gpu"
) -> Any:
    """`fftn`, by default over the last two axes.

    See Also
    --------
    numbagpu.fft.fft2

    Examples
    --------
    >>> import numbagpu.integrations.dask as ngd
    >>> x = ngd.to_device(np.ones((4, 8, 8)), chunks=(2, -1, -1))
    >>> ngd.fft.fft2(x).chunks
    ((2, 2), (8,), (8,))
    """
    return _fourier_over_many("fft2", a, s, axes, norm, device)


def ifft2(
    a: Any, s: Any = None, axes: Any = (-2, -1), norm: _Norm = None, *, device: str = "gpu"
) -> Any:
    """`ifftn`, by default over the last two axes.

    See Also
    --------
    numbagpu.fft.ifft2

    Examples
    --------
    >>> import numbagpu.integrations.dask as ngd
    >>> x = ngd.to_device(np.ones((4, 8, 8)), chunks=(2, -1, -1))
    >>> ngd.fft.ifft2(x).chunks
    ((2, 2), (8,), (8,))
    """
    return _fourier_over_many("ifft2", a, s, axes, norm, device)


def rfft2(
    a: Any, s: Any = None, axes: Any = (-2, -1), norm: _Norm = None, *, device: str = "gpu"
) -> Any:
    """`rfftn`, by default over the last two axes.

    See Also
    --------
    numbagpu.fft.rfft2

    Examples
    --------
    >>> import numbagpu.integrations.dask as ngd
    >>> x = ngd.to_device(np.ones((4, 8, 8)), chunks=(2, -1, -1))
    >>> ngd.fft.rfft2(x).chunks
    ((2, 2), (8,), (5,))
    """
    return _fourier_over_many("rfft2", a, s, axes, norm, device)


def irfft2(
    a: Any, s: Any = None, axes: Any = (-2, -1), norm: _Norm = None, *, device: str = "gpu"
) -> Any:
    """`irfftn`, by default over the last two axes.

    See Also
    --------
    numbagpu.fft.irfft2

    Examples
    --------
    >>> import numbagpu.integrations.dask as ngd
    >>> x = ngd.to_device(np.ones((4, 8, 8)), chunks=(2, -1, -1))
    >>> ngd.fft.irfft2(x).chunks
    ((2, 2), (8,), (14,))
    """
    return _fourier_over_many("irfft2", a, s, axes, norm, device)


def fftn(
    a: Any, s: Any = None, axes: Any = None, norm: _Norm = None, *, device: str = "gpu"
) -> Any:
    """The lazy Fourier transform over `axes`, each of which must be in one chunk.

    See Also
    --------
    numbagpu.fft.fftn

    Examples
    --------
    >>> import numbagpu.integrations.dask as ngd
    >>> x = ngd.to_device(np.ones((4, 8, 8)), chunks=(2, -1, -1))
    >>> ngd.fft.fftn(x, axes=(1, 2)).chunks
    ((2, 2), (8,), (8,))
    """
    return _fourier_over_many("fftn", a, s, axes, norm, device)


def ifftn(
    a: Any, s: Any = None, axes: Any = None, norm: _Norm = None, *, device: str = "gpu"
) -> Any:
    """The lazy inverse Fourier transform over `axes`, each of which must be in one chunk.

    See Also
    --------
    numbagpu.fft.ifftn

    Examples
    --------
    >>> import numbagpu.integrations.dask as ngd
    >>> x = ngd.to_device(np.ones((4, 8, 8)), chunks=(2, -1, -1))
    >>> ngd.fft.ifftn(x, axes=(1, 2)).chunks
    ((2, 2), (8,), (8,))
    """
    return _fourier_over_many("ifftn", a, s, axes, norm, device)


def rfftn(
    a: Any, s: Any = None, axes: Any = None, norm: _Norm = None, *, device: str = "gpu"
) -> Any:
    """The lazy half spectrum of real data over `axes`, each of which must be in one chunk.

    See Also
    --------
    numbagpu.fft.rfftn

    Examples
    --------
    >>> import numbagpu.integrations.dask as ngd
    >>> x = ngd.to_device(np.ones((4, 8, 8)), chunks=(2, -1, -1))
    >>> ngd.fft.rfftn(x, axes=(1, 2)).chunks
    ((2, 2), (8,), (5,))
    """
    return _fourier_over_many("rfftn", a, s, axes, norm, device)


def irfftn(
    a: Any, s: Any = None, axes: Any = None, norm: _Norm = None, *, device: str = "gpu"
) -> Any:
    """The lazy real signal of a half spectrum over `axes`, each of which must be in one chunk.

    See Also
    --------
    numbagpu.fft.irfftn

    Examples
    --------
    >>> import numbagpu.integrations.dask as ngd
    >>> x = ngd.to_device(np.ones((4, 8, 8)), chunks=(2, -1, -1))
    >>> ngd.fft.irfftn(x, axes=(1, 2)).chunks
    ((2, 2), (8,), (14,))
    """
    return _fourier_over_many("irfftn", a, s, axes, norm, device)


def _shift(name: str, x: Any, axes: Any, device: str) -> Any:
    x = operand(x, device)
    axes = range(x.ndim) if axes is None else as_ints(axes)
    axes = normalize_axis_tuple(axes, x.ndim, allow_duplicate=True)
    return map_batches(_function(name, device), {"axes": axes}, [x], axes, x.shape, x.dtype, device)


def fftshift(x: Any, axes: Any = None, *, device: str = "gpu") -> Any:
    """Lazily centres the zero frequency along `axes`, each of which must be in one chunk.

    See Also
    --------
    numbagpu.fft.fftshift

    Examples
    --------
    >>> import numbagpu.integrations.dask as ngd
    >>> x = ngd.to_device(np.array([0, 1, 2, -2, -1]))
    >>> ngd.to_host(ngd.fft.fftshift(x)).compute().tolist()
    [-2, -1, 0, 1, 2]
    """
    return _shift("fftshift", x, axes, device)


def ifftshift(x: Any, axes: Any = None, *, device: str = "gpu") -> Any:
    """The lazy inverse of `fftshift` along `axes`, each of which must be in one chunk.

    See Also
    --------
    numbagpu.fft.ifftshift

    Examples
    --------
    >>> import numbagpu.integrations.dask as ngd
    >>> x = ngd.to_device(np.array([-2, -1, 0, 1, 2]))
    >>> ngd.to_host(ngd.fft.ifftshift(x)).compute().tolist()
    [0, 1, 2, -2, -1]
    """
    return _shift("ifftshift", x, axes, device)


# Cosine and sine transforms


def _cosines(
    name: str, x: Any, type: int, s: Any, axes: Any, norm: _Norm, orthogonalize: Any, device: str
) -> Any:
    """Unless the name ends in "n", ``s`` and ``axes`` are one length and one axis."""
    if name.endswith("n"):
        s, axes = scipy_rules.many_axes(s, axes)
        options: dict[str, Any] = {"s": s, "axes": axes}
    else:
        options = {"n": s, "axis": axes}
        s, axes = scipy_rules.one_axis(s, axes)
    options |= {"type": type, "norm": norm, "orthogonalize": orthogonalize}
    x = operand(x, device)
    lengths, axes = scipy_rules.lengths_and_axes(x.shape, s, axes)
    # A transform of two items, or of one if an axis is that short, refuses a bad type or norm now.
    probe = np.zeros(min((2, *lengths)))
    _function(name.removesuffix("n"), "cpu")(probe, type, norm=norm)
    shape = resized(x.shape, dict(zip(axes, lengths, strict=True)))
    dtype = scipy_rules.floating(x.dtype) if axes else x.dtype
    return map_batches(_function(name, device), options, [x], axes, shape, dtype, device)


def dct(
    x: Any,
    type: int = 2,
    n: _Length = None,
    axis: int = -1,
    norm: _Norm = None,
    *,
    orthogonalize: bool | None = None,
    device: str = "gpu",
) -> Any:
    """The lazy cosine transform along `axis`, which must be in one chunk.

    See Also
    --------
    numbagpu.fft.dct

    Examples
    --------
    >>> import numbagpu.integrations.dask as ngd
    >>> x = ngd.to_device(np.ones((4, 8)), chunks=(2, -1))
    >>> ngd.fft.dct(x).chunks
    ((2, 2), (8,))
    """
    return _cosines("dct", x, type, n, axis, norm, orthogonalize, device)


def idct(
    x: Any,
    type: int = 2,
    n: _Length = None,
    axis: int = -1,
    norm: _Norm = None,
    *,
    orthogonalize: bool | None = None,
    device: str = "gpu",
) -> Any:
    """The lazy inverse cosine transform along `axis`, which must be in one chunk.

    See Also
    --------
    numbagpu.fft.idct

    Examples
    --------
    >>> import numbagpu.integrations.dask as ngd
    >>> x = ngd.to_device(np.ones((4, 8)), chunks=(2, -1))
    >>> ngd.fft.idct(x).chunks
    ((2, 2), (8,))
    """
    return _cosines("idct", x, type, n, axis, norm, orthogonalize, device)


def dst(
    x: Any,
    type: int = 2,
    n: _Length = None,
    axis: int = -1,
    norm: _Norm = None,
    *,
    orthogonalize: bool | None = None,
    device: str = "gpu",
) -> Any:
    """The lazy sine transform along `axis`, which must be in one chunk.

    See Also
    --------
    numbagpu.fft.dst

    Examples
    --------
    >>> import numbagpu.integrations.dask as ngd
    >>> x = ngd.to_device(np.ones((4, 8)), chunks=(2, -1))
    >>> ngd.fft.dst(x).chunks
    ((2, 2), (8,))
    """
    return _cosines("dst", x, type, n, axis, norm, orthogonalize, device)


def idst(
    x: Any,
    type: int = 2,
    n: _Length = None,
    axis: int = -1,
    norm: _Norm = None,
    *,
    orthogonalize: bool | None = None,
    device: str = "gpu",
) -> Any:
    """The lazy inverse sine transform along `axis`, which must be in one chunk.

    See Also
    --------
    numbagpu.fft.idst

    Examples
    --------
    >>> import numbagpu.integrations.dask as ngd
    >>> x = ngd.to_device(np.ones((4, 8)), chunks=(2, -1))
    >>> ngd.fft.idst(x).chunks
    ((2, 2), (8,))
    """
    return _cosines("idst", x, type, n, axis, norm, orthogonalize, device)


def dctn(
    x: Any,
    type: int = 2,
    s: Any = None,
    axes: Any = None,
    norm: _Norm = None,
    *,
    orthogonalize: bool | None = None,
    device: str = "gpu",
) -> Any:
    """The lazy cosine transform over `axes`, each of which must be in one chunk.

    See Also
    --------
    numbagpu.fft.dctn

    Examples
    --------
    >>> import numbagpu.integrations.dask as ngd
    >>> x = ngd.to_device(np.ones((4, 8, 8)), chunks=(2, -1, -1))
    >>> ngd.fft.dctn(x, axes=(1, 2)).chunks
    ((2, 2), (8,), (8,))
    """
    return _cosines("dctn", x, type, s, axes, norm, orthogonalize, device)


def idctn(
    x: Any,
    type: int = 2,
    s: Any = None,
    axes: Any = None,
    norm: _Norm = None,
    *,
    orthogonalize: bool | None = None,
    device: str = "gpu",
) -> Any:
    """The lazy inverse cosine transform over `axes`, each of which must be in one chunk.

    See Also
    --------
    numbagpu.fft.idctn

    Examples
    --------
    >>> import numbagpu.integrations.dask as ngd
    >>> x = ngd.to_device(np.ones((4, 8, 8)), chunks=(2, -1, -1))
    >>> ngd.fft.idctn(x, axes=(1, 2)).chunks
    ((2, 2), (8,), (8,))
    """
    return _cosines("idctn", x, type, s, axes, norm, orthogonalize, device)


def dstn(
    x: Any,
    type: int = 2,
    s: Any = None,
    axes: Any = None,
    norm: _Norm = None,
    *,
    orthogonalize: bool | None = None,
    device: str = "gpu",
) -> Any:
    """The lazy sine transform over `axes`, each of which must be in one chunk.

    See Also
    --------
    numbagpu.fft.dstn

    Examples
    --------
    >>> import numbagpu.integrations.dask as ngd
    >>> x = ngd.to_device(np.ones((4, 8, 8)), chunks=(2, -1, -1))
    >>> ngd.fft.dstn(x, axes=(1, 2)).chunks
    ((2, 2), (8,), (8,))
    """
    return _cosines("dstn", x, type, s, axes, norm, orthogonalize, device)


def idstn(
    x: Any,
    type: int = 2,
    s: Any = None,
    axes: Any = None,
    norm: _Norm = None,
    *,
    orthogonalize: bool | None = None,
    device: str = "gpu",
) -> Any:
    """The lazy inverse sine transform over `axes`, each of which must be in one chunk.

    See Also
    --------
    numbagpu.fft.idstn

    Examples
    --------
    >>> import numbagpu.integrations.dask as ngd
    >>> x = ngd.to_device(np.ones((4, 8, 8)), chunks=(2, -1, -1))
    >>> ngd.fft.idstn(x, axes=(1, 2)).chunks
    ((2, 2), (8,), (8,))
    """
    return _cosines("idstn", x, type, s, axes, norm, orthogonalize, device)


# Filters


def spectral_filter(
    x: Any, response: Any, axis: int = -1, *, n: _Length = None, device: str = "gpu"
) -> Any:
    """Lazily filters along `axis`, which must be in one chunk.

    A response for each row is rechunked to match `x`.

    See Also
    --------
    numbagpu.fft.spectral_filter

    Examples
    --------
    >>> import numbagpu.integrations.dask as ngd
    >>> x = ngd.to_device(np.ones((4, 8)), chunks=(2, -1))
    >>> ngd.fft.spectral_filter(x, ngd.to_device(np.ones(5))).chunks
    ((2, 2), (8,))
    """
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


def spectral_filter2(x: Any, response: Any, *, device: str = "gpu") -> Any:
    """Lazily filters along the last two axes, each of which must be in one chunk.

    See Also
    --------
    numbagpu.fft.spectral_filter2

    Examples
    --------
    >>> import numbagpu.integrations.dask as ngd
    >>> x = ngd.to_device(np.ones((4, 8, 8)), chunks=(2, -1, -1))
    >>> ngd.fft.spectral_filter2(x, ngd.to_device(np.ones((8, 5)))).chunks
    ((2, 2), (8,), (8,))
    """
    x, response = operand(x, device), operand(response, device)
    shapes = filter2_shapes(x.shape, x.dtype, response.shape)
    function, axes = _function("spectral_filter2", device), {shapes.axis - 1, shapes.axis}
    dtype = filter_dtype(x.dtype, response.dtype)
    return map_batches(function, {}, [x, response], axes, shapes.result, dtype, device)


def convolve(a: Any, b: Any, mode: str = "full", axes: Any = None, *, device: str = "gpu") -> Any:
    """The lazy linear convolution. Only the axes that are not convolved may be chunked.

    See Also
    --------
    numbagpu.fft.convolve

    Examples
    --------
    >>> import numbagpu.integrations.dask as ngd
    >>> x = ngd.to_device(np.ones((4, 8)), chunks=(2, -1))
    >>> ngd.fft.convolve(x, ngd.to_device(np.ones((1, 3))), axes=1).chunks
    ((2, 2), (10,))
    """
    return _convolution("convolve", a, b, mode, axes, device)


def correlate(a: Any, b: Any, mode: str = "full", axes: Any = None, *, device: str = "gpu") -> Any:
    """The lazy linear correlation. Only the axes that are not correlated may be chunked.

    See Also
    --------
    numbagpu.fft.correlate

    Examples
    --------
    >>> import numbagpu.integrations.dask as ngd
    >>> x = ngd.to_device(np.ones((4, 8)), chunks=(2, -1))
    >>> ngd.fft.correlate(x, ngd.to_device(np.ones((1, 3))), "valid", axes=1).chunks
    ((2, 2), (6,))
    """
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
