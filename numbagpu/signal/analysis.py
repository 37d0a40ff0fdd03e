"""Runs a call that takes the spectra of frames, with its warnings and a caller's ``detrend``."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from numbagpu.arrays.namespace import ng
from numbagpu.arrays.viewing import form_of
from numbagpu.core.errors import warn
from numbagpu.ops.copies import plan_like
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.foreign import is_on_device
from numbagpu.signal import grids, planner, rules, windows
from numbagpu.signal.rules import AVERAGES, Analysis, Request


def analyse(
    signals: tuple[Any, ...], window: Any, detrend: Any, request: Request, stream: Any
) -> tuple[Any, ...]:
    """The frequencies, the times unless the frames are averaged, and the result."""
    x, is_averaged = signals[0], request.result in AVERAGES
    forms = [(form.shape, form.dtype) for form in map(form_of, signals)]
    if 0 in forms[0][0] or 0 in forms[-1][0]:
        empty = rules.empty_shape([shape for shape, _ in forms], request), np.dtype("float64")
        return tuple(run(plan_like, empty, signals, None, stream) for _ in range(3 - is_averaged))
    described, operands = windows.described(window, stream)
    analysis, warnings = rules.analysis_of(request, described, rules.named_detrend(detrend), *forms)
    for text in warnings:
        warn(UserWarning(text))
    result: Any
    if callable(detrend):
        with contextlib.nullcontext() if stream is None else ng.stream(stream):
            rows = [_detrended(each, detrend, analysis) for each in signals]
            result = run(planner.plan_detrended, analysis, (*rows, *operands), None, None)
    else:
        result = run(planner.plan_analysis, analysis, signals + operands, None, stream)
    frequencies = grids.frequencies(x, analysis.nfft, analysis.is_onesided, analysis.fs, stream)
    if is_averaged:
        return frequencies, result
    first = analysis.window.length / 2 if analysis.boundary is None else 0
    times = grids.sample_times(x, analysis.frames, first, analysis.hop, analysis.fs, stream)
    return frequencies, times, result


def _detrended(x: Any, detrend: Callable[[Any], Any], analysis: Analysis) -> Any:
    """Its detrended frames, end to end. The function is given the shapes that SciPy gives it."""
    frames: Any = run(planner.plan_frames, analysis, (x,), None, None)
    *batch, count, length = frames.shape
    if analysis.result in AVERAGES:
        return ng.concat([_applied(detrend, frames[..., k, :]) for k in range(count)], axis=-1)
    frames = _applied(detrend, ng.moveaxis(frames, -1, analysis.axis))
    return ng.reshape(ng.moveaxis(frames, analysis.axis, -1), (*batch, count * length))


def _applied(detrend: Callable[[Any], Any], frames: Any) -> Any:
    if not is_on_device(result := detrend(frames)):
        raise TypeError(
            f"detrend must return a CUDA array, not a {type(result).__name__} on the host; compute "
            "it with numbagpu's functions, or pass 'constant' or 'linear'"
        )
    if (shape := form_of(result).shape) != tuple(frames.shape):
        raise ValueError(f"detrend must keep the shape {tuple(frames.shape)}, but it gave {shape}")
    return result
