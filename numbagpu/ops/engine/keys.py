"""NumPy's order of any dtype's items, as that of unsigned integers, and a search in that order.

Items that NumPy's sort takes for equal have one key: both zeros, and all NaNs, which come last.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import inf, nan

import numpy as np

from numbagpu.jit.symbolic import (
    Item,
    Value,
    Variable,
    constant,
    load,
    loop_while,
    reinterpret,
    select,
)

Key = tuple[Item, ...]  # As many bits as the item has, with the most significant word first.

_INFINITIES = {"float16": 0x1F << 10, "bfloat16": 0xFF << 7}
_INFINITIES |= {"float32": 0xFF << 23, "float64": 0x7FF << 52}


def key_of(x: Value) -> Key:
    if x.kind == "b":
        return (x.to("uint8"),)
    if x.kind in "iu":
        return (reinterpret(x, f"uint{x.width}") ^ (x.kind == "i") << x.width - 1,)
    if x.kind == "f":
        return (_float_key(x),)
    # After all numbers come those with a NaN in the imaginary part alone, by their real parts, and
    # then the rest, by their imaginary parts. No float has the key just below NaN's.
    real, imag, last = _float_key(x.real), _float_key(x.imag), (1 << x.real.width) - 1
    is_between = (imag == last) & (real != last)
    return select(is_between, last - 1, real), select(is_between, real, imag)


def _float_key(x: Item) -> Item:
    """It counts from minus infinity."""
    bits, sign = reinterpret(x, f"uint{x.width}"), 1 << x.width - 1
    infinity, magnitude = _INFINITIES[x.dtype], bits & sign - 1
    key = select(bits >= sign, infinity + sign - bits, infinity + bits)
    return select(magnitude > infinity, 2 * sign - 1, key)  # type: ignore[no-any-return]


def extremes(dtype: str) -> tuple[Value, Value]:
    """The first item and the last. No byte of any key lies outside the range of theirs."""
    kind = np.dtype(dtype).kind
    if kind in "iu":
        return constant(np.iinfo(dtype).min, dtype), constant(np.iinfo(dtype).max, dtype)
    if kind == "c":
        return constant(complex(-inf, -inf), dtype), constant(complex(nan, nan), dtype)
    first, last = (False, True) if kind == "b" else (-inf, nan)
    return constant(first, dtype), constant(last, dtype)


def _precedes(a: Key, b: Key) -> Item:
    if len(a) == 1:
        return a[0] < b[0]
    return (a[0] < b[0]) | (a[0] == b[0]) & _precedes(a[1:], b[1:])


def bisect(
    start: Item, extent: Item, stride: Item, dtype: str, values: Sequence[Value], is_right: bool
) -> list[Item]:
    """Where each value belongs among some sorted items, which are cast to the values' dtype.

    The number of steps depends on the extent alone, so the values' loads are in flight together.
    """
    keys, lows = list(map(key_of, values)), [Variable(extent.like(0)) for _ in values]
    left = Variable(extent)
    with loop_while(lambda: left.value > 0):
        half = left.value >> 1
        probes = [load(start + (low.value + half) * stride, dtype)[0] for low in lows]
        for key, low, probe in zip(keys, lows, probes, strict=True):
            found = key_of(probe.to(values[0].dtype))
            is_beyond = ~_precedes(key, found) if is_right else _precedes(found, key)
            low.value += select(is_beyond, left.value - half, 0)
        left.value = half
    return [low.value for low in lows]
