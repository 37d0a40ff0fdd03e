"""Compiles functions for the host, with Numba's results kept in numbagpu's disk cache."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import caching, callconv, cgutils, compiler, config, serialize
from numba.extending import intrinsic

from numbagpu.jit import disk_cache, notices

NATIVE_ARGUMENTS = 8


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
    # Numba turns to its compiler only when the cache has nothing.
    announced = notices.compiling(f"host code for {notices.family_of(function.__module__)}")
    dispatcher._compiler.compile = announced(dispatcher._compiler.compile)
    return dispatcher


@functools.cache
def native_address(function: Any, arguments: int) -> int:
    """The machine code of a ``host_function`` of so many ints, which returns None."""
    signature = (numba.int64,) * arguments
    function.compile(signature)
    result = function.overloads[signature]
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))


@intrinsic
def call_native(_: Any, words: Any) -> Any:
    """Calls a ``native_address`` with the ints that follow it in memory; says whether it raised.

    Numba's functions take places for their result and their exception first, and return a status.
    Arguments beyond a function's own are ignored, as the caller removes them.
    """

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        word = ir.IntType(64)
        start = builder.inttoptr(args[0], word.as_pointer())
        code, *values = (
            builder.load(builder.gep(start, [word(k)])) for k in range(NATIVE_ARGUMENTS + 1)
        )
        places = [cgutils.alloca_once(builder, word) for _ in range(2)]
        kind = ir.FunctionType(ir.IntType(32), [each.type for each in (*places, *values)])
        status = builder.call(builder.inttoptr(code, kind.as_pointer()), [*places, *values])
        succeeded = (callconv.RETCODE_OK, callconv.RETCODE_NONE)
        return builder.and_(*(builder.icmp_signed("!=", status, each) for each in succeeded))

    return numba.boolean(numba.int64), codegen
