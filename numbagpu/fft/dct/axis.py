"""One cosine or sine transform along one axis: a kernel, an FFT, and another kernel.

| Type | The FFT within                                                        |
|------|-----------------------------------------------------------------------|
| 1    | real, of one period: 2(n - 1) items for cosines, 2(n + 1) for sines   |
| 2, 3 | real, of n items: the even ones, then the odd ones backwards (Makhoul)|
| 4    | complex, of n / 2 items; for odd n real, of n items                   |

Type 1 could use an FFT of half that length, but only with an error that grows with n. Sine
transforms of the other types are cosine transforms with one side reversed and the other's signs
alternating.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from numbagpu.core.layout import View
from numbagpu.fft.block import planner as fused
from numbagpu.fft.dct.strands import Angle, Line, Strand, Strands, pack, rearrange, unpack
from numbagpu.fft.lines import interleaved_lines
from numbagpu.fft.planner import add_transform
from numbagpu.runtime.dispatch.programs import Builder

# From this many interleaved lines a warp's accesses fill whole sectors without moving along them.
_MANY_LINES = 8
_EVEN_AND_ODD = Strand(0, 2), Strand(1, 2)

_CONSTANT_TERMS = {
    "dct2": "first_output",
    "dst2": "last_output",
    "dct3": "first_input",
    "dst3": "last_input",
}


class Scaling(NamedTuple):
    """``factor`` multiplies everything, and the others the items 0 and ``n - 1`` besides."""

    factor: float = 1.0
    first_input: float = 1.0
    last_input: float = 1.0
    first_output: float = 1.0
    last_output: float = 1.0


def add_axis(
    builder: Builder,
    kind: str,
    type: int,
    source: View,
    target: View,
    axis: int,
    n: int,
    scaling: Scaling,
) -> None:
    """Adds SciPy's unnormalised forward ``kind``, "dct" or "dst", with ``scaling`` applied.

    The views are aligned, not empty, both float32 or both float64, and of one shape but for
    ``axis``, which is not negative. There ``target`` has ``n`` items, and ``source`` has up to
    ``n`` and is padded with zeros. They are the same items or share none. ``source`` may be
    broadcast, and is only read.
    """
    if _add_fused(builder, f"{kind}{type}", source, target, axis, n, scaling):
        return
    x = Line(source, axis, n, 1.0, scaling.first_input, scaling.last_input)
    y = Line(target, axis, n, scaling.factor, scaling.first_output, scaling.last_output)
    if type == 1:
        (_add_dct1 if kind == "dct" else _add_dst1)(builder, x, y)
        return
    if kind == "dst" and type == 2:
        x, y = x._replace(alternating=True), y._replace(backwards=True)
    elif kind == "dst":
        x, y = x._replace(backwards=True), y._replace(alternating=True)
    add_dct4 = _add_odd_dct4 if n % 2 else _add_even_dct4
    {2: _add_dct2, 3: _add_dct3, 4: add_dct4}[type](builder, x, y)


def _add_fused(
    builder: Builder, name: str, source: View, target: View, axis: int, n: int, scaling: Scaling
) -> bool:
    """The block FFTs take one further factor: that of the constant term."""
    end = _CONSTANT_TERMS.get(name)
    if end is None or scaling._replace(**{end: 1.0}) != Scaling(scaling.factor):
        return False
    factors = complex(scaling.factor, getattr(scaling, end))
    return fused.add_cosine(builder, name, source, target, axis, n, source.dtype, factors)


def _add_dct1(builder: Builder, x: Line, y: Line) -> None:
    period = 2 * (x.n - 1)
    reads, writes = (Strand(0, 1), Strand(0, 1)), (Strand(0, 1), Strand(period, -1))
    _add_copy(builder, _add_spectrum(builder, x, reads, period, writes, x.n).real(), y)


def _add_dst1(builder: Builder, x: Line, y: Line) -> None:
    period = 2 * (x.n + 1)
    reads, writes = (Strand(-1, 1, -1), Strand(-1, 1)), (Strand(0, 1), Strand(period, -1))
    spectrum = _add_spectrum(builder, x, reads, period, writes, x.n + 2)
    _add_copy(builder, spectrum.imag().narrow(x.axis, 1, x.n + 1), y)


def _add_dct2(builder: Builder, x: Line, y: Line) -> None:
    n = x.n
    spectrum = _add_spectrum(builder, x, _EVEN_AND_ODD, n, _from_both_ends(n), (n + 1) // 2)
    writes = Strand(0, 1, 2), Strand(n, -1, -2)
    builder.steps.append(unpack(spectrum, Angle(0, -1, 2 * n), y, writes))


def _add_dct3(builder: Builder, x: Line, y: Line) -> None:
    n, axis = x.n, x.axis
    spectrum = _workspace(builder, x, n // 2 + 1, is_complex=True)
    builder.steps.append(pack(x, (Strand(0, 1), Strand(n, -1, -1)), Angle(0, 1, 2 * n), spectrum))
    signal = add_transform(builder, "irfft", spectrum, (n,), (axis,), may_overwrite=True)
    builder.steps.append(
        rearrange(Line(signal, axis, n), _from_both_ends(n), y, _EVEN_AND_ODD, (n + 1) // 2)
    )


def _add_even_dct4(builder: Builder, x: Line, y: Line) -> None:
    n = x.n
    signal = _workspace(builder, x, n // 2, is_complex=True)
    builder.steps.append(pack(x, (Strand(0, 2), Strand(n - 1, -2)), Angle(-1, -4, 4 * n), signal))
    spectrum = add_transform(builder, "fft", signal, None, (x.axis,), may_overwrite=True)
    writes = Strand(0, 2, 2), Strand(n - 1, -2, -2)
    builder.steps.append(unpack(spectrum, Angle(0, -1, n), y, writes))


def _add_odd_dct4(builder: Builder, x: Line, y: Line) -> None:
    """As 8 and n are coprime, a root of order 8n splits into one of order n and a pattern of signs.

    What remains is type 2 with those signs, turned by a further eighth and written from the middle.
    """
    n, middle = x.n, x.n // 2
    reads = Strand(0, 2, 1, -1), Strand(1, 2, -1, -1)
    spectrum = _add_spectrum(builder, x, reads, n, _from_both_ends(n), middle + 1)
    writes = Strand(middle, 1, 2), Strand(middle, -1, -2)
    builder.steps.append(unpack(spectrum, Angle(-n, -2, 4 * n), y, writes))


def _from_both_ends(n: int) -> Strands:
    return Strand(0, 1), Strand(n - 1, -1)


def _add_spectrum(
    builder: Builder, x: Line, reads: Strands, length: int, writes: Strands, positions: int
) -> View:
    """The half spectrum of a real signal that is put together from ``x``."""
    signal = _workspace(builder, x, length, is_complex=False)
    builder.steps.append(rearrange(x, reads, Line(signal, x.axis, length), writes, positions))
    return add_transform(builder, "rfft", signal, None, (x.axis,), may_overwrite=True)


def _add_copy(builder: Builder, source: View, y: Line) -> None:
    half = (y.n + 1) // 2
    halves = Strand(0, 1), Strand(half, 1)
    builder.steps.append(rearrange(Line(source, y.axis, y.n), halves, y, halves, half))


def _workspace(builder: Builder, x: Line, length: int, is_complex: bool) -> View:
    """With the axis first or last, the others merge into the one batch that cuFFT can take."""
    view, axis = x.view, x.axis
    others = [other for other in view.order() if other != axis]
    order = [axis, *others] if interleaved_lines(view, axis) >= _MANY_LINES else [*others, axis]
    dtype = np.result_type(view.dtype, 1j) if is_complex else view.dtype
    return builder.temporary(view.narrow(axis, 0, length).shape, dtype, order)
