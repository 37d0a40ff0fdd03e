"""The rules of ``spectral_filter`` and of ``scipy.signal.fftconvolve``, on plain data."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import numpy as np
from numpy.exceptions import AxisError
from numpy.lib.array_utils import normalize_axis_index

from numbagpu.core.fast_lengths import next_smooth
from numbagpu.core.layout import DType, Ints, View, real_dtype, resized
from numbagpu.fft.rules import checked_length, complex_dtype
from numbagpu.fft.scipy_rules import floating, integers

_MODES = ("full", "same", "valid")


class FilterShapes(NamedTuple):
    """``axis`` is the result's. The response needs ``units`` more axes of one item, at its end."""

    axis: int
    n: int
    units: int
    spectrum: Ints

    @property
    def result(self) -> Ints:
        return resized(self.spectrum, {self.axis: self.n})


def filter_shapes(x: Ints, dtype: DType, response: Ints, axis: int, n: int | None) -> FilterShapes:
    """``dtype`` is that of ``x``. Only the batch may grow by broadcasting."""
    axis = normalize_axis_index(axis, len(x))
    n = checked_length(x[axis] if n is None else n)
    from_end = len(x) - axis
    units = from_end - 1 if len(response) == 1 else 0
    response += (1,) * units
    kind, bins = ("complex", n) if dtype.kind == "c" else ("real", n // 2 + 1)
    found = response[-from_end] if from_end <= len(response) else 1
    if found not in (1, bins):
        raise ValueError(
            f"the response has {found} bins along the axis, but {kind} x with n = {n} has {bins}; "
            f"make it with {'fft' if kind == 'complex' else 'rfft'}(taps, {n})"
        )
    own = resized(x, {axis: bins})
    # Not by NumPy, which would fix the extents that torch.compile leaves open.
    pairs = list(itertools.zip_longest(own[::-1], response[::-1], fillvalue=1))[::-1]
    if any(a != b and a != 1 and b != 1 for a, b in pairs):
        raise ValueError(
            f"a response of shape {response} does not broadcast against the spectrum's "
            f"{own}; give each of its other axes the length of x's, or 1"
        )
    spectrum = tuple(b if a == 1 else a for a, b in pairs)
    return FilterShapes(len(spectrum) - from_end, n, units, spectrum)


def filter2_shapes(x: Ints, dtype: DType, response: Ints) -> FilterShapes:
    """As ``filter_shapes``, for the last two axes."""
    if len(x) < 2:
        raise AxisError(f"x has shape {x}, but needs two axes; for one, use spectral_filter")
    is_complex = dtype.kind == "c"
    bins = checked_length(x[-2]), x[-1] if is_complex else x[-1] // 2 + 1
    if any(a != b and a != 1 for a, b in zip(response[::-1], bins[::-1], strict=False)):
        raise ValueError(
            f"the response has {response[-2:]} bins, but the spectrum of x has {bins}; "
            f"make it with {'fft2' if is_complex else 'rfft2'}(taps, {x[-2:]})"
        )
    return filter_shapes(x, dtype, response, -1, None)


def filter_dtype(x: DType, response: DType) -> DType:
    """The dtype of the result, whose precision is that of all the arithmetic."""
    spectrum = np.result_type(complex_dtype(x), response)
    return spectrum if x.kind == "c" else real_dtype(spectrum)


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
    return integers("axes", axes)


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


def result_dtype(a: DType, b: DType, transformed: Ints) -> DType:
    """That of all the arithmetic too. With no axis to transform, the result is a plain product."""
    return np.result_type(floating(a), floating(b)) if transformed else np.result_type(a, b)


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

    def fast_period(self, even: bool) -> int:
        """The least such length with only the factors for which cuFFT has its best kernels."""
        unit = 2 if even else 1
        return unit * next_smooth(-(-self.least_period // unit), (3, 5, 7))


class Convolution(NamedTuple):
    """The target is to get the full convolution along ``axes``, from the items ``starts`` on.

    The views have one shape, except along ``axes``, where both operands have two items or more and
    ``taps`` is the smaller. They may have any dtypes, strides and alignment, and the target may
    overlap the other two. The last of ``axes`` is the fastest in the signal's memory.
    """

    signal: View
    taps: View
    target: View
    axes: Ints
    starts: Ints
    dtype: DType
    conjugate_signal: bool
    conjugate_taps: bool

    def extents(self) -> tuple[Extents, ...]:
        return tuple(
            Extents(self.signal.shape[axis], self.taps.shape[axis], start, self.target.shape[axis])
            for axis, start in zip(self.axes, self.starts, strict=True)
        )
