"""NumPy's rules for a transform's axes, lengths, dtypes and scaling, on plain data."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from numbagpu.core.layout import DType, Ints, real_dtype

C2C, R2C, C2R = "C2C", "R2C", "C2R"
_LAST_STAGE = {"fft": C2C, "ifft": C2C, "rfft": R2C, "ihfft": R2C, "irfft": C2R, "hfft": C2R}
_NORM_POWERS = {None: 0.0, "backward": 0.0, "ortho": 0.5, "forward": 1.0}

Lengths = tuple[int | None, ...]


def norm_power(norm: str | None, inverse: bool) -> float:
    """The power of the length by which a transform divides."""
    if norm not in _NORM_POWERS:
        raise ValueError(f'Invalid norm value {norm!r}; should be "backward", "ortho" or "forward"')
    return 1 - _NORM_POWERS[norm] if inverse else _NORM_POWERS[norm]


class Stage(NamedTuple):
    """A 1-D transform of logical length ``n``."""

    kind: str
    axis: int
    n: int

    @property
    def input_length(self) -> int:
        return self.n // 2 + 1 if self.kind == C2R else self.n

    @property
    def output_length(self) -> int:
        return self.n // 2 + 1 if self.kind == R2C else self.n


class Problem(NamedTuple):
    """What a call computes: unnormalised stages in ``work``, a complex dtype, times ``factor``.

    ``name`` is that of the 1-D function. ``shape`` and ``dtype`` are the result's.
    """

    name: str
    stages: tuple[Stage, ...]
    factor: float
    work: DType
    shape: Ints
    dtype: DType

    @property
    def is_backward(self) -> bool:
        """Whether the stages have the inverse's sign. The Hermitian pair also conjugate."""
        return self.name in ("ifft", "irfft", "hfft")

    def item_dtypes(self) -> tuple[DType, DType]:
        return item_dtypes(_LAST_STAGE[self.name], self.work)


def complex_dtype(dtype: DType) -> DType:
    """The dtype in which NumPy transforms."""
    return np.result_type(dtype, 1j)


def item_dtypes(kind: str, work: DType) -> tuple[DType, DType]:
    """Those that a transform of this kind reads and writes."""
    return real_dtype(work) if kind == R2C else work, real_dtype(work) if kind == C2R else work


def check_kind(kind: str) -> None:
    if kind not in ("fft", "ifft", "rfft", "irfft"):
        raise ValueError(f"kind must be one of fft, ifft, rfft, irfft, not {kind!r}")


def as_lengths(s: Sequence[Any] | None) -> Lengths | None:
    return None if s is None else tuple(None if n is None else operator.index(n) for n in s)


def as_axes(axes: Sequence[Any] | None) -> Ints | None:
    return None if axes is None else tuple(map(operator.index, axes))


def checked_length(n: int) -> int:
    if n < 1:
        raise ValueError(f"Invalid number of FFT data points ({n}) specified; at least 1 is needed")
    return n


def _requests(
    name: str, shape: Ints, s: Lengths | None, axes: Ints | None
) -> list[tuple[int, Any]]:
    """Each axis with its length, or with None to take the length that it has by its turn."""
    if axes is None:
        axes = tuple(range(-len(shape if s is None else s), 0))
    if s is not None and len(s) != len(axes):
        raise ValueError(f"s has {len(s)} entries, but axes has {len(axes)}; they must match")
    axes = tuple(normalize_axis_index(axis, len(shape)) for axis in axes)
    if not axes and _LAST_STAGE[name] != C2C:
        raise IndexError("a real transform needs at least one axis")
    if s is not None:
        return [(axis, shape[axis] if n == -1 else n) for axis, n in zip(axes, s, strict=True)]
    requests = [(axis, shape[axis]) for axis in axes]
    if _LAST_STAGE[name] == C2R:
        requests[-1] = (axes[-1], 2 * (shape[axes[-1]] - 1))
    return requests


def problem_of(
    name: str, shape: Ints, dtype: DType, s: Lengths | None, axes: Ints | None, norm: str | None
) -> Problem:
    """``name`` is that of the 1-D function: fft, ifft, rfft, irfft, hfft or ihfft."""
    last = _LAST_STAGE[name]
    requests = _requests(name, shape, s, axes)
    kinds = [last if k == len(requests) - 1 else C2C for k in range(len(requests))]
    steps = list(zip(kinds, requests, strict=True))
    extents, stages = list(shape), []
    for kind, (axis, n) in steps if last == C2R else reversed(steps):  # It matters if axes repeat.
        if n is None:
            n = 2 * (extents[axis] - 1) if kind == C2R else extents[axis]
        stages.append(Stage(kind, axis, checked_length(n)))
        extents[axis] = stages[-1].output_length

    power = norm_power(norm, inverse=name.startswith("i"))
    if last == R2C and dtype.kind == "c":
        raise TypeError(f"{name} needs real input, not {dtype}; use fft, or pass the array's .real")
    factor = math.prod(stage.n for stage in stages) ** -power
    work = complex_dtype(dtype)
    if last == C2R:  # Alone, it keeps float16.
        result = np.result_type(real_dtype(dtype if len(stages) == 1 else work), 1.0)
    else:
        result = work if stages else dtype
    return Problem(name, tuple(stages), factor, work, tuple(extents), result)
