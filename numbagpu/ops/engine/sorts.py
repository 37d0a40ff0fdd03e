"""Stable sorts of dense rows: a radix sort, with a pass for each byte of the key from the lowest.

Rows that fit in a *tile* share one, and take all their passes in shared memory, the last by their
row's number. For longer rows a pass counts each tile's digits, scans the counts, and scatters the
tiles. Each pass finds the keys from the items, which are never changed, so -0.0 and NaNs keep their
bits. An *origin* is an item's place before the sort.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from numbagpu.core.layout import View
from numbagpu.jit import symbolic
from numbagpu.jit.intrinsics.indexing import WARP
from numbagpu.jit.symbolic import (
    Item,
    SharedArray,
    Value,
    Variable,
    branches,
    loop_while,
    only_if,
    select,
    syncthreads,
    thread_index,
)
from numbagpu.ops.engine.expressions import INT64, item, store
from numbagpu.ops.engine.keys import extremes, key_of
from numbagpu.ops.engine.loops import SHORT, STEPPED, THREADS, Form, divisor_words
from numbagpu.ops.engine.positions import Divisor, Frame, Words
from numbagpu.ops.engine.ranking import DIGIT_BITS, DIGITS, held_places, ranked
from numbagpu.ops.engine.scans import add_scan, scanned
from numbagpu.runtime.dispatch.launcher import Kernel, Launch
from numbagpu.runtime.dispatch.programs import Builder

# A thread's items, and the blocks that must fit on a multiprocessor: without origins, and with.
ITEMS, RESIDENT = (16, 16), (3, 3)
TILE_BYTES = 36 << 10  # Of items and origins. The counts take the rest of a kernel's 48 KiB.
_UINT32, _LAST = np.dtype("uint32"), DIGITS - 1


def add_sort(
    builder: Builder, source: View, target: View, descending: bool, gives_indices: bool
) -> None:
    """Along the last axis. The views are in C order, aligned, apart and not empty.

    The target gets the items, or else their origins as int64.
    """
    dtype, length = source.dtype, source.shape[-1]
    rows, index = source.size // length, _UINT32 if length < SHORT else INT64
    items = min(ITEMS[gives_indices], TILE_BYTES // (THREADS * (dtype.itemsize + index.itemsize)))
    tile, key_bits, flip = THREADS * items, 8 * dtype.itemsize, _LAST * descending

    def add(
        make: Callable[..., Callable[..., None]],
        specialization: tuple[object, ...],
        blocks: int,
        views: Sequence[View],
        *words: int,
    ) -> None:
        resident = RESIDENT[gives_indices]
        kernel = Kernel(make, (dtype.name, items, *specialization), THREADS, 0, resident)
        builder.steps.append(Launch(kernel, blocks, views, words, is_flat=True))

    if length <= tile:
        sharing = min(tile // length, rows)
        bits = key_bits + (sharing - 1).bit_length()
        words = (*divisor_words(length, True), sharing * length, source.size, bits, flip)
        add(short_rows, (gives_indices,), -(-rows // sharing), [source, target], *words)
        return

    tiles, origins = -(-length // tile), source  # The first pass reads no origins.
    count = item(0, index)
    for shift in range(0, key_bits, DIGIT_BITS):
        words = (*divisor_words(tiles, True), length, shift, flip)
        counts = builder.temporary((rows, DIGITS * tiles), index)
        add(digit_counts, (index.name,), rows * tiles, [source, counts], *words)
        add_scan(builder, "add", count, (store(0, scanned(count)),), [counts])
        is_last = shift + DIGIT_BITS == key_bits
        moved = target if is_last else builder.temporary(source.shape, dtype)
        views = [source, counts, moved]
        if gives_indices:
            views += origins, target if is_last else builder.temporary(source.shape, index)
            origins = views[-1]
        add(scatter, (index.name, gives_indices), rows * tiles, views, *words)
        source = moved


def _frame(operands: int, words: Words) -> Frame:
    return Frame(Form(STEPPED * operands, 0, True), words)


def _at(start: Item, place: Item, dtype: str) -> Item:
    address: Item = start + place.to("int64") * np.dtype(dtype).itemsize
    return address


def _read(start: Item, count: Item, items: int, padding: Value) -> list[Value]:
    """A thread's items, at its ``held_places``."""
    first, size = held_places(items)[0], np.dtype(padding.dtype).itemsize
    address, left = _at(start, first, padding.dtype), count.to("int32") - first.to("int32")
    found = [Variable(padding) for _ in range(items)]
    for k, variable in enumerate(found):
        with only_if(left > k * WARP):
            (variable.value,) = symbolic.load(address + k * WARP * size, padding.dtype)
    return [variable.value for variable in found]


def _padding(dtype: str, flip: Item) -> Value:
    """It fills a tile's end. No item has a later digit, so that it stays there."""
    return select(flip != 0, *extremes(dtype))


def _digit(value: Value, shift: Item, flip: Item) -> Item:
    key = key_of(value)
    word, width = key[-1], key[-1].width
    if len(key) > 1:
        word = select(shift < width, word, key[0])
    word = word.to(f"uint{max(width, 32)}")
    digit: Item = (word >> (shift % width).to(word.dtype)).to("uint32") & _LAST ^ flip
    return digit


def _each_place(work: Callable[[Item], None], count: Item, items: int) -> None:
    """In a full tile no branch parts a thread's places, so that their loads overlap."""
    with branches(count == THREADS * items) as (full, ragged):
        with full:
            for k in range(items):
                work(thread_index() + k * THREADS)
        with ragged:
            place = Variable(thread_index())
            with loop_while(lambda: place.value < count):
                work(place.value)
                place.value += THREADS


def _fewer(left: Item, most: Item) -> Item:
    count: Item = select(left < most, left, most).to("uint32")
    return count


def short_rows(dtype: str, items: int, gives_indices: bool) -> Callable[..., None]:
    """A block sorts ``span`` items, which are whole rows, by so many ``bits`` of row and key.

    Only the origins move between passes, which saves registers.
    """
    key_bits = 8 * np.dtype(dtype).itemsize

    def sort_rows(words: Words) -> None:
        frame = _frame(2, words)
        (source, target), length = frame.starts, Divisor(frame)
        span, total = frame.word("int64"), frame.word("int64")
        bits, flip = frame.word(), frame.word()
        first = symbolic.block_index().to("int64") * span
        count, places = _fewer(total - first, span), held_places(items)
        values, origins = (SharedArray(x, THREADS * items) for x in (dtype, "uint32"))
        given = _read(_at(source, first, dtype), count, items, _padding(dtype, flip))
        for place, value in zip(places, given, strict=True):
            values[place], origins[place] = value, place

        shift = Variable(bits.like(0))
        with loop_while(lambda: shift.value < bits):
            held = [origins[place] for place in places]
            digits = [Variable(origin) for origin in held]
            with branches(shift.value < key_bits) as (by_key, by_row):
                with by_key:
                    for digit, origin in zip(digits, held, strict=True):
                        digit.value = _digit(values[origin], shift.value, flip)
                with by_row:
                    for digit, origin in zip(digits, held, strict=True):
                        row = length.divide(_fewer(origin, count - 1))[0]  # Padding is in the last.
                        digit.value = row >> shift.value - key_bits & _LAST
            for place, origin in zip(ranked([x.value for x in digits])[0], held, strict=True):
                origins[place] = origin
            syncthreads()
            shift.value += DIGIT_BITS

        for place in places:
            origin = origins[place]
            found = length.divide(origin)[1].to("int64") if gives_indices else values[origin]
            with only_if(place < count):
                symbolic.store(_at(_at(target, first, found.dtype), place, found.dtype), [found])

    return symbolic.kernel_of(sort_rows)


class _Tile:
    """A block's part of a long row, in one pass. The first operands are the items and the counts.

    A row's counts go by digit and then by tile, so their scan has where each such run ends.
    """

    def __init__(self, frame: Frame, dtype: str, items: int, index: str) -> None:
        tiles, length = Divisor(frame), frame.word("int64")
        self.shift, self.flip = frame.word(), frame.word()
        row, tile = (x.to("int64") for x in tiles.divide(symbolic.block_index()))
        self.row_start, self.start = row * length, tile * (THREADS * items)
        self.count = _fewer(length - self.start, length.like(THREADS * items))
        cell = (row * DIGITS + thread_index().to("int64")) * tiles.extent.to("int64") + tile
        self.count_address = _at(frame.starts[1], cell, index)  # For the thread's own digit.
        self._items = items
        self.values = self.read(frame.starts[0], _padding(dtype, self.flip))
        self.digits = [_digit(value, self.shift, self.flip) for value in self.values]

    def read(self, operand: Item, padding: Value) -> list[Value]:
        start = _at(operand, self.row_start + self.start, padding.dtype)
        return _read(start, self.count, self._items, padding)


def digit_counts(dtype: str, items: int, index: str) -> Callable[..., None]:
    def count_digits(words: Words) -> None:
        tile, thread = _Tile(_frame(2, words), dtype, items, index), thread_index()
        counts = SharedArray("uint32", DIGITS)
        counts[thread] = thread.like(0)
        syncthreads()
        for digit in tile.digits:
            counts.increment(digit)
        syncthreads()
        symbolic.store(tile.count_address, [counts[thread].to(index)])

    return symbolic.kernel_of(count_digits)


def scatter(dtype: str, items: int, index: str, gives_indices: bool) -> Callable[..., None]:
    """A tile is first sorted in shared memory, so that each digit's run is written coalesced.

    After the moved items come any origins, and the moved origins. With those, the last pass
    moves no items.
    """

    def scatter_by_digit(words: Words) -> None:
        frame = _frame(5 if gives_indices else 3, words)
        tile = _Tile(frame, dtype, items, index)
        (end_in_row,) = symbolic.load(tile.count_address, index)
        places, end_in_tile = ranked(tile.digits)
        values, offsets = SharedArray(dtype, THREADS * items), SharedArray(index, DIGITS)
        offsets[thread_index()] = end_in_row - end_in_tile.to(index)
        for place, value in zip(places, tile.values, strict=True):
            values[place] = value
        if gives_indices:
            origins = SharedArray(index, THREADS * items)
            with branches(tile.shift == 0) as (first_pass, later_pass):
                with first_pass:
                    for place, before in zip(places, held_places(items), strict=True):
                        origins[place] = tile.start.to(index) + before.to(index)
                with later_pass:
                    given = tile.read(frame.starts[3], symbolic.constant(0, index))
                    for place, origin in zip(places, given, strict=True):
                        origins[place] = origin
        syncthreads()

        def write(*columns: tuple[int, SharedArray, str]) -> None:
            starts = [_at(frame.starts[k], tile.row_start, kind) for k, _, kind in columns]

            def write_one(place: Item) -> None:
                goal = offsets[_digit(values[place], tile.shift, tile.flip)] + place.to(index)
                for start, (_, array, kind) in zip(starts, columns, strict=True):
                    symbolic.store(_at(start, goal, kind), [array[place].to(kind)])

            _each_place(write_one, tile.count, items)

        if not gives_indices:
            write((2, values, dtype))
            return
        with branches(tile.shift + DIGIT_BITS == 8 * np.dtype(dtype).itemsize) as (last, earlier):
            with last:
                write((4, origins, "int64"))
            with earlier:
                write((2, values, dtype), (4, origins, index))

    return symbolic.kernel_of(scatter_by_digit)
