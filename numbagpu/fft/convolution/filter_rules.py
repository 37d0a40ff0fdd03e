"""The rules of ``spectral_filter`` for shapes and dtypes, on plain data."""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from numbagpu.core.layout import DType, Ints, real_dtype, resized
from numbagpu.fft.rules import checked_length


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


def filter_dtype(x: DType, response: DType) -> DType:
    """The dtype of the result, whose precision is that of all the arithmetic."""
    spectrum = np.result_type(np.result_type(x, 1j), response)
    return spectrum if x.kind == "c" else real_dtype(spectrum)
