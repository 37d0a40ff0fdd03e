"""Reading and writing items: in device memory by address, in shared memory, and in words."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from numbagpu.jit.intrinsics.access import WIDEST, join, pointer_to, prefetch_units, split
from numbagpu.jit.intrinsics.conversions import storage
from numbagpu.jit.language import GLOBAL, types
from numbagpu.jit.symbolic.items import (
    PARTS,
    Complex,
    Item,
    Value,
    builder,
    declared,
    emitting,
    instruction,
)

SHARED = 3  # NVVM's address space.


def _values_in(bits: Any, dtype: str, count: int) -> list[Value]:
    if dtype in PARTS:
        parts = _values_in(bits, PARTS[dtype], 2 * count)
        return list(map(Complex, parts[::2], parts[1::2]))
    stored = split(*emitting.get(), bits, storage(dtype), count)
    return [Item("uint8", x) != 0 if dtype == "bool" else Item(dtype, x) for x in stored]


def _bits_of(values: Sequence[Value], word: Any) -> Any:
    if isinstance(values[0], Complex):
        values = [part for value in values for part in (value.real, value.imag)]
    stored = [(x.to("uint8") if x.dtype == "bool" else x).llvm for x in values]
    return join(builder(), stored, storage(values[0].dtype), word)


def load(address: Item, dtype: str, count: int = 1) -> list[Value]:
    """So many adjacent items, which are aligned to their total size or else to 16 bytes."""
    size, values = np.dtype(dtype).itemsize, []
    each = min(count, WIDEST // size)
    for first in range(0, count, each):
        pointer = pointer_to(builder(), (address + first * size).llvm, each * size)
        values += _values_in(builder().load(pointer, align=each * size), dtype, each)
    return values


def store(address: Item, values: Sequence[Value]) -> None:
    """The inverse of ``load``."""
    size = np.dtype(values[0].dtype).itemsize
    each = min(len(values), WIDEST // size)
    for first in range(0, len(values), each):
        pointer = pointer_to(builder(), (address + first * size).llvm, each * size)
        bits = _bits_of(values[first : first + each], pointer.type.pointee)
        builder().store(bits, pointer, align=each * size)


def raise_to(address: Item, value: Item) -> None:
    """Atomically raises the signed integer at an address to ``value``."""
    pointer = builder().inttoptr(address.llvm, value.llvm.type.as_pointer(GLOBAL))
    builder().atomic_rmw("max", pointer, value.llvm, "monotonic")


def prefetch(address: Item, nbytes: int) -> None:
    """Starts to fetch a range's aligned 16-byte units, of which it must have one, into L2.

    It needs compute capability 9.0 or newer.
    """
    start, stop = address + (WIDEST - 1) & -WIDEST, address + nbytes & -WIDEST
    instruction(prefetch_units, "bool", start, (stop - start).to("int32"))


def unpack(pair: tuple[Item, Item], dtype: str) -> Value:
    """The item that begins these two words."""
    (low, high), size = pair, np.dtype(dtype).itemsize
    if size <= 4:
        return _values_in(low.to(f"uint{8 * size}").llvm, dtype, 1)[0]
    words = ir.VectorType(ir.IntType(32), size // 4)
    bits = join(builder(), [low.llvm, high.llvm][: size // 8], types.int64, words)
    return _values_in(bits, dtype, 1)[0]


class SharedArray:
    """Items in the block's shared memory, indexed by a 32-bit ``Item``."""

    def __init__(self, dtype: str, length: int) -> None:
        module, self._dtype, self._size = builder().module, dtype, np.dtype(dtype).itemsize
        words = self._size // 4
        word = ir.VectorType(ir.IntType(32), words) if words > 1 else ir.IntType(8 * self._size)
        kind = ir.ArrayType(word, length)
        self._array = ir.GlobalVariable(module, kind, module.get_unique_name("shared"), SHARED)
        self._array.linkage, self._array.align = "internal", self._size
        self._array.initializer = kind(ir.Undefined)

    def _pointer(self, index: Item) -> Any:
        return builder().gep(self._array, [ir.IntType(32)(0), index.llvm])

    def __getitem__(self, index: Item) -> Value:
        bits = builder().load(self._pointer(index), align=self._size)
        return _values_in(bits, self._dtype, 1)[0]

    def __setitem__(self, index: Item, value: Value) -> None:
        bits = _bits_of([value], self._array.value_type.element)
        builder().store(bits, self._pointer(index), align=self._size)

    def increment(self, index: Item) -> None:
        """Atomically adds one to an integer of 32 bits."""
        builder().atomic_rmw("add", self._pointer(index), ir.IntType(32)(1), "monotonic")


def syncthreads() -> None:
    builder().call(declared("llvm.nvvm.barrier0", ir.VoidType()), ())
