"""Compiles functions for the host, with Numba's results kept in numbagpu's disk cache."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from typing import Any

import numba
from numba.core import caching, compiler, config, serialize

from numbagpu.runtime import disk_cache


class _Cache(caching.NullCache):  # type: ignore[misc]
    """Numba's own cache would miss edits to imported functions, and fails on a damaged entry."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._module, self._name = function.__module__, function.__qualname__

    def _key(self, signature: Any, codegen: Any) -> str:
        sources = disk_cache.fingerprint(self._module)
        versions = (numba.__version__, config.PYVERSION, config.BOUNDSCHECK, codegen.magic_tuple())
        return repr((self._module, self._name, sources, [str(t) for t in signature], versions))

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        target_context.refresh()
        stored = disk_cache.load(self._key(signature, target_context.codegen()))
        if stored is None:
            return None
        return compiler.CompileResult._rebuild(target_context, *pickle.loads(stored))

    def save_overload(self, signature: Any, result: Any) -> None:
        disk_cache.store(self._key(signature, result.codegen), serialize.dumps(result._reduce()))


def host_function(function: Callable[..., Any]) -> Any:
    """An entry point that Python calls. It releases the GIL. Not for closures."""
    dispatcher = numba.njit(nogil=True, error_model="numpy")(function)
    dispatcher._cache = _Cache(function)
    return dispatcher
