"""``vecdot``, which is an einsum. The standard's other products are in ``tensor/``."""

from __future__ import annotations

from typing import Any

from numbagpu.arrays import Out
from numbagpu.arrays.namespace import ng
from numbagpu.arrays.viewing import form_of
from numbagpu.ops.namespace._sections import NEW, documented
from numbagpu.ops.namespace.viewing import moveaxis

__all__ = ["vecdot"]


@documented(
    NEW,
    "ValueError: If the vectors differ in length, or the other axes do not broadcast.",
    x1="CUDA array: The first vectors, which are conjugated.",
    x2="CUDA array: The second vectors.",
    axis="int, default -1: The axis of the vectors, in each operand.",
)
def vecdot(
    x1: Any, x2: Any, /, axis: int = -1, *, out: Out | None = None, stream: Any = None
) -> Out:
    """The dot products of vectors, as `numpy.vecdot`.

    Examples
    --------
    >>> print(ng.vecdot(ng.asarray([[1.0, 2.0], [3.0, 4.0]]), ng.asarray([1.0, -1.0])))
    [-1. -1.]
    """
    vectors = [moveaxis(x, axis, -1) for x in (x1, x2)]
    first, second = (form_of(x).shape[-1] for x in vectors)
    if first != second:
        raise ValueError(f"the vectors have lengths {first} and {second}, which must be equal")
    result: Out = ng.einsum(
        "...i,...i->...", *vectors, conj=(0,), casting="same_kind", out=out, stream=stream
    )
    return result
