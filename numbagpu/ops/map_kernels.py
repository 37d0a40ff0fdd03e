"""Kernels that compute each target item from one source item and a scalar.

A ``Mapping`` says what is computed; the three kernels are three ways through memory.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from numbagpu.jit.intrinsics.access import from_words, item_bytes, loader, storer
from numbagpu.jit.intrinsics.conversions import converter, multiplier, product_by_parts, storage
from numbagpu.jit.intrinsics.indexing import block_index, divide, locate, thread_index
from numbagpu.jit.intrinsics.instructions import opaque
from numbagpu.jit.language import cuda, device_function, types

_THREAD_BITS = 8
THREADS = 1 << _THREAD_BITS
STRIDED_UNROLL = 4
TILE_BYTES = 16384
MOST_TILE_ITEMS = 4096


class Mapping(NamedTuple):
    """``target = cast(operation(cast(source, work), scalar))``, with dtypes by name.

    The operations are "copy", "fill", "multiply" and "parts" (see ``product_by_parts``).
    """

    operation: str
    source: str
    work: str
    target: str


def tile_items(itemsize: int) -> int:
    return min(MOST_TILE_ITEMS, TILE_BYTES // itemsize)


@device_function
def _first(value: Any, scalar: Any) -> Any:
    return value


@device_function
def _second(value: Any, scalar: Any) -> Any:
    return scalar


@device_function
def _read_nothing(items: Any, k: int, address: int) -> None:
    pass


@functools.cache
def _accessors(mapping: Mapping, width: int) -> tuple[Any, Any]:
    """``read(items, k, address)`` and ``write(address, items, k, low, high)``, for groups."""
    operations = {"copy": _first, "fill": _second, "parts": product_by_parts}
    operation = operations.get(mapping.operation) or multiplier(mapping.work)
    to_work = converter(mapping.source, mapping.work)
    to_target = converter(mapping.work, mapping.target)
    work, target, store = storage(mapping.work), storage(mapping.target), storer(width)

    @device_function
    def write(address: int, items: Any, k: int, low: int, high: int) -> None:
        scalar = from_words(work, low, high)
        results = cuda.local.array(width, target)
        for j in range(width):
            results[j] = to_target(operation(to_work(items[k * width + j]), scalar))
        store(address, results, 0)

    return (_read_nothing if mapping.operation == "fill" else loader(width)), write


def dense(mapping: Mapping, width: int) -> Callable[..., None]:
    """Both sides contiguous. A thread takes one group of ``width`` items.

    The ``edges`` items before and after the aligned groups go singly to the first threads.
    """
    read, write = _accessors(mapping, width)
    read_one, write_one = _accessors(mapping, 1)
    item = storage(mapping.source)
    source_size, target_size = item_bytes(item), item_bytes(storage(mapping.target))

    def dense_map(
        source: int, target: int, low: int, high: int, head: int, groups: int, edges: int
    ) -> None:
        items = cuda.local.array(width, item)
        index = block_index() * THREADS + thread_index()
        if index < groups:
            first = head + index * width
            read(items, 0, source + first * source_size)
            write(target + first * target_size, items, 0, low, high)
        if index < edges:
            single = index if index < head else index + groups * width
            read_one(items, 0, source + single * source_size)
            write_one(target + single * target_size, items, 0, low, high)

    return dense_map


def strided(mapping: Mapping, width: int, table_length: int) -> Callable[..., None]:
    """Any strides. A thread has several groups of ``width`` adjacent items in flight."""
    read, write = _accessors(mapping, width)
    item, held = storage(mapping.source), STRIDED_UNROLL * width

    def strided_map(source: int, target: int, low: int, high: int, groups: int, loops: Any) -> None:
        items = cuda.local.array(held, item)
        offsets = cuda.local.array(STRIDED_UNROLL, types.int64)
        first = block_index() * (THREADS * STRIDED_UNROLL) + thread_index()
        for k in range(STRIDED_UNROLL):
            if first + k * THREADS < groups:
                offset, offsets[k] = locate(first + k * THREADS, loops)
                read(items, k, source + offset)
        for k in range(STRIDED_UNROLL):
            if first + k * THREADS < groups:
                write(target + offsets[k], items, k, low, high)

    return strided_map


@device_function
def _tile_start(axis: Any, index: int) -> tuple[int, int, int, int]:
    """Splits off a block's tile along one axis: the rest, two offsets, and its length."""
    rest, tile = divide(index, axis)
    extent, bits, source_stride, target_stride = axis[3:]
    start = tile << bits
    return rest, start * source_stride, start * target_stride, min(extent - start, 1 << bits)


@device_function
def _share(
    fast_bits: int, slow_bits: int, fast_count: int, slow_count: int
) -> tuple[int, int, int, int, int]:
    """A thread's items in a tile: the first one's two coordinates, the step, and how many.

    The threads form a patch that spans one side of the tile, so that every step is the same.
    """
    spans_fast = fast_bits <= _THREAD_BITS
    bits = fast_bits if spans_fast else _THREAD_BITS - slow_bits
    fast, slow = thread_index() & (1 << bits) - 1, thread_index() >> bits
    if spans_fast:
        count = -(slow - slow_count >> _THREAD_BITS - bits) if fast < fast_count else 0
        return fast, slow, 0, THREADS >> bits, count
    count = -(fast - fast_count >> bits) if slow < slow_count else 0
    return fast, slow, 1 << bits, 0, count


@device_function
def _cell(a: int, d: int, a_bits: int, d_bits: int) -> int:
    """Where an item lies in the tile. The padding spreads a column over the banks."""
    plain = d << a_bits | a
    return plain + (plain >> max(a_bits, 5) << max(5 - d_bits, 0))


def tiled(mapping: Mapping, table_length: int) -> Callable[..., None]:
    """A transposition. A block reads a tile along the source's fastest axis, ``across``, and
    writes it from shared memory along the target's, ``down``.

    Each axis comes as its divisor in tiles, its extent, log2 of the tile's side, and two strides.
    The sides are chosen at run time, so that an axis of three items does not idle a wide tile.
    """
    read, write = _accessors(mapping, 1)
    item = storage(mapping.source)
    per_thread = tile_items(item_bytes(item)) // THREADS
    padded = THREADS * per_thread * 33 // 32

    @device_function
    def read_tile(
        tile: Any, start: int, across: Any, down: Any, a_count: int, d_count: int
    ) -> None:
        items = cuda.local.array(per_thread, item)
        a, d, a_step, d_step, count = _share(across[4], down[4], a_count, d_count)
        address, step = start + a * across[5] + d * down[5], a_step * across[5] + d_step * down[5]
        cell, cell_step = _cell(a, d, across[4], down[4]), _cell(a_step, d_step, across[4], down[4])
        for k in range(per_thread):
            if k < types.int32(count):
                read(items, k, address)
            address = opaque(address + step)
        for k in range(per_thread):
            tile[types.uint32(cell + k * cell_step)] = items[k]  # Junk beyond an edge, never used.

    @device_function
    def write_tile(
        tile: Any,
        start: int,
        across: Any,
        down: Any,
        a_count: int,
        d_count: int,
        low: int,
        high: int,
    ) -> None:
        items = cuda.local.array(per_thread, item)
        d, a, d_step, a_step, count = _share(down[4], across[4], d_count, a_count)
        address, step = start + a * across[6] + d * down[6], a_step * across[6] + d_step * down[6]
        cell, cell_step = _cell(a, d, across[4], down[4]), _cell(a_step, d_step, across[4], down[4])
        for k in range(per_thread):
            items[k] = tile[types.uint32(cell + k * cell_step)]
        for k in range(per_thread):
            if k < types.int32(count):
                write(address, items, k, low, high)
            address = opaque(address + step)

    def tiled_map(
        source: int, target: int, low: int, high: int, across: Any, down: Any, loops: Any
    ) -> None:
        tile = cuda.shared.array(padded, item)
        rest, source_a, target_a, a_count = _tile_start(across, block_index())
        rest, source_d, target_d, d_count = _tile_start(down, rest)
        source_rest, target_rest = locate(rest, loops)
        source += source_a + source_d + source_rest
        target += target_a + target_d + target_rest
        read_tile(tile, source, across, down, a_count, d_count)
        cuda.syncthreads()
        write_tile(tile, target, across, down, a_count, d_count, low, high)

    return tiled_map
