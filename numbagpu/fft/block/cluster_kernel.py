"""The kernel that filters each row on a thread block cluster, of which each block is a team."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from numbagpu.fft.block.cluster_phases import phases_of
from numbagpu.fft.block.recipes import Work
from numbagpu.jit.intrinsics import clusters
from numbagpu.jit.intrinsics.access import from_words
from numbagpu.jit.intrinsics.indexing import block_index, locate, thread_index
from numbagpu.jit.intrinsics.prefetch import prefetch
from numbagpu.jit.language import cuda, device_function, types


def placer(work: Work, teams: int) -> Any:
    """``place(response, response_loops)`` gives this thread's row number, its number among the
    members, and its team's bins of the response."""
    bits, threads = teams.bit_length() - 1, work.team.threads
    bin_dtype = work.real if work.has_real_response else work.team.dtype
    part_bytes = work.team.n * np.dtype(bin_dtype).itemsize

    @device_function
    def place(response: int, response_loops: Any) -> Any:
        row, rank = block_index() >> bits, block_index() & teams - 1
        bins = response + locate(row, response_loops)[0] + rank * part_bytes
        return row, rank * threads + thread_index(), (bins, 0, 0)

    return place


def _prefetcher(work: Work, teams: int, ahead: int) -> Any:
    """Each block prefetches its share of the source of the block ``ahead`` on, unless that is 0."""
    bits, share_bytes = teams.bit_length() - 1, work.team.n * np.dtype(work.team.dtype).itemsize

    @device_function
    def prefetch_later_share(source: int, loops: Any) -> None:
        later = block_index() + ahead
        if ahead and not thread_index() and later < cuda.gridDim.x:
            row = source + locate(later >> bits, loops)[0]
            prefetch(row + (later & teams - 1) * share_bytes, share_bytes)

    return prefetch_later_share


def over_clusters(work: Work, teams: int, table_length: int, ahead: int) -> Callable[..., None]:
    """The response has the bins of each team together. See ``cluster_phases``."""
    load, split, filter_part, fetch, join = phases_of(work, teams, clusters.shared_of)
    place, held, item = placer(work, teams), work.team.held, getattr(types, work.team.dtype)
    prefetch_later_share = _prefetcher(work, teams, ahead)

    def cluster_filter_rows(
        source: int,
        response: int,
        target: int,
        low: int,
        high: int,
        loops: Any,
        response_loops: Any,
    ) -> None:
        items, factors = cuda.local.array(held, item), from_words(item, low, high)
        shared = cuda.shared.array(0, item, alignment=16)
        row, member, bins = place(response, response_loops)
        clusters.arrive_relaxed()
        load((items, member, (source + locate(row, loops)[0], 0, 0), factors))
        clusters.wait()  # A block has no shared memory until it has started.
        split(items, shared, member)
        clusters.sync()
        prefetch_later_share(source, loops)
        filter_part(items, shared, thread_index(), bins)
        clusters.sync()
        fetch(items, shared, member)
        clusters.arrive()  # Before the stores, which its fence would wait for.
        join(items, shared, member, (target + locate(row, loops)[1], 0, 0), factors)
        clusters.wait()  # Nor has it any once it has left.

    return cluster_filter_rows
