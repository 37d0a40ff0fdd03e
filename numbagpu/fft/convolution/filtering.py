"""Filtering by a frequency response."""

from __future__ import annotations

import operator
from typing import Any

from numbagpu.arrays import Out
from numbagpu.core.layout import DType, View
from numbagpu.fft.block import planner as block
from numbagpu.fft.convolution import spectra
from numbagpu.fft.convolution.rules import filter2_shapes, filter_dtype, filter_shapes
from numbagpu.fft.operands import broadcast_batch, cropped, declare_result
from numbagpu.fft.planner import add_transform
from numbagpu.fft.rules import complex_dtype
from numbagpu.ops.steps import add_copy, add_fill
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.programs import Builder

__all__ = ["spectral_filter", "spectral_filter2"]


def spectral_filter(
    x: Any,
    response: Any,
    axis: int = -1,
    *,
    n: int | None = None,
    out: Out | None = None,
    stream: Any = None,
) -> Out:
    """Filters along one axis by a frequency response: ``ifft(fft(x, n) * response)``.

    For real `x` it is ``irfft(rfft(x, n) * response, n)``. Either way the filter is circular. Most
    lengths from 32 up take one kernel, as long as a row fits in a thread block.

    Parameters
    ----------
    x : CUDA array
        Of any dtype and strides.
    response : CUDA array
        Real or complex, in the order of `fftfreq` or `rfftfreq`. It has ``n`` bins for complex `x`,
        and ``n // 2 + 1`` for real. If it is 1-D it lies along `axis`. Otherwise it broadcasts
        against the spectrum, as for a bank of filters.
    axis : int, default -1
        The filtered axis of `x`.
    n : int, optional
        The number of points, to which `x` is cropped or padded with zeros. By default, its length.
    out : CUDA array, optional
        Has the shape of the result, and any dtype that it casts to under the rule "same_kind". It
        may overlap either operand in any way.
    stream : stream, optional
        Where the work is queued, by default on the stream of `x`. The call does not wait.

    Returns
    -------
    CUDA array
        `out`, or else a new array with `n` samples along `axis`, whose axes lie in memory in the
        order of those of `x`. Its dtype is the one that NumPy gives the expression, and all the
        arithmetic has that precision.

    Raises
    ------
    TypeError
        If an operand is on the host, or the result does not cast to the dtype of `out`.
    ValueError
        If `n` is below 1, the response has another number of bins or does not broadcast, or `out`
        has another shape or is read-only.
    numpy.exceptions.AxisError
        If `x` has no such axis.

    See Also
    --------
    spectral_filter2 : The same for images.
    convolve : A linear filter, given by its taps.

    Examples
    --------
    >>> x = ng.to_device(np.float32([1, 2, 3, 4]))
    >>> only_the_mean = ng.to_device(np.float32([1, 0, 0]))
    >>> np.allclose(ng.to_host(ng.fft.spectral_filter(x, only_the_mean)), 2.5)
    True
    """
    request = operator.index(axis), None if n is None else operator.index(n)
    return run(plan_filter, request, (x, response), out, stream)


def plan_filter(builder: Builder, request: tuple[int, int | None]) -> None:
    x, response = builder.inputs
    shapes = filter_shapes(x.shape, x.dtype, response.shape, *request)
    (axis, _, units, spectrum), shape = shapes, shapes.result
    response = response.repeated(response.shape + (1,) * units)
    source = broadcast_batch(x, shape, (axis,))
    dtype = filter_dtype(x.dtype, response.dtype)
    target = declare_result(builder, shape, dtype, source.order())
    if not source.size:  # Any items of the result come from padding alone.
        add_fill(builder, target)
        return
    add_filter(
        builder, cropped(source, shape), response.broadcast_to(spectrum), target, axis, dtype
    )


def add_filter(
    builder: Builder, source: View, response: View, target: View, axis: int, dtype: DType
) -> None:
    """Adds the steps for valid operands that are not empty.

    All three have one shape, except along ``axis``: there the target has ``n`` items, the source
    at most that many, and the response one for each bin. They may have any dtypes, strides and
    alignment, and the target may overlap the other two. ``dtype`` is that of the result as
    computed, which is real for a real filter.
    """
    if not block.add_filter(builder, source, response, target, axis, dtype):
        spectra.add_filter(builder, source, response, target, axis, dtype)


def spectral_filter2(x: Any, response: Any, *, out: Out | None = None, stream: Any = None) -> Out:
    """Filters along the last two axes by a frequency response: ``ifft2(fft2(x) * response)``.

    For real `x` it is ``irfft2(rfft2(x) * response, x.shape[-2:])``. Either way the filter is
    circular. Small images take one kernel, and most larger ones take three.

    Parameters
    ----------
    x : CUDA array
        Of any dtype and strides, with at least two axes.
    response : CUDA array
        Real or complex. It broadcasts against the spectrum, whose last axis has ``n // 2 + 1`` bins
        for real `x`. Only the axes before the last two may grow.
    out : CUDA array, optional
        Has the shape of the result, and any dtype that it casts to under the rule "same_kind". It
        may overlap either operand in any way.
    stream : stream, optional
        Where the work is queued, by default on the stream of `x`. The call does not wait.

    Returns
    -------
    CUDA array
        `out`, or else a new array whose axes lie in memory in the order of those of `x`. Its dtype
        is the one that NumPy gives the expression, and all the arithmetic has that precision.

    Raises
    ------
    TypeError
        If an operand is on the host, or the result does not cast to the dtype of `out`.
    ValueError
        If the images are empty, the response has another number of bins or does not broadcast, or
        `out` has another shape or is read-only.
    numpy.exceptions.AxisError
        If `x` has fewer than two axes.

    See Also
    --------
    spectral_filter : The same along one axis.

    Examples
    --------
    >>> x = ng.to_device(np.float32([[1, 2], [3, 4]]))
    >>> only_the_mean = ng.to_device(np.float32([[1, 0], [0, 0]]))
    >>> np.allclose(ng.to_host(ng.fft.spectral_filter2(x, only_the_mean)), 2.5)
    True
    """
    return run(plan_filter2, None, (x, response), out, stream)


def plan_filter2(builder: Builder, _: None) -> None:
    """In one kernel, or else as the rows' transform, the columns' filter and the rows' inverse."""
    x, response = builder.inputs
    shapes = filter2_shapes(x.shape, x.dtype, response.shape)
    last, dtype = shapes.axis, filter_dtype(x.dtype, response.dtype)
    source = broadcast_batch(x, shapes.result, (last - 1, last))
    target = declare_result(builder, shapes.result, dtype, source.order())
    response = response.broadcast_to(shapes.spectrum)
    if not target.size or block.add_tile_filter(builder, source, response, target, dtype):
        return
    forward, inverse = ("fft", "ifft") if dtype.kind == "c" else ("rfft", "irfft")
    if complex_dtype(source.dtype) != complex_dtype(dtype):  # The response has more precision.
        add_copy(builder, source, source := builder.temporary(source.shape, dtype))
    bins = builder.temporary(shapes.spectrum, complex_dtype(dtype))
    add_transform(builder, forward, source, None, (last,), target=bins)
    add_filter(builder, bins, response, bins, last - 1, bins.dtype)
    add_transform(
        builder,
        inverse,
        bins,
        (shapes.n,),
        (last,),
        may_overwrite=True,
        target=target,
        factor=1 / shapes.n,
    )
