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

from numbagpu.core.layout import View
from numbagpu.fft.block import planner as block
from numbagpu.fft.dct.reordering import (
    Angle,
    RealRows,
    Subsequence,
    Subsequences,
    pack,
    rearrange,
    unpack,
)
from numbagpu.fft.planner import add_transform
from numbagpu.fft.row_grid import interleaved_rows
from numbagpu.fft.rules import complex_dtype
from numbagpu.runtime.dispatch.programs import Builder

# From this many interleaved rows a warp's accesses fill whole sectors without moving along them.
_MANY_ROWS = 8
_EVEN_AND_ODD = Subsequence(0, 2), Subsequence(1, 2)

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
    scaling: Scaling,
) -> None:
    """Adds SciPy's unnormalised forward ``kind``, "dct" or "dst", with ``scaling`` applied.

    The views are aligned, not empty, both float32 or both float64, and of one shape but for
    ``axis``, which is not negative. There ``target`` has ``n`` items, and ``source`` has up to
    ``n`` and is padded with zeros. They are the same items or share none. ``source`` may be
    broadcast, and is only read.
    """
    if _add_block_fft(builder, f"{kind}{type}", source, target, axis, scaling):
        return
    n = target.shape[axis]
    x = RealRows(source, axis, n, 1.0, scaling.first_input, scaling.last_input)
    y = RealRows(target, axis, n, scaling.factor, scaling.first_output, scaling.last_output)
    if type == 1:
        (_add_dct1 if kind == "dct" else _add_dst1)(builder, x, y)
        return
    if kind == "dst" and type == 2:
        x, y = x._replace(alternating=True), y._replace(backwards=True)
    elif kind == "dst":
        x, y = x._replace(backwards=True), y._replace(alternating=True)
    add_dct4 = _add_odd_dct4 if n % 2 else _add_even_dct4
    {2: _add_dct2, 3: _add_dct3, 4: add_dct4}[type](builder, x, y)


def _add_block_fft(
    builder: Builder, name: str, source: View, target: View, axis: int, scaling: Scaling
) -> bool:
    """The block FFTs take one further factor: that of the constant term."""
    end = _CONSTANT_TERMS.get(name)
    if end is None or scaling._replace(**{end: 1.0}) != Scaling(scaling.factor):
        return False
    factors = complex(scaling.factor, getattr(scaling, end))
    return block.add_cosine(builder, name, source, target, axis, factors)


def _add_dct1(builder: Builder, x: RealRows, y: RealRows) -> None:
    period = 2 * (x.n - 1)
    reads, writes = (
        (Subsequence(0, 1), Subsequence(0, 1)),
        (Subsequence(0, 1), Subsequence(period, -1)),
    )
    _add_copy(builder, _add_spectrum(builder, x, reads, period, writes, x.n).real(), y)


def _add_dst1(builder: Builder, x: RealRows, y: RealRows) -> None:
    period = 2 * (x.n + 1)
    reads, writes = (
        (Subsequence(-1, 1, -1), Subsequence(-1, 1)),
        (Subsequence(0, 1), Subsequence(period, -1)),
    )
    spectrum = _add_spectrum(builder, x, reads, period, writes, x.n + 2)
    _add_copy(builder, spectrum.imag().narrow(x.axis, 1, x.n + 1), y)


def _add_dct2(builder: Builder, x: RealRows, y: RealRows) -> None:
    n = x.n
    spectrum = _add_spectrum(builder, x, _EVEN_AND_ODD, n, _from_both_ends(n), (n + 1) // 2)
    writes = Subsequence(0, 1, 2), Subsequence(n, -1, -2)
    builder.steps.append(unpack(spectrum, Angle(0, -1, 2 * n), y, writes))


def _add_dct3(builder: Builder, x: RealRows, y: RealRows) -> None:
    n, axis = x.n, x.axis
    spectrum = _workspace(builder, x, n // 2 + 1, is_complex=True)
    builder.steps.append(
        pack(x, (Subsequence(0, 1), Subsequence(n, -1, -1)), Angle(0, 1, 2 * n), spectrum)
    )
    signal = add_transform(builder, "irfft", spectrum, (n,), (axis,), may_overwrite=True)
    builder.steps.append(
        rearrange(RealRows(signal, axis, n), _from_both_ends(n), y, _EVEN_AND_ODD, (n + 1) // 2)
    )


def _add_even_dct4(builder: Builder, x: RealRows, y: RealRows) -> None:
    n = x.n
    signal = _workspace(builder, x, n // 2, is_complex=True)
    builder.steps.append(
        pack(x, (Subsequence(0, 2), Subsequence(n - 1, -2)), Angle(-1, -4, 4 * n), signal)
    )
    spectrum = add_transform(builder, "fft", signal, None, (x.axis,), may_overwrite=True)
    writes = Subsequence(0, 2, 2), Subsequence(n - 1, -2, -2)
    builder.steps.append(unpack(spectrum, Angle(0, -1, n), y, writes))


def _add_odd_dct4(builder: Builder, x: RealRows, y: RealRows) -> None:
    """As 8 and n are coprime, a root of order 8n splits into one of order n and a pattern of signs.

    What remains is type 2 with those signs, turned by a further eighth and written from the middle.
    """
    n, middle = x.n, x.n // 2
    reads = Subsequence(0, 2, 1, -1), Subsequence(1, 2, -1, -1)
    spectrum = _add_spectrum(builder, x, reads, n, _from_both_ends(n), middle + 1)
    writes = Subsequence(middle, 1, 2), Subsequence(middle, -1, -2)
    builder.steps.append(unpack(spectrum, Angle(-n, -2, 4 * n), y, writes))


def _from_both_ends(n: int) -> Subsequences:
    return Subsequence(0, 1), Subsequence(n - 1, -1)


def _add_spectrum(
    builder: Builder,
    x: RealRows,
    reads: Subsequences,
    length: int,
    writes: Subsequences,
    positions: int,
) -> View:
    """The half spectrum of a real signal that is put together from ``x``."""
    signal = _workspace(builder, x, length, is_complex=False)
    builder.steps.append(rearrange(x, reads, RealRows(signal, x.axis, length), writes, positions))
    return add_transform(builder, "rfft", signal, None, (x.axis,), may_overwrite=True)


def _add_copy(builder: Builder, source: View, y: RealRows) -> None:
    half = (y.n + 1) // 2
    halves = Subsequence(0, 1), Subsequence(half, 1)
    builder.steps.append(rearrange(RealRows(source, y.axis, y.n), halves, y, halves, half))


def _workspace(builder: Builder, x: RealRows, length: int, is_complex: bool) -> View:
    """With the axis first or last, the others merge into the one batch that cuFFT can take."""
    view, axis = x.view, x.axis
    others = [other for other in view.order() if other != axis]
    order = [axis, *others] if interleaved_rows(view, axis) >= _MANY_ROWS else [*others, axis]
    dtype = complex_dtype(view.dtype) if is_complex else view.dtype
    return builder.temporary(view.narrow(axis, 0, length).shape, dtype, order)
