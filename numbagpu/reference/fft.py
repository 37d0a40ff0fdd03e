"""``numpy.fft`` with numbagpu's signatures, its rules for ``out``, and ``Plan``."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from numbagpu.core import publishing as _publishing
from numbagpu.core.fast_lengths import next_fast_len, prev_fast_len
from numbagpu.core.layout import DType, as_dtype
from numbagpu.reference.arrays import queued
from numbagpu.reference.checks import (
    Axes,
    Closable,
    HostArray,
    Out,
    deliver,
    operand,
    writable,
)
from numbagpu.reference.cosines import dct, dctn, dst, dstn, idct, idctn, idst, idstn
from numbagpu.reference.filters import convolve, correlate, spectral_filter, spectral_filter2
from numbagpu.reference.hankel import fht, fhtoffset, ifht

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
    "spectral_filter2",
]

_Ints: TypeAlias = Sequence[int] | None


def _transform(function: Callable[..., HostArray], a: Any, out: Out, *arguments: Any) -> HostArray:
    """Fills ``out`` last, because NumPy would use it for intermediate results of other shapes."""
    source = operand(a)
    with np.errstate(all="ignore"):
        result = function(source, *arguments)
        # It is the source itself if no axis was transformed.
        return deliver(source.copy() if result is source else result, out)


@queued
def fft(
    a: Any,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    out: Out = None,
    *,
    stream: Any = None,
) -> HostArray:
    """The discrete Fourier transform along one axis, by `numpy.fft.fft`.

    See Also
    --------
    numbagpu.fft.fft

    Examples
    --------
    >>> ng.reference.fft.fft([3, 1])
    array([4.+0.j, 2.+0.j])
    """
    return _transform(np.fft.fft, a, out, n, axis, norm)


@queued
def ifft(
    a: Any,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    out: Out = None,
    *,
    stream: Any = None,
) -> HostArray:
    """The inverse of `fft`, by `numpy.fft.ifft`.

    See Also
    --------
    numbagpu.fft.ifft

    Examples
    --------
    >>> ng.reference.fft.ifft([4, 2])
    array([3.+0.j, 1.+0.j])
    """
    return _transform(np.fft.ifft, a, out, n, axis, norm)


@queued
def rfft(
    a: Any,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    out: Out = None,
    *,
    stream: Any = None,
) -> HostArray:
    """The first ``n // 2 + 1`` bins of the transform of real data, by `numpy.fft.rfft`.

    See Also
    --------
    numbagpu.fft.rfft

    Examples
    --------
    >>> ng.reference.fft.rfft([2, 1, 0, 1]).real
    array([4., 2., 0.])
    """
    return _transform(np.fft.rfft, a, out, n, axis, norm)


@queued
def irfft(
    a: Any,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    out: Out = None,
    *,
    overwrite_x: bool = False,
    stream: Any = None,
) -> HostArray:
    """The inverse of `rfft`. The input is left intact, whatever `overwrite_x` permits.

    See Also
    --------
    numbagpu.fft.irfft

    Examples
    --------
    >>> ng.reference.fft.irfft([4, 2, 0])
    array([2., 1., 0., 1.])
    """
    return _transform(np.fft.irfft, a, out, n, axis, norm)


@queued
def hfft(
    a: Any,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    out: Out = None,
    *,
    overwrite_x: bool = False,
    stream: Any = None,
) -> HostArray:
    """The real spectrum of a Hermitian signal, given its first half, which is left intact.

    See Also
    --------
    numbagpu.fft.hfft

    Examples
    --------
    >>> ng.reference.fft.hfft([2, 1, 0])
    array([4., 2., 0., 2.])
    """
    return _transform(np.fft.hfft, a, out, n, axis, norm)


@queued
def ihfft(
    a: Any,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    out: Out = None,
    *,
    stream: Any = None,
) -> HostArray:
    """The inverse of `hfft`, by `numpy.fft.ihfft`.

    See Also
    --------
    numbagpu.fft.ihfft

    Examples
    --------
    >>> ng.reference.fft.ihfft([4, 2, 0, 2]).real
    array([2., 1., 0.])
    """
    return _transform(np.fft.ihfft, a, out, n, axis, norm)


@queued
def fft2(
    a: Any,
    s: _Ints = None,
    axes: _Ints = (-2, -1),
    norm: str | None = None,
    out: Out = None,
    *,
    stream: Any = None,
) -> HostArray:
    """`fftn`, by default over the last two axes.

    See Also
    --------
    numbagpu.fft.fft2

    Examples
    --------
    >>> ng.reference.fft.fft2([[4, 1], [2, 1]]).real.tolist()
    [[8.0, 4.0], [2.0, 2.0]]
    """
    return _transform(np.fft.fft2, a, out, s, axes, norm)


@queued
def ifft2(
    a: Any,
    s: _Ints = None,
    axes: _Ints = (-2, -1),
    norm: str | None = None,
    out: Out = None,
    *,
    stream: Any = None,
) -> HostArray:
    """The inverse of `fft2`, by `numpy.fft.ifft2`.

    See Also
    --------
    numbagpu.fft.ifft2

    Examples
    --------
    >>> ng.reference.fft.ifft2([[8, 4], [2, 2]]).real.tolist()
    [[4.0, 1.0], [2.0, 1.0]]
    """
    return _transform(np.fft.ifft2, a, out, s, axes, norm)


@queued
def rfft2(
    a: Any,
    s: _Ints = None,
    axes: _Ints = (-2, -1),
    norm: str | None = None,
    out: Out = None,
    *,
    stream: Any = None,
) -> HostArray:
    """`rfftn`, by default over the last two axes.

    See Also
    --------
    numbagpu.fft.rfft2

    Examples
    --------
    >>> ng.reference.fft.rfft2(np.ones((4, 8))).shape
    (4, 5)
    """
    return _transform(np.fft.rfft2, a, out, s, axes, norm)


@queued
def irfft2(
    a: Any,
    s: _Ints = None,
    axes: _Ints = (-2, -1),
    norm: str | None = None,
    out: Out = None,
    *,
    overwrite_x: bool = False,
    stream: Any = None,
) -> HostArray:
    """The inverse of `rfft2`. The input is left intact, whatever `overwrite_x` permits.

    See Also
    --------
    numbagpu.fft.irfft2

    Examples
    --------
    >>> ng.reference.fft.irfft2([[8, 4], [2, 2]]).tolist()
    [[4.0, 1.0], [2.0, 1.0]]
    """
    return _transform(np.fft.irfft2, a, out, s, axes, norm)


@queued
def fftn(
    a: Any,
    s: _Ints = None,
    axes: _Ints = None,
    norm: str | None = None,
    out: Out = None,
    *,
    stream: Any = None,
) -> HostArray:
    """The discrete Fourier transform over several axes, by `numpy.fft.fftn`.

    See Also
    --------
    numbagpu.fft.fftn

    Examples
    --------
    >>> ng.reference.fft.fftn(np.ones((2, 3, 4))).item(0)
    (24+0j)
    """
    return _transform(np.fft.fftn, a, out, s, axes, norm)


@queued
def ifftn(
    a: Any,
    s: _Ints = None,
    axes: _Ints = None,
    norm: str | None = None,
    out: Out = None,
    *,
    stream: Any = None,
) -> HostArray:
    """The inverse of `fftn`, by `numpy.fft.ifftn`.

    See Also
    --------
    numbagpu.fft.ifftn

    Examples
    --------
    >>> ng.reference.fft.ifftn(np.ones((2, 2, 2))).item(0)
    (1+0j)
    """
    return _transform(np.fft.ifftn, a, out, s, axes, norm)


@queued
def rfftn(
    a: Any,
    s: _Ints = None,
    axes: _Ints = None,
    norm: str | None = None,
    out: Out = None,
    *,
    stream: Any = None,
) -> HostArray:
    """`rfft` along the last of `axes`, then `fft` along the others.

    See Also
    --------
    numbagpu.fft.rfftn

    Examples
    --------
    >>> ng.reference.fft.rfftn(np.ones((2, 4, 8))).shape
    (2, 4, 5)
    """
    return _transform(np.fft.rfftn, a, out, s, axes, norm)


@queued
def irfftn(
    a: Any,
    s: _Ints = None,
    axes: _Ints = None,
    norm: str | None = None,
    out: Out = None,
    *,
    overwrite_x: bool = False,
    stream: Any = None,
) -> HostArray:
    """The inverse of `rfftn`. The input is left intact, whatever `overwrite_x` permits.

    See Also
    --------
    numbagpu.fft.irfftn

    Examples
    --------
    >>> ng.reference.fft.irfftn(np.ones((2, 4, 5))).shape
    (2, 4, 8)
    """
    return _transform(np.fft.irfftn, a, out, s, axes, norm)


@queued
def fftfreq(
    n: int, d: float = 1.0, dtype: DTypeLike = np.float64, *, device: Any = None, stream: Any = None
) -> HostArray:
    """The frequency of each bin of `fft`, for `n` samples `d` apart, as a NumPy array.

    See Also
    --------
    numbagpu.fft.fftfreq

    Examples
    --------
    >>> ng.reference.fft.fftfreq(4).tolist()
    [0.0, 0.25, -0.5, -0.25]
    """
    return np.fft.fftfreq(n, d).astype(_floating(dtype))


@queued
def rfftfreq(
    n: int, d: float = 1.0, dtype: DTypeLike = np.float64, *, device: Any = None, stream: Any = None
) -> HostArray:
    """The frequency of each bin of `rfft`, for `n` samples `d` apart, as a NumPy array.

    See Also
    --------
    numbagpu.fft.rfftfreq

    Examples
    --------
    >>> ng.reference.fft.rfftfreq(4).tolist()
    [0.0, 0.25, 0.5]
    """
    return np.fft.rfftfreq(n, d).astype(_floating(dtype))


def _floating(dtype: DTypeLike) -> DType:
    resolved = as_dtype(dtype)
    if resolved.kind != "f":
        raise TypeError(f"frequencies need a floating-point dtype, not {resolved}")
    return resolved


@queued
def fftshift(x: Any, axes: Axes = None, *, out: Out = None, stream: Any = None) -> HostArray:
    """Moves the zero frequency to the centre, by `numpy.fft.fftshift`.

    See Also
    --------
    numbagpu.fft.fftshift

    Examples
    --------
    >>> ng.reference.fft.fftshift([0, 1, 2, -2, -1]).tolist()
    [-2, -1, 0, 1, 2]
    """
    return _shift(np.fft.fftshift, x, axes, out)


@queued
def ifftshift(x: Any, axes: Axes = None, *, out: Out = None, stream: Any = None) -> HostArray:
    """The inverse of `fftshift`, by `numpy.fft.ifftshift`.

    See Also
    --------
    numbagpu.fft.ifftshift

    Examples
    --------
    >>> ng.reference.fft.ifftshift([-2, -1, 0, 1, 2]).tolist()
    [0, 1, 2, -2, -1]
    """
    return _shift(np.fft.ifftshift, x, axes, out)


def _shift(function: Callable[..., HostArray], x: Any, axes: Axes, out: Out) -> HostArray:
    source = operand(x)
    # NumPy cannot roll an array that has no axes.
    result = source.copy() if source.ndim == 0 and axes is None else function(source, axes)
    with np.errstate(all="ignore"):
        return deliver(result, out, "unsafe")


@queued
def layer(x: Any, layer: int, *, inverse: bool = False, stream: Any = None) -> HostArray:
    """Does the butterflies between items ``2**layer`` apart in place, and returns `x`.

    See Also
    --------
    numbagpu.fft.layer

    Examples
    --------
    >>> ng.reference.fft.layer(np.array([3, 1, 5, 2], complex), 0).real
    array([4., 2., 7., 3.])
    """
    values, layer = writable(x, "x"), operator.index(layer)
    if values.dtype.kind != "c":
        raise TypeError(f"x has dtype {values.dtype}; convert it to complex64 or complex128")
    if not values.ndim or values.shape[-1].bit_count() != 1:
        raise ValueError(f"x has shape {values.shape}; its last axis must be a power of two long")
    if not 0 <= layer < values.shape[-1].bit_length() - 1:
        raise ValueError(f"there is no layer {layer} for a length of {values.shape[-1]}")
    apart, indices = 1 << layer, np.arange(values.shape[-1])
    first = indices[indices & apart == 0]
    twiddles = np.exp((1j if inverse else -1j) * np.pi * (first % apart) / apart)
    upper, turned = values[..., first], values[..., first + apart] * twiddles
    values[..., first], values[..., first + apart] = upper + turned, upper - turned
    return values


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


class Plan(Closable):
    """`fftn`, `ifftn`, `rfftn` or `irfftn` for inputs of one shape and dtype.

    Python itself calls `load` and `store` for each item, with flat views of the input and the
    output. So they are slow, and ``is_fused`` is always False.

    See Also
    --------
    numbagpu.fft.Plan

    Examples
    --------
    >>> ng.reference.fft.Plan(4, "float64", kind="rfft").execute(np.ones(4)).real
    array([4., 0., 0.])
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
        self._arguments = *(None if each is None else tuple(each) for each in (s, axes)), norm
        self._load, self._store = _bound("load", load), _bound("store", store)
        # A trial run checks the arguments and finds the result's shape, by NumPy's own rules.
        sample = np.zeros(shape, as_dtype(dtype))
        result = self._function(sample, *self._arguments)
        self.shape, self.dtype = sample.shape, sample.dtype
        self.out_shape, self.out_dtype = result.shape, result.dtype

    @queued
    def execute(self, x: Any, *, out: Out = None, stream: Any = None) -> HostArray:
        """Transforms `x`, which without a load must have the plan's shape and dtype."""
        if self._is_closed:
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


_publishing.publish(globals())
