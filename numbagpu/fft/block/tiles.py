"""The kernel that takes whole tiles through a 2-D transform or filter, in shared memory.

A pass over the tiles' rows or columns is an operation of one thread group for each. The first pass
reads device memory and the last writes it. The last two axes of every view here are a tile's, and
the last is contiguous. Large arrays may be cut into overlapping tiles along both.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

from numbagpu.core.layout import DType, View
from numbagpu.fft.block import launches
from numbagpu.fft.block.access import (
    UNSEGMENTED,
    Bounds,
    LongAxis,
    Row,
    Segments,
    axis_words,
    clamped,
    is_whole,
)
from numbagpu.fft.block.launches import OPERATIONS, Batch, Operands, Start
from numbagpu.fft.block.operations import Work
from numbagpu.fft.block.stockham.exchanges import Index, Lanes
from numbagpu.fft.block.stockham.groups import ThreadGroup
from numbagpu.fft.block.stockham.member import Member, SharedRow, when
from numbagpu.fft.rules import complex_dtype
from numbagpu.jit import symbolic
from numbagpu.jit.intrinsics.indexing import WARP
from numbagpu.jit.symbolic import Item, Variable, only_if, select
from numbagpu.ops.engine.positions import Divisor, Words
from numbagpu.runtime.devices import Device
from numbagpu.runtime.dispatch.launcher import Launch

SHORTEST = 8
ROWS, COLUMNS = 1, 0  # The axis of a tile that a pass runs along.
PASSES = {
    "fft": ((ROWS, "fft"), (COLUMNS, "fft")),
    "ifft": ((ROWS, "ifft"), (COLUMNS, "ifft")),
    "rfft": ((ROWS, "rfft"), (COLUMNS, "fft")),
    "irfft": ((COLUMNS, "ifft"), (ROWS, "irfft")),
    "filter": ((ROWS, "fft"), (COLUMNS, "filter"), (ROWS, "ifft")),
    "real filter": ((ROWS, "rfft"), (COLUMNS, "filter"), (ROWS, "irfft")),
}
_USUAL_ITEMS = 2048  # Of a block, which takes several tiles if they are smaller.
_FEWEST_THREADS, _MOST_THREADS = 64, 544


class Tiling(NamedTuple):
    """The groups for a column and for a row, a spectrum's columns, and a block's tiles and threads."""

    groups: tuple[ThreadGroup, ThreadGroup]
    width: int
    tiles: int
    threads: int

    @property
    def height(self) -> int:
        return self.groups[COLUMNS].n

    @property
    def pitch(self) -> int:
        return self.groups[ROWS].shared_items

    @property
    def shared_bytes(self) -> int:
        return self.tiles * self.height * self.pitch * self.groups[ROWS].itemsize

    def lines(self, along: int) -> int:
        """The rows or the columns of one tile."""
        return self.height if along == ROWS else self.width

    def rounds(self, along: int) -> tuple[int, int]:
        """How many lines a block takes at once, and how many times."""
        lines = self.tiles * self.lines(along)
        count = -(-lines // (self.threads // self.groups[along].threads))
        return -(-lines // count), count


def tiling_for(height: int, width: int, dtype: DType, device: Device) -> Tiling | None:
    """For tiles of so many real or complex samples, if a block has room."""
    if min(height, width) < SHORTEST or height * width * dtype.itemsize > device.shared_bytes:
        return None
    column = launches.group_for_samples(height, complex_dtype(dtype))
    row = launches.group_for_samples(width, dtype)
    if not (column and row) or column.is_padded or row.is_padded:
        return None
    bins = width // 2 + 1 if dtype.kind == "f" else width
    tiles = max(_USUAL_ITEMS // (height * row.n), 1)
    least = max(_FEWEST_THREADS, *(-(-g.threads // WARP) * WARP for g in (column, row)))
    choices = [Tiling((column, row), bins, tiles, n) for n in range(least, _MOST_THREADS + 1, WARP)]
    # A round takes about as long as a few more warps would.
    best = min(
        choices,
        key=lambda each: (
            (each.threads + 4 * WARP) * (each.rounds(ROWS)[1] + each.rounds(COLUMNS)[1])
        ),
        default=None,
    )
    return best if best and best.shared_bytes <= device.shared_bytes else None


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
        ahead = launches.blocks_ahead(tiling.height * row.n, resident, device) if whole else 0
        return (Variant(operation, tiling, batch.operands, whole, ahead),)

    registers = max(
        launches.registers(name, tiling.groups[k], whole) for k, name in PASSES[operation]
    )
    kernel = launches.kernel_for(
        over_tiles, form, tiling.threads, registers, tiling.shared_bytes, device
    )
    return batch.launch(kernel, -(-count // tiling.tiles), factor, row.dtype, words)


def over_tiles(variant: Variant) -> Callable[..., None]:
    def block_fft_tiles(words: Words) -> None:
        block, passes = _Block(variant, words), PASSES[variant.operation]
        block.prefetch()
        for number, (along, operation) in enumerate(passes):
            if number:
                symbolic.syncthreads()
            with _repeated(variant.tiling.rounds(along)[1]) as round:
                block.run(along, operation, round, not number, number == len(passes) - 1)

    return symbolic.kernel_of(block_fft_tiles)


@contextlib.contextmanager
def _repeated(count: int) -> Iterator[Item | int]:
    if count == 1:
        yield 0
        return
    round = Variable(symbolic.constant(0, "uint32"))
    with symbolic.loop_while(lambda: round.value < count):
        yield round.value
        round.value += 1


class _Block:
    def __init__(self, variant: Variant, words: Words) -> None:
        self._variant, self._tiling = variant, variant.tiling
        self._dtypes, self._work = variant.operands.dtypes, variant.tiling.groups[ROWS].dtype
        self._start = Start(variant.operands, self._work, words)
        frame = self._start.frame
        self._count, self._response_stride = frame.word(), frame.word("int64")
        self._axes = [(Divisor(frame), LongAxis(frame), LongAxis(frame)) for _ in range(2)]

    def prefetch(self) -> None:
        """Each of the first threads asks for a row of a later tile."""
        tiling, thread, later = (
            self._tiling,
            symbolic.thread_index(),
            self._start.block + self._variant.ahead,
        )
        if self._variant.ahead and tiling.height <= tiling.threads:
            items = (
                tiling.width if self._variant.operation == "irfft" else tiling.groups[ROWS].samples
            )
            with only_if((thread < tiling.height) & (later < self._count)):
                row = self._start.locate(later)[0] + thread.to("int64") * self._axes[0][1].stride
                symbolic.prefetch(row, items * symbolic.item_bytes(self._dtypes[0]))

    def _line(self, number: Item, along: int, position: Item, operand: int) -> Row:
        """A row or column of a tile, in the source, or with -1 in the target."""
        axes, dtype = [each[1 - operand] for each in self._axes], self._dtypes[operand]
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
        address = self._start.locate(number)[1] + column.to("int64") * symbolic.item_bytes(
            self._work
        )
        return Row(address, self._work, self._work, None, self._response_stride)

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
        line = wanted if is_full else clamped(round * at_once + clamped(slot, at_once), total)
        tile, position = line // lines, (line % lines).to("int32")
        start = symbolic.dynamic_shared(self._work) + tile * (tiling.height * tiling.pitch)
        if along == ROWS:
            shared, lanes = (
                SharedRow(start + position * tiling.pitch, 1, active),
                Lanes(tiling.pitch),
            )
        else:
            shared, lanes = SharedRow(start + position, tiling.pitch, active), Lanes(0)
        member = Member(group, own, shared, lanes, along == ROWS and is_full)

        wanted = self._start.block * tiling.tiles + tile.to(self._start.frame.index)
        number = clamped(wanted, self._count)
        source = self._line(number, along, position, 0) if is_first else shared
        response = self._response(number, position) if operation == "filter" else None
        factors = self._start.factors if is_last else self._start.factors.like(1)
        outputs = OPERATIONS[operation](Work(member, source, response, factors))
        if is_last:
            with when(active), only_if(wanted < self._count):
                self._line(number, along, position, -1).write_all(outputs)
            return
        member.wait()
        with when(active):
            for index, value, condition in outputs:
                with when(condition):
                    shared.write(index, value)
