"""Lets numba-cuda compile under NumPy 2.5, which no longer has ``row_stack``.

One module of numba-cuda names it while being imported, at a process's first compilation. That
may be of the caller's own kernel, and importing the module ahead of time would slow every start,
so an import hook supplies the name for just that moment.
"""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType

_MODULE = "numba.cuda.np.arrayobj"


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        import numpy

        names = vars(numpy)
        if "row_stack" in names:
            super().exec_module(module)
            return
        names["row_stack"] = lambda arrays: numpy.vstack(arrays)
        try:
            super().exec_module(module)
        finally:
            del names["row_stack"]


class _Finder:
    """Finds the module the ordinary way and gives it the loader above."""

    def __init__(self) -> None:
        self._searching = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != _MODULE or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec is not None and spec.origin is not None:
            spec.loader = _Loader(name, spec.origin)
        return spec


def install() -> None:
    if _MODULE not in sys.modules:
        sys.meta_path.insert(0, _Finder())
