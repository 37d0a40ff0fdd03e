"""The three kernels that go before and after the FFT within a cosine or sine transform.

Each position along a line stands for two real items, on two *strands*. A strand is eight words: the
offset at position 0 and the step, in bytes; the half-open range of positions that have an item;
and the gains at even positions, at odd ones, and at the first and last of that range.

An *angle* is ``(start, step, denominator)``, in half turns. Its numerator is an exact integer of at
most half the denominator, so a twiddle is as accurate in a long transform as in a short one.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from numbagpu.fft.lines import PER_THREAD, find_line
from numbagpu.jit.intrinsics.access import from_words, loader, storer
from numbagpu.jit.intrinsics.conversions import complex_product, storage
from numbagpu.jit.intrinsics.phases import half_turns
from numbagpu.jit.language import cuda, device_function, types

_load, _store = loader(1), storer(1)
_COMPLEX = {"float32": types.complex64, "float64": types.complex128}


@device_function
def _has_item(strand: Any, k: int) -> Any:
    return (strand[2] <= k) & (k < strand[3])


@device_function
def _gain_word(strand: Any, k: int) -> Any:
    usual = strand[5] if k & 1 else strand[4]
    return strand[6] if k == strand[2] else strand[7] if k == strand[3] - 1 else usual


@functools.cache
def _strand_reader(dtype: str) -> Any:
    real = storage(dtype)

    @device_function
    def read_strand(line: int, strand: Any, k: int) -> Any:
        item = cuda.local.array(1, real)
        if not _has_item(strand, k):
            return real(0)
        _load(item, 0, line + strand[0] + k * strand[1])
        return item[0]

    return read_strand


@functools.cache
def _strand_writer(dtype: str) -> Any:
    real = storage(dtype)

    @device_function
    def write_strand(line: int, strand: Any, k: int, value: float) -> None:
        item = cuda.local.array(1, real)
        item[0] = value
        if _has_item(strand, k):
            _store(line + strand[0] + k * strand[1], item, 0)

    return write_strand


@functools.cache
def _pair_functions(dtype: str) -> tuple[Any, Any, Any, Any]:
    """A pair travels as a complex number."""
    real, read, write = storage(dtype), _strand_reader(dtype), _strand_writer(dtype)

    @device_function
    def read_pair(line: int, strands: Any, k: int) -> complex:
        return complex(read(line, strands[0], k), read(line, strands[1], k))

    @device_function
    def write_pair(line: int, strands: Any, k: int, pair: complex) -> None:
        """Where the strands meet, the first one's item stays."""
        write(line, strands[1], k, pair.imag)
        write(line, strands[0], k, pair.real)

    @device_function
    def weighted(pair: complex, strands: Any, k: int) -> complex:
        first, second = _gain_word(strands[0], k), _gain_word(strands[1], k)
        return complex(
            pair.real * from_words(real, first, 0), pair.imag * from_words(real, second, 0)
        )

    @device_function
    def rotated(pair: complex, angle: Any, k: int) -> Any:
        return complex_product(pair, half_turns(real(angle[0] + k * angle[1]) / real(angle[2])))

    return read_pair, write_pair, weighted, rotated


# Each kernel has all its loads in flight before it needs the first.


def rearrange(dtype: str, table_length: int) -> Callable[..., None]:
    """From strands to strands, with the source's gains."""
    item, (read_pair, write_pair, weighted, _) = _COMPLEX[dtype], _pair_functions(dtype)

    def cosine_rearrange(
        source: int, target: int, reads: Any, writes: Any, grid: Any, loops: Any
    ) -> None:
        pairs = cuda.local.array(PER_THREAD, item)
        from_line, to_line, first, stop, spacing = find_line(grid, loops)
        if first >= stop:
            return
        for j in range(PER_THREAD):
            pairs[j] = read_pair(source + from_line, reads, first + j * spacing)
        for j in range(PER_THREAD):
            k = first + j * spacing
            write_pair(target + to_line, writes, k, weighted(pairs[j], reads, k))

    return cosine_rearrange


def pack(dtype: str, table_length: int) -> Callable[..., None]:
    """From strands to rotated complex items."""
    item, (read_pair, _, weighted, rotated) = _COMPLEX[dtype], _pair_functions(dtype)

    def cosine_pack(
        source: int, target: int, reads: Any, stride: int, angle: Any, grid: Any, loops: Any
    ) -> None:
        pairs = cuda.local.array(PER_THREAD, item)
        from_line, to_line, first, stop, spacing = find_line(grid, loops)
        if first >= stop:
            return
        for j in range(PER_THREAD):
            pairs[j] = read_pair(source + from_line, reads, first + j * spacing)
        for j in range(PER_THREAD):
            k = first + j * spacing
            if k < stop:
                pairs[j] = rotated(weighted(pairs[j], reads, k), angle, k)
                _store(target + to_line + k * stride, pairs, j)

    return cosine_pack


def unpack(dtype: str, table_length: int) -> Callable[..., None]:
    """From complex items, rotated, to strands."""
    item, (_, write_pair, weighted, rotated) = _COMPLEX[dtype], _pair_functions(dtype)

    def cosine_unpack(
        source: int, target: int, stride: int, writes: Any, angle: Any, grid: Any, loops: Any
    ) -> None:
        pairs = cuda.local.array(PER_THREAD, item)
        from_line, to_line, first, stop, spacing = find_line(grid, loops)
        for j in range(PER_THREAD):
            if first + j * spacing < stop:
                _load(pairs, j, source + from_line + (first + j * spacing) * stride)
        for j in range(PER_THREAD):
            k = first + j * spacing
            if k < stop:
                pair = weighted(rotated(pairs[j], angle, k), writes, k)
                write_pair(target + to_line, writes, k, pair)

    return cosine_unpack
