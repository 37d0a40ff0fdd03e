"""The rules of ``scipy.signal.fftconvolve`` for axes, modes and dtypes, on plain data."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from numbagpu.core.layout import DType, Ints, as_ints
from numbagpu.fft.scipy_rules import floating

_MODES = ("full", "same", "valid")


class Window(NamedTuple):
    """The part of the full result that a mode keeps, and the axes that need a transform."""

    starts: Ints
    shape: Ints
    axes: Ints


def checked_mode(mode: Any) -> str:
    if mode not in _MODES:
        raise ValueError(f'mode must be "full", "same" or "valid", not {mode!r}')
    return str(mode)


def as_axes(axes: Any) -> Ints | None:
    try:
        return None if axes is None else as_ints(axes)
    except TypeError:
        raise ValueError(f"axes must be an integer or a sequence of them, not {axes!r}") from None


def check_ranks(a: Ints, b: Ints) -> None:
    if len(a) != len(b):
        raise ValueError(
            f"a has {len(a)} axes and b has {len(b)}, but they need the same dimensionality; "
            "add unit axes with reshape or None"
        )


def chosen_axes(axes: Ints | None, rank: int) -> Ints:
    if axes is None or not rank:
        return tuple(range(rank))
    if not axes:
        raise ValueError("axes cannot be empty; pass None to take every axis")
    chosen = tuple(normalize_axis_index(axis, rank) for axis in axes)
    if len(set(chosen)) < len(chosen):
        raise ValueError(f"axes {axes} name an axis twice; they must be unique")
    return chosen


def window(a: Ints, b: Ints, mode: str, chosen: Ints) -> Window:
    """Along an axis where either shape has one item, convolving is broadcasting."""
    axes = tuple(axis for axis in chosen if a[axis] > 1 and b[axis] > 1)
    full = []
    for axis, (m, n) in enumerate(zip(a, b, strict=True)):
        if axis not in axes and m != n and 1 not in (m, n):
            raise ValueError(
                f"shapes {a} and {b} are incompatible along axis {axis}; make the lengths equal "
                "or 1 there, or add it to axes"
            )
        full.append(m + n - 1 if axis in axes else max(m, n))
    shape = tuple(a[k] if mode == "same" and k in chosen else n for k, n in enumerate(full))
    if mode == "valid":
        if any(a[axis] < b[axis] for axis in axes) and any(a[axis] > b[axis] for axis in axes):
            raise ValueError(
                f'for mode "valid", one of the shapes {a} and {b} must be at least as large as '
                "the other along every convolved axis; crop an operand, or use another mode"
            )
        shape = tuple(abs(a[k] - b[k]) + 1 if k in axes else n for k, n in enumerate(full))
    return Window(tuple((m - n) // 2 for m, n in zip(full, shape, strict=True)), shape, axes)


def convolution_dtype(a: DType, b: DType) -> DType:
    """The dtype of a result that needs a transform, and of all the arithmetic."""
    return np.result_type(floating(a), floating(b))


def result_dtype(a: DType, b: DType, transformed: Ints) -> DType:
    """With no axis to transform, the result is a plain product."""
    return convolution_dtype(a, b) if transformed else np.result_type(a, b)


class Extents(NamedTuple):
    """Along one axis: the operands' lengths, and the part of their full result that is kept."""

    signal: int
    taps: int
    start: int
    results: int

    @property
    def least_period(self) -> int:
        """The least length at which nothing wraps round into that part."""
        return max(self.start + self.results, self.signal + self.taps - 1 - self.start)


def circular_length(a: int, b: int, start: int, count: int, *, even: bool) -> int:
    """A fast length at which nothing wraps round into the ``count`` items from ``start``."""
    least = Extents(a, b, start, count).least_period
    return 2 * _smooth_length(-(-least // 2)) if even else _smooth_length(least)


def _smooth_length(least: int) -> int:
    """The next product of 2, 3, 5 and 7, the factors for which cuFFT has its best kernels."""
    odd = [1]
    for prime in (3, 5, 7):
        for product in odd:  # Which grows meanwhile, to take in the prime's powers.
            if product < least:
                odd.append(product * prime)
    return min(product << ((least - 1) // product).bit_length() for product in odd)
