"""SciPy's rules for cutting a signal into frames, on plain data."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from numbagpu.core.layout import DType, Ints, broadcast_shape
from numbagpu.core.promotion import promoted
from numbagpu.signal.windows import Window

AVERAGES = ("mean", "median")
_DETRENDS = {"constant": "constant", "c": "constant", "linear": "linear", "l": "linear"}
_USUAL_LENGTH = 256

Form = tuple[Ints, DType]


class Request(NamedTuple):
    """A call's arguments. ``result`` is a spectrogram's mode, or one of ``AVERAGES``."""

    result: str
    fs: float
    nperseg: int | None
    noverlap: int | None
    nfft: int | None
    is_onesided: bool
    is_density: bool
    axis: int
    usual_overlap: int = 2  # By default, ``nperseg`` over this.
    needs_samples: bool = False
    boundary: str | None = None
    is_padded: bool = False
    is_one_frame: bool = False


class Analysis(NamedTuple):
    """What a call computes. Its frames begin ``margin`` samples before the signal does."""

    result: str
    fs: float
    window: Window
    frames: int
    hop: int
    nfft: int
    detrend: str | None
    is_onesided: bool
    is_density: bool
    axis: int
    boundary: str | None
    margin: int
    dtype: DType  # Complex, and of the arithmetic's precision.


def optional_int(value: Any) -> int | None:
    return None if value is None else int(value)


def checked_rate(fs: Any) -> float:
    if not 0 < (rate := float(fs)) < math.inf:
        raise ValueError(f"fs is the sampling frequency, so it must be positive, not {fs!r}")
    return rate


def chosen(name: str, value: Any, choices: tuple[Any, ...]) -> Any:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def named_detrend(detrend: Any) -> str | None:
    """None also for a function, which the planner never sees."""
    if callable(detrend) or not detrend:
        return None
    if detrend not in _DETRENDS:
        raise ValueError(
            f"detrend must be 'constant', 'linear', a function or False, not {detrend!r}"
        )
    return _DETRENDS[detrend]


def checked_hop(nperseg: int, noverlap: int, nfft: int) -> int:
    if nperseg < 1:
        raise ValueError(f"nperseg is a frame's length, so it must be at least 1, not {nperseg}")
    if nfft < nperseg:
        raise ValueError(f"nfft is {nfft}, but it must be at least nperseg, which is {nperseg}")
    if noverlap >= nperseg:
        raise ValueError(
            f"noverlap is {noverlap}, but it must be below nperseg, which is {nperseg}"
        )
    return nperseg - noverlap


def sized(window: Window, nperseg: int) -> Window:
    window.check_real()
    if window.name is None and window.length != nperseg:
        raise ValueError(
            f"the window has {window.length} samples, but a frame has {nperseg}; pass a window of "
            "that length, or its name"
        )
    return window._replace(length=nperseg)


def batch_and_lengths(shapes: list[Ints], axis: int) -> tuple[Ints, list[int]]:
    """The broadcast shape of the signals' other axes, and each one's length."""
    axes = [normalize_axis_index(axis, len(shape)) for shape in shapes]
    others = [shape[:k] + shape[k + 1 :] for shape, k in zip(shapes, axes, strict=True)]
    try:
        batch = broadcast_shape(others)
    except ValueError:
        raise ValueError(
            f"x and y cannot be broadcast together: without axis {axis}, their shapes are "
            f"{others[0]} and {others[1]}"
        ) from None
    return batch, [shape[k] for shape, k in zip(shapes, axes, strict=True)]


def empty_shape(shapes: list[Ints], request: Request) -> Ints:
    """That of every result, if a signal is empty."""
    axis = request.axis
    if request.needs_samples and not batch_and_lengths(shapes, axis)[1][0]:
        raise ValueError(f"x has no samples along axis {axis}; a spectrogram needs at least one")
    if len(shapes) == 1:
        return shapes[0]
    batch, lengths = batch_and_lengths(shapes, axis)
    at = normalize_axis_index(axis, len(batch) + 1)
    return (*batch[:at], min(lengths), *batch[at:])


@functools.lru_cache(maxsize=1024)
def analysis_of(
    request: Request, window: Window, detrend: str | None, *forms: Form
) -> tuple[Analysis, tuple[str, ...]]:
    """For signals that are not empty. The texts are those of the warnings that are due."""
    length = max(batch_and_lengths([shape for shape, _ in forms], request.axis)[1])
    nperseg, nfft, boundary, warnings = request.nperseg, request.nfft, request.boundary, []
    if request.is_one_frame:
        nperseg = length = length if nfft is None else min(length, nfft)
    elif nperseg is None:
        nperseg = window.length if window.name is None else _USUAL_LENGTH
    if window.name is not None and nperseg > length:
        warnings.append(
            f"nperseg = {nperseg} is greater than the signal length, so nperseg = {length} is used"
        )
        nperseg = length
    window, nfft = sized(window, nperseg), nperseg if nfft is None else nfft
    noverlap = nperseg // request.usual_overlap if request.noverlap is None else request.noverlap
    hop = checked_hop(nperseg, noverlap, nfft)
    if nperseg > length:
        raise ValueError(
            f"the window has {nperseg} samples, but the signal has only {length}; pass a shorter "
            "window, or its name"
        )
    is_averaged = request.result in AVERAGES
    if is_averaged and window.samples is not None and not np.isfinite(window.values()).all():
        raise ValueError("the window has an infinity or a NaN; all its samples must be finite")

    is_complex = [dtype.kind == "c" for _, dtype in forms]
    if request.is_onesided and is_complex == [False, True]:
        raise ValueError("a complex y has no one-sided spectrum; pass return_onesided=False")
    if request.is_onesided and is_complex[0] and not is_averaged:
        warnings.append("a complex signal has no one-sided spectrum; using return_onesided=False")

    margin = 0 if boundary is None else nperseg // 2
    spare = length + 2 * margin - nperseg  # The samples after the first frame.
    if request.is_padded:
        spare += -spare % hop % nperseg
    analysis = Analysis(
        request.result,
        checked_rate(request.fs),
        window,
        spare // hop + 1,
        hop,
        nfft,
        detrend,
        request.is_onesided and not is_complex[0],
        request.is_density,
        request.axis,
        boundary,
        margin,
        promoted([*(dtype for _, dtype in forms), np.dtype("complex64")]),
    )
    return analysis, tuple(warnings)
