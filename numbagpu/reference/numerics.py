"""The few places where the device's values are not those of the plain NumPy function."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from numbagpu.core.promotion import promoted


def power(x1: Any, x2: Any, /, **options: Any) -> Any:
    """An integer to a negative power in an array is rounded towards zero, where NumPy raises."""
    is_signed = isinstance(x2, np.ndarray) and x2.dtype.kind == "i"
    if is_signed and isinstance(x1, np.ndarray | np.generic | int) and (x2 < 0).any():
        dtype = np.result_type(x1, x2)
        if dtype.kind == "i" and "dtype" not in options:
            x1 = np.asarray(x1, dtype)
            x1 = np.where((x2 < 0) & (x1 != 1) & (x1 != -1), 0, x1)
            x2 = np.where(x2 < 0, 2 - x2 % 2, x2)
    return np.power(x1, x2, **options)


def with_bfloat16(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """bfloat16 is computed in float32, and promotes as float16 does."""
    found = {x.dtype for x in args if isinstance(x, np.ndarray | np.generic)}
    halves = [dtype for dtype in found if dtype.name in ("float16", "bfloat16")]
    if all(dtype.name != "bfloat16" for dtype in halves) or options.get("dtype") is not None:
        return function(*args, **options)

    def computed_in(dtype: str) -> Any:
        cast = (
            x.astype(dtype) if getattr(x, "dtype", np.dtype("?")) in halves else x for x in args
        )
        return np.asarray(function(*cast, **options))

    dtype = computed_in("float16").dtype
    return computed_in("float32").astype(promoted(halves) if dtype == np.float16 else dtype)


def accumulated(function: Callable[..., Any], x: Any, axis: Any, dtype: Any, **options: Any) -> Any:
    """Adds in double precision, since NumPy's sums are pairwise along one axis only."""
    is_spread = function in (np.std, np.var)
    if dtype is not None and not (is_spread and x.dtype.kind == "c"):
        x = x.astype(dtype)
    result, work = dtype, dtype
    if x.dtype.kind not in "biu":
        result = np.dtype(x.real.dtype if is_spread else x.dtype) if dtype is None else dtype
        x, work = x.astype("c16" if x.dtype.kind == "c" else "f8"), None
    if x.size and not options.get("ddof"):
        values = function(x, axis=axis, dtype=work, **options)
    else:
        with warnings.catch_warnings():  # Of too few items, whatever the error state.
            warnings.simplefilter("ignore", RuntimeWarning)
            values = function(x, axis=axis, dtype=work, **options)
    return np.asarray(values, result)


def ranking(x: Any, axis: int | None, descending: bool) -> Any:
    """A stable argsort: equal items keep their order in either direction."""
    x, axis = (x.ravel(), 0) if axis is None else (x, axis)
    x = x.astype("float32") if x.dtype.name == "bfloat16" else x  # Its own order ignores NaN.
    if not descending:
        return np.argsort(x, axis, stable=True)
    return np.flip(np.argsort(np.flip(x, axis), axis, stable=True), axis) * -1 + x.shape[axis] - 1
