"""The kernel that filters rows too long for one block, each on a cluster of ``C`` blocks.

With ``M = n / C``, a radix-C stage over the items ``j + p M`` leaves ``C`` parts, and the transform
of part ``c`` is the row's bins ``C k + c``. Block ``c`` filters that part, and the stage is undone.
For that stage all the cluster's threads form one thread group, in which each has a ``rank``.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from numbagpu.core.layout import DType, View
from numbagpu.fft.block import launches, rows
from numbagpu.fft.block.access import Row
from numbagpu.fft.block.launches import Batch, Operands, Start
from numbagpu.fft.block.operations import filtered, samples_of
from numbagpu.fft.block.stockham.butterflies import dft, roots, swapped, twiddles_of
from numbagpu.fft.block.stockham.exchanges import Index, Lanes, Stage
from numbagpu.fft.block.stockham.groups import ThreadGroup
from numbagpu.fft.block.stockham.member import Items, Member, SharedRow
from numbagpu.jit import symbolic
from numbagpu.jit.symbolic import Item, Pointer, clusters
from numbagpu.ops.engine.positions import Words
from numbagpu.runtime.devices import Device
from numbagpu.runtime.dispatch.launcher import PORTABLE_CLUSTER, Launch

LENGTHS = (32768, 65536, 131072)
# Two such blocks fit a multiprocessor, so one can compute while the other waits.
_BLOCK_ITEMS = 8192


def group_for(n: int, dtype: DType, device: Device) -> ThreadGroup | None:
    """The group of each block, if a cluster can filter rows of this length and dtype."""
    if not device.has_clusters or dtype != np.complex64 or n not in LENGTHS:
        return None
    return rows.group_for(max(_BLOCK_ITEMS, n // PORTABLE_CLUSTER), dtype, device)


def launch_for(
    group: ThreadGroup, source: View, response: View, target: View, device: Device
) -> Launch:
    """The views have one shape, and the response has the bins of each block together."""
    blocks = target.shape[-1] // group.n
    batch = Batch((source, response, target), range(len(target.shape) - 1), blocks)
    kernel = launches.kernel_for(
        over_clusters,
        lambda resident: (
            group,
            blocks,
            batch.operands,
            launches.blocks_ahead(group.n, resident, device),
        ),
        group.threads,
        launches.registers("filter", group, True),
        group.shared_items * group.itemsize,
        device,
    )._replace(cluster=blocks)
    count = batch.count * blocks
    return batch.launch(kernel, count, 1 / target.shape[-1], group.dtype, [count])


def over_clusters(
    group: ThreadGroup, blocks: int, operands: Operands, ahead: int
) -> Callable[..., None]:
    def cluster_filter_rows(words: Words) -> None:
        shared = symbolic.dynamic_shared(group.dtype)
        phases = Phases(group, blocks, operands, words)
        parts = [clusters.shared_of(shared, symbolic.constant(c, "int32")) for c in range(blocks)]
        clusters.arrive_relaxed()
        items = phases.load()
        clusters.wait()  # A block has no shared memory until it has started.
        phases.split(items, parts)
        clusters.sync()
        phases.filter_part(shared, ahead)
        clusters.sync()
        items = phases.gather(parts)
        clusters.arrive()  # Before the stores, which its fence would wait for.
        phases.join(items)
        clusters.wait()  # Nor has it any once it has left.

    return symbolic.kernel_of(cluster_filter_rows)


class Phases:
    """A thread's work between the kernel's barriers. ``parts`` is each block's shared memory.

    Item ``c rounds + d`` of a thread is number ``rank + d threads`` of part ``c``.
    """

    def __init__(self, group: ThreadGroup, blocks: int, operands: Operands, words: Words) -> None:
        self._group, self._blocks, self._dtypes = group, blocks, operands.dtypes
        self._start = start = Start(operands, group.dtype, words)
        self._count, self._addresses = start.frame.word(), start.locate(start.block // blocks)
        self._threads, self._rounds = blocks * group.threads, group.per_thread // blocks
        self._part = (start.block % blocks).to("int32")
        self._rank = self._part * group.threads + symbolic.thread_index().to("int32")
        self._indices = [Index(self._rank, k * self._threads) for k in range(group.per_thread)]

    def _row(self, k: int, skipped: Item | int = 0) -> Row:
        address = self._addresses[k] + skipped * symbolic.item_bytes(self._dtypes[k])
        return Row(address, self._dtypes[k], self._group.dtype)

    def _across_parts(self, items: Items) -> Items:
        twiddles = twiddles_of(Stage(1, self._blocks, 0), Index(0), self._group.dtype, 0)
        results = [dft(items[d :: self._rounds], twiddles, False) for d in range(self._rounds)]
        return [each[c] for c in range(self._blocks) for each in results]

    def _twiddled(self, items: Items, rank: Item) -> Items:
        """Multiplies item ``j`` of part ``c`` by exp(-2 pi i c j / n)."""
        n, threads, rounds = self._blocks * self._group.n, self._threads, self._rounds
        values = roots(np.outer(np.arange(1, self._blocks), np.arange(threads)), n)
        table, items = symbolic.constant_table(values.astype(self._group.dtype)) + rank, [*items]
        for c in range(1, self._blocks):
            (w,) = (table + (c - 1) * threads).load()
            for d in range(rounds):
                items[c * rounds + d] *= w * roots(c * d * threads, n) if d else w
        return items

    def _places(self, parts: list[Pointer]) -> list[Pointer]:
        return [index.added_to(part) for part in parts for index in self._indices[: self._rounds]]

    def load(self) -> Items:
        return [*map(self._row(0).read, self._indices)]

    def split(self, items: Items, parts: list[Pointer]) -> None:
        items = self._twiddled(self._across_parts(items), self._rank)
        for place, item in zip(self._places(parts), items, strict=True):
            place.store(item)

    def filter_part(self, own: Pointer, ahead: int) -> None:
        group, later = self._group, self._start.block + ahead
        member = Member(
            group, symbolic.thread_index(), SharedRow(own), Lanes(group.shared_items), True
        )
        if ahead:
            with symbolic.only_if((member.thread == 0) & (later < self._count)):
                nbytes, row = group.n * group.itemsize, self._start.locate(later // self._blocks)[0]
                symbolic.prefetch(row + (later % self._blocks).to("int64") * nbytes, nbytes)
        response = self._row(1, self._part.to("int64") * group.n)
        member.share(filtered(member, samples_of(member, member.shared), response))

    def gather(self, parts: list[Pointer]) -> Items:
        return [place.load()[0] for place in self._places(parts)]

    def join(self, items: Items) -> None:
        # Opaque, or the twiddles are kept from ``split``, and spill.
        items = self._twiddled(swapped(items), symbolic.opaque(self._rank.to("int64")).to("int32"))
        target = self._row(2)
        for index, item in zip(self._indices, swapped(self._across_parts(items)), strict=True):
            target.write(index, item.scaled(self._start.factors.real))
