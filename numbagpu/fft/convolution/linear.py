"""Linear convolution and correlation, by the rules of ``scipy.signal.fftconvolve``."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from numbagpu.arrays import Out
from numbagpu.core.layout import Ints
from numbagpu.fft.block.rows import SHORTEST, has_rows
from numbagpu.fft.convolution import direct, overlap_save, passes, rules, spectra, tilings
from numbagpu.fft.operands import broadcast_batch, declare_result, reversed_along, with_last
from numbagpu.ops.steps import add_product
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.programs import Builder

__all__ = ["convolve", "correlate"]

# What overlap-save takes at least, in one kernel along rows and otherwise in three passes.
_ROW_FILTER_COST, _PASSES_COST = 1.3, 3.5


def convolve(
    a: Any,
    b: Any,
    mode: str = "full",
    axes: int | Sequence[int] | None = None,
    *,
    out: Out | None = None,
    stream: Any = None,
) -> Out:
    """The linear convolution of two arrays, as `scipy.signal.fftconvolve`.

    Parameters
    ----------
    a, b : CUDA array
        With the same number of axes, and any dtypes and strides.
    mode : {"full", "same", "valid"}, default "full"
        What is kept along an axis where the operands have ``m`` and ``k`` items: all ``m + k - 1``,
        the ``m`` at the centre, or the ``abs(m - k) + 1`` that need no padding.
    axes : int or sequence of int, optional
        The convolved axes, by default all. The others broadcast.
    out : CUDA array, optional
        Has the shape of the result, and any dtype that it casts to under the rule "same_kind". It
        may overlap either operand in any way.
    stream : stream, optional
        Where the work is queued, by default on the stream of `a`. The call does not wait.

    Returns
    -------
    CUDA array
        `out`, or else a new array, which is complex if either operand is. It is single precision if
        both are float16, bfloat16, float32 or complex64, and otherwise double. If either has one
        item along each of `axes`, it is ``a * b`` with NumPy's dtype. An empty operand gives
        float64 of shape ``(0,)``.

    Raises
    ------
    TypeError
        If an operand is on the host, or the result does not cast to the dtype of `out`.
    ValueError
        If `mode` is unknown; the ranks differ; `axes` is empty, out of range or repeats an axis;
        another axis does not broadcast; for "valid", neither operand is at least as long along all
        of `axes`; or `out` has another shape or is read-only.

    Examples
    --------
    >>> a, b = ng.to_device(np.float32([1, 2, 3])), ng.to_device(np.float32([1, -1]))
    >>> np.allclose(ng.to_host(ng.fft.convolve(a, b)), [1, 1, 1, -3])
    True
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
    """The cross-correlation: `convolve`, with `b` conjugated and reversed along `axes`.

    Parameters
    ----------
    a, b, mode, axes, out, stream
        As for `convolve`.

    Returns
    -------
    CUDA array
        `out`, or else a new array with the shape and dtype that `convolve` gives.

    See Also
    --------
    convolve : Describes the modes and the errors.

    Examples
    --------
    >>> a, b = ng.to_device(np.float32([1, 2, 3])), ng.to_device(np.float32([1, -1]))
    >>> np.allclose(ng.to_host(ng.fft.correlate(a, b)), [-1, -1, -1, 3])
    True
    """
    request = rules.checked_mode(mode), rules.as_axes(axes), True
    return run(plan_convolution, request, (a, b), out, stream)


def plan_convolution(builder: Builder, request: tuple[str, Ints | None, bool]) -> None:
    (a, b), (mode, requested, is_correlation) = builder.inputs, request
    rules.check_ranks(a.shape, b.shape)
    if not (a.size and b.size):
        declare_result(builder, (0,), np.dtype(np.float64))
        return
    chosen = rules.chosen_axes(requested, len(a.shape))
    starts, shape, axes = rules.window(a.shape, b.shape, mode, chosen)
    if is_correlation:
        b = reversed_along(b, chosen)
    for axis, extent in enumerate(shape):
        if axis not in axes and b.shape[axis] > extent:  # "same", where a has one item.
            b = b.narrow(axis, starts[axis], starts[axis] + extent)
    conjugate = is_correlation and b.dtype.kind == "c"
    is_swapped = math.prod(b.shape[k] for k in axes) > math.prod(a.shape[k] for k in axes)
    a, b = broadcast_batch(a, shape, axes), broadcast_batch(b, shape, axes)
    signal, taps = (b, a) if is_swapped else (a, b)
    dtype = rules.result_dtype(a.dtype, b.dtype, axes)
    target = declare_result(builder, shape, dtype, signal.order())
    if not axes:
        add_product(builder, a, b, dtype, target, conjugate=conjugate)
        return
    axes = tuple(axis for axis in signal.order() if axis in axes)
    starts = tuple(starts[axis] for axis in axes)
    conjugates = conjugate and is_swapped, conjugate and not is_swapped
    convolution = rules.Convolution(signal, taps, target, axes, starts, dtype, *conjugates)
    _add_convolution(builder, convolution)


def _add_convolution(builder: Builder, convolution: rules.Convolution) -> None:
    """By the cheapest route. Costs are in copies of the result."""
    in_tiles = overlap_save.cheapest_tile(convolution, builder.device)
    signal, axes = convolution.signal, convolution.axes
    by_ffts = _PASSES_COST
    if len(axes) == 1 and has_rows(with_last(signal, axes[0])):
        by_ffts = _ROW_FILTER_COST * max(SHORTEST / convolution.target.shape[axes[0]], 1)
    if direct.cost(convolution) <= min(by_ffts, in_tiles.cost if in_tiles else math.inf):
        direct.add_convolution(builder, convolution)
    elif in_tiles and in_tiles.cost < by_ffts:
        overlap_save.add_in_tiles(builder, convolution, in_tiles)
    elif overlap_save.add_in_one_kernel(builder, convolution):
        pass
    elif tiling := tilings.choose(convolution, builder.device):
        passes.add_convolution(builder, convolution, tiling)
    else:
        spectra.add_convolution(builder, convolution)
