"""The cosine and sine transforms of ``scipy.fft``, from their definitions."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from numbagpu.reference.arrays import queued
from numbagpu.reference.checks import (
    Axes,
    HostArray,
    Out,
    deliver,
    floating,
    operand,
)

__all__ = ["dct", "dctn", "dst", "dstn", "idct", "idctn", "idst", "idstn"]

# Twice the offsets a and b, in the sum over j of x[j] * cos or sin(2 pi (j + a) (k + b) / period).
_OFFSETS = {
    "dct": {1: (0, 0), 2: (1, 0), 3: (0, 1), 4: (1, 1)},
    "dst": {1: (2, 2), 2: (1, 2), 3: (2, 1), 4: (1, 1)},
}
_NORM_POWERS = {None: 0.0, "backward": 0.0, "ortho": 0.5, "forward": 1.0}


def _along_last(
    kind: str, type: int, x: HostArray, n: int, power: float, orthogonalize: bool
) -> HostArray:
    period = 2 * n if type != 1 else 2 * (n - 1 if kind == "dct" else n + 1)
    if not period:
        raise ValueError("a DCT of type 1 needs at least 2 points")
    inputs, outputs = (2 * np.arange(n) + offset for offset in _OFFSETS[kind][type])
    # An item on an axis of symmetry occurs once in a period, and the others twice.
    weights = np.where(inputs % period, 2.0, np.sqrt(2) if orthogonalize else 1.0)
    count = min(n, x.shape[-1])
    spread = np.zeros((*x.shape[:-1], 4 * period))
    spread[..., inputs[:count]] = x[..., :count] * weights[:count]
    sums = np.fft.rfft(spread)[..., outputs]
    result: HostArray = (sums.real if kind == "dct" else -sums.imag) / period**power
    return np.where(outputs % period, result, result / np.sqrt(2)) if orthogonalize else result


def _one_axis(n: int | None, axis: int) -> tuple[int | None, int]:
    if n is not None and operator.index(n) < 1:
        raise ValueError(f"a transform needs at least 1 point, not {n}")
    return n, operator.index(axis)


def _integers(name: str, value: Any) -> list[int]:
    try:
        return [operator.index(item) for item in (value if np.iterable(value) else [value])]
    except TypeError:
        raise ValueError(f"{name} must be an integer or a sequence of them") from None


def _lengths_by_axis(shape: tuple[int, ...], s: Axes, axes: Axes) -> dict[int, int]:
    lengths = None if s is None else _integers("s", s)
    last = range(-len(shape if lengths is None else lengths), 0)
    chosen = normalize_axis_tuple(_integers("axes", last if axes is None else axes), len(shape))
    if lengths is None or not chosen:
        lengths = [-1] * len(chosen)
    if len(lengths) != len(chosen):
        raise ValueError(f"s has {len(lengths)} entries, but axes has {len(chosen)}")
    found = {axis: shape[axis] if n == -1 else n for axis, n in zip(chosen, lengths, strict=True)}
    if any(n < 1 for n in found.values()):
        raise ValueError(f"a transform needs at least 1 point, not {min(found.values())}")
    return found


def _transform(
    kind: str,
    inverse: bool,
    x: Any,
    type: int,
    s: Axes,
    axes: Axes,
    norm: str | None,
    orthogonalize: bool | None,
    out: Out,
) -> HostArray:
    result = operand(x).copy()
    if operator.index(type) not in _OFFSETS[kind]:
        raise ValueError(f"type must be 1, 2, 3 or 4, not {type}")
    if norm not in _NORM_POWERS:
        raise ValueError(f'norm must be "backward", "ortho" or "forward", not {norm!r}')
    type = {2: 3, 3: 2}.get(type, type) if inverse else type
    power = 1 - _NORM_POWERS[norm] if inverse else _NORM_POWERS[norm]
    orthogonalize = norm == "ortho" if orthogonalize is None else orthogonalize
    dtype = floating(result.dtype)
    for axis, n in _lengths_by_axis(result.shape, s, axes).items():
        lines = np.moveaxis(result, axis, -1)
        done = _along_last(kind, type, lines.real, n, power, orthogonalize).astype(dtype)
        if dtype.kind == "c":
            done += 1j * _along_last(kind, type, lines.imag, n, power, orthogonalize)
        result = np.moveaxis(done, -1, axis)
    return deliver(result, out)


@queued
def dct(
    x: Any,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    *,
    overwrite_x: bool = False,
    orthogonalize: bool | None = None,
    out: Out = None,
    stream: Any = None,
) -> HostArray:
    """The discrete cosine transform of type 1 to 4 along one axis, summed in double precision.

    See Also
    --------
    numbagpu.fft.dct

    Examples
    --------
    >>> ng.reference.fft.dct([2, 1], type=1).round(6)
    array([3., 1.])
    """
    return _transform("dct", False, x, type, *_one_axis(n, axis), norm, orthogonalize, out)


@queued
def idct(
    x: Any,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    *,
    overwrite_x: bool = False,
    orthogonalize: bool | None = None,
    out: Out = None,
    stream: Any = None,
) -> HostArray:
    """The inverse of `dct` of the same type, summed in double precision.

    See Also
    --------
    numbagpu.fft.idct

    Examples
    --------
    >>> ng.reference.fft.idct([3, 1], type=1).round(6)
    array([2., 1.])
    """
    return _transform("dct", True, x, type, *_one_axis(n, axis), norm, orthogonalize, out)


@queued
def dst(
    x: Any,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    *,
    overwrite_x: bool = False,
    orthogonalize: bool | None = None,
    out: Out = None,
    stream: Any = None,
) -> HostArray:
    """The discrete sine transform of type 1 to 4 along one axis, summed in double precision.

    See Also
    --------
    numbagpu.fft.dst

    Examples
    --------
    >>> ng.reference.fft.dst([2, 1]).round(3)
    array([4.243, 2.   ])
    """
    return _transform("dst", False, x, type, *_one_axis(n, axis), norm, orthogonalize, out)


@queued
def idst(
    x: Any,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    *,
    overwrite_x: bool = False,
    orthogonalize: bool | None = None,
    out: Out = None,
    stream: Any = None,
) -> HostArray:
    """The inverse of `dst` of the same type, summed in double precision.

    See Also
    --------
    numbagpu.fft.idst

    Examples
    --------
    >>> ng.reference.fft.idst(ng.reference.fft.dst([2, 1])).round(6)
    array([2., 1.])
    """
    return _transform("dst", True, x, type, *_one_axis(n, axis), norm, orthogonalize, out)


@queued
def dctn(
    x: Any,
    type: int = 2,
    s: Axes = None,
    axes: Axes = None,
    norm: str | None = None,
    *,
    overwrite_x: bool = False,
    orthogonalize: bool | None = None,
    out: Out = None,
    stream: Any = None,
) -> HostArray:
    """`dct` along each of several axes in turn.

    See Also
    --------
    numbagpu.fft.dctn

    Examples
    --------
    >>> ng.reference.fft.dctn([[4, 1], [2, 1]], type=1).round(6).tolist()
    [[8.0, 4.0], [2.0, 2.0]]
    """
    return _transform("dct", False, x, type, s, axes, norm, orthogonalize, out)


@queued
def idctn(
    x: Any,
    type: int = 2,
    s: Axes = None,
    axes: Axes = None,
    norm: str | None = None,
    *,
    overwrite_x: bool = False,
    orthogonalize: bool | None = None,
    out: Out = None,
    stream: Any = None,
) -> HostArray:
    """`idct` along each of several axes in turn.

    See Also
    --------
    numbagpu.fft.idctn

    Examples
    --------
    >>> ng.reference.fft.idctn([[8, 4], [2, 2]], type=1).round(6).tolist()
    [[4.0, 1.0], [2.0, 1.0]]
    """
    return _transform("dct", True, x, type, s, axes, norm, orthogonalize, out)


@queued
def dstn(
    x: Any,
    type: int = 2,
    s: Axes = None,
    axes: Axes = None,
    norm: str | None = None,
    *,
    overwrite_x: bool = False,
    orthogonalize: bool | None = None,
    out: Out = None,
    stream: Any = None,
) -> HostArray:
    """`dst` along each of several axes in turn.

    See Also
    --------
    numbagpu.fft.dstn

    Examples
    --------
    >>> ng.reference.fft.dstn(np.ones((2, 2))).round(6).item(0)
    8.0
    """
    return _transform("dst", False, x, type, s, axes, norm, orthogonalize, out)


@queued
def idstn(
    x: Any,
    type: int = 2,
    s: Axes = None,
    axes: Axes = None,
    norm: str | None = None,
    *,
    overwrite_x: bool = False,
    orthogonalize: bool | None = None,
    out: Out = None,
    stream: Any = None,
) -> HostArray:
    """`idst` along each of several axes in turn.

    See Also
    --------
    numbagpu.fft.idstn

    Examples
    --------
    >>> ng.reference.fft.idstn([[8, 0], [0, 0]]).round(6).tolist()
    [[1.0, 1.0], [1.0, 1.0]]
    """
    return _transform("dst", True, x, type, s, axes, norm, orthogonalize, out)
