"""Moves words between a trace's rows and storage order. The permutation is its own inverse.

Read a column as pairs of words. Pair ``h`` of the result has the first word of pair ``rev(h)``,
and the second word of the pair as far from the end. So this is a bit reversal that also
exchanges words between opposite pairs, and it is tiled in the same way.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numbagpu.arrays import Out
from numbagpu.circle import operands
from numbagpu.core import circle_rules as rules
from numbagpu.core.layout import View
from numbagpu.jit.intrinsics.access import loader, storer
from numbagpu.jit.intrinsics.indexing import (
    block_index,
    locate,
    loop_table,
    reverse_bits,
    thread_index,
)
from numbagpu.jit.language import cuda, device_function, types
from numbagpu.ops.steps import add_copy, dense_copy
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.launcher import Kernel, Launch
from numbagpu.runtime.dispatch.programs import Builder, Overlap

__all__ = ["from_storage_order", "to_storage_order"]

_THREADS = 256
_WIDTH_BITS = 5
_WIDTH = 1 << _WIDTH_BITS
_ROWS_AT_ONCE = _THREADS // _WIDTH
_PAIRS_PER_THREAD = _WIDTH // _ROWS_AT_ONCE
_WORDS_PER_THREAD = 2 * _PAIRS_PER_THREAD
_TILE_BITS = 2 * _WIDTH_BITS + 1
_BLOCK_WORDS = 4096  # Of short columns.
_load_pair, _store_pair = loader(2), storer(2)


def to_storage_order(trace: Any, *, out: Out | None = None, stream: Any = None) -> Out:
    """Move a trace's consecutive rows into storage order, in which the transforms take them.

    Parameters
    ----------
    trace : CUDA array
        uint32 or int32, of shape (..., N), with any strides. N is a power of two, from 2 to 2^30.
    out : CUDA array, optional
        uint32 or int32, of the same shape. It may overlap ``trace`` in any way.
    stream : stream, optional
        Where the work is queued, by default on the first operand's stream.

    Returns
    -------
    array
        ``out``, or a new array of the input's shape and dtype. The words are moved, not reduced.

    Raises
    ------
    TypeError
        If an array is on the host, or is neither uint32 nor int32.
    ValueError
        If the length or ``out``'s shape is wrong.

    Examples
    --------
    >>> trace = ng.to_device(np.arange(8, dtype="uint32"))
    >>> ng.to_host(ng.circle.to_storage_order(trace)).tolist()
    [0, 7, 4, 3, 2, 5, 6, 1]
    """
    return run(_plan, "trace", (trace,), out, stream)


def from_storage_order(values: Any, *, out: Out | None = None, stream: Any = None) -> Out:
    """Move values from storage order to a trace's consecutive rows: undo ``to_storage_order``.

    Parameters
    ----------
    values : CUDA array
        uint32 or int32, of shape (..., N), with any strides. N is a power of two, from 2 to 2^30.
    out : CUDA array, optional
        uint32 or int32, of the same shape. It may overlap ``values`` in any way.
    stream : stream, optional
        Where the work is queued, by default on the first operand's stream.

    Returns
    -------
    array
        ``out``, or a new array of the input's shape and dtype. The words are moved, not reduced.

    Raises
    ------
    TypeError
        If an array is on the host, or is neither uint32 nor int32.
    ValueError
        If the length or ``out``'s shape is wrong.

    Examples
    --------
    >>> values = ng.to_device(np.array([0, 7, 4, 3, 2, 5, 6, 1], "uint32"))
    >>> ng.to_host(ng.circle.from_storage_order(values)).tolist()
    [0, 1, 2, 3, 4, 5, 6, 7]
    """
    return run(_plan, "values", (values,), out, stream)


def _plan(builder: Builder, name: str) -> None:
    (source,) = builder.inputs
    log_n = rules.column_log_size(name, source.shape, source.dtype)
    target = operands.result(builder, source.shape, source)
    if not source.size:
        return
    is_long = log_n > _TILE_BITS
    accepts = _has_whole_pairs if is_long else operands.is_dense
    if not accepts(source) or builder.overlap(source, target) is Overlap.PARTIAL:
        source = dense_copy(builder, source)
    output = target if accepts(target) else builder.temporary(target.shape, target.dtype)
    if is_long:
        loops = loop_table(operands.columns_of(source, output))
        in_place = builder.overlap(source, output) is Overlap.SAME
        kernel = Kernel(tiles, (in_place, len(loops)), _THREADS)
        launch = Launch(kernel, source.size >> _TILE_BITS + 1, (source, output), (log_n, loops))
    else:
        blocks = -(-source.size // _BLOCK_WORDS)
        launch = Launch(Kernel(rows, (), _THREADS), blocks, (source, output), (log_n, source.size))
    builder.steps.append(launch)
    if output is not target:
        add_copy(builder, output, target)


def _has_whole_pairs(view: View) -> bool:
    return operands.is_aligned_to(view, 8)


@device_function
def _pair_offset(row: int, middle: int, column: int, row_shift: int) -> int:
    return 8 * ((row << row_shift) + (middle << _WIDTH_BITS) + column)


@device_function
def _read_tile(tile: Any, source: int, middle: int, row_shift: int) -> None:
    """Keeps first and second words apart, and the rows in reversed order."""
    pairs = cuda.local.array(_WORDS_PER_THREAD, types.uint32)
    row, column = thread_index() >> _WIDTH_BITS, thread_index() & _WIDTH - 1
    for k in range(_PAIRS_PER_THREAD):
        mirrored = reverse_bits(row + k * _ROWS_AT_ONCE, _WIDTH_BITS)
        _load_pair(pairs, k, source + _pair_offset(mirrored, middle, column, row_shift))
    for k in range(_PAIRS_PER_THREAD):
        tile[0, types.uint32(row + k * _ROWS_AT_ONCE), column] = pairs[2 * k]
        tile[1, types.uint32(row + k * _ROWS_AT_ONCE), column] = pairs[2 * k + 1]


@device_function
def _write_tile(tile: Any, opposite: Any, target: int, middle: int, row_shift: int) -> None:
    pair = cuda.local.array(2, types.uint32)
    row, column = thread_index() >> _WIDTH_BITS, thread_index() & _WIDTH - 1
    for k in range(_PAIRS_PER_THREAD):
        across = row + k * _ROWS_AT_ONCE
        pair[0] = tile[0, column, types.uint32(across)]
        pair[1] = opposite[1, types.uint32(_WIDTH - 1 - column), types.uint32(_WIDTH - 1 - across)]
        offset = _pair_offset(reverse_bits(across, _WIDTH_BITS), middle, column, row_shift)
        _store_pair(target + offset, pair, 0)


def tiles(in_place: bool, table_length: int) -> Callable[..., None]:
    """For long columns, in which a pair's number is (row, middle, column).

    A block moves the square tiles of one ``middle`` and of its opposite. In place, it also moves
    those that they replace.
    """
    shape = (4 if in_place else 2, 2, _WIDTH, _WIDTH + 1)  # Padding spreads a column over banks.

    def reorder_tiles(source: int, target: int, log_n: int, loops: Any) -> None:
        shared = cuda.shared.array(shape, types.uint32)
        middle_bits, row_shift = log_n - _TILE_BITS, log_n - 1 - _WIDTH_BITS
        last = (1 << middle_bits) - 1
        middle = block_index() & last >> 1
        mirror = reverse_bits(middle, middle_bits)
        partner = min(mirror, last - mirror)
        if in_place and partner < middle:
            return
        source_rest, target_rest = locate(block_index() >> middle_bits - 1, loops)
        source, target = source + source_rest, target + target_rest
        exchange = in_place and partner != middle
        _read_tile(shared[0], source, middle, row_shift)
        _read_tile(shared[1], source, last - middle, row_shift)
        if exchange:
            _read_tile(shared[-2], source, mirror, row_shift)
            _read_tile(shared[-1], source, last - mirror, row_shift)
        cuda.syncthreads()
        _write_tile(shared[0], shared[1], target, mirror, row_shift)
        _write_tile(shared[1], shared[0], target, last - mirror, row_shift)
        if exchange:
            _write_tile(shared[-2], shared[-1], target, middle, row_shift)
            _write_tile(shared[-1], shared[-2], target, last - middle, row_shift)

    return reorder_tiles


@device_function
def _cell(pair: int) -> Any:
    """Spreads every power-of-two stride over the banks."""
    return types.uint32(pair + (pair >> 5))


def rows() -> Callable[..., None]:
    """For dense, short columns. A block holds several whole ones, so it may work in place."""
    per_block, words = _BLOCK_WORDS // 2, _BLOCK_WORDS // _THREADS
    per_thread, shape = per_block // _THREADS, (2, per_block + per_block // 32)

    def reorder_rows(source: int, target: int, log_n: int, count: int) -> None:
        shared = cuda.shared.array(shape, types.uint32)
        pairs = cuda.local.array(words, types.uint32)
        first, last = block_index() * per_block + thread_index(), (1 << log_n - 1) - 1
        left = types.int32(min((count >> 1) - first, per_block))
        for k in range(per_thread):
            if k * _THREADS < left:
                _load_pair(pairs, k, source + 8 * (first + k * _THREADS))
        for k in range(per_thread):
            cell = _cell(thread_index() + k * _THREADS)
            shared[0, cell], shared[1, cell] = pairs[2 * k], pairs[2 * k + 1]
        cuda.syncthreads()
        for k in range(per_thread):
            own = thread_index() + k * _THREADS
            mirror = own & ~last | reverse_bits(own, log_n - 1)
            pairs[2 * k] = shared[0, _cell(mirror)]
            pairs[2 * k + 1] = shared[1, _cell(mirror ^ last)]
            if k * _THREADS < left:
                _store_pair(target + 8 * (first + k * _THREADS), pairs, k)

    return reorder_rows
