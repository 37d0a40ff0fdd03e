"""Reads and writes the items of a row, which is ``(address, first, stop)``.

Items outside ``first`` to ``stop`` read as zero and are not written, which is how padding and
cropping cost nothing. A *whole* row has no such items, and its pairs of reals are aligned.

An index is given as ``own + offset``, of which the second is a constant. Kept apart, it becomes
part of the instruction, and all of a thread's accesses share one address.

A *strided* row is a column. Its tuple ends with the stride, a multiple of 128 bytes.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from numbagpu.core.layout import real_dtype
from numbagpu.jit.intrinsics.access import loader, storer
from numbagpu.jit.intrinsics.instructions import opaque
from numbagpu.jit.language import cuda, device_function, types

FAR = 1 << 20  # Beyond any segment, so that bounds fit 32 bits.
_LINE_BITS = 7
_load, _store = loader(1), storer(1)


@device_function
def segment_of(address: int, segment: int, cut: Any, side: Any) -> Any:
    """A segment of a line, as a row. See ``launches.Cut``; ``side`` is its length and stride."""
    start = segment * cut[0] + cut[1]
    first = min(max(cut[2], -start), FAR)
    return address + start * side[1], first, max(min(side[0] - start, cut[3]), first), side[1]


@device_function
def scaled(value: complex, factor: float) -> complex:
    return complex(value.real * factor, value.imag * factor)


@device_function
def _has(row: Any, own: int, offset: int) -> Any:
    return types.uint32(opaque(own - row[1]) + offset) < types.uint32(row[2] - row[1])


@functools.cache
def _placer(size: int, is_strided: bool) -> Any:
    """``place(row, own, offset)`` is an item's address."""
    if not is_strided:
        return device_function(lambda row, own, offset: opaque(row[0] + size * own) + size * offset)

    @device_function
    def place(row: Any, own: int, offset: int) -> Any:
        # A 32-bit factor makes each further address one instruction, and spares registers.
        lines = types.int64(types.uint32(opaque(row[3] >> _LINE_BITS)))
        return opaque(row[0] + row[3] * own) + lines * (offset << _LINE_BITS)

    return place


@functools.cache
def reader(dtype: str, is_whole: bool, is_strided: bool = False) -> Any:
    """``read(row, own, offset)``."""
    item, place = getattr(types, dtype), _placer(np.dtype(dtype).itemsize, is_strided)

    @device_function
    def read(row: Any, own: int, offset: int) -> Any:
        value = cuda.local.array(1, item)
        value[0] = 0
        address = place(row, own, offset)
        if is_whole or _has(row, own, offset):
            _load(value, 0, address)
        return value[0]

    return read


@functools.cache
def writer(dtype: str, is_whole: bool, is_strided: bool = False) -> Any:
    """``write(row, own, offset, value)``."""
    item, place = getattr(types, dtype), _placer(np.dtype(dtype).itemsize, is_strided)

    @device_function
    def write(row: Any, own: int, offset: int, value: Any) -> None:
        held = cuda.local.array(1, item)
        held[0] = value
        address = place(row, own, offset)
        if is_whole or _has(row, own, offset):
            _store(address, held, 0)

    return write


@functools.cache
def pair_reader(dtype: str, is_whole: bool) -> Any:
    """Two neighbouring reals as one item of the complex ``dtype``."""
    if is_whole:
        return reader(dtype, True)
    read = reader(real_dtype(np.dtype(dtype)).name, False)

    @device_function
    def read_pair(row: Any, own: int, offset: int) -> complex:
        return complex(read(row, 2 * own, 2 * offset), read(row, 2 * own, 2 * offset + 1))

    return read_pair


@functools.cache
def pair_writer(dtype: str, is_whole: bool) -> Any:
    if is_whole:
        return writer(dtype, True)
    write = writer(real_dtype(np.dtype(dtype)).name, False)

    @device_function
    def write_pair(row: Any, own: int, offset: int, value: complex) -> None:
        write(row, 2 * own, 2 * offset, value.real)
        write(row, 2 * own, 2 * offset + 1, value.imag)

    return write_pair
