"""Compiles LLVM modules for the host, without the cost of Numba's own compiler."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from llvmlite import binding, ir

WORD = ir.IntType(64)


def call(builder: Any, address: Any, result: Any, words: Sequence[Any]) -> Any:
    """Emits a call of the C function at an address, whose arguments are pointers and sizes."""
    signature = ir.FunctionType(result, [WORD] * len(words))
    return builder.call(builder.inttoptr(address, signature.as_pointer()), words)


def address_of(name: str, module: ir.Module | str) -> int:
    """A function's code, which is never freed: a thread may be in it as the interpreter exits."""
    from numba.core import codegen

    codegen.initialize_llvm()  # What this takes differs between versions of llvmlite.
    features = codegen.get_host_cpu_features()
    machine = binding.Target.from_default_triple().create_target_machine("", features, jit=True)
    context = binding.create_context()  # The global one is Numba's, under a lock of its own.
    parsed = binding.parse_assembly(str(module), context)
    engine = binding.create_mcjit_compiler(parsed, machine)
    engine.finalize_object()
    address = int(engine.get_function_address(name))
    for owner in engine, parsed, context:
        owner.detach()
    return address
