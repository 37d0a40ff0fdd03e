"""Shorthand for the expressions of this package's maps and reductions."""

from __future__ import annotations

import functools

from numbagpu.core.layout import real_dtype
from numbagpu.ops.engine.expressions import Node, apply, cast, node


def total(*terms: Node) -> Node:
    return functools.reduce(functools.partial(apply, "add"), terms)


def times(x: Node, factor: Node) -> Node:
    """The product, in the dtype of ``x``."""
    return apply("multiply", x, cast(factor, x.dtype))


def real_of(operation: str, z: Node) -> Node:
    """A real function of a complex number, such as its angle."""
    return node(operation, real_dtype(z.dtype), z)
