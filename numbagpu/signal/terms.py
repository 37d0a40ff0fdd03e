"""Shorthand for the expressions of this package's maps and reductions."""

from __future__ import annotations

import functools

import numpy as np

from numbagpu.core.layout import DType, Ints, View, real_dtype
from numbagpu.ops.engine.expressions import Node, apply, cast, node
from numbagpu.runtime.dispatch.launcher import SCALAR_BYTES


def packed(dtype: DType, *numbers: float) -> bytes:
    """A launch's scalars, one in each slot."""
    return b"".join(np.array(x, dtype).tobytes().ljust(SCALAR_BYTES, b"\0") for x in numbers)


def total(*terms: Node) -> Node:
    return functools.reduce(functools.partial(apply, "add"), terms)


def times(x: Node, factor: Node) -> Node:
    """The product, in the dtype of ``x``."""
    return apply("multiply", x, cast(factor, x.dtype))


def real_of(operation: str, z: Node) -> Node:
    """A real function of a complex number, such as its angle."""
    return node(operation, real_dtype(z.dtype), z)


def repeated(view: View, shape: Ints) -> View:
    """Broadcast along new axes at its end, which give it that shape."""
    return view._replace(shape=shape, strides=view.strides + (0,) * (len(shape) - len(view.shape)))
