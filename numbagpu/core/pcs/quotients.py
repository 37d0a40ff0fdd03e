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

    # stwo also proves that a column with two points repeats, as a lifted one does.
    counts = np.array(sampling.counts)
    pairs = np.flatnonzero(counts == 2)
    seconds, log_sizes = counts.cumsum()[pairs] - 1, [sampling.log_sizes[k] for k in pairs.tolist()]
    points, rows = sampling.wanted, np.arange(len(samples))
    if later := [*map(a_period_later, points[seconds].tolist(), log_sizes)]:
        points, rows = np.insert(points, seconds - 1, later), np.insert(rows, seconds - 1, seconds)
    columns, values = sampling.columns[rows], samples[rows].astype(np.uint64)
    powers = qm31.powers(alpha, len(rows))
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
