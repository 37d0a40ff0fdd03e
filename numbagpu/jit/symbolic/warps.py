"""Instructions at which a warp's lanes meet. All 32 must come to them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from numbagpu.jit.symbolic.items import Item, builder, declared

_WORD = ir.IntType(32)
_ALL_LANES = _WORD(-1)
_UP, _BALLOT = _WORD(1), _WORD(3)  # NVVM's modes of a shuffle and of a vote.


def _exchanged(name: str, *arguments: Any) -> Item:
    given, result = (_ALL_LANES, *arguments), ir.LiteralStructType([_WORD, ir.IntType(1)])
    function = declared(f"llvm.nvvm.{name}", result, *[x.type for x in given])
    return Item("uint32", builder().extract_value(builder().call(function, given), 0))


def ballot(condition: Item) -> Item:
    """A bit for each lane in which the condition holds."""
    return _exchanged("vote.sync", _BALLOT, condition.llvm)


def shuffle_up(word: Item, distance: int) -> Item:
    """The uint32 of the lane that is so far below. A lane with none keeps its own."""
    return _exchanged("shfl.sync.i32", _UP, word.llvm, _WORD(distance), _WORD(0))


def add_int8_products(a: Sequence[Item], b: Sequence[Item], sums: Sequence[Item]) -> list[Item]:
    """PTX's ``mma.m16n8k32`` on a lane's 4, 2 and 4 words. It needs compute capability 8.0."""
    text = "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
    text += "{$0, $1, $2, $3}, {$4, $5, $6, $7}, {$8, $9}, {$10, $11, $12, $13};"
    kind = ir.FunctionType(ir.LiteralStructType([_WORD] * 4), [_WORD] * 10)
    assembly = ir.InlineAsm(kind, text, ",".join(["=r"] * 4 + ["r"] * 10), side_effect=True)
    found = builder().call(assembly, [x.llvm for x in (*a, *b, *sums)])
    return [Item("int32", builder().extract_value(found, k)) for k in range(4)]


def count_lanes(lanes: Item) -> Item:
    """The number of bits that are set."""
    return Item(lanes.dtype, builder().ctpop(lanes.llvm))


def syncwarp() -> None:
    builder().call(declared("llvm.nvvm.bar.warp.sync", ir.VoidType(), _WORD), [_ALL_LANES])
