"""What a kernel computes at one position of its loop, with every dtype settled."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from numbagpu.core.layout import DType

BOOL, INT64 = np.dtype("bool"), np.dtype("int64")


class Node:
    """An operation on other nodes. Equal nodes are one object, so they hash quickly.

    The operation is one of ``arithmetic.FUNCTIONS``, or is made by a function below.
    """

    __slots__ = ("arguments", "detail", "digest", "dtype", "operation")

    def __init__(self, operation: str, dtype: DType, arguments: Nodes, detail: Any) -> None:
        self.operation, self.dtype = operation, dtype
        self.arguments, self.detail = arguments, detail
        text = repr((operation, dtype.name, arguments, detail))
        self.digest = hashlib.sha256(text.encode()).hexdigest()

    def __repr__(self) -> str:
        """Its name on disk. Written out, shared nodes could make that exponentially long."""
        return self.digest


Nodes = tuple[Node, ...]


@functools.cache
def node(operation: str, dtype: DType, *arguments: Node, detail: Any = None) -> Node:
    return Node(operation, dtype, arguments, detail)


def apply(operation: str, *arguments: Node) -> Node:
    """A function whose result has the dtype of its last argument."""
    return node(operation, arguments[-1].dtype, *arguments)


def item(operand: int, dtype: DType) -> Node:
    """The operand's item at this position."""
    return node("item", dtype, detail=operand)


def address(operand: int) -> Node:
    """Where that item lies. For a counter, that is its count."""
    return node("address", INT64, detail=operand)


def scalar(slot: int, dtype: DType) -> Node:
    """A number that comes with the launch, in that slot of 16 bytes."""
    return node("scalar", dtype, detail=slot)


def constant(value: Any, dtype: DType) -> Node:
    """A number that is compiled in. It goes by its bytes, since 0.0 equals -0.0."""
    return node("constant", dtype, detail=np.array(value, dtype).tobytes())


def combined(term: int, part: int, dtype: DType) -> Node:
    """One part of the state that a reduction or a scan has come to."""
    return node("combined", dtype, detail=(term, part))


def cast(x: Node, dtype: DType) -> Node:
    return x if x.dtype == dtype else node("cast", dtype, x)


def read(place: Node, dtype: DType) -> Node:
    """The item at a computed address."""
    return node("read", dtype, place)


def search(
    start: Node, extent: Node, stride: Node, dtype: DType, value: Node, is_right: bool
) -> Node:
    """The value's place among sorted items of that dtype, which are the same at all positions."""
    return node("search", INT64, start, extent, stride, value, detail=(dtype.name, is_right))


def store(operand: int, value: Node) -> Node:
    """Sets the operand's item at this position."""
    return node("store", value.dtype, value, detail=operand)


def write(place: Node, value: Node, condition: Node) -> Node:
    """Sets the item at a computed address, if the condition holds."""
    return node("write", value.dtype, place, value, condition)


def raise_to(place: Node, value: Node) -> Node:
    """Atomically raises the integer at a computed address."""
    return node("raise_to", value.dtype, place, value)


def beneath(roots: Iterable[Node]) -> list[Node]:
    """Those nodes and all that they depend on, each once and after its arguments."""
    found: dict[Node, None] = {}

    def visit(x: Node) -> None:
        if x not in found:
            for argument in x.arguments:
                visit(argument)
            found[x] = None

    for root in roots:
        visit(root)
    return list(found)
