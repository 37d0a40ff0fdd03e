"""The circle over M31, on the host. A coordinate is an integer, or an int64 array of them."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from numbagpu.core.circle_rules import P

Point = tuple[Any, Any]
IDENTITY: Point = (1, 0)


def add_points(a: Point, b: Point) -> Point:
    """This is also the product in CM31."""
    return (a[0] * b[0] - a[1] * b[1]) % P, (a[0] * b[1] + a[1] * b[0]) % P


@functools.cache
def generator(log_order: int) -> Point:
    """The generator that stwo takes for the subgroup of that order."""
    if log_order == 31:
        return 2, 1268011823
    return add_points(generator(log_order + 1), generator(log_order + 1))


def domain_points(log_size: int, positions: Any) -> Point:
    """The points at some positions of a domain, in storage order."""
    point = generator(log_size + 1)
    for bit in range(1, log_size):
        x, y = generator(bit)
        is_set = positions >> bit & 1
        point = add_points(point, (np.where(is_set, x, 1), is_set * y))
    return point[0] + 0 * positions, np.where(positions & 1, -point[1] % P, point[1])
