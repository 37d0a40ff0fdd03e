"""QM31 and its circle, unchecked. An element is four residues, or four int64 arrays of them."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from numbagpu.core.circle_group import add_points as cm31_product
from numbagpu.core.circle_rules import P

Element = tuple[Any, Any, Any, Any]
Point = tuple[Element, Element]
ONE: Element = (1, 0, 0, 0)
BASIS: tuple[Element, ...] = (ONE, (0, 1, 0, 0), (0, 0, 1, 0), (0, 0, 0, 1))


def add(a: Any, b: Any) -> Element:
    return (a[0] + b[0]) % P, (a[1] + b[1]) % P, (a[2] + b[2]) % P, (a[3] + b[3]) % P


def subtract(a: Any, b: Any) -> Element:
    return (a[0] - b[0]) % P, (a[1] - b[1]) % P, (a[2] - b[2]) % P, (a[3] - b[3]) % P


def scale(a: Any, word: Any) -> Element:
    return a[0] * word % P, a[1] * word % P, a[2] * word % P, a[3] * word % P


def multiply(a: Any, b: Any) -> Element:
    real, imaginary = cm31_product(a[2:], b[2:])
    by_u = (2 * real - imaginary, real + 2 * imaginary, *cm31_product(a[2:], b[:2]))
    return add((*cm31_product(a[:2], b[:2]), *cm31_product(a[:2], b[2:])), by_u)


def conjugate(a: Any) -> Element:
    return a[0], a[1], -a[2] % P, -a[3] % P


def reciprocal(word: Any) -> Any:
    """In M31, as the power P - 2."""
    result = word
    for bit in f"{P - 2:b}"[1:]:
        result = result * result % P * word % P if bit == "1" else result * result % P
    return result


def inverse(a: Any) -> Element:
    real, imaginary, _, _ = multiply(a, conjugate(a))
    norm = (real * real + imaginary * imaginary) % P
    return multiply(conjugate(a), scale((real, -imaginary, 0, 0), reciprocal(norm)))


def multiply_rows(rows: NDArray[np.uint64], factor: Element) -> NDArray[np.uint64]:
    """Many elements by one, in a single product of matrices. Four products still fit 64 bits."""
    a, b, c, d = factor
    e, f = (2 * c - d) % P, (c + 2 * d) % P
    matrix = (a, b, c, d), (P - b, a, P - d, c), (e, f, a, b), (P - f, e, P - b, a)
    return rows @ np.array(matrix, np.uint64) % P  # type: ignore[no-any-return]


def powers(base: Element, count: int) -> NDArray[np.uint64]:
    """The first so many, from 1, as rows."""
    rows = np.array([ONE], np.uint64)
    while len(rows) < count:
        rows, base = np.concatenate([rows, multiply_rows(rows, base)]), multiply(base, base)
    return rows[:count]


def moved(point: Point, step: tuple[int, int]) -> Point:
    """The sum with a point over M31."""
    x, y = point
    return subtract(scale(x, step[0]), scale(y, step[1])), add(scale(x, step[1]), scale(y, step[0]))


def doubled(point: Point, times: int) -> Point:
    x, y = point
    for _ in range(times):
        twice = add(x, x)
        x, y = subtract(multiply(twice, x), ONE), multiply(twice, y)
    return x, y
