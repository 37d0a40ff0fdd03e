"""The kernel that takes rows, or overlapping segments of them, through an operation.

Each row or segment has a thread group, and short ones share a block. The last axis of every view
here is that of the rows.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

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
from numbagpu.fft.block.stockham.exchanges import Lanes
from numbagpu.fft.block.stockham.groups import ThreadGroup
from numbagpu.fft.block.stockham.member import Member, SharedRow
from numbagpu.jit import symbolic
from numbagpu.jit.symbolic import Item, only_if
from numbagpu.ops.engine.positions import Divisor, Words
from numbagpu.ops.steps import add_copy, add_scaled_copy
from numbagpu.runtime.devices import Device
from numbagpu.runtime.dispatch.launcher import Launch
from numbagpu.runtime.dispatch.programs import Builder

SHORTEST = 32
_GIVE_COMPLEX = ("fft", "ifft", "rfft", "filter", "twiddled filter")
_USUAL_THREADS = 128


def group_for(n: int, dtype: DType, device: Device) -> ThreadGroup | None:
    """The group for ``n`` samples of a real or complex dtype, if the device has room."""
    group = launches.group_for_samples(n, dtype) if n >= SHORTEST else None
    return group if group and group.shared_items * group.itemsize <= device.shared_bytes else None


def groups_in_block(group: ThreadGroup) -> int:
    """Larger blocks waste fewer lanes, but wait longer at their barriers, which costs more."""
    return max(_USUAL_THREADS // group.threads, 1)


def member_of_block(group: ThreadGroup) -> tuple[Member, Item]:
    """This thread's part in a block of ``groups_in_block``, and the number of its group there."""
    thread = symbolic.thread_index()
    own = thread // group.threads if groups_in_block(group) > 1 else thread.like(0)
    shared = SharedRow(symbolic.dynamic_shared(group.dtype) + own * group.shared_items)
    return Member(group, thread % group.threads, shared, Lanes(group.shared_items), True), own


def has_rows(view: View) -> bool:
    """Whether the kernel can read or write it as it lies."""
    return view.is_aligned() and (view.shape[-1] == 1 or view.strides[-1] == view.dtype.itemsize)


def distinct_rows(view: View) -> View:
    return view.without_repeats((len(view.shape) - 1,))


def readable(
    builder: Builder, view: View, dtype: DType, must_copy: bool = False, conjugate: bool = False
) -> View:
    """The view, or a copy of it in ``dtype`` that the kernel can read."""
    if has_rows(view) and not (must_copy or conjugate):
        return view
    distinct = distinct_rows(view)
    copy = builder.temporary(distinct.shape, dtype)
    add_scaled_copy(builder, distinct, dtype, copy, 1, conjugate)
    return copy.broadcast_to(view.shape)


def add_rows(
    builder: Builder,
    operation: str,
    group: ThreadGroup,
    views: tuple[View, View | None, View],
    factors: complex,
    segments: Segments = UNSEGMENTED,
) -> None:
    """The views are a readable source and response, and any target. Their leading axes agree."""
    source, response, target = views
    work = symbolic.PARTS[group.dtype] if operation not in _GIVE_COMPLEX else group.dtype
    written = target
    if not has_rows(target) or (target.dtype.kind == "c") != (operation in _GIVE_COMPLEX):
        written = builder.temporary(target.shape, np.dtype(work))
    views = source, response, written
    builder.steps.append(launch_for(operation, group, views, factors, builder.device, segments))
    add_copy(builder, written, target)


class Variant(NamedTuple):
    """``is_whole`` says that the rows of neither source nor target need bounds."""

    operation: str
    group: ThreadGroup
    operands: Operands
    is_whole: bool
    ahead: int


def launch_for(
    operation: str,
    group: ThreadGroup,
    views: tuple[View, View | None, View],
    factors: complex,
    device: Device,
    segments: Segments = UNSEGMENTED,
) -> Launch:
    (source, _, target), last = views, len(views[0].shape) - 1
    lengths = (
        group.samples // 2 + 1 if operation == name else group.samples for name in ("irfft", "rfft")
    )
    whole = segments == UNSEGMENTED and all(
        is_whole(view, last, n, group.is_paired)
        for view, n in zip((source, target), lengths, strict=True)
    )
    batch = Batch([view for view in views if view], range(last), segments.per_row)
    count, groups = batch.count * segments.per_row, groups_in_block(group)
    words = [count]
    if not whole:
        words += batch.divisor(segments.per_row)
        words += axis_words(source, last, segments.source) + axis_words(
            target, last, segments.target
        )

    def form(resident: int) -> tuple[Variant]:
        ahead = launches.blocks_ahead(group.n, resident, device) if whole else 0
        return (Variant(operation, group, batch.operands, whole, ahead),)

    registers = launches.registers(operation, group, whole)
    shared_bytes = groups * group.shared_items * group.itemsize
    kernel = launches.kernel_for(
        over_rows, form, groups * group.threads, registers, shared_bytes, device
    )
    return batch.launch(kernel, -(-count // groups), factors, group.dtype, words)


def over_rows(variant: Variant) -> Callable[..., None]:
    operation, group, operands, whole, ahead = variant
    dtypes, work = operands.dtypes, group.dtype

    def block_fft_rows(words: Words) -> None:
        start = Start(operands, work, words)
        frame, (member, own) = start.frame, member_of_block(group)
        count, number = frame.word(), start.block * groups_in_block(group) + own.to(frame.index)
        row = clamped(number, count)
        ends: list[tuple[Item | int, Bounds | None]] = [(0, None), (0, None)]
        if not whole:
            row, segment = Divisor(frame).divide(row)
            ends = [LongAxis(frame).segment(segment) for _ in ends]
        addresses = start.locate(row)
        if ahead:
            samples = group.n if operation == "irfft" else group.samples
            with only_if((member.thread == 0) & (number + ahead < count)):
                later = start.locate(number + ahead)[0]
                symbolic.prefetch(later, samples * symbolic.item_bytes(dtypes[0]))
        source, target = (
            Row(addresses[k] + offset, dtypes[k], work, bounds)
            for k, (offset, bounds) in zip((0, -1), ends, strict=True)
        )
        response = Row(addresses[1], dtypes[1], work) if len(dtypes) == 3 else None
        outputs = OPERATIONS[operation](Work(member, source, response, start.factors))
        with only_if(number < count):
            target.write_all(outputs)

    return symbolic.kernel_of(block_fft_rows)
