"""Loads and stores of one item in one instruction. Numba's own take two for a complex item."""

from __future__ import annotations

from typing import Any

from llvmlite import ir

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
