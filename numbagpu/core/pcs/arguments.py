"""Checks what callers pass, and gives it in the form that the rest of the scheme relies on."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from numbagpu.core.circle_rules import P, column_log_size, integer
from numbagpu.core.pcs import qm31
from numbagpu.core.pcs.qm31 import Element, Point

HASH_BYTES = 32
Kind = TypeVar("Kind")


def instance(name: str, value: Any, kind: type[Kind]) -> Kind:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be a pcs.{kind.__name__}, not {type(value).__name__}")
    return value


def in_range(name: str, value: Any, least: int, most: int) -> int:
    number = integer(name, value)
    if not least <= number <= most:
        raise ValueError(f"{name} is {number}; pass a number from {least} to {most}")
    return number


def items(name: str, value: Any, of: str, count: int | None = None) -> list[Any]:
    try:
        found = list(value)
    except TypeError:
        raise TypeError(f"{name} must be a list of {of}, not {type(value).__name__}") from None
    if count is not None and len(found) != count:
        raise ValueError(f"{name} has length {len(found)}; pass a list of {count} {of}")
    return found


def element(name: str, value: Any) -> Element:
    """P itself is taken for zero, since stwo's vector backend may leave it in a buffer."""
    words = items(name, value, "integers", 4)
    a, b, c, d = (in_range(f"a word of {name}", word, 0, P) % P for word in words)
    return a, b, c, d


def point(name: str, value: Any) -> Point:
    x, y = items(name, value, "elements, x and y", 2)
    x, y = element(f"the x of {name}", x), element(f"the y of {name}", y)
    if qm31.add(qm31.multiply(x, x), qm31.multiply(y, y)) != qm31.ONE:
        raise ValueError(f"{name} is not on the circle; make points with draw_point and shift")
    return x, y


def hash_bytes(name: str, value: Any) -> bytes:
    if not isinstance(value, bytes | bytearray | memoryview):
        raise TypeError(f"{name} must be {HASH_BYTES} bytes, not {type(value).__name__}")
    if len(found := bytes(value)) != HASH_BYTES:
        raise ValueError(f"{name} has {len(found)} bytes; pass a hash of {HASH_BYTES}")
    return found


def is_list(columns: Any) -> bool:
    return isinstance(columns, list | tuple)


def arrays_of(columns: Any, adopt: Callable[[Any], Any]) -> tuple[list[Any], list[int]]:
    """The arrays, and the log size of each of their columns."""
    arrays, log_sizes = [*map(adopt, columns if is_list(columns) else [columns])], []
    for k, array in enumerate(arrays):
        name = f"columns[{k}]" if is_list(columns) else "columns"
        if len(array.shape) > 2:
            raise ValueError(f"{name} has shape {array.shape}; reshape it to (count, length)")
        log_sizes += [column_log_size(name, array.shape, array.dtype)] * column_count(array)
    return arrays, log_sizes


def column_count(array: Any) -> int:
    return int(array.shape[0]) if len(array.shape) == 2 else 1
