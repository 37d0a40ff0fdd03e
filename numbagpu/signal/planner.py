"""The planner of every function that takes the spectra of frames."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from numbagpu.core.layout import DType, View, broadcast_shape, real_dtype
from numbagpu.fft.block.frames import Frames, add_frames
from numbagpu.fft.operands import broadcast_batch, with_fastest, with_last
from numbagpu.ops.engine.expressions import (
    BOOL,
    apply,
    cast,
    constant,
    item,
    node,
    scalar,
    store,
)
from numbagpu.ops.engine.scans import add_scan, scanned
from numbagpu.ops.engine.sorts import add_sort
from numbagpu.ops.scalars import packed
from numbagpu.ops.steps import add_copy, add_map, dense_copy, staged
from numbagpu.runtime.dispatch.programs import Builder
from numbagpu.signal.extension import extended, zero_padded
from numbagpu.signal.rules import AVERAGES, Analysis
from numbagpu.signal.stored_frames import add_stored_frames, framed
from numbagpu.signal.terms import real_of, times, total
from numbagpu.signal.windows import add_normalised

# For each result of ours, the result of the frames that it is made from.
_SOURCES = {
    **dict.fromkeys(("complex", "angle", "phase"), "spectrum"),
    **dict.fromkeys(("psd", "median"), "power"),
    "magnitude": "magnitude",
    "mean": "mean power",
}


def plan_analysis(builder: Builder, analysis: Analysis) -> None:
    """The inputs are one signal or two, and then the window if it is on the device."""
    inputs = builder.inputs[:-1] if analysis.window.is_on_device else builder.inputs
    signals, start = _add_signals(builder, inputs, analysis)
    _add_analysis(builder, signals, start, analysis)


def plan_frames(builder: Builder, analysis: Analysis) -> None:
    """The frames of one signal, in the shape (..., count, nperseg), for a caller's ``detrend``."""
    (x,) = builder.inputs
    x, start = _add_boundary(builder, _in_rows(x, analysis), analysis)
    source = framed(builder, x, analysis.frames, analysis.hop, start, analysis.window.length)
    dtype = analysis.dtype if x.dtype.kind == "c" else real_dtype(analysis.dtype)
    add_copy(builder, source, builder.result(source.shape, dtype))


def plan_detrended(builder: Builder, analysis: Analysis) -> None:
    """As ``plan_analysis``, for signals whose frames lie end to end along the last axis."""
    analysis = analysis._replace(hop=analysis.window.length)
    inputs = builder.inputs[:-1] if analysis.window.is_on_device else builder.inputs
    _add_analysis(builder, _alike(builder, inputs, analysis), 0, analysis)


def _in_rows(x: View, analysis: Analysis) -> View:
    return with_last(x, normalize_axis_index(analysis.axis, len(x.shape)))


def _add_signals(
    builder: Builder, inputs: Sequence[View], analysis: Analysis
) -> tuple[list[View], int]:
    found = [_add_boundary(builder, _in_rows(x, analysis), analysis) for x in inputs]
    return _alike(builder, [x for x, _ in found], analysis), found[0][1]


def _add_boundary(builder: Builder, x: View, analysis: Analysis) -> tuple[View, int]:
    """The signal, and the first frame's first sample. Zeros need no copy."""
    if analysis.boundary is None or analysis.boundary == "zeros" or not analysis.margin:
        return x, -analysis.margin
    is_real = x.dtype.kind != "c"
    dtype = real_dtype(analysis.dtype) if is_real else analysis.dtype
    return extended(builder, x, analysis.boundary, analysis.margin, dtype), 0


def _alike(builder: Builder, signals: Sequence[View], analysis: Analysis) -> list[View]:
    """With one shape. They are real for one side of the spectrum, and complex for both."""
    length = max(x.shape[-1] for x in signals)
    shape, found = (*broadcast_shape([x.shape[:-1] for x in signals]), length), []
    for x in signals:
        x = zero_padded(builder, x, 0, length)
        if analysis.is_onesided:
            x = x.real()  # A caller's ``detrend`` may have made it complex.
        elif x.dtype.kind != "c":
            x = staged(builder, x, analysis.dtype)
        found.append(broadcast_batch(x, shape, (len(shape) - 1,)))
    return found


def _add_analysis(builder: Builder, signals: list[View], start: int, analysis: Analysis) -> None:
    result, real = analysis.result, real_dtype(analysis.dtype)
    dtype = analysis.dtype if result == "complex" or len(signals) == 2 else real
    target = _declare_result(builder, signals[0].shape[:-1], dtype, analysis)
    source, is_power = _SOURCES[result], result in ("psd", *AVERAGES)
    factor = analysis.fs ** (-1 if is_power else -0.5) if analysis.is_density else 1.0
    doubles = is_power and analysis.is_onesided
    frames = Frames(
        analysis.frames,
        analysis.hop,
        start,
        analysis.nfft,
        analysis.detrend,
        source,
        factor,
        doubles,
    )
    written = target
    if result == "median":
        written = builder.temporary((*target.shape[:-1], analysis.frames, target.shape[-1]), dtype)
    elif result in ("angle", "phase"):
        written = builder.temporary(target.shape, analysis.dtype)
    window = add_normalised(builder, analysis.window, analysis.is_density, real)
    if not add_frames(builder, signals, window, written, frames):
        add_stored_frames(builder, signals, window, written, frames)
    if result == "median":
        for part in (View.real, View.imag)[: len(signals)]:
            _add_median(builder, part(written), part(target))
    elif result == "angle":
        add_map(builder, real_of("angle", item(0, written.dtype)), [written], target)
    elif result == "phase":
        _add_phase(builder, written, target)


def _declare_result(
    builder: Builder, batch: tuple[int, ...], dtype: DType, analysis: Analysis
) -> View:
    """The bins take the place of the samples, and the frames come last. The view has the bins
    last, as they are in memory."""
    axis = normalize_axis_index(analysis.axis, len(batch) + 1)
    bins = analysis.nfft // 2 + 1 if analysis.is_onesided else analysis.nfft
    counts = () if analysis.result in AVERAGES else (analysis.frames,)
    shape = (*batch[:axis], bins, *batch[axis:], *counts)
    order = with_fastest(range(len(shape)), (axis,))
    return builder.result(shape, dtype, order).permute(order)


def _add_median(builder: Builder, powers: View, target: View) -> None:
    """Over the frames, and divided by its bias (Allen et al., Phys. Rev. D 85, 122006)."""
    count, last, dtype = powers.shape[-2], len(target.shape), target.dtype
    rows = dense_copy(builder, with_last(powers, last - 1))
    ordered = builder.temporary(rows.shape, dtype)
    add_sort(builder, rows, ordered, False, False)
    views = [
        ordered.narrow(last, k, k + 1).permute(range(last))
        for k in ((count - 1) // 2, count // 2, count - 1)
    ]
    low, high, greatest = (item(k, dtype) for k in range(3))
    median = times(total(low, high), scalar(0, dtype))
    terms = np.arange(1, count + count % 2)  # The alternating harmonic series, to an odd length.
    bias = np.sum(np.where(terms % 2, 1, -1) / terms)
    value = apply("where", node("isnan", BOOL, greatest), greatest, median)
    add_map(builder, value, views, target, packed(dtype, 0.5 / bias))


def _add_phase(builder: Builder, spectra: View, target: View) -> None:
    """The angles, unwrapped along the bins as by ``numpy.unwrap``."""
    last, bins, dtype = len(target.shape) - 1, target.shape[-1], target.dtype
    angles = builder.temporary(target.shape, dtype)
    add_map(builder, real_of("angle", item(0, spectra.dtype)), [spectra], angles)
    add_copy(builder, angles.narrow(last, 0, 1), target.narrow(last, 0, 1))
    jump = apply("subtract", item(0, dtype), item(1, dtype))
    down, up = (
        cast(node("greater", BOOL, each, constant(math.pi, dtype)), np.dtype("int32"))
        for each in (apply("negative", jump), jump)
    )
    turns = apply("subtract", down, up)
    phase = total(item(0, dtype), times(constant(math.tau, dtype), scanned(turns)))
    views = [angles.narrow(last, 1, bins), angles.narrow(last, 0, bins - 1)]
    add_scan(builder, "add", turns, (store(2, phase),), [*views, target.narrow(last, 1, bins)])
