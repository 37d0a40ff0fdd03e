"""Reductions. A *team* of threads takes each result, and the order of its terms is fixed.

A team's members are neighbours if the reduced axes are the fastest in memory. Otherwise the
neighbours take different results, ``across`` them. A long reduction is cut into *parts*, whose
states a further launch reduces, since atomic additions would give other bits at each run.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from numbagpu.core.layout import Axis, DType, Ints, View
from numbagpu.jit import symbolic
from numbagpu.jit.intrinsics.access import WIDEST
from numbagpu.jit.symbolic import Item, SharedArray, Variable, loop_while, only_if, select
from numbagpu.ops.engine import loops
from numbagpu.ops.engine.expressions import Node, Nodes, combined, item, store
from numbagpu.ops.engine.loops import (
    SHORT,
    THREAD_BITS,
    THREADS,
    WIDE,
    Form,
    Scalars,
    Usage,
    usage_of,
)
from numbagpu.ops.engine.monoids import State, Term
from numbagpu.ops.engine.positions import Divisor, Frame, Group, Nest, Words
from numbagpu.runtime.dispatch.launcher import Launch
from numbagpu.runtime.dispatch.programs import Builder, Sizer

Terms = tuple[Term, ...]

_BLOCKS_PER_MULTIPROCESSOR = 16  # Two waves of resident blocks.
_WARP_BITS = 5
_MOST_STATE_BYTES = 64  # In one thread.
# A thread adds up so many batches one after another, or fewer. That bounds a sum's error.
_MOST_BATCHES, _BATCHES_IN_A_PART = 32, 8


@functools.cache
def _summary(terms: Terms, effects: Nodes) -> tuple[Usage, Usage, int]:
    """What the terms use, what they and the effects do, and the bytes of their states."""
    nodes = tuple(x for term in terms for x in term.state)
    return usage_of(nodes), usage_of(nodes + effects), sum(x.dtype.itemsize for x in nodes)


def add_reduction(
    builder: Builder,
    terms: Terms,
    effects: Nodes,
    views: Sequence[View],
    rank: int,
    scalars: Scalars = None,
) -> None:
    """Reduces the terms over all axes from ``rank`` on, then performs the effects for each result.

    The views are aligned and have one shape, and those that the effects use do not move along the
    reduced axes. Nothing that is written overlaps what is read.
    """
    shape, wanted = views[0].shape, _BLOCKS_PER_MULTIPROCESSOR * builder.device.multiprocessors
    if 0 in shape[:rank]:
        return
    grid = _Grid(terms, effects, views, rank, wanted)
    if (parts := grid.spread(grid.results, grid.count)[2]) == 1:
        builder.steps.append(grid.launch(1, (0,) * len(views), scalars))
        return

    order = [axis for axis in views[grid.leader].order() if axis < rank]
    order.insert(0 if grid.across else rank, rank)
    stores, merges, partials = _through_memory(terms, len(views))
    kept = shape[:rank]
    states = [builder.temporary((*kept, parts), dtype, order) for dtype in partials]
    first = _Grid(terms, stores, [*views, *(_still(x, shape, rank) for x in states)], rank, wanted)
    between = (0,) * len(views) + tuple(x.strides[rank] for x in states)
    builder.steps.append(first.launch(parts, between, scalars))
    others = [_still(x, (*kept, parts), rank) for x in views]
    add_reduction(builder, merges, effects, [*others, *states], rank, scalars)


def _still(view: View, shape: Ints, rank: int) -> View:
    """With that shape, and no movement from axis ``rank`` on."""
    return View(shape, view.strides[:rank] + (0,) * (len(shape) - rank), *view[2:])


@functools.cache
def _through_memory(terms: Terms, first: int) -> tuple[Nodes, Terms, list[DType]]:
    """Stores of the states in operands from ``first`` on, terms that read them, and dtypes."""
    stores: list[Node] = []
    merges = []
    for number, term in enumerate(terms):
        places = list(enumerate(term.state, first + len(stores)))
        stores += [store(k, combined(number, j, x.dtype)) for j, (k, x) in enumerate(places)]
        merges.append(Term(term.monoid, tuple(item(k, x.dtype) for k, x in places)))
    return tuple(stores), tuple(merges), [x.dtype for x in stores]


class _Grid:
    """How the work is spread. A *batch* is the ``unroll`` groups that a thread has in flight."""

    def __init__(
        self, terms: Terms, effects: Nodes, views: Sequence[View], rank: int, wanted_blocks: int
    ) -> None:
        reading, self._usage, state_bytes = _summary(terms, effects)
        self._terms, self._effects, self._views = terms, effects, views
        self._rank, self._wanted_blocks = rank, wanted_blocks
        self.leader = k = min(reading.reads, key=lambda k: views[k].strides.count(0), default=0)
        self._kept = kept = loops.merged(views, range(rank), k)
        self._reduced = reduced = loops.merged(views, range(rank, len(views[0].shape)), k)
        self.across = kept[0].extent > 1 and (
            reduced[0].extent == 1
            or 0 < abs(kept[0].strides[k]) < (abs(reduced[0].strides[k]) or 1 << 63)
        )

        nest, other = (kept, reduced) if self.across else (reduced, kept)
        extent, self._steps = nest[0]
        width = min(WIDEST // reading.widest, reading.most_positions)
        if self.across:
            width = min(width, loops.floor_power(_MOST_STATE_BYTES // state_bytes))
        around = nest[1:] + other if other[0].extent > 1 else nest[1:]
        self._accesses = loops.accesses(views, width, self._steps, around)
        if self._accesses[k] != WIDE or (extent % width and (self.across or len(nest) > 1)):
            width, self._accesses = 1, loops.accesses(views, 1, self._steps, ())
        nest[0] = loops.grouped(nest[0], width)
        self._width, self._edges = width, extent % width
        self._unroll = min(8 if width == 1 else 4, reading.most_positions // width)

        self.results, self.count = loops.volume(kept), loops.volume(reduced)

    def spread(self, results: int, count: int) -> tuple[int, int, int]:
        """For so many groups of results and of terms: log2 of a team, a part's blocks, the parts.

        With too few batches each, a team's members would spend their time combining their states.
        """
        wanted, whole = self._wanted_blocks, max(count // self._unroll, 1).bit_length() - 1
        filling = max(wanted * THREADS // results - 1, 0).bit_length()
        if self.across:
            most = THREAD_BITS - min((results - 1).bit_length(), _WARP_BITS)
            bits = min(most, filling, whole - 1)
        else:
            coalescing = max(min(whole, _WARP_BITS), count > 1)
            bits = min(max(coalescing, whole - 2, min(filling, whole)), THREAD_BITS)
        bits = max(bits, 0)
        blocks, batches = -(-results >> THREAD_BITS - bits), -(-count // (self._unroll << bits))
        if batches <= (_MOST_BATCHES if blocks >= wanted else _BATCHES_IN_A_PART):
            return bits, blocks, 1
        each = max(2, min(batches * blocks // wanted, _BATCHES_IN_A_PART))
        return bits, blocks, -(-batches // each)

    def launch(self, parts: int, between_parts: Ints, scalars: Scalars) -> Launch:
        kept, reduced, views, width = self._kept, self._reduced, self._views, self._width
        short = loops.is_short(kept, reduced, [Axis(parts, between_parts)])
        nests = (*loops.nest_words(kept, short), *loops.nest_words(reduced, short))
        constants, starts = (*self._steps, *between_parts, *nests), loops.counter_words(views)

        def words_for(results: int, count: int, edges: int, bits: int, blocks: int) -> Ints:
            batch = self._unroll << bits
            sizes = results, count, -(-count // (parts * batch)) * batch, parts - 1, edges, bits
            return (*loops.divisor_words(blocks, short), *sizes, *constants)

        def sizer(axis: int) -> Sizer | None:
            leader, is_kept = views[self.leader], axis < self._rank
            others = range(self._rank) if is_kept else range(self._rank, len(leader.shape))
            # Such an extent decides the width, and with it the order of the terms.
            is_grouped = self.across and is_kept and len(kept) == 1
            if is_grouped or not loops.is_slowest(leader, axis, others):
                return None
            extent, grouped = leader.shape[axis], 1 if self.across else width
            each = (self.results if is_kept else self.count * grouped + self._edges) // extent

            def sized(n: int) -> tuple[int, Ints] | None:
                results, (count, edges) = self.results, (self.count, self._edges)
                if is_kept:
                    results = n * each
                else:
                    count, edges = divmod(n * each, grouped)
                bits, blocks, needed_parts = self.spread(results, count)
                if needed_parts > 1 or n * each >= SHORT:
                    return None
                return blocks, (*starts, *words_for(results, count, edges, bits, blocks))

            return sized

        bits, blocks, _ = self.spread(self.results, self.count)
        words = words_for(self.results, self.count, self._edges, bits, blocks)
        shape = (width, self._unroll, self.across, len(kept), len(reduced))
        form = Form(self._accesses, self._usage.scalars, short)
        kernel = reduction, (self._terms, self._effects, *shape), form, self._usage
        return loops.launch(*kernel, blocks * parts, views, words, scalars, sizer)


class Accumulator:
    """A term's running state in one thread, and the cells through which it passes to others."""

    def __init__(self, term: Term, cells: int = THREADS) -> None:
        self.term = term
        self._parts = list(map(Variable, term.identity()))
        self._cells = [SharedArray(x.dtype.name, cells) for x in term.state]

    @property
    def state(self) -> State:
        return [part.value for part in self._parts]

    @state.setter
    def state(self, new: State) -> None:
        for part, value in zip(self._parts, new, strict=True):
            part.value = value

    def publish(self, cell: Item) -> None:
        for cells, value in zip(self._cells, self.state, strict=True):
            cells[cell] = value

    def published(self, cell: Item) -> State:
        return [cells[cell] for cells in self._cells]


def team_place(bits: Item, across: bool) -> tuple[Item, Item, Item]:
    """A thread's number in its team, its team's in the block, and log2 of the members' distance."""
    thread = symbolic.thread_index()
    if across:
        others = THREAD_BITS - bits
        return thread >> others, thread & (1 << others) - 1, others
    return thread & (1 << bits) - 1, thread >> bits, bits.like(0)


def reduction(
    form: Form,
    terms: Terms,
    effects: Nodes,
    width: int,
    unroll: int,
    across: bool,
    kept_length: int,
    reduced_length: int,
) -> Callable[..., None]:
    contributions = [x for term in terms for x in term.state]
    lanes = width if across else 1  # The results that a thread works on.

    def accumulate(totals: list[list[Accumulator]], groups: Sequence[Group]) -> None:
        for group in groups:
            group.load(contributions)
        for group in groups:
            group.compute(contributions)
        for term, row in zip(terms, totals, strict=True):
            columns = [zip(*[group.values[x] for x in term.state], strict=True) for group in groups]
            states = [state for column in columns for state in column]
            for lane, total in enumerate(row):
                total.state = term.combine(total.state, term.tree(states[lane::lanes]), True)

    def reduce_teams(words: Words) -> None:
        frame = Frame(form, words)
        part, block = Divisor(frame).divide(symbolic.block_index().to(frame.index))
        results, count, chunk, last_part, edges = (frame.word() for _ in range(5))
        bits, steps, between_parts = frame.word("uint32"), frame.strides(), frame.strides()
        kept, reduced = Nest(frame, kept_length), Nest(frame, reduced_length)
        member, team, distance = team_place(bits, across)
        size = (1 << bits).to(frame.index)
        result = (block << (THREAD_BITS - bits).to(frame.index)) + team.to(frame.index)
        starts = kept.locate(frame.starts, result)
        totals = [[Accumulator(term) for _ in range(lanes)] for term in terms]

        index = Variable(part * chunk + member.to(frame.index))
        stop = select(part == last_part, count, (part + 1) * chunk)
        stop = select(result < results, select(stop < count, stop, count), 0)
        for batch in dict.fromkeys((unroll, 1)):
            with loop_while(lambda batch=batch: index.value + (batch - 1) * size < stop):  # type: ignore[misc]
                found = [reduced.locate(starts, index.value + k * size) for k in range(batch)]
                accumulate(totals, [Group(frame, each, width, steps) for each in found])
                index.value += batch * size
        if width > 1 and not across and reduced_length == 1:
            index.value = select(
                (result < results) & (part == last_part), member.to(frame.index), edges
            )
            with loop_while(lambda: index.value < edges):
                single = (count.to("int64") * width) + index.value.to("int64")
                addresses = [a + single * s for a, s in zip(starts, steps, strict=True)]
                accumulate(totals, [Group(frame, addresses)])
                index.value += size

        _combine_members([total for row in totals for total in row], member, bits, distance)
        with only_if((member == 0) & (result < results)):
            group = Group(frame, frame.moved(starts, part, between_parts), lanes, steps)
            for number, row in enumerate(totals):
                for j, x in enumerate(terms[number].state):
                    group.values[combined(number, j, x.dtype)] = [each.state[j] for each in row]
            group.perform(effects)

    return symbolic.kernel_of(reduce_teams)


def _combine_members(totals: list[Accumulator], member: Item, bits: Item, distance: Item) -> None:
    """Leaves each team's state in its first member."""
    thread, half = symbolic.thread_index(), Variable(1 << bits >> 1)
    with loop_while(lambda: half.value != 0):
        with only_if((member >= half.value) & (member < 2 * half.value)):
            for total in totals:
                total.publish(thread)
        symbolic.syncthreads()
        with only_if(member < half.value):
            for total in totals:
                other = total.published(thread + (half.value << distance))
                total.state = total.term.combine(total.state, other)
        half.value >>= 1
