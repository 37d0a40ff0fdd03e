"""A grid of threads over the rows along any one axis, such that neighbours read neighbouring items.

A thread takes ``PER_THREAD`` evenly spaced positions of one row, and so finds the row only once.
"""

from __future__ import annotations

import math
from typing import Any

from numbagpu.core.layout import Ints, View, axes_of, coalesce
from numbagpu.jit.intrinsics.indexing import (
    block_index,
    divide,
    divisor,
    locate,
    loop_table,
    thread_index,
)
from numbagpu.jit.language import device_function

THREADS, PER_THREAD = 256, 4


def interleaved_rows(view: View, axis: int) -> int:
    """How many rows lie between two neighbours along ``axis``."""
    strides = [abs(stride) for stride in view.strides]
    return math.prod(n for n, s in zip(view.shape, strides, strict=True) if 0 < s < strides[axis])


def grid_over(
    source: View, target: View, axis: int, positions: int, interleaved: int
) -> tuple[int, tuple[Ints, ...], tuple[Ints, ...]]:
    """The number of blocks, and the two arguments of ``find_row``.

    Neighbouring threads take ``interleaved`` rows before they move along the axis.
    """
    loops = coalesce(axes_of(source.narrow(axis, 0, 1), target.narrow(axis, 0, 1)))
    spacing = -(-positions // PER_THREAD)
    threads = spacing * math.prod(loop.extent for loop in loops)
    grid = (divisor(interleaved), divisor(spacing), (threads, positions, 0))
    return -(-threads // THREADS), grid, loop_table(loops)


@device_function
def find_row(grid: Any, loops: Any) -> tuple[int, int, int, int, int]:
    """The offsets of this thread's row in source and target, then its positions' range."""
    interleaved, spacing, (threads, positions, _) = grid
    index = block_index() * THREADS + thread_index()
    rest, inner = divide(index, interleaved)
    outer, first = divide(rest, spacing)
    source, target = locate(outer * interleaved[0] + inner, loops)
    return source, target, first, positions if index < threads else 0, spacing[0]
