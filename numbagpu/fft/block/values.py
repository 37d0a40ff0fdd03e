"""Complex numbers as pairs of LLVM values, and their tables and shared memory."""

from __future__ import annotations

import hashlib
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from numbagpu.jit.language import GLOBAL, intrinsic, types

INDEX = ir.IntType(32)


class Pair(NamedTuple):
    real: Any
    imag: Any


def roots(numerators: Any, denominator: int) -> NDArray[np.complex128]:
    """exp(-2 pi i k / n), each from the nearest axis, so that its small part is accurate too."""
    quarters = np.rint(4 * np.asarray(numerators) / denominator).astype(np.int64)
    rest = np.exp(-0.5j * np.pi * (4 * np.asarray(numerators) / denominator - quarters))
    turned: NDArray[np.complex128] = rest * np.array([1, -1j, -1, 1j])[quarters % 4]
    return turned


def _vector_at(builder: Any, base: Any, offset: int, count: int) -> tuple[Any, int]:
    """A pointer to ``count`` complex items, ``offset`` of them past a pointer to their parts."""
    part = base.type.pointee
    kind = ir.VectorType(part, 2 * count).as_pointer(base.type.addrspace)
    nbytes = 2 * count * (4 if part == ir.FloatType() else 8)
    return builder.bitcast(builder.gep(base, [INDEX(2 * offset)]), kind), nbytes


def read(builder: Any, base: Any, offset: int, count: int = 1) -> list[Pair]:
    pointer, nbytes = _vector_at(builder, base, offset, count)
    vector = builder.load(pointer, align=nbytes)
    parts = [builder.extract_element(vector, INDEX(k)) for k in range(2 * count)]
    return [Pair(*parts[k : k + 2]) for k in range(0, len(parts), 2)]


def write(builder: Any, base: Any, offset: int, value: Pair) -> None:
    pointer, nbytes = _vector_at(builder, base, offset, 1)
    vector = pointer.type.pointee(ir.Undefined)
    for k, part in enumerate(value):
        vector = builder.insert_element(vector, part, INDEX(k))
    builder.store(vector, pointer, align=nbytes)


def advanced(builder: Any, base: Any, items: Any) -> Any:
    return builder.gep(base, [builder.shl(items, INDEX(1))])


def parts_of(context: Any, builder: Any, kind: Any, array: Any) -> Any:
    """A pointer to the first real part of a complex array."""
    part = context.get_value_type(kind.dtype.underlying_float)
    return builder.bitcast(
        context.make_array(kind)(context, builder, array).data, part.as_pointer()
    )


def table(builder: Any, values: NDArray[Any]) -> Any:
    """A pointer to the parts of complex constants that are compiled into the kernel.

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


def _as_complex(context: Any, builder: Any, kind: Any, value: Pair) -> Any:
    undefined = context.get_value_type(kind)(ir.Undefined)
    return builder.insert_value(builder.insert_value(undefined, value.real, 0), value.imag, 1)


def table_reader(values: NDArray[Any]) -> Any:
    """``entry(index)``. With a constant index it costs nothing."""
    kind = getattr(types, values.dtype.name)

    def entry(_: Any, index: Any) -> Any:
        def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
            (value,) = read(builder, advanced(builder, table(builder, values), args[0]), 0)
            return _as_complex(context, builder, kind, value)

        return kind(types.int32), codegen

    return intrinsic(entry)


@intrinsic
def shared_item(_: Any, shared: Any, index: Any) -> Any:
    """``shared[index]`` in one instruction, where Numba's takes two."""

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        base = advanced(builder, parts_of(context, builder, shared, args[0]), args[1])
        return _as_complex(context, builder, shared.dtype, read(builder, base, 0)[0])

    return shared.dtype(shared, types.int32), codegen


@intrinsic
def set_shared_item(_: Any, shared: Any, index: Any, value: Any) -> Any:
    def codegen(context: Any, builder: Any, _: Any, args: Any) -> None:
        base = advanced(builder, parts_of(context, builder, shared, args[0]), args[1])
        write(builder, base, 0, Pair(*(builder.extract_value(args[2], k) for k in (0, 1))))

    return types.void(shared, types.int32, shared.dtype), codegen
