"""The transforms of ``numpy.fft``. Results follow NumPy 2, with axes ordered as the input's."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Sequence
from typing import Any

from numbagpu.arrays import Out
from numbagpu.core.layout import Ints
from numbagpu.fft import rules
from numbagpu.fft.planner import add_call
from numbagpu.fft.rules import Lengths, as_axes, as_lengths, checked_length
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.programs import Builder

__all__ = [
    "fft",
    "fft2",
    "fftn",
    "hfft",
    "ifft",
    "ifft2",
    "ifftn",
    "ihfft",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftn",
]

_Ints = Sequence[int] | None
# The name, s, axes, norm and overwrite_x. A plain tuple, since every call makes one.
Request = tuple[str, Lengths | None, Ints | None, str | None, bool]


def plan_transform(builder: Builder, request: Request, may_link: bool = False) -> None:
    (x,), (name, s, axes, norm, overwrite) = builder.inputs, request
    problem = rules.problem_of(name, x.shape, x.dtype, s, axes, norm)
    add_call(builder, problem, overwrite, may_link)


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
    """The discrete Fourier transform along one axis, as `numpy.fft.fft`.

    Parameters
    ----------
    a : CUDA array
        Of any dtype and strides. It is left intact, unless `out` overlaps it.
    n : int, optional
        The number of points, to which `a` is cropped or padded with zeros. By default, its length.
    axis : int, default -1
        The transformed axis. The others are a batch.
    norm : {"backward", "ortho", "forward"}, optional
        Whether the inverse is divided by the number of points (the default), both directions by its
        square root, or the forward transform by it.
    out : CUDA array, optional
        Has the shape of the result, and any dtype that it casts to under the rule "same_kind". It
        may overlap `a` in any way.
    stream : stream, optional
        Where the work is queued, by default on the stream of `a`. The call does not wait.

    Returns
    -------
    CUDA array
        `out`, or else a new array with `n` bins along `axis`, whose axes lie in memory in the order
        of those of `a`. It is complex64 for float16, bfloat16, float32 and complex64 input, and
        otherwise complex128.

    Raises
    ------
    TypeError
        If `a` is on the host, or the result does not cast to the dtype of `out`.
    ValueError
        If `n` is below 1, `norm` is unknown, or `out` has another shape or is read-only.
    numpy.exceptions.AxisError
        If `a` has no such axis.

    See Also
    --------
    Plan : Plans in advance, and can run your own functions inside the transform.

    Examples
    --------
    >>> x = ng.to_device(np.float32([1, 2, 3, 4]))
    >>> np.allclose(ng.to_host(ng.fft.fft(x)), [10, -2 + 2j, -2, -2 - 2j])
    True
    """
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
    """The inverse of `fft`, as `numpy.fft.ifft`.

    Parameters
    ----------
    a, n, axis, norm, out, stream
        As for `fft`.

    Returns
    -------
    CUDA array
        `out`, or else a new complex array with `n` samples along `axis`.

    See Also
    --------
    fft : Describes the dtypes and the errors.

    Examples
    --------
    >>> spectrum = ng.to_device(np.complex64([10, -2 + 2j, -2, -2 - 2j]))
    >>> np.allclose(ng.to_host(ng.fft.ifft(spectrum)), [1, 2, 3, 4])
    True
    """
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
    """The non-negative frequencies of real input, as `numpy.fft.rfft`.

    Parameters
    ----------
    a, n, axis, norm, out, stream
        As for `fft`.

    Returns
    -------
    CUDA array
        `out`, or else a new complex array with ``n // 2 + 1`` bins along `axis`.

    Raises
    ------
    TypeError
        If `a` is complex.

    See Also
    --------
    fft : Describes the dtypes and the other errors.

    Examples
    --------
    >>> x = ng.to_device(np.float32([1, 2, 3, 4]))
    >>> np.allclose(ng.to_host(ng.fft.rfft(x)), [10, -2 + 2j, -2])
    True
    """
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
    """The real signal that has this half spectrum, as `numpy.fft.irfft`.

    Parameters
    ----------
    a : CUDA array
        The bins from zero up. The imaginary parts of bin 0 and of the Nyquist bin are ignored. It
        is left intact, unless `out` overlaps it or `overwrite_x` is true.
    n : int, optional
        The length of the signal, by default ``2 * (m - 1)`` for ``m`` bins; so give it for an odd
        one. `a` is cropped or padded to ``n // 2 + 1`` bins.
    axis, norm, out, stream
        As for `fft`.
    overwrite_x : bool, default False
        Gives `a` up as scratch, which can save a copy.

    Returns
    -------
    CUDA array
        `out`, or else a new real array with `n` samples along `axis`. As in NumPy, float16 input
        gives float16.

    See Also
    --------
    fft : Describes the dtypes and the errors.

    Examples
    --------
    >>> half = ng.to_device(np.complex64([10, -2 + 2j, -2]))
    >>> np.allclose(ng.to_host(ng.fft.irfft(half)), [1, 2, 3, 4])
    True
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
    """The real spectrum of a Hermitian signal, given its first half, as `numpy.fft.hfft`.

    Parameters
    ----------
    a, n, axis, norm, out, overwrite_x, stream
        As for `irfft`.

    Returns
    -------
    CUDA array
        `out`, or else a new real array with `n` bins along `axis`.

    See Also
    --------
    fft : Describes the dtypes and the errors.

    Examples
    --------
    >>> half = ng.to_device(np.complex64([10, -2 + 2j, -2]))
    >>> np.allclose(ng.to_host(ng.fft.hfft(half)), [4, 16, 12, 8])
    True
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
    """The inverse of `hfft`, as `numpy.fft.ihfft`.

    Parameters
    ----------
    a, n, axis, norm, out, stream
        As for `fft`.

    Returns
    -------
    CUDA array
        `out`, or else a new complex array with ``n // 2 + 1`` samples along `axis`.

    Raises
    ------
    TypeError
        If `a` is complex.

    See Also
    --------
    fft : Describes the dtypes and the other errors.

    Examples
    --------
    >>> x = ng.to_device(np.float32([1, 2, 3, 4]))
    >>> np.allclose(ng.to_host(ng.fft.ihfft(x)), [2.5, -0.5 - 0.5j, -0.5])
    True
    """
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
    """`fftn`, by default over the last two axes.

    Parameters
    ----------
    a, s, axes, norm, out, stream
        As for `fftn`.

    Returns
    -------
    CUDA array
        `out`, or else a new complex array.

    See Also
    --------
    fftn : Describes the dtypes and the errors.

    Examples
    --------
    >>> x = ng.to_device(np.float32([[1, 2], [3, 4]]))
    >>> np.allclose(ng.to_host(ng.fft.fft2(x)), [[10, -2], [-4, 0]])
    True
    """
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
    """`ifftn`, by default over the last two axes.

    Parameters
    ----------
    a, s, axes, norm, out, stream
        As for `ifftn`.

    Returns
    -------
    CUDA array
        `out`, or else a new complex array.

    See Also
    --------
    ifftn : Describes the dtypes and the errors.

    Examples
    --------
    >>> spectrum = ng.to_device(np.complex64([[10, -2], [-4, 0]]))
    >>> np.allclose(ng.to_host(ng.fft.ifft2(spectrum)), [[1, 2], [3, 4]])
    True
    """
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
    """`rfftn`, by default over the last two axes.

    Parameters
    ----------
    a, s, axes, norm, out, stream
        As for `rfftn`.

    Returns
    -------
    CUDA array
        `out`, or else a new complex array.

    See Also
    --------
    rfftn : Describes the dtypes and the errors.

    Examples
    --------
    >>> ng.fft.rfft2(ng.zeros((2, 3, 8), "float32")).shape
    (2, 3, 5)
    """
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
    """`irfftn`, by default over the last two axes.

    Parameters
    ----------
    a, s, axes, norm, out, overwrite_x, stream
        As for `irfftn`.

    Returns
    -------
    CUDA array
        `out`, or else a new real array.

    See Also
    --------
    irfftn : Describes the dtypes and the errors.

    Examples
    --------
    >>> spectrum = ng.to_device(np.complex64([[10, -2], [-4, 0]]))
    >>> np.allclose(ng.to_host(ng.fft.irfft2(spectrum)), [[1, 2], [3, 4]])
    True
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
    """The discrete Fourier transform over any axes, as `numpy.fft.fftn`.

    Parameters
    ----------
    s : sequence of int, optional
        The number of points along each of `axes`, to which `a` is cropped or padded with zeros. -1
        keeps the length of `a`, as does the default.
    axes : sequence of int, optional
        The transformed axes, by default all. One that is repeated is transformed again.
    a, norm, out, stream
        As for `fft`.

    Returns
    -------
    CUDA array
        `out`, or else a new complex array with the lengths `s` along `axes`.

    Raises
    ------
    ValueError
        If `s` and `axes` differ in length.

    Warns
    -----
    DeprecationWarning
        As in NumPy 2, if `s` comes without `axes` or contains None.

    See Also
    --------
    fft : Describes the dtypes and the other errors.

    Examples
    --------
    >>> x = ng.to_device(np.float32([[1, 2], [3, 4]]))
    >>> np.allclose(ng.to_host(ng.fft.fftn(x)), [[10, -2], [-4, 0]])
    True
    """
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
    """The inverse of `fftn`, as `numpy.fft.ifftn`.

    Parameters
    ----------
    a, s, axes, norm, out, stream
        As for `fftn`.

    Returns
    -------
    CUDA array
        `out`, or else a new complex array with the lengths `s` along `axes`.

    See Also
    --------
    fftn : Describes the dtypes and the errors.

    Examples
    --------
    >>> spectrum = ng.to_device(np.complex64([[10, -2], [-4, 0]]))
    >>> np.allclose(ng.to_host(ng.fft.ifftn(spectrum)), [[1, 2], [3, 4]])
    True
    """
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
    """`fftn` of real input, with half of the last of `axes`, as `numpy.fft.rfftn`.

    Parameters
    ----------
    a, s, axes, norm, out, stream
        As for `fftn`.

    Returns
    -------
    CUDA array
        `out`, or else a new complex array with ``s[-1] // 2 + 1`` bins along ``axes[-1]``.

    Raises
    ------
    TypeError
        If `a` is complex.
    IndexError
        If `axes` is empty.

    See Also
    --------
    fftn : Describes the dtypes and the other errors.

    Examples
    --------
    >>> ng.fft.rfftn(ng.zeros((2, 3, 8), "float32")).shape
    (2, 3, 5)
    """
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
    """The inverse of `rfftn`, as `numpy.fft.irfftn`.

    Parameters
    ----------
    s : sequence of int, optional
        The lengths of the signal along `axes`. By default the last is ``2 * (m - 1)`` for ``m``
        bins, and the others are those of `a`.
    a, axes, norm, out, stream
        As for `fftn`.
    overwrite_x : bool, default False
        Gives `a` up as scratch, which can save a copy.

    Returns
    -------
    CUDA array
        `out`, or else a new real array with the lengths `s` along `axes`.

    Raises
    ------
    IndexError
        If `axes` is empty.

    See Also
    --------
    fftn : Describes the dtypes and the other errors.

    Examples
    --------
    >>> ng.fft.irfftn(ng.zeros((3, 5), "complex64"), s=(3, 9), axes=(0, 1)).shape
    (3, 9)
    """
    return _many_axes("irfft", a, s, axes, norm, out, stream, overwrite_x)
