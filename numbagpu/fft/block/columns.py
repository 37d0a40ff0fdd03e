"""The kernel that takes segments of columns through a complex FFT or filter.

A block takes a strip of a few neighbouring columns, with a thread group for each, and neighbouring
threads belong to different groups. So each access to device memory covers whole sectors, with no
transposition. The last axis of every view here is contiguous, and runs across the columns.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from numbagpu.core.layout import DType, View
from numbagpu.fft.block import access, complex_fft, rows
from numbagpu.fft.block.access import Segments, segment_of
from numbagpu.fft.block.complex_fft import ThreadGroup
from numbagpu.fft.block.operations import OPERATIONS, Operation, Variant, without_response
from numbagpu.jit.intrinsics.access import from_words
from numbagpu.jit.intrinsics.conversions import product_by_parts
from numbagpu.jit.intrinsics.indexing import block_index, divide, divisor, locate, thread_index
from numbagpu.jit.language import cuda, types
from numbagpu.runtime.devices import Device
from numbagpu.runtime.dispatch.launcher import Kernel, Launch

_LONGEST = {"complex64": 4096, "complex128": 1024}
_USUAL_THREADS = 256
# Columns in a strip. In single precision, four fill a sector and sixteen a cache line.
_NARROWEST, WIDEST = 4, 16
_BANKS_BYTES = 128


def group_for(n: int, dtype: DType, device: Device) -> ThreadGroup | None:
    """The group for a column of a power of two complex items, if the device has room."""
    if n > _LONGEST[dtype.name]:
        return None
    group = complex_fft.usual_group(n, dtype.name, whole_warps=False)
    if n == 2048:  # Fewer threads to a column leave room in the block for more columns.
        group = group._replace(per_thread=32)
    return group if _shared_bytes(group) <= device.shared_bytes else None


def strip_width(group: ThreadGroup) -> int:
    return min(max(_USUAL_THREADS // group.threads, _NARROWEST), WIDEST)


def shared_pitch(group: ThreadGroup) -> int:
    """The items from one group's shared memory to the next's, which start in different banks."""
    banks = _BANKS_BYTES // group.itemsize
    return group.shared_items + (max(banks // strip_width(group), 1) - group.shared_items) % banks


def _shared_bytes(group: ThreadGroup) -> int:
    return strip_width(group) * shared_pitch(group) * group.itemsize


def launch_for(
    group: ThreadGroup,
    views: tuple[View, View | None, View],
    axis: int,
    factors: complex,
    device: Device,
    segments: Segments,
) -> Launch:
    """A filter, or without a response a transform. The views are source, response and target.

    They agree but for ``axis``, and for the response's last axis, which repeats along the others'.
    """
    source, response, target = views[0], views[1] or views[0], views[2]
    variant = Variant("filter" if views[1] else "fft", group, False, is_strided=True)
    planes, columns, width = target.narrow(axis, 0, 1), target.shape[-1], strip_width(group)
    loops, response_loops = rows.row_loops(source, response, planes, allow_single=False)
    strips, threads, shared_bytes = (
        -(-columns // width),
        width * group.threads,
        _shared_bytes(group),
    )
    resident = device.resident_blocks(threads, rows.registers(variant), shared_bytes)
    axes = tuple((view.shape[axis], view.strides[axis]) for view in (source, target))
    divisors = tuple(map(divisor, (strips, segments.per_row, response.shape[-1])))
    return Launch(
        Kernel(over_columns, (variant, len(loops)), threads, shared_bytes, resident),
        strips * segments.per_row * math.prod(planes.shape[:-1]),
        (source, response, target),
        (columns, response.strides[axis], axes, divisors, segments[1:], loops, response_loops),
        np.array(factors, group.dtype).tobytes(),
    )


def _fft_or_inverse(group: ThreadGroup) -> Operation:
    """The imaginary part of ``factors`` is -1 for the inverse, or else 1. Conjugating both ends
    inverts the transform, which spares a first call the compilation of another kernel."""
    read, write = access.reader(group.dtype, False, True), access.writer(group.dtype, False, True)
    threads = group.threads

    @group.for_each_item
    def load(k: int, items: Any, thread: int, column: Any, factors: complex) -> None:
        value = read(column, thread, k * threads)
        items[k] = complex(value.real, value.imag * factors.imag)

    @group.for_each_item
    def store(k: int, items: Any, _: Any, thread: int, column: Any, factors: complex) -> None:
        by_part = complex(factors.real, factors.real * factors.imag)
        write(column, thread, k * threads, product_by_parts(items[k], by_part))

    return Operation(load, without_response(complex_fft.transform(group, False)), store)


def over_columns(variant: Variant, table_length: int) -> Callable[..., None]:
    """Blocks count through strips, then segments, then the loops."""
    group, is_filter = variant.group, variant.operation == "filter"
    load, compute, store = OPERATIONS["filter"](variant) if is_filter else _fft_or_inverse(group)
    item, per_thread, size = getattr(types, group.dtype), group.per_thread, group.itemsize
    width, pitch = strip_width(group), shared_pitch(group)
    width_bits = width.bit_length() - 1

    def block_fft_columns(
        source: int,
        response: int,
        target: int,
        low: int,
        high: int,
        columns: int,
        response_stride: int,
        axes: Any,
        divisors: Any,
        framings: Any,
        loops: Any,
        response_loops: Any,
    ) -> None:
        items, factors = cuda.local.array(per_thread, item), from_words(item, low, high)
        own, thread = thread_index() & width - 1, thread_index() >> width_bits
        shared = cuda.shared.array(0, item, alignment=16)[own * pitch :]
        strips, segments, period = divisors
        rest, strip = divide(block_index(), strips)
        plane, segment = divide(rest, segments)
        number = strip * width + own
        column = min(number, columns - 1)  # Spare groups still meet the others at barriers.
        source += locate(plane, loops)[0] + column * size
        load((items, thread, segment_of(source, segment, framings[0], axes[0]), factors))
        response += locate(plane, response_loops)[0] + divide(column, period)[1] * size
        compute(items, shared, thread, (response, 0, 0, response_stride))
        if number < columns:
            target += locate(plane, loops)[1] + number * size
            written = segment_of(target, segment, framings[1], axes[1])
            store((items, shared, thread, written, factors))

    return block_fft_columns
