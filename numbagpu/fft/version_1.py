"""Opens a ``Plan`` with a load or a store that was pickled in format 1, with its internals."""

from __future__ import annotations

import sys
from typing import Any

from numbagpu.fft import callbacks, rules


class Job:
    load: Function | None
    store: Function | None


class Function:
    """``constants`` has None in the place of each array."""

    compiled: Any
    constants: tuple[Any, ...]


def functions_of(state: dict[str, Any]) -> dict[str, Any]:
    """The arguments ``load`` and ``store`` that made a plan."""
    arrays, functions = iter(state["_arrays"]), {}
    for role in "load", "store":
        # A closed plan has dropped its arrays.
        if state["_held"] is not None and (given := getattr(state["_job"], role, None)):
            parameters = [next(arrays) if each is None else each for each in given.constants]
            functions[role] = given.compiled, *parameters
    return functions


class Recipe:
    def __new__(cls, *_: Any) -> Recipe:
        return super().__new__(cls)


# Where those pickles look for these classes.
sys.modules["numbagpu.fft.callback_kernels"] = sys.modules[__name__]
vars(callbacks)["Job"] = Job
vars(rules)["Recipe"] = Recipe
