"""A function pickles as its module and its name, and only a public module is sure to last."""

from __future__ import annotations

import types
from typing import Any


def publish(namespace: dict[str, Any]) -> None:
    """Has the functions in a module's ``__all__``, as far as they are loaded, name that module."""
    for name in namespace["__all__"]:
        if type(function := namespace.get(name)) is types.FunctionType:
            function.__module__ = namespace["__name__"]
