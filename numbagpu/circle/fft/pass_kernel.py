"""The kernel of one pass: each block takes a tile through some layers of a transform.

A pass interpolates, evaluates, or, in the middle of an extension, does the one and then the other
for each copy of the domain. See ``schedule`` for how the threads share a tile.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from numbagpu.circle import arithmetic
from numbagpu.circle.fft import registers
from numbagpu.circle.fft.schedule import (
    COLUMN,
    VECTOR_BITS,
    Side,
    Stage,
    exchange_weights,
    extent,
    route,
)
from numbagpu.core.layout import Ints
from numbagpu.jit.intrinsics.indexing import block_index, divide, locate, reverse_bits
from numbagpu.jit.language import cuda, device_function, types


class Pass(NamedTuple):
    """What a kernel is compiled for. A pass that does both directions may store what lies between
    them to ``kept``. The first pass of a call reduces its input, and applies any 1/N."""

    layers: Ints
    register_bits: int
    source: Side
    target: Side
    kept: Side | None
    interpolates: bool
    evaluates: bool
    is_first: bool

    @property
    def bits(self) -> Ints:
        return tuple(bit for bit, _ in self.source.weights)

    @property
    def column_bits(self) -> int:
        return sum(bit >= COLUMN for bit in self.bits)

    @property
    def is_column_first(self) -> bool:
        """Whether neighbouring blocks take one tile of many columns, so that the low layers' many
        twiddles stay in the cache. Otherwise they take neighbouring tiles, for DRAM's sake."""
        return 0 in self.layers

    @property
    def last_twiddle_bits(self) -> int:
        """Two full stages of strided inverse layers have no four adjacent registers to spare, so
        the second loads its twiddles in pairs."""
        is_full = self.register_bits == 5 and len(self.layers) == 10
        return 1 if is_full and self.interpolates and 0 not in self.layers else VECTOR_BITS

    def stages(self) -> tuple[Stage, ...]:
        """From the lowest layer up."""
        if not self.interpolates:
            return route(self.register_bits, self.layers, self.target, self.source)
        high = self.kept if self.evaluates else self.target
        return route(self.register_bits, self.layers, self.source, high)

    def shared_bytes(self) -> int:
        pairs = itertools.pairwise(self.stages())
        return 4 * max((extent(exchange_weights(*pair)) for pair in pairs), default=0)


def _sweep(
    stages: Sequence[Stage], inverse: bool, is_repeated: bool, last_twiddle_bits: int = VECTOR_BITS
) -> Any:
    """``sweep(words, thread, tile, table, node)`` goes through the stages in turn."""
    transform = registers.layers(
        stages[-1], inverse, last_twiddle_bits, is_repeated and len(stages) == 1
    )
    if len(stages) == 1:
        return device_function(
            lambda words, thread, _, table, node: transform(words, thread, table, node)
        )
    earlier = _sweep(stages[:-1], inverse, is_repeated)
    weights = exchange_weights(*(stages[-2:] if inverse else stages[:-3:-1]))
    give = registers.shared_mover(stages[-2], weights, stores=True)
    take = registers.shared_mover(stages[-1], weights, stores=False)
    may_be_read = len(stages) > 2 or is_repeated

    @device_function
    def sweep(words: Any, thread: int, tile: Any, table: int, node: int) -> None:
        earlier(words, thread, tile, table, node)
        if may_be_read:
            cuda.syncthreads()
        give(words, thread, tile)
        cuda.syncthreads()
        take(words, thread, tile)
        transform(words, thread, table, node)

    return sweep


@device_function
def _find_tile(grid: Any, fields: Any, is_column_first: bool) -> tuple[int, int]:
    """The block's column, and the position of its tile there. Each field is a mask of the tile's
    number, and shifts to the right and to the left."""
    slow, fast = divide(block_index(), grid)
    column, number = (fast, slow) if is_column_first else (slow, fast)
    position = 0
    for k in range(len(fields)):
        position |= (number >> fields[k][1] & fields[k][0]) << fields[k][2]
    return column, position


@device_function
def _offset(position: int, log_size: int, is_natural: bool) -> Any:
    """In bytes. Coefficients are shorter than their values, and repeat."""
    return 4 * (reverse_bits(position, log_size) if is_natural else position & (1 << log_size) - 1)


def transform(spec: Pass, table_length: int) -> Callable[..., None]:
    """For one direction. ``sizes`` are the log lengths of the source's and target's columns."""
    stages = spec.stages()[:: 1 if spec.interpolates else -1]
    sweep = _sweep(
        stages, spec.interpolates, is_repeated=False, last_twiddle_bits=spec.last_twiddle_bits
    )
    load, store = _loader(spec, stages[0]), registers.global_mover(stages[-1], spec.target, True)
    held, is_column_first = 1 << spec.register_bits, spec.is_column_first
    natural_source, natural_target = spec.source.is_natural, spec.target.is_natural
    column_bits = spec.column_bits

    def circle_pass(
        source: int,
        target: int,
        table: int,
        sizes: Any,
        grid: Any,
        fields: Any,
        count: int,
        loops: Any,
    ) -> None:
        tile = cuda.shared.array(0, types.uint32, alignment=16)
        words, thread = cuda.local.array(held, types.uint32), cuda.threadIdx.x
        column, position = _find_tile(grid, fields, is_column_first)
        source_rest, target_rest = locate(column, loops)
        columns = min(count - (column << column_bits), 1 << column_bits)
        source += source_rest + _offset(position, sizes[0], natural_source)
        target += target_rest + _offset(position, sizes[1], natural_target)
        load(words, thread, source, columns, sizes[0])
        sweep(words, thread, tile, table, (1 << sizes[1]) + position)
        store(words, thread, target, columns)

    return circle_pass


def extend(spec: Pass, table_length: int) -> Callable[..., None]:
    """For both directions, in storage order. ``kept_loops`` locate the coefficients' columns."""
    stages = spec.stages()
    rise, fall = _sweep(stages, True, is_repeated=False), _sweep(stages[::-1], False, True)
    load, store = _loader(spec, stages[0]), registers.global_mover(stages[0], spec.target, True)
    keep = registers.global_mover(stages[-1], spec.kept or spec.source, stores=True)
    copy = registers.mapper(stages[-1], lambda _, word, __: word)
    held, keeps, is_column_first = 1 << spec.register_bits, bool(spec.kept), spec.is_column_first
    column_bits = spec.column_bits

    def circle_extension(
        source: int,
        target: int,
        kept: int,
        inverse_table: int,
        table: int,
        sizes: Any,
        grid: Any,
        fields: Any,
        count: int,
        loops: Any,
        kept_loops: Any,
    ) -> None:
        tile = cuda.shared.array(0, types.uint32, alignment=16)
        coefficients, thread = cuda.local.array(held, types.uint32), cuda.threadIdx.x
        words = cuda.local.array(held, types.uint32)
        column, position = _find_tile(grid, fields, is_column_first)
        source_rest, target_rest = locate(column, loops)
        columns = min(count - (column << column_bits), 1 << column_bits)
        load(coefficients, thread, source + source_rest + 4 * position, columns, sizes[0])
        rise(coefficients, thread, tile, inverse_table, (1 << sizes[0]) + position)
        if keeps:
            keep(coefficients, thread, kept + locate(column, kept_loops)[1] + 4 * position, columns)
        # The loop counts in 32 bits, which the twiddles' indices then keep to.
        node, step = types.uint32((1 << sizes[1]) + position), types.uint32(1 << sizes[0])
        target += target_rest + 4 * position
        while True:
            copy(words, coefficients, 0)
            fall(words, thread, tile, table, node)
            store(words, thread, target, columns)
            node, target = types.uint32(node + step), target + 4 * step
            if node >= types.uint32(2 << sizes[1]):
                break

    return circle_extension


def _loader(spec: Pass, stage: Stage) -> Any:
    load, is_first = registers.global_mover(stage, spec.source, stores=False), spec.is_first
    prepare = registers.mapper(stage, arithmetic.shrink if spec.interpolates else _reduce)

    @device_function
    def load_residues(words: Any, thread: int, address: int, columns: int, log_n: int) -> None:
        load(words, thread, address, columns)
        if is_first:
            prepare(words, words, 1 << 32 - log_n)

    return load_residues


def _reduce(builder: Any, word: Any, _: Any) -> Any:
    return arithmetic.reduce(builder, word)
