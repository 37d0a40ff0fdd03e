"""How a block FFT reads and writes a row of global memory, which is ``(address, first, stop)``.

Items outside ``first`` to ``stop`` read as zero and are not written, which is how padding and
cropping cost nothing. A *whole* row has no such items, and its pairs of reals are aligned.

An index is given as ``own + offset``: the thread's own part, and a constant. Kept apart, the
constant becomes part of the instruction, and all of a thread's accesses share one address.

A *strided* row is a column. Its tuple ends with the stride, a multiple of 128 bytes.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from numbagpu.core.layout import real_dtype
from numbagpu.jit.intrinsics.instructions import opaque
from numbagpu.jit.intrinsics.items import load_item, store_item
from numbagpu.jit.language import cuda, device_function, types

_UNBOUNDED = 1 << 20  # Beyond any segment, yet small enough for bounds to fit 32 bits.
_CACHE_LINE_BITS = 7


class Framing(NamedTuple):
    """Item ``i`` of segment ``s`` is item ``s hop + shift + i`` of a long row. It is read or
    written only if the row has that item, and ``first <= i < stop``."""

    hop: int = 0
    shift: int = 0
    first: int = 0
    stop: int = _UNBOUNDED


class Segments(NamedTuple):
    """How many transforms each row takes, and where they lie in the source and in the target."""

    per_row: int = 1
    source: Framing = Framing()
    target: Framing = Framing()


UNSEGMENTED = Segments()


@device_function
def segment_of(address: int, segment: int, framing: Any, axis: Any) -> Any:
    """A segment of a long row, as a row of its own. ``axis`` is the length and the stride."""
    start = segment * framing[0] + framing[1]
    first = min(max(framing[2], -start), _UNBOUNDED)
    return address + start * axis[1], first, max(min(axis[0] - start, framing[3]), first), axis[1]


@device_function
def scaled(value: complex, factor: float) -> complex:
    return complex(value.real * factor, value.imag * factor)


@device_function
def _has(row: Any, own: int, offset: int) -> Any:
    return types.uint32(opaque(own - row[1]) + offset) < types.uint32(row[2] - row[1])


@functools.cache
def _locator(size: int, is_strided: bool) -> Any:
    """``address_of(row, own, offset)``, for items of ``size`` bytes."""
    if not is_strided:
        return device_function(lambda row, own, offset: opaque(row[0] + size * own) + size * offset)

    @device_function
    def address_of(row: Any, own: int, offset: int) -> Any:
        # A 32-bit factor makes each further address one instruction, and spares registers.
        cache_lines = types.int64(types.uint32(opaque(row[3] >> _CACHE_LINE_BITS)))
        return opaque(row[0] + row[3] * own) + cache_lines * (offset << _CACHE_LINE_BITS)

    return address_of


@functools.cache
def reader(dtype: str, is_whole: bool, is_strided: bool = False) -> Any:
    """``read(row, own, offset)``."""
    item, address_of = getattr(types, dtype), _locator(np.dtype(dtype).itemsize, is_strided)

    @device_function
    def read(row: Any, own: int, offset: int) -> Any:
        value = cuda.local.array(1, item)  # With a variable, some kernels are 3% longer.
        value[0] = 0
        address = address_of(row, own, offset)
        if is_whole or _has(row, own, offset):
            value[0] = load_item(item, address)
        return value[0]

    return read


@functools.cache
def writer(dtype: str, is_whole: bool, is_strided: bool = False) -> Any:
    """``write(row, own, offset, value)``."""
    item, address_of = getattr(types, dtype), _locator(np.dtype(dtype).itemsize, is_strided)

    @device_function
    def write(row: Any, own: int, offset: int, value: Any) -> None:
        address = address_of(row, own, offset)
        if is_whole or _has(row, own, offset):
            store_item(item, address, value)

    return write


@functools.cache
def pair_reader(dtype: str, is_whole: bool) -> Any:
    """Reads two neighbouring reals as one item of the complex ``dtype``."""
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
