"""The steps that filtering and convolution share on their way through cuFFT."""

from __future__ import annotations

import numpy as np

from numbagpu.core.layout import DType, Ints, View
from numbagpu.fft.convolution.products import add_product, add_product_in_place
from numbagpu.fft.planner import add_transform
from numbagpu.ops.steps import add_copy, add_fill, add_scaled_copy
from numbagpu.runtime.dispatch.programs import Builder


def declare_result(builder: Builder, shape: Ints, dtype: DType, order: Ints | None = None) -> View:
    """A new array, or ``out``, which may have any dtype that a transform's may."""
    if builder.out and not np.can_cast(dtype, builder.out.dtype, "same_kind"):
        raise TypeError(
            f"the result has dtype {dtype}, which cannot be cast to out's {builder.out.dtype} "
            f"under the rule 'same_kind'; pass an out of dtype {dtype}"
        )
    return builder.result(shape, dtype, order)


def spread(view: View, shape: Ints, kept: Ints) -> View:
    """Broadcast to ``shape``, except along the axes in ``kept``."""
    extents = (1,) * (len(shape) - len(view.shape)) + view.shape
    wanted = tuple(extents[axis] if axis in kept else n for axis, n in enumerate(shape))
    # Broadcasting clears the strides of unit axes, which would hide that a view is ``out`` itself.
    return view if view.shape == wanted else view.broadcast_to(wanted)


def reversed_along(view: View, axes: Ints) -> View:
    offset = view.offset + sum((view.shape[axis] - 1) * view.strides[axis] for axis in axes)
    strides = tuple(-s if axis in axes else s for axis, s in enumerate(view.strides))
    return view._replace(strides=strides, offset=offset)


def add_spectrum(
    builder: Builder,
    source: View,
    dtype: DType,
    lengths: Ints,
    axes: Ints,
    *,
    conjugate: bool = False,
    target: View | None = None,
) -> View:
    """The transform of ``source`` as ``dtype``, in ``target`` or else in a dense temporary.

    A real dtype halves the last of ``axes``. Rows that are broadcast are transformed only once, and
    padding, casting and conjugating share one copy.
    """
    source = source.without_repeats(axes)
    shape = list(source.shape)
    for axis, n in zip(axes, lengths, strict=True):
        source, shape[axis] = source.narrow(axis, 0, min(n, source.shape[axis])), n
    needs_copy = conjugate or (source.shape, source.dtype) != (tuple(shape), dtype)
    if needs_copy:
        padded = builder.temporary(tuple(shape), dtype, _packed_order(source, axes))
        _add_padding_copy(builder, source, padded, conjugate)
        source = padded
    name = "fft" if dtype.kind == "c" else "rfft"
    return add_transform(
        builder, name, source, lengths, axes, may_overwrite=needs_copy, target=target
    )


def add_weighting(
    builder: Builder, spectrum: View, weights: View, axes: Ints, factor: float
) -> View:
    """``factor`` times the product, in place unless the weights broadcast the spectrum."""
    weights = weights.without_repeats()
    shape = tuple(map(max, spectrum.shape, weights.shape))
    if shape == spectrum.shape:
        add_product_in_place(builder, spectrum, weights, factor)
        return spectrum
    product = builder.temporary(shape, spectrum.dtype, _packed_order(spectrum, axes))
    add_product(builder, spectrum, weights, spectrum.dtype, product, factor=factor)
    return product


def add_inverse(
    builder: Builder,
    spectrum: View,
    dtype: DType,
    lengths: Ints,
    axes: Ints,
    starts: Ints,
    target: View,
) -> None:
    """Uses up ``spectrum`` to fill ``target`` with its unnormalised inverse, from ``starts`` on."""
    shape = list(spectrum.shape)
    for axis, n in zip(axes, lengths, strict=True):
        shape[axis] = n
    name = "ifft" if dtype.kind == "c" else "irfft"
    whole = target if tuple(shape) == target.shape else None
    signal = add_transform(builder, name, spectrum, lengths, axes, may_overwrite=True, target=whole)
    if whole is None:
        for axis, start in zip(axes, starts, strict=True):
            signal = signal.narrow(axis, start, start + target.shape[axis])
        add_copy(builder, signal.broadcast_to(target.shape), target)


def _packed_order(view: View, axes: Ints) -> Ints:
    """With the transformed axes fastest, cuFFT needs only one batch stride."""
    return (*(axis for axis in view.order() if axis not in axes), *axes)


def _add_padding_copy(builder: Builder, source: View, padded: View, conjugate: bool) -> None:
    corner = padded
    for axis, extent in enumerate(source.shape):
        add_fill(builder, corner.narrow(axis, extent, padded.shape[axis]))
        corner = corner.narrow(axis, 0, extent)
    add_scaled_copy(builder, source, padded.dtype, corner, 1.0, conjugate)
