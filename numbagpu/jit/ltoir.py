"""Compiles a device function to LTO-IR, for a library to link into its kernels."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types

from numbagpu.core import libraries
from numbagpu.jit.cache import notices

_SCALARS = {
    types.void: ir.VoidType(),
    types.voidptr: ir.IntType(8).as_pointer(),
    types.uint64: ir.IntType(64),
    types.float32: ir.FloatType(),
    types.float64: ir.DoubleType(),
}
_STRUCTS = {types.complex64: "struct.float2", types.complex128: "struct.double2"}


# Only the caller knows whether the result is kept: it is not if it calls the user's function.
@notices.compiling("callbacks for cuFFT", is_kept=False)
def compile_function(
    function: Callable[..., Any], signature: Any, symbol: str, cc: tuple[int, int]
) -> bytes:
    """Defines ``symbol`` as CUDA C++ would, with a float2 or double2 for a complex number."""
    from numba.cuda import compiler
    from numba.cuda.core.compiler_lock import global_compiler_lock
    from numba.cuda.cudadrv import nvrtc, nvvm

    for name in ("nvvm", "nvrtc", "nvJitLink"):
        libraries.locate(name)
    names = {"abi_name": f"body_of{symbol}"}
    with global_compiler_lock:
        library, _ = compiler._compile_pyfunc_with_fixup(
            function, signature, debug=False, cc=cc, opt=True, abi_info=names, forceinline=True
        )
        body = library.get_function(names["abi_name"])
        entry = _entry_module(body, signature, symbol)
        nvvm.add_ir_version(entry)
        options = {"arch": nvrtc.get_arch_option(*cc), "opt": 3, "gen-lto": None}
        return bytes(nvvm.compile_ir([str(entry), *library.llvm_strs], **options))


def _entry_module(body: Any, signature: Any, symbol: str) -> Any:
    """Numba's C convention passes a complex number as two arguments, and returns a pointer for
    void. The linker would not inline such a function, but call it through the wrong prototype."""
    module = ir.Module(symbol, ir.Context())
    module.triple, module.data_layout = body.module.triple, body.module.data_layout
    c_types = dict(_SCALARS)
    for kind in _STRUCTS.keys() & {signature.return_type, *signature.args}:
        c_types[kind] = module.context.get_identified_type(_STRUCTS[kind])
        c_types[kind].set_body(*[_SCALARS[kind.underlying_float]] * 2)
    returned = c_types[signature.return_type]
    prototype = ir.FunctionType(returned, [c_types[kind] for kind in signature.args])
    entry = ir.Function(module, prototype, symbol)
    entry.attributes.add("alwaysinline")
    builder, arguments = ir.IRBuilder(entry.append_basic_block()), []
    for kind, value in zip(signature.args, entry.args, strict=True):
        is_struct = kind in _STRUCTS
        arguments += [builder.extract_value(value, k) for k in (0, 1)] if is_struct else [value]
    result = builder.call(ir.Function(module, body.function_type, body.name), arguments)
    if signature.return_type == types.void:
        builder.ret_void()
    elif signature.return_type in _STRUCTS:
        packed = returned(ir.Undefined)
        for k in (0, 1):
            packed = builder.insert_value(packed, builder.extract_value(result, k), k)
        builder.ret(packed)
    else:
        builder.ret(result)
    return module


def nvvm_identity() -> str:
    """LTO-IR suits only a linker as new as the NVVM that wrote it, which tells no such version."""
    path = libraries.locate("nvvm")
    status = os.stat(path)
    return f"{path} {status.st_size} {status.st_mtime_ns}"
