"""M31 arithmetic as LLVM instructions. Numba's own operators would widen every word to 64 bits.

A *residue* lies in [0, P-1]. A *loose* word is signed, and lies in [-P, P]. A *factor* is twice
the signed residue of least size, which is how twiddles are stored: it can multiply a loose word,
so a butterfly need not reduce what is about to be multiplied.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir

from numbagpu.core.circle_rules import P

Word: TypeAlias = Any  # An LLVM value of 32 bits.

WORD, WIDE = ir.IntType(32), ir.IntType(64)
_BIAS = P << 31  # A multiple of 2P that lifts a loose word times a factor into [0, 2^32 P).


def _least(builder: Any, a: Word, b: Word) -> Word:
    return builder.select(builder.icmp_unsigned("<", a, b), a, b)


def lower(builder: Any, word: Word) -> Word:
    """The residue of a word below 2P. Hopper does this in one instruction."""
    return _least(builder, word, builder.sub(word, WORD(P)))


def reduce(builder: Any, word: Word) -> Word:
    """The residue of any unsigned word."""
    return lower(builder, lower(builder, word))


def add(builder: Any, a: Word, b: Word) -> Word:
    return lower(builder, builder.add(a, b))


def subtract(builder: Any, a: Word, b: Word) -> Word:
    difference = builder.sub(a, b)
    return _least(builder, difference, builder.add(difference, WORD(P)))


def _fold(builder: Any, doubled: Any) -> Word:
    """Adds the bits of a product from 2^31 up to those below, given twice the product."""
    high = builder.trunc(builder.lshr(doubled, WIDE(32)), WORD)
    return builder.add(high, builder.lshr(builder.trunc(doubled, WORD), WORD(1)))


def _wide_product(builder: Any, a: Word, b: Word) -> Any:
    return builder.mul(builder.zext(a, WIDE), builder.zext(b, WIDE))


def multiply(builder: Any, a: Word, b: Word) -> Word:
    return lower(builder, _fold(builder, _wide_product(builder, a, builder.shl(b, WORD(1)))))


def shrink(builder: Any, word: Word, power: Word) -> Word:
    """The residue of any word over 2^n, where ``power`` is 2^(32-n). As cheap as ``reduce``."""
    return lower(builder, _fold(builder, _wide_product(builder, word, power)))


def to_factor(builder: Any, word: Word) -> Word:
    is_small = builder.icmp_unsigned("<=", word, WORD(P // 2))
    return builder.shl(builder.select(is_small, word, builder.sub(word, WORD(P))), WORD(1))


def times_factor(builder: Any, loose: Word, factor: Word) -> Word:
    product = builder.mul(builder.sext(loose, WIDE), builder.sext(factor, WIDE))
    return lower(builder, _fold(builder, builder.add(product, WIDE(_BIAS))))


def residue_times_factor(builder: Any, residue: Word, factor: Word) -> Word:
    """Without signs, for a residue that a loop multiplies again and again. NVVM would take its
    sign extension out of the loop, and leave a product of 64 by 64 bits behind."""
    doubled = builder.add(factor, builder.and_(builder.ashr(factor, WORD(31)), WORD(2 * P)))
    return lower(builder, _fold(builder, _wide_product(builder, residue, doubled)))


def butterfly(
    builder: Any,
    a: Word,
    d: Word,
    factor: Word,
    negated: bool = False,
    loose: bool = False,
    times: Callable[[Any, Word, Word], Word] = times_factor,
) -> tuple[Word, Word]:
    """(a + w d, a - w d). ``d`` may be loose if ``times`` allows. The results are if ``loose``."""
    product = times(builder, d, factor)
    if loose:
        pair = builder.sub(builder.add(a, product), WORD(P)), builder.sub(a, product)
    else:
        pair = add(builder, a, product), subtract(builder, a, product)
    return (pair[1], pair[0]) if negated else pair


def inverse_butterfly(
    builder: Any, a: Word, d: Word, factor: Word, negated: bool = False
) -> tuple[Word, Word]:
    """(a + d, (a - d) w)."""
    difference = builder.sub(d, a) if negated else builder.sub(a, d)
    return add(builder, a, d), times_factor(builder, difference, factor)
