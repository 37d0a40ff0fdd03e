"""Hypothesis strategies for shapes, memory layouts and indices."""

import math

import numpy as np
from hypothesis import strategies as st

from tests.helpers import Layout

seeds = st.integers(0, 2**16)
norms = st.sampled_from([None, "backward", "ortho", "forward"])


@st.composite
def shapes(draw, min_rank=0, max_rank=6, *, lengths=(2, 3, 1, 4, 5, 8, 17, 33), empty=True):
    """Shapes of at most 4096 elements. About one in ten is empty, if `empty` allows it."""
    shape = []
    for _ in range(draw(st.integers(min_rank, max_rank))):
        room = 4096 // math.prod(shape)
        shape.append(draw(st.sampled_from([n for n in lengths if n <= room] or [1])))
    if empty and shape and draw(st.sampled_from([False] * 9 + [True])):
        shape[draw(st.integers(0, len(shape) - 1))] = 0
    return tuple(shape)


def axis_orders(rank):
    axes = tuple(range(rank))
    return st.one_of(st.just(axes), st.just(axes[::-1]), st.permutations(axes).map(tuple))


@st.composite
def layouts(draw, shape, dtype, *, broadcast=False, misaligned=True):
    """Ways to lay out `shape`: permuted, stepped, reversed, padded, offset and misaligned."""
    dtype, rank = np.dtype(dtype), len(shape)
    grains = [dtype.itemsize] * 3 + ([dtype.alignment, 1] if misaligned else [])
    grain = draw(st.sampled_from(grains))
    common = {
        "order": draw(axis_orders(rank)),
        "offset": grain * draw(st.sampled_from([0, 1, 0, 2, 3, 5])),
        "foreign": draw(st.booleans()),
    }
    if draw(st.sampled_from([False, False, True])):
        return Layout(shape, dtype, **common)
    steps = st.sampled_from([1, 1, 1, -1, 2, -2] + [0] * broadcast)
    return Layout(
        shape,
        dtype,
        steps=draw(st.tuples(*[steps] * rank)),
        padding=draw(st.sampled_from([0, 0, 1])),
        gap=grain * draw(st.sampled_from([0, 0, 0, 1])),
        **common,
    )


@st.composite
def inputs(draw, dtypes, shape=None, **options):
    """Layouts for an operand that is only read, and so may be a broadcast view."""
    shape = draw(shapes() if shape is None else shape)
    return draw(layouts(shape, draw(st.sampled_from(dtypes)), broadcast=True, **options))


@st.composite
def outputs(draw, dtypes, shape=None, **options):
    """Layouts for an operand that is written."""
    shape = draw(shapes() if shape is None else shape)
    return draw(layouts(shape, draw(st.sampled_from(dtypes)), **options))


@st.composite
def broadcastable_to(draw, shape):
    """Shapes that broadcast to `shape`; half of them are `shape` itself."""
    if draw(st.booleans()):
        return shape
    kept = shape[draw(st.integers(0, len(shape))) :]
    return tuple(draw(st.sampled_from([n, 1])) for n in kept)


@st.composite
def spellings(draw, axes, rank):
    """The same axes, some of them counted from the end."""
    return tuple(axis - rank * draw(st.booleans()) for axis in axes)


@st.composite
def reshapings(draw, shape):
    """Shapes of the same size as `shape`, perhaps with a -1."""
    rest, lengths = math.prod(shape), []
    for _ in range(draw(st.integers(0, 4))):
        divisors = [n for n in range(1, (rest or 3) + 1) if rest % n == 0]
        lengths.append(draw(st.sampled_from(divisors)))
        rest //= lengths[-1]
    lengths = draw(st.permutations([*lengths, rest]))
    if draw(st.booleans()):
        lengths[draw(st.integers(0, len(lengths) - 1))] = -1
    return tuple(lengths)


def wild_indices():
    """Basic indices drawn with no regard to any shape, so that many are errors."""
    bound = st.none() | st.integers(-9, 9)
    entry = st.one_of(
        st.integers(-6, 6),
        st.builds(slice, bound, bound, st.none() | st.integers(-3, 3)),
        st.sampled_from([None, Ellipsis]),
    )
    return entry | st.lists(entry, max_size=5).map(tuple)


def any_out(data):
    """Either no out, or one with any layout."""
    if data.draw(st.booleans()):
        return lambda shape, dtype: data.draw(layouts(shape, dtype))
    return None
