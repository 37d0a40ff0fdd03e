"""Bulk prefetches into the L2 cache, on compute capability 9.0 or newer."""

from __future__ import annotations

from typing import Any

from llvmlite import ir

from numbagpu.jit.language import device_function, intrinsic, types

_UNIT = 16  # Of the instruction's address and size.


@intrinsic
def _prefetch_units(_: Any, address: Any, nbytes: Any) -> Any:
    def codegen(_: Any, builder: Any, __: Any, args: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [arg.type for arg in args])
        text = "cp.async.bulk.prefetch.L2.global [$0], $1;"
        builder.call(ir.InlineAsm(kind, text, "l,r", side_effect=True), args)

    return types.void(types.int64, types.int32), codegen


@device_function
def prefetch(address: int, nbytes: int) -> None:
    """Starts to fetch the aligned 16-byte units within a range, which must have one."""
    start, stop = address + _UNIT - 1 & -_UNIT, address + nbytes & -_UNIT
    _prefetch_units(start, stop - start)
