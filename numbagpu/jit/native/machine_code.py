"""Compiles LLVM modules for the host, without the cost of Numba's own compiler."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

from llvmlite import binding, ir

WORD = ir.IntType(64)


def call(builder: Any, address: Any, result: Any, words: Sequence[Any]) -> Any:
    """Emits a call of the C function at an address, whose arguments are pointers and sizes."""
    signature = ir.FunctionType(result, [WORD] * len(words))
    return builder.call(builder.inttoptr(address, signature.as_pointer()), words)


def addresses_of(module: ir.Module | str, *names: str) -> list[int]:
    """The functions' code, which is never freed: a thread may be in it as the interpreter exits.

    The module may declare and call functions of Python's C API.
    """
    from numba.core import codegen

    codegen.initialize_llvm()  # What this takes differs between versions of llvmlite.
    features = codegen.get_host_cpu_features()
    machine = binding.Target.from_default_triple().create_target_machine("", features, jit=True)
    context = binding.create_context()  # The global one is Numba's, under a lock of its own.
    parsed = binding.parse_assembly(str(module), context)
    for name in (each.name for each in parsed.functions if each.name.startswith("Py")):
        binding.add_symbol(
            name, ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value
        )
    engine = binding.create_mcjit_compiler(parsed, machine)
    engine.finalize_object()
    addresses = [int(engine.get_function_address(name)) for name in names]
    for owner in engine, parsed, context:
        owner.detach()
    return addresses
