"""A thread's place in its grid and its warp, and the byte offsets of a flat index."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numbagpu.core.layout import Axis, Ints
from numbagpu.jit.intrinsics.instructions import multiply_high, reverse_word
from numbagpu.jit.language import cuda, device_function, types

WARP = 32
WHOLE_WARP = 0xFFFFFFFF

# A kernel's table of loops has one of two lengths, whatever the rank. Merged loops have two items
# or more each, so the longer one serves any array that fits in a terabyte.
_TABLE_LENGTHS = (4, 40)


def divisor(extent: int) -> Ints:
    """``(extent, multiplier, shift)``, with which ``divide`` is exact below 2^63."""
    if extent == 1:
        return 1, 0, 0
    bits = (extent - 1).bit_length()
    return extent, -(-(1 << 63 + bits) // extent), bits - 1


def loop_table(axes: Sequence[Axis], allow_single: bool = False) -> tuple[Ints, ...]:
    """For ``locate``: each loop's divisor and two strides. A zero multiplier marks the last.

    ``allow_single`` adds the length 1, for a kernel that is short of instructions, not bandwidth.
    """
    lengths = (1, *_TABLE_LENGTHS) if allow_single else _TABLE_LENGTHS
    length = next((n for n in lengths if len(axes) <= n), None)
    if length is None:
        raise ValueError(f"the array is too large: it has {len(axes)} axes that cannot be merged")
    rows = [(*divisor(axis.extent), *axis.strides) for axis in axes[:-1]]
    rows += [(*divisor(1), *axis.strides) for axis in axes[-1:]]
    return (*rows, *[(0,) * 5] * (length - len(rows)))


@device_function
def divide(index: int, by: Any) -> tuple[int, int]:
    """Quotient and remainder. A 64-bit division proper takes about a hundred instructions."""
    quotient = multiply_high(index, by[1]) >> by[2] if by[1] else index
    return quotient, index - quotient * by[0]


@device_function
def locate(index: int, loops: Any) -> tuple[int, int]:
    """The offsets of item number ``index`` in the source and in the target."""
    source = target = 0
    for k in range(len(loops)):
        loop = loops[k]
        if len(loops) == 1 or not loop[1]:
            return source + index * loop[3], target + index * loop[4]
        index, digit = divide(index, loop)
        source += digit * loop[3]
        target += digit * loop[4]
    return source, target


@device_function
def reverse_bits(index: int, bits: int) -> Any:
    """``index`` with its low ``bits`` bits, of which there may be none, written backwards."""
    return types.int64(reverse_word(index) >> types.uint64(1) >> types.uint64(63 - bits))


@device_function
def thread_index() -> Any:
    """Unsigned on its way to 64 bits, so that the compiler knows that it is not negative."""
    return types.int64(types.uint32(cuda.threadIdx.x))


@device_function
def block_index() -> Any:
    return types.int64(types.uint32(cuda.blockIdx.x))


@device_function
def inclusive_sum(value: int, lane: int) -> Any:
    """The sum of an int32 over this lane and those before it."""
    total = types.int32(value)
    for level in range(5):
        earlier = cuda.shfl_up_sync(WHOLE_WARP, total, 1 << level)
        total = types.int32(total + earlier) if lane >= 1 << level else total
    return total
