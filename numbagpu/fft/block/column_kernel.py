"""The kernel that takes segments of columns through a complex block FFT or filter.

A block has a team for each of a few neighbouring columns, and neighbouring threads belong to
different teams. So each access to device memory covers whole sectors, with no transposition.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from numbagpu.fft.block import complex_fft, recipes, rows
from numbagpu.fft.block.complex_fft import Team
from numbagpu.fft.block.recipes import Parts, Work
from numbagpu.jit.intrinsics.access import from_words
from numbagpu.jit.intrinsics.conversions import product_by_parts
from numbagpu.jit.intrinsics.indexing import block_index, divide, locate, thread_index
from numbagpu.jit.intrinsics.unrolling import unrolled
from numbagpu.jit.language import cuda, device_function, types

_BANKS_BYTES = 128


def shared_pitch(team: Team, width: int) -> int:
    """The items from one team's shared memory to the next's, which start in different banks."""
    banks = _BANKS_BYTES // np.dtype(team.dtype).itemsize
    return team.shared_items + (max(banks // width, 1) - team.shared_items) % banks


def _either_way(work: Work) -> Parts:
    """The factors are the result's, and -1 for the inverse or else 1. Conjugating both ends
    inverts the transform, which spares a first call the compilation of another kernel."""
    team, threads = work.team, work.team.threads
    read, write = rows.reader(team.dtype, False, True), rows.writer(team.dtype, False, True)

    @device_function
    def load(k: int, items: Any, thread: int, column: Any, factors: complex) -> None:
        value = read(column, thread, k * threads)
        items[k] = complex(value.real, value.imag * factors.imag)

    @device_function
    def store(k: int, items: Any, _: Any, thread: int, column: Any, factors: complex) -> None:
        by_part = complex(factors.real, factors.real * factors.imag)
        write(column, thread, k * threads, product_by_parts(items[k], by_part))

    return Parts(load, recipes.without_response(complex_fft.transform(team, False)), store)


def over_columns(work: Work, width: int, table_length: int) -> Callable[..., None]:
    """``work.name`` is "fft" or "filter". Blocks count through groups of ``width`` columns, then
    segments, then the loops. The response's columns repeat with a period."""
    parts = _either_way(work) if work.name == "fft" else recipes.RECIPES[work.name](work)
    team, item, compute = work.team, getattr(types, work.team.dtype), parts.compute
    load, store = unrolled(team.held, parts.load), unrolled(team.held, parts.store)
    held, pitch, size = team.held, shared_pitch(team, width), np.dtype(team.dtype).itemsize
    width_bits = width.bit_length() - 1

    def block_fft_columns(
        source: int,
        response: int,
        target: int,
        low: int,
        high: int,
        columns: int,
        response_stride: int,
        sides: Any,
        divisors: Any,
        cuts: Any,
        loops: Any,
        response_loops: Any,
    ) -> None:
        items, factors = cuda.local.array(held, item), from_words(item, low, high)
        own, thread = thread_index() & width - 1, thread_index() >> width_bits
        shared = cuda.shared.array(0, item, alignment=16)[own * pitch :]
        groups, segments, period = divisors
        rest, group = divide(block_index(), groups)
        plane, segment = divide(rest, segments)
        number = group * width + own
        column = min(number, columns - 1)  # Spare teams still meet the others at barriers.
        source += locate(plane, loops)[0] + column * size
        load((items, thread, rows.segment_of(source, segment, cuts[0], sides[0]), factors))
        response += locate(plane, response_loops)[0] + divide(column, period)[1] * size
        compute(items, shared, thread, (response, 0, 0, response_stride))
        if number < columns:
            target += locate(plane, loops)[1] + number * size
            written = rows.segment_of(target, segment, cuts[1], sides[1])
            store((items, shared, thread, written, factors))

    return block_fft_columns
