"""Writes the sections of a numpydoc docstring, from descriptions that functions share."""

from __future__ import annotations

import inspect
import textwrap
from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

# Each entry is a type, a colon and a description.
NEW = "CUDA array: `out`, or else a new array."
VIEW = "CUDA array: A view, which shares the memory of `x`."
CANNOT_CAST = (
    "TypeError: If an array is on the host, or the result does not cast to the dtype of `out`."
)
_SHARED = {
    "x": "CUDA array: Of any dtype and strides.",
    "shape": "int or tuple of int: The extent of each axis.",
    "order": '{"C", "F"}, default "C": Whether the last axis or the first is contiguous.',
    "device": 'device, optional: Where the result is to be, as `Array.device`, 0 or "cuda:0".',
    "out": 'CUDA array, optional: Receives the result, which is cast under the rule "same_kind". '
    "It may overlap the operands.",
    "stream": "stream, optional: Where the work is queued, by default on the stream of the first "
    "operand, if there is one. The call does not wait.",
}


def _entry(prefix: str, text: str) -> str:
    kind, _, description = text.partition(": ")
    return f"{prefix}{kind}\n" + textwrap.indent(textwrap.fill(description, 92), "    ")


def documented(returns: str, *raises: str, **parameters: str) -> Callable[[Function], Function]:
    """Puts Parameters, Returns and Raises before a docstring's example."""

    def complete(function: Any) -> Any:
        if function.__doc__:
            known, names = _SHARED | parameters, inspect.signature(function).parameters
            sections = {
                "Parameters": [_entry(f"{name} : ", known[name]) for name in names],
                "Returns": [_entry("", returns)],
                "Raises": [_entry("", error) for error in raises],
            }
            text = "".join(
                "\n".join([title, "-" * len(title), *entries, "\n"])
                for title, entries in sections.items()
                if entries
            )
            summary, title, examples = inspect.cleandoc(function.__doc__).partition("Examples\n")
            function.__doc__ = summary + text + title + examples
        return function

    return complete
