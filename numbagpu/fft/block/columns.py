"""The kernel that takes segments of columns through an FFT or a complex filter.

A block takes a strip of a few neighbouring columns, with a thread group for each, and neighbouring
threads belong to different groups. So each access to device memory covers whole sectors, with no
transposition. The last axis of every view here is contiguous, and runs across the columns.
"""

from __future__ import annotations

from collections.abc import Callable

from numbagpu.core.layout import DType, View
from numbagpu.fft.block import launches
from numbagpu.fft.block.access import MOST_STRIDE, LongAxis, Row, Segments, axis_words, clamped
from numbagpu.fft.block.launches import OPERATIONS, Batch, Operands, Start
from numbagpu.fft.block.operations import Work
from numbagpu.fft.block.stockham import groups
from numbagpu.fft.block.stockham.exchanges import Lanes
from numbagpu.fft.block.stockham.groups import ThreadGroup
from numbagpu.fft.block.stockham.member import Member, SharedRow
from numbagpu.jit import symbolic
from numbagpu.ops.engine.loops import floor_power
from numbagpu.ops.engine.positions import Divisor, Words
from numbagpu.runtime.devices import Device
from numbagpu.runtime.dispatch.launcher import Launch

_LONGEST = {"complex64": 4096, "complex128": 1024}
_FEWEST_THREADS, _USUAL_THREADS, _MOST_THREADS = 128, 256, 1024
# Columns in a strip. In single precision, four fill a sector and sixteen a cache line.
NARROWEST, WIDEST = 4, 16
_BANKS_BYTES = 128


def group_for(n: int, dtype: DType, device: Device) -> ThreadGroup | None:
    """The group for a column of ``n`` real or complex samples, if the device has room."""
    group = launches.group_for_samples(n, dtype)
    if not group or group.length > _LONGEST[group.dtype]:
        return None
    if group.length == 2048:  # Fewer threads to a column leave room in the block for more columns.
        wider = groups.of_power_of_two(2048, 32, group.dtype)
        group = wider._replace(n=group.n, is_paired=group.is_paired)
    threads = strip_width(group) * group.threads
    return (
        group if _shared_bytes(group) <= device.shared_bytes and threads <= _MOST_THREADS else None
    )


def has_columns(view: View, axis: int) -> bool:
    """Whether the kernel can read or write it as it lies."""
    size = view.dtype.itemsize
    return (
        view.is_aligned()
        and view.strides[-1] == size
        and 0 <= view.strides[axis] < MOST_STRIDE * size
    )


def strip_width(group: ThreadGroup) -> int:
    widest = max(WIDEST, floor_power(_FEWEST_THREADS // group.threads))
    return min(max(floor_power(_USUAL_THREADS // group.threads), NARROWEST), widest)


def lanes_of(group: ThreadGroup) -> Lanes:
    """One group's shared memory starts in another bank than the next one's."""
    banks, width = _BANKS_BYTES // group.itemsize, strip_width(group)
    return Lanes(group.shared_items + (max(banks // width, 1) - group.shared_items) % banks, width)


def _shared_bytes(group: ThreadGroup) -> int:
    return strip_width(group) * lanes_of(group).pitch * group.itemsize


def launch_for(
    operation: str,
    group: ThreadGroup,
    views: tuple[View, View | None, View],
    axis: int,
    factors: complex,
    device: Device,
    segments: Segments,
) -> Launch:
    """The views are the source, the response if it is a filter, and the target.

    They agree but for ``axis``, and for the response's last axis, which repeats along the others'.
    """
    (source, response, target), width = views, strip_width(group)
    columns = target.shape[-1]
    # Where there are many, each plane starts a strip, so that strips stay aligned.
    spaced = columns + -columns % width if columns > 4 * width else columns
    axes = (k for k in range(len(target.shape) - 1) if k != axis)
    batch = Batch([view for view in views if view], axes, spaced * segments.per_row)
    count = spaced * segments.per_row * batch.count
    words = (count, columns, *batch.divisor(spaced), *batch.divisor(segments.per_row))
    words += axis_words(source, axis, segments.source) + axis_words(target, axis, segments.target)
    if response:
        words += (response.strides[axis], *batch.divisor(response.shape[-1]))
    kernel = launches.kernel_for(
        over_columns,
        lambda _: (operation, group, batch.operands),
        width * group.threads,
        launches.registers(operation, group, False),
        _shared_bytes(group),
        device,
    )
    return batch.launch(kernel, -(-count // width), factors, group.dtype, words)


def over_columns(operation: str, group: ThreadGroup, operands: Operands) -> Callable[..., None]:
    """Groups count through columns, then segments, then the batch."""
    lanes, dtypes, work = lanes_of(group), operands.dtypes, group.dtype

    def block_fft_columns(words: Words) -> None:
        start, thread = Start(operands, work, words), symbolic.thread_index()
        frame, own = start.frame, thread % lanes.width
        shared = SharedRow(symbolic.dynamic_shared(work) + own * lanes.pitch)
        member = Member(group, thread // lanes.width, shared, lanes, False)
        count, columns = frame.word(), frame.word()
        number = start.block * lanes.width + own.to(frame.index)
        rest, wanted = Divisor(frame).divide(clamped(number, count))
        plane, segment = Divisor(frame).divide(rest)
        addresses, column = start.locate(plane), clamped(wanted, columns)

        def column_of(k: int) -> Row:
            axis = LongAxis(frame)
            offset, bounds = axis.segment(segment)
            address = addresses[k] + offset + column.to("int64") * symbolic.item_bytes(dtypes[k])
            return Row(address, dtypes[k], work, bounds, axis.stride)

        source, target, response = column_of(0), column_of(-1), None
        if operation == "filter":
            stride, repeated = frame.word("int64"), Divisor(frame).divide(column)[1]
            address = addresses[1] + repeated.to("int64") * group.itemsize
            response = Row(address, work, work, None, stride)
        outputs = OPERATIONS[operation](Work(member, source, response, start.factors))
        with symbolic.only_if((number < count) & (wanted < columns)):
            target.write_all(outputs)

    return symbolic.kernel_of(block_fft_columns)
