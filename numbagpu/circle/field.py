"""The fields M31, CM31 and QM31 as device functions, for use in any ``@cuda.jit`` kernel.

An M31 value is an integer in [0, P-1], and comes back as a uint32; ``m31_reduce`` makes one of any
word. A CM31 value ``a + b i`` is the tuple ``(a, b)``, and a QM31 value ``(a + b i) + (c + d i) u``
is ``(a, b, c, d)``, where i^2 = -1 and u^2 = 2 + i. The inverse of zero is given as zero.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numbagpu.circle import arithmetic
from numbagpu.jit.language import device_function, intrinsic, types

__all__ = [
    "butterfly",
    "cm31_add",
    "cm31_inverse",
    "cm31_mul",
    "cm31_sub",
    "inverse_butterfly",
    "m31_add",
    "m31_inverse",
    "m31_mul",
    "m31_neg",
    "m31_pow",
    "m31_reduce",
    "m31_sub",
    "qm31_add",
    "qm31_inverse",
    "qm31_mul",
    "qm31_neg",
    "qm31_scale",
    "qm31_sub",
]


def on_words(emit: Callable[..., Any], *arguments: Any) -> Any:
    """An intrinsic's definition, or None unless the arguments are integers."""
    if not all(isinstance(argument, types.Integer) for argument in arguments):
        return None
    signature = types.uint32(*[types.uint32] * len(arguments))
    return signature, lambda _, builder, __, words: emit(builder, *words)


@intrinsic
def m31_reduce(_: Any, word: Any) -> Any:
    """The residue of any 32 bits, read as unsigned."""
    return on_words(arithmetic.reduce, word)


@intrinsic
def m31_add(_: Any, a: Any, b: Any) -> Any:
    return on_words(arithmetic.add, a, b)


@intrinsic
def m31_sub(_: Any, a: Any, b: Any) -> Any:
    return on_words(arithmetic.subtract, a, b)


@intrinsic
def m31_mul(_: Any, a: Any, b: Any) -> Any:
    return on_words(arithmetic.multiply, a, b)


@device_function
def m31_neg(a: int) -> Any:
    return m31_sub(0, a)


@device_function
def m31_pow(a: int, exponent: int) -> Any:
    """``exponent`` is not negative."""
    result, square, left = types.uint32(1), types.uint32(a), types.int64(exponent)
    while left > 0:
        if left & 1:
            result = m31_mul(result, square)
        square, left = m31_mul(square, square), left >> 1
    return result


@device_function
def _shift_in(a: int, bits: int, low: int) -> Any:
    """``a`` squared ``bits`` times, times ``low``."""
    for _ in range(bits):
        a = m31_mul(a, a)
    return m31_mul(a, low)


@device_function
def m31_inverse(a: int) -> Any:
    """a^(P-2), whose exponent is 29 ones, a zero and a one. ``ones_k`` is a^(2^k - 1)."""
    ones_1 = types.uint32(a)
    ones_2 = _shift_in(ones_1, 1, ones_1)
    ones_3 = _shift_in(ones_2, 1, ones_1)
    ones_5 = _shift_in(ones_3, 2, ones_2)
    ones_8 = _shift_in(ones_5, 3, ones_3)
    ones_16 = _shift_in(ones_8, 8, ones_8)
    ones_29 = _shift_in(_shift_in(ones_16, 8, ones_8), 5, ones_5)
    return _shift_in(ones_29, 2, ones_1)


@device_function
def butterfly(a: int, d: int, twiddle: int) -> Any:
    """(a + w d, a - w d): a step of ``evaluate``."""
    product = m31_mul(d, twiddle)
    return m31_add(a, product), m31_sub(a, product)


@device_function
def inverse_butterfly(a: int, d: int, reciprocal: int) -> Any:
    """(a + d, (a - d) / w), given 1 / w: a step of ``interpolate``."""
    return m31_add(a, d), m31_mul(m31_sub(a, d), reciprocal)


@device_function
def cm31_add(a: Any, b: Any) -> Any:
    return m31_add(a[0], b[0]), m31_add(a[1], b[1])


@device_function
def cm31_sub(a: Any, b: Any) -> Any:
    return m31_sub(a[0], b[0]), m31_sub(a[1], b[1])


@device_function
def cm31_mul(a: Any, b: Any) -> Any:
    """Also the sum of two points of the circle."""
    real = m31_sub(m31_mul(a[0], b[0]), m31_mul(a[1], b[1]))
    return real, m31_add(m31_mul(a[0], b[1]), m31_mul(a[1], b[0]))


@device_function
def cm31_inverse(a: Any) -> Any:
    scale = m31_inverse(m31_add(m31_mul(a[0], a[0]), m31_mul(a[1], a[1])))
    return m31_mul(a[0], scale), m31_mul(m31_neg(a[1]), scale)


@device_function
def _times_u_squared(a: Any) -> Any:
    return m31_sub(m31_add(a[0], a[0]), a[1]), m31_add(m31_add(a[1], a[1]), a[0])


@device_function
def qm31_add(a: Any, b: Any) -> Any:
    return m31_add(a[0], b[0]), m31_add(a[1], b[1]), m31_add(a[2], b[2]), m31_add(a[3], b[3])


@device_function
def qm31_sub(a: Any, b: Any) -> Any:
    return m31_sub(a[0], b[0]), m31_sub(a[1], b[1]), m31_sub(a[2], b[2]), m31_sub(a[3], b[3])


@device_function
def qm31_neg(a: Any) -> Any:
    return m31_neg(a[0]), m31_neg(a[1]), m31_neg(a[2]), m31_neg(a[3])


@device_function
def qm31_scale(a: Any, word: int) -> Any:
    """The product with an M31 value."""
    return m31_mul(a[0], word), m31_mul(a[1], word), m31_mul(a[2], word), m31_mul(a[3], word)


@device_function
def qm31_mul(a: Any, b: Any) -> Any:
    a_low, a_high, b_low, b_high = (a[0], a[1]), (a[2], a[3]), (b[0], b[1]), (b[2], b[3])
    low = cm31_add(cm31_mul(a_low, b_low), _times_u_squared(cm31_mul(a_high, b_high)))
    high = cm31_add(cm31_mul(a_low, b_high), cm31_mul(a_high, b_low))
    return low[0], low[1], high[0], high[1]


@device_function
def qm31_inverse(a: Any) -> Any:
    low, high = (a[0], a[1]), (a[2], a[3])
    scale = cm31_inverse(cm31_sub(cm31_mul(low, low), _times_u_squared(cm31_mul(high, high))))
    first, second = cm31_mul(low, scale), cm31_mul(high, scale)
    return first[0], first[1], m31_neg(second[0]), m31_neg(second[1])
