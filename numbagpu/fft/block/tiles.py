"""The kernel that takes whole tiles through a 2-D transform or filter, in shared memory.

A pass over the tiles' rows or columns is an operation of one thread group for each. The first pass
reads device memory and the last writes it. The last two axes of every view here are a tile's, and
the last is contiguous. Large arrays may be cut into overlapping tiles along both.

In a cluster, each block takes some of a pass's lines, all at once. It then writes each result into
the shared memory of the block that needs it for the next pass.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

from numbagpu.core.layout import View
from numbagpu.fft.block import launches
from numbagpu.fft.block.access import (
    UNSEGMENTED,
    Bounds,
    LongAxis,
    Output,
    Row,
    Segments,
    axis_words,
    clamped,
    is_whole,
)
from numbagpu.fft.block.launches import OPERATIONS, Batch, Operands, Start
from numbagpu.fft.block.operations import Work
from numbagpu.fft.block.stockham.exchanges import Index, Lanes
from numbagpu.fft.block.stockham.member import Condition, Member, SharedRow, when
from numbagpu.fft.block.tiling import COLUMNS, ROWS, Tiling
from numbagpu.jit import symbolic
from numbagpu.jit.symbolic import Item, Variable, clusters, only_if, select
from numbagpu.ops.engine.positions import Divisor, Words
from numbagpu.runtime.devices import Device
from numbagpu.runtime.dispatch.launcher import Launch

PASSES = {
    "fft": ((ROWS, "fft"), (COLUMNS, "fft")),
    "ifft": ((ROWS, "ifft"), (COLUMNS, "ifft")),
    "rfft": ((ROWS, "rfft"), (COLUMNS, "fft")),
    "irfft": ((COLUMNS, "ifft"), (ROWS, "irfft")),
    "filter": ((ROWS, "fft"), (COLUMNS, "filter"), (ROWS, "ifft")),
    "real filter": ((ROWS, "rfft"), (COLUMNS, "filter"), (ROWS, "irfft")),
}


class Variant(NamedTuple):
    operation: str
    tiling: Tiling
    operands: Operands
    is_whole: bool
    ahead: int


def launch_for(
    operation: str,
    tiling: Tiling,
    views: tuple[View, View | None, View],
    factor: float,
    device: Device,
    segments: tuple[Segments, Segments] = (UNSEGMENTED, UNSEGMENTED),
) -> Launch:
    """The views are source, response and target, whose rows are a positive distance apart."""
    (source, response, target), first = views, len(views[0].shape) - 2
    row, per_item = tiling.groups[ROWS], segments[0].per_row * segments[1].per_row
    widths = (tiling.width if operation == name else row.samples for name in ("irfft", "rfft"))
    whole = segments == (UNSEGMENTED, UNSEGMENTED) and all(
        view.shape[-2] >= tiling.height and is_whole(view, first + 1, width, row.is_paired)
        for view, width in zip((source, target), widths, strict=True)
    )
    batch = Batch([view for view in views if view], range(first), per_item)
    count = batch.count * per_item
    words = [count, response.strides[-2] if response else 0]
    for axis, each in enumerate(segments, first):
        words += batch.divisor(each.per_row)
        words += axis_words(source, axis, each.source) + axis_words(target, axis, each.target)

    def form(resident: int) -> tuple[Variant]:
        items = tiling.height * row.n if whole and tiling.blocks == 1 else 0
        ahead = launches.blocks_ahead(items, resident, device)
        return (Variant(operation, tiling, batch.operands, whole, ahead),)

    registers = max(
        launches.registers(name, tiling.groups[k], whole) for k, name in PASSES[operation]
    )
    if tiling.blocks > 1:
        registers = tiling.cluster_registers
    kernel = launches.kernel_for(
        over_tiles, form, tiling.threads, registers, tiling.shared_bytes, device
    )._replace(cluster=tiling.blocks if tiling.blocks > 1 else None)
    return batch.launch(kernel, -(-count // tiling.tiles) * tiling.blocks, factor, row.dtype, words)


def over_tiles(variant: Variant) -> Callable[..., None]:
    def block_fft_tiles(words: Words) -> None:
        block, passes = _Block(variant, words), PASSES[variant.operation]
        block.prefetch()
        for number, (along, operation) in enumerate(passes):
            if number:
                (clusters.sync if variant.tiling.blocks > 1 else symbolic.syncthreads)()
            with block.rounds(along) as round:
                block.run(along, operation, round, not number, number == len(passes) - 1)

    return symbolic.kernel_of(block_fft_tiles)


class _Block:
    def __init__(self, variant: Variant, words: Words) -> None:
        self._variant, self._tiling = variant, variant.tiling
        self._dtypes, self._work = variant.operands.dtypes, variant.tiling.groups[ROWS].dtype
        self._start = Start(variant.operands, self._work, words)
        frame, blocks = self._start.frame, variant.tiling.blocks
        self._cluster, self._rank = self._start.block // blocks, symbolic.block_index() % blocks
        self._count, self._response_stride = frame.word(), frame.word("int64")
        # For each axis: its number of segments, and its forms in the source and in the target.
        self._axes = [(Divisor(frame), (LongAxis(frame), LongAxis(frame))) for _ in range(2)]

    @contextlib.contextmanager
    def rounds(self, along: int) -> Iterator[Item | int]:
        """Repeats the ``with`` block for each of this block's rounds."""
        if (count := self._tiling.rounds(along)[1]) == self._tiling.blocks:
            yield self._rank
            return
        round = Variable(symbolic.constant(0, "uint32"))
        with symbolic.loop_while(lambda: round.value < count):
            yield round.value
            round.value += 1

    def prefetch(self) -> None:
        """Each of the first threads asks for a row of a later tile."""
        operation, tiling, _, _, ahead = self._variant
        y, later = symbolic.thread_index(), self._start.block + ahead
        if ahead and tiling.height <= tiling.threads:
            items = tiling.width if operation == "irfft" else tiling.groups[ROWS].samples
            with only_if((y < tiling.height) & (later < self._count)):
                row = self._start.locate(later)[0] + y.to("int64") * self._axes[0][1][0].stride
                symbolic.prefetch(row, items * symbolic.item_bytes(self._dtypes[0]))

    def _line(self, number: Item, along: int, position: Item, operand: int) -> Row:
        """A row or column of a tile, in the source, or with -1 in the target."""
        axes, dtype = [each[1][operand] for each in self._axes], self._dtypes[operand]
        offset, bounds = position.to("int64") * axes[1 - along].stride, None
        if not self._variant.is_whole:
            number, x = self._axes[1][0].divide(number)
            number, y = self._axes[0][0].divide(number)
            segments = axes[0].segment(y), axes[1].segment(x)
            has_line, (first, count) = (
                segments[1 - along][1].has(Index(position)),
                segments[along][1],
            )
            offset, bounds = (
                offset + segments[0][0] + segments[1][0],
                Bounds(first, select(has_line, count, 0)),
            )
        stride = axes[along].stride if along == COLUMNS else None
        return Row(self._start.locate(number)[operand] + offset, dtype, self._work, bounds, stride)

    def _response(self, number: Item, column: Item) -> Row:
        for divisor, *_ in reversed(self._axes):
            number = divisor.divide(number)[0]
        dtype = self._dtypes[1]
        address = self._start.locate(number)[1] + column.to("int64") * symbolic.item_bytes(dtype)
        return Row(address, dtype, self._work, None, self._response_stride)

    def run(
        self, along: int, operation: str, round: Item | int, is_first: bool, is_last: bool
    ) -> None:
        """A row's threads are neighbours. A column's are not, so that a warp reads along rows."""
        tiling, group, thread = self._tiling, self._tiling.groups[along], symbolic.thread_index()
        (at_once, rounds), lines = tiling.rounds(along), tiling.lines(along)
        if along == ROWS:
            slot, own = thread // group.threads, thread % group.threads
        else:
            slot, own = thread % at_once, clamped(thread // at_once, group.threads)
        total, wanted = tiling.tiles * lines, round * at_once + slot
        is_full = at_once * group.threads == tiling.threads and at_once * rounds == total
        active = None if is_full else (thread < at_once * group.threads) & (wanted < total)
        slot = slot if is_full else clamped(slot, at_once)
        line = wanted if is_full else clamped(round * at_once + slot, total)
        tile, position = line // lines, (line % lines).to("int32")
        pitch, place = tiling.pitch(along), position if tiling.blocks == 1 else slot.to("int32")
        start = symbolic.dynamic_shared(self._work) + tile * (tiling.height * pitch)
        if along == ROWS:
            shared, lanes = SharedRow(start + place * pitch, 1, active), Lanes(pitch)
        else:
            shared, lanes = SharedRow(start + place, pitch, active), Lanes(0)
        member = Member(group, own, shared, lanes, along == ROWS and is_full)

        wanted = self._cluster * tiling.tiles + tile.to(self._start.frame.index)
        number = clamped(wanted, self._count)
        source = self._line(number, along, position, 0) if is_first else shared
        response = self._response(number, position) if operation == "filter" else None
        factors = self._start.factors if is_last else self._start.factors.like(1)
        outputs = OPERATIONS[operation](Work(member, source, response, factors))
        if is_last:
            with when(active), only_if(wanted < self._count):
                self._line(number, along, position, -1).write_all(outputs)
        elif tiling.blocks > 1:
            self._send(along, position, outputs, active)
        else:
            member.wait()
            with when(active):
                for index, value, condition in outputs:
                    with when(condition):
                        shared.write(index, value)

    def _send(self, along: int, position: Item, outputs: list[Output], active: Condition) -> None:
        """Each item of this line belongs to another line of the next pass."""
        tiling, own = self._tiling, symbolic.dynamic_shared(self._work)
        at_once, pitch = tiling.rounds(1 - along)[0], tiling.pitch(1 - along)
        start, step = (own + position * pitch, 1) if along == ROWS else (own + position, pitch)
        clusters.sync()  # Every block has started, and has no more need of its shared memory.
        with when(active):
            for index, value, condition in outputs:
                rank, slot = index.divided(at_once, tiling.groups[along].threads)
                with when(condition):
                    slot.scaled(step).added_to(clusters.shared_of(start, rank.value)).store(value)
