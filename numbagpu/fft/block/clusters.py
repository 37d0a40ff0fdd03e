"""The kernel that filters rows too long for one block, each on a cluster of ``C`` blocks.

With ``M = n / C``, a radix-C stage over the items ``j + p M`` leaves ``C`` parts, and the transform
of part ``c`` is the row's bins ``C k + c``. Block ``c`` filters that part, and the stage is undone.
For that stage all the cluster's threads form one thread group, in which each has a ``rank``.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from numbagpu.core.layout import DType, View
from numbagpu.fft.block import complex_fft, operations, rows, stages
from numbagpu.fft.block.complex_fft import ThreadGroup
from numbagpu.fft.block.operations import Variant
from numbagpu.fft.block.stages import RadixStage, roots
from numbagpu.jit.intrinsics import clusters
from numbagpu.jit.intrinsics.access import from_words
from numbagpu.jit.intrinsics.conversions import complex_product
from numbagpu.jit.intrinsics.indexing import block_index, locate, thread_index
from numbagpu.jit.intrinsics.instructions import opaque
from numbagpu.jit.intrinsics.items import set_shared_item, shared_item, table_reader
from numbagpu.jit.intrinsics.unrolling import unrolled
from numbagpu.jit.language import cuda, device_function, types
from numbagpu.runtime.devices import Device
from numbagpu.runtime.dispatch.launcher import PORTABLE_CLUSTER, Kernel, Launch

_LENGTHS = (32768, 65536, 131072)
# Two such blocks fit a multiprocessor, so one can compute while the other waits.
_BLOCK_ITEMS = 8192


def group_for(n: int, dtype: DType, device: Device) -> ThreadGroup | None:
    """The group of each block, if a cluster can filter rows of this length and dtype."""
    if not device.has_clusters or dtype != np.complex64 or n not in _LENGTHS:
        return None
    return rows.group_for(max(_BLOCK_ITEMS, n // PORTABLE_CLUSTER), dtype, device)


def launch_for(
    group: ThreadGroup, source: View, response: View, target: View, device: Device
) -> Launch:
    """The views have one shape, and the response has the bins of each block together."""
    n, variant = target.shape[-1], Variant("filter", group, True, response.dtype.kind == "f")
    blocks, shared_bytes = n // group.n, group.shared_items * group.itemsize
    loops = rows.row_loops(source, response, target)
    resident = device.resident_blocks(group.threads, rows.registers(variant), shared_bytes)
    form = (variant, blocks, len(loops[0]), rows.blocks_ahead(variant, resident, device))
    kernel = Kernel(over_clusters, form, group.threads, shared_bytes, resident, cluster=blocks)
    scalar = np.array(1 / n, group.dtype).tobytes()
    return Launch(kernel, target.size // group.n, (source, response, target), (*loops,), scalar)


def over_clusters(
    variant: Variant, blocks: int, table_length: int, ahead: int
) -> Callable[..., None]:
    place, load, split, filter_part, gather, join = phases_of(variant, blocks, clusters.shared_of)
    per_thread, item = variant.group.per_thread, getattr(types, variant.group.dtype)
    prefetch_later = rows.prefetcher(variant.group, ahead, blocks)

    def cluster_filter_rows(
        source: int,
        response: int,
        target: int,
        low: int,
        high: int,
        loops: Any,
        response_loops: Any,
    ) -> None:
        items, factors = cuda.local.array(per_thread, item), from_words(item, low, high)
        shared = cuda.shared.array(0, item, alignment=16)
        row, rank, bins = place(response, response_loops)
        clusters.arrive_relaxed()
        load((items, rank, (source + locate(row, loops)[0], 0, 0), factors))
        clusters.wait()  # A block has no shared memory until it has started.
        split(items, shared, rank)
        clusters.sync()
        prefetch_later(source, block_index(), cuda.gridDim.x, loops)
        filter_part(items, shared, thread_index(), bins)
        clusters.sync()
        gather((items, shared, rank))
        clusters.arrive()  # Before the stores, which its fence would wait for.
        join(items, shared, rank, (target + locate(row, loops)[1], 0, 0), factors)
        clusters.wait()  # Nor has it any once it has left.

    return cluster_filter_rows


class Phases(NamedTuple):
    """The kernel's device functions between its barriers, in the order of their use."""

    place: Any  # (response, its loops) -> the row's number, the rank, and this block's bins
    load: Any  # ((items, rank, the source's row, factors))
    split: Any  # (items, shared, rank)
    filter_part: Any  # (items, the block's own part, thread, the response's bins for it)
    gather: Any  # ((items, shared, rank))
    join: Any  # (items, shared, rank, the target's row, factors)


def phases_of(variant: Variant, blocks: int, part_of: Any) -> Phases:
    """``part_of(shared, c)`` is the device function that gives block ``c``'s shared array."""
    group, threads, bits = variant.group, variant.group.threads, blocks.bit_length() - 1
    part_bytes = group.n * np.dtype(variant.response_dtype).itemsize
    whole = group._replace(n=blocks * group.n)
    stage = RadixStage(whole.n, whole.per_thread, 1, blocks, whole.dtype)
    load, _, store = operations.in_order(variant._replace(group=whole), None)
    forward, backward = stages.butterflies(stage, False), stages.butterflies(stage, True)
    twiddle, untwiddle = _twiddler(stage, False), _twiddler(stage, True)
    scatter, gather = (_exchanger(stage, part_of, move) for move in (_put, _get))
    compute, share = operations.OPERATIONS["filter"](variant).compute, complex_fft.to_shared(group)

    @device_function
    def place(response: int, response_loops: Any) -> Any:
        row, block = block_index() >> bits, block_index() & blocks - 1
        bins = response + locate(row, response_loops)[0] + block * part_bytes
        return row, block * threads + thread_index(), (bins, 0, 0)

    @device_function
    def split(items: Any, shared: Any, rank: int) -> None:
        forward(items, rank)
        twiddle((items, rank))
        scatter((items, shared, rank))

    @group.for_each_item
    def read_part(k: int, items: Any, part: Any, thread: int) -> None:
        items[k] = shared_item(part, thread + k * threads)

    @device_function
    def filter_part(items: Any, part: Any, thread: int, response: Any) -> None:
        read_part((items, part, thread))
        compute(items, part, thread, response)
        share(items, part, thread)

    @device_function
    def join(items: Any, shared: Any, rank: int, row: Any, factors: complex) -> None:
        untwiddle((items, opaque(rank)))  # Or the twiddles are kept from ``split``, and spill.
        backward(items, rank)
        store((items, shared, rank, row, factors))

    return Phases(place, load, split, filter_part, gather, join)


def _twiddler(stage: RadixStage, inverse: bool) -> Any:
    """Multiplies item ``j`` of part ``c`` by exp(-2 pi i c j / n), or by its conjugate."""
    dfts, threads = stage.dfts, stage.threads
    of_rank, of_dft = (
        table_reader(roots(np.outer(np.arange(1, stage.radix), j), stage.n).astype(stage.dtype))
        for j in (np.arange(threads), np.arange(dfts) * threads)
    )

    @device_function
    def twiddle(k: int, items: Any, rank: int) -> None:
        w = of_rank(k // dfts * threads + rank)
        if k % dfts:
            w = complex_product(w, of_dft(k))
        w = complex(w.real, -w.imag) if inverse else w
        items[dfts + k] = complex_product(items[dfts + k], w)

    return unrolled(stage.per_thread - dfts, twiddle)  # Part 0 needs none.


@device_function
def _put(items: Any, k: int, part: Any, j: int) -> None:
    set_shared_item(part, j, items[k])


@device_function
def _get(items: Any, k: int, part: Any, j: int) -> None:
    items[k] = shared_item(part, j)


def _exchanger(stage: RadixStage, part_of: Any, move: Any) -> Any:
    """Moves each of a thread's items to or from the block that filters its part."""
    dfts, threads = stage.dfts, stage.threads

    @device_function
    def move_item(dft: int, items: Any, first: int, part: Any, rank: int) -> None:
        move(items, first + dft, part, rank + dft * threads)

    move_items = unrolled(dfts, move_item)

    @device_function
    def move_part(c: int, items: Any, shared: Any, rank: int) -> None:
        move_items((items, c * dfts, part_of(shared, c), rank))

    return unrolled(stage.radix, move_part)
