"""The cosine and sine transforms of ``scipy.fft``.

``overwrite_x`` would save nothing, so the input stays intact. ``out=x`` works in place.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from numbagpu.arrays import Out
from numbagpu.core.layout import Ints
from numbagpu.fft.dct.planner import plan_cosines
from numbagpu.fft.scipy_rules import many_axes, one_axis
from numbagpu.runtime.dispatch.call import run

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
    """The discrete cosine transform of type 1 to 4, along one axis."""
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
    """The inverse of ``dct`` of the same type."""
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
    """The discrete sine transform of type 1 to 4, along one axis."""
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
    """The inverse of ``dst`` of the same type."""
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
    """The discrete cosine transform of type 1 to 4, over any axes."""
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
    """The inverse of ``dctn`` of the same type."""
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
    """The discrete sine transform of type 1 to 4, over any axes."""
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
    """The inverse of ``dstn`` of the same type."""
    return _transform("dst", True, x, type, many_axes(s, axes), norm, orthogonalize, out, stream)
