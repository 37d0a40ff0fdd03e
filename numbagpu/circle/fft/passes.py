"""One pass over device memory, in which each block takes a tile through some of the layers.

A pass interpolates, or evaluates, or, in the middle of an extension, interpolates and then
evaluates once for each copy of the domain. ``stages`` says how a block's threads share its tile.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from numbagpu.circle import operands
from numbagpu.circle.fft import registers, tables
from numbagpu.circle.fft.stages import (
    COLUMN,
    VECTOR_BITS,
    Placement,
    Stage,
    choose_stages,
    exchange_weights,
    extent,
)
from numbagpu.circle.fft.tiling import Tiling
from numbagpu.core.layout import Axis, Ints, View
from numbagpu.jit.intrinsics.access import WIDEST
from numbagpu.jit.intrinsics.indexing import (
    block_index,
    divide,
    divisor,
    locate,
    loop_table,
    reverse_bits,
)
from numbagpu.jit.language import cuda, device_function, types
from numbagpu.runtime.dispatch.launcher import Kernel, Launch
from numbagpu.runtime.dispatch.programs import Builder

_BIT_FIELDS = 4
_NEIGHBOUR_BITS = 3


class Pass(NamedTuple):
    """``log_source`` and ``log_target`` are the log lengths of the columns read and written."""

    tiling: Tiling
    log_source: int
    log_target: int
    interpolates: bool
    evaluates: bool
    natural: bool

    @property
    def extends(self) -> bool:
        return self.interpolates and self.evaluates

    @property
    def log_tiled(self) -> int:
        """The log length of what is cut into tiles. A block that extends makes all the copies."""
        return self.log_source if self.interpolates else self.log_target

    @property
    def is_packed(self) -> bool:
        """Whether a tile holds several columns."""
        return self.log_tiled < self.tiling.tile_bits

    @property
    def can_work_in_place(self) -> bool:
        """Whether no block writes where another reads, if the source begins the target."""
        if self.log_source != self.log_target:
            return self.interpolates and not self.is_packed
        return self.log_tiled <= self.tiling.tile_bits or not self.natural

    def accepts(self, view: View) -> bool:
        """Whether the kernel can read or write the view as it lies."""
        if self.is_packed or view.shape[-1] < WIDEST // 4:
            return operands.is_dense(view)
        return operands.is_aligned_to(view, WIDEST)

    def tile(self) -> Ints:
        """The bits of its layers, and then those that make the longest runs in memory."""
        positions = range(self.log_tiled)[:: -1 if self.natural else 1]
        wanted = dict.fromkeys((*self.tiling.layers, *positions, *range(COLUMN, 2 * COLUMN)))
        return tuple(sorted(itertools.islice(wanted, self.tiling.tile_bits)))

    def specialization(self, is_first: bool, stores_coefficients: bool) -> Specialization:
        return Specialization(
            layers=tuple(self.tiling.layers),
            register_bits=self.tiling.register_bits,
            source=self._placement(self.log_source, self.natural and self.interpolates),
            target=self._placement(self.log_target, self.natural and self.evaluates),
            interpolates=self.interpolates,
            evaluates=self.evaluates,
            is_first=is_first,
            stores_coefficients=stores_coefficients,
        )

    def _placement(self, log_size: int, natural: bool) -> Placement:
        def weight(bit: int) -> int:
            if bit >= COLUMN:
                return 1 << log_size + bit - COLUMN
            return 0 if bit >= log_size else 1 << (log_size - 1 - bit if natural else bit)

        weights = tuple((bit, weight(bit)) for bit in self.tile())
        return Placement(weights, min(VECTOR_BITS, log_size), natural)


class Specialization(NamedTuple):
    """What a pass's kernel is compiled for. It has no lengths, so that many can share a kernel.

    The first pass of a call reduces its input, and applies any 1/N.
    """

    layers: Ints
    register_bits: int
    source: Placement
    target: Placement
    interpolates: bool
    evaluates: bool
    is_first: bool
    stores_coefficients: bool

    @property
    def threads(self) -> int:
        return 1 << len(self.source.weights) - self.register_bits

    @property
    def column_bits(self) -> int:
        return sum(bit >= COLUMN for bit, _ in self.source.weights)

    @property
    def is_column_first(self) -> bool:
        """Whether neighbouring blocks take one tile of many columns.

        That keeps the low layers' many twiddles in the cache. In other passes neighbouring blocks
        take neighbouring tiles, which suits DRAM.
        """
        return 0 in self.layers

    @property
    def last_twiddle_bits(self) -> int:
        """Two full stages of strided inverse layers have no four adjacent registers to spare.

        The second of them therefore loads its twiddles in pairs.
        """
        is_full = self.register_bits == 5 and len(self.layers) == 10
        return 1 if is_full and self.interpolates and 0 not in self.layers else VECTOR_BITS

    def stages(self) -> tuple[Stage, ...]:
        """From the lowest layer up."""
        if not self.interpolates:
            return choose_stages(self.register_bits, self.layers, self.target, self.source)
        coefficients = self.source if self.stores_coefficients else None
        high = coefficients if self.evaluates else self.target
        return choose_stages(self.register_bits, self.layers, self.source, high)

    def shared_bytes(self) -> int:
        pairs = itertools.pairwise(self.stages())
        return 4 * max((extent(exchange_weights(*pair)) for pair in pairs), default=0)

    def registers(self) -> int:
        """How many a thread needs, so as not to spill."""
        words = (self.interpolates + self.evaluates) << self.register_bits
        # Gathering reversed words from several columns takes guards and addresses besides.
        gathers = self.source.is_natural and self.column_bits > 0
        return max(64, 2 * words + 16 * gathers)


def add_pass(
    builder: Builder, step: Pass, source: View, target: View, coefficients: View | None, first: bool
) -> None:
    """The pass must accept the views. Only one that extends can store ``coefficients``."""
    spec = step.specialization(first, coefficients is not None)
    views = (source, target, coefficients or target) if step.extends else (source, target)
    count, loops = math.prod(source.shape[:-1]), _column_loops(views, spec.column_bits)
    groups = -(-count >> spec.column_bits)
    tiles = 1 << max(step.log_tiled - step.tiling.tile_bits, 0)
    grid = divisor(groups if spec.is_column_first else tiles)
    constants = ((step.log_source, step.log_target), grid, _bit_fields(step), count, *loops)
    twiddles = [tables.request(builder, step.log_source, True)] if step.interpolates else []
    twiddles += [tables.request(builder, step.log_target, False)] if step.evaluates else []
    shared_bytes = spec.shared_bytes()
    resident = builder.device.resident_blocks(spec.threads, spec.registers(), shared_bytes)
    make = extend if step.extends else transform
    kernel = Kernel(make, (spec, len(loops[0])), spec.threads, shared_bytes, resident)
    builder.steps.append(Launch(kernel, groups * tiles, (*views, *twiddles), constants))


def _column_loops(views: Sequence[View], column_bits: int) -> list[tuple[Ints, ...]]:
    """For each view after the source, a table that locates a tile's columns in the two."""
    if column_bits:
        axes = [Axis(1, tuple(4 * view.shape[-1] << column_bits for view in views))]
    else:
        axes = operands.columns_of(*views)
    return [
        loop_table([Axis(n, (strides[0], strides[k])) for n, strides in axes], allow_single=True)
        for k in range(1, len(views))
    ]


def _bit_fields(step: Pass) -> tuple[Ints, ...]:
    """Where the bits of a tile's number go in its position: masks, with a right and a left shift.

    The copies of a blow-up come early, so that they find their coefficients in the cache.
    """
    tile = step.tile()
    rest = [bit for bit in range(step.log_tiled) if bit not in tile]
    copies = [bit for bit in rest if bit >= step.log_source]
    order = list(dict.fromkeys((*rest[:_NEIGHBOUR_BITS], *copies, *rest)))
    fields = []
    for _, pairs in itertools.groupby(enumerate(order), key=lambda pair: pair[1] - pair[0]):
        (first, bit), *others = pairs
        fields.append(((2 << len(others)) - 1, first, bit))
    return (*fields, *[(0, 0, 0)] * (_BIT_FIELDS - len(fields)))


@device_function
def _find_tile(grid: Any, fields: Any, is_column_first: bool) -> tuple[int, int]:
    """The block's column, and the position of its tile there."""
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


def transform(spec: Specialization, table_length: int) -> Callable[..., None]:
    """For one direction. ``sizes`` are the log lengths of the source's and target's columns."""
    stages = spec.stages()[:: 1 if spec.interpolates else -1]
    load = registers.loader(stages[0], spec.source, spec.is_first, spec.interpolates)
    do_layers = registers.transformer(stages, spec.interpolates, False, spec.last_twiddle_bits)
    store = registers.storer(stages[-1], spec.target)
    per_thread, column_bits, column_first = stages[0].words, spec.column_bits, spec.is_column_first
    natural_source, natural_target = spec.source.is_natural, spec.target.is_natural

    def circle_pass(
        source: int, target: int, table: int,
        sizes: Any, grid: Any, fields: Any, count: int, loops: Any,
    ) -> None:  # fmt: skip
        shared = cuda.shared.array(0, types.uint32, alignment=16)
        words, thread = cuda.local.array(per_thread, types.uint32), cuda.threadIdx.x
        column, position = _find_tile(grid, fields, column_first)
        source_column, target_column = locate(column, loops)
        columns = min(count - (column << column_bits), 1 << column_bits)
        source += source_column + _offset(position, sizes[0], natural_source)
        target += target_column + _offset(position, sizes[1], natural_target)
        load(words, thread, source, columns, 1 << 32 - sizes[0])
        do_layers(words, words, thread, shared, table, (1 << sizes[1]) + position)
        store(words, thread, target, columns)

    return circle_pass


def extend(spec: Specialization, table_length: int) -> Callable[..., None]:
    """For both directions, in storage order. ``saved`` is where the coefficients may go."""
    stages = spec.stages()
    load = registers.loader(stages[0], spec.source, spec.is_first, divides=True)
    interpolate = registers.transformer(stages, inverse=True, in_loop=False)
    evaluate = registers.transformer(stages[::-1], inverse=False, in_loop=True)
    save, saves = registers.storer(stages[-1], spec.source), spec.stores_coefficients
    store = registers.storer(stages[0], spec.target)
    per_thread, column_bits, column_first = stages[0].words, spec.column_bits, spec.is_column_first

    def circle_extension(
        source: int, target: int, saved: int, inverse_table: int, table: int,
        sizes: Any, grid: Any, fields: Any, count: int, loops: Any, saved_loops: Any,
    ) -> None:  # fmt: skip
        shared = cuda.shared.array(0, types.uint32, alignment=16)
        words, thread = cuda.local.array(per_thread, types.uint32), cuda.threadIdx.x
        values = cuda.local.array(per_thread, types.uint32)
        column, position = _find_tile(grid, fields, column_first)
        source_column, target_column = locate(column, loops)
        columns = min(count - (column << column_bits), 1 << column_bits)
        load(words, thread, source + source_column + 4 * position, columns, 1 << 32 - sizes[0])
        interpolate(words, words, thread, shared, inverse_table, (1 << sizes[0]) + position)
        if saves:
            save(words, thread, saved + locate(column, saved_loops)[1] + 4 * position, columns)
        # The loop counts in 32 bits, which the twiddles' indices then keep to.
        node, step = types.uint32((1 << sizes[1]) + position), types.uint32(1 << sizes[0])
        target += target_column + 4 * position
        while True:
            evaluate(values, words, thread, shared, table, node)
            store(values, thread, target, columns)
            node, target = types.uint32(node + step), target + 4 * step
            if node >= types.uint32(2 << sizes[1]):
                break

    return circle_extension
