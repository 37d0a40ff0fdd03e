"""The quotient on the device.

A numerator is a weighted sum of columns. It is taken of their coefficients, which are at most half
as many words, and then evaluated as four columns.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from numbagpu.arrays.creation import empty
from numbagpu.arrays.transfer.upload import to_device
from numbagpu.circle import arithmetic
from numbagpu.circle.domains import domain
from numbagpu.circle.fft.transforms import evaluate
from numbagpu.circle.field import (
    cm31_mul,
    m31_add,
    m31_inverse,
    m31_mul,
    m31_neg,
    m31_reduce,
    qm31_add,
    qm31_scale,
    qm31_sub,
)
from numbagpu.circle.operands import WORD, put_value, value_at, word_at
from numbagpu.core.circle_rules import P
from numbagpu.core.pcs.merkle import Indices
from numbagpu.core.pcs.quotients import Fraction
from numbagpu.jit.intrinsics.access import storer
from numbagpu.jit.intrinsics.indexing import block_index, thread_index
from numbagpu.jit.language import cuda, device_function, types
from numbagpu.jit.straight_line import (
    Int32,
    Int64,
    Pointer,
    UInt32,
    UInt64,
    global_pointer,
    select,
    straight_line,
)
from numbagpu.ops.copies import fill, zeros
from numbagpu.runtime.dispatch.call import queueing
from numbagpu.runtime.dispatch.launcher import Kernel, launch
from numbagpu.runtime.streams.stream import Stream

_THREADS = 128
_AHEAD = 16  # Columns that a thread reads before it uses any.
_store = storer(1)


class Stack(NamedTuple):
    """The dense coefficients of a tree's columns of one size, and the number of each column."""

    coefficients: Any
    columns: Indices

    @property
    def log_size(self) -> int:
        return int(self.coefficients.shape[1]).bit_length() - 1

    def find(self, columns: Indices) -> tuple[Indices, Indices]:
        """Which of some columns are here, and in which rows."""
        rows = self.columns[:-1].searchsorted(columns)
        own = np.flatnonzero(self.columns[rows] == columns)
        return own, rows[own]


def quotient(
    fractions: Sequence[Fraction], stacks: Sequence[Stack], height: int, blowup: int, stream: Stream
) -> Any:
    """A row of four words for each position."""
    total, log_n = zeros((1 << height, 4), WORD, stream=stream), height - blowup
    points = domain(height, stream=stream)
    combined, numerator = (empty((4, 1 << n), WORD, stream=stream) for n in (log_n, height))
    words: tuple[int, ...]
    for fraction in fractions:
        fill(combined, 0, stream=stream)
        for stack, rows, weights in _weighted_rows(fraction, stacks):
            table, source = to_device(weights, stream=stream), stack.coefficients
            words = source._address + rows[0] * source.strides[0], table._address, len(rows)
            with queueing(stream, (source, table), (combined,)):
                words += combined._address, stack.log_size, log_n
                _launch(combinations, stream, 1 << stack.log_size - 1, *words)
        evaluate(combined, blowup, out=numerator, stream=stream)
        words = numerator._address, points._address, total._address, height
        constants = fraction.slope, fraction.intercept, *fraction.line
        pairs = np.concatenate(constants).astype(WORD).view(np.int64).tolist()
        with queueing(stream, (numerator, points), (total,)):
            _launch(divisions, stream, 1 << height - 2, *words, *pairs)
    return total


def _weighted_rows(
    fraction: Fraction, stacks: Sequence[Stack]
) -> Iterator[tuple[Stack, range, Any]]:
    """Each stack that has a term, the span of those rows, and their weights filled with zeros."""
    for stack in stacks:
        own, rows = stack.find(fraction.columns)
        if len(rows):
            span = range(rows[0], rows[-1] + 1)
            weights = np.zeros((len(span) + -len(span) % _AHEAD, 4), np.uint64)
            np.add.at(weights, rows - rows[0], fraction.weights[own])
            yield stack, span, (weights % P).astype(WORD)


def _launch(make: Any, stream: Stream, threads: int, *words: int) -> None:
    launch(Kernel(make, (), _THREADS), stream, -(-threads // _THREADS), *words)


@straight_line
def _add_columns(
    totals: Pointer[UInt64], pair: Int64, step: Int64, weights: Int64, left: Int32
) -> None:
    """Of the next columns, of which so many are left. The last repeats, with weights of zero."""
    sums, table, pairs = [totals[j] for j in range(8)], global_pointer(UInt32, weights), []
    for k in range(_AHEAD):
        pairs.append(global_pointer(UInt32, pair).read(0, 2))
        pair = select(left > k + 1, pair + step, pair)
    for k, words in enumerate(pairs):
        factors = itertools.product(map(arithmetic.reduce, words), table.read(4 * k, 4))
        sums = [x + UInt64(a) * UInt64(b) for x, (a, b) in zip(sums, factors, strict=True)]
        if k % 4 == 3:  # The same residue below 2^34 leaves room for four more products.
            sums = [(x >> 32 << 1) + (x & 0xFFFFFFFF) for x in sums]
    for j, total in enumerate(sums):
        totals[j] = total


@device_function
def _add_to(address: int, total: int, factor: int) -> None:
    word = cuda.local.array(1, types.uint32)
    residue = m31_add(m31_reduce(total & P), total >> 31)
    word[0] = m31_add(word_at(address), m31_mul(residue, factor))
    _store(address, word, 0)


def combinations() -> Callable[..., None]:
    """A thread sums a coefficient without y and its neighbour with y, over all the columns.

    Lifting doubles the point, which takes each v of the basis to the next one, and y to 2 x y.
    """

    def combine_columns(
        source: int, weights: int, count: int, target: int, log_size: int, log_target: int
    ) -> None:
        totals = cuda.local.array(8, types.uint64)
        place, bits = 2 * (block_index() * _THREADS + thread_index()), log_target - log_size
        if place >> log_size:
            return
        for j in range(8):
            totals[j] = 0
        for first in range(0, count, _AHEAD):
            pair = source + 4 * ((first << log_size) + place)
            _add_columns(totals, pair, 4 << log_size, weights + 16 * first, count - first)
        for j in range(4):
            address = target + 4 * ((j << log_target) + (place << bits))
            _add_to(address, totals[j], 1)
            _add_to(address + (8 << bits) - 4, totals[4 + j], 1 << bits)

    return combine_columns


@device_function
def _words_of(pair: int) -> Any:
    return types.uint32(pair), types.uint32(pair >> 32)


def divisions() -> Callable[..., None]:
    """A thread adds a fraction at four positions, which share one inversion."""

    def divide_by_line(
        numerator: int, points: int, target: int, height: int,
        slope_low: int, slope_high: int, low: int, high: int, d: int, e: int, f: int,
    ) -> None:  # fmt: skip
        first = 4 * (block_index() * _THREADS + thread_index())
        if first >> height:
            return
        real, imaginary = cuda.local.array(4, types.uint32), cuda.local.array(4, types.uint32)
        norms, before = cuda.local.array(4, types.uint32), cuda.local.array(4, types.uint32)
        row, start, product = 4 << height, numerator + 4 * first, types.uint32(1)
        xs, ys = value_at(points + 4 * first), value_at(points + row + 4 * first)
        for k in range(4):
            real[k] = m31_add(d, m31_add(m31_mul(e, xs[k]), m31_mul(f, ys[k])))
            along = m31_add(m31_mul(e >> 32, xs[k]), m31_mul(f >> 32, ys[k]))
            imaginary[k] = m31_add(d >> 32, along)
            norms[k] = m31_add(m31_mul(real[k], real[k]), m31_mul(imaginary[k], imaginary[k]))
            before[k], product = product, m31_mul(product, norms[k])
        product = m31_inverse(product)
        slope = _words_of(slope_low) + _words_of(slope_high)
        intercept = _words_of(low) + _words_of(high)
        parts = (
            value_at(start),
            value_at(start + row),
            value_at(start + 2 * row),
            value_at(start + 3 * row),
        )
        for k in range(3, -1, -1):
            scale, product = m31_mul(product, before[k]), m31_mul(product, norms[k])
            factor = m31_mul(real[k], scale), m31_neg(m31_mul(imaginary[k], scale))
            value = parts[0][k], parts[1][k], parts[2][k], parts[3][k]
            value = qm31_sub(value, qm31_add(qm31_scale(slope, ys[k]), intercept))
            value = cm31_mul(value[:2], factor) + cm31_mul(value[2:], factor)
            address = target + 16 * (first + k)
            put_value(address, qm31_add(value_at(address), value))

    return divide_by_line
