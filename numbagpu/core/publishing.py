"""A pickle names the module of a function or class, and only a public module is sure to last."""

from __future__ import annotations

import types
from typing import Any


def publish(namespace: dict[str, Any], *received: type) -> None:
    """Has the functions and classes in ``__all__``, as far as they are loaded, name that module.

    So do the classes ``received``, which users only get from calls.
    """
    module = namespace["__name__"]
    for kind in received:
        namespace[kind.__name__], kind.__module__ = kind, module
    for thing in map(namespace.get, namespace["__all__"]):
        is_own_class = isinstance(thing, type) and thing.__module__.startswith(f"{module}.")
        if is_own_class or type(thing) is types.FunctionType:
            thing.__module__ = module
