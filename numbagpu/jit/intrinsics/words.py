"""Operations on 32-bit words, for kernels and the host alike. They need no numba-cuda.

Numba would do each in 64 bits, which takes the GPU two instructions.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from numbagpu.jit.portable import on_device

i32, u32, f32 = types.int32, types.uint32, types.float32


def _binary(emit: Callable[[Any, Any, Any], Any]) -> Any:
    def operation(_: Any, a: Any, b: Any) -> Any:
        return i32(i32, i32), lambda _, builder, __, args: emit(builder, *args)

    return intrinsic(operation)


def _amount(builder: Any, count: Any) -> Any:
    return builder.and_(count, count.type(31))


def _low_bits(builder: Any, word: Any, count: Any) -> Any:
    wide = ir.IntType(64)
    above = builder.trunc(builder.shl(wide(-1), builder.zext(count, wide)), word.type)
    return builder.and_(word, builder.not_(above))


# A shift's count is taken modulo 32, and ``shift_right`` brings in zeros.
shift_left = _binary(lambda builder, word, count: builder.shl(word, _amount(builder, count)))
shift_right = _binary(lambda builder, word, count: builder.lshr(word, _amount(builder, count)))
low_bits = _binary(_low_bits)  # Of which there are 0 to 32.
larger = _binary(lambda builder, a, b: builder.select(builder.icmp_signed(">", a, b), a, b))
smaller = _binary(lambda builder, a, b: builder.select(builder.icmp_signed("<", a, b), a, b))


@intrinsic
def count_ones(_: Any, word: Any) -> Any:
    return i32(i32), lambda _, builder, __, args: builder.ctpop(args[0])


@intrinsic
def bit_length(_: Any, word: Any) -> Any:
    def codegen(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.sub(args[0].type(32), builder.ctlz(args[0], ir.IntType(1)(0)))

    return u32(u32), codegen


@intrinsic
def trailing_zeros(_: Any, mask: Any) -> Any:
    """Of a 64-bit mask that is not zero."""

    def codegen(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.trunc(builder.cttz(args[0], ir.IntType(1)(1)), ir.IntType(32))

    return i32(types.int64), codegen


@intrinsic
def as_float32(_: Any, word: Any) -> Any:
    return f32(i32), lambda _, builder, __, args: builder.bitcast(args[0], ir.FloatType())


@intrinsic
def as_int32(_: Any, value: Any) -> Any:
    return i32(f32), lambda _, builder, __, args: builder.bitcast(args[0], ir.IntType(32))


def _real_function(on_the_device: str, on_the_host: str) -> Any:
    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        name = on_the_device if on_device(context) else on_the_host
        kind = ir.FunctionType(ir.FloatType(), [ir.FloatType()] * len(args))
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)

    return codegen


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """``a * b + c`` in float32, rounded once on any processor that can."""
    return f32(f32, f32, f32), _real_function("llvm.fma.f32", "llvm.fmuladd.f32")


@intrinsic
def rint(_: Any, value: Any) -> Any:
    """The nearest whole float32; of two, the even one."""
    return f32(f32), _real_function("__nv_rintf", "llvm.rint.f32")
