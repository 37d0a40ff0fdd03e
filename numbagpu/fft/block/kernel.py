"""The kernel that takes rows, or overlapping segments of them, through a block FFT recipe."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from numbagpu.fft.block import cosine_recipes, recipes
from numbagpu.fft.block.recipes import Work
from numbagpu.fft.block.rows import segment_of
from numbagpu.jit.intrinsics.access import from_words
from numbagpu.jit.intrinsics.indexing import block_index, divide, locate, thread_index
from numbagpu.jit.intrinsics.prefetch import prefetch
from numbagpu.jit.intrinsics.unrolling import unrolled
from numbagpu.jit.language import cuda, device_function, types


def _prefetcher(work: Work, ahead: int) -> Any:
    if not ahead:
        return device_function(lambda source, row, count, loops: None)
    row_bytes = work.team.n * np.dtype(work.team.dtype).itemsize

    @device_function
    def prefetch_later_row(source: int, row: int, count: int, loops: Any) -> None:
        if not thread_index() and row + ahead < count:
            prefetch(source + locate(row + ahead, loops)[0], row_bytes)

    return prefetch_later_row


def over_rows(work: Work, threads: int, table_length: int, ahead: int) -> Callable[..., None]:
    """Unless it is 0, a block prefetches the whole row ``ahead`` on."""
    parts = (recipes.RECIPES | cosine_recipes.RECIPES)[work.name](work)
    team, item, compute = work.team, getattr(types, work.team.dtype), parts.compute
    load, store = unrolled(team.held, parts.load), unrolled(team.held, parts.store)
    held, team_bits, shared_items = team.held, team.threads.bit_length() - 1, team.shared_items
    teams, is_whole = threads >> team_bits, work.is_whole
    prefetch_later_row = _prefetcher(work, ahead)

    def block_fft_rows(
        source: int,
        response: int,
        target: int,
        low: int,
        high: int,
        count: int,
        sides: Any,
        segments: Any,
        cuts: Any,
        loops: Any,
        response_loops: Any,
    ) -> None:
        items, factors = cuda.local.array(held, item), from_words(item, low, high)
        own = thread_index() >> team_bits if teams > 1 else 0
        shared = cuda.shared.array(0, item, alignment=16)[own * shared_items :]
        thread, number = thread_index() & (1 << team_bits) - 1, block_index() * teams + own
        row = min(number, count - 1)  # Spare teams still meet the others at barriers.
        row, segment = (row, 0) if is_whole else divide(row, segments)
        cut_in, cut_out = ((0, 0, 0, 0), (0, 0, 0, 0)) if is_whole else (cuts[0], cuts[1])
        start = source + locate(row, loops)[0]
        load((items, thread, segment_of(start, segment, cut_in, sides[0]), factors))
        prefetch_later_row(source, row, count, loops)
        compute(items, shared, thread, (response + locate(row, response_loops)[0], 0, 0))
        if number < count:
            target += locate(row, loops)[1]
            store((items, shared, thread, segment_of(target, segment, cut_out, sides[1]), factors))

    return block_fft_rows
