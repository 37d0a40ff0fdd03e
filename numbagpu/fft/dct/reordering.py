"""Reorders and scales the data before and after the FFT that computes a cosine or sine transform.

One kernel does every such pass. At each position ``k`` along a row it reads a pair of reals, scales
and perhaps rotates it, and writes it. In a complex row the pair is item ``k``. In a real row it is
item ``k`` of two evenly spaced subsequences, such as the even and the odd samples.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from numbagpu.core.layout import Ints, View, real_dtype
from numbagpu.fft.row_grid import PER_THREAD, THREADS, find_row, grid_over, interleaved_rows
from numbagpu.fft.rules import complex_dtype
from numbagpu.jit.intrinsics.access import from_words
from numbagpu.jit.intrinsics.conversions import complex_product, storage
from numbagpu.jit.intrinsics.instructions import half_turns
from numbagpu.jit.intrinsics.items import load_item, store_item
from numbagpu.jit.language import cuda, device_function
from numbagpu.runtime.dispatch.launcher import Kernel, Launch


class Subsequence(NamedTuple):
    """Its item ``k`` is a row's item ``start + k * step``, times ``gain * ratio ** k``."""

    start: int
    step: int
    gain: float = 1.0
    ratio: int = 1  # 1 or -1.


Subsequences = tuple[Subsequence, Subsequence]


class Angle(NamedTuple):
    """Position ``k`` turns by ``pi * (start + k * step) / denominator``.

    The numerator is an exact integer of at most half the denominator, so a twiddle is as accurate
    in a long transform as in a short one.
    """

    start: int
    step: int
    denominator: int


class RealRows(NamedTuple):
    """``n`` real items along ``axis``, of which those beyond the view's end are zeros.

    ``first`` and ``last`` multiply the items at the ends. Then a row may be taken ``backwards``, or
    with ``alternating`` signs.
    """

    view: View
    axis: int
    n: int
    factor: float = 1.0
    first: float = 1.0
    last: float = 1.0
    backwards: bool = False
    alternating: bool = False

    def resolve(self, part: Subsequence) -> Subsequence:
        """The same items in the view's own indices, with all the gains but those of the ends."""
        start, step, gain, ratio = part
        if self.alternating:
            gain, ratio = gain * (-1) ** (start % 2), ratio * (-1) ** (step % 2)
        if self.backwards:
            start, step = self.n - 1 - start, -step
        return Subsequence(start, step, gain * self.factor, ratio)

    def gain(self, part: Subsequence, k: int, with_ends: bool) -> float:
        start, step, gain, ratio = self.resolve(part)
        ends = ((0, self.first), (self.n - 1, self.last)) if with_ends else ()
        for index, extra in ends:
            gain *= extra if start + k * step == index else 1.0
        return gain * ratio if k % 2 else gain

    def words(
        self, part: Subsequence, positions: int, *others: tuple[RealRows, Subsequence]
    ) -> Ints:
        """The subsequence for the kernel, with the gains of ``others`` multiplied in.

        The eight words are the offset at position 0 and the step, in bytes; the half-open range of
        positions that have an item; and the gains at even positions, at odd ones, and at the first
        and last of that range.
        """
        start, step, _, _ = self.resolve(part)
        stride, extent = self.view.strides[self.axis], self.view.shape[self.axis]
        nearest, furthest = (0, extent - 1) if step > 0 else (extent - 1, 0)
        low = max(0, -((start - nearest) // step))
        high = min(positions, (furthest - start) // step + 1)
        gains = np.ones(4)
        for rows, each in ((self, part), *others):
            gains[:2] *= [rows.gain(each, k, False) for k in (0, 1)]
            gains[2:] *= [rows.gain(each, k, True) for k in (low, high - 1)]
        bits = gains.astype(self.view.dtype).view(f"u{self.view.dtype.itemsize}")
        return (start * stride, step * stride, low, high, *map(int, bits))


def rearrange(
    source: RealRows, reads: Subsequences, target: RealRows, writes: Subsequences, positions: int
) -> Launch:
    """An item of ``target`` with a factor of its own must come from an end of what is read."""
    pairs = zip(reads, writes, strict=True)
    read = tuple(source.words(part, positions, (target, written)) for part, written in pairs)
    write = tuple(target.words(part, positions) for part in writes)
    return _launch(source.view, target.view, source.axis, positions, (read, write, 0))


def pack(source: RealRows, reads: Subsequences, angle: Angle, target: View) -> Launch:
    """From real rows to rotated complex ones."""
    axis, positions = source.axis, target.shape[source.axis]
    read = tuple(source.words(part, positions) for part in reads)
    return _launch(source.view, target, axis, positions, (read, target.strides[axis], angle))


def unpack(source: View, angle: Angle, target: RealRows, writes: Subsequences) -> Launch:
    """From complex rows, rotated, to real ones."""
    axis, positions = target.axis, source.shape[target.axis]
    write = tuple(target.words(part, positions) for part in writes)
    return _launch(source, target.view, axis, positions, (source.strides[axis], write, angle))


def _launch(source: View, target: View, axis: int, positions: int, form: tuple[Any, ...]) -> Launch:
    interleaved = max(interleaved_rows(view, axis) for view in (source, target))
    blocks, grid, loops = grid_over(source, target, axis, positions, interleaved)
    kernel = Kernel(reorder, (source.dtype.name, target.dtype.name, len(loops)), THREADS)
    return Launch(kernel, blocks, (source, target), (*form, grid, loops))


@device_function
def _has_item(words: Any, k: int) -> Any:
    return (words[2] <= k) & (k < words[3])


@device_function
def _gain_word(words: Any, k: int) -> Any:
    usual = words[5] if k & 1 else words[4]
    return words[6] if k == words[2] else words[7] if k == words[3] - 1 else usual


@functools.cache
def _pair_access(dtype: str) -> tuple[Any, Any]:
    """``read(row, form, k)`` and ``write(row, form, k, pair)``.

    A complex row's form is its stride, and a real row's is the words of two subsequences.
    """
    item = storage(dtype)

    def read_complex(row: int, stride: int, k: int) -> Any:
        return load_item(item, row + k * stride)

    def write_complex(row: int, stride: int, k: int, pair: complex) -> None:
        store_item(item, row + k * stride, pair)

    @device_function
    def read(row: int, words: Any, k: int) -> Any:
        return load_item(item, row + words[0] + k * words[1]) if _has_item(words, k) else item(0)

    @device_function
    def write(row: int, words: Any, k: int, value: float) -> None:
        if _has_item(words, k):
            store_item(item, row + words[0] + k * words[1], value)

    def read_reals(row: int, parts: Any, k: int) -> complex:
        return complex(read(row, parts[0], k), read(row, parts[1], k))

    def write_reals(row: int, parts: Any, k: int, pair: complex) -> None:
        """Where the subsequences meet, the first one's item stays."""
        write(row, parts[1], k, pair.imag)
        write(row, parts[0], k, pair.real)

    if dtype.startswith("complex"):
        return device_function(read_complex), device_function(write_complex)
    return device_function(read_reals), device_function(write_reals)


def _converter(source: str, target: str) -> Any:
    """``convert(pair, reads, writes, angle, k)``. Between real rows, ``reads`` has the gains."""
    real = storage(real_dtype(np.dtype(source)).name)

    @device_function
    def scaled(pair: complex, parts: Any, k: int) -> complex:
        first, second = _gain_word(parts[0], k), _gain_word(parts[1], k)
        return complex(
            pair.real * from_words(real, first, 0), pair.imag * from_words(real, second, 0)
        )

    @device_function
    def rotated(pair: complex, angle: Any, k: int) -> Any:
        return complex_product(pair, half_turns(real(angle[0] + k * angle[1]) / real(angle[2])))

    if source == target:
        return device_function(lambda z, reads, writes, angle, k: scaled(z, reads, k))
    if target.startswith("complex"):
        return device_function(lambda z, reads, _, angle, k: rotated(scaled(z, reads, k), angle, k))
    return device_function(lambda z, _, writes, angle, k: scaled(rotated(z, angle, k), writes, k))


def reorder(source_dtype: str, target_dtype: str, table_length: int) -> Callable[..., None]:
    (read, _), (_, write) = _pair_access(source_dtype), _pair_access(target_dtype)
    item = storage(complex_dtype(np.dtype(source_dtype)).name)
    convert = _converter(source_dtype, target_dtype)
    reads_reals, all_real = source_dtype.startswith("float"), source_dtype == target_dtype

    def cosine_reorder(
        source: int, target: int, reads: Any, writes: Any, angle: Any, grid: Any, loops: Any
    ) -> None:
        pairs = cuda.local.array(PER_THREAD, item)
        from_row, to_row, first, stop, spacing = find_row(grid, loops)
        # Real rows have their bounds in their words. So ``stop`` is tested once for a
        # real source, and at each position for a complex row.
        if first >= stop and reads_reals:
            return
        for j in range(PER_THREAD):  # All the loads are in flight before the first is needed.
            if first + j * spacing < stop or reads_reals:
                pairs[j] = read(source + from_row, reads, first + j * spacing)
        for j in range(PER_THREAD):
            k = first + j * spacing
            if k < stop or all_real:
                write(target + to_row, writes, k, convert(pairs[j], reads, writes, angle, k))

    return cosine_reorder
