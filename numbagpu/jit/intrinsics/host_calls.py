"""Calls from compiled host code into C, by plain addresses."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from numbagpu.jit.native import machine_code


@intrinsic
def copy_bytes(_: Any, target: Any, source: Any, nbytes: Any) -> Any:
    """``memcpy``."""

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        pointers = [builder.inttoptr(address, cgutils.voidptr_t) for address in args[:2]]
        cgutils.raw_memcpy(builder, *pointers, args[2], 1)
        return context.get_dummy_value()

    return types.void(types.int64, types.int64, types.int64), codegen


@intrinsic
def call_at(_: Any, function: Any, words: Any) -> Any:
    """Calls the C function at an address with a tuple of int64, and gives its ``int``."""

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        arguments = cgutils.unpack_tuple(builder, args[1])
        status = machine_code.call(builder, args[0], ir.IntType(32), arguments)
        return builder.sext(status, machine_code.WORD)

    return types.int64(types.int64, types.UniTuple(types.int64, len(words))), codegen


@intrinsic
def fetch_and_add(_: Any, address: Any, amount: Any) -> Any:
    """Adds atomically to the int64 at an address, and gives it as it was."""

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        pointer = builder.inttoptr(args[0], machine_code.WORD.as_pointer())
        return builder.atomic_rmw("add", pointer, args[1], "seq_cst")

    return types.int64(types.int64, types.int64), codegen
