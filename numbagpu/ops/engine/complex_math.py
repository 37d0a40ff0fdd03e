"""The elementwise functions of complex numbers, with NumPy's values at infinities and cuts."""

from __future__ import annotations

from collections.abc import Callable

from numbagpu.jit.symbolic import Complex, Item, Value, libdevice, select


def _abs(z: Complex) -> Item:
    return libdevice("hypot", z.real, z.imag)


def _divide(a: Complex, b: Complex) -> Complex:
    """By Smith's method, which squares nothing."""
    is_wide = abs(b.real) >= abs(b.imag)
    major, minor = select(is_wide, b.real, b.imag), select(is_wide, b.imag, b.real)
    ratio = select((major == 0) & (minor == 0), 0, minor / major)
    scale = 1 / select(major == 0, abs(minor), major + minor * ratio)
    wide = Complex(a.real + a.imag * ratio, a.imag - a.real * ratio)
    tall = Complex(a.real * ratio + a.imag, a.imag * ratio - a.real)
    top = select(is_wide, select(major == 0, a, wide), tall)
    return Complex(top.real * scale, top.imag * scale)


def _exp(z: Complex) -> Complex:
    size = libdevice("exp", z.real)
    sine = select(z.imag == 0, z.imag, size * libdevice("sin", z.imag))
    return Complex(size * libdevice("cos", z.imag), sine)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "abs": _abs,
    "angle": lambda z: libdevice("atan2", z.imag, z.real),
    "conj": lambda z: Complex(z.real, -z.imag),
    "divide": _divide,
    "exp": _exp,
    "imag": lambda z: z.imag,
    # It scales and conjugates without mixing the parts, so that an infinity makes no NaN.
    "multiply_parts": lambda a, b: Complex(a.real * b.real, a.imag * b.imag),
    "real": lambda z: z.real,
    "round": lambda z: Complex(libdevice("rint", z.real), libdevice("rint", z.imag)),
}
