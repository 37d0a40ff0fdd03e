"""FRI's layers, their folds, and the polynomial that is left. Elements are arrays of four rows."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numbagpu.core.circle_group import domain_points
from numbagpu.core.circle_rules import P
from numbagpu.core.pcs import qm31
from numbagpu.core.pcs.config import Config
from numbagpu.core.pcs.merkle import Indices, lacking
from numbagpu.core.pcs.qm31 import Element


class Layer(NamedTuple):
    """It has 2^log_size elements, which are folded so many times to give the next layer."""

    log_size: int
    folds: int

    @property
    def leaf_bits(self) -> int:
        """Four elements share a leaf if they are always opened together."""
        return 2 if self.folds > 1 else 0

    @property
    def height(self) -> int:
        return self.log_size - self.leaf_bits

    def opened(self, queries: Indices) -> Indices:
        """All the positions that are folded together with these."""
        groups = np.unique(queries >> self.folds)
        return ((groups[:, None] << self.folds) + np.arange(1 << self.folds)).ravel()


def layers_of(config: Config, height: int) -> tuple[Layer, ...]:
    last, step = config.log_last_layer + config.log_blowup, config.fold_step
    return tuple(Layer(m, min(step, m - last)) for m in range(height, last, -step))


def witness_elements(layers: Sequence[Layer], queries: Indices) -> tuple[Indices, Indices]:
    """The layer and the position of each element that is opened but does not follow from others."""
    height, first, found = layers[0].log_size, 0, []
    for folds, alike in itertools.groupby(layers, lambda layer: layer.folds):
        shifts = np.array([height - layer.log_size for layer in alike])
        rows, positions = lacking(queries >> shifts[:, None], folds)
        found.append((first + rows, positions))
        first += len(shifts)
    numbers, positions = np.concatenate(found, axis=1)
    return numbers, positions


def line_points(log_size: int, positions: Any) -> Any:
    """The x to which each position of a layer other than the first belongs."""
    return domain_points(log_size + 1, 2 * positions)[0]


def fold(elements: Any, reciprocals: Any, beta: Element) -> NDArray[np.int64]:
    even, odd = elements[:, ::2], elements[:, 1::2]
    difference = qm31.scale(qm31.subtract(even, odd), reciprocals)
    return np.array(qm31.add(qm31.add(even, odd), qm31.multiply(beta, difference)))


def last_coefficients(elements: Any, log_size: int) -> list[Any]:
    """From as many of the last layer's first elements, in the bit-reversed order of a proof."""
    count = elements.shape[1]
    parts, x = elements.astype(np.int64)[:, None], line_points(log_size, np.arange(count))
    while len(x) > 1:
        even, odd, x = parts[..., ::2], parts[..., 1::2], x[::2]
        halves = (even + odd) % P, (even - odd) * qm31.reciprocal(x) % P
        parts, x = np.stack(halves, 2).reshape(4, -1, len(x)), (2 * x * x - 1) % P
    return [*map(tuple, (parts[..., 0].T * pow(count, -1, P) % P).tolist())]


def last_values(coefficients: list[Element], log_size: int, positions: Any) -> NDArray[np.int64]:
    x, values = line_points(log_size, positions), []
    for each in x.tolist():
        parts = np.array(coefficients, np.int64)
        while half := len(parts) // 2:
            parts, each = (parts[:half] + each * parts[half:]) % P, (2 * each * each - 1) % P
        values.append(parts[0])
    return np.array(values).T
