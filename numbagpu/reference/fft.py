"""``numpy.fft`` with numbagpu's signatures, its rules for ``out``, and ``Plan``."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from numbagpu.core.fast_lengths import next_fast_len, prev_fast_len
from numbagpu.reference.checks import HostArray, operand, require_shape, supported, writable
from numbagpu.reference.cosines import dct, dctn, dst, dstn, idct, idctn, idst, idstn
from numbagpu.reference.elementwise import copy
from numbagpu.reference.filters import convolve, correlate, spectral_filter
from numbagpu.reference.hankel import fht, fhtoffset, ifht
from numbagpu.reference.layers import layer

__all__ = [
    "Plan",
    "convolve",
    "correlate",
    "dct",
    "dctn",
    "dst",
    "dstn",
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "fht",
    "fhtoffset",
    "hfft",
    "idct",
    "idctn",
    "idst",
    "idstn",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ifht",
    "ihfft",
    "irfft",
    "irfft2",
    "irfftn",
    "layer",
    "next_fast_len",
    "prev_fast_len",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
    "spectral_filter",
]

_Ints: TypeAlias = Sequence[int] | None
_Out: TypeAlias = HostArray | None


def _transform(function: Callable[..., HostArray], a: Any, out: _Out, *arguments: Any) -> HostArray:
    """Fills ``out`` last, because NumPy would use it for intermediate results of other shapes."""
    source = operand(a)
    with np.errstate(all="ignore"):
        result = function(source, *arguments)
        if result is source:  # No axis was transformed.
            result = source.copy()
        if out is None:
            return result
        require_shape(writable(out), result.shape)
        np.copyto(out, result, casting="same_kind")
    return out


def fft(
    a: Any,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    out: _Out = None,
    *,
    stream: Any = None,
) -> HostArray:
    """The discrete Fourier transform along one axis."""
    return _transform(np.fft.fft, a, out, n, axis, norm)


def ifft(
    a: Any,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    out: _Out = None,
    *,
    stream: Any = None,
) -> HostArray:
    """The inverse of ``fft``."""
    return _transform(np.fft.ifft, a, out, n, axis, norm)


def rfft(
    a: Any,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    out: _Out = None,
    *,
    stream: Any = None,
) -> HostArray:
    """The first ``n // 2 + 1`` bins of the transform of real data."""
    return _transform(np.fft.rfft, a, out, n, axis, norm)


def irfft(
    a: Any,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    out: _Out = None,
    *,
    overwrite_x: bool = False,
    stream: Any = None,
) -> HostArray:
    """The inverse of ``rfft``. The input is left intact, whatever ``overwrite_x`` permits."""
    return _transform(np.fft.irfft, a, out, n, axis, norm)


def hfft(
    a: Any,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    out: _Out = None,
    *,
    overwrite_x: bool = False,
    stream: Any = None,
) -> HostArray:
    """The real spectrum of a Hermitian signal, given its first half."""
    return _transform(np.fft.hfft, a, out, n, axis, norm)


def ihfft(
    a: Any,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    out: _Out = None,
    *,
    stream: Any = None,
) -> HostArray:
    """The inverse of ``hfft``."""
    return _transform(np.fft.ihfft, a, out, n, axis, norm)


def fft2(
    a: Any,
    s: _Ints = None,
    axes: _Ints = (-2, -1),
    norm: str | None = None,
    out: _Out = None,
    *,
    stream: Any = None,
) -> HostArray:
    """``fftn``, by default over the last two axes."""
    return _transform(np.fft.fft2, a, out, s, axes, norm)


def ifft2(
    a: Any,
    s: _Ints = None,
    axes: _Ints = (-2, -1),
    norm: str | None = None,
    out: _Out = None,
    *,
    stream: Any = None,
) -> HostArray:
    """The inverse of ``fft2``."""
    return _transform(np.fft.ifft2, a, out, s, axes, norm)


def rfft2(
    a: Any,
    s: _Ints = None,
    axes: _Ints = (-2, -1),
    norm: str | None = None,
    out: _Out = None,
    *,
    stream: Any = None,
) -> HostArray:
    """``rfftn``, by default over the last two axes."""
    return _transform(np.fft.rfft2, a, out, s, axes, norm)


def irfft2(
    a: Any,
    s: _Ints = None,
    axes: _Ints = (-2, -1),
    norm: str | None = None,
    out: _Out = None,
    *,
    overwrite_x: bool = False,
    stream: Any = None,
) -> HostArray:
    """The inverse of ``rfft2``."""
    return _transform(np.fft.irfft2, a, out, s, axes, norm)


def fftn(
    a: Any,
    s: _Ints = None,
    axes: _Ints = None,
    norm: str | None = None,
    out: _Out = None,
    *,
    stream: Any = None,
) -> HostArray:
    """The discrete Fourier transform over several axes."""
    return _transform(np.fft.fftn, a, out, s, axes, norm)


def ifftn(
    a: Any,
    s: _Ints = None,
    axes: _Ints = None,
    norm: str | None = None,
    out: _Out = None,
    *,
    stream: Any = None,
) -> HostArray:
    """The inverse of ``fftn``."""
    return _transform(np.fft.ifftn, a, out, s, axes, norm)


def rfftn(
    a: Any,
    s: _Ints = None,
    axes: _Ints = None,
    norm: str | None = None,
    out: _Out = None,
    *,
    stream: Any = None,
) -> HostArray:
    """``rfft`` along the last of ``axes``, then ``fft`` along the others."""
    return _transform(np.fft.rfftn, a, out, s, axes, norm)


def irfftn(
    a: Any,
    s: _Ints = None,
    axes: _Ints = None,
    norm: str | None = None,
    out: _Out = None,
    *,
    overwrite_x: bool = False,
    stream: Any = None,
) -> HostArray:
    """The inverse of ``rfftn``."""
    return _transform(np.fft.irfftn, a, out, s, axes, norm)


def fftfreq(
    n: int, d: float = 1.0, dtype: DTypeLike = np.float64, *, stream: Any = None
) -> HostArray:
    """The frequency of each bin of ``fft``, for ``n`` samples ``d`` apart."""
    return np.fft.fftfreq(n, d).astype(_floating(dtype))


def rfftfreq(
    n: int, d: float = 1.0, dtype: DTypeLike = np.float64, *, stream: Any = None
) -> HostArray:
    """The frequency of each bin of ``rfft``, for ``n`` samples ``d`` apart."""
    return np.fft.rfftfreq(n, d).astype(_floating(dtype))


def _floating(dtype: DTypeLike) -> np.dtype[Any]:
    resolved = supported(dtype)
    if resolved.kind != "f":
        raise TypeError(f"frequencies need a floating-point dtype, not {resolved}")
    return resolved


def fftshift(
    x: Any, axes: int | _Ints = None, *, out: _Out = None, stream: Any = None
) -> HostArray:
    """Moves the zero frequency to the centre."""
    return _shift(np.fft.fftshift, x, axes, out)


def ifftshift(
    x: Any, axes: int | _Ints = None, *, out: _Out = None, stream: Any = None
) -> HostArray:
    """The inverse of ``fftshift``."""
    return _shift(np.fft.ifftshift, x, axes, out)


def _shift(function: Callable[..., HostArray], x: Any, axes: int | _Ints, out: _Out) -> HostArray:
    source = operand(x)
    # NumPy cannot roll an array that has no axes.
    result = source.copy() if source.ndim == 0 and axes is None else function(source, axes)
    if out is None:
        return result
    require_shape(writable(out), result.shape)
    return copy(result, out=out)


_KINDS: dict[str, Callable[..., HostArray]] = {
    "fft": fftn,
    "ifft": ifftn,
    "rfft": rfftn,
    "irfft": irfftn,
}


def _bound(role: str, given: Any) -> tuple[Any, ...]:
    if given is None:
        return ()
    function, *parameters = given if isinstance(given, tuple) and given else (given,)
    if not callable(function):
        raise TypeError(f"{role} must be a Python function or a tuple (function, *parameters)")
    return getattr(function, "py_func", function), *parameters


def _frozen(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    view = value.view()
    view.flags.writeable = False
    return view


class Plan:
    """``fftn``, ``ifftn``, ``rfftn`` or ``irfftn`` for inputs of one shape and dtype.

    Without ``axes`` it transforms every axis, or the last ``len(s)``.
    ``load(x, i, *parameters)`` gives each item of its input, and
    ``store(out, i, value, *parameters)`` takes each item of its output. Each is a function or
    ``(function, *parameters)``, which Python calls with flat views of ``x`` and ``out``.
    """

    is_fused = False
    refusal = None

    def __init__(
        self,
        shape: int | Sequence[int],
        dtype: DTypeLike,
        *,
        kind: str = "fft",
        axes: _Ints = None,
        s: _Ints = None,
        norm: str | None = None,
        load: Any = None,
        store: Any = None,
    ) -> None:
        if kind not in _KINDS:
            raise ValueError(f"kind must be one of {', '.join(_KINDS)}, not {kind!r}")
        if axes is None and s is not None:
            axes = range(-len(s), 0)
        self.kind, self._function = kind, _KINDS[kind]
        self._arguments = (
            None if s is None else tuple(s),
            None if axes is None else tuple(axes),
            norm,
        )
        self._load, self._store = _bound("load", load), _bound("store", store)
        self._closed = False
        # A trial run checks the arguments and finds the result's shape, by NumPy's own rules.
        sample = np.zeros(shape, supported(dtype))
        result = self._function(sample, *self._arguments)
        self.shape, self.dtype = sample.shape, sample.dtype
        self.out_shape, self.out_dtype = result.shape, result.dtype

    def execute(self, x: Any, *, out: _Out = None, stream: Any = None) -> HostArray:
        """Transforms ``x``, which without a load must have the plan's shape and dtype."""
        if self._closed:
            raise ValueError("the plan is closed")
        source = operand(x)
        if self._load:
            source = self._loaded(source, *self._load)
        elif source.shape != self.shape:
            raise ValueError(f"the plan is for shape {self.shape}, not {source.shape}")
        elif source.dtype != self.dtype:
            raise TypeError(f"the plan is for dtype {self.dtype}, not {source.dtype}")
        if not self._store:
            return self._function(source, *self._arguments, out)
        target = np.empty(self.out_shape, self.out_dtype) if out is None else writable(out)
        function, *parameters = map(_frozen, self._store)
        flat = target.flatten()
        for i, value in enumerate(self._function(source, *self._arguments).flat):
            function(flat, i, value, *parameters)
        target[...] = flat.reshape(target.shape)
        return target

    def _loaded(self, x: HostArray, function: Any, *parameters: Any) -> HostArray:
        work = np.result_type(self.dtype, 1j)
        items = np.empty(self.shape, np.finfo(work).dtype if self.kind == "rfft" else work)
        flat, *frozen = map(_frozen, (x.ravel(), *parameters))
        for i in range(items.size):
            items.flat[i] = function(flat, i, *frozen)
        return items

    def close(self) -> None:
        """Ends the plan's use. Closing twice is harmless."""
        self._closed = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
