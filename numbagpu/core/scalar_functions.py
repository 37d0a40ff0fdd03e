"""A vectorized function cannot report an error, so it may not raise and its indices are clipped.

The device and the reference share these rules. Each passes in its own Numba's objects.
"""

from __future__ import annotations

import contextlib
import dis
import operator
from collections.abc import Iterator
from types import CodeType
from typing import Any

import numpy as np


def refusal_of(code: CodeType) -> str | None:
    """Why a function with this code cannot be vectorized, if it has ``raise`` or ``assert``."""
    if any(each.opname == "RAISE_VARARGS" for each in dis.get_instructions(code)):
        return (
            f"{code.co_name} uses raise or assert, which a kernel cannot report; check the arrays "
            "before the call, or return a value that marks the item, such as math.nan"
        )
    inner = (refusal_of(each) for each in code.co_consts if isinstance(each, CodeType))
    return next(filter(None, inner), None)


def marked_for_clipping(copy: Any) -> Any:
    """For our own copy of a function. Numba shares all other compiled code with users' kernels."""
    copy.__module__ = copy.__globals__["__name__"] = __name__
    return copy


@contextlib.contextmanager
def clipping_indices(target: Any, types: Any) -> Iterator[None]:
    """In the marked functions that Numba compiles meanwhile, an index past either end stands for
    the item at that end.

    ``types`` is Numba's module of that name. The caller holds the compiler's lock.
    """
    indexed = types.Buffer, types.NumpyFlatType, types.UniTuple, types.NamedUniTuple

    def finder(find: Any) -> Any:
        def found(kinds: Any) -> Any:
            lower = find(kinds)
            return _clipping(lower, types) if isinstance(kinds[0], indexed) else lower

        return found

    tables = [target._defns[operator.getitem], target._defns[operator.setitem]]
    for table in tables:
        table.find = finder(table.find)
    try:
        yield
    finally:  # The caller's own kernels must compile as they always did.
        for table in tables:
            del table.find


def _clipping(lower: Any, types: Any) -> Any:
    def lowered(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if getattr(getattr(context, "fndesc", None), "modname", None) != __name__:
            return lower(context, builder, signature, arguments)
        (kind, key_kind, *_), (table, key, *rest) = signature.args, arguments

        def clipped(index: Any, index_kind: Any, axis: int) -> Any:
            if index_kind not in (types.intp, types.uintp):  # Numba has widened any integer.
                return index
            if isinstance(kind, types.Buffer):
                shape = context.make_array(kind)(context, builder, table).shape
                extent = builder.extract_value(shape, axis)
            else:
                extent = context.get_function(len, types.intp(kind))(builder, [table])
            typed = types.intp(index_kind, types.intp)
            return context.compile_internal(builder, _nearest, typed, [index, extent])

        if isinstance(key_kind, types.BaseTuple):
            for place, axis in _axes(list(key_kind), kind.ndim, types).items():
                index = clipped(builder.extract_value(key, place), key_kind[place], axis)
                key = builder.insert_value(key, index, place)
        else:
            key = clipped(key, key_kind, 0)
        return lower(context, builder, signature, [table, key, *rest])

    return lowered


def _axes(kinds: list[Any], ndim: int, types: Any) -> dict[int, int]:
    """For each place in a tuple of indices, its axis. Those after ``...`` count from the end."""
    places = [k for k, kind in enumerate(kinds) if kind not in (types.none, types.ellipsis)]
    return {
        place: axis + (ndim - len(places) if types.ellipsis in kinds[:place] else 0)
        for axis, place in enumerate(places)
    }


def _nearest(index: Any, extent: int) -> Any:
    if not extent:
        raise IndexError
    if index >= extent:
        return extent - 1
    signed = np.intp(index)
    return signed if signed >= 0 else max(signed + extent, 0)
