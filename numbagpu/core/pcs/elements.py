"""The arithmetic on elements and points with which a verifier checks its own constraints."""

from __future__ import annotations

from typing import Any

from numbagpu.core.circle_group import IDENTITY, add_points, generator
from numbagpu.core.circle_rules import integer
from numbagpu.core.pcs import arguments, qm31
from numbagpu.core.pcs.qm31 import Element, Point

__all__ = ["add", "inverse", "multiply", "shift", "subtract"]


def add(a: Any, b: Any) -> Element:
    """Add two elements of QM31, on the host.

    Parameters
    ----------
    a, b : tuple of 4 int
        The words that multiply 1, i, u and iu in each.

    Returns
    -------
    tuple of 4 int
        The sum.

    Examples
    --------
    >>> ng.circle.pcs.add((1, 2, 3, 4), (1, 1, 1, 1))
    (2, 3, 4, 5)
    """
    return qm31.add(arguments.element("a", a), arguments.element("b", b))


def subtract(a: Any, b: Any) -> Element:
    """Subtract one element of QM31 from another, on the host.

    Parameters
    ----------
    a, b : tuple of 4 int
        The words that multiply 1, i, u and iu in each.

    Returns
    -------
    tuple of 4 int
        The difference ``a - b``.

    Examples
    --------
    >>> ng.circle.pcs.subtract((1, 2, 3, 4), (1, 1, 1, 1))
    (0, 1, 2, 3)
    """
    return qm31.subtract(arguments.element("a", a), arguments.element("b", b))


def multiply(a: Any, b: Any) -> Element:
    """Multiply two elements of QM31 on the host, with i^2 = -1 and u^2 = 2 + i.

    Parameters
    ----------
    a, b : tuple of 4 int
        The words that multiply 1, i, u and iu in each.

    Returns
    -------
    tuple of 4 int
        The product.

    Examples
    --------
    >>> ng.circle.pcs.multiply((0, 0, 1, 0), (0, 0, 1, 0))
    (2, 1, 0, 0)
    """
    return qm31.multiply(arguments.element("a", a), arguments.element("b", b))


def inverse(a: Any) -> Element:
    """Find the reciprocal of an element of QM31, on the host.

    Parameters
    ----------
    a : tuple of 4 int
        The words that multiply 1, i, u and iu.

    Returns
    -------
    tuple of 4 int
        The element whose product with ``a`` is 1.

    Raises
    ------
    ZeroDivisionError
        If ``a`` is zero.

    Examples
    --------
    >>> ng.circle.pcs.inverse((2**30, 0, 0, 0))
    (2, 0, 0, 0)
    """
    if not any(a := arguments.element("a", a)):
        raise ZeroDivisionError("zero has no inverse")
    return qm31.inverse(a)


def shift(point: Any, k: int, log_n: int) -> Point:
    """Move a point by so many rows of a trace.

    Parameters
    ----------
    point : tuple of 2 elements
        A point of the circle, as ``Channel.draw_point`` gives.
    k : int
        The number of rows, which may be negative.
    log_n : int
        The trace has 2^log_n rows. With columns of several sizes, give the longest.

    Returns
    -------
    tuple of 2 elements
        The point plus ``k`` times the generator of order 2^log_n.

    Raises
    ------
    ValueError
        If the point is not on the circle, or ``log_n`` is not from 0 to 31.

    Examples
    --------
    >>> z = ng.circle.pcs.Channel().draw_point()
    >>> ng.circle.pcs.shift(ng.circle.pcs.shift(z, -1, 4), 17, 4) == z
    True
    """
    start, log_n = arguments.point("point", point), arguments.in_range("log_n", log_n, 0, 31)
    rows, step = integer("k", k), IDENTITY
    for bit in range(log_n):
        step = add_points(step, generator(log_n - bit)) if rows >> bit & 1 else step
    return qm31.moved(start, step)
