"""Linear convolution and correlation, by the rules of ``scipy.signal.fftconvolve``."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from numbagpu.arrays import Out
from numbagpu.core.layout import Ints, View
from numbagpu.fft.block import planner as fused
from numbagpu.fft.block import tiled_planner, tiled_scratch, tilings
from numbagpu.fft.convolution import rules as rules
from numbagpu.fft.convolution import spectra
from numbagpu.fft.convolution.products import add_product
from numbagpu.runtime.devices import Device
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.programs import Builder

Conjugated = Literal["longer", "shorter"] | None


def convolve(
    a: Any,
    b: Any,
    mode: str = "full",
    axes: int | Sequence[int] | None = None,
    *,
    out: Out | None = None,
    stream: Any = None,
) -> Out:
    """The linear convolution over ``axes``, by default all. The other axes broadcast.

    ``mode`` keeps the "full" result, its centre with the "same" lengths as ``a`` along ``axes``,
    or the "valid" part that needs no padding. ``out`` may overlap either operand.
    """
    request = rules.checked_mode(mode), rules.as_axes(axes), False
    return run(plan_convolution, request, (a, b), out, stream)


def correlate(
    a: Any,
    b: Any,
    mode: str = "full",
    axes: int | Sequence[int] | None = None,
    *,
    out: Out | None = None,
    stream: Any = None,
) -> Out:
    """``convolve``, with ``b`` conjugated and reversed along ``axes``."""
    request = rules.checked_mode(mode), rules.as_axes(axes), True
    return run(plan_convolution, request, (a, b), out, stream)


def plan_convolution(builder: Builder, request: tuple[str, Ints | None, bool]) -> None:
    (a, b), (mode, requested, is_correlation) = builder.inputs, request
    rules.check_ranks(a.shape, b.shape)
    if not (a.size and b.size):
        spectra.declare_result(builder, (0,), np.dtype(np.float64))
        return
    chosen = rules.chosen_axes(requested, len(a.shape))
    starts, shape, axes = rules.window(a.shape, b.shape, mode, chosen)
    if is_correlation:
        b = spectra.reversed_along(b, chosen)
    for axis, extent in enumerate(shape):
        if axis not in axes and b.shape[axis] > extent:  # "same", where a has one item.
            b = b.narrow(axis, starts[axis], starts[axis] + extent)
    conjugate = is_correlation and b.dtype.kind == "c"
    is_swapped = math.prod(b.shape[k] for k in axes) > math.prod(a.shape[k] for k in axes)
    a, b = spectra.spread(a, shape, axes), spectra.spread(b, shape, axes)
    longer, shorter = (b, a) if is_swapped else (a, b)
    dtype = rules.result_dtype(a.dtype, b.dtype, axes)
    target = spectra.declare_result(builder, shape, dtype, longer.order())
    conjugated: Conjugated = ("longer" if is_swapped else "shorter") if conjugate else None
    if not axes:
        add_product(builder, a, b, dtype, target, conjugate=conjugate)
    else:
        # The real transform halves the last of these, which should be the fastest in memory.
        axes = tuple(axis for axis in longer.order() if axis in axes)
        starts = tuple(starts[axis] for axis in axes)
        _add_convolution(builder, longer, shorter, conjugated, target, axes, starts)


def _add_convolution(
    builder: Builder,
    longer: View,
    shorter: View,
    conjugated: Conjugated,
    target: View,
    axes: Ints,
    starts: Ints,
) -> None:
    """Fills the target with the full convolution, from the items ``starts`` on.

    All three have one shape, except along ``axes``, where both operands have two items or more.
    They may have any dtypes, strides and alignment, and the target may overlap the other two.
    """
    dtype, operands = rules.convolution_dtype(longer.dtype, shorter.dtype), (longer, shorter)
    conjugates = conjugated == "longer", conjugated == "shorter"
    if len(axes) == 1 and fused.add_convolution(
        builder, operands, conjugates, target, axes[0], starts[0], dtype
    ):
        return
    problem = tilings.problem_of(longer, shorter, target, axes, starts, dtype)
    tiling = tilings.cheapest(problem, builder.device)
    if tiling and _prefers_tiles(tiling, problem, builder.device):
        tiled_planner.add_convolution(builder, operands, conjugates, target, axes, tiling, dtype)
    else:
        _add_through_cufft(builder, longer, shorter, conjugated, target, axes, starts)


def _prefers_tiles(tiling: tilings.Tiling, problem: tilings.Problem, device: Device) -> bool:
    """Tiles lose where an axis is far shorter than the shortest of them."""
    is_quicker = tiling.cost <= tilings.cost_through_cufft(problem)
    return is_quicker and tiled_scratch.is_affordable(tiling, problem, device)


def _add_through_cufft(
    builder: Builder,
    longer: View,
    shorter: View,
    conjugated: Conjugated,
    target: View,
    axes: Ints,
    starts: Ints,
) -> None:
    """Both operands are read before the target is written, so any overlap is safe."""
    dtype = rules.convolution_dtype(longer.dtype, shorter.dtype)
    halved = axes[-1] if dtype.kind == "f" else None
    lengths = tuple(
        rules.circular_length(
            longer.shape[axis], shorter.shape[axis], start, target.shape[axis], even=axis == halved
        )
        for axis, start in zip(axes, starts, strict=True)
    )
    transformed = [
        spectra.add_spectrum(builder, view, dtype, lengths, axes, conjugate=conjugated == name)
        for name, view in (("longer", longer), ("shorter", shorter))
    ]
    larger, smaller = sorted(transformed, key=lambda view: -view.size)
    product = spectra.add_weighting(builder, larger, smaller, axes, 1 / math.prod(lengths))
    spectra.add_inverse(builder, product, dtype, lengths, axes, starts, target)
