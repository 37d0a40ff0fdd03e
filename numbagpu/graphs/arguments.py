"""Takes the arguments and results of a ``graphed`` function apart, and puts them together again."""

from __future__ import annotations

import enum
import gc
import types
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np

from numbagpu.core.containers import is_named_tuple, mapped
from numbagpu.runtime.dispatch import frameworks
from numbagpu.runtime.dispatch.foreign import adopt_input, is_on_device
from numbagpu.runtime.memory.operands import Operand

_SCALARS = (int, float, complex, np.number)
_SHARED = (type, types.ModuleType, types.FrameType)  # Everything can be reached through them.


def map_arrays(function: Callable[[Any], Any], value: Any) -> Any:
    """The value with each device array replaced, within tuples, lists and dicts too."""
    if isinstance(value, Operand):  # The usual result, on every call.
        return function(value)
    return mapped(lambda x: function(x) if _is_array(x) else x, value)


def refuse_gradient(x: Any) -> None:
    if not isinstance(x, Operand):
        frameworks.refuse_gradient(x, "a graphed function")


def hidden_arrays(value: Any) -> Iterator[tuple[type, Operand]]:
    """Our arrays that ``map_arrays`` misses, each with the type of the object that hides it."""
    if type(value) is dict:
        value = list(value.values())
    if type(value) in (tuple, list) or is_named_tuple(value):
        for item in value:
            yield from hidden_arrays(item)
    elif not _is_array(value):
        yield from ((type(value), x) for x in _arrays_within(value))


def _arrays_within(value: Any) -> Iterator[Operand]:
    seen, pending = {}, [value]
    while pending:
        item = pending.pop()
        if id(item) in seen or issubclass(type(item), _SHARED):
            continue
        seen[id(item)] = item
        if issubclass(type(item), Operand):
            yield item
        elif type(item) is types.FunctionType:  # Not its globals.
            pending += item.__closure__, item.__defaults__, item.__kwdefaults__
        else:
            pending += gc.get_referents(item)


def _is_array(value: Any) -> bool:
    return not isinstance(value, type) and is_on_device(value)


class Arguments:
    """``arrays`` are the distinct device arrays as ``Array``s, and ``given`` as they were passed.

    ``signature`` is all that selects a graph. ``scalars`` are the numbers' exact values, and
    ``objects`` the arguments that may have state of their own, such as ``self``.
    """

    __slots__ = ("_numbers", "_value", "arrays", "given", "objects", "scalars", "signature")

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._value = value = args, kwargs
        self.arrays: list[Any] = []
        self.given: list[Any] = []
        self.scalars: list[object] = []
        self.objects: list[object] = []
        self._numbers: dict[int, int] = {}
        self.signature = self._describe(value)

    def with_arrays(self, arrays: list[Any]) -> Any:
        """``args`` and ``kwargs``, with these in the places of ``self.arrays``."""
        return map_arrays(lambda x: arrays[self._numbers[id(x)]], self._value)

    def _describe(self, value: Any) -> object:
        kind = type(value)
        if isinstance(value, Operand):
            return self._describe_array(value)
        if kind in (tuple, list) or is_named_tuple(value):
            return (kind, *map(self._describe, value))
        if kind is dict:
            return (kind, *((name, self._describe(item)) for name, item in value.items()))
        if isinstance(value, _SCALARS) and not isinstance(value, bool | enum.Enum):
            # By bits, since 0.0 equals -0.0 and NaN equals nothing.
            self.scalars.append(value if isinstance(value, int) else np.asarray(value).tobytes())
            return kind
        if _is_array(value):
            return self._describe_array(value)
        if hasattr(value, "__array__") and not isinstance(value, np.generic):
            adopt_input(value)  # Raises the usual error for a host array.
        if not isinstance(value, Hashable):
            raise TypeError(
                f"a graphed function cannot take a {kind.__name__}, whose changes it would miss; "
                "pass device arrays, numbers and hashable values, or tuples, lists or dicts of them"
            )
        self.objects.append(value)
        return kind, value

    def _describe_array(self, value: Any) -> object:
        if id(value) not in self._numbers:
            refuse_gradient(value)
            self._numbers[id(value)] = len(self.arrays)
            self.arrays.append(adopt_input(value))
            self.given.append(value)
        number = self._numbers[id(value)]
        layout = self.arrays[number]._layout
        return number, layout.view.shape, layout.view.dtype, *layout.kind_of_copy()
