"""32-bit operations. Numba would do each in 64 bits, which takes the GPU two instructions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from numbagpu.jit.portable import portable

i32, u32 = types.int32, types.uint32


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


@portable
def four_bytes(data: Any, a: int, b: int, c: int, d: int) -> Any:
    """Left apart, since joining them would make the GPU wait for the loads at once."""
    return i32(data[u32(a)]), i32(data[u32(b)]), i32(data[u32(c)]), i32(data[u32(d)])


@portable
def joined(raw: Any) -> int:
    """Four bytes as a word, the first lowest."""
    return i32(raw[0] | raw[1] << 8 | raw[2] << 16 | raw[3] << 24)
