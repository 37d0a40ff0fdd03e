"""The elementwise functions, with NumPy's values, on operands that have been promoted.

Halves arrive as float32, but for the functions in ``ON_BITS``. Complex operands go to
``complex_math``, unless the function here serves them too.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable

from numbagpu.jit.symbolic import (
    HALVES,
    Item,
    Value,
    Variable,
    cast,
    constant,
    libdevice,
    loop_while,
    reinterpret,
    select,
)
from numbagpu.ops.engine import complex_math

# Converting a NaN on the device loses its sign, which two of these read.
ON_BITS = ("copysign", "nextafter", "signbit", "where")
_LIBDEVICE = (
    *("acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cos", "cosh", "exp", "expm1"),
    *("hypot", "log", "log10", "log1p", "log2", "sin", "sinh", "sqrt", "tan", "tanh"),
)
# These take tens of instructions, so a thread computes fewer of them.
COSTLY = frozenset((*_LIBDEVICE, "pow", "logaddexp", "floor_divide", "remainder", "call")) - {
    "sqrt"
}


def _divmod(a: Item, b: Item) -> tuple[Item, Item]:
    """As Python's, with NumPy's answers where Python raises."""
    if a.kind != "f":
        is_reversal = b == -1 if a.kind == "i" else constant(False, "bool")  # It may overflow.
        safe = select((b == 0) | is_reversal, 1, b)
        quotient, rest = select(is_reversal, -a, a // safe), a % safe
        is_past = (rest != 0) & ((rest < 0) != (b < 0))
        quotient = select(b == 0, 0, quotient - cast(is_past, a.dtype))
        return quotient, select(is_past, rest + b, rest)
    rest = libdevice("fmod", a, b)
    is_past = (rest != 0) & ((rest < 0) != (b < 0))
    near = (a - rest) / b - cast(is_past, a.dtype)
    whole = libdevice("floor", near)
    whole = select(near - whole > 0.5, whole + 1, whole)
    quotient = select(b == 0, a / b, select(near == 0, _copysign(a.like(0), a / b), whole))
    return quotient, select(rest == 0, _copysign(a.like(0), b), select(is_past, rest + b, rest))


def _pow(a: Item, b: Item) -> Value:
    """An integer to a negative power is rounded towards zero."""
    if a.kind == "f":
        return libdevice("pow", a, b)
    result, base, bits = Variable(a.like(1)), Variable(a), Variable(select(b < 0, b & 1, b))
    with loop_while(lambda: bits.value != 0):
        result.value = select((bits.value & 1) != 0, result.value * base.value, result.value)
        base.value, bits.value = base.value * base.value, bits.value >> 1
    return select((b < 0) & (abs(a) != 1), 0, result.value)


def _is_within_width(count: Item) -> Value:
    return cast(count, f"uint{count.width}") < count.width


def _rounding(name: str) -> Callable[[Item], Item]:
    return lambda x: libdevice(name, x) if x.kind == "f" else x


def _copysign(a: Item, b: Item) -> Value:
    if a.dtype in HALVES:
        size, sign = (reinterpret(each, "uint16") for each in (a, b))
        return reinterpret(size & 0x7FFF | sign & 0x8000, a.dtype)
    return libdevice("copysign", a, b)


def _logaddexp(a: Item, b: Item) -> Value:
    gain = libdevice("log1p", libdevice("exp", -abs(a - b)))
    return select(a == b, a + math.log(2), select(a > b, a, b) + gain)  # Infinities are equal.


def _nextafter(a: Item, b: Item) -> Value:
    x, y = (cast(each, "float32") if each.dtype in HALVES else each for each in (a, b))
    bits, goal = (reinterpret(each, f"uint{a.width}") for each in (a, b))
    moved = select((x < y) == (x > 0), bits + 1, bits - 1)
    moved = select(x == 0, goal & 1 << a.width - 1 | 1, moved)
    return select(isnan(x), a, select(isnan(y) | (x == y), b, reinterpret(moved, a.dtype)))


def isnan(x: Value) -> Item:
    return isnan(x.real) | isnan(x.imag) if x.kind == "c" else x != x


def _isinf(x: Value) -> Value:
    if x.kind == "c":
        return _isinf(x.real) | _isinf(x.imag)
    return abs(x) == math.inf if x.kind == "f" else constant(False, "bool")


def equal(a: Value, b: Value) -> Value:
    if a.kind == "c":
        return (a.real == b.real) & (a.imag == b.imag)
    if a.dtype != b.dtype:  # An int64 and a uint64, which NumPy compares exactly.
        return (a >= 0) & (b >= 0) & (cast(a, b.dtype) == b)
    return a == b


def less(a: Value, b: Value) -> Value:
    """Complex numbers go by their real parts first."""
    if a.kind == "c":
        is_ordered = ~(isnan(a.imag) | isnan(b.imag))
        return (a.real < b.real) & is_ordered | (a.real == b.real) & (a.imag < b.imag)
    if a.dtype != b.dtype:
        return (a < 0) | (b >= 0) & (cast(a, "uint64") < cast(b, "uint64"))
    return a < b


def _less_equal(a: Value, b: Value) -> Value:
    return a <= b if a.dtype == b.dtype and a.kind != "c" else less(a, b) | equal(a, b)


def _sign(x: Item) -> Value:
    return select(x > 0, 1, select(x < 0, -1, select(x == 0, 0, x)))


FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{name: functools.partial(libdevice, name) for name in _LIBDEVICE},
    "abs": abs,
    "add": lambda a, b: a | b if a.kind == "b" else a + b,
    "angle": lambda x: libdevice("atan2", x.like(0), x),
    "bitwise_and": operator.and_,
    "bitwise_invert": operator.invert,
    "bitwise_left_shift": lambda a, b: select(_is_within_width(b), a << b, 0),
    "bitwise_or": operator.or_,
    "bitwise_right_shift": lambda a, b: select(
        _is_within_width(b), a >> b, a >> a.width - 1 if a.kind == "i" else 0
    ),
    "bitwise_xor": operator.xor,
    "ceil": _rounding("ceil"),
    "conj": lambda x: x,
    "copysign": _copysign,
    "divide": operator.truediv,
    "equal": equal,
    "floor": _rounding("floor"),
    "floor_divide": lambda a, b: _divmod(a, b)[0],
    "greater": lambda a, b: less(b, a),
    "greater_equal": lambda a, b: _less_equal(b, a),
    "imag": lambda x: x.like(0),
    "isfinite": lambda x: ~(isnan(x) | _isinf(x)),
    "isinf": _isinf,
    "isnan": isnan,
    "less": less,
    "less_equal": _less_equal,
    "logaddexp": _logaddexp,
    "logical_and": operator.and_,
    "logical_not": operator.invert,
    "logical_or": operator.or_,
    "logical_xor": operator.xor,
    "maximum": lambda a, b: select(less(b, a) | isnan(a), a, b),
    "minimum": lambda a, b: select(less(a, b) | isnan(a), a, b),
    "multiply": lambda a, b: a & b if a.kind == "b" else a * b,
    "negative": operator.neg,
    "nextafter": _nextafter,
    "not_equal": lambda a, b: ~equal(a, b),
    "positive": lambda x: x,
    "pow": _pow,
    "real": lambda x: x,
    "reciprocal": lambda x: 1 / x if x.kind == "f" else select(abs(x) == 1, x, 0),
    "remainder": lambda a, b: _divmod(a, b)[1],
    "round": _rounding("rint"),
    "sign": _sign,
    "signbit": lambda x: reinterpret(x, f"int{x.width}") < 0,
    "square": lambda x: x * x,
    "subtract": operator.sub,
    "trunc": _rounding("trunc"),
    "where": select,
}


def function_for(name: str, *operands: Value) -> Callable[..., Value]:
    if operands[0].kind == "c" and name in complex_math.FUNCTIONS:
        return complex_math.FUNCTIONS[name]
    return FUNCTIONS[name]
