"""Kernels that compute each target item from one source item and a scalar.

A ``Mapping`` says what is computed; the three kernels are three ways through memory.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from numbagpu.compat.language import cuda, device_function, types
from numbagpu.device.access import from_words, item_bytes, loader, storer
from numbagpu.device.conversions import converter, multiplier, product_by_parts, storage
from numbagpu.device.indexing import block_index, divide, locate, thread_index

THREADS = 256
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
def _split(index: int, bits: int) -> tuple[int, int]:
    return types.int32(index & (1 << bits) - 1), types.int32(index >> bits)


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
    def cell(a: int, d: int, a_bits: int, d_bits: int) -> int:
        """Where an item lies in the tile. The padding spreads a column over the banks."""
        plain = types.uint32(d << a_bits | a)
        return types.uint32(plain + (plain >> max(a_bits, 5) << max(5 - d_bits, 0)))

    def tiled_map(
        source: int, target: int, low: int, high: int, across: Any, down: Any, loops: Any
    ) -> None:
        tile = cuda.shared.array(padded, item)
        items = cuda.local.array(per_thread, item)
        rest, source_a, target_a, a_count = _tile_start(across, block_index())
        rest, source_d, target_d, d_count = _tile_start(down, rest)
        source_rest, target_rest = locate(rest, loops)
        source += source_a + source_d + source_rest
        target += target_a + target_d + target_rest
        a_bits, d_bits = across[4], down[4]

        for k in range(per_thread):
            a, d = _split(k * THREADS + thread_index(), a_bits)
            if a < a_count and d < d_count:
                read(items, k, source + a * across[5] + d * down[5])
        for k in range(per_thread):
            a, d = _split(k * THREADS + thread_index(), a_bits)
            if a < a_count and d < d_count:
                tile[cell(a, d, a_bits, d_bits)] = items[k]
        cuda.syncthreads()
        for k in range(per_thread):
            d, a = _split(k * THREADS + thread_index(), d_bits)
            if a < a_count and d < d_count:
                items[k] = tile[cell(a, d, a_bits, d_bits)]
                write(target + a * across[6] + d * down[6], items, k, low, high)

    return tiled_map
