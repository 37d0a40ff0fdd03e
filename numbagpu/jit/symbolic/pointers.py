"""Pointers to items in shared memory, in a caller's arrays, and in tables that a kernel carries."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from numbagpu.jit.language import GLOBAL, intrinsic, types
from numbagpu.jit.symbolic.items import PARTS, Complex, Item, Value, builder, constant, emitting
from numbagpu.jit.symbolic.memory import SHARED

_INDEX = ir.IntType(32)


class Pointer:
    """To floats or complex numbers. A constant offset becomes part of an access's instruction."""

    def __init__(self, dtype: str, llvm: Any, is_aligned: bool = True) -> None:
        """Unless ``is_aligned`` to whole items, the parts of one are moved apart."""
        self.dtype, self._is_aligned = dtype, is_aligned
        self._part, self._parts = PARTS.get(dtype, dtype), 2 if dtype in PARTS else 1
        part = constant(0, self._part).llvm.type
        self.llvm = builder().bitcast(llvm, part.as_pointer(llvm.type.addrspace))

    def __add__(self, count: Item | int) -> Pointer:
        """The count is an int32."""
        index = count * self._parts
        place = builder().gep(self.llvm, [_INDEX(index) if isinstance(index, int) else index.llvm])
        return Pointer(self.dtype, place, self._is_aligned)

    def _accesses(self, count: int) -> list[tuple[Any, int]]:
        """A pointer to a vector of parts, and its alignment, for each instruction."""
        total, size = count * self._parts, np.dtype(self._part).itemsize
        width = total if self._is_aligned else 1
        kind = ir.VectorType(self.llvm.type.pointee, width).as_pointer(self.llvm.type.addrspace)
        places = (builder().gep(self.llvm, [_INDEX(k)]) for k in range(0, total, width))
        return [(builder().bitcast(place, kind), width * size) for place in places]

    def load(self, count: int = 1) -> list[Value]:
        """So many items, which are aligned to their total size."""
        vectors = [builder().load(place, align=size) for place, size in self._accesses(count)]
        parts = [
            Item(self._part, builder().extract_element(vector, _INDEX(k)))
            for vector in vectors
            for k in range(vector.type.count)
        ]
        return list(map(Complex, parts[::2], parts[1::2])) if self._parts == 2 else parts

    def store(self, value: Value) -> None:
        parts = iter((value.real, value.imag) if self._parts == 2 else (value,))
        for place, size in self._accesses(1):
            vector = place.type.pointee(ir.Undefined)
            for k in range(vector.type.count):
                vector = builder().insert_element(vector, next(parts).llvm, _INDEX(k))
            builder().store(vector, place, align=size)


def dynamic_shared(dtype: str) -> Pointer:
    """The start of the shared memory that the launch asked for."""
    module, name = builder().module, "numbagpu_dynamic_shared"
    if name not in module.globals:
        array = ir.GlobalVariable(module, ir.ArrayType(ir.IntType(8), 0), name, SHARED)
        array.linkage, array.align = "external", 16
    return Pointer(dtype, module.globals[name])


def constant_table(values: NDArray[Any]) -> Pointer:
    """These constants in C order, which the kernel then carries. They are aligned to 16 bytes.

    They lie in global memory, because constant memory serves a warp one address at a time. The
    compiler is not told that they never change, or it would keep them in registers across barriers.
    """
    module, data = builder().module, values.tobytes()
    name = f"numbagpu_table_{hashlib.sha256(data).hexdigest()[:24]}"
    if name not in module.globals:
        kind = ir.ArrayType(ir.IntType(8), len(data))
        table = ir.GlobalVariable(module, kind, name, GLOBAL)
        table.initializer, table.linkage, table.align = kind(bytearray(data)), "weak", 16
    return Pointer(values.dtype.name, module.globals[name])


def in_place_function(body: Callable[[Pointer, Pointer, Item], None]) -> Any:
    """``f(items, shared, thread)`` for ordinary kernels: a local array, a shared one, an int32."""

    def definition(_: Any, items: Any, shared: Any, thread: Any) -> Any:
        def codegen(context: Any, builder: Any, _: Any, args: Any) -> None:
            local, common = (
                context.make_array(kind)(context, builder, array).data
                for kind, array in zip((items, shared), args, strict=False)
            )
            token = emitting.set((context, builder))
            try:
                dtype = items.dtype.name
                body(Pointer(dtype, local, False), Pointer(dtype, common), Item("int32", args[2]))
            finally:
                emitting.reset(token)

        return types.void(items, shared, types.int32), codegen

    return intrinsic(definition)
