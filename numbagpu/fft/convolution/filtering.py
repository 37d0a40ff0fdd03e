"""Filtering by a frequency response."""

from __future__ import annotations

import operator
from typing import Any

from numbagpu.arrays import Out
from numbagpu.core.layout import View
from numbagpu.fft.block import planner as fused
from numbagpu.fft.convolution import spectra
from numbagpu.fft.convolution.filter_rules import filter_dtype, filter_shapes
from numbagpu.fft.convolution.products import is_dense
from numbagpu.ops.steps import add_fill
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.programs import Builder, Overlap


def spectral_filter(
    x: Any,
    response: Any,
    axis: int = -1,
    *,
    n: int | None = None,
    out: Out | None = None,
    stream: Any = None,
) -> Out:
    """``ifft(fft(x, n) * response)`` along an axis of ``x``.

    For real ``x`` it is ``irfft(rfft(x, n) * response, n)``, so the response has ``n // 2 + 1``
    bins. The response is in natural order. It lies along ``axis`` if it is 1-D, and otherwise
    broadcasts against the spectrum. ``out`` may overlap either operand.
    """
    request = operator.index(axis), None if n is None else operator.index(n)
    return run(plan_filter, request, (x, response), out, stream)


def plan_filter(builder: Builder, request: tuple[int, int | None]) -> None:
    x, response = builder.inputs
    shapes = filter_shapes(x.shape, x.dtype, response.shape, *request)
    axis, n, units, shape = shapes.axis, shapes.n, shapes.units, shapes.result
    response = response._replace(
        shape=response.shape + (1,) * units, strides=response.strides + (0,) * units
    )
    source = spectra.spread(x, shape, (axis,))
    dtype = filter_dtype(x.dtype, response.dtype)
    target = spectra.declare_result(builder, shape, dtype, source.order())
    if not source.size:  # Any items of the result come from padding alone.
        add_fill(builder, target)
        return
    if source.shape[axis] > n:
        source = source.narrow(axis, 0, n)
    add_filter(builder, source, response.broadcast_to(shapes.spectrum), target, axis, n)


def add_filter(
    builder: Builder, source: View, response: View, target: View, axis: int, n: int
) -> None:
    """Adds the steps for valid operands that are not empty.

    All three have one shape, except along ``axis``: there the target has ``n`` items, the source
    at most that many, and the response one for each bin. They may have any dtypes, strides and
    alignment, and the target may overlap the other two.
    """
    dtype, axes = filter_dtype(source.dtype, response.dtype), (axis,)
    for add_fused in fused.add_filter, fused.add_cluster_filter:
        if add_fused(builder, source, response, target, axis, n, dtype):
            return
    home = target if _can_hold_spectrum(builder, source, response, target, axis) else None
    spectrum = spectra.add_spectrum(builder, source, dtype, (n,), axes, target=home)
    product = spectra.add_weighting(builder, spectrum, response, axes, 1 / n)
    spectra.add_inverse(builder, product, dtype, (n,), axes, (0,), target)


def _can_hold_spectrum(
    builder: Builder, source: View, response: View, target: View, axis: int
) -> bool:
    """Whether the target can stand in for a temporary, at no cost in time."""
    return (
        source.dtype.kind == "c"
        and target.dtype == filter_dtype(source.dtype, response.dtype)
        and source.without_repeats((axis,)).shape == source.shape
        and is_dense(target)
        and target.strides[axis] == target.dtype.itemsize
        and builder.overlap(source, target) is not Overlap.PARTIAL
        and builder.overlap(response, target) is Overlap.NONE
    )
