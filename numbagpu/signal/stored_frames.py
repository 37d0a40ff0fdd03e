"""The spectra of frames from ordinary steps, for lengths that do not suit a thread block.

The frames are detrended and windowed into scratch, some at a time, and transformed there.
"""

from __future__ import annotations

from collections.abc import Sequence

from numbagpu.core.layout import DType, Ints, View, real_dtype
from numbagpu.fft.block.frames import Frames
from numbagpu.fft.planner import add_transform
from numbagpu.fft.rules import complex_dtype
from numbagpu.ops.engine.expressions import (
    BOOL,
    INT64,
    Node,
    address,
    apply,
    cast,
    combined,
    constant,
    item,
    node,
    scalar,
    store,
)
from numbagpu.ops.engine.loops import counter
from numbagpu.ops.engine.monoids import Term
from numbagpu.ops.engine.reductions import add_reduction
from numbagpu.ops.scalars import packed
from numbagpu.ops.steps import add_fill, add_map, readable
from numbagpu.runtime.dispatch.programs import Builder
from numbagpu.signal.extension import zero_padded
from numbagpu.signal.terms import real_of, times, total

# The frames that are stored at once. A pass over so many takes far longer than its launch.
_MOST_BYTES = 64 << 20


def add_stored_frames(
    builder: Builder, signals: Sequence[View], window: View, target: View, frames: Frames
) -> None:
    """As ``fft.block.frames.add_frames``, for any length. The target is a new array or scratch."""
    real, rank = real_dtype(target.dtype), len(signals[0].shape) - 1
    work = complex_dtype(real) if signals[0].dtype.kind == "c" else real
    signals, rows = [readable(builder, x) for x in signals], signals[0].size // signals[0].shape[-1]
    at_once = max(_MOST_BYTES // (rows * frames.nfft * work.itemsize), 1)
    factor = frames.factor / frames.count if frames.result == "mean power" else frames.factor
    scalars, sums = packed(real, factor) + packed(INT64, frames.nfft * frames.doubles), None
    for first in range(0, frames.count, at_once):
        count, start = min(at_once, frames.count - first), frames.start + first * frames.hop
        some = frames._replace(count=count, start=start)
        spectra = [_add_spectra(builder, x, window, some, work) for x in signals]
        shape, value = spectra[0].shape, _value(frames.result, spectra)
        views = [*spectra, counter(shape, (0,) * (rank + 1) + (1,))]
        if frames.result != "mean power":
            part = target.narrow(rank, first, first + count)
            add_map(builder, _scaled(value, len(spectra)), views, part, scalars)
            continue
        is_last = first + count == frames.count
        before, sums = sums, target if is_last else builder.temporary(target.shape, target.dtype)
        _add_sums(builder, value, views, before, sums, scalars)


def framed(builder: Builder, x: View, count: int, hop: int, start: int, length: int) -> View:
    """The view of shape (..., count, length), over a padded copy if it goes beyond the signal."""
    x = zero_padded(builder, x, start, start + (count - 1) * hop + length)
    *outer, step = x.strides
    return x._replace(
        shape=(*x.shape[:-1], count, length), strides=(*outer, step * hop * (count > 1), step)
    )


def _add_spectra(builder: Builder, x: View, window: View, frames: Frames, work: DType) -> View:
    (length,), last = window.shape, len(x.shape)
    source = framed(builder, x, frames.count, frames.hop, frames.start, length)
    value, views = cast(item(0, x.dtype), work), [source]
    if frames.detrend:
        value, views = _add_trend(builder, value, source, frames.detrend == "linear")
    stored = builder.temporary((*source.shape[:-1], frames.nfft), work)
    value = times(value, item(len(views), window.dtype))
    views.append(window.broadcast_to(source.shape))
    add_map(builder, value, views, stored.narrow(last, 0, length))
    add_fill(builder, stored.narrow(last, length, frames.nfft))
    name = "fft" if work.kind == "c" else "rfft"
    return add_transform(builder, name, stored, None, (last,), may_overwrite=True)


def _add_trend(
    builder: Builder, sample: Node, source: View, is_linear: bool
) -> tuple[Node, list[View]]:
    """Fits each frame by least squares, and gives a sample's residual with the views it needs."""
    shape, work, n = source.shape, sample.dtype, source.shape[-1]
    # Positions are doubled and centred, which makes them whole and orthogonal to a constant.
    positions, position = counter(shape, (0,) * (len(shape) - 1) + (2,), 1 - n), address(1)
    terms = [sample, times(sample, position)][: 1 + is_linear]
    fits = [builder.temporary(shape[:-1], work).repeated(shape) for _ in terms]
    views, real = [source, positions, *fits], real_dtype(work)
    effects = [store(2 + k, times(combined(k, 0, work), scalar(k, real))) for k in range(len(fits))]
    scalars = packed(real, *(1 / n, 3 / max(n * (n * n - 1), 1))[: len(fits)])
    sums = tuple(Term("add", (term,)) for term in terms)
    add_reduction(builder, sums, tuple(effects), views, len(shape) - 1, scalars)
    residual = apply("subtract", sample, item(2, work))
    if is_linear:
        residual = apply("subtract", residual, times(item(3, work), position))
    return residual, views


def _value(result: str, spectra: Sequence[View]) -> Node:
    x = item(0, spectra[0].dtype)
    if len(spectra) == 2:
        return times(apply("conj", x), item(1, x.dtype))
    if result == "spectrum":
        return x
    return real_of("abs" if result == "magnitude" else "squared_abs", x)


def _scaled(value: Node, bins: int) -> Node:
    """Operand ``bins`` counts them. The scalars are the factor, and nfft if bins are doubled."""
    factor, k = scalar(0, real_dtype(value.dtype)), address(bins)
    is_below_nyquist = node("less", BOOL, total(k, k), scalar(1, INT64))
    is_doubled = apply("logical_and", node("less", BOOL, constant(0, INT64), k), is_below_nyquist)
    return times(value, apply("where", is_doubled, total(factor, factor), factor))


def _add_sums(
    builder: Builder,
    value: Node,
    views: list[View],
    before: View | None,
    after: View,
    scalars: bytes,
) -> None:
    """Sums over these frames, and adds the sums over those before."""
    rank = len(after.shape)
    order: Ints = (*range(rank - 1), rank, rank - 1)
    views = [view.permute(order) for view in views]
    result = _scaled(combined(0, 0, value.dtype), len(views) - 1)
    if before is not None:
        result = total(result, item(len(views), value.dtype))
        views.append(before.repeated(views[0].shape))
    effects = (store(len(views), result),)
    views.append(after.repeated(views[0].shape))
    add_reduction(builder, (Term("add", (value,)),), effects, views, rank, scalars)
