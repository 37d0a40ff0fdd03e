"""``eval_at_point``."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from numbagpu.arrays import Out
from numbagpu.arrays.creation import empty
from numbagpu.circle import sampling_kernels, words
from numbagpu.circle.sampling_kernels import PAIRS_PER_LAUNCH, THREADS
from numbagpu.circle.words import WORD
from numbagpu.core import circle_rules as rules
from numbagpu.core.layout import Ints, View
from numbagpu.jit.intrinsics.access import WIDEST
from numbagpu.jit.intrinsics.indexing import divisor, loop_table
from numbagpu.ops.steps import add_copy, staged
from numbagpu.runtime.dispatch.call import queueing, run
from numbagpu.runtime.dispatch.foreign import adopt_input
from numbagpu.runtime.dispatch.launcher import Kernel, Launch, launch
from numbagpu.runtime.dispatch.programs import Builder, Overlap
from numbagpu.runtime.dispatch.stream_choice import choose_stream
from numbagpu.runtime.streams.stream import Stream

_FEWEST_ROW_BITS, _MOST_ROW_BITS = 3, 6  # More rows thin out a stream's fixed work.
_THREADS_PER_MULTIPROCESSOR = 4096
_ROWS_AHEAD = 4
_FAN_IN = 64
_WRITER = Kernel(sampling_kernels.arguments, (), PAIRS_PER_LAUNCH)


class _Cut(NamedTuple):
    word_bits: int
    stream_bits: int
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
    """Each column's polynomial at QM31 points, which need not lie on the circle.

    ``x`` and ``y`` are on the host: four words each, giving shape (..., 4), or (K, 4), giving
    (..., K, 4). The coefficients cross device memory once, however many points there are.
    """
    points, source = np.stack(rules.points(x, y), axis=-2), adopt_input(coefficients)
    rules.column_log_size("coefficients", source.shape, source.dtype, allow_one_word=True)
    chosen = choose_stream(stream, source._stream)
    words.check_outputs(source, chosen, out=(out, _result_shape(source.shape, points.shape)))
    if check:
        words.check("coefficients", source, stream)
    return run(_plan, None, (coefficients, _on_device(points, chosen)), out, chosen)


def _result_shape(source: Ints, points: Ints) -> Ints:
    return (*source[:-1], *points[:-2], 4)


def _on_device(points: np.ndarray[Any, Any], stream: Stream) -> Any:
    """As kernel arguments, which need no pinned memory, never wait, and are kept by a graph."""
    result, pairs = empty(points.shape, WORD, stream=stream), points.ravel().view(np.int64).tolist()
    with queueing(stream, writes=(result,)):
        for start in range(0, len(pairs), PAIRS_PER_LAUNCH):
            batch = pairs[start : start + PAIRS_PER_LAUNCH]
            padding = [0] * (PAIRS_PER_LAUNCH - len(batch))
            launch(_WRITER, stream, 1, result._address + 8 * start, len(batch), *batch, *padding)
    return result


def _plan(builder: Builder, _: None) -> None:
    source, points = builder.inputs
    log_n = source.shape[-1].bit_length() - 1
    target = builder.result(_result_shape(source.shape, points.shape), source.dtype)
    if not target.size:
        return
    if not source.is_aligned():
        source = staged(builder, source)
    cut = _cut(source, log_n, target.size // 4, builder.device.multiprocessors)
    is_direct = words.is_dense(target) and builder.overlap(source, target) is Overlap.NONE

    def partial_sums(rows: int) -> View:
        return target if rows == 1 and is_direct else builder.temporary((rows, *target.shape), WORD)

    rows = 1 << cut.chunk_bits
    sums = partial_sums(rows)
    _add_chunk_sums(builder, source, points, sums, cut)
    while rows > 1:
        fan_in = min(rows, _FAN_IN)
        rows //= fan_in
        views, count = (sums, partial_sums(rows)), rows * target.size
        kernel = Kernel(sampling_kernels.row_sums, (), THREADS)
        builder.steps.append(
            Launch(kernel, -(-count // THREADS), views, (divisor(target.size), fan_in, count))
        )
        sums = views[1]
    if sums is not target:
        add_copy(builder, sums.broadcast_to(target.shape), target)


def _cut(source: View, log_n: int, results: int, multiprocessors: int) -> _Cut:
    word_bits = 2 if log_n >= 2 and words.is_aligned_to(source, WIDEST) else 0
    stream_bits = min(5, max(0, log_n - word_bits - _FEWEST_ROW_BITS))
    vectors = results << log_n - word_bits
    busy_bits = (vectors // (_THREADS_PER_MULTIPROCESSOR * multiprocessors)).bit_length() - 1
    left = log_n - word_bits - stream_bits
    row_bits = min(left, _MOST_ROW_BITS, max(_FEWEST_ROW_BITS, busy_bits))
    return _Cut(word_bits, stream_bits, row_bits, left - row_bits)


def _add_chunk_sums(builder: Builder, source: View, points: View, sums: View, cut: _Cut) -> None:
    count, columns = points.size // 8, math.prod(source.shape[:-1])
    entries = (1 << cut.word_bits + cut.row_bits) + (1 << cut.stream_bits) + (1 << cut.chunk_bits)
    tables = builder.temporary((count, entries, 4), WORD)
    constants: tuple[Any, ...] = (tuple(cut), divisor(entries), count * entries)
    kernel = Kernel(sampling_kernels.bases, (), THREADS)
    builder.steps.append(
        Launch(kernel, -(-count * entries // THREADS), (points, tables), constants)
    )

    loops, tasks = (
        loop_table(words.columns_in_order(source), allow_single=True),
        count * columns << cut.chunk_bits,
    )
    constants = (tuple(cut), divisor(count), (source.strides[-1], entries, columns, tasks), loops)
    ahead = _ROWS_AHEAD if 1 << cut.row_bits >= _ROWS_AHEAD else 1
    kernel = Kernel(
        sampling_kernels.chunk_sums, (1 << cut.word_bits, ahead, len(loops)), THREADS, resident=4
    )
    blocks = -(-(tasks << cut.stream_bits) // THREADS)
    builder.steps.append(Launch(kernel, blocks, (source, tables, sums), constants))
