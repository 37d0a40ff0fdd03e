"""For source that is compiled both into kernels and for the host. It needs no numba-cuda."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload, register_jitable

_GLOBAL = 1


def portable(function: Callable[..., Any]) -> Any:
    """A function that is inlined into kernels and host functions alike."""
    return register_jitable(forceinline=True)(function)


def on_device(context: Any) -> bool:
    """For an intrinsic's code generator: whether it is writing a kernel."""
    return "CUDA" in type(context).__name__


def _to_pointer(context: Any, builder: Any, address: Any, pointer_type: Any) -> Any:
    if not on_device(context):
        return builder.inttoptr(address, pointer_type)
    # By way of global memory, so that accesses need not test which space they are in.
    known = builder.inttoptr(address, pointer_type.pointee.as_pointer(_GLOBAL))
    return builder.addrspacecast(known, pointer_type)


@intrinsic
def _pointer(_: Any, address: Any, item: Any) -> Any:
    result = types.CPointer(item.instance_type)

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return _to_pointer(context, builder, args[0], context.get_value_type(result))

    return result(types.int64, item), codegen


def items_at(address: int, count: int, item: Any) -> Any:
    """``count`` items of a Numba type at an aligned address, to index from zero.

    It is a bare pointer, except on the host under NUMBA_BOUNDSCHECK=1, where it is an array.
    """
    raise TypeError("items_at is for compiled code")


@overload(items_at, target="generic", jit_options={"forceinline": True})
def _items_at(address, count, item):  # type: ignore[no-untyped-def]
    if numba.config.BOUNDSCHECK:
        return lambda address, count, item: numba.carray(_pointer(address, item), count)
    return lambda address, count, item: _pointer(address, item)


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
def bit_length(_: Any, value: Any) -> Any:
    """Of an unsigned 32-bit word."""

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.sub(args[0].type(32), builder.ctlz(args[0], ir.IntType(1)(0)))

    return types.uint32(types.uint32), codegen


def _reinterpreter(source: Any, target: Any) -> Any:
    def reinterpret(_: Any, value: Any) -> Any:
        def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
            return builder.bitcast(args[0], context.get_value_type(target))

        return target(source), codegen

    return intrinsic(reinterpret)


as_float32 = _reinterpreter(types.int32, types.float32)
as_int32 = _reinterpreter(types.float32, types.int32)
