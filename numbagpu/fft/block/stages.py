"""One stage of a Stockham FFT, as straight-line code.

Thread ``t`` of ``T`` holds the items ``t + k T``, before and after the whole transform. A stage
joins ``radix`` transforms of length ``done`` into one, by radix-2 layers in registers. Each radix-2
butterfly takes its own whole twiddle from a table, and so costs six fused multiply-adds, or eight
in a shifted transform.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from numbagpu.jit.straight_line import (
    Complex,
    ComplexPointer,
    Int32,
    constant_table,
    fma,
    straight_line,
)

# By the length of a layer's transforms and a butterfly of their first quarter. None stands for 1.
_Twiddles = dict[tuple[int, int], Complex | None]
_Butterfly = Callable[[Complex, Complex, Any], tuple[Complex, Complex]]
_Index = TypeVar("_Index", int, Int32)


class RadixStage(NamedTuple):
    """With a ``shift``, bin ``j`` of the whole transform has the frequency ``j + shift``."""

    n: int
    per_thread: int
    done: int
    radix: int
    dtype: str
    shift: float = 0.0

    @property
    def threads(self) -> int:
        return self.n // self.per_thread

    @property
    def dfts(self) -> int:
        """How many DFTs of ``radix`` points a thread does. Number ``d`` has items ``d::dfts``."""
        return self.per_thread // self.radix

    def twiddle_keys(self) -> list[tuple[int, int]]:
        """A layer's other twiddles are these times -i."""
        sizes = (2 << level for level in range(self.radix.bit_length() - 1))
        return [(size, k) for size in sizes for k in range(max(size // 4, 1))]

    def padded(self, index: _Index) -> _Index:
        """The first stage's threads write far apart, so a gap spreads them over the banks."""
        return index + index // self.per_thread if self.done == 1 else index


def stages_of(n: int, per_thread: int, dtype: str, shift: float = 0.0) -> list[RadixStage]:
    """A smaller radix comes second, where a thread's DFTs share their twiddles."""
    whole, rest = divmod(n.bit_length() - 1, per_thread.bit_length() - 1)
    stages, done = [], 1
    for radix in (per_thread, *[1 << rest] * bool(rest), *[per_thread] * (whole - 1)):
        stages.append(RadixStage(n, per_thread, done, radix, dtype, shift))
        done *= radix
    return stages


def roots(numerators: Any, denominator: int) -> NDArray[np.complex128]:
    """exp(-2 pi i k / n), each from the nearest axis, so that its small part is accurate too."""
    quarters = np.rint(4 * np.asarray(numerators) / denominator).astype(np.int64)
    rest = np.exp(-0.5j * np.pi * (4 * np.asarray(numerators) / denominator - quarters))
    turned: NDArray[np.complex128] = rest * np.array([1, -1j, -1, 1j])[quarters % 4]
    return turned


def _plus_product(a: Complex, b: Complex, w: Complex) -> Complex:
    real = fma(-w.imag, b.imag, fma(w.real, b.real, a.real))
    return Complex(real, fma(w.imag, b.real, fma(w.real, b.imag, a.imag)))


def _butterfly(a: Complex, b: Complex, w: Complex | None) -> tuple[Complex, Complex]:
    """(a + w b, a - w b). The second is 2a less the first."""
    if w is None:
        return Complex(a.real + b.real, a.imag + b.imag), Complex(a.real - b.real, a.imag - b.imag)
    first, two = _plus_product(a, b, w), type(a.real)(2.0)
    return first, Complex(fma(two, a.real, -first.real), fma(two, a.imag, -first.imag))


def _accurate_butterfly(a: Complex, b: Complex, w: Complex) -> tuple[Complex, Complex]:
    """Two more instructions keep the first result's error out of the second. That makes up for
    what a shifted transform loses by having no twiddle of 1."""
    opposite = Complex(-w.real, -w.imag)
    return _plus_product(a, b, w), _plus_product(a, b, opposite)


def _dft(items: Sequence[Complex], twiddles: _Twiddles, butterfly: _Butterfly) -> list[Complex]:
    size = len(items)
    if size == 1:
        return list(items)
    even, odd = (_dft(items[start::2], twiddles, butterfly) for start in (0, 1))
    pairs, quarter = [], max(size // 4, 1)
    for k, (a, b) in enumerate(zip(even, odd, strict=True)):
        turned = Complex(b.imag, -b.real) if k >= quarter else b
        pairs.append(butterfly(a, turned, twiddles[size, k % quarter]))
    return [pair[half] for half in (0, 1) for pair in pairs]


def _constant_twiddles(stage: RadixStage, items: ComplexPointer) -> _Twiddles:
    def twiddle(size: int, k: int) -> Complex | None:
        return items.constant(complex(roots(k + stage.shift, size))) if k + stage.shift else None

    return {key: twiddle(*key) for key in stage.twiddle_keys()}


def _loaded_twiddles(stage: RadixStage, position: Int32) -> _Twiddles:
    """The table has 16 bytes of twiddles for each position below ``done``, and then the next 16."""
    keys, positions = stage.twiddle_keys(), np.arange(stage.done) + stage.shift
    width = min(len(keys), 16 // np.dtype(stage.dtype).itemsize)
    rows = np.array([roots(positions + k * stage.done, size * stage.done) for size, k in keys])
    values = rows.reshape(-1, width, stage.done).transpose(0, 2, 1).astype(stage.dtype)
    table = constant_table(values) + position * width
    starts = range(0, len(keys) * stage.done, width * stage.done)
    return dict(zip(keys, (w for start in starts for w in table.read(start, width)), strict=True))


def butterflies(stage: RadixStage, inverse: bool) -> Any:
    """``join(items, thread)``. The inverse is the same with real and imaginary parts exchanged."""
    butterfly: _Butterfly = _accurate_butterfly if stage.shift else _butterfly

    def oriented(item: Complex) -> Complex:
        return Complex(item.imag, item.real) if inverse else item

    @straight_line
    def join(items: ComplexPointer, thread: Int32) -> None:
        twiddles = _constant_twiddles(stage, items) if stage.done == 1 else {}
        for dft in range(stage.dfts):
            if not twiddles or stage.done > stage.threads:
                twiddles = _loaded_twiddles(stage, (thread + dft * stage.threads) & stage.done - 1)
            own = range(dft, stage.per_thread, stage.dfts)
            results = _dft([oriented(items[k]) for k in own], twiddles, butterfly)
            for k, result in zip(own, results, strict=True):
                items[k] = oriented(result)

    return join


def exchange(stage: RadixStage) -> tuple[Any, Any]:
    """``scatter(items, shared, thread)`` writes the stage's results where they belong in order, and
    ``gather``, with the same arguments, reads the thread's items for the next stage."""

    @straight_line
    def scatter(items: ComplexPointer, shared: ComplexPointer, thread: Int32) -> None:
        position = thread & stage.done - 1
        first = shared + stage.padded((thread - position) * stage.radix + position)
        for k in range(stage.per_thread):
            q, dft = divmod(k, stage.dfts)
            offset = stage.padded(dft * stage.threads * stage.radix + q * stage.done)
            first.write(offset, [items[k]])

    @straight_line
    def gather(items: ComplexPointer, shared: ComplexPointer, thread: Int32) -> None:
        first = shared + stage.padded(thread)
        for k in range(stage.per_thread):
            (items[k],) = first.read(stage.padded(k * stage.threads), 1)

    return scatter, gather
