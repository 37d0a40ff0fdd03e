"""``eval_at_point``: each column's sum of coefficients times basis functions.

A basis function is a product over the bits of its number. The number is split into (chunk, row,
lane, word of a vector), and each part's factor comes from a small table. A few lanes of a warp sum
a chunk: a coefficient costs four wide multiplications by the factor of its row and word, which all
lanes share, and the factors of lane and chunk are applied once at the end.

A point's table is the QM31 factors of rows and words, then of lanes, then of chunks.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from numbagpu.arrays import Out
from numbagpu.arrays.creation import empty
from numbagpu.circle import arithmetic, operands
from numbagpu.circle.field import m31_add, m31_reduce, m31_sub, qm31_add, qm31_mul
from numbagpu.circle.operands import WORD, put_value, value_at
from numbagpu.core import circle_rules as rules
from numbagpu.core.circle_rules import P
from numbagpu.core.layout import Ints, View, dense_strides
from numbagpu.jit.intrinsics.access import WIDEST, loader, storer
from numbagpu.jit.intrinsics.indexing import (
    WHOLE_WARP,
    block_index,
    divide,
    divisor,
    locate,
    loop_table,
    thread_index,
)
from numbagpu.jit.language import cuda, device_function, types
from numbagpu.jit.straight_line import Int32, Int64, UInt32, straight_line
from numbagpu.ops.steps import add_copy, staged
from numbagpu.runtime.dispatch.call import queueing, run
from numbagpu.runtime.dispatch.foreign import adopt_input
from numbagpu.runtime.dispatch.launcher import Kernel, Launch, launch
from numbagpu.runtime.dispatch.programs import Builder, Overlap
from numbagpu.runtime.dispatch.stream_choice import choose_stream
from numbagpu.runtime.streams.stream import Stream

__all__ = ["eval_at_point"]

_THREADS = 256
_PAIRS_PER_LAUNCH = 16  # Of words: four points.
_FEWEST_ROW_BITS, _MOST_ROW_BITS = 3, 6  # More rows spread a lane's fixed work over more words.
_THREADS_PER_MULTIPROCESSOR = 4096
_ROWS_AHEAD = 4
_FAN_IN = 64
_load, _store = loader(1), storer(1)


class _Split(NamedTuple):
    """How many bits of a coefficient's number each of its parts has, from the lowest."""

    word_bits: int
    lane_bits: int
    row_bits: int
    chunk_bits: int


def eval_at_point(
    coefficients: Any,
    x: Any,
    y: Any,
    *,
    out: Out | None = None,
    check: bool = False,
    stream: Any = None,
) -> Out:
    """Evaluate each column's polynomial at QM31 points, which need not lie on the circle.

    The coefficients cross device memory once, however many points there are.

    Parameters
    ----------
    coefficients : CUDA array
        uint32 or int32, of shape (..., N), with any strides. N is a power of two, up to 2^30.
    x, y : array_like
        On the host: four integers from 0 to P each, or shape (K, 4) for K points. The words
        (a, b, c, d) stand for (a + bi) + (c + di)u.
    out : CUDA array, optional
        uint32 or int32, of the result's shape. It may overlap ``coefficients`` in any way.
    check : bool, default False
        Whether to wait for the device and refuse any word above P, which is otherwise reduced.
    stream : stream, optional
        Where the work is queued, by default on the first operand's stream.

    Returns
    -------
    array
        ``out``, or a new array of the input's dtype, of shape (..., 4) or (..., K, 4).

    Raises
    ------
    TypeError
        If an array is in the wrong memory or has the wrong dtype, or a coordinate is no integer.
    ValueError
        If a shape is wrong, a coordinate is out of range, or ``check`` finds a word above P.

    Examples
    --------
    >>> f = ng.to_device(np.array([5, 0, 0, 1], "uint32"))  # 5 + xy
    >>> u = (0, 0, 1, 0)  # Its square is 2 + i.
    >>> ng.to_host(ng.circle.eval_at_point(f, u, u)).tolist()
    [7, 1, 0, 0]
    """
    points, source = np.stack(rules.points(x, y), axis=-2), adopt_input(coefficients)
    rules.column_log_size("coefficients", source.shape, source.dtype, allow_one_word=True)
    chosen = choose_stream(stream, source._stream)
    operands.check_outputs(source, chosen, out=(out, _result_shape(source.shape, points.shape)))
    if check:
        operands.check_words("coefficients", source, stream)
    return run(_plan, None, (coefficients, _on_device(points, chosen)), out, chosen)


def _result_shape(source: Ints, points: Ints) -> Ints:
    return (*source[:-1], *points[:-2], 4)


def _on_device(points: np.ndarray[Any, Any], stream: Stream) -> Any:
    """Sends them as kernel arguments, which need no pinned memory and which a graph keeps."""
    result, pairs = empty(points.shape, WORD, stream=stream), points.ravel().view(np.int64).tolist()
    kernel = Kernel(arguments, (), _PAIRS_PER_LAUNCH)
    with queueing(stream, writes=(result,)):
        for start in range(0, len(pairs), _PAIRS_PER_LAUNCH):
            batch = pairs[start : start + _PAIRS_PER_LAUNCH]
            padding = [0] * (_PAIRS_PER_LAUNCH - len(batch))
            launch(kernel, stream, 1, result._address + 8 * start, len(batch), *batch, *padding)
    return result


def _plan(builder: Builder, _: None) -> None:
    source, points = builder.inputs
    log_n = operands.log_length(source)
    target = builder.result(_result_shape(source.shape, points.shape), source.dtype)
    if not target.size:
        return
    if not source.is_aligned():
        source = staged(builder, source)
    split = _split(source, log_n, target.size // 4, builder.device.multiprocessors)
    is_direct = operands.is_dense(target) and builder.overlap(source, target) is Overlap.NONE

    def partial_sums(rows: int) -> View:
        return target if rows == 1 and is_direct else builder.temporary((rows, *target.shape), WORD)

    rows = 1 << split.chunk_bits
    sums = partial_sums(rows)
    _add_chunk_sums(builder, source, points, sums, split)
    while rows > 1:
        fan_in = min(rows, _FAN_IN)
        rows //= fan_in
        fewer, count = partial_sums(rows), rows * target.size
        constants = (divisor(target.size), fan_in, count)
        _add_launch(builder, Kernel(row_sums, (), _THREADS), count, (sums, fewer), constants)
        sums = fewer
    if sums is not target:
        add_copy(builder, sums.broadcast_to(target.shape), target)


def _split(source: View, log_n: int, results: int, multiprocessors: int) -> _Split:
    word_bits = 2 if log_n >= 2 and operands.is_aligned_to(source, WIDEST) else 0
    lane_bits = min(5, max(0, log_n - word_bits - _FEWEST_ROW_BITS))
    vectors = results << log_n - word_bits
    busy_bits = (vectors // (_THREADS_PER_MULTIPROCESSOR * multiprocessors)).bit_length() - 1
    left = log_n - word_bits - lane_bits
    row_bits = min(left, _MOST_ROW_BITS, max(_FEWEST_ROW_BITS, busy_bits))
    return _Split(word_bits, lane_bits, row_bits, left - row_bits)


def _add_chunk_sums(
    builder: Builder, source: View, points: View, sums: View, split: _Split
) -> None:
    count, columns = points.size // 8, math.prod(source.shape[:-1])
    word_bits, lane_bits, row_bits, chunk_bits = split
    entries = (1 << word_bits + row_bits) + (1 << lane_bits) + (1 << chunk_bits)
    tables = builder.temporary((count, entries, 4), WORD)
    constants: tuple[Any, ...] = (tuple(split), divisor(entries), count * entries)
    _add_launch(builder, Kernel(bases, (), _THREADS), count * entries, (points, tables), constants)

    in_c_order = source._replace(strides=dense_strides(source.shape, 4))
    loops = loop_table(operands.columns_of(source, in_c_order), allow_single=True)
    tasks = count * columns << chunk_bits
    constants = (tuple(split), divisor(count), (source.strides[-1], entries, columns, tasks), loops)
    ahead = _ROWS_AHEAD if 1 << row_bits >= _ROWS_AHEAD else 1
    kernel = Kernel(chunk_sums, (1 << word_bits, ahead, len(loops)), _THREADS, resident=4)
    _add_launch(builder, kernel, tasks << lane_bits, (source, tables, sums), constants)


def _add_launch(
    builder: Builder, kernel: Kernel, threads: int, views: tuple[View, ...], constants: Any
) -> None:
    builder.steps.append(Launch(kernel, -(-threads // _THREADS), views, constants))


@device_function
def _basis_number(entry: int, split: Any) -> Any:
    """Which basis function a table's entry is."""
    word_bits, lane_bits, row_bits, _ = split
    rows, lanes = 1 << word_bits + row_bits, 1 << lane_bits
    if entry < rows:
        return entry >> word_bits << word_bits + lane_bits | entry & (1 << word_bits) - 1
    if entry < rows + lanes:
        return entry - rows << word_bits
    return entry - rows - lanes << word_bits + lane_bits + row_bits


@device_function
def _basis(number: int, x: Any, y: Any) -> Any:
    zero = types.uint32(0)
    product = y if number & 1 else (types.uint32(1), zero, zero, zero)
    number >>= 1
    while number:
        if number & 1:
            product = qm31_mul(product, x)
        x = qm31_mul(x, qm31_add(x, x))
        x, number = (m31_sub(x[0], 1), x[1], x[2], x[3]), number >> 1
    return product


@straight_line
def _centred(residue: UInt32) -> UInt32:
    """The bits of the signed residue of least size."""
    return UInt32(Int32(arithmetic.doubled(residue)) >> 1)


def arguments() -> Callable[..., None]:
    """Stores the first ``count`` of its arguments, which are two words each."""

    def write_arguments(
        target: int, count: int,
        a0: int, a1: int, a2: int, a3: int, b0: int, b1: int, b2: int, b3: int,
        c0: int, c1: int, c2: int, c3: int, d0: int, d1: int, d2: int, d3: int,
    ) -> None:  # fmt: skip
        pair, index = cuda.local.array(1, types.int64), thread_index()
        if index < count:
            pair[0] = (a0, a1, a2, a3, b0, b1, b2, b3, c0, c1, c2, c3, d0, d1, d2, d3)[index]
            _store(target + 8 * index, pair, 0)

    return write_arguments


def bases() -> Callable[..., None]:
    """``points`` is x and y for each point. The factors of rows are stored centred."""

    def tabulate_bases(points: int, tables: int, split: Any, entries: Any, count: int) -> None:
        index = block_index() * _THREADS + thread_index()
        if index >= count:
            return
        point, entry = divide(index, entries)
        x, y = value_at(points + 32 * point), value_at(points + 32 * point + 16)
        value = _basis(_basis_number(entry, split), x, y)
        if entry < 1 << split[0] + split[2]:
            value = _centred(value[0]), _centred(value[1]), _centred(value[2]), _centred(value[3])
        put_value(tables + 16 * index, value)

    return tabulate_bases


@straight_line
def _less_product(total: Int64, word: UInt32, centred: UInt32) -> Int64:
    """Subtracts, modulo P, any word times a centred residue: less than 2^61 in size."""
    # Reducing once leaves at most P + 1, whose negative is still a signed word.
    return total + arithmetic.signed_product(-arithmetic.reduce_once(word), centred)


@device_function
def _negated_residue(total: int) -> Any:
    positive = 4 * P - total
    return m31_add(m31_reduce(positive & P), positive >> 31)


def chunk_sums(width: int, ahead: int, table_length: int) -> Callable[..., None]:
    """``width`` words are read together, and ``ahead`` rows before any is used.

    Neighbouring lanes, then warps, take the points of one chunk, so that it crosses device memory
    once. ``sums`` is (chunk, column, point).
    """
    load, count = loader(width), width * ahead

    @device_function
    def weighted_sum(address: int, step: int, table: int, rows: int) -> Any:
        words, totals = cuda.local.array(count, types.uint32), cuda.local.array(4, types.int64)
        totals[0] = totals[1] = totals[2] = totals[3] = 0
        for _ in range(rows // ahead):
            for row in range(ahead):
                load(words, row, address + row * step)
            for k in range(count):
                factor = value_at(table + 16 * k)
                for j in range(4):
                    totals[j] = _less_product(totals[j], words[k], factor[j])
                    if k & 3 == 3 or k == count - 1:
                        # The same residue within 2^33 of zero has room for four more products.
                        totals[j] = 2 * (totals[j] >> 32) + (totals[j] & 0xFFFFFFFF)
            address, table = address + ahead * step, table + 16 * count
        a, b = _negated_residue(totals[0]), _negated_residue(totals[1])
        return a, b, _negated_residue(totals[2]), _negated_residue(totals[3])

    def sum_chunks(
        source: int, tables: int, sums: int, split: Any, points: Any, form: Any, loops: Any
    ) -> None:
        word_bits, lane_bits, row_bits, chunk_bits = split
        stride, entries, columns, tasks = form
        index = block_index() * _THREADS + thread_index()
        task, lane = index >> lane_bits, index & (1 << lane_bits) - 1
        piece, point = divide(min(task, tasks - 1), points)  # Spare lanes still join the shuffles.
        column, chunk = piece >> chunk_bits, piece & (1 << chunk_bits) - 1
        first = (chunk << row_bits + lane_bits) + lane << word_bits
        address = source + locate(column, loops)[0] + first * stride
        table = tables + 16 * entries * point
        total = weighted_sum(address, stride << lane_bits + word_bits, table, 1 << row_bits)
        table += 16 << word_bits + row_bits
        total = _sum_over_lanes(qm31_mul(total, value_at(table + 16 * lane)), lane_bits)
        if not lane and task < tasks:
            total = qm31_mul(total, value_at(table + 16 * ((1 << lane_bits) + chunk)))
            put_value(sums + 16 * ((chunk * columns + column) * points[0] + point), total)

    return sum_chunks


@device_function
def _from_lane(word: int, distance: int) -> Any:
    return types.uint32(cuda.shfl_xor_sync(WHOLE_WARP, types.int32(word), distance))


@device_function
def _sum_over_lanes(value: Any, lane_bits: int) -> Any:
    for bit in range(lane_bits):
        a, b = _from_lane(value[0], 1 << bit), _from_lane(value[1], 1 << bit)
        c, d = _from_lane(value[2], 1 << bit), _from_lane(value[3], 1 << bit)
        value = qm31_add(value, (a, b, c, d))
    return value


def row_sums() -> Callable[..., None]:
    """Row ``r`` of the target is the sum of the source's next ``fan_in`` rows."""

    def sum_rows(source: int, target: int, row_words: Any, fan_in: int, count: int) -> None:
        word = cuda.local.array(1, types.uint32)
        index = block_index() * _THREADS + thread_index()
        if index >= count:
            return
        row, place = divide(index, row_words)
        total = 0
        for k in range(fan_in):
            _load(word, 0, source + 4 * ((row * fan_in + k) * row_words[0] + place))
            total += word[0]
        word[0] = m31_add(m31_reduce(total & P), total >> 31)
        _store(target + 4 * index, word, 0)

    return sum_rows
