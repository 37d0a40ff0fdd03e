"""M31 arithmetic in 32-bit instructions, for functions under ``@straight_line``.

A *residue* lies in [0, P-1]. A *lazy* word is not yet reduced: it is signed, and lies in [-P, P].
Twiddles are stored *doubled*, as twice the signed residue of least size. A doubled twiddle can
multiply a lazy word, so a butterfly need not reduce a result that is about to be multiplied.
"""

from __future__ import annotations

from numbagpu.core.circle_rules import P
from numbagpu.jit.straight_line import Int32, Int64, UInt32, UInt64, select

_BIAS = P << 31  # A multiple of 2P that lifts a lazy word times a doubled one into [0, 2^32 P).


def _least(a: UInt32, b: UInt32) -> UInt32:
    return select(a < b, a, b)


def reduce_once(word: UInt32) -> UInt32:
    """The residue of a word below 2P. Hopper does this in one instruction."""
    return _least(word, word - P)


def reduce(word: UInt32) -> UInt32:
    """The residue of any word."""
    return reduce_once(reduce_once(word))


def add(a: UInt32, b: UInt32) -> UInt32:
    return reduce_once(a + b)


def subtract(a: UInt32, b: UInt32) -> UInt32:
    difference = a - b
    return _least(difference, difference + P)


def _residue_of_half(product: UInt64) -> UInt32:
    """Since 2^31 is 1 modulo P, the high word of an even product adds to half of its low word."""
    return reduce_once(UInt32(product >> 32) + (UInt32(product) >> 1))


def half_product(a: UInt32, even: UInt32) -> UInt32:
    """The residue of ``a * even / 2``, for a product below 2^32 P."""
    return _residue_of_half(UInt64(a) * UInt64(even))


def multiply(a: UInt32, b: UInt32) -> UInt32:
    return half_product(a, b << 1)


def signed_product(a: UInt32, b: UInt32) -> Int64:
    return Int64(Int32(a)) * Int64(Int32(b))


def doubled(residue: UInt32) -> UInt32:
    return select(residue <= P // 2, residue, residue - P) << 1


def times_doubled(lazy: UInt32, twiddle: UInt32) -> UInt32:
    return _residue_of_half(UInt64(signed_product(lazy, twiddle) + _BIAS))


def residue_times_doubled(residue: UInt32, twiddle: UInt32) -> UInt32:
    """Without signs, for a residue that a loop multiplies again and again.

    NVVM would take its sign extension out of the loop, and leave a product of 64 by 64 bits behind.
    """
    return half_product(residue, twiddle + (UInt32(Int32(twiddle) >> 31) & 2 * P))
