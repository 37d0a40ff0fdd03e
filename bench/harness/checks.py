"""Comparisons with a reference, for NumPy arrays or for PyTorch tensors on the device."""

from __future__ import annotations

import math
from typing import Any

# Bounds on the relative error. Rounding stays well under them; TF32 (3e-4) does not pass as single.
SINGLE = 1e-5
DOUBLE = 1e-12


class WrongResultError(Exception):
    """A contender's result differs from the reference, so its time would mean nothing."""


def require_equal(what: str, actual: Any, expected: Any) -> None:
    _require_same_shape(what, actual, expected)
    differs = actual != expected
    if differs.any():
        raise WrongResultError(f"{what}: {int(differs.sum()):,} of the elements differ")


def require_close(what: str, actual: Any, expected: Any, tolerance: float) -> None:
    _require_same_shape(what, actual, expected)
    error = _norm(actual - expected) / _norm(expected)
    if math.isnan(error) or error > tolerance:
        raise WrongResultError(
            f"{what}: the relative error is {error:.3g}, not under {tolerance:g}"
        )


def _require_same_shape(what: str, actual: Any, expected: Any) -> None:
    if (found := tuple(actual.shape)) != (wanted := tuple(expected.shape)):
        raise WrongResultError(f"{what}: the shape is {found}, not {wanted}")


def _norm(array: Any) -> float:
    return math.sqrt(float((array * array.conj()).real.sum()))
