"""Arithmetic that Numba has no cheap way to.

A half is its uint16 bits, and so is a bfloat16, which is the upper half of a float32.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir

from numbagpu.jit.language import intrinsic, types

_WORD = ir.IntType(32)
_QUIET_NAN = 0x7FC0


def _emit(signature: Any, text: str, constraints: str) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = context.get_value_type(signature.return_type)
        kind = ir.FunctionType(result, [arg.type for arg in args])
        return builder.call(ir.InlineAsm(kind, text, constraints), args)

    return signature, codegen


@intrinsic
def half_to_single(_: Any, bits: Any) -> Any:
    return _emit(types.float32(types.uint16), "cvt.f32.f16 $0, $1;", "=f,h")


@intrinsic
def single_to_half(_: Any, value: Any) -> Any:
    return _emit(types.uint16(types.float32), "cvt.rn.f16.f32 $0, $1;", "=h,f")


@intrinsic
def double_to_half(_: Any, value: Any) -> Any:
    return _emit(types.uint16(types.float64), "cvt.rn.f16.f64 $0, $1;", "=h,d")


@intrinsic
def multiply_high(_: Any, a: Any, b: Any) -> Any:
    """The upper 64 bits of the unsigned product."""
    return _emit(types.int64(types.int64, types.int64), "mul.hi.u64 $0, $1, $2;", "=l,l,l")


@intrinsic
def add_wide_product(_: Any, a: Any, b: Any, word: Any) -> Any:
    """``a * b + word`` for two int32. NVVM takes four instructions if it has hoisted a cast."""
    signature = types.int64(types.int32, types.int32, types.int64)
    return _emit(signature, "mad.wide.s32 $0, $1, $2, $3;", "=l,r,r,l")


@intrinsic
def reverse_word(_: Any, word: Any) -> Any:
    return _emit(types.uint64(types.int64), "brev.b64 $0, $1;", "=l,l")


@intrinsic
def opaque(_: Any, word: Any) -> Any:
    """The same word. NVVM otherwise takes a running address apart, to rebuild it at each use."""
    return _emit(types.int64(types.int64), "mov.b64 $0, $1;", "=l,l")


@intrinsic
def bfloat_to_single(_: Any, bits: Any) -> Any:
    def codegen(_: Any, builder: Any, __: Any, args: Any) -> Any:
        word = builder.shl(builder.zext(args[0], _WORD), _WORD(16))
        return builder.bitcast(word, ir.FloatType())

    return types.float32(types.uint16), codegen


@intrinsic
def single_to_bfloat(_: Any, value: Any) -> Any:
    """Rounds to nearest even in integers, since cards before sm_80 have no instruction for it."""

    def codegen(_: Any, builder: Any, __: Any, args: Any) -> Any:
        word = builder.bitcast(args[0], _WORD)
        is_odd = builder.and_(builder.lshr(word, _WORD(16)), _WORD(1))
        rounded = builder.lshr(builder.add(builder.add(word, _WORD(0x7FFF)), is_odd), _WORD(16))
        is_nan = builder.fcmp_unordered("uno", args[0], args[0])
        return builder.trunc(builder.select(is_nan, _WORD(_QUIET_NAN), rounded), ir.IntType(16))

    return types.uint16(types.float32), codegen


@intrinsic
def half_turns(_: Any, t: Any) -> Any:
    """``exp(i pi t)`` in the precision of ``t``. With sincospi, no rounded pi enters it."""
    is_single = t == types.float32
    result = types.complex64 if is_single else types.complex128
    name = "__nv_sincospif" if is_single else "__nv_sincospi"

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        real, module = args[0].type, builder.module
        kind = ir.FunctionType(ir.VoidType(), [real, real.as_pointer(), real.as_pointer()])
        with builder.goto_entry_block():
            sine, cosine = builder.alloca(real), builder.alloca(real)
        function = module.globals.get(name) or ir.Function(module, kind, name)
        builder.call(function, [args[0], sine, cosine])
        value = context.get_value_type(result)(ir.Undefined)
        value = builder.insert_value(value, builder.load(cosine), 0)
        return builder.insert_value(value, builder.load(sine), 1)

    return result(t), codegen
