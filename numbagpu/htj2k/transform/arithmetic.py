"""The arithmetic of T.800's inverse transforms and of the casts to outputs, for any processor.

Numba widens whatever it can, so every step is cast back to 32 bits. Products are fused by hand:
left to choose, the compiler would round a sample according to its place in a tile, and a region
would differ from the same crop of the whole picture.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numba import float32, float64, int16, int32, int64, uint8

from numbagpu.htj2k.transform.outputs import DTYPES
from numbagpu.jit.intrinsics.words import as_float32, as_int32, fma, rint
from numbagpu.jit.portable import items_at, portable

_K = 1.230174104914001
_LOW_GAIN, _HIGH_GAIN = np.float32(_K), np.float32(1 / _K)
_DELTA, _GAMMA = np.float32(0.443506852043971), np.float32(0.882911075530934)
_BETA, _ALPHA = np.float32(-0.052980118572961), np.float32(-1.586134342059924)
_LEAST_REAL, _GREATEST_REAL = np.float32(-(2**31)), np.float32(2**31 - 128)
_HALF_OVERFLOW = np.float32(65520)

INT32, FLOAT16, FLOAT64 = (DTYPES.index(np.dtype(n)) for n in ("i4", "f2", "f8"))

# Where a channel's samples go, and the range that they are clamped to on the way.
TARGET_FIELDS = [
    ("address", "i8"),
    ("line_stride", "i8"),
    ("stride", "i8"),
    ("shift", "i8"),  # Added after clamping.
    ("high", "i4"),  # The greatest value before that.
    ("code", "i4"),
]


@portable
def _mean(a: int, b: int) -> Any:
    """Rounded down. The sum itself might not fit."""
    return int32(int32(a & b) + int32(int32(a ^ b) >> 1))


@portable
def _keep(word: int, odd: int) -> Any:
    return word


@portable
def _lift_integers(step: int, centre: int, before: int, after: int) -> Any:
    mean = _mean(before, after)
    return int32(centre - int32(int32(mean + 1) >> 1)) if step == 0 else int32(centre + mean)


@portable
def _scale_reals(word: int, odd: int) -> Any:
    return as_int32(fma(as_float32(word), _HIGH_GAIN if odd else _LOW_GAIN, float32(0)))


@portable
def _lift_reals(step: int, centre: int, before: int, after: int) -> Any:
    weight = _DELTA if step == 0 else _GAMMA if step == 1 else _BETA if step == 2 else _ALPHA
    return as_int32(fma(-weight, as_float32(before) + as_float32(after), as_float32(centre)))


class Wavelet(NamedTuple):
    """On words, which are the bits of float32 for the 9/7.

    ``scale(word, odd)`` comes first. Then ``lift(step, centre, before, after)`` changes the even
    positions in even steps and the odd ones in odd steps, so that a result depends on as many
    positions on each side as there are steps.
    """

    steps: int
    scale: Any
    lift: Any


# Indexed by whether the wavelet is reversible.
WAVELETS = (Wavelet(4, _scale_reals, _lift_reals), Wavelet(2, _keep, _lift_integers))


@portable
def mirror(position: int, first: int, last: int) -> Any:
    """The position in [first, last] whose sample stands for one up to 4 beyond either end.

    Lifting a line extended once in this way equals mirroring in every step. Positions further out
    give some sample of their own parity. A line of one sample has none of the other parity: with
    zeros there, the steps leave an even sample as it is and halve an odd one, as they must.
    """
    span, offset = int32(last - first), int32(abs(int32(position - first)))
    offset = int32(abs(int32(span - int32(abs(int32(span - offset))))))
    return int32(first + (offset if offset <= span else int32(offset & 1)))


@portable
def inverse_rct(y: int, cb: int, cr: int) -> Any:
    green = int32(y - int32(_mean(cb, cr) >> 1))
    return int32(cr + green), green, int32(cb + green)


@portable
def inverse_ict(y: float, cb: float, cr: float) -> Any:
    """Also takes sYCC to RGB."""
    green = fma(float32(-0.714136), cr, fma(float32(-0.344136), cb, y))
    return fma(float32(1.402), cr, y), green, fma(float32(1.772), cb, y)


@portable
def nearest(value: Any) -> Any:
    """Saturates, and takes a NaN, which a damaged stream can make, to the least integer."""
    value = value if value > _LEAST_REAL else _LEAST_REAL
    return int32(rint(min(value, _GREATEST_REAL)))


@portable
def to_integer(word: int, reversible: int) -> Any:
    return word if reversible else nearest(as_float32(word))


@portable
def to_colours(y: int, cb: int, cr: int, reversible: int) -> Any:
    """Three words as red, green and blue integers."""
    if reversible:
        return inverse_rct(y, cb, cr)
    red, green, blue = inverse_ict(as_float32(y), as_float32(cb), as_float32(cr))
    return nearest(red), nearest(green), nearest(blue)


@portable
def clamp(value: int, high: int) -> Any:
    """To the range of a signed component whose greatest value is ``high``."""
    low = int32(~high)
    value = value if value > low else low
    return value if value < high else high


@portable
def half_bits(value: float) -> Any:
    """The float16 nearest to a whole number. Not every host can convert by itself."""
    bits = as_int32(abs(value))
    rounded = int32(int32(bits + 0xFFF + (bits >> 13 & 1)) >> 13) - (127 - 15 << 10)
    magnitude = 0 if bits == 0 else rounded if abs(value) < _HALF_OVERFLOW else 0x7C00
    return int32(magnitude | as_int32(value) >> 16 & 0x8000)


@portable
def item_size(code: int) -> int:
    return 1 << (code >> 1) if code < FLOAT16 else 2 << code - FLOAT16


@portable
def sample_range(depth: int, signed: int) -> tuple[int, int]:
    """A channel's ``high`` and ``shift``."""
    return (1 << min(depth, 32) - 1) - 1, 0 if signed else 1 << depth - 1


@portable
def real_bits(value: float, code: int) -> Any:
    return half_bits(value) if code == FLOAT16 else as_int32(value)


@portable
def put(address: int, value: int, code: int) -> None:
    """Casts as ``astype`` does: integers wrap."""
    size = item_size(code)
    if code == FLOAT64:
        items_at(address, 1, float64)[0] = value
        return
    if code >= FLOAT16:
        value = int64(real_bits(float32(value), code))
    if size == 1:
        items_at(address, 1, uint8)[0] = value
    elif size == 2:
        items_at(address, 1, int16)[0] = value
    elif size == 4:
        items_at(address, 1, int32)[0] = value
    else:
        items_at(address, 1, int64)[0] = value
