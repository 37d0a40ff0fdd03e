"""NumPy's functions that the Array API lacks, each made of a few of those that it has."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from numbagpu.arrays.namespace import ng
from numbagpu.arrays.viewing import dtype_of, form_of, rank_of
from numbagpu.core.promotion import check_out_dtype, is_inexact
from numbagpu.runtime.dispatch.foreign import is_on_device


def ravel(a: Any) -> Any:
    return ng.reshape(a, -1)


def dot(a: Any, b: Any, out: Any = None, *, stream: Any = None) -> Any:
    if not all(is_on_device(x) and rank_of(x) for x in (a, b)):
        # Unlike a ufunc, it gives a Python number its full precision.
        a, b = (np.array(x)[()] if isinstance(x, int | float | complex) else x for x in (a, b))
        return ng.multiply(a, b, out=out, stream=stream)
    return ng.tensordot(a, b, ((-1,), (-min(rank_of(b), 2),)), out=out, stream=stream)


def outer(a: Any, b: Any, out: Any = None) -> Any:
    return ng.multiply(ng.reshape(a, (-1, 1)), ravel(b), out=out)


def rounded(a: Any, decimals: int = 0, out: Any = None, *, stream: Any = None) -> Any:
    decimals, dtype = operator.index(decimals), dtype_of(a)
    if not decimals or (decimals > 0 and not is_inexact(dtype)):
        return ng.round(a, out=out, stream=stream)
    if out is not None:
        check_out_dtype(dtype, dtype_of(out))
    if dtype.kind == "c":  # A complex product would spread one part's infinity to the other.
        result = ng.empty_like(a, stream=stream)
        for part in (operator.attrgetter("real"), operator.attrgetter("imag")):
            rounded(part(a), decimals, part(result), stream=stream)
    else:
        factor = float(f"1e{abs(decimals)}")
        there, back = (ng.multiply, ng.divide)[:: 1 if decimals > 0 else -1]
        whole = ng.round(there(a, factor, stream=stream), stream=stream)
        result = ng.astype(back(whole, factor, stream=stream), dtype, copy=False, stream=stream)
    return result if out is None else ng.copy(result, out=out, stream=stream)


def at_least(rank: int, a: Any) -> Any:
    """With leading axes of length one, up to that rank."""
    return ng.expand_dims(a, tuple(range(rank - rank_of(a))))


def hstack(arrays: Sequence[Any]) -> Any:
    pieces = [at_least(1, x) for x in arrays]
    return ng.concat(pieces, int(bool(pieces) and rank_of(pieces[0]) > 1))


def vstack(arrays: Sequence[Any]) -> Any:
    return ng.concat([at_least(2, x) for x in arrays])


def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    if isinstance(b, int | np.integer):
        b = float(b) if isinstance(b, int) else np.float64(b)
    elif is_on_device(b) and not is_inexact(dtype_of(b)):
        b = ng.astype(b, np.float64)
    xp = ng if is_on_device(b) else np
    near = ng.less_equal(ng.abs(ng.subtract(a, b)), atol + rtol * abs(b)) & xp.isfinite(b)
    close = near | ng.equal(a, b)
    return close | (ng.logical_and(a != a, b != b)) if equal_nan else close


def allclose(a: Any, b: Any, *arguments: Any, **options: Any) -> bool:
    return bool(ng.all(isclose(a, b, *arguments, **options)))


def array_equal(a: Any, b: Any, equal_nan: bool = False) -> bool:
    first, second = (() if np.isscalar(x) else form_of(x).shape for x in (a, b))
    if first != second:
        return False
    same = ng.equal(a, b)
    return bool(ng.all(same | ng.logical_and(a != a, b != b) if equal_nan else same))
