"""Adds up overlapping frames, by least squares (Griffin and Lim, 1984).

Each sample gathers its own terms, so there are no atomic additions and the bits never vary. Sample
``q hop + r`` has a term from sample ``r + m hop`` of frame ``q - m``, for each m where that exists.
"""

from __future__ import annotations

import numpy as np

from numbagpu.core.layout import DType, Ints, View, real_dtype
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
    read,
    scalar,
    write,
)
from numbagpu.ops.engine.loops import counter
from numbagpu.ops.engine.maps import map_launch
from numbagpu.ops.engine.monoids import Term
from numbagpu.ops.engine.reductions import add_reduction
from numbagpu.ops.scalars import packed
from numbagpu.runtime.dispatch.programs import Builder
from numbagpu.signal.terms import times, total
from numbagpu.signal.windows import Window, add_gain, add_window

_LEAST_WEIGHT = 1e-10  # As in SciPy, a smaller sum of squared weights divides nothing.
_MOST_UNROLLED = 8  # A sample's terms. More of them make a reduction.
# The operands. Counters give the sample's number, a term's frame, and its place in that frame.
# The first leads a reduction's loop, so that neighbouring threads take adjacent samples.
_SAMPLE, _FRAME, _PLACE, _FRAMES, _WINDOW, _GAIN, _TARGET = range(7)
# The scalars.
_COUNT, _LENGTH, _HOP, _FRAME_STRIDE, _PLACE_STRIDE, _WINDOW_STRIDE, _KEPT, _FACTOR = range(8)


def add_overlap_add(
    builder: Builder,
    frames: View,
    window: Window,
    hop: int,
    target: View,
    start: int,
    is_density: bool,
    factor: float,
) -> None:
    """The sum of frames of shape (..., count, samples), times the window's gain and the factor.

    The target takes its samples from ``start`` on. Both views are new, and neither is empty.
    """
    *batch, count, _ = frames.shape
    real, terms = real_dtype(frames.dtype), -(-window.length // hop)
    kept = range(start, start + target.shape[-1])
    weights, gain = add_window(builder, window, real), add_gain(builder, window, is_density, real)
    shape, still = (*batch, -(-kept.stop // hop), hop, terms), (0,) * len(batch)
    *outer, step = target.strides
    views = [
        counter(shape, (*still, hop, 1, 0), -start),
        counter(shape, (*still, 1, 0, -1)),
        counter(shape, (*still, 0, 1, hop)),
        frames.permute(range(len(batch))).repeated(shape),
        weights.permute(()).repeated(shape),
        gain.repeated(shape),
        View(shape, (*outer, hop * step, step, 0), target.dtype, -start * step, target.slot),
    ]
    strides: Ints = (*frames.strides[-2:], *weights.strides)
    scalars = packed(INT64, count, window.length, hop, *strides, len(kept))
    scalars += packed(real, factor)
    if terms <= _MOST_UNROLLED:
        pairs = [_term(m, frames.dtype, weights.dtype) for m in range(terms)]
        effect = _division(*(total(*column) for column in zip(*pairs, strict=True)))
        views = [view.permute(range(len(shape) - 1)) for view in views]
        builder.steps.append(map_launch((effect,), views, scalars))
    else:
        pair = _term(0, frames.dtype, weights.dtype)
        effect = _division(*(combined(k, 0, x.dtype) for k, x in enumerate(pair)))
        sums = tuple(Term("add", (x,)) for x in pair)
        add_reduction(builder, sums, (effect,), views, len(shape) - 1, scalars)


def _is_within(index: Node, slot: int) -> Node:
    unsigned = np.dtype("uint64")
    return node("less", BOOL, cast(index, unsigned), cast(scalar(slot, INT64), unsigned))


def _term(m: int, dtype: DType, window_dtype: DType) -> tuple[Node, Node]:
    """The weighted sample and the squared weight, ``m`` terms on from this position's."""
    frame = total(address(_FRAME), constant(-m, INT64))
    place = total(address(_PLACE), times(scalar(_HOP, INT64), constant(m, INT64)))
    exists = apply("logical_and", _is_within(frame, _COUNT), _is_within(place, _LENGTH))

    def only_there(x: Node) -> Node:
        return apply("where", exists, x, constant(0, x.dtype))

    def stepped(index: Node, slot: int) -> Node:
        return times(index, scalar(slot, INT64))

    offset = total(stepped(frame, _FRAME_STRIDE), stepped(place, _PLACE_STRIDE))
    sample = read(total(address(_FRAMES), only_there(offset)), dtype)
    weight = read(total(address(_WINDOW), only_there(stepped(place, _WINDOW_STRIDE))), window_dtype)
    weight = cast(weight, real_dtype(dtype))
    return only_there(times(sample, weight)), only_there(apply("square", weight))


def _division(weighted: Node, squares: Node) -> Node:
    real = squares.dtype
    is_covered = node("greater", BOOL, squares, constant(_LEAST_WEIGHT, real))
    gain = times(item(_GAIN, real), scalar(_FACTOR, real))
    factor = apply("divide", gain, apply("where", is_covered, squares, constant(1, real)))
    return write(address(_TARGET), times(weighted, factor), _is_within(address(_SAMPLE), _KEPT))


def is_invertible(window: Window, count: int, hop: int, kept: range) -> bool:
    """Whether the squared windows add up to more than zero at every sample."""
    terms = -(-window.length // hop)
    fewer = min(count, 2 * terms + 1)  # The frames between these would only repeat their sums.
    squares = np.zeros((fewer + terms, hop))
    squares.flat[: window.length] = np.square(window.values())
    sums = np.cumsum(squares, axis=0)
    sums[fewer:] -= sums[: len(sums) - fewer].copy()
    return bool(
        (sums.ravel()[kept.start : kept.stop - (count - fewer) * hop] > _LEAST_WEIGHT).all()
    )
