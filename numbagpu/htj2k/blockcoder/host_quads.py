"""MEL and VLC on the host: as ``quads.decode_quads``, with fewer branches to mispredict."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import int64, types
from numba.core import cgutils
from numba.extending import intrinsic

from numbagpu.htj2k.blockcoder.host_streams import bits_at, extend_vlc, long_bits_at, start_vlc
from numbagpu.htj2k.blockcoder.lookup import LATER_START
from numbagpu.htj2k.blockcoder.quads import (
    MOST_PAIR_BITS,
    decode_pair,
    has_two_zeros,
    mel_start,
    pair_count,
    skip_two_zeros,
    suffix_length,
)
from numbagpu.htj2k.blockcoder.words import i32
from numbagpu.jit.portable import portable

_CACHE_LINE = 64


@intrinsic
def _prefetch(_: Any, address: Any) -> Any:
    """For writing. No address can fault."""

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        pointer = builder.inttoptr(args[0], cgutils.voidptr_t)
        arguments = [pointer, *map(cgutils.int32_t, (1, 3, 1))]  # To write; to keep; data.
        kind = ir.FunctionType(ir.VoidType(), [each.type for each in arguments])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer.type], kind)
        builder.call(function, arguments)
        return context.get_dummy_value()

    return types.void(int64), codegen


@portable
def decode_quad_rows(
    block: Any, data: Any, table: Any, quads: Any, stream: Any, above: Any, target: int
) -> None:
    """``stream`` and ``above``, the significance of each pair's lower samples, are scratch.

    This loop leaves the memory idle, so it fetches the ``target`` that MagSgn would wait for.
    """
    length, width, pitch = block.cleanup_length, int64(block.width), 4 * block.pitch
    pairs, suffix = int64(pair_count(width)), suffix_length(data, length)
    for x in range(pairs + 1):
        above[x] = 0
    mel, writer, position = mel_start(length, suffix), start_vlc(data, length), 0
    for y in range(block.height + 1 >> 1):
        needed = max(8 * suffix, position + MOST_PAIR_BITS * pairs)
        writer = extend_vlc(data, stream, writer, needed)
        for offset in range(0, 4 * width + _CACHE_LINE - 4, _CACHE_LINE):
            _prefetch(target + 2 * y * pitch + offset)
            _prefetch(target + (2 * y + 1) * pitch + offset)
        start, context, near = i32(LATER_START if y else 0), i32(0), i32(0)
        bits = i32(bits_at(stream, position))
        for x in range(pairs):
            near, has_b = i32(near >> 4 & 1 | above[x] << 1 | above[x + 1] << 5), 4 * x + 2 < width
            if not context | near and has_b and has_two_zeros(mel):
                quads[y * pairs + x], mel = 0, skip_two_zeros(mel)
                continue
            ahead = long_bits_at(stream, position)  # So that the next pair waits for no load.
            quads[y * pairs + x], used, above[x], context, mel = decode_pair(
                data, length, table, start, context, near, has_b, bits, mel
            )
            bits, position = i32(ahead >> (used & 63)), position + used
