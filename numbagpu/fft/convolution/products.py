"""Products of two broadcast views: the steps, and their kernels, which write a dense target.

A thread writes groups of adjacent items, which may straddle the end of a row: half spectra have
odd lengths. So it finds each item of a broadcast operand on its own.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from numbagpu.core.layout import Axis, DType, View, axes_of, coalesce, real_dtype
from numbagpu.jit.intrinsics import conversions
from numbagpu.jit.intrinsics.access import WIDEST, from_words, item_bytes, loader, storer
from numbagpu.jit.intrinsics.conversions import complex_product, product_by_parts, storage
from numbagpu.jit.intrinsics.indexing import (
    block_index,
    divide,
    divisor,
    locate,
    loop_table,
    thread_index,
)
from numbagpu.jit.intrinsics.items import load_item, store_item
from numbagpu.jit.language import cuda, device_function
from numbagpu.ops.steps import add_copy
from numbagpu.runtime.dispatch.launcher import Kernel, Launch
from numbagpu.runtime.dispatch.programs import Builder, Overlap

_THREADS, _REPEATS = 256, 4
_CACHE_LINE = 128


def is_dense(view: View) -> bool:
    """Whether the items, in some order of the axes, run on from an address fit for wide access."""
    strides = [axis.strides for axis in coalesce(axes_of(view))]
    return strides in ([], [(view.dtype.itemsize,)]) and view.start % WIDEST == 0


def add_product_in_place(builder: Builder, spectrum: View, response: View, factor: float) -> None:
    """``spectrum *= factor * response``. The spectrum is complex, dense and apart from it."""
    response, axes = _gatherable(builder, response, spectrum)
    work, count, loops = spectrum.dtype, spectrum.size, loop_table(axes)
    if axes and not axes[-1].strides[0]:
        axes = axes[:-1]
    # Any multiple of the response's period is one too. Whole cache lines keep warps aligned.
    period = math.lcm(math.prod(axis.extent for axis in axes), _CACHE_LINE // work.itemsize)
    groups = -(-min(period, count) // _group_width(work.name))
    blocks = -(-groups * -(-count // (period * _REPEATS)) // _THREADS)
    kernel = Kernel(in_place, (response.dtype.name, work.name, len(loops)), _THREADS)
    constants = (count, divisor(groups), loops)
    scalar = _factors(work, factor, conjugate=False)
    builder.steps.append(Launch(kernel, blocks, (response, spectrum), constants, scalar))


def add_product(
    builder: Builder,
    left: View,
    right: View,
    work: DType,
    target: View,
    *,
    factor: float = 1.0,
    conjugate: bool = False,
) -> None:
    """``target = left * right`` in ``work``. If that is complex, ``right`` may be scaled and
    conjugated on the way.
    """
    written = target
    is_apart = all(builder.overlap(view, target) is Overlap.NONE for view in (left, right))
    if not (is_apart and is_dense(target) and target.dtype == work):
        written = builder.temporary(target.shape, work, target.order())
    left, left_axes = _gatherable(builder, left, written)
    right, right_axes = _gatherable(builder, right, written)
    tables = loop_table(left_axes), loop_table(right_axes)
    specialization = (left.dtype.name, right.dtype.name, work.name, *map(len, tables))
    kernel = Kernel(outer, specialization, _THREADS)
    blocks = -(-written.size // (_THREADS * _group_width(work.name)))
    scalar = _factors(work, factor, conjugate)
    builder.steps.append(
        Launch(kernel, blocks, (left, right, written), (written.size, *tables), scalar)
    )
    add_copy(builder, written, target)


def _factors(work: DType, factor: float, conjugate: bool) -> bytes:
    if work.kind != "c":
        return b""
    return np.array([factor, -factor if conjugate else factor], real_dtype(work)).tobytes()


def _gatherable(builder: Builder, operand: View, target: View) -> tuple[View, list[Axis]]:
    """The operand and its loops, once it is aligned and its axes are in the target's order."""
    distinct = operand.without_repeats()
    strides = [abs(distinct.strides[a]) for a in target.order() if distinct.shape[a] > 1]
    if not distinct.is_aligned() or (strides and strides[-1] > min(strides)):
        operand = builder.temporary(distinct.shape, operand.dtype, target.order())
        add_copy(builder, distinct, operand)
    operand = operand.broadcast_to(target.shape)
    return operand, coalesce(axes_of(operand, target))


def _group_width(dtype: str) -> int:
    return min(2, WIDEST // np.dtype(dtype).itemsize)


@functools.cache
def _gatherer(dtype: str, work: str) -> Any:
    """``gather(start, index, loops)`` is an operand's item for the target's item ``index``."""
    item, to_work = storage(dtype), conversions.converter(dtype, work)

    @device_function
    def gather(start: int, index: int, loops: Any) -> Any:
        return to_work(load_item(item, start + locate(index, loops)[0]))

    return gather


@functools.cache
def _scaler(work: str) -> Any:
    """``scale(value, low, high)`` has a factor for each part, so it can conjugate too."""
    item = storage(work)
    if not work.startswith("complex"):
        return device_function(lambda value, low, high: value)
    return device_function(
        lambda value, low, high: product_by_parts(value, from_words(item, low, high))
    )


def in_place(response_dtype: str, work: str, table_length: int) -> Callable[..., None]:
    """``spectrum *= scale(response)``, where the response repeats after ``period`` groups.

    A thread takes the same group of several periods, so that a long response does not compete with
    the spectrum for the bandwidth of the L2 cache.
    """
    item, width = storage(work), _group_width(work)
    size, per_thread = item_bytes(item), _REPEATS * width
    load, store = loader(width), storer(width)
    gather, scale = _gatherer(response_dtype, work), _scaler(work)

    def product_in_place(
        response: int, spectrum: int, low: int, high: int, count: int, period: Any, loops: Any
    ) -> None:
        items, weights = cuda.local.array(per_thread, item), cuda.local.array(width, item)
        turn, group = divide(block_index() * _THREADS + thread_index(), period)
        step = period[0] * width
        first = turn * _REPEATS * step + group * width
        for k in range(_REPEATS):
            if first + k * step + width <= count:
                load(items, k, spectrum + (first + k * step) * size)
        for j in range(width):
            weights[j] = scale(
                gather(response, min(group * width + j, count - 1), loops), low, high
            )
        for k in range(_REPEATS):
            if first + k * step + width <= count:
                for j in range(width):
                    items[k * width + j] = complex_product(items[k * width + j], weights[j])
                store(spectrum + (first + k * step) * size, items, k)
            elif first + k * step < count:
                last = spectrum + (count - 1) * size
                store_item(item, last, complex_product(load_item(item, last), weights[0]))

    return product_in_place


def outer(left_dtype: str, right_dtype: str, work: str, *table_lengths: int) -> Callable[..., None]:
    """``target = left * scale(right)``. A thread takes one group."""
    item, width = storage(work), _group_width(work)
    size, store = item_bytes(item), storer(width)
    gather_left, gather_right = _gatherer(left_dtype, work), _gatherer(right_dtype, work)
    multiply, scale = conversions.multiplier(work), _scaler(work)

    def outer_product(
        left: int,
        right: int,
        target: int,
        low: int,
        high: int,
        count: int,
        left_loops: Any,
        right_loops: Any,
    ) -> None:
        items = cuda.local.array(width, item)
        first = (block_index() * _THREADS + thread_index()) * width
        for j in range(width):
            index = min(first + j, count - 1)
            weight = scale(gather_right(right, index, right_loops), low, high)
            items[j] = multiply(gather_left(left, index, left_loops), weight)
        if first + width <= count:
            store(target + first * size, items, 0)
        elif first < count:
            store_item(item, target + first * size, items[0])

    return outer_product
