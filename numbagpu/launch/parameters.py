"""Numba's calling convention for kernels: how each type of argument is laid out in bytes."""

from __future__ import annotations

import ctypes
import enum
import struct
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from numbagpu.arrays import Array
from numbagpu.jit.language import types
from numbagpu.jit.numba_objects import is_numba_record
from numbagpu.runtime.dispatch.foreign import adopt_any, adopt_input, is_on_device

# Struct codes, and a function from an argument to their values; or for an array, the bytes before
# and after its address.
Field = tuple[str, Any]

_PLAIN = frozenset({float, bool, complex})
_UNSIGNED = {8: "B", 16: "H", 32: "I", 64: "Q"}


def describe(argument: Any, leaves: list[Any], arrays: list[Any]) -> object:
    """All that its type and layout depend on. It and its items are added to the two lists."""
    kind = type(argument)
    if kind is Array:
        leaves.append(argument)
        arrays.append(argument)
        return argument._layout
    if isinstance(argument, tuple):
        return (kind, *[describe(item, leaves, arrays) for item in argument])
    if kind not in _PLAIN and not isinstance(argument, int | np.number | np.bool_ | enum.Enum):
        if is_numba_record(argument):  # It is ordered as an array, but Numba passes it.
            arrays.append(adopt_any(argument))
        elif is_on_device(argument):
            return describe(adopt_any(argument), leaves, arrays)
        elif hasattr(argument, "__array__") and not isinstance(argument, np.datetime64):
            adopt_input(argument)  # Raises the usual error for a host array.
    leaves.append(argument)
    if kind is int:
        return kind, argument >> 63
    return kind, getattr(argument, "dtype", None)


def rebuilt(argument: Any, leaves: Iterator[Any]) -> Any:
    """The argument with its leaves replaced by the next of these."""
    if not isinstance(argument, tuple):
        return next(leaves)
    items = [rebuilt(item, leaves) for item in argument]
    return getattr(argument, "_make", tuple)(items)


def fields(parameters: Sequence[Any], leaves: Iterator[Any]) -> Iterator[Field | None]:
    """One for each leaf; None for one that only Numba knows how to pass."""
    for parameter in parameters:
        if isinstance(parameter, types.BaseTuple):
            yield from fields(parameter.types, leaves)
        else:
            yield _field(parameter, next(leaves))


def _field(parameter: Any, example: Any) -> Field | None:
    if isinstance(parameter, types.Array):
        return _array_field(example)
    if isinstance(parameter, types.EnumMember):
        inner = _field(parameter.dtype, example.value)
        return inner and (inner[0], lambda member: inner[1](member.value))
    if isinstance(parameter, types.Boolean):
        return "?", lambda value: (value,)
    if isinstance(parameter, types.Integer | types.CPointer):
        bits = getattr(parameter, "bitwidth", 64)
        mask = (1 << bits) - 1
        return _UNSIGNED[bits], lambda value: (int(value) & mask,)
    if isinstance(parameter, types.NPDatetime | types.NPTimedelta):
        return "q", lambda value: (int(value.view(np.int64)),)
    return _FLOATS.get(str(parameter))


def _single(value: Any) -> float:
    """Rounds as C does. ``struct`` would refuse what becomes infinite."""
    return ctypes.c_float(value).value


_FLOATS: dict[str, Field] = {
    "float16": ("H", lambda value: (int(np.float16(value).view(np.uint16)),)),
    "float32": ("f", lambda value: (_single(value),)),
    "float64": ("d", lambda value: (value,)),
    "complex64": ("ff", lambda value: (_single(value.real), _single(value.imag))),
    "complex128": ("dd", lambda value: (value.real, value.imag)),
}


def _array_field(example: Any) -> Field:
    """Two null pointers, the size, the item's size, the address, the shape and the strides."""
    head = struct.pack("4q", 0, 0, example.size, example.itemsize)
    tail = struct.pack(f"{2 * example.ndim}q", *example.shape, *example.strides)
    return f"0Q32sQ{len(tail)}s", (head, tail)
