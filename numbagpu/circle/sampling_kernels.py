"""The kernels of ``eval_at_point``: a sum of coefficients times basis functions.

A basis function is a product over the bits of its number. The number is cut into (chunk, row,
lane, word of a vector), and each part's factor comes from a small table. A few lanes sum a chunk:
a coefficient costs four wide multiplications by the factor of its row and word, which all lanes
share, and the factors of lane and chunk are applied once at the end.

``cut`` is the number of bits of word, lane, row and chunk. A point's table is the QM31 factors of
rows and words, then of lanes, then of chunks.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numbagpu.circle import arithmetic
from numbagpu.circle.arithmetic import WIDE, WORD
from numbagpu.circle.field import m31_add, m31_reduce, m31_sub, on_words, qm31_add, qm31_mul
from numbagpu.core.circle_rules import P
from numbagpu.jit.intrinsics.access import loader, storer
from numbagpu.jit.intrinsics.indexing import block_index, divide, locate, thread_index
from numbagpu.jit.intrinsics.warps import WHOLE_WARP
from numbagpu.jit.language import cuda, device_function, intrinsic, types

THREADS = 256
PAIRS_PER_LAUNCH = 16  # Of words: four points.
_load, _store, _load_value, _store_value = loader(1), storer(1), loader(4), storer(4)


@device_function
def _value_at(address: int) -> Any:
    value = cuda.local.array(4, types.uint32)
    _load_value(value, 0, address)
    return value[0], value[1], value[2], value[3]


@device_function
def _put_value(address: int, value: Any) -> None:
    words = cuda.local.array(4, types.uint32)
    words[0], words[1], words[2], words[3] = value
    _store_value(address, words, 0)


@device_function
def _basis_number(entry: int, cut: Any) -> Any:
    """Which basis function a table's entry is."""
    word_bits, lane_bits, row_bits, _ = cut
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


@intrinsic
def _centred(_: Any, word: Any) -> Any:
    """The bits of the signed residue of least size."""
    return on_words(
        lambda builder, w: builder.ashr(arithmetic.to_factor(builder, w), WORD(1)), word
    )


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
    """``points`` is x and y for each point. The factors of rows are stored signed."""

    def tabulate_bases(points: int, tables: int, cut: Any, entries: Any, count: int) -> None:
        index = block_index() * THREADS + thread_index()
        if index >= count:
            return
        point, entry = divide(index, entries)
        x, y = _value_at(points + 32 * point), _value_at(points + 32 * point + 16)
        value = _basis(_basis_number(entry, cut), x, y)
        if entry < 1 << cut[0] + cut[2]:
            value = _centred(value[0]), _centred(value[1]), _centred(value[2]), _centred(value[3])
        _put_value(tables + 16 * index, value)

    return tabulate_bases


@intrinsic
def _less_product(_: Any, total: Any, word: Any, factor: Any) -> Any:
    """Subtracts, modulo P, any word times a signed residue: less than 2^61 in size."""

    def codegen(_: Any, builder: Any, __: Any, args: Any) -> Any:
        # At most P + 1 is left, so its negative is a signed word.
        negated = builder.neg(arithmetic.lower(builder, args[1]))
        product = builder.mul(builder.sext(negated, WIDE), builder.sext(args[2], WIDE))
        return builder.add(args[0], product)

    return types.int64(types.int64, types.uint32, types.uint32), codegen


@device_function
def _less_products(totals: Any, word: int, factor: Any) -> Any:
    a, b = _less_product(totals[0], word, factor[0]), _less_product(totals[1], word, factor[1])
    return (
        a,
        b,
        _less_product(totals[2], word, factor[2]),
        _less_product(totals[3], word, factor[3]),
    )


@device_function
def _shrunk(total: int) -> Any:
    """The same residue within 2^33 of zero, which leaves room for four more products."""
    return 2 * (total >> 32) + (total & 0xFFFFFFFF)


@device_function
def _negated_residue(total: int) -> Any:
    positive = 4 * P - total
    return m31_add(m31_reduce(positive & P), positive >> 31)


def chunk_sums(width: int, ahead: int, table_length: int) -> Callable[..., None]:
    """``width`` words are read together, and ``ahead`` rows before any is used.

    Neighbouring lanes, then warps, take the points of one chunk, so that it crosses device memory
    once. ``sums`` is (chunk, column, point).
    """
    load, held = loader(width), width * ahead

    @device_function
    def weighted_sum(address: int, step: int, table: int, rows: int) -> Any:
        words, zero = cuda.local.array(held, types.uint32), types.int64(0)
        totals = zero, zero, zero, zero
        for _ in range(rows // ahead):
            for row in range(ahead):
                load(words, row, address + row * step)
            for k in range(held):
                totals = _less_products(totals, words[k], _value_at(table + 16 * k))
                if k & 3 == 3 or k == held - 1:
                    totals = (
                        _shrunk(totals[0]),
                        _shrunk(totals[1]),
                        _shrunk(totals[2]),
                        _shrunk(totals[3]),
                    )
            address, table = address + ahead * step, table + 16 * held
        a, b = _negated_residue(totals[0]), _negated_residue(totals[1])
        return a, b, _negated_residue(totals[2]), _negated_residue(totals[3])

    def sum_chunks(
        source: int, tables: int, sums: int, cut: Any, points: Any, form: Any, loops: Any
    ) -> None:
        word_bits, lane_bits, row_bits, chunk_bits = cut
        stride, entries, columns, tasks = form
        index = block_index() * THREADS + thread_index()
        task, lane = index >> lane_bits, index & (1 << lane_bits) - 1
        piece, point = divide(min(task, tasks - 1), points)  # Spare lanes still join the shuffles.
        column, chunk = piece >> chunk_bits, piece & (1 << chunk_bits) - 1
        first = (chunk << row_bits + lane_bits) + lane << word_bits
        address, table = (
            source + locate(column, loops)[0] + first * stride,
            tables + 16 * entries * point,
        )
        total = weighted_sum(address, stride << lane_bits + word_bits, table, 1 << row_bits)
        table += 16 << word_bits + row_bits
        total = _over_lanes(qm31_mul(total, _value_at(table + 16 * lane)), lane_bits)
        if not lane and task < tasks:
            total = qm31_mul(total, _value_at(table + 16 * ((1 << lane_bits) + chunk)))
            _put_value(sums + 16 * ((chunk * columns + column) * points[0] + point), total)

    return sum_chunks


@device_function
def _from_lane(word: int, distance: int) -> Any:
    return types.uint32(cuda.shfl_xor_sync(WHOLE_WARP, types.int32(word), distance))


@device_function
def _over_lanes(value: Any, lane_bits: int) -> Any:
    for bit in range(lane_bits):
        a, b = _from_lane(value[0], 1 << bit), _from_lane(value[1], 1 << bit)
        value = qm31_add(
            value, (a, b, _from_lane(value[2], 1 << bit), _from_lane(value[3], 1 << bit))
        )
    return value


def row_sums() -> Callable[..., None]:
    """Row ``r`` of the target is the sum of the source's next ``fan_in`` rows."""

    def sum_rows(source: int, target: int, row_words: Any, fan_in: int, count: int) -> None:
        word = cuda.local.array(1, types.uint32)
        index = block_index() * THREADS + thread_index()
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
