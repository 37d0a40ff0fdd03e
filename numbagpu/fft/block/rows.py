"""The kernel that takes rows, or overlapping segments of them, through an operation.

Each row or segment has a thread group, and short ones share a block. The last axis of every view
here is that of the rows.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from numbagpu.core.layout import Axis, DType, Ints, View, alignment, coalesce, real_dtype
from numbagpu.fft.block import complex_fft, cosines, operations
from numbagpu.fft.block.access import UNSEGMENTED, Segments, segment_of
from numbagpu.fft.block.complex_fft import ThreadGroup
from numbagpu.fft.block.operations import Variant
from numbagpu.fft.rules import complex_dtype
from numbagpu.jit.intrinsics.access import from_words, prefetch
from numbagpu.jit.intrinsics.indexing import (
    block_index,
    divide,
    divisor,
    locate,
    loop_table,
    thread_index,
)
from numbagpu.jit.language import cuda, device_function, types
from numbagpu.ops.steps import add_copy, add_scaled_copy
from numbagpu.runtime.devices import Device
from numbagpu.runtime.dispatch.launcher import Kernel, Launch
from numbagpu.runtime.dispatch.programs import Builder

OPERATIONS = operations.OPERATIONS | cosines.OPERATIONS
SHORTEST = 32
_MOST_SINGLE_ITEMS, _LONGEST_DOUBLE = 16384, 8192
_FEWEST_THREADS = 128
# Too few such groups fit a multiprocessor for one's loads to hide behind another's arithmetic.
_FEWEST_PREFETCHED_ITEMS = 8192
# How far ahead, in waves of blocks. On an H200 half saves a tenth of the time; one saves less.
_PREFETCH_WAVES = 0.5


def group_for(n: int, dtype: DType, device: Device) -> ThreadGroup | None:
    """The group for ``n`` samples of a real or complex dtype, if the device has room."""
    items, work = n // 2 if dtype.kind == "f" else n, complex_dtype(dtype)
    fits = items <= _MOST_SINGLE_ITEMS if work == np.complex64 else n <= _LONGEST_DOUBLE
    if n.bit_count() != 1 or n < SHORTEST or not fits:
        return None
    group = complex_fft.usual_group(items, work.name)
    return group if group.shared_items * group.itemsize <= device.shared_bytes else None


def has_rows(view: View) -> bool:
    """Whether the kernel can read or write it as it lies, given the right dtype."""
    return view.is_aligned() and (view.shape[-1] == 1 or view.strides[-1] == view.dtype.itemsize)


def distinct_rows(view: View) -> View:
    return view.without_repeats((len(view.shape) - 1,))


def readable(
    builder: Builder, view: View, dtype: DType, must_copy: bool = False, conjugate: bool = False
) -> View:
    """The view, or a copy of it that the kernel can read as ``dtype``."""
    if view.dtype == dtype and has_rows(view) and not (must_copy or conjugate):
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
    dtype = np.dtype(group.dtype)
    if operation not in ("fft", "ifft", "rfft", "filter"):
        dtype = real_dtype(dtype)
    written = target
    if target.dtype != dtype or not has_rows(target):
        written = builder.temporary(target.shape, dtype)
    views = source, response, written
    builder.steps.append(launch_for(operation, group, views, factors, builder.device, segments))
    add_copy(builder, written, target)


def launch_for(
    operation: str,
    group: ThreadGroup,
    views: tuple[View, View | None, View],
    factors: complex,
    device: Device,
    segments: Segments = UNSEGMENTED,
) -> Launch:
    source, response, target = views[0], views[1] or views[0], views[2]
    is_whole = (
        segments == UNSEGMENTED
        and _is_whole(source, group, operation == "irfft")
        and _is_whole(target, group)
    )
    has_real_response = views[1] is not None and response.dtype.kind == "f"
    variant = Variant(operation, group, is_whole, has_real_response)
    loops, response_loops = row_loops(source, response, target)
    count = math.prod(target.shape[:-1]) * segments.per_row
    threads = max(group.threads, _FEWEST_THREADS)
    groups = threads // group.threads
    shared_bytes = groups * group.shared_items * group.itemsize
    resident = device.resident_blocks(threads, registers(variant), shared_bytes)
    form = (variant, threads, len(loops), blocks_ahead(variant, resident, device))
    kernel = Kernel(over_rows, form, threads, shared_bytes, resident)
    axes = tuple((view.shape[-1], view.dtype.itemsize) for view in (source, target))
    constants = (count, axes, divisor(segments.per_row), segments[1:], loops, response_loops)
    scalar = np.array(factors / 2 if operation == "rfft" else factors, group.dtype).tobytes()
    return Launch(kernel, -(-count // groups), (source, response, target), constants, scalar)


def _is_whole(view: View, group: ThreadGroup, extra: int = 0) -> bool:
    size, starts = group.itemsize, view.narrow(len(view.shape) - 1, 0, 1)
    is_aligned = alignment(view.start, *starts.moving_strides(), limit=size) == size
    return is_aligned and view.shape[-1] * view.dtype.itemsize >= (group.n + extra) * size


def row_loops(
    source: View, response: View, target: View, allow_single: bool = True
) -> list[tuple[Ints, ...]]:
    """The tables that locate a row of the source and target, and a row of the response."""
    strides = zip(response.strides, source.strides, target.strides, strict=True)
    axes = coalesce(Axis(*axis) for axis in zip(target.shape[:-1], strides, strict=False))
    return [
        loop_table([Axis(extent, steps[part]) for extent, steps in axes], allow_single)
        for part in (slice(1, 3), slice(0, 2))
    ]


def registers(variant: Variant) -> int:
    """About twice what a thread's items take: the fewest at which nothing spills."""
    (operation, group, *_), is_plain = variant, variant.operation in ("fft", "ifft")
    if group.dtype == "complex64" and group.per_thread < 32:
        if operation in ("dct3", "dst3"):
            return 96 if variant.is_whole else 128
        return 64 if is_plain else 80
    if "filter" in operation:
        return 168 if operation == "real filter" and group.dtype == "complex128" else 128
    return 128 if is_plain or group.n > complex_fft.MOST_TABULATED else 168


def blocks_ahead(variant: Variant, resident: int, device: Device) -> int:
    """How much later the block is whose source a block prefetches, or 0 for none."""
    is_wanted = variant.is_whole and variant.group.n >= _FEWEST_PREFETCHED_ITEMS
    if not is_wanted or device.compute_capability < (9, 0):
        return 0
    return int(_PREFETCH_WAVES * resident * device.multiprocessors)


def prefetcher(group: ThreadGroup, ahead: int, blocks_per_row: int = 1) -> Any:
    """``prefetch_later(source, block, blocks, loops)`` asks for the source of a later block."""
    if not ahead:
        return device_function(lambda source, block, blocks, loops: None)
    bits, nbytes = blocks_per_row.bit_length() - 1, group.n * group.itemsize

    @device_function
    def prefetch_later(source: int, block: int, blocks: int, loops: Any) -> None:
        later = block + ahead
        if not thread_index() and later < blocks:
            row = source + locate(later >> bits, loops)[0]
            prefetch(row + (later & blocks_per_row - 1) * nbytes, nbytes)

    return prefetch_later


def over_rows(variant: Variant, threads: int, table_length: int, ahead: int) -> Callable[..., None]:
    load, compute, store = OPERATIONS[variant.operation](variant)
    group, is_whole, item = variant.group, variant.is_whole, getattr(types, variant.group.dtype)
    per_thread, shared_items = group.per_thread, group.shared_items
    groups, group_bits = threads // group.threads, group.threads.bit_length() - 1
    prefetch_later = prefetcher(group, ahead)

    def block_fft_rows(
        source: int,
        response: int,
        target: int,
        low: int,
        high: int,
        count: int,
        axes: Any,
        segments: Any,
        framings: Any,
        loops: Any,
        response_loops: Any,
    ) -> None:
        items, factors = cuda.local.array(per_thread, item), from_words(item, low, high)
        own = thread_index() >> group_bits if groups > 1 else 0
        shared = cuda.shared.array(0, item, alignment=16)[own * shared_items :]
        thread, number = thread_index() & (1 << group_bits) - 1, block_index() * groups + own
        row = min(number, count - 1)  # Spare groups still meet the others at barriers.
        row, segment = (row, 0) if is_whole else divide(row, segments)
        reads, writes = ((0, 0, 0, 0), (0, 0, 0, 0)) if is_whole else (framings[0], framings[1])
        start = source + locate(row, loops)[0]
        load((items, thread, segment_of(start, segment, reads, axes[0]), factors))
        prefetch_later(source, row, count, loops)
        compute(items, shared, thread, (response + locate(row, response_loops)[0], 0, 0))
        if number < count:
            target += locate(row, loops)[1]
            store((items, shared, thread, segment_of(target, segment, writes, axes[1]), factors))

    return block_fft_rows
