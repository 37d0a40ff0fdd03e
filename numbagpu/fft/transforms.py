"""The transforms of ``numpy.fft``. Results follow NumPy 2, with axes ordered as the input's."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Sequence
from typing import Any

from numbagpu.arrays import Out
from numbagpu.fft.planner import plan_transform
from numbagpu.fft.rules import as_axes, as_lengths, checked_length
from numbagpu.runtime.dispatch.call import run

_Ints = Sequence[int] | None


def _one_axis(
    name: str,
    a: Any,
    n: int | None,
    axis: int,
    norm: str | None,
    out: Out | None,
    stream: Any,
    overwrite: bool = False,
) -> Out:
    s = None if n is None else (checked_length(operator.index(n)),)
    request = (name, s, (operator.index(axis),), norm, overwrite)
    return run(plan_transform, request, (a,), out, stream)


def _many_axes(
    name: str,
    a: Any,
    s: _Ints,
    axes: _Ints,
    norm: str | None,
    out: Out | None,
    stream: Any,
    overwrite: bool = False,
) -> Out:
    lengths = as_lengths(s)
    if lengths is not None and axes is None:
        message = "as in NumPy 2, give `axes` whenever `s` is given"
        warnings.warn(message, DeprecationWarning, stacklevel=3)
    if lengths is not None and None in lengths:
        message = "as in NumPy 2, `s` should not contain None; -1 takes the input's length"
        warnings.warn(message, DeprecationWarning, stacklevel=3)
    return run(plan_transform, (name, lengths, as_axes(axes), norm, overwrite), (a,), out, stream)


def fft(
    a: Any,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    out: Out | None = None,
    *,
    stream: Any = None,
) -> Out:
    """The discrete Fourier transform, along one axis."""
    return _one_axis("fft", a, n, axis, norm, out, stream)


def ifft(
    a: Any,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    out: Out | None = None,
    *,
    stream: Any = None,
) -> Out:
    """The inverse transform, along one axis."""
    return _one_axis("ifft", a, n, axis, norm, out, stream)


def rfft(
    a: Any,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    out: Out | None = None,
    *,
    stream: Any = None,
) -> Out:
    """The non-negative frequencies of real input, along one axis."""
    return _one_axis("rfft", a, n, axis, norm, out, stream)


def irfft(
    a: Any,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    out: Out | None = None,
    *,
    overwrite_x: bool = False,
    stream: Any = None,
) -> Out:
    """The real signal with this half spectrum, along one axis.

    The input is left intact. ``overwrite_x`` gives it up as scratch, which can save a copy.
    """
    return _one_axis("irfft", a, n, axis, norm, out, stream, overwrite_x)


def hfft(
    a: Any,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    out: Out | None = None,
    *,
    overwrite_x: bool = False,
    stream: Any = None,
) -> Out:
    """The real spectrum of a Hermitian signal, given by its first half, along one axis.

    The input is left intact. ``overwrite_x`` gives it up as scratch, which can save a copy.
    """
    return _one_axis("hfft", a, n, axis, norm, out, stream, overwrite_x)


def ihfft(
    a: Any,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    out: Out | None = None,
    *,
    stream: Any = None,
) -> Out:
    """The inverse of ``hfft``, along one axis."""
    return _one_axis("ihfft", a, n, axis, norm, out, stream)


def fft2(
    a: Any,
    s: _Ints = None,
    axes: _Ints = (-2, -1),
    norm: str | None = None,
    out: Out | None = None,
    *,
    stream: Any = None,
) -> Out:
    """The discrete Fourier transform, over two axes."""
    return _many_axes("fft", a, s, axes, norm, out, stream)


def ifft2(
    a: Any,
    s: _Ints = None,
    axes: _Ints = (-2, -1),
    norm: str | None = None,
    out: Out | None = None,
    *,
    stream: Any = None,
) -> Out:
    """The inverse transform, over two axes."""
    return _many_axes("ifft", a, s, axes, norm, out, stream)


def rfft2(
    a: Any,
    s: _Ints = None,
    axes: _Ints = (-2, -1),
    norm: str | None = None,
    out: Out | None = None,
    *,
    stream: Any = None,
) -> Out:
    """The non-negative frequencies of real input, over two axes."""
    return _many_axes("rfft", a, s, axes, norm, out, stream)


def irfft2(
    a: Any,
    s: _Ints = None,
    axes: _Ints = (-2, -1),
    norm: str | None = None,
    out: Out | None = None,
    *,
    overwrite_x: bool = False,
    stream: Any = None,
) -> Out:
    """The real signal with this half spectrum, over two axes.

    The input is left intact. ``overwrite_x`` gives it up as scratch, which can save a copy.
    """
    return _many_axes("irfft", a, s, axes, norm, out, stream, overwrite_x)


def fftn(
    a: Any,
    s: _Ints = None,
    axes: _Ints = None,
    norm: str | None = None,
    out: Out | None = None,
    *,
    stream: Any = None,
) -> Out:
    """The discrete Fourier transform, over any axes."""
    return _many_axes("fft", a, s, axes, norm, out, stream)


def ifftn(
    a: Any,
    s: _Ints = None,
    axes: _Ints = None,
    norm: str | None = None,
    out: Out | None = None,
    *,
    stream: Any = None,
) -> Out:
    """The inverse transform, over any axes."""
    return _many_axes("ifft", a, s, axes, norm, out, stream)


def rfftn(
    a: Any,
    s: _Ints = None,
    axes: _Ints = None,
    norm: str | None = None,
    out: Out | None = None,
    *,
    stream: Any = None,
) -> Out:
    """The non-negative frequencies of real input, over any axes."""
    return _many_axes("rfft", a, s, axes, norm, out, stream)


def irfftn(
    a: Any,
    s: _Ints = None,
    axes: _Ints = None,
    norm: str | None = None,
    out: Out | None = None,
    *,
    overwrite_x: bool = False,
    stream: Any = None,
) -> Out:
    """The real signal with this half spectrum, over any axes.

    The input is left intact. ``overwrite_x`` gives it up as scratch, which can save a copy.
    """
    return _many_axes("irfft", a, s, axes, norm, out, stream, overwrite_x)
