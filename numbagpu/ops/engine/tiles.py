"""Maps with transposed operands.

A block reads a tile of each along its own fastest axis, ``across``, into shared memory. It then
computes along the leader's fastest axis, ``down``. The sides of a tile are chosen at run time, so
that an axis of three items does not idle a wide tile.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from numbagpu.core.layout import Axis, Ints, View
from numbagpu.jit import symbolic
from numbagpu.jit.symbolic import Item, SharedArray, Variable, constant, only_if, select
from numbagpu.ops.engine import loops
from numbagpu.ops.engine.expressions import Node, Nodes, beneath
from numbagpu.ops.engine.loops import THREAD_BITS, THREADS, Form, Scalars, Usage
from numbagpu.ops.engine.positions import Addresses, Divisor, Frame, Group, Nest, Words
from numbagpu.runtime.dispatch.launcher import Launch

_TILE_BYTES = 16384
_MOST_ITEMS = 4096
_FEWEST_ITEMS = 512  # Below this a tile idles most threads, and the caches do as well.


def tiled_launch(
    effects: Nodes, usage: Usage, views: Sequence[View], nest: list[Axis], scalars: Scalars
) -> Launch | None:
    down, *rest = nest
    for operand, size in usage.reads.items():
        if abs(down.strides[operand]) > size:
            across = min(rest, key=lambda axis: abs(axis.strides[operand]) or 1 << 63)
            if 0 < abs(across.strides[operand]) < abs(down.strides[operand]):
                break
    else:
        return None
    rest.remove(across)
    staged = tuple(k for k in usage.reads if 0 < abs(across.strides[k]) < abs(down.strides[k]))
    fitting = loops.floor_power(_TILE_BYTES // sum(usage.reads[k] for k in staged))
    items = min(_MOST_ITEMS, fitting, THREADS * usage.most_positions)
    tile_bits = items.bit_length() - 1
    whole_a, whole_d = ((axis.extent - 1).bit_length() for axis in (across, down))
    a_bits = min(whole_a, max(tile_bits // 2, tile_bits - whole_d))
    d_bits = tile_bits - a_bits
    if min(across.extent, 1 << a_bits) * min(down.extent, 1 << d_bits) < _FEWEST_ITEMS:
        return None

    short, rest = loops.is_short(nest), rest or [Axis(1, down.strides)]
    words: list[int] = []
    blocks = loops.volume(rest)
    for axis, bits in (across, a_bits), (down, d_bits):
        blocks *= (count := -(-axis.extent >> bits))
        words += *loops.divisor_words(count, short), axis.extent, bits, *axis.strides
    words += loops.nest_words(rest, short)
    form = Form(loops.accesses(views, 1, down.strides, ()), usage.scalars, short)
    specialization = (effects, staged, items // THREADS, len(rest))
    return loops.launch(tiled, specialization, form, usage, blocks, views, words, scalars)


class _Side:
    """One axis of the block's tile: log2 of its side, its length here, and its strides."""

    def __init__(self, frame: Frame, index: Item, starts: Addresses) -> None:
        tiles, extent, bits = Divisor(frame), frame.word(), frame.word()
        self.strides = frame.strides()
        self.rest, tile = tiles.divide(index)
        left = extent - (tile << bits)
        self.starts = frame.moved(starts, tile << bits, self.strides)
        self.bits = bits.to("int32")
        self.length = select(left < 1 << bits, left, 1 << bits).to("int32")


def _share(fast: _Side, slow: _Side) -> tuple[tuple[Item, Item], tuple[Item, Item], Item]:
    """A thread's items in a tile: the first one's two coordinates, the step, and how many.

    The threads form a patch that spans one side of the tile, so that every step is the same.
    """
    thread, spans_fast = symbolic.thread_index().to("int32"), fast.bits <= THREAD_BITS
    bits = select(spans_fast, fast.bits, THREAD_BITS - slow.bits)
    f, s = thread & (1 << bits) - 1, thread >> bits
    rows, columns = -(s - slow.length >> THREAD_BITS - bits), -(f - fast.length >> bits)
    count = select((f < fast.length) & (s < slow.length), select(spans_fast, rows, columns), 0)
    return (f, s), (select(spans_fast, 0, 1 << bits), select(spans_fast, THREADS >> bits, 0)), count


def tiled(
    form: Form, effects: Nodes, staged: Ints, per_thread: int, length: int
) -> Callable[..., None]:
    items = [x for x in beneath(effects) if x.operation == "item"]
    transposed = [x for x in items if x.detail in staged]
    direct = [x for x in items if x.detail not in staged]

    def tiled_map(words: Words) -> None:
        frame = Frame(form, words)
        across = _Side(frame, symbolic.block_index().to(frame.index), frame.starts)
        down = _Side(frame, across.rest, across.starts)
        starts = Nest(frame, length).locate(down.starts, down.rest)
        # The padding is a cell for each 32, or up to 32 in all if the tile has few rows.
        cells = THREADS * per_thread + max(THREADS * per_thread // 32, 32)
        tiles = {x: SharedArray(x.dtype.name, cells) for x in transposed}

        def cell_of(a: Item, d: Item) -> Any:
            """The padding spreads a column over the banks."""
            plain, row_bits = d << across.bits | a, select(across.bits > 5, across.bits, 5)
            return plain + (plain >> row_bits << select(down.bits < 5, 5 - down.bits, 0))

        def walk(first: Sequence[Item], step: Sequence[Item]) -> Iterator[tuple[Addresses, Item]]:
            def offsets(base: Addresses, a: Item, d: Item) -> Addresses:
                return frame.moved(frame.moved(base, a, across.strides), d, down.strides)

            addresses = offsets(starts, *first)
            steps = offsets([constant(0, "int64")] * len(starts), *step)
            for k in range(per_thread):
                yield addresses, cell_of(*first) + k * cell_of(*step)
                addresses = [symbolic.opaque(a + s) for a, s in zip(addresses, steps, strict=True)]

        def fetch(nodes: Sequence[Node], addresses: Addresses, is_inside: Item) -> list[Variable]:
            held = [Variable(constant(0, x.dtype.name)) for x in nodes]
            with only_if(is_inside):
                for x, variable in zip(nodes, held, strict=True):
                    (variable.value,) = symbolic.load(addresses[x.detail], x.dtype.name)
            return held

        first, step, count = _share(across, down)
        places = enumerate(walk(first, step))
        fetched = [(cell, fetch(transposed, at, k < count)) for k, (at, cell) in places]
        for cell, held in fetched:
            for x, variable in zip(transposed, held, strict=True):
                tiles[x][cell] = variable.value
        symbolic.syncthreads()

        first, step, count = _share(down, across)
        groups = []
        for k, (addresses, cell) in enumerate(walk(first[::-1], step[::-1])):
            groups.append(group := Group(frame, addresses))
            group.values = {x: [tiles[x][cell]] for x in transposed}
            for x, variable in zip(direct, fetch(direct, addresses, k < count), strict=True):
                group.values[x] = [variable.value]
        for k, group in enumerate(groups):
            with only_if(k < count):
                group.perform(effects)

    return symbolic.kernel_of(tiled_map)
