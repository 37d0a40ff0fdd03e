"""Maps, which perform some effects at each position, and do not depend on their order."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from numbagpu.core.layout import Axis, View
from numbagpu.jit.intrinsics.access import WIDEST
from numbagpu.jit.symbolic import block_index, kernel_of, only_if, select, thread_index
from numbagpu.ops.engine import loops, tiles
from numbagpu.ops.engine.expressions import Nodes
from numbagpu.ops.engine.loops import COUNTED, SHORT, THREADS, WIDE, Form, Scalars, Usage, usage_of
from numbagpu.ops.engine.positions import Frame, Group, Nest, Words
from numbagpu.runtime.dispatch.launcher import Launch
from numbagpu.runtime.dispatch.programs import Sizer

_IN_FLIGHT = 4  # Groups, where they are single items. Wide ones need fewer to fill the bus.


def map_launch(effects: Nodes, views: Sequence[View], scalars: Scalars = None) -> Launch:
    """The views are aligned to their items, have one shape, and are not empty.

    The last one leads: its order is the loop's, so it should be the one that is stored.
    """
    usage = usage_of(effects)
    nest = loops.merged(views, range(len(views[-1].shape)), -1)
    if len(nest) > 1 and (tiled := tiles.tiled_launch(effects, usage, views, nest, scalars)):
        return tiled
    width, head, accesses = _grouping(usage, views, nest)
    (extent, steps), has_edges = nest[0], width > 1 and len(nest) == 1
    if width > 1:
        nest[0] = loops.grouped(Axis(extent - head, steps), width)
    # In a single loop, one whole 16-byte store for each thread keeps the bus fullest.
    is_whole = width * views[-1].dtype.itemsize == WIDEST and steps[-1] == views[-1].dtype.itemsize
    if is_whole and len(nest) == 1 and not usage.gathers:
        wanted = 1
    else:
        wanted = _IN_FLIGHT if width == 1 else 2
    unroll, short = min(wanted, usage.most_positions // width), loops.is_short(nest)
    constants, positions = (*steps, *loops.nest_words(nest, short)), views[-1].size

    def sized(positions: int) -> tuple[int, Sequence[int]]:
        groups = (positions - head) // width
        edges = (head, positions - groups * width) if has_edges else ()
        return -(-groups // (THREADS * unroll)) or 1, (groups, *constants, *edges)

    def sizer(axis: int) -> Sizer | None:
        leader = views[-1]
        if COUNTED in accesses or not loops.is_slowest(leader, axis, range(len(leader.shape))):
            return None
        each = positions // leader.shape[axis]
        return lambda n: sized(n * each) if head <= n * each < SHORT else None

    (blocks, words), form = sized(positions), Form(accesses, usage.scalars, short)
    specialization = (effects, width, unroll, len(nest))
    return loops.launch(strided, specialization, form, usage, blocks, views, words, scalars, sizer)


def _grouping(usage: Usage, views: Sequence[View], nest: list[Axis]) -> tuple[int, int, str]:
    """The width of a group, the positions before the first, and the operands' accesses."""
    (extent, steps), around = nest[0], nest[1:]
    width = min(WIDEST // usage.widest, usage.most_positions)
    if not (around and extent % width):
        leader = views[-1]
        head = 0 if around else min(-leader.start // leader.dtype.itemsize % width, extent)
        accesses = loops.accesses(views, width, steps, around, head)
        if accesses[-1] == WIDE:
            return width, head, accesses
    return 1, 0, loops.accesses(views, 1, steps, ())


def strided(
    form: Form, effects: Nodes, width: int, unroll: int, length: int
) -> Callable[..., None]:
    """A thread takes ``unroll`` groups. In a single loop, the first threads also take the *edges*:
    the positions before and after the aligned groups.
    """

    def strided_map(words: Words) -> None:
        frame = Frame(form, words)
        count, steps, nest = frame.word(), frame.strides(), Nest(frame, length)
        thread, starts = thread_index().to(frame.index), frame.starts
        first = block_index().to(frame.index) * (THREADS * unroll) + thread
        if has_edges := width > 1 and length == 1:
            head, edges = frame.word(), frame.word()
            starts = frame.moved(starts, head, steps)
        with only_if(first < count):
            indices = [first + k * THREADS for k in range(unroll)]
            # Past the end a thread repeats its first group, so that no branch parts the loads.
            taken = [first, *(select(index < count, index, first) for index in indices[1:])]
            groups = [Group(frame, nest.locate(starts, index), width, steps) for index in taken]
            for group in groups:
                group.load(effects)
            for group in groups:
                group.compute(effects)
            for index, group in zip(indices, groups, strict=True):
                with only_if(index < count):
                    group.perform(effects)
        if has_edges:
            with only_if(first < edges):
                single = first.to("int64") + select(first < head, 0, count).to("int64") * width
                addresses = [a + single * s for a, s in zip(frame.starts, steps, strict=True)]
                Group(frame, addresses).perform(effects)

    return kernel_of(strided_map)
