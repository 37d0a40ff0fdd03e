"""bfloat16, which is the upper half of a float32, held as its uint16 bits."""

from __future__ import annotations

from typing import Any

from llvmlite import ir

from numbagpu.jit.language import intrinsic, types

_WORD = ir.IntType(32)
_QUIET_NAN = 0x7FC0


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
