"""Scans along the last axis of some views.

A team of threads takes one *tile* of the axis. Where there are several, a reduction first totals
each, and a smaller scan turns those totals into the tiles' carries. That reads the items twice, but
fixes the order of the terms, which a single pass that looks back would not.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from numbagpu.core.layout import Axis, View
from numbagpu.jit import symbolic
from numbagpu.jit.intrinsics.indexing import WARP
from numbagpu.jit.symbolic import Item, Variable, branches, loop_while, only_if, select
from numbagpu.ops.engine import loops
from numbagpu.ops.engine.expressions import Node, Nodes, combined, item, store
from numbagpu.ops.engine.loops import THREAD_BITS, THREADS, Form, Scalars, usage_of
from numbagpu.ops.engine.monoids import Term
from numbagpu.ops.engine.positions import Addresses, Frame, Group, Nest, Words
from numbagpu.ops.engine.reductions import Accumulator, add_reduction, team_place
from numbagpu.runtime.dispatch.programs import Builder

_WIDTH = 8  # Adjacent items, which one thread scans by itself.


def scanned(value: Node) -> Node:
    """For the effects: all values up to this position's, combined."""
    return combined(0, 0, value.dtype)


def add_scan(
    builder: Builder,
    monoid: str,
    value: Node,
    effects: Nodes,
    views: Sequence[View],
    scalars: Scalars = None,
) -> None:
    """The views are aligned and have one shape. ``value`` reads the first, which leads."""
    *batch, length = shape = views[0].shape
    if 0 in shape:
        return
    rank, steps = len(batch), views[0].strides
    fastest = loops.merged(views, range(rank), 0)[0]
    across = fastest.extent > 1 and 0 < abs(fastest.strides[0]) < (abs(steps[rank]) or 1 << 63)
    most = THREADS // min(loops.ceiling_power(fastest.extent), WARP) if across else THREADS
    team = min(most, loops.ceiling_power(-(-length // _WIDTH)))
    tile = team * _WIDTH
    tiles = -(-length // tile)

    def in_tiles(view: View, count: int) -> View:
        *outer, step = view.strides
        return View((*batch, count, tile), (*outer, step * tile, step), *view[2:])

    operands = [in_tiles(view, tiles) for view in views]
    operands.append(in_tiles(loops.counter(shape, (0,) * rank + (1,)), tiles))
    if tiles > 1:
        carries = builder.temporary((*batch, tiles - 1), value.dtype, views[0].order())
        spread = View((*batch, tiles - 1, tile), (*carries.strides, 0), *carries[2:])
        total = (store(len(views), scanned(value)),)
        whole = [*(in_tiles(view, tiles - 1) for view in views), spread]
        add_reduction(builder, (Term(monoid, (value,)),), total, whole, rank + 1, scalars)
        add_scan(builder, monoid, item(0, value.dtype), (store(0, scanned(value)),), [carries])
        operands.append(spread._replace(shape=operands[0].shape, offset=-carries.strides[rank]))

    nest = loops.merged(operands, range(rank + 1), 0)
    along = tuple(view.strides[-1] for view in operands)
    short = loops.is_short(nest, [Axis(length, along)])
    usage, results = usage_of((value, *effects)), loops.volume(nest)
    accesses = loops.accesses(operands, _WIDTH, along, [x for x in nest if x.extent > 1])
    words = [results, length, team.bit_length() - 1, *along, *loops.nest_words(nest, short)]
    specialization = (Term(monoid, (value,)), effects, len(views), across, len(nest))
    form, blocks = Form(accesses, usage.scalars, short), -(-results // (THREADS // team))
    builder.steps.append(
        loops.launch(scan, specialization, form, usage, blocks, operands, words, scalars)
    )


def scan(
    form: Form, term: Term, effects: Nodes, counter: int, across: bool, length: int
) -> Callable[..., None]:
    """Operand ``counter`` counts along the axis. The next, if there is one, has the carries."""
    (value,) = term.state

    def scan_tiles(words: Words) -> None:
        frame = Frame(form, words)
        results, extent, bits = frame.word(), frame.word("int64"), frame.word("uint32")
        steps, nest = frame.strides(), Nest(frame, length)
        member, team, distance = team_place(bits, across)
        block = symbolic.block_index().to(frame.index)
        result = (block << (THREAD_BITS - bits).to(frame.index)) + team.to(frame.index)
        tile = nest.locate(frame.starts, result)
        starts = frame.moved(tile, member * _WIDTH, steps)
        left = select(result < results, extent - starts[counter], 0)

        def each_group(work: Callable[[Group, slice], None]) -> None:
            with branches(left >= _WIDTH) as (whole, ragged):
                with whole:
                    work(Group(frame, starts, _WIDTH, steps), slice(None))
                with ragged:
                    for j in range(_WIDTH - 1):
                        with only_if(left > j):
                            work(Group(frame, _moved(starts, j, steps)), slice(j, j + 1))

        own = [Variable(term.identity()[0]) for _ in range(_WIDTH)]

        def read(group: Group, places: slice) -> None:
            group.load([value])
            group.compute([value])
            for variable, found in zip(own[places], group.values[value], strict=True):
                variable.value = found

        carry = Variable(term.identity()[0])
        if len(tile) > counter + 1:
            with only_if((left > 0) & (tile[counter] > 0)):
                (carry.value,) = symbolic.load(tile[counter + 1], value.dtype.name)
        each_group(read)
        running = [[own[0].value]]
        for variable in own[1:]:
            running.append([*term.combine(running[-1], [variable.value])])
        before, has_earlier = _earlier_members(term, running[-1], member, bits, distance)
        # Not even a complex 1 may multiply the first items, or an infinity would make a NaN.
        is_carried = tile[counter] > 0
        offset = select(has_earlier, before, carry.value)
        offset = select(has_earlier & is_carried, term.combine([carry.value], [before])[0], offset)
        totals = [
            select(has_earlier | is_carried, term.combine([offset], x)[0], x[0]) for x in running
        ]

        def finish(group: Group, places: slice) -> None:
            group.values[scanned(value)] = totals[places]
            group.perform(effects)

        each_group(finish)

    return symbolic.kernel_of(scan_tiles)


def _moved(addresses: Addresses, count: int, steps: Addresses) -> Addresses:
    return [start + count * step for start, step in zip(addresses, steps, strict=True)]


def _earlier_members(
    term: Term, own: Sequence[Item], member: Item, bits: Item, distance: Item
) -> tuple[Item, Item]:
    """Their states combined, and whether there are any. Two sets of cells take turns, so that each
    doubling of the reach needs one barrier.
    """
    total, thread = Accumulator(term, 2 * THREADS), symbolic.thread_index()
    total.state = own
    cell, reach = Variable(thread), Variable(thread.like(1))
    with loop_while(lambda: reach.value < 1 << bits):
        total.publish(cell.value)
        symbolic.syncthreads()
        with only_if(member >= reach.value):
            earlier = total.published(cell.value - (reach.value << distance))
            total.state = term.combine(earlier, total.state)
        cell.value, reach.value = cell.value ^ THREADS, reach.value << 1
    total.publish(cell.value)
    symbolic.syncthreads()
    has_earlier = member > 0
    return total.published(cell.value - select(has_earlier, 1 << distance, 0))[0], has_earlier
