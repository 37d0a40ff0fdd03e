"""Creation and transfers. A transfer is a copy, so that later writes to one side stay there."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from numbagpu.reference.checks import HostArray, matching, operand, supported


def asarray(x: Any) -> HostArray:
    """``x`` as an array that shares its memory."""
    return operand(x)


def empty(
    shape: int | Sequence[int],
    dtype: DTypeLike,
    order: Literal["C", "F"] = "C",
    *,
    stream: Any = None,
) -> HostArray:
    """A new array with arbitrary contents."""
    return np.empty(shape, supported(dtype), order)


def zeros(
    shape: int | Sequence[int],
    dtype: DTypeLike,
    order: Literal["C", "F"] = "C",
    *,
    stream: Any = None,
) -> HostArray:
    """A new array of zeros."""
    return np.zeros(shape, supported(dtype), order)


def to_device(host: ArrayLike, *, stream: Any = None) -> HostArray:
    """A copy of ``host``."""
    return operand(host).copy(order="A")


def to_host(x: Any, *, out: HostArray | None = None, stream: Any = None) -> HostArray:
    """A copy of ``x``, in ``out`` if given, which needs the same shape and dtype."""
    source = operand(x)
    if out is None:
        return source.copy(order="A")
    matching(out, source.shape, source.dtype)[...] = source.copy()
    return out
