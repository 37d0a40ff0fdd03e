"""Sums of products in any dtype and with any strides. The order of every sum is fixed.

``sums`` reads its operands straight from memory, and suits work that reads each item about once.
``tiles`` shares them through shared memory, and suits matrix products.

A loop comes as its divisor, its strides in two operands, and for outputs its stride in the result.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from numbagpu.jit.intrinsics.access import from_words, loader, storer
from numbagpu.jit.intrinsics.conversions import converter, multiplier, storage
from numbagpu.jit.intrinsics.indexing import block_index, divide, locate, thread_index
from numbagpu.jit.language import cuda, device_function, types

THREAD_BITS = 8
THREADS = 1 << THREAD_BITS
PIECE = 8  # The terms that a thread of ``sums`` has in flight.
TILE = 64
_DEPTH = 16  # Of a tile along the sum, and the side of a block's square of threads.
_EACH = TILE // _DEPTH
_PITCH = TILE + 1
_TILE_CELLS = _DEPTH * _PITCH
_TOTALS = _EACH * _EACH

# The bits of a kernel's ``flags``.
CONJUGATE_LHS, CONJUGATE_RHS, READS_OUT, LHS_ALONG_SUM, RHS_ALONG_SUM = 1, 2, 4, 8, 16


class Dtypes(NamedTuple):
    """By name: of the operands, of the sums and scalars, and of the result."""

    source: str
    work: str
    target: str


class _Arithmetic(NamedTuple):
    read: Any  # (address, conjugate)
    add: Any
    multiply: Any
    write: Any  # (address, total, scalar words, flags)


def _adder(dtype: str) -> Any:
    item = storage(dtype)
    if dtype == "bool":
        return device_function(lambda a, b: item(a | b))
    return device_function(lambda a, b: item(a + b))


@functools.cache
def _reader(source: str, work: str) -> Any:
    item, load, widen = storage(source), loader(1), converter(source, work)
    if work.startswith("complex"):
        conjugated = device_function(lambda z, asked: complex(z.real, -z.imag if asked else z.imag))
    else:
        conjugated = device_function(lambda value, asked: value)

    @device_function
    def read(address: int, conjugate: int) -> Any:
        items = cuda.local.array(1, item)
        load(items, 0, address)
        return conjugated(widen(items[0]), conjugate)

    return read


@functools.cache
def _arithmetic(dtypes: Dtypes) -> _Arithmetic:
    work, target, store = storage(dtypes.work), storage(dtypes.target), storer(1)
    add, multiply = _adder(dtypes.work), multiplier(dtypes.work)
    read_back, narrow = _reader(dtypes.target, dtypes.work), converter(dtypes.work, dtypes.target)
    if dtypes.work.startswith("complex"):  # Times 1 + 0j, an infinite part would make a NaN.
        scaled = device_function(lambda z, by: z if by == work(1) else multiply(z, by))
    else:
        scaled = multiply

    @device_function
    def write(address: int, total: Any, words: Any, flags: int) -> None:
        value = scaled(total, from_words(work, words[0], words[1]))
        if flags & READS_OUT:
            value = add(value, scaled(read_back(address, 0), from_words(work, words[2], words[3])))
        items = cuda.local.array(1, target)
        items[0] = narrow(value)
        store(address, items, 0)

    return _Arithmetic(_reader(dtypes.source, dtypes.work), add, multiply, write)


@device_function
def _locate_output(index: int, loops: Any) -> tuple[int, int, int]:
    """As ``locate``, for two operands and the result."""
    lhs = rhs = out = 0
    for k in range(len(loops)):
        loop = loops[k]
        if not loop[1]:
            return lhs + index * loop[3], rhs + index * loop[4], out + index * loop[5]
        index, digit = divide(index, loop)
        lhs += digit * loop[3]
        rhs += digit * loop[4]
        out += digit * loop[5]
    return lhs, rhs, out


def sums(dtypes: Dtypes, operands: int, table_length: int) -> Callable[..., None]:
    """A *team* of threads takes each output, and its threads take turns at the sum's *pieces*.

    A piece is ``PIECE`` terms spread evenly over the sum's innermost loop, so that neighbouring
    pieces read neighbouring items. ``run`` is the divisor for that loop's pieces, its extent and
    its two strides. ``team`` is log2 of its size, then the shifts that give a thread's place in its
    team and its team's in the block. ``split`` is the divisor for the blocks that share an output,
    then the distance between their partial results.
    """
    read, add, multiply, write = _arithmetic(dtypes)
    work = storage(dtypes.work)
    if operands == 1:
        term = device_function(lambda lhs, rhs, flags: read(lhs, flags & CONJUGATE_LHS))
    else:
        term = device_function(
            lambda lhs, rhs, flags: multiply(
                read(lhs, flags & CONJUGATE_LHS), read(rhs, flags & CONJUGATE_RHS)
            )
        )

    @device_function
    def sum_of_piece(lhs: int, rhs: int, piece: int, run: Any, loops: Any, flags: int) -> Any:
        rest, first = divide(piece, run)
        lhs_offset, rhs_offset = locate(rest, loops)
        lhs += lhs_offset + first * run[4]
        rhs += rhs_offset + first * run[5]
        lhs_step, rhs_step, total = run[0] * run[4], run[0] * run[5], work(0)
        if first + (PIECE - 1) * run[0] < run[3]:  # With no test between them, the loads overlap.
            for k in range(PIECE):
                total = add(total, term(lhs + k * lhs_step, rhs + k * rhs_step, flags))
            return total
        while first < run[3]:
            total = add(total, term(lhs, rhs, flags))
            first, lhs, rhs = first + run[0], lhs + lhs_step, rhs + rhs_step
        return total

    @device_function
    def sum_of_team(cells: Any, total: Any, member: int, team: Any) -> Any:
        """Valid in the team's first thread."""
        own, half = types.uint32(thread_index()), 1 << team[0] >> 1
        while half:
            if half <= member < 2 * half:
                cells[own] = total
            cuda.syncthreads()
            if member < half:
                total = add(total, cells[types.uint32(own + (half << team[1]))])
            half >>= 1
        return total

    def sum_products(
        lhs: int, rhs: int, out: int, alpha_0: int, alpha_1: int, beta_0: int, beta_1: int,
        flags: int, outputs: int, pieces: int, team: Any, split: Any, run: Any,
        output_loops: Any, sum_loops: Any,
    ) -> None:  # fmt: skip
        cells = cuda.shared.array(THREADS, work)
        size, teams = 1 << team[0], THREADS >> team[0]
        member = thread_index() >> team[1] & size - 1
        block, part = divide(block_index(), split)
        output = block * teams + (thread_index() >> team[2] & teams - 1)
        lhs_offset, rhs_offset, out_offset = _locate_output(output, output_loops)
        total, piece = work(0), part * size + member if output < outputs else pieces
        while piece < pieces:
            partial = sum_of_piece(lhs + lhs_offset, rhs + rhs_offset, piece, run, sum_loops, flags)
            total = add(total, partial)
            piece += split[0] * size
        total = sum_of_team(cells, total, member, team)
        if member == 0 and output < outputs:
            address = out + out_offset + part * split[3]
            write(address, total, (alpha_0, alpha_1, beta_0, beta_1), flags)

    return sum_products


@device_function
def _loading_place(along_sum: int) -> tuple[int, int]:
    """A thread's first line and its depth. Neighbours follow the operand's denser direction."""
    fast, slow = thread_index() & _DEPTH - 1, thread_index() >> 4
    return (slow, fast) if along_sum else (fast, slow)


@device_function
def _find_lines(offsets: Any, first: int, count: int, loops: Any) -> None:
    """Lines beyond the edge repeat the last one. Their results are not written."""
    for i in range(_EACH):
        offsets[i] = locate(min(first + i * _DEPTH, count - 1), loops)[0]


def tiles(dtypes: Dtypes) -> Callable[..., None]:
    """A block computes 64 x 64 results, and each of its threads 4 x 4 that lie 16 apart.

    ``rows`` and ``columns`` are the divisor for their tiles, then their number. Their loops have
    the strides of their own operand and of the result.
    """
    read, add, multiply, write = _arithmetic(dtypes)
    work = storage(dtypes.work)

    @device_function
    def load(tile: Any, cell: int, start: int, lines: Any, inside: bool, conjugate: int) -> None:
        for i in range(_EACH):
            value = read(start + lines[i], conjugate) if inside else work(0)
            tile[types.uint32(cell + i * _DEPTH)] = value

    @device_function
    def accumulate(totals: Any, left: Any, right: Any) -> None:
        column, row = _loading_place(0)
        for k in range(_DEPTH):
            for i in range(_EACH):
                a = left[types.uint32(k * _PITCH + row + i * _DEPTH)]
                for j in range(_EACH):
                    b = right[types.uint32(k * _PITCH + column + j * _DEPTH)]
                    totals[i * _EACH + j] = add(totals[i * _EACH + j], multiply(a, b))

    @device_function
    def write_row(
        start: int, totals: Any, column: int, count: int, loops: Any, words: Any, flags: int
    ) -> None:
        """Writes the first row of ``totals`` and moves the others up, which keeps the indices
        constant, and so the totals in registers, whether or not these loops are unrolled.
        """
        for j in range(_EACH):
            if column + j * _DEPTH < count:
                write(start + locate(column + j * _DEPTH, loops)[1], totals[0], words, flags)
            for k in range(_TOTALS - 1):
                totals[k] = totals[k + 1]

    def multiply_tiles(
        lhs: int, rhs: int, out: int, alpha_0: int, alpha_1: int, beta_0: int, beta_1: int,
        flags: int, terms: int, rows: Any, columns: Any,
        row_loops: Any, column_loops: Any, sum_loops: Any, batch_loops: Any,
    ) -> None:  # fmt: skip
        left, right = cuda.shared.array(_TILE_CELLS, work), cuda.shared.array(_TILE_CELLS, work)
        lhs_lines = cuda.local.array(_EACH, types.int64)
        rhs_lines = cuda.local.array(_EACH, types.int64)
        totals = cuda.local.array(_TOTALS, work)
        rest, across = divide(block_index(), columns)
        batch, down = divide(rest, rows)
        lhs_offset, rhs_offset, out_offset = _locate_output(batch, batch_loops)
        row, lhs_depth = _loading_place(flags & LHS_ALONG_SUM)
        column, rhs_depth = _loading_place(flags & RHS_ALONG_SUM)
        _find_lines(lhs_lines, down * TILE + row, rows[3], row_loops)
        _find_lines(rhs_lines, across * TILE + column, columns[3], column_loops)
        for k in range(_TOTALS):
            totals[k] = work(0)

        for first in range(0, terms, _DEPTH):
            k, cell = first + lhs_depth, lhs_depth * _PITCH + row
            start = lhs + lhs_offset + locate(k, sum_loops)[0]
            load(left, cell, start, lhs_lines, k < terms, flags & CONJUGATE_LHS)
            k, cell = first + rhs_depth, rhs_depth * _PITCH + column
            start = rhs + rhs_offset + locate(k, sum_loops)[1]
            load(right, cell, start, rhs_lines, k < terms, flags & CONJUGATE_RHS)
            cuda.syncthreads()
            accumulate(totals, left, right)
            cuda.syncthreads()

        column, row = _loading_place(0)
        column, row = across * TILE + column, down * TILE + row
        words = (alpha_0, alpha_1, beta_0, beta_1)
        while row < min(rows[3], (down + 1) * TILE):
            start = out + out_offset + locate(row, row_loops)[1]
            write_row(start, totals, column, columns[3], column_loops, words, flags)
            row += _DEPTH

    return multiply_tiles
