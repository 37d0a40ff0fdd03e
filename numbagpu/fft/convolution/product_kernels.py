"""Kernels that write the product of two broadcast operands to a dense target.

A thread writes groups of adjacent items, which may straddle the end of a row: half spectra have
odd lengths. So it finds each item of a broadcast operand on its own.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from numbagpu.jit.intrinsics.access import WIDEST, from_words, item_bytes, loader, storer
from numbagpu.jit.intrinsics.conversions import (
    complex_product,
    converter,
    multiplier,
    product_by_parts,
    storage,
)
from numbagpu.jit.intrinsics.indexing import block_index, divide, locate, thread_index
from numbagpu.jit.language import cuda, device_function

THREADS = 256
REPEATS = 4


def group_width(dtype: str) -> int:
    return min(2, WIDEST // np.dtype(dtype).itemsize)


@functools.cache
def _gatherer(dtype: str, work: str) -> Any:
    """``gather(start, index, loops)`` is an operand's item for the target's item ``index``."""
    item, load, to_work = storage(dtype), loader(1), converter(dtype, work)

    @device_function
    def gather(start: int, index: int, loops: Any) -> Any:
        items = cuda.local.array(1, item)
        load(items, 0, start + locate(index, loops)[0])
        return to_work(items[0])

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
    item, width = storage(work), group_width(work)
    size, held = item_bytes(item), REPEATS * width
    load, store, load_one, store_one = loader(width), storer(width), loader(1), storer(1)
    gather, scale = _gatherer(response_dtype, work), _scaler(work)

    @device_function
    def multiply_one(address: int, weight: complex) -> None:
        items = cuda.local.array(1, item)
        load_one(items, 0, address)
        items[0] = complex_product(items[0], weight)
        store_one(address, items, 0)

    def product_in_place(
        response: int, spectrum: int, low: int, high: int, count: int, period: Any, loops: Any
    ) -> None:
        items, weights = cuda.local.array(held, item), cuda.local.array(width, item)
        turn, group = divide(block_index() * THREADS + thread_index(), period)
        step = period[0] * width
        first = turn * REPEATS * step + group * width
        for k in range(REPEATS):
            if first + k * step + width <= count:
                load(items, k, spectrum + (first + k * step) * size)
        for j in range(width):
            weights[j] = scale(
                gather(response, min(group * width + j, count - 1), loops), low, high
            )
        for k in range(REPEATS):
            if first + k * step + width <= count:
                for j in range(width):
                    items[k * width + j] = complex_product(items[k * width + j], weights[j])
                store(spectrum + (first + k * step) * size, items, k)
            elif first + k * step < count:
                multiply_one(spectrum + (count - 1) * size, weights[0])

    return product_in_place


def outer(left_dtype: str, right_dtype: str, work: str, *table_lengths: int) -> Callable[..., None]:
    """``target = left * scale(right)``. A thread takes one group."""
    item, width = storage(work), group_width(work)
    size, store, store_one = item_bytes(item), storer(width), storer(1)
    gather_left, gather_right = _gatherer(left_dtype, work), _gatherer(right_dtype, work)
    multiply, scale = multiplier(work), _scaler(work)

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
        first = (block_index() * THREADS + thread_index()) * width
        for j in range(width):
            index = min(first + j, count - 1)
            weight = scale(gather_right(right, index, right_loops), low, high)
            items[j] = multiply(gather_left(left, index, left_loops), weight)
        if first + width <= count:
            store(target + first * size, items, 0)
        elif first < count:
            store_one(target + first * size, items, 0)

    return outer_product
