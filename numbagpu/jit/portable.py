"""For source that is compiled both into kernels and for the host. It needs no numba-cuda."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from numbagpu.jit import whole_program

_GLOBAL = 1


def portable(function: Callable[..., Any]) -> Any:
    """A function that is inlined into kernels and host functions alike."""
    whole_program.register_callee(function, inline=True)
    return register_jitable(forceinline=True)(function)


def subroutine(function: Callable[..., Any]) -> Any:
    """A function for host code alone to call. LLVM decides whether to inline it."""
    whole_program.register_callee(function, inline=False)
    return function


def on_device(context: Any) -> bool:
    """For an intrinsic: whether its typing context or its code generator's is a kernel's."""
    return "CUDA" in type(context).__name__


def _to_pointer(context: Any, builder: Any, address: Any, pointer_type: Any) -> Any:
    if not on_device(context):
        return builder.inttoptr(address, pointer_type)
    # By way of global memory, so that accesses need not test which space they are in.
    known = builder.inttoptr(address, pointer_type.pointee.as_pointer(_GLOBAL))
    return builder.addrspacecast(known, pointer_type)


@intrinsic
def items_at(typing_context: Any, address: Any, count: Any, item: Any) -> Any:
    """``count`` items of a Numba type at an aligned address, to index from zero.

    It is a bare pointer, except on the host under NUMBA_BOUNDSCHECK=1, where it is an array.
    """
    pointer = types.CPointer(item.instance_type)
    is_checked = numba.config.BOUNDSCHECK and not on_device(typing_context)
    result = types.Array(item.instance_type, 1, "C") if is_checked else pointer

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        data = _to_pointer(context, builder, args[0], context.get_value_type(pointer))
        if not is_checked:
            return data
        array, size = context.make_array(result)(context, builder), item.instance_type.bitwidth // 8
        sizes = {"shape": [args[1]], "strides": [args[1].type(size)], "itemsize": size}
        context.populate_array(array, data=data, meminfo=None, **sizes)
        return array._getvalue()

    return result(types.int64, types.int64, item), codegen


def _record_pointer(context: Any, builder: Any, record: Any, table: Any, index: Any) -> Any:
    address = builder.add(table, builder.mul(index, index.type(record.size)))
    return _to_pointer(context, builder, address, context.get_value_type(record))


def record_reader(dtype: np.dtype[Any]) -> Any:
    """``read(table, index)`` gives a record, by reference, of the table at an address."""
    record = numba.from_dtype(dtype)

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return _record_pointer(context, builder, record, *args)

    return intrinsic(lambda _, table, index: (record(types.int64, types.int64), codegen))


def row_reader(dtype: np.dtype[Any]) -> Any:
    """As ``record_reader``, but ``read(table, count, index)``, which NUMBA_BOUNDSCHECK=1 checks."""
    record = numba.from_dtype(dtype)

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        table, count, index = args
        if context.enable_boundscheck:
            cgutils.do_boundscheck(context, builder, index, count)
        return _record_pointer(context, builder, record, table, index)

    return intrinsic(lambda _, table, count, index: (record(*[types.int64] * 3), codegen))


@intrinsic
def prefetch_for_writing(_: Any, address: Any) -> Any:
    """Brings a line into the host's caches. No address can fault."""

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        pointer = builder.inttoptr(args[0], cgutils.voidptr_t)
        arguments = [pointer, *map(cgutils.int32_t, (1, 3, 1))]  # To write; to keep; data.
        kind = ir.FunctionType(ir.VoidType(), [each.type for each in arguments])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer.type], kind)
        builder.call(function, arguments)
        return context.get_dummy_value()

    return types.void(types.int64), codegen
