"""Compiles functions for the host, and keeps their machine code in numbagpu's disk cache."""

from __future__ import annotations

import ctypes
import functools
import importlib
import pickle
import typing
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import caching, cgutils, compiler, config
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

from numbagpu.jit import whole_program
from numbagpu.jit.cache import disk_cache, jobs, notices

_SCALARS = {int: numba.int64, bool: numba.boolean, type(None): numba.none}
_functions: dict[tuple[str, str], Callable[..., Any]] = {}
_on_demand: set[str] = set()
_linked: dict[str, Any] = {}  # Holds their results, and so their environments.


class HostJob(NamedTuple):
    """Compiling a function of this module's decorators, for one signature."""

    module: str
    name: str
    arguments: tuple[Any, ...]

    @property
    def title(self) -> str:
        return f"host code for {notices.family_of(self.module)}"

    def key(self) -> str:
        """Numba's own cache would miss edits to imported functions."""
        processor = cpu_target.target_context.codegen().magic_tuple()
        versions = (numba.__version__, config.PYVERSION, config.BOUNDSCHECK, config.OPT, processor)
        sources = disk_cache.fingerprint(self.module)
        return repr((self.module, self.name, sources, [str(t) for t in self.arguments], versions))

    def build(self) -> bytes:
        importlib.import_module(self.module)
        function = _functions[self.module, self.name]
        return bytes(whole_program.compile_program(function, self.arguments))


def job_of(function: Any) -> HostJob:
    """For a function whose annotations give its signature.

    Each is ``int``, ``bool``, ``Annotated[Any, dtype]`` for a record, or ``Annotated[Any, dtype,
    ndim]`` for an array in C order.
    """
    hints = typing.get_type_hints(getattr(function, "py_func", function), include_extras=True)
    del hints["return"]
    return HostJob(function.__module__, function.__qualname__, (*map(_type_of, hints.values()),))


def _signature_of(function: Callable[..., Any]) -> Any:
    return _SCALARS[typing.get_type_hints(function)["return"]](*job_of(function).arguments)


def _type_of(hint: Any) -> Any:
    if hint in _SCALARS:
        return _SCALARS[hint]
    dtype, *ndim = hint.__metadata__
    item = numba.from_dtype(np.dtype(dtype))
    return numba.types.Array(item, *ndim, "C") if ndim else item


def _load(job: HostJob) -> Any:
    """Unlike Numba's own loading, it spares a warm start the import of all that compiling needs."""
    program = pickle.loads(jobs.fetch(job))
    for symbol in program.symbols:
        _pointer_for(symbol)
        if symbol not in _on_demand:
            _link(symbol)
    context = cpu_target.target_context
    rtsys.initialize(context)
    return compiler.CompileResult._rebuild(context, *program.result)


class _Cache(caching.NullCache):  # type: ignore[misc]
    """It never misses, so Numba's dispatcher never compiles."""

    def __init__(self, module: str, name: str) -> None:
        self._names = module, name

    def load_overload(self, signature: Any, _: Any) -> Any:
        return _load(HostJob(*self._names, tuple(signature)))


def host_function(function: Callable[..., Any]) -> Any:
    """An entry point that Python calls. It releases the GIL. Not for closures."""
    _functions[function.__module__, function.__qualname__] = function
    dispatcher = numba.njit(function)
    dispatcher._cache = _Cache(function.__module__, function.__qualname__)
    return dispatcher


@functools.cache
def native_address(function: Any) -> int:
    """The machine code of a ``host_function`` whose parameters are all annotated as ``int``."""
    arguments = _signature_of(function).args
    function.compile(arguments)
    result = function.overloads[arguments]
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))


class NotLinked(Exception):
    """Compiled code has met a ``compiled_on_demand`` function. ``link`` it, and start again."""

    def link(self) -> None:
        _link(self.args[0])


def separately_compiled(function: Callable[..., Any]) -> Any:
    """A function that host code calls by its address. It needs the annotations of ``job_of``.

    So it is compiled once for all its callers, and at the same time as they are.
    """
    _functions[function.__module__, function.__qualname__] = function
    symbol = _symbol_of(function)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        convention, types = context.call_conv, (signature.return_type, signature.args)
        if symbol not in builder.module.globals:
            ir.GlobalVariable(builder.module, cgutils.intp_t, symbol)
        address = builder.load_atomic(builder.module.globals[symbol], "acquire", 8)
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, address)):
            convention.return_user_exc(builder, NotLinked, (symbol,))
        callee = builder.inttoptr(address, convention.get_function_type(*types).as_pointer())
        status, value = convention.call_function(builder, callee, *types, args)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return value

    whole_program.register(function, lambda _: (_signature_of(function), codegen))
    return function


def compiled_on_demand(function: Callable[..., Any]) -> Any:
    """As ``separately_compiled``, for a rare feature. Its callers must catch ``NotLinked``."""
    _on_demand.add(_symbol_of(function))
    return separately_compiled(function)


def _symbol_of(function: Callable[..., Any]) -> str:
    return f"{whole_program.SEPARATE}{function.__module__}:{function.__qualname__}"


@functools.cache
def _pointer_for(symbol: str) -> ctypes.c_void_p:
    pointer = ctypes.c_void_p()
    binding.add_symbol(symbol, ctypes.addressof(pointer))
    return pointer


@global_compiler_lock
def _link(symbol: str) -> None:
    if not (pointer := _pointer_for(symbol)):
        module, name = symbol.removeprefix(whole_program.SEPARATE).split(":")
        function = _functions[module, name]
        result = _linked[symbol] = _load(job_of(function))
        if result.signature != _signature_of(function):
            raise TypeError(f"{name} returns {result.signature.return_type}, unlike its annotation")
        pointer.value = result.library.get_pointer_to_function(result.fndesc.llvm_func_name)
