"""Copies of a user's functions that see other objects under the names that they use."""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any


def names_in(code: types.CodeType) -> set[str]:
    inner = (names_in(x) for x in code.co_consts if isinstance(x, types.CodeType))
    return set(code.co_names).union(*inner)


def python_function(x: Any) -> Any:
    """The user's function, also from under Numba's decorators or `vectorize`; or else None."""
    if isinstance(x, types.ModuleType | type):
        return None
    while hasattr(x, "py_func"):
        x = x.py_func
    if not isinstance(x, types.FunctionType):
        return None
    return None if (x.__module__ or "").partition(".")[0] in ("numba", "numpy") else x


def rebound(
    function: Any,
    translate: Callable[[Any], Any],
    made: dict[Any, Any],
    decorate: Callable[[Any], Any] = lambda f: f,
) -> Any:
    """``made`` has the copies so far, so that recursion ends."""
    if function not in made:
        scope = {"__builtins__": function.__builtins__, "__name__": function.__module__}
        cells = tuple(types.CellType() for _ in function.__closure__ or ())
        copy = types.FunctionType(function.__code__, scope, None, function.__defaults__, cells)
        copy.__kwdefaults__ = function.__kwdefaults__
        made[function] = decorate(copy)
        for name in sorted(names_in(function.__code__) & function.__globals__.keys()):
            scope[name] = translate(function.__globals__[name])
        for cell, original in zip(cells, function.__closure__ or (), strict=True):
            cell.cell_contents = translate(original.cell_contents)
    return made[function]
