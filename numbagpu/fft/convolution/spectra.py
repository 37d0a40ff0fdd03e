"""Filtering and convolution through cuFFT: whole spectra, their product, and its inverse."""

from __future__ import annotations

import math

from numbagpu.core.layout import DType, Ints, View, axes_of, coalesce, resized
from numbagpu.fft.convolution.rules import Convolution
from numbagpu.fft.operands import add_padded_copy, cropped, with_fastest
from numbagpu.fft.planner import add_transform
from numbagpu.jit.intrinsics.access import WIDEST
from numbagpu.ops.steps import add_copy, add_product
from numbagpu.runtime.dispatch.programs import Builder, Overlap

# The transforms' length along each of their axes. A real transform halves the last.
_Lengths = dict[int, int]


def add_filter(
    builder: Builder, source: View, response: View, target: View, axis: int, dtype: DType
) -> None:
    """The views are as ``filtering.add_filter`` has them, and ``dtype`` is the arithmetic's."""
    target_can_hold_spectrum = (
        dtype.kind == "c"
        and target.dtype == dtype
        and source.without_repeats((axis,)).shape == source.shape
        and _is_dense(target)
        and target.strides[axis] == dtype.itemsize
        and builder.overlap(source, target) is not Overlap.PARTIAL
        and builder.overlap(response, target) is Overlap.NONE
    )
    lengths, scratch = {axis: target.shape[axis]}, target if target_can_hold_spectrum else None
    spectrum = _add_spectrum(builder, source, dtype, lengths, target=scratch)
    _add_inverse_of_product(builder, spectrum, response, dtype, lengths, (0,), target)


def _is_dense(view: View) -> bool:
    """Whether the items, in some order of the axes, run on from an address fit for wide access."""
    strides = [axis.strides for axis in coalesce(axes_of(view))]
    return strides in ([], [(view.dtype.itemsize,)]) and view.start % WIDEST == 0


def add_convolution(builder: Builder, convolution: Convolution) -> None:
    """Both operands are read before the target is written, so any overlap is safe."""
    signal, taps, target, axes, starts, dtype, conjugate_signal, conjugate_taps = convolution
    lengths = {
        axis: extents.fast_period(even=dtype.kind == "f" and axis == axes[-1])
        for axis, extents in zip(axes, convolution.extents(), strict=True)
    }
    first = _add_spectrum(builder, signal, dtype, lengths, conjugate_signal)
    second = _add_spectrum(builder, taps, dtype, lengths, conjugate_taps)
    larger, smaller = (first, second) if first.size >= second.size else (second, first)
    _add_inverse_of_product(builder, larger, smaller, dtype, lengths, starts, target)


def _add_spectrum(
    builder: Builder,
    source: View,
    dtype: DType,
    lengths: _Lengths,
    conjugate: bool = False,
    target: View | None = None,
) -> View:
    """The transform of ``source`` as ``dtype``, in ``target`` or else in a dense temporary.

    Rows that are broadcast are transformed only once, and padding, casting and conjugating share
    one copy. It has the transformed axes fastest, so that cuFFT needs only one batch stride.
    """
    axes, name = tuple(lengths), "fft" if dtype.kind == "c" else "rfft"
    shape = resized(source.without_repeats(axes).shape, lengths)
    source = cropped(source, shape)
    needs_copy = conjugate or (source.shape, source.dtype) != (shape, dtype)
    if needs_copy:
        padded = builder.temporary(shape, dtype, with_fastest(source.order(), axes))
        add_padded_copy(builder, source, padded, 1.0, conjugate)
        source = padded
    return add_transform(builder, name, source, None, axes, may_overwrite=needs_copy, target=target)


def _add_inverse_of_product(
    builder: Builder,
    spectrum: View,
    weights: View,
    dtype: DType,
    lengths: _Lengths,
    starts: Ints,
    target: View,
) -> None:
    """Uses up ``spectrum`` to fill ``target`` with the normalised inverse, from ``starts`` on."""
    axes, s, weights = tuple(lengths), tuple(lengths.values()), weights.without_repeats()
    product, shape = spectrum, tuple(map(max, spectrum.shape, weights.shape))
    if shape != spectrum.shape:  # The weights broadcast the spectrum.
        product = builder.temporary(shape, spectrum.dtype, with_fastest(spectrum.order(), axes))
    add_product(builder, spectrum, weights, spectrum.dtype, product, factor=1 / math.prod(s))
    name = "ifft" if dtype.kind == "c" else "irfft"
    whole = target if resized(shape, lengths) == target.shape else None
    signal = add_transform(builder, name, product, s, axes, may_overwrite=True, target=whole)
    if whole is None:
        for axis, start in zip(axes, starts, strict=True):
            signal = signal.narrow(axis, start, start + target.shape[axis])
        add_copy(builder, signal.broadcast_to(target.shape), target)
