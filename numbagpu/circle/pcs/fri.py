"""FRI as one program. Its channel is on the device, so that no layer waits for the host."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numbagpu.arrays.transfer.download import to_host
from numbagpu.circle import arithmetic
from numbagpu.circle.blake2s import compress, initialize
from numbagpu.circle.domains import half_coset
from numbagpu.circle.fft import tables
from numbagpu.circle.field import m31_reduce, qm31_add, qm31_mul, qm31_sub
from numbagpu.circle.operands import WORD, put_value, value_at, word_at
from numbagpu.circle.pcs.gathering import Request
from numbagpu.circle.pcs.hashing import add_nodes, load_hash, store_hash
from numbagpu.core.circle_rules import P
from numbagpu.core.layout import View
from numbagpu.core.pcs.fri import Layer
from numbagpu.core.pcs.merkle import Indices, hashes_of
from numbagpu.jit.intrinsics.indexing import block_index, thread_index
from numbagpu.jit.language import cuda, types
from numbagpu.jit.straight_line import straight_line
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.launcher import Kernel, Launch
from numbagpu.runtime.dispatch.programs import Builder
from numbagpu.runtime.streams.stream import Stream

_THREADS = 256
_times_twiddle = straight_line(arithmetic.times_doubled)


class Layers:
    """Commits to ``first``, which has a row for each element, and to the layers that follow it.

    ``channel`` is a digest on the device, which this changes.
    """

    def __init__(
        self, first: Any, layers: tuple[Layer, ...], channel: Any, last: int, stream: Stream
    ) -> None:
        rows: Any = run(_plan, layers, (first, channel), None, stream)
        self._arrays, count = (first, rows), len(layers)
        starts = [rows._address + 32 * row for row in _first_rows(layers)]
        self._heaps = np.array(starts[2::2])
        self._elements = np.array([first._address, *starts[3::2]])
        head = to_host(rows[: count + -(-last // 2)], stream=stream)
        self.roots, self.last = hashes_of(head[:count]), head[count:].reshape(-1, 4)[:last]

    def elements(self, layers: Indices, positions: Indices) -> Request:
        return Request(self._arrays, self._elements[layers] + 16 * positions, 2)

    def nodes(self, layers: Indices, numbers: Indices) -> Request:
        return Request((), self._heaps[layers] + 32 * numbers, 3)


def _first_rows(layers: Sequence[Layer]) -> list[int]:
    """In rows of eight words: the roots, the last layer, and each heap and inner layer in turn."""
    folded = [1 << layer.log_size - layer.folds - 1 for layer in layers]
    sizes = [n for k, layer in enumerate(layers) for n in (2 << layer.height, folded[k])]
    return [*itertools.accumulate([0, len(layers), sizes[-1], *sizes[:-1]])]


def _plan(builder: Builder, layers: tuple[Layer, ...]) -> None:
    (elements, channel), starts, height = builder.inputs, _first_rows(layers), layers[0].log_size
    builder.declare_output(1)
    rows = builder.result((starts[-1], 8), WORD)
    roots, last, *parts = (rows.narrow(0, *each) for each in itertools.pairwise(starts))
    betas, challenge = builder.temporary((height, 4), WORD), Kernel(challenges, (), 1)
    steps = zip(layers, parts[::2], [*parts[1::2], last], strict=True)
    for number, (layer, heap, following) in enumerate(steps):
        add_nodes(builder, elements, 4 << layer.leaf_bits, heap, layer.height)
        views = heap, channel, roots.narrow(0, number, number + 1), betas
        builder.steps.append(Launch(challenge, 1, views, (layer.folds,)))
        for k in range(layer.folds):
            log_size, target = layer.log_size - k, following
            if k < layer.folds - 1:
                target = builder.temporary((1 << log_size - 1, 4), WORD)
            add_fold(builder, elements, betas.narrow(0, k, k + 1), target, height, log_size)
            elements = target


def add_fold(
    builder: Builder, source: View, beta: View, target: View, height: int, log_size: int
) -> None:
    """The first fold divides by y, which the transforms' table of reciprocals lacks."""
    count = 1 << log_size - 1
    if log_size < height:
        twiddles = tables.request(builder, height, True).narrow(0, count, 2 * count)
    else:
        twiddles = builder.temporary((count,), WORD)
        builder.steps.append(half_coset(log_size - 1).of_y().launch(twiddles, True, doubled=True))
    kernel, views = Kernel(folds, (), _THREADS), (source, twiddles, beta, target)
    builder.steps.append(Launch(kernel, -(-count // _THREADS), views, (log_size - 1,)))


def challenges() -> Callable[..., None]:
    """One thread mixes a root, and draws beta. It leaves the squares that further folds take."""

    def mix_and_draw(heap: int, channel: int, root: int, betas: int, count: int) -> None:
        state, block = cuda.local.array(8, types.uint32), cuda.local.array(16, types.uint32)
        load_hash(block, channel)
        load_hash(state, heap + 32)
        store_hash(root, state)
        for k in range(8):
            block[8 + k] = state[k]
        draws, largest = -1, types.uint32(2 * P)
        while largest >= 2 * P:
            initialize(state)
            compress(state, block, 64 if draws < 0 else 37, True)
            if draws < 0:
                store_hash(channel, state)
                for k in range(8):
                    block[k], block[8 + k] = state[k], 0
            else:
                largest = state[0]
                for k in range(8):
                    largest = max(largest, state[k])
            block[8] = draws = draws + 1
        beta = (
            m31_reduce(state[0]),
            m31_reduce(state[1]),
            m31_reduce(state[2]),
            m31_reduce(state[3]),
        )
        for k in range(count):
            put_value(betas + 16 * k, beta)
            beta = qm31_mul(beta, beta)

    return mix_and_draw


def folds() -> Callable[..., None]:
    def fold_pairs(source: int, twiddles: int, beta: int, target: int, log_count: int) -> None:
        index = block_index() * _THREADS + thread_index()
        if index >> log_count:
            return
        even, odd = value_at(source + 32 * index), value_at(source + 32 * index + 16)
        (a, b, c, d), w = qm31_sub(even, odd), word_at(twiddles + 4 * index)
        part = (
            _times_twiddle(a, w),
            _times_twiddle(b, w),
            _times_twiddle(c, w),
            _times_twiddle(d, w),
        )
        put_value(
            target + 16 * index, qm31_add(qm31_add(even, odd), qm31_mul(value_at(beta), part))
        )

    return fold_pairs
