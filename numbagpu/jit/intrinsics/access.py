"""Loads and stores of global memory by address, up to 16 bytes in one instruction.

Numba's own indexing assumes no alignment beyond one component, so it never makes a wide access.
"""

from __future__ import annotations

import functools
from typing import Any

from llvmlite import ir

from numbagpu.jit.language import GLOBAL, intrinsic, types

WIDEST = 16


def item_bytes(item: Any) -> int:
    return int(item.bitwidth) // 8


def pointer_to(builder: Any, address: Any, nbytes: int) -> Any:
    word = ir.IntType(8 * nbytes) if nbytes <= 4 else ir.VectorType(ir.IntType(32), nbytes // 4)
    return builder.inttoptr(address, word.as_pointer(GLOBAL))


def _as_words(builder: Any, value: Any, nbytes: int) -> list[Any]:
    return [value] if nbytes <= 4 else [
        builder.extract_element(value, ir.IntType(32)(k)) for k in range(nbytes // 4)
    ]  # fmt: skip


def split(context: Any, builder: Any, value: Any, item: Any, count: int) -> list[Any]:
    """Reads ``count`` items out of the bits of ``value``."""
    part = getattr(item, "underlying_float", item)
    part_type, total = context.get_value_type(part), count * item.bitwidth // part.bitwidth
    if total == 1:
        return [builder.bitcast(value, part_type)]
    if part.bitwidth >= 32:
        vector = builder.bitcast(value, ir.VectorType(part_type, total))
        parts = [builder.extract_element(vector, ir.IntType(32)(k)) for k in range(total)]
    else:  # By shifts, since NVVM takes vectors of small integers apart through memory.
        parts = [
            builder.trunc(builder.lshr(word, word.type(shift)), part_type)
            for word in _as_words(builder, value, count * item_bytes(item))
            for shift in range(0, word.type.width, part.bitwidth)
        ]
    if part is item:
        return parts
    undefined = context.get_value_type(item)(ir.Undefined)
    return [
        builder.insert_value(builder.insert_value(undefined, real, 0), imag, 1)
        for real, imag in zip(parts[::2], parts[1::2], strict=True)
    ]


def join(builder: Any, items: list[Any], item: Any, word_type: Any) -> Any:
    """The inverse of ``split``."""
    parts = items
    if isinstance(item, types.Complex):
        parts = [builder.extract_value(value, k) for value in items for k in (0, 1)]
    elif item.bitwidth < 32:
        per_word = min(32 // item.bitwidth, len(items))
        word = ir.IntType(per_word * item.bitwidth)
        shifted = [
            builder.shl(builder.zext(value, word), word(k % per_word * item.bitwidth))
            for k, value in enumerate(items)
        ]
        starts = range(0, len(items), per_word)
        parts = [functools.reduce(builder.or_, shifted[k : k + per_word]) for k in starts]
    if len(parts) == 1:
        return builder.bitcast(parts[0], word_type)
    vector = ir.VectorType(parts[0].type, len(parts))(ir.Undefined)
    for k, part in enumerate(parts):
        vector = builder.insert_element(vector, part, ir.IntType(32)(k))
    return builder.bitcast(vector, word_type)


def _slots(context: Any, builder: Any, array_type: Any, array: Any, index: Any, width: int) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    first = builder.mul(index, index.type(width))
    return [builder.gep(data, [builder.add(first, index.type(k))]) for k in range(width)]


@functools.cache
def loader(width: int) -> Any:
    """``load(items, k, address)`` fills group ``k`` of ``width`` items of a local array.

    The address is aligned to the whole group.
    """

    def load(_: Any, items: Any, k: Any, address: Any) -> Any:
        def codegen(context: Any, builder: Any, _: Any, args: Any) -> None:
            nbytes = width * item_bytes(items.dtype)
            value = builder.load(pointer_to(builder, args[2], nbytes), align=nbytes)
            slots = _slots(context, builder, items, args[0], args[1], width)
            for slot, item in zip(
                slots, split(context, builder, value, items.dtype, width), strict=True
            ):
                builder.store(item, slot)

        return types.void(items, types.int64, types.int64), codegen

    return intrinsic(load)


@functools.cache
def storer(width: int) -> Any:
    """``store(address, items, k)`` is the inverse of ``loader(width)``."""

    def store(_: Any, address: Any, items: Any, k: Any) -> Any:
        def codegen(context: Any, builder: Any, _: Any, args: Any) -> None:
            nbytes = width * item_bytes(items.dtype)
            pointer = pointer_to(builder, args[0], nbytes)
            slots = _slots(context, builder, items, args[1], args[2], width)
            value = join(
                builder, [builder.load(s) for s in slots], items.dtype, pointer.type.pointee
            )
            builder.store(value, pointer, align=nbytes)

        return types.void(types.int64, items, types.int64), codegen

    return intrinsic(store)


@intrinsic
def store_least(_: Any, address: Any, value: Any) -> Any:
    """Atomically lowers the unsigned 64-bit word at an address to ``value``."""

    def codegen(_: Any, builder: Any, __: Any, args: Any) -> None:
        pointer = builder.inttoptr(args[0], ir.IntType(64).as_pointer(GLOBAL))
        builder.atomic_rmw("umin", pointer, args[1], "monotonic")

    return types.void(types.int64, types.int64), codegen


@intrinsic
def fetch_and_add(_: Any, address: Any, amount: Any) -> Any:
    """Adds atomically to the int64 at an address, and gives it as it was."""

    def codegen(_: Any, builder: Any, __: Any, args: Any) -> Any:
        pointer = builder.inttoptr(args[0], ir.IntType(64).as_pointer(GLOBAL))
        return builder.atomic_rmw("add", pointer, args[1], "monotonic")

    return types.int64(types.int64, types.int64), codegen


@intrinsic
def from_words(_: Any, kind: Any, low: Any, high: Any) -> Any:
    """The item of type ``kind`` that begins a kernel's 16 bytes of scalar."""
    item = kind.instance_type

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        nbytes = item_bytes(item)
        if nbytes <= 4:
            value = builder.trunc(args[1], ir.IntType(8 * nbytes))
        else:
            words = ir.VectorType(ir.IntType(32), nbytes // 4)
            value = join(builder, list(args[1 : 1 + nbytes // 8]), types.int64, words)
        return split(context, builder, value, item, 1)[0]

    return item(kind, types.int64, types.int64), codegen


@intrinsic
def prefetch_units(_: Any, address: Any, nbytes: Any) -> Any:
    def codegen(_: Any, builder: Any, __: Any, args: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [arg.type for arg in args])
        text = "cp.async.bulk.prefetch.L2.global [$0], $1;"
        builder.call(ir.InlineAsm(kind, text, "l,r", side_effect=True), args)

    return types.void(types.int64, types.int32), codegen
