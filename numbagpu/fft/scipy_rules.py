"""SciPy's rules for a transform's axes, lengths and dtype, which are not quite NumPy's."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.exceptions import AxisError
from numpy.lib.array_utils import normalize_axis_index

from numbagpu.core.layout import DType, Ints, as_ints
from numbagpu.fft.rules import checked_length


def one_axis(n: Any, axis: Any) -> tuple[Ints | None, Ints]:
    """``n`` and ``axis`` as ``s`` and ``axes``. Unlike an entry of ``s``, ``n`` cannot be -1."""
    return None if n is None else (checked_length(operator.index(n)),), (operator.index(axis),)


def many_axes(s: Any, axes: Any) -> tuple[Ints | None, Ints | None]:
    return integers("s", s), integers("axes", axes)


def integers(name: str, value: Any) -> Ints | None:
    try:
        return None if value is None else as_ints(value)
    except TypeError:
        raise ValueError(
            f"{name} must be an integer or a sequence of them, not {value!r}"
        ) from None


def lengths_and_axes(shape: Ints, s: Ints | None, axes: Ints | None) -> tuple[Ints, Ints]:
    """Each transformed axis, counted from 0, and its length after padding or cropping."""
    if axes is None:
        if s is not None and len(s) > len(shape):
            raise AxisError(f"s has {len(s)} entries, but the array has only {len(shape)} axes")
        axes = tuple(range(-len(shape if s is None else s), 0))
    axes = tuple(normalize_axis_index(axis, len(shape)) for axis in axes)
    if len(set(axes)) < len(axes):
        raise ValueError(f"axes {axes} names an axis twice; to repeat a transform, call it again")
    if s is None or not axes:
        s = (-1,) * len(axes)
    if len(s) != len(axes):
        raise ValueError(f"s has {len(s)} entries, but axes has {len(axes)}; they must match")
    lengths = (shape[axis] if n == -1 else n for n, axis in zip(s, axes, strict=True))
    return tuple(map(checked_length, lengths)), axes


def floating(dtype: DType) -> DType:
    """The dtype in which SciPy transforms. bfloat16, which it lacks, goes as float16 does."""
    return np.dtype(np.float64) if dtype.kind in "biu" else np.result_type(dtype, np.float32)
