"""The quotient that vouches for all samples, as a sum with one fraction for each point."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numbagpu.core.circle_group import generator
from numbagpu.core.circle_rules import P
from numbagpu.core.pcs import qm31
from numbagpu.core.pcs.qm31 import Element, Point
from numbagpu.core.pcs.shapes import Sampling


class Fraction(NamedTuple):
    """(sum of weight times lifted column - slope y - intercept) / (d + e x + f y).

    ``line`` is d, e and f, which lie in CM31. It passes through the point and its conjugate.
    ``columns`` ascend, and may repeat.
    """

    columns: NDArray[np.int64]
    weights: NDArray[np.uint64]
    slope: Element
    intercept: Element
    line: tuple[tuple[int, int], ...]


def fractions_of(sampling: Sampling, samples: NDArray[Any], alpha: Element) -> list[Fraction]:
    """``samples`` has a row for each, in the order in which they are mixed."""
    numbers = {point: k for k, point in enumerate(sampling.points)}

    @functools.cache
    def a_period_later(point: int, log_size: int) -> int:
        later = qm31.moved(sampling.points[point], generator(sampling.height - log_size))
        return numbers.setdefault(later, len(numbers))

    terms, first = [], 0
    for column, wanted in enumerate(sampling.wanted):
        if len(wanted) == 2:  # stwo also proves that such a column repeats, as a lifted one does.
            terms.append((a_period_later(wanted[1], sampling.log_sizes[column]), column, first + 1))
        for point in wanted:
            terms.append((point, column, first))
            first += 1
    points, columns, rows = np.array(terms, np.int64).reshape(-1, 3).T
    powers, values = qm31.powers(alpha, len(terms)), samples[rows].astype(np.uint64)
    return [
        _fraction(point, columns[own], powers[own], values[own])
        for point, k in numbers.items()
        for own in [points == k]
    ]


def _fraction(point: Point, columns: Any, powers: Any, values: Any) -> Fraction:
    (x, y), parts = point, ((values[:, :, None] * powers[:, None] % P).sum(0) % P).tolist()
    a, b, c, d = map(qm31.multiply, qm31.BASIS, parts)
    # The weighted sum of the values is low + high, and that of their conjugates low - high.
    low, high = qm31.add(a, b), qm31.add(c, d)
    slope, rise = qm31.scale(high, P - 2), qm31.subtract(qm31.conjugate(y), y)
    intercept = qm31.subtract(qm31.multiply(qm31.add(low, high), rise), qm31.multiply(slope, y))
    constant = qm31.multiply(qm31.conjugate(x), y)[2:]
    line = constant, (-y[2] % P, -y[3] % P), x[2:]
    return Fraction(columns, qm31.multiply_rows(powers, rise), slope, intercept, line)


def quotient_at(
    fractions: Sequence[Fraction], column: Callable[[int], Any], x: Any, y: Any
) -> NDArray[np.int64]:
    """As four rows, at points of the domain. ``column(k)`` gives that column's words there."""
    total: Any = np.zeros((4, len(x)), np.int64)
    for columns, weights, slope, intercept, line in fractions:
        terms = zip(columns.tolist(), weights.astype(np.int64)[..., None], strict=True)
        combined = sum(weight * column(k) % P for k, weight in terms)
        numerator = qm31.subtract(combined, qm31.add(qm31.scale(slope, y), intercept))
        denominator = [(d + e * x % P + f * y) % P for d, e, f in zip(*line, strict=True)]
        total = qm31.add(total, qm31.multiply(numerator, qm31.inverse((*denominator, 0, 0))))
    return np.array(total)
