"""``diff``, which is views and a subtraction, and so fuses."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from numbagpu.arrays import Out
from numbagpu.arrays.viewing import dtype_of, form_of, rank_of, view_of
from numbagpu.core import views
from numbagpu.core.layout import as_dtype, resized
from numbagpu.ops.copies import plan_full
from numbagpu.ops.functions import is_number
from numbagpu.ops.namespace._sections import NEW, documented
from numbagpu.ops.namespace.manipulation import concat, tile
from numbagpu.ops.namespace.ufuncs import not_equal, subtract
from numbagpu.ops.namespace.viewing import broadcast_to
from numbagpu.ops.scalars import as_scalar
from numbagpu.runtime.dispatch.call import run

__all__ = ["diff"]


@documented(
    NEW,
    "ValueError: If `n` is negative, or `x` has no such axis.",
    x="CUDA array: Of any dtype and strides. Bools give whether neighbours differ.",
    n="int, default 1: How many times the differences are taken. With 0 the result is a copy.",
    axis="int, default -1: The axis of the neighbours.",
    prepend="CUDA array or scalar, optional: Joined to the start of the axis first.",
    append="CUDA array or scalar, optional: Joined to the end of the axis first.",
)
def diff(
    x: Any,
    /,
    n: int = 1,
    axis: int = -1,
    prepend: Any = None,
    append: Any = None,
    *,
    out: Out | None = None,
    stream: Any = None,
) -> Out:
    """The differences between neighbours, as `numpy.diff`.

    Examples
    --------
    >>> print(ng.diff(ng.asarray([1, 4, 9]), prepend=0))
    [1 3 5]
    """
    if (n := operator.index(n)) < 0:
        raise ValueError(f"n must be at least 0, not {n}")
    if not n:
        return tile(x, (), out=out, stream=stream)
    axis = normalize_axis_index(operator.index(axis), rank_of(x))
    if prepend is not None or append is not None:
        pieces = [
            _piece(each, x, axis, stream) for each in (prepend, x, append) if each is not None
        ]
        x = concat(pieces, axis, stream=stream)
    difference = not_equal if dtype_of(x).kind == "b" else subtract
    whole = ((None, None, None),) * axis
    for left in reversed(range(n)):
        later = view_of(x, views.indexed, (*whole, (1, None, None)))
        earlier = view_of(x, views.indexed, (*whole, (None, -1, None)))
        x = difference(later, earlier, out=None if left else out, stream=stream)
    return x  # type: ignore[no-any-return]


def _piece(given: Any, x: Any, axis: int, stream: Any) -> Any:
    """A number or a 0-d array becomes one slice."""
    if is_number(given):
        value = as_scalar(given, "an end")
        given = run(
            plan_full, ((), as_dtype(np.asarray(value).dtype), "C"), (x,), None, stream, value
        )
    return given if rank_of(given) else broadcast_to(given, resized(form_of(x).shape, {axis: 1}))
