"""Kernels for ``target[j] = source[reverse(j)]`` along one axis of 2^bits items.

``axis`` is that axis as ``(bits, source stride, target stride)``; ``loops`` are the other axes.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numbagpu.jit.intrinsics.access import item_bytes, loader, storer
from numbagpu.jit.intrinsics.conversions import storage
from numbagpu.jit.intrinsics.indexing import block_index, divide, locate, reverse_bits, thread_index
from numbagpu.jit.language import cuda, device_function, types

THREADS = 256

_load, _store = loader(1), storer(1)


def side_bits(itemsize: int) -> int:
    """Log2 of a tile's side. Two tiles fit in any card's static shared memory."""
    return 6 if itemsize <= 4 else 5


@device_function
def _reversed(index: int, bits: int) -> int:
    """As ``reverse_bits``, in a form that the compiler can work out for constants."""
    result = 0
    for bit in range(bits):
        result |= (index >> bit & 1) << bits - 1 - bit
    return result


def tiles(carrier: str, in_place: bool, table_length: int) -> Callable[..., None]:
    """For long axes. An index is (row, middle, column), and its reverse has each part reversed
    with row and column exchanged. So a block moves the square tile of one ``middle``, reading and
    writing whole rows. In place, it exchanges the tiles of ``middle`` and of its reverse.
    """
    item = storage(carrier)
    bits = side_bits(item_bytes(item))
    side = 1 << bits
    rows_at_once, per_thread = THREADS // side, side * side // THREADS
    shape = (2 if in_place else 1, side, side + 1)  # The padding spreads a column over the banks.

    @device_function
    def read_tile(tile: Any, start: int, stride: int, row_shift: int) -> None:
        items = cuda.local.array(per_thread, item)
        row, column = thread_index() >> bits, thread_index() & side - 1
        first = start + ((reverse_bits(row, bits) << row_shift) + column) * stride
        for k in range(per_thread):
            _load(items, k, first + (_reversed(k * rows_at_once, bits) << row_shift) * stride)
        for k in range(per_thread):
            tile[types.uint32(row + k * rows_at_once), column] = items[k]

    @device_function
    def write_tile(tile: Any, start: int, stride: int, row_shift: int) -> None:
        items = cuda.local.array(per_thread, item)
        row, column = thread_index() >> bits, thread_index() & side - 1
        first = start + ((reverse_bits(row, bits) << row_shift) + column) * stride
        for k in range(per_thread):
            items[k] = tile[column, types.uint32(row + k * rows_at_once)]
            _store(first + (_reversed(k * rows_at_once, bits) << row_shift) * stride, items, k)

    def reverse_tiles(source: int, target: int, axis: Any, loops: Any) -> None:
        shared = cuda.shared.array(shape, item)
        row_shift, middle_bits = axis[0] - bits, axis[0] - 2 * bits
        middle = block_index() & (1 << middle_bits) - 1
        mirror = reverse_bits(middle, middle_bits)
        if in_place and mirror < middle:
            return
        source_rest, target_rest = locate(block_index() >> middle_bits, loops)
        source, target = source + source_rest, target + target_rest
        exchange = in_place and mirror != middle
        read_tile(shared[0], source + (middle << bits) * axis[1], axis[1], row_shift)
        if exchange:
            read_tile(shared[-1], source + (mirror << bits) * axis[1], axis[1], row_shift)
        cuda.syncthreads()
        write_tile(shared[0], target + (mirror << bits) * axis[2], axis[2], row_shift)
        if exchange:
            write_tile(shared[-1], target + (middle << bits) * axis[2], axis[2], row_shift)

    return reverse_tiles


@device_function
def _cell(index: int) -> int:
    """Spreads every power-of-two stride over the banks. It adds over indices with no common bit."""
    return index + (index >> 5) + (index >> 10)


@device_function
def _mirrored(index: int, bits: int) -> Any:
    """Reverses the low bits of an index within a block, and keeps the rest."""
    return types.uint32(index >> bits << bits | _reversed(index, 12) >> 12 - bits)


def rows(carrier: str) -> Callable[..., None]:
    """For contiguous rows shorter than a tile. A block holds several whole rows, so it may work
    in place."""
    item = storage(carrier)
    size = item_bytes(item)
    per_block = 1 << 2 * side_bits(size)
    per_thread, padded = per_block // THREADS, per_block + per_block // 32 + per_block // 1024

    def reverse_rows(source: int, target: int, bits: int, count: int) -> None:
        shared = cuda.shared.array(padded, item)
        items = cuda.local.array(per_thread, item)
        first = block_index() * per_block + thread_index()
        left = types.int32(min(count - first, per_block))
        for k in range(per_thread):
            if k * THREADS < left:
                _load(items, k, source + (first + k * THREADS) * size)
        for k in range(per_thread):
            shared[types.uint32(_cell(thread_index()) + _cell(k * THREADS))] = items[k]
        cuda.syncthreads()
        own = _cell(_mirrored(thread_index(), bits))
        for k in range(per_thread):
            items[k] = shared[types.uint32(own + _cell(_mirrored(k * THREADS, bits)))]
        for k in range(per_thread):
            if k * THREADS < left:
                _store(target + (first + k * THREADS) * size, items, k)

    return reverse_rows


def gather(carrier: str, in_place: bool, table_length: int) -> Callable[..., None]:
    """For everything else, one item a thread. ``inner`` counts the items of the faster axes."""
    item = storage(carrier)

    def reverse_gather(
        source: int, target: int, axis: Any, count: int, inner: Any, loops: Any
    ) -> None:
        items = cuda.local.array(2, item)
        index = block_index() * THREADS + thread_index()
        outer, within = divide(index, inner)
        position = outer & (1 << axis[0]) - 1
        mirror = reverse_bits(position, axis[0])
        if index >= count or (in_place and mirror <= position):
            return
        source_rest, target_rest = locate((outer >> axis[0]) * inner[0] + within, loops)
        there, here = (
            source + source_rest + mirror * axis[1],
            target + target_rest + position * axis[2],
        )
        _load(items, 0, there)
        if in_place:
            _load(items, 1, here)
            _store(there, items, 1)
        _store(here, items, 0)

    return reverse_gather
