"""The elementwise functions of complex numbers, with NumPy's values at infinities and cuts.

Those are the values of C99's Annex G. The inverse functions follow Kahan, "Branch cuts for complex
elementary functions" (1987). Everything is computed in the precision of the operands.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from numbagpu.jit.symbolic import (
    Complex,
    Item,
    Value,
    Variable,
    branches,
    libdevice,
    loop_while,
    only_if,
    select,
)

_LN2 = math.log(2)
_SATURATED = 20  # Beyond it, exp(-x) is lost beside exp(x) even in float64.
_MOST_FACTORS = 100  # NumPy raises to smaller whole powers by multiplying.

Function = Callable[[Complex], Complex]


def _limits(x: Item) -> Any:
    return np.finfo(x.dtype)


def _is_finite(x: Item) -> Item:
    return abs(x) < math.inf


def _is_infinite(x: Item) -> Item:
    return abs(x) == math.inf


def _is_zero(z: Complex) -> Item:
    return (z.real == 0) & (z.imag == 0)


def _exceeds(z: Complex, bound: float) -> Item:
    """Whether either part does, even if the other is NaN."""
    return (abs(z.real) > bound) | (abs(z.imag) > bound)


def _signed(size: Item | float, sign: Item) -> Item:
    return libdevice("copysign", sign.like(size), sign)


def _scaled(z: Complex, factor: Item | float) -> Complex:
    return Complex(z.real * factor, z.imag * factor)


def _abs(z: Complex) -> Item:
    return libdevice("hypot", z.real, z.imag)


def _angle(z: Complex) -> Item:
    return libdevice("atan2", z.imag, z.real)


def _rescaled(z: Complex, undo: Callable[[float], float]) -> tuple[Complex, Item]:
    """``z`` times a power of four that makes its size a normal number, and ``undo`` of that."""
    limits = _limits(z.real)
    is_huge, is_usual = _exceeds(z, limits.max / 4), _exceeds(z, limits.tiny * 4)

    def chosen(function: Callable[[float], float]) -> Value:
        small = select(is_usual, z.real.like(function(1)), function(4.0**limits.nmant))
        return select(is_huge, function(0.25), small)

    return _scaled(z, chosen(float)), chosen(undo)


def _two_sum(a: Item, b: Item) -> tuple[Item, Item]:
    """The sum, and exactly what its rounding has lost."""
    total = a + b
    added = total - a
    return total, (a - (total - added)) + (b - added)


def _squares_plus(z: Complex, term: Item | float) -> Item:
    """``|z|² + term``, accurate even where nearly all the digits of the squares cancel."""
    total, errors, rest = z.real.like(term), [], z.real.like(0)
    for x in z.real, z.imag:
        square = libdevice("fma", x, x, 0)  # The compiler would fuse a plain product with the sums.
        total, lost = _two_sum(total, square)
        errors += [lost, libdevice("fma", x, x, -square)]
    for error in errors:
        total, lost = _two_sum(total, error)
        rest += lost
    return total + rest


def _smith(z: Complex) -> tuple[Item, Item, Item]:
    """Whether the real part is the larger; then the other part, and |z|², over the larger."""
    is_wide = abs(z.real) >= abs(z.imag)
    major, minor = select(is_wide, z.real, z.imag), select(is_wide, z.imag, z.real)
    ratio = minor / major
    return is_wide, ratio, major + minor * ratio


def divide(a: Complex, b: Complex) -> Complex:
    """By Smith's method, which squares nothing."""
    is_wide, ratio, divisor = _smith(b)
    wide = Complex(a.real + a.imag * ratio, a.imag - a.real * ratio)
    tall = Complex(a.real * ratio + a.imag, a.imag * ratio - a.real)
    top = select(_is_zero(b), a, select(is_wide, wide, tall))
    return _scaled(top, select(_is_zero(b), math.inf, 1 / divisor))


def _reciprocal(z: Complex) -> Complex:
    is_wide, ratio, divisor = _smith(z)
    return Complex(select(is_wide, 1, ratio) / divisor, -select(is_wide, ratio, 1) / divisor)


def _sign(z: Complex) -> Value:
    w, _ = _rescaled(z, float)
    size, is_wide, is_tall = _abs(w), _is_infinite(z.real), _is_infinite(z.imag)
    axis = Complex(select(is_wide, _signed(1, z.real), 0), select(is_tall, _signed(1, z.imag), 0))
    unit = select(is_wide ^ is_tall, axis, Complex(w.real / size, w.imag / size))
    return select(_is_zero(z), 0, unit)


def _sqrt(z: Complex) -> Complex:
    w, factor = _rescaled(z, lambda scale: scale**-0.5)
    major = libdevice("sqrt", (abs(w.real) + _abs(w)) * 0.5) * factor
    minor = select(major == 0, 0, abs(z.imag) / (2 * major))
    is_left, is_tall = z.real < 0, _is_infinite(z.imag)
    real, imag = select(is_left, minor, major), _signed(select(is_left, major, minor), z.imag)
    return Complex(select(is_tall, math.inf, real), select(is_tall, z.imag, imag))


def _cis(angle: Item) -> Complex:
    return Complex(libdevice("cos", angle), libdevice("sin", angle))


def _times_exp(z: Complex, x: Item, factor: float = 1) -> Complex:
    """``z * exp(x) * factor``, which may be finite where ``exp(x)`` is not."""
    step = int(math.log(_limits(x).max))
    for _ in range(2):  # Three steps span the range from the least subnormal number.
        z, x = (
            _scaled(z, select(x > step, x.like(math.exp(step)), 1)),
            select(x > step, x - step, x),
        )
    return _scaled(z, libdevice("exp", x) * factor)


def _exp(z: Complex) -> Complex:
    x, y = z.real, z.imag
    w = _times_exp(_cis(y), x)
    limit = select(x > 0, Complex(x, y - y), Complex(x.like(0), _signed(0, y)))
    w = select(_is_infinite(x) & ~_is_finite(y), limit, w)
    return Complex(w.real, select(y == 0, y, w.imag))


def _expm1(z: Complex) -> Complex:
    w, sine = _exp(z), libdevice("sin", z.imag * 0.5)
    near = libdevice("expm1", z.real) * libdevice("cos", z.imag) - 2 * sine * sine
    return Complex(select(abs(z.real) < 1, near, w.real - 1), w.imag)


def _log(z: Complex, excess: Item | None = None) -> Complex:
    """``excess`` is |z|² - 1, from a caller who knows it better than the rounded ``z`` does."""
    w, shift = _rescaled(z, math.log)
    excess = _squares_plus(z, -1) if excess is None else excess
    near, far = libdevice("log1p", excess) * 0.5, libdevice("log", _abs(w)) - shift
    return Complex(select((excess > -0.5) & (excess < 3), near, far), _angle(z))


def _log1p(z: Complex) -> Complex:
    return _log(Complex(1 + z.real, z.imag), _squares_plus(z, 2 * z.real))


def _hyperbolic(z: Complex, is_sine: bool) -> Complex:
    x, y, turn = z.real, z.imag, _cis(z.imag)

    def arranged(even: Item, odd: Item) -> Complex:
        first, second = (odd, even) if is_sine else (even, odd)
        return Complex(first * turn.real, second * turn.imag)

    signs = arranged(x.like(1), _signed(1, x))
    near = arranged(libdevice("cosh", x), libdevice("sinh", x))
    w = select(abs(x) > _SATURATED, _times_exp(signs, abs(x), 0.5), near)
    # A zero or an infinity outweighs a factor that is NaN.
    is_lost = ~_is_finite(y)
    real = select(is_lost & _is_infinite(x), math.inf, w.real)
    imag = select(y == 0, signs.imag, w.imag)
    if is_sine:
        return Complex(select(is_lost & (x == 0), x, real), imag)
    return Complex(real, select(is_lost & (x == 0), 0, imag))


def _sinh(z: Complex) -> Complex:
    return _hyperbolic(z, is_sine=True)


def _cosh(z: Complex) -> Complex:
    return _hyperbolic(z, is_sine=False)


def _tanh(z: Complex) -> Complex:
    x, y, turn = z.real, z.imag, _cis(z.imag)
    sinh, decay, product = libdevice("sinh", x), libdevice("exp", -abs(x)), turn.real * turn.imag
    divisor = sinh * sinh + turn.real * turn.real
    near = Complex(sinh * libdevice("cosh", x) / divisor, product / divisor)
    far = Complex(_signed(1, x), select(_is_finite(y), 4 * product * decay * decay, _signed(0, y)))
    w = select((abs(x) > _SATURATED) & _is_finite(y) | _is_infinite(x), far, near)
    return Complex(select(x == 0, x, w.real), select(y == 0, y, w.imag))


def _is_far(z: Complex) -> Item:
    """Whether 1 is lost beside it."""
    return _exceeds(z, 1 / _limits(z.real).eps)


def _arcs(z: Complex) -> tuple[Item, Item, Item]:
    """The real parts of asin and acos, and the imaginary part of asin."""
    x, y, is_far = z.real, z.imag, _is_far(z)
    a, b = _sqrt(Complex(1 - x, -y)), _sqrt(Complex(1 + x, y))
    asin = libdevice("atan2", x, select(is_far, abs(y), a.real * b.real - a.imag * b.imag))
    acos = _angle(select(is_far, Complex(x, abs(y)), Complex(b.real, a.real)))
    acos = select(x == 0, math.pi / 2, select(is_far, acos, 2 * acos))
    near = libdevice("asinh", a.real * b.imag - a.imag * b.real)
    far = libdevice("log", _abs(_scaled(z, 0.5))) + 2 * _LN2
    return select(x == 0, x, asin), acos, _signed(select(is_far, far, near), y)


def _asin(z: Complex) -> Complex:
    real, _, imag = _arcs(z)
    return Complex(real, imag)


def _acos(z: Complex) -> Complex:
    _, real, imag = _arcs(z)
    return Complex(real, -imag)


def _acosh(z: Complex) -> Complex:
    _, imag, real = _arcs(z)
    return Complex(abs(real), _signed(imag, z.imag))


def _atanh(z: Complex) -> Complex:
    x, y = abs(z.real), z.imag
    real = libdevice("log1p", 4 * x / ((1 - x) * (1 - x) + y * y)) * 0.25
    is_at_pole = (x == 1) & (abs(y) < _limits(x).eps)  # Where y² may underflow.
    real = select(is_at_pole, (_LN2 - libdevice("log", abs(y))) * 0.5, real)
    near = Complex(real, libdevice("atan2", 2 * y, 0 - _squares_plus(z, -1)) * 0.5)
    half = _abs(_scaled(z, 0.5))
    real = select(_is_infinite(half), 0, x / half * 0.25 / half)
    far = Complex(real, select((half == half) & (y == y), _signed(math.pi / 2, y), math.nan))
    w = select(_is_far(z), far, near)
    return Complex(_signed(select(x == 0, 0, w.real), z.real), w.imag)


def _mirrored(function: Function) -> Function:
    """``-i f(iz)`` for an odd f, such as sin from sinh."""

    def mirrored(z: Complex) -> Complex:
        w = function(Complex(z.imag, z.real))
        return Complex(w.imag, w.real)

    return mirrored


def _infinite_product(a: Complex, b: Complex) -> Value:
    """C's product, in which an infinite factor outweighs a part that is NaN."""
    largest, product = _limits(a.real).max, a * b

    def direction(z: Complex) -> Complex:
        def part(x: Item) -> Item:
            finite = select(_exceeds(z, largest) | (x != x), 0, x)
            return _signed(select(_is_infinite(x), 1, finite), x)

        return Complex(part(z.real), part(z.imag))

    is_lost = (product.real != product.real) & (product.imag != product.imag)
    is_lost &= _exceeds(a, largest) | _exceeds(b, largest)
    return select(is_lost, _scaled(direction(a) * direction(b), math.inf), product)


def _whole_power(z: Complex, exponent: Item) -> Value:
    result, base, bits = Variable(z.like(1)), Variable(z), Variable(abs(exponent))
    # Up to cubes NumPy does not begin with a product by 1, which would make NaN of an infinity.
    is_first = Variable((exponent > 0) & (exponent <= 3))
    with loop_while(lambda: bits.value != 0):
        with only_if((bits.value & 1) != 0):
            result.value = select(is_first.value, base.value, result.value * base.value)
            is_first.value = is_first.value.like(False)
        base.value, bits.value = base.value * base.value, bits.value >> 1
    return select(exponent < 0, divide(z.like(1), result.value), result.value)


def _pow(a: Complex, b: Complex) -> Value:
    result = Variable(a)
    is_whole = (b.imag == 0) & (libdevice("rint", b.real) == b.real)
    with branches(is_whole & (abs(b.real) < _MOST_FACTORS)) as (then, otherwise):
        with then:
            result.value = _whole_power(a, b.real.to("int32"))
        with otherwise:
            result.value = _exp(_infinite_product(b, _log(a)))
    of_zero = select(b.real > 0, a.like(0), complex(math.nan, math.nan))
    return select(_is_zero(a) & ~_is_zero(b), of_zero, result.value)


def _squared_abs(z: Complex) -> Value:
    is_infinite = (abs(z.real) == math.inf) | (abs(z.imag) == math.inf)  # Even beside a NaN.
    return select(is_infinite, math.inf, z.real * z.real + z.imag * z.imag)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "abs": _abs,
    "acos": _acos,
    "acosh": _acosh,
    "angle": _angle,
    "asin": _asin,
    "asinh": _mirrored(_asin),
    "atan": _mirrored(_atanh),
    "atanh": _atanh,
    "conj": lambda z: Complex(z.real, -z.imag),
    "cos": lambda z: _cosh(Complex(-z.imag, z.real)),
    "cosh": _cosh,
    "divide": divide,
    "exp": _exp,
    "expm1": _expm1,
    "imag": lambda z: z.imag,
    "log": _log,
    "log10": lambda z: _scaled(_log(z), math.log10(math.e)),
    "log1p": _log1p,
    "log2": lambda z: _scaled(_log(z), math.log2(math.e)),
    # It scales and conjugates without mixing the parts, so that an infinity makes no NaN.
    "multiply_parts": lambda a, b: Complex(a.real * b.real, a.imag * b.imag),
    "pow": _pow,
    "real": lambda z: z.real,
    "reciprocal": _reciprocal,
    "round": lambda z: Complex(libdevice("rint", z.real), libdevice("rint", z.imag)),
    "sign": _sign,
    "sin": _mirrored(_sinh),
    "sinh": _sinh,
    "squared_abs": _squared_abs,
    "sqrt": _sqrt,
    "tan": _mirrored(_tanh),
    "tanh": _tanh,
}
