"""Loads and stores of one item in one instruction. Numba's own take two for a complex item."""

from __future__ import annotations

import hashlib
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from numbagpu.jit.language import GLOBAL, intrinsic, types

_INDEX = ir.IntType(32)


def _part_type(context: Any, item: Any) -> Any:
    return context.get_value_type(getattr(item, "underlying_float", item))


def _as_vector(builder: Any, parts: Any) -> Any:
    return builder.bitcast(
        parts, ir.VectorType(parts.type.pointee, 2).as_pointer(parts.type.addrspace)
    )


def _load(context: Any, builder: Any, item: Any, parts: Any) -> Any:
    """``parts`` points to a real item, or to the real part of a complex one."""
    if not isinstance(item, types.Complex):
        return builder.load(parts, align=item.bitwidth // 8)
    vector = builder.load(_as_vector(builder, parts), align=item.bitwidth // 8)
    value = context.get_value_type(item)(ir.Undefined)
    for k in (0, 1):
        value = builder.insert_value(value, builder.extract_element(vector, _INDEX(k)), k)
    return value


def _store(builder: Any, item: Any, parts: Any, value: Any) -> None:
    pointer, stored = parts, value
    if isinstance(item, types.Complex):
        pointer = _as_vector(builder, parts)
        stored = pointer.type.pointee(ir.Undefined)
        for k in (0, 1):
            stored = builder.insert_element(stored, builder.extract_value(value, k), _INDEX(k))
    builder.store(stored, pointer, align=item.bitwidth // 8)


@intrinsic
def load_item(_: Any, kind: Any, address: Any) -> Any:
    """The number of type ``kind`` at an aligned address in global memory."""
    item = kind.instance_type

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        parts = builder.inttoptr(args[1], _part_type(context, item).as_pointer(GLOBAL))
        return _load(context, builder, item, parts)

    return item(kind, types.int64), codegen


@intrinsic
def store_item(_: Any, kind: Any, address: Any, value: Any) -> Any:
    """Writes ``value`` as a number of type ``kind`` to an aligned address in global memory."""
    item = kind.instance_type

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> None:
        parts = builder.inttoptr(args[1], _part_type(context, item).as_pointer(GLOBAL))
        _store(builder, item, parts, context.cast(builder, args[2], value, item))

    return types.void(kind, types.int64, value), codegen


def _item_at(builder: Any, parts: Any, index: Any) -> Any:
    return builder.gep(parts, [builder.shl(index, _INDEX(1))])


def _array_item(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    parts = builder.bitcast(data, _part_type(context, kind.dtype).as_pointer())
    return _item_at(builder, parts, index)


@intrinsic
def shared_item(_: Any, shared: Any, index: Any) -> Any:
    """``shared[index]``, for a complex array that is aligned to its items."""

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return _load(context, builder, shared.dtype, _array_item(context, builder, shared, *args))

    return shared.dtype(shared, types.int32), codegen


@intrinsic
def set_shared_item(_: Any, shared: Any, index: Any, value: Any) -> Any:
    """``shared[index] = value``, for a complex array that is aligned to its items."""

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> None:
        _store(builder, shared.dtype, _array_item(context, builder, shared, *args[:2]), args[2])

    return types.void(shared, types.int32, shared.dtype), codegen


def embed_table(builder: Any, values: NDArray[Any]) -> Any:
    """A pointer to the parts of complex constants, in C order, which the kernel then carries.

    They lie in global memory, because constant memory serves a warp one address at a time.
    """
    part = ir.FloatType() if values.dtype == np.complex64 else ir.DoubleType()
    name = f"numbagpu_table_{hashlib.sha256(values.tobytes()).hexdigest()[:24]}"
    variable = builder.module.globals.get(name)
    if variable is None:
        parts = np.ascontiguousarray(values).view(values.real.dtype).ravel().tolist()
        kind = ir.ArrayType(part, len(parts))
        variable = ir.GlobalVariable(builder.module, kind, name, addrspace=GLOBAL)
        variable.initializer, variable.global_constant = kind(parts), True
        variable.linkage, variable.align = "internal", 16
    return builder.bitcast(variable, part.as_pointer(GLOBAL))


def table_reader(values: NDArray[Any]) -> Any:
    """``entry(index)`` is an item of these complex constants. A constant index costs no load."""
    item = getattr(types, values.dtype.name)

    def entry(_: Any, index: Any) -> Any:
        def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
            parts = _item_at(builder, embed_table(builder, values), args[0])
            return _load(context, builder, item, parts)

        return item(types.int32), codegen

    return intrinsic(entry)
