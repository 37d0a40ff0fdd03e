"""The kernel for matrix products that no library takes, such as those of integers.

A block computes 64 x 64 results from tiles in shared memory, and each of its threads 4 x 4 that lie
16 apart.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numbagpu.jit.intrinsics.indexing import (
    block_index,
    divide,
    divisor,
    locate,
    loop_table,
    thread_index,
)
from numbagpu.jit.language import cuda, device_function, types
from numbagpu.runtime.dispatch.launcher import Kernel, Launch
from numbagpu.tensor.backends.kernels import common
from numbagpu.tensor.backends.kernels.common import THREADS, Dtypes, LoopNest
from numbagpu.tensor.backends.pairs import volume

_TILE = 64
_DEPTH = 16  # Of a tile along the sum, and the side of a block's square of threads.
_EACH = _TILE // _DEPTH
_PITCH = _TILE + 1
_TILE_CELLS = _DEPTH * _PITCH
_TOTALS = _EACH * _EACH
_NARROWEST_TILE, _SHORTEST_SUM = 16, 8
_LONGEST_UNSPLIT_SUM = 4096
_SHORT_TABLE = len(loop_table([]))


def suits_tiles(height: int, width: int, terms: int) -> bool:
    return min(height, width) >= _NARROWEST_TILE and terms >= _SHORTEST_SUM


def padded_products(height: int, width: int, terms: int) -> int:
    """The multiplications that whole tiles make for one matrix."""
    return (height + -height % _TILE) * (width + -width % _TILE) * (terms + -terms % _DEPTH)


def tiled_launch(work: LoopNest, multiprocessors: int) -> Launch | None:
    """None for work that is too narrow for tiles, or whose long sums would leave the card idle."""
    rows, columns, batch = work.grouped_outputs()
    height, width, terms = volume(rows), volume(columns), volume(work.terms)
    down, across = -(-height // _TILE), -(-width // _TILE)
    blocks = down * across * volume(batch)
    if (
        not suits_tiles(height, width, terms)
        or max(map(len, (rows, columns, batch, work.terms))) > _SHORT_TABLE
        or (terms > _LONGEST_UNSPLIT_SUM and 8 * blocks < multiprocessors)
    ):
        return None
    flags = work.flags
    for k, lines, flag in (0, rows, common.LHS_ALONG_SUM), (1, columns, common.RHS_ALONG_SUM):
        flags |= flag * (abs(work.terms[0].strides[k]) < abs(lines[0].strides[0]))
    return work._replace(flags=flags).launch(
        Kernel(tiles, (work.dtypes,), THREADS),
        blocks,
        terms,
        (*divisor(down), height),
        (*divisor(across), width),
        *map(loop_table, (rows, columns, work.terms)),
        common.padded_table(batch, _SHORT_TABLE, 3),
    )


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
    """``rows`` and ``columns`` are the divisor for their tiles, then their number.

    Their loops have the strides of their own operand and of the result.
    """
    work, read, add, multiply, write = common.arithmetic_for(dtypes)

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
        """Writes the first row of ``totals`` and moves the others up.

        That keeps the indices constant, and so the totals in registers, even without unrolling.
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
        lhs_offset, rhs_offset, out_offset = common.locate_output(batch, batch_loops)
        row, lhs_depth = _loading_place(flags & common.LHS_ALONG_SUM)
        column, rhs_depth = _loading_place(flags & common.RHS_ALONG_SUM)
        _find_lines(lhs_lines, down * _TILE + row, rows[3], row_loops)
        _find_lines(rhs_lines, across * _TILE + column, columns[3], column_loops)
        for k in range(_TOTALS):
            totals[k] = work(0)

        for first in range(0, terms, _DEPTH):
            k, cell = first + lhs_depth, lhs_depth * _PITCH + row
            start = lhs + lhs_offset + locate(k, sum_loops)[0]
            load(left, cell, start, lhs_lines, k < terms, flags & common.CONJUGATE_LHS)
            k, cell = first + rhs_depth, rhs_depth * _PITCH + column
            start = rhs + rhs_offset + locate(k, sum_loops)[1]
            load(right, cell, start, rhs_lines, k < terms, flags & common.CONJUGATE_RHS)
            cuda.syncthreads()
            accumulate(totals, left, right)
            cuda.syncthreads()

        column, row = _loading_place(0)
        column, row = across * _TILE + column, down * _TILE + row
        words = (alpha_0, alpha_1, beta_0, beta_1)
        while row < min(rows[3], (down + 1) * _TILE):
            start = out + out_offset + locate(row, row_loops)[1]
            write_row(start, totals, column, columns[3], column_loops, words, flags)
            row += _DEPTH

    return multiply_tiles
