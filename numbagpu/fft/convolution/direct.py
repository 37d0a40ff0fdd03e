"""Convolution by its definition, for taps so few that transforms would cost more.

A thread makes several results along the slowest convolved axis, which share their loads, and keeps
the taps in registers. Neighbouring threads take neighbouring items, so any shape and alignment read
whole lines, and the cache serves the overlap between them.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import NamedTuple

from numbagpu.core.layout import Ints, View
from numbagpu.fft.block.stockham.butterflies import plus_product
from numbagpu.fft.block.stockham.member import guarded
from numbagpu.fft.convolution.rules import Convolution
from numbagpu.jit import symbolic
from numbagpu.jit.intrinsics.indexing import WARP
from numbagpu.jit.symbolic import Complex, Value, fma, only_if
from numbagpu.ops import steps
from numbagpu.ops.engine import loops
from numbagpu.ops.engine.positions import Frame, Nest, Words
from numbagpu.runtime.dispatch.launcher import Kernel, Launch
from numbagpu.runtime.dispatch.programs import Builder

_THREADS = 128
_MOST_RESULTS = 16  # For one thread.
_MOST_TAP_WORDS = 100  # They must all stay in registers.
# The times of one product and of one load for each result, over that of a copy, on an H100.
_PRODUCT, _LOAD = 0.013, 0.13


class Stencil(NamedTuple):
    """A thread makes ``results``, which are ``spacing`` apart along the first convolved axis.

    ``is_contiguous`` says that the signal's and the target's items touch along the last.
    """

    taps: Ints
    results: int
    spacing: int
    is_contiguous: bool
    dtypes: tuple[str, ...]  # Of the signal, the taps, the target and the arithmetic.
    conjugates: tuple[bool, bool]

    def loads(self) -> int:
        firsts = {j * self.spacing + k for j in range(self.results) for k in range(self.taps[0])}
        return len(firsts) * math.prod(self.taps[1:])


def _stencil(convolution: Convolution) -> Stencil:
    signal, taps, target, axes, _, dtype, *conjugates = convolution
    length, last = target.shape[axes[0]], axes[-1]
    is_contiguous = all(x.strides[last] == x.dtype.itemsize for x in (signal, target))
    spacing = min(WARP, loops.ceiling_power(length)) if is_contiguous and len(axes) == 1 else 1
    turns = -(-length // spacing)
    results = (
        -(-turns // -(-turns // _MOST_RESULTS)) if turns < 4 * _MOST_RESULTS else _MOST_RESULTS
    )
    dtypes = (*(x.dtype.name for x in (signal, taps, target)), dtype.name)
    extents = tuple(taps.shape[axis] for axis in axes)
    return Stencil(extents, results, spacing, is_contiguous, dtypes, (conjugates[0], conjugates[1]))


def cost(convolution: Convolution) -> float:
    """Its time over that of a copy of the result."""
    stencil, size = _stencil(convolution), convolution.dtype.itemsize
    count, is_complex = math.prod(stencil.taps), convolution.dtype.kind == "c"
    is_short = all(max(x.signal, x.results) < loops.SHORT for x in convolution.extents())
    if count * size > 4 * _MOST_TAP_WORDS or not is_short:
        return math.inf
    return max(
        1.0, _PRODUCT * (count << is_complex) + _LOAD * (stencil.loads() + count) / stencil.results
    )


def add_convolution(builder: Builder, convolution: Convolution) -> None:
    signal, taps = (steps.readable(builder, x) for x in convolution[:2])
    target = steps.writable(builder, convolution.target, (signal, taps))
    axes, starts = convolution.axes, convolution.starts
    stencil = _stencil(convolution._replace(signal=signal, taps=taps, target=target))
    span = stencil.results * stencil.spacing
    # The threads' axes: the target's, with the first convolved one in spans, and those in a span.
    shape = [*target.shape, stencil.spacing]
    shape[axes[0]] = -(-shape[axes[0]] // span)

    def over_threads(view: View, strides: Ints) -> View:
        spread = [*strides, strides[axes[0]]]
        spread[axes[0]] *= span
        return view._replace(shape=tuple(shape), strides=tuple(spread))

    still = tuple(0 if k in axes else stride for k, stride in enumerate(taps.strides))
    views = [
        over_threads(signal, signal.strides),
        over_threads(taps, still),
        over_threads(target, target.strides),
    ]
    counters = [
        over_threads(loops.counter((), ()), tuple(int(k == axis) for k in range(len(target.shape))))
        for axis in axes
    ]
    nest = loops.merged([*views, *counters], range(len(shape)), 2)
    count, is_short = loops.volume(nest), loops.is_short(nest)
    words = [*loops.counter_words(counters), *loops.nest_words(nest, is_short), count]
    for axis, start in zip(axes, starts, strict=True):
        words += (start, signal.shape[axis], target.shape[axis])
        words += (x.strides[axis] for x in (signal, taps, target))
    kernel = Kernel(direct, (stencil, len(nest), is_short), _THREADS)
    builder.steps.append(Launch(kernel, -(-count // _THREADS), views, tuple(words), is_flat=True))
    steps.add_copy(builder, target, convolution.target)


def direct(stencil: Stencil, nest_length: int, is_short: bool) -> Callable[..., None]:
    *stored, work = stencil.dtypes
    rank = len(stencil.taps)

    def convolve_directly(words: Words) -> None:
        frame = Frame(loops.Form(3 * loops.STEPPED + rank * loops.COUNTED, 0, is_short), words)
        nest, count = Nest(frame, nest_length), frame.word()
        axes = [[frame.word("int64") for _ in range(6)] for _ in range(rank)]
        starts, lengths, results, *strides = map(list, zip(*axes, strict=True))
        if stencil.is_contiguous:
            for k in 0, 2:
                strides[k][-1] = symbolic.item_bytes(stored[k])
        number = symbolic.block_index().to(frame.index) * _THREADS + symbolic.thread_index().to(
            frame.index
        )
        with only_if(number < count):
            addresses = nest.locate(frame.starts, number)
            positions = [x.to("int32") for x in addresses[3:]]
            addresses[0] += sum(
                start * stride for start, stride in zip(starts, strides[0], strict=True)
            )

            def address_of(k: int, offsets: Ints) -> Value:
                row = addresses[k] + sum(
                    n * s for n, s in zip(offsets[:-1], strides[k], strict=False)
                )
                return symbolic.opaque(row) + offsets[-1] * strides[k][-1]

            def load(k: int, offsets: Ints) -> Value:
                (value,) = symbolic.load(address_of(k, offsets), stored[k])
                value = value.to(work)
                return value.conjugate() if stencil.conjugates[k] else value

            def sample(offsets: Ints) -> Value:
                tests = [
                    (at + start.to("int32") + n).to("uint32") < length.to("uint32")
                    for at, start, n, length in zip(
                        positions, starts, offsets, lengths, strict=True
                    )
                ]
                exists = functools.reduce(operator.and_, tests)
                return guarded(exists, lambda: [load(0, offsets)], [symbolic.constant(0, work)])[0]

            totals = _sums(stencil, lambda offsets: load(1, offsets), functools.cache(sample))
            for j, total in enumerate(totals):
                with only_if(positions[0] + j * stencil.spacing < results[0].to("int32")):
                    place = address_of(2, (j * stencil.spacing, *[0] * (rank - 1)))
                    symbolic.store(place, [total.to(stored[2])])

    return symbolic.kernel_of(convolve_directly)


def _sums(
    stencil: Stencil, tap: Callable[[Ints], Value], sample: Callable[[Ints], Value]
) -> list[Value]:
    """It goes through the samples in order, so that each is needed for only a moment."""
    taps = {place: tap(place) for place in itertools.product(*map(range, stencil.taps))}
    totals = []
    for j in range(stencil.results):
        total = None
        for (first, *rest), weight in reversed(taps.items()):
            value = sample((j * stencil.spacing - first, *(-n for n in rest)))
            if total is None:
                total = value * weight
            elif isinstance(value, Complex):
                total = plus_product(total, value, weight)
            else:
                total = fma(value, weight, total)
        totals.append(total)
    return totals
