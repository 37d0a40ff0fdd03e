"""The cosine and sine transforms of ``scipy.fft``."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from numbagpu.arrays import Out
from numbagpu.core.layout import Ints
from numbagpu.fft.dct.planner import plan_cosines
from numbagpu.fft.scipy_rules import many_axes, one_axis
from numbagpu.runtime.dispatch.call import run

__all__ = ["dct", "dctn", "dst", "dstn", "idct", "idctn", "idst", "idstn"]

_Ints = int | Sequence[int] | None


def _transform(
    kind: str,
    inverse: bool,
    x: Any,
    type: int,
    extent: tuple[Ints | None, Ints | None],
    norm: str | None,
    orthogonalize: bool | None,
    out: Out | None,
    stream: Any,
) -> Out:
    orthogonalize = None if orthogonalize is None else bool(orthogonalize)
    request = (kind, inverse, operator.index(type), *extent, norm, orthogonalize)
    return run(plan_cosines, request, (x,), out, stream)


def dct(
    x: Any,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    *,
    overwrite_x: bool = False,
    orthogonalize: bool | None = None,
    out: Out | None = None,
    stream: Any = None,
) -> Out:
    """The discrete cosine transform along one axis, as `scipy.fft.dct`.

    Parameters
    ----------
    x : CUDA array
        Of any dtype and strides. The parts of complex items are transformed separately.
    type : {1, 2, 3, 4}, default 2
        The type, with SciPy's definitions.
    n : int, optional
        The number of points, to which `x` is cropped or padded with zeros. By default, its length.
    axis : int, default -1
        The transformed axis. The others are a batch.
    norm : {"backward", "ortho", "forward"}, optional
        Whether the inverse is normalised (the default), both directions alike, or the forward one.
    overwrite_x : bool, default False
        Accepted and ignored, since it would save nothing. To work in place, pass ``out=x``.
    orthogonalize : bool, optional
        Whether the end terms are weighted to make the matrix orthogonal. By default, only if `norm`
        is "ortho". Unlike in SciPy, it applies to complex input too.
    out : CUDA array, optional
        Has the shape of the result, and any dtype that it casts to under the rule "same_kind". It
        may overlap `x` in any way.
    stream : stream, optional
        Where the work is queued, by default on the stream of `x`. The call does not wait.

    Returns
    -------
    CUDA array
        `out`, or else a new array with `n` terms along `axis`, whose axes lie in memory in the
        order of those of `x`. It is single precision for float16, bfloat16, float32 and complex64
        input, and otherwise double; and complex if `x` is.

    Raises
    ------
    TypeError
        If `x` is on the host, or the result does not cast to the dtype of `out`.
    ValueError
        If `type` or `norm` is unknown, `n` is below 1 (or 2, for a DCT of type 1), or `out` has
        another shape or is read-only.
    numpy.exceptions.AxisError
        If `x` has no such axis.

    Examples
    --------
    >>> x = ng.to_device(np.float32([1, 1, 1, 1]))
    >>> np.allclose(ng.to_host(ng.fft.dct(x, norm="ortho")), [2, 0, 0, 0], atol=1e-6)
    True
    """
    return _transform("dct", False, x, type, one_axis(n, axis), norm, orthogonalize, out, stream)


def idct(
    x: Any,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    *,
    overwrite_x: bool = False,
    orthogonalize: bool | None = None,
    out: Out | None = None,
    stream: Any = None,
) -> Out:
    """The inverse of `dct` of the same type, as `scipy.fft.idct`.

    Parameters
    ----------
    x, type, n, axis, norm, overwrite_x, orthogonalize, out, stream
        As for `dct`.

    Returns
    -------
    CUDA array
        `out`, or else a new array with `n` items along `axis`.

    See Also
    --------
    dct : Describes the dtypes and the errors.

    Examples
    --------
    >>> terms = ng.to_device(np.float32([2, 0, 0, 0]))
    >>> np.allclose(ng.to_host(ng.fft.idct(terms, norm="ortho")), [1, 1, 1, 1])
    True
    """
    return _transform("dct", True, x, type, one_axis(n, axis), norm, orthogonalize, out, stream)


def dst(
    x: Any,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    *,
    overwrite_x: bool = False,
    orthogonalize: bool | None = None,
    out: Out | None = None,
    stream: Any = None,
) -> Out:
    """The discrete sine transform along one axis, as `scipy.fft.dst`.

    Parameters
    ----------
    x, type, n, axis, norm, overwrite_x, orthogonalize, out, stream
        As for `dct`.

    Returns
    -------
    CUDA array
        `out`, or else a new array with `n` items along `axis`.

    See Also
    --------
    dct : Describes the dtypes and the errors.

    Examples
    --------
    >>> x = ng.to_device(np.float32([1, -1, 1, -1]))
    >>> np.allclose(ng.to_host(ng.fft.dst(x, norm="ortho")), [0, 0, 0, 2], atol=1e-6)
    True
    """
    return _transform("dst", False, x, type, one_axis(n, axis), norm, orthogonalize, out, stream)


def idst(
    x: Any,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    *,
    overwrite_x: bool = False,
    orthogonalize: bool | None = None,
    out: Out | None = None,
    stream: Any = None,
) -> Out:
    """The inverse of `dst` of the same type, as `scipy.fft.idst`.

    Parameters
    ----------
    x, type, n, axis, norm, overwrite_x, orthogonalize, out, stream
        As for `dct`.

    Returns
    -------
    CUDA array
        `out`, or else a new array with `n` items along `axis`.

    See Also
    --------
    dct : Describes the dtypes and the errors.

    Examples
    --------
    >>> terms = ng.to_device(np.float32([0, 0, 0, 2]))
    >>> np.allclose(ng.to_host(ng.fft.idst(terms, norm="ortho")), [1, -1, 1, -1])
    True
    """
    return _transform("dst", True, x, type, one_axis(n, axis), norm, orthogonalize, out, stream)


def dctn(
    x: Any,
    type: int = 2,
    s: _Ints = None,
    axes: _Ints = None,
    norm: str | None = None,
    *,
    overwrite_x: bool = False,
    orthogonalize: bool | None = None,
    out: Out | None = None,
    stream: Any = None,
) -> Out:
    """The discrete cosine transform over any axes, as `scipy.fft.dctn`.

    Parameters
    ----------
    s : int or sequence of int, optional
        The number of points along each of `axes`, to which `x` is cropped or padded with zeros. -1
        keeps the length of `x`, as does the default.
    axes : int or sequence of int, optional
        The transformed axes: by default all, or with `s` the last ``len(s)``.
    x, type, norm, overwrite_x, orthogonalize, out, stream
        As for `dct`.

    Returns
    -------
    CUDA array
        `out`, or else a new array with the lengths `s` along `axes`.

    Raises
    ------
    ValueError
        If `s` and `axes` differ in length or are not integers, or an axis is repeated.

    See Also
    --------
    dct : Describes the dtypes and the other errors.

    Examples
    --------
    >>> x = ng.to_device(np.float32([[1, 1], [1, 1]]))
    >>> np.allclose(ng.to_host(ng.fft.dctn(x, norm="ortho")), [[2, 0], [0, 0]], atol=1e-6)
    True
    """
    return _transform("dct", False, x, type, many_axes(s, axes), norm, orthogonalize, out, stream)


def idctn(
    x: Any,
    type: int = 2,
    s: _Ints = None,
    axes: _Ints = None,
    norm: str | None = None,
    *,
    overwrite_x: bool = False,
    orthogonalize: bool | None = None,
    out: Out | None = None,
    stream: Any = None,
) -> Out:
    """The inverse of `dctn` of the same type, as `scipy.fft.idctn`.

    Parameters
    ----------
    x, type, s, axes, norm, overwrite_x, orthogonalize, out, stream
        As for `dctn`.

    Returns
    -------
    CUDA array
        `out`, or else a new array with the lengths `s` along `axes`.

    See Also
    --------
    dctn : Describes the dtypes and the errors.

    Examples
    --------
    >>> terms = ng.to_device(np.float32([[2, 0], [0, 0]]))
    >>> np.allclose(ng.to_host(ng.fft.idctn(terms, norm="ortho")), [[1, 1], [1, 1]])
    True
    """
    return _transform("dct", True, x, type, many_axes(s, axes), norm, orthogonalize, out, stream)


def dstn(
    x: Any,
    type: int = 2,
    s: _Ints = None,
    axes: _Ints = None,
    norm: str | None = None,
    *,
    overwrite_x: bool = False,
    orthogonalize: bool | None = None,
    out: Out | None = None,
    stream: Any = None,
) -> Out:
    """The discrete sine transform over any axes, as `scipy.fft.dstn`.

    Parameters
    ----------
    x, type, s, axes, norm, overwrite_x, orthogonalize, out, stream
        As for `dctn`.

    Returns
    -------
    CUDA array
        `out`, or else a new array with the lengths `s` along `axes`.

    See Also
    --------
    dctn : Describes the dtypes and the errors.

    Examples
    --------
    >>> x = ng.to_device(np.float32([[1, -1], [-1, 1]]))
    >>> np.allclose(ng.to_host(ng.fft.dstn(x, norm="ortho")), [[0, 0], [0, 2]], atol=1e-6)
    True
    """
    return _transform("dst", False, x, type, many_axes(s, axes), norm, orthogonalize, out, stream)


def idstn(
    x: Any,
    type: int = 2,
    s: _Ints = None,
    axes: _Ints = None,
    norm: str | None = None,
    *,
    overwrite_x: bool = False,
    orthogonalize: bool | None = None,
    out: Out | None = None,
    stream: Any = None,
) -> Out:
    """The inverse of `dstn` of the same type, as `scipy.fft.idstn`.

    Parameters
    ----------
    x, type, s, axes, norm, overwrite_x, orthogonalize, out, stream
        As for `dctn`.

    Returns
    -------
    CUDA array
        `out`, or else a new array with the lengths `s` along `axes`.

    See Also
    --------
    dctn : Describes the dtypes and the errors.

    Examples
    --------
    >>> terms = ng.to_device(np.float32([[0, 0], [0, 2]]))
    >>> np.allclose(ng.to_host(ng.fft.idstn(terms, norm="ortho")), [[1, -1], [-1, 1]])
    True
    """
    return _transform("dst", True, x, type, many_axes(s, axes), norm, orthogonalize, out, stream)
