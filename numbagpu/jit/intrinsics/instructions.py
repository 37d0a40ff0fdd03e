"""Single PTX instructions that Numba has no cheap way to. A half is its uint16 bits."""

from __future__ import annotations

from typing import Any

from llvmlite import ir

from numbagpu.jit.language import intrinsic, types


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
def reverse_word(_: Any, word: Any) -> Any:
    return _emit(types.uint64(types.int64), "brev.b64 $0, $1;", "=l,l")


@intrinsic
def opaque(_: Any, word: Any) -> Any:
    """The same word. NVVM otherwise takes a running address apart, to rebuild it at each use."""
    return _emit(types.int64(types.int64), "mov.b64 $0, $1;", "=l,l")
