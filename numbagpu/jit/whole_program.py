"""Compiles a host function and all that it calls as one LLVM module, which is optimised once.

Numba optimises each function and generates its machine code, then does both again in each caller,
so a deep call graph costs several times what its source would. Here a callee goes only as far as
LLVM's IR, and has no wrappers.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from numba import types
from numba.core import codegen, compiler, imputils, serialize
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global

SEPARATE = "separate:"  # Starts the symbol of a pointer to a function of another program.

# They look for closures, ``with``, array expressions, Numba-level inlining and ``literal_unroll``,
# which our host code does without, and take a tenth of the time to find none.
_IDLE_PASSES = {
    "with_lifting",
    "inline_closure_likes",
    "make_function_op_code_to_jit_function",
    "inline_inlinables",
    "find_literally",
    "literal_unroll",
    "LiteralPropagation",
    "nopython_rewrites",
}


class _Callee(codegen.JITCodeLibrary):  # type: ignore[misc]
    """One function's IR. It is simplified, or the decoder would run a tenth slower."""

    def _get_module_for_linking(self) -> Any:
        return self._final_module

    def finalize(self) -> None:
        self._finalized = True


class _Program(codegen.JITCodeLibrary):  # type: ignore[misc]
    """It is only ever serialised, so its symbols need not exist in the process that compiles it."""

    def finalize(self) -> None:
        module = self._final_module
        exported = {function.name for function in module.functions if not function.is_declaration}
        # Of Numba's own libraries the linker takes only what is called already, so they go last.
        libraries = dict.fromkeys(self._linking_libraries)
        for library in sorted(libraries, key=lambda each: not isinstance(each, _Callee)):
            module.link_in(library._get_module_for_linking(), preserve=True)
        # LLVM may change a private function's arguments, and discards it once it is inlined.
        for function in module.functions:
            is_numbas = function.name.startswith("_ZN") and not function.is_declaration
            if is_numbas and function.name not in exported:
                function.linkage = "internal"
        for variable in module.global_variables:
            if variable.name.startswith("_ZN08NumbaEnv"):
                variable.linkage = "linkonce_odr"  # Nearly all are unused, yet each is loaded.
        self._optimize_final_module()
        module.verify()
        self._finalized = True

    def _get_compiled_object(self) -> bytes:
        return bytes(self._codegen._tm.emit_object(self._final_module))


class _Pipeline(compiler.CompilerBase):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        manager = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        manager.passes = [each for each in manager.passes if each[0].name() not in _IDLE_PASSES]
        manager.finalize()
        return [manager]


def _compile(
    function: Callable[..., Any], arguments: tuple[Any, ...], kind: Any, **options: bool
) -> Any:
    flags, context = compiler.Flags(), cpu_target.target_context
    cpu_target.options.parse_as_flags(flags, {"nopython": True, "error_model": "numpy", **options})
    flags.no_compile = flags.no_cfunc_wrapper = True
    library = kind(context.codegen(), f"{function.__module__}.{function.__qualname__}")
    pipeline = _Pipeline(cpu_target.typing_context, context, library, arguments, None, flags, {})
    return pipeline.compile_extra(function)


class Program(NamedTuple):
    symbols: list[str]  # Those that start with SEPARATE.
    callees: list[str]  # Of all that was compiled into it, once for each signature.
    result: tuple[Any, ...]  # Numba's, reduced.


@global_compiler_lock
def compile_program(function: Callable[..., Any], arguments: tuple[Any, ...]) -> bytes:
    """A pickled ``Program``."""
    result = _compile(function, arguments, _Program, nogil=True)
    library = result.library
    library.finalize()
    names = [variable.name for variable in library._final_module.global_variables]
    program = Program(
        [name for name in names if name.startswith(SEPARATE)],
        [each.name for each in {*library._linking_libraries} if isinstance(each, _Callee)],
        result._replace(type_annotation=None)._reduce(),
    )
    return bytes(serialize.dumps(program))


def register(function: Callable[..., Any], define: Callable[[tuple[Any, ...]], Any]) -> None:
    """Lets host code call a function. ``define(types)`` gives its signature and code generator."""

    @functools.cache
    def signature_for(arguments: tuple[Any, ...]) -> Any:
        signature, generate = define(arguments)
        registry = imputils.Registry(function.__qualname__)
        registry.lower((function, signature.args), *signature.args)(generate)
        cpu_target.target_context.insert_func_defn(registry.functions)
        return signature

    class Template(AbstractTemplate):  # type: ignore[misc]
        key = staticmethod(function)
        metadata = {"target": "cpu"}  # noqa: RUF012

        def generic(self, arguments: tuple[Any, ...], _: Any) -> Any:
            return signature_for(arguments)

        def get_impl_key(self, signature: Any) -> Any:
            return function, signature.args

    infer_global(function, types.Function(Template))


def register_callee(function: Callable[..., Any], *, inline: bool) -> None:
    """Lets host code call a function, which is compiled once for each signature."""

    def define(arguments: tuple[Any, ...]) -> Any:
        result = _compile(function, arguments, _Callee, forceinline=inline, no_cpython_wrapper=True)
        libraries = dict.fromkeys([result.library, *result.library._linking_libraries])
        return result.signature, imputils.user_function(result.fndesc, libraries)

    register(function, define)
