"""The elementwise functions. ``ops/engine/arithmetic.py`` has what each computes."""

from __future__ import annotations

import textwrap
from typing import Any, Protocol

import numpy as np

from numbagpu.arrays import Array, Out
from numbagpu.ops.functions import call, plan_function
from numbagpu.runtime.dispatch.call import run

__all__ = [
    "abs",
    "acos",
    "acosh",
    "add",
    "angle",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "bitwise_and",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "ceil",
    "clip",
    "conj",
    "copysign",
    "cos",
    "cosh",
    "divide",
    "equal",
    "exp",
    "expm1",
    "floor",
    "floor_divide",
    "greater",
    "greater_equal",
    "hypot",
    "imag",
    "isfinite",
    "isinf",
    "isnan",
    "less",
    "less_equal",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "maximum",
    "minimum",
    "multiply",
    "negative",
    "nextafter",
    "not_equal",
    "positive",
    "pow",
    "real",
    "reciprocal",
    "remainder",
    "round",
    "sign",
    "signbit",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "subtract",
    "tan",
    "tanh",
    "trunc",
    "where",
]  # fmt: skip

_DOCSTRING = """{summary}

    The dtype and the values are those of `numpy.{name}`. Overflow and invalid operations give no
    warning.

    Parameters
    ----------
    {operands}
    out : CUDA array, optional
        Receives the result, which is broadcast to its shape and cast under the rule "same_kind".
        It may overlap an operand.
    stream : stream, optional
        Where the work is queued, by default on the stream of the first array. The call does not
        wait.

    Returns
    -------
    CUDA array
        `out`, or else a new array.

    Raises
    ------
    TypeError
        If an array is on the host, or the function is not defined for these dtypes.
    ValueError
        If the shapes do not broadcast.

    Examples
    --------
    >>> ng.to_host(ng.{name}({given}))
    {expected}
    """
_ONE = "x : CUDA array\n        Of any strides."
_TWO = """x1, x2 : CUDA array or number
        They broadcast, and at least one is an array. A Python number takes its precision."""


class Unary(Protocol):
    def __call__(self, x: Any, /, *, out: Out | None = None, stream: Any = None) -> Out: ...


class Binary(Protocol):
    def __call__(
        self, x1: Any, x2: Any, /, *, out: Out | None = None, stream: Any = None
    ) -> Out: ...


def _published(function: Any, name: str, summary: str, operands: str, *examples: Any) -> Any:
    """NumPy supplies the example's result, which a test then demands of the device."""
    given = ", ".join(f"ng.asarray({x})" if isinstance(x, list) else repr(x) for x in examples)
    result = getattr(np, name)(*(np.array(x) if isinstance(x, list) else x for x in examples))
    expected = textwrap.indent(repr(result), "    ").lstrip()
    function.__doc__ = _DOCSTRING.format_map(locals())
    function.__name__ = function.__qualname__ = name
    return function


def _unary(name: str, summary: str, example: list[Any]) -> Unary:
    signature = name, (None,)

    def function(x: Any, /, *, out: Any = None, stream: Any = None) -> Any:
        return run(plan_function, signature, (x,), out, stream)

    return _published(function, name, summary, _ONE, example)  # type: ignore[no-any-return]


def _binary(name: str, summary: str, *examples: Any) -> Binary:
    signature, is_power = (name, (None, None)), name == "pow"

    def function(x1: Any, x2: Any, /, *, out: Any = None, stream: Any = None) -> Any:
        if type(x1) is Array and type(x2) is Array:
            return run(plan_function, signature, (x1, x2), out, stream)
        if is_power and type(x2) in (int, float) and x2 in (2, 0.5):  # As in NumPy.
            return call("pow_2" if x2 == 2 else "pow_half", (x1, x2), out, stream)
        return call(name, (x1, x2), out, stream)

    return _published(function, name, summary, _TWO, *examples)  # type: ignore[no-any-return]


_SMALL, _SIGNED, _POSITIVE = [0.0, 0.5], [-1.5, 2.5], [1.0, 4.0]
_SPECIAL, _TRUTHS = [1.0, -0.0], [True, False]

abs = _unary("abs", "The absolute value of each item.", [-3, 3 + 4j])
acos = _unary("acos", "The inverse cosine of each item, in radians.", _SMALL)
acosh = _unary("acosh", "The inverse hyperbolic cosine of each item.", _POSITIVE)
add = _binary("add", "The sum ``x1 + x2``.", [1, 2], 10)
angle = _unary("angle", "The argument of each complex item, in radians.", [1j, -1])
asin = _unary("asin", "The inverse sine of each item, in radians.", _SMALL)
asinh = _unary("asinh", "The inverse hyperbolic sine of each item.", _SMALL)
atan = _unary("atan", "The inverse tangent of each item, in radians.", _SMALL)
atan2 = _binary("atan2", "The angle of the point whose y is `x1` and whose x is `x2`.", _SIGNED, -1)
atanh = _unary("atanh", "The inverse hyperbolic tangent of each item.", _SMALL)
bitwise_and = _binary("bitwise_and", "The bits in both operands, ``x1 & x2``.", [5, 6], 3)
bitwise_invert = _unary("bitwise_invert", "Each item with its bits flipped, ``~x``.", [0, 5])
bitwise_left_shift = _binary("bitwise_left_shift", "The shift ``x1 << x2``.", 1, [3, 64])
bitwise_or = _binary("bitwise_or", "The bits in either operand, ``x1 | x2``.", [5, 6], 3)
bitwise_right_shift = _binary("bitwise_right_shift", "The shift ``x1 >> x2``.", [-8, 8], 2)
bitwise_xor = _binary("bitwise_xor", "The bits in just one operand, ``x1 ^ x2``.", [5, 6], 3)
ceil = _unary("ceil", "Each item rounded up to a whole number.", _SIGNED)
conj = _unary("conj", "The complex conjugate of each item.", [1 + 2j])
copysign = _binary("copysign", "The size of `x1` with the sign of `x2`.", 3.0, _SPECIAL)
cos = _unary("cos", "The cosine of each item, which is in radians.", _SMALL)
cosh = _unary("cosh", "The hyperbolic cosine of each item.", _SMALL)
divide = _binary("divide", "The quotient ``x1 / x2``, which for integers is a float.", [1, 2], 4)
equal = _binary("equal", "Where ``x1 == x2``.", [1, 2], 2)
exp = _unary("exp", "The exponential of each item.", _SMALL)
expm1 = _unary("expm1", "The exponential of each item less one, accurate near zero.", _SMALL)
floor = _unary("floor", "Each item rounded down to a whole number.", _SIGNED)
floor_divide = _binary("floor_divide", "The quotient rounded down, ``x1 // x2``.", [-7, 7], 2)
greater = _binary("greater", "Where ``x1 > x2``.", [1, 2], 1)
greater_equal = _binary("greater_equal", "Where ``x1 >= x2``.", [1, 2], 2)
hypot = _binary("hypot", "The root of the sum of the squares, without overflow.", [3.0, 0.0], 4)
imag = _unary("imag", "The imaginary part of each item, as a new array.", [1 + 2j])
isfinite = _unary("isfinite", "Where an item is neither infinite nor NaN.", [1.0, 1e308])
isinf = _unary("isinf", "Where an item is infinite.", [1.0, 1e308])
isnan = _unary("isnan", "Where an item is NaN.", [1.0, 1e308])
less = _binary("less", "Where ``x1 < x2``.", [1, 2], 2)
less_equal = _binary("less_equal", "Where ``x1 <= x2``.", [1, 2], 1)
log = _unary("log", "The natural logarithm of each item.", _POSITIVE)
log10 = _unary("log10", "The logarithm of each item to the base 10.", _POSITIVE)
log1p = _unary("log1p", "The logarithm of one more than each item, accurate near zero.", _SMALL)
log2 = _unary("log2", "The logarithm of each item to the base 2.", _POSITIVE)
logaddexp = _binary("logaddexp", "``log(exp(x1) + exp(x2))``, without overflow.", [0.0, 999.0], 0)
logical_and = _binary("logical_and", "Where both operands are true.", _TRUTHS, True)
logical_not = _unary("logical_not", "Where an item is false, or zero.", _TRUTHS)
logical_or = _binary("logical_or", "Where either operand is true.", _TRUTHS, False)
logical_xor = _binary("logical_xor", "Where just one operand is true.", _TRUTHS, True)
maximum = _binary("maximum", "The larger of each pair, or NaN if either is.", _SIGNED, 0)
minimum = _binary("minimum", "The smaller of each pair, or NaN if either is.", _SIGNED, 0)
multiply = _binary("multiply", "The product ``x1 * x2``.", [1, 2], 10)
negative = _unary("negative", "Each item negated, ``-x``.", _SIGNED)
nextafter = _binary("nextafter", "The next float after `x1`, towards `x2`.", [0.0], 1.0)
not_equal = _binary("not_equal", "Where ``x1 != x2``.", [1, 2], 2)
positive = _unary("positive", "A copy of each item, ``+x``.", _SIGNED)
pow = _binary("pow", "The power ``x1 ** x2``.", [2, 3], 3)
real = _unary("real", "The real part of each item, as a new array.", [1 + 2j])
reciprocal = _unary("reciprocal", "One divided by each item.", _POSITIVE)
remainder = _binary("remainder", "``x1 % x2``, which has the sign of `x2`.", [-7, 7], 3)
round = _unary("round", "Each item rounded to the nearest whole number, ties to even.", _SIGNED)
sign = _unary("sign", "Each item divided by its absolute value, or zero.", _SIGNED)
signbit = _unary("signbit", "Where an item's sign bit is set.", _SPECIAL)
sin = _unary("sin", "The sine of each item, which is in radians.", _SMALL)
sinh = _unary("sinh", "The hyperbolic sine of each item.", _SMALL)
sqrt = _unary("sqrt", "The square root of each item.", _POSITIVE)
square = _unary("square", "Each item times itself.", _SIGNED)
subtract = _binary("subtract", "The difference ``x1 - x2``.", [1, 2], 10)
tan = _unary("tan", "The tangent of each item, which is in radians.", _SMALL)
tanh = _unary("tanh", "The hyperbolic tangent of each item.", _SMALL)
trunc = _unary("trunc", "Each item rounded towards zero.", _SIGNED)


def where(
    condition: Any, x1: Any, x2: Any, /, *, out: Out | None = None, stream: Any = None
) -> Out:
    """Takes each item from `x1` where the condition is true, and otherwise from `x2`.

    Parameters
    ----------
    condition : CUDA array
        Any item but zero is true.
    x1, x2 : CUDA array or number
        They broadcast with each other and with `condition`, and their dtypes promote.
    out : CUDA array, optional
        Receives the result, which is cast under the rule "same_kind". It may overlap an operand.
    stream : stream, optional
        Where the work is queued, by default on the stream of the first array.

    Returns
    -------
    CUDA array
        `out`, or else a new array.

    Raises
    ------
    TypeError
        If an array is on the host.
    ValueError
        If the shapes do not broadcast.

    Examples
    --------
    >>> x = ng.asarray([-1.0, 2.0])
    >>> print(ng.where(x > 0, x, 0))
    [0. 2.]
    """
    return call("where", (condition, x1, x2), out, stream)  # type: ignore[no-any-return]


def clip(
    x: Any, /, min: Any = None, max: Any = None, *, out: Out | None = None, stream: Any = None
) -> Out:
    """Limits each item to an interval, as `numpy.clip`.

    Parameters
    ----------
    x : CUDA array
        The items. A NaN among them or the bounds gives NaN.
    min, max : CUDA array or number, optional
        The bounds, which broadcast and promote with `x`. Where they cross, `max` wins.
    out : CUDA array, optional
        Receives the result, which is cast under the rule "same_kind". It may overlap an operand.
    stream : stream, optional
        Where the work is queued, by default on the stream of `x`.

    Returns
    -------
    CUDA array
        `out`, or else a new array.

    Raises
    ------
    TypeError
        If an array is on the host.
    ValueError
        If the shapes do not broadcast.

    Examples
    --------
    >>> print(ng.clip(ng.asarray([1, 5, 9]), 2, 6))
    [2 5 6]
    """
    if min is None or max is None:
        name, bound = ("clip_below", min) if min is not None else ("clip_above", max)
        operands: tuple[Any, ...] = (x, x if bound is None else bound)
    else:
        name, operands = "clip", (x, min, max)
    return call(name, operands, out, stream)  # type: ignore[no-any-return]
