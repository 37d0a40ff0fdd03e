"""The arithmetic of one stage: DFTs in a thread's registers, with the twiddles that precede them.

A DFT is split by decimation in time, with any odd factors innermost. Each layer takes its own whole
twiddle from a table, so a radix-2 butterfly costs six fused multiply-adds, or eight in a shifted
transform.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numbagpu.core.fast_lengths import prime_factors
from numbagpu.fft.block.stockham.exchanges import Index, Stage
from numbagpu.jit.symbolic import Complex, constant, constant_table, fma

# A layer's length, a bin of its parts, and which part.
_Key = tuple[int, int, int]
_Twiddles = dict[_Key, Complex | None]  # None stands for 1.


def roots(numerators: Any, denominator: int) -> NDArray[np.complex128]:
    """exp(-2 pi i k / n), each from the nearest axis, so that its small part is accurate too."""
    quarters = np.rint(4 * np.asarray(numerators) / denominator).astype(np.int64)
    rest = np.exp(
        -0.5j * np.pi * ((4 * np.asarray(numerators) - quarters * denominator) / denominator)
    )
    turned: NDArray[np.complex128] = rest * np.array([1, -1j, -1, 1j])[quarters % 4]
    return turned


def plus_product(a: Complex, b: Complex, w: Complex) -> Complex:
    real = fma(-w.imag, b.imag, fma(w.real, b.real, a.real))
    return Complex(real, fma(w.imag, b.real, fma(w.real, b.imag, a.imag)))


def _butterfly(a: Complex, b: Complex, w: Complex | None, accurate: bool) -> list[Complex]:
    """(a + w b, a - w b). The second is 2a less the first, unless it is to be ``accurate``.

    Two more instructions then keep the first result's error out of it. That makes up for what a
    shifted transform loses by having no twiddle of 1.
    """
    if w is None:
        return [a + b, a - b]
    first = plus_product(a, b, w)
    if accurate:
        return [first, plus_product(a, b, -w)]
    return [first, Complex(fma(a.real, 2, -first.real), fma(a.imag, 2, -first.imag))]


def _weighted(total: Complex | None, item: Complex, weight: float) -> Complex:
    if total is None:
        return item.scaled(weight)
    return Complex(fma(item.real, weight, total.real), fma(item.imag, weight, total.imag))


def _odd_dft(items: Sequence[Complex], twiddles: Sequence[Complex | None]) -> list[Complex]:
    """Items ``j`` and ``p - j`` share their cosines, and have opposite sines."""
    p, results = len(items), list(items)
    pairs = [
        _butterfly(items[j] * w if (w := twiddles[j]) else items[j], items[-j], twiddles[-j], False)
        for j in range(1, p // 2 + 1)
    ]
    results[0] = sum((total for total, _ in pairs), items[0])
    for k in range(1, p // 2 + 1):
        even, odd = items[0], None
        for j, (total, difference) in enumerate(pairs, 1):
            root = complex(roots(j * k, p))
            even, odd = _weighted(even, total, root.real), _weighted(odd, difference, root.imag)
        assert odd is not None
        turned = Complex(-odd.imag, odd.real)
        results[k], results[-k] = even + turned, even - turned
    return results


def _distinct_bins(size: int) -> int:
    """In a layer whose length is a multiple of 4, the later twiddles are these times -i."""
    return size // 4 if size % 4 == 0 else size // prime_factors(size)[0]


def dft(items: Sequence[Complex], twiddles: _Twiddles, accurate: bool) -> list[Complex]:
    if (size := len(items)) == 1:
        return list(items)
    p, distinct = prime_factors(size)[0], _distinct_bins(size)
    layer = []
    for k, parts in enumerate(
        zip(*(dft(items[q::p], twiddles, accurate) for q in range(p)), strict=True)
    ):
        if p > 2:
            layer.append(_odd_dft(parts, [None, *(twiddles[size, k, q] for q in range(1, p))]))
            continue
        a, b = parts
        turned = Complex(b.imag, -b.real) if k >= distinct else b
        layer.append(_butterfly(a, turned, twiddles[size, k % distinct, 1], accurate))
    return [results[q] for q in range(p) for results in layer]


@functools.cache
def _keys(radix: int) -> list[_Key]:
    factors = prime_factors(radix)
    layers = [(math.prod(factors[k:]), factors[k]) for k in reversed(range(len(factors)))]
    return [(n, k, q) for n, p in layers for k in range(_distinct_bins(n)) for q in range(1, p)]


def twiddles_of(stage: Stage, position: Index, dtype: str, shift: float) -> _Twiddles:
    """For a butterfly at a position below ``done``. Bin ``j`` has the frequency ``j + shift``.

    The table has 16 bytes of twiddles for each position, and then the next 16.
    """
    keys = _keys(stage.radix)
    if stage.done == 1 or not keys:
        return {
            (n, k, q): constant(roots(q * (k + shift), n), dtype) if k + shift else None
            for n, k, q in keys
        }
    width, positions = min(len(keys), 16 // np.dtype(dtype).itemsize), np.arange(stage.done) + shift
    rows = [roots(q * (positions + k * stage.done), n * stage.done) for n, k, q in keys]
    rows += rows[: -len(rows) % width]
    values = np.reshape(rows, (-1, width, stage.done)).transpose(0, 2, 1).astype(dtype)
    table = position.scaled(width).added_to(constant_table(values))
    starts = range(0, len(keys) * stage.done, width * stage.done)
    return dict(zip(keys, (w for at in starts for w in (table + at).load(width)), strict=False))


def swapped(items: Sequence[Complex], is_wanted: bool = True) -> list[Complex]:
    """An inverse transform is a forward one with the parts exchanged before and after."""
    return [Complex(item.imag, item.real) if is_wanted else item for item in items]


def chirp(n: int) -> NDArray[np.complex128]:
    """exp(-pi i m^2 / n), from exact residues."""
    return roots(np.arange(n, dtype=np.int64) ** 2 % (2 * n), 2 * n)


def chirp_response(factors: NDArray[Any], inputs: int, outputs: int, length: int) -> NDArray[Any]:
    """The spectrum, over ``length``, of the conjugate chirp at every distance of an output from an
    input. Filtering by it between two products with the chirp is a DFT."""
    taps = np.zeros(length, np.complex128)
    taps[:outputs], taps[length - inputs + 1 :] = factors[:outputs], factors[inputs - 1 : 0 : -1]
    return np.fft.fft(taps.conj())
