"""Arguments and results that are nested in tuples, lists and dicts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def is_named_tuple(value: Any) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_make")


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """A copy of the containers, with the function applied to all else."""
    if type(value) in (tuple, list):
        return type(value)([mapped(function, item) for item in value])
    if type(value) is dict:
        return {name: mapped(function, item) for name, item in value.items()}
    if is_named_tuple(value):
        return value._make([mapped(function, item) for item in value])
    return function(value)


def leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, value)
    return found
