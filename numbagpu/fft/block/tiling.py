"""Shares the rows and columns of 2-D tiles out among threads and blocks, on plain data."""

from __future__ import annotations

from typing import NamedTuple

from numbagpu.core.layout import DType
from numbagpu.fft.block import launches
from numbagpu.fft.block.stockham.groups import ThreadGroup
from numbagpu.fft.rules import complex_dtype
from numbagpu.jit.intrinsics.indexing import WARP
from numbagpu.runtime.devices import Device
from numbagpu.runtime.dispatch.launcher import PORTABLE_CLUSTER

SHORTEST = 8
ROWS, COLUMNS = 1, 0  # The axis of a tile that a pass runs along.
_USUAL_ITEMS = 2048  # Of a block, which takes several tiles if they are smaller.
_FEWEST_THREADS, _MOST_THREADS = 64, 544


class Tiling(NamedTuple):
    """The groups of a column and a row, a spectrum's columns, and a block's tiles and threads.

    Several ``blocks`` are a cluster that has one tile. Each does one round of every pass.
    """

    groups: tuple[ThreadGroup, ThreadGroup]
    width: int
    tiles: int
    threads: int
    blocks: int = 1

    @property
    def height(self) -> int:
        return self.groups[COLUMNS].n

    def pitch(self, along: int) -> int:
        """The items from row to row in shared memory. A cluster's block has only its own lines."""
        if self.blocks > 1 and along == COLUMNS:
            return self.rounds(COLUMNS)[0]
        return self.groups[ROWS].shared_items

    @property
    def shared_bytes(self) -> int:
        rows = -(-self.tiles * self.height // self.blocks)
        items = rows * self.pitch(ROWS), self.height * self.pitch(COLUMNS)
        return max(items) * self.groups[ROWS].itemsize

    @property
    def cluster_registers(self) -> int:
        """Barely more than a thread's items take. More resident blocks are worth a few spills."""
        return max(group.most_held * group.itemsize for group in self.groups) * 7 // 16

    def lines(self, along: int) -> int:
        """The rows or the columns of one tile."""
        return self.height if along == ROWS else self.width

    def rounds(self, along: int) -> tuple[int, int]:
        """How many lines a block takes at once, and how many times that is done."""
        lines, most = self.tiles * self.lines(along), self.threads // self.groups[along].threads
        count = self.blocks if self.blocks > 1 else -(-lines // most)
        return -(-lines // count), count


def tiling_for(height: int, width: int, dtype: DType, device: Device) -> Tiling | None:
    """For tiles of so many real or complex samples, if a block or a cluster has room."""
    room = PORTABLE_CLUSTER * device.shared_bytes
    if min(height, width) < SHORTEST or height * width * dtype.itemsize > room:
        return None
    column = launches.group_for_samples(height, complex_dtype(dtype))
    row = launches.group_for_samples(width, dtype)
    if not (column and row) or column.is_padded or row.is_padded:
        return None
    bins = width // 2 + 1 if dtype.kind == "f" else width
    if (tiling := _in_a_block(column, row, bins)) and tiling.shared_bytes <= device.shared_bytes:
        return tiling
    return _in_a_cluster(column, row, bins, device)


def _whole_warps(threads: int) -> int:
    return -(-threads // WARP) * WARP


def _in_a_block(column: ThreadGroup, row: ThreadGroup, bins: int) -> Tiling | None:
    tiles = max(_USUAL_ITEMS // (column.n * row.n), 1)
    least = _whole_warps(max(_FEWEST_THREADS, column.threads, row.threads))
    choices = [Tiling((column, row), bins, tiles, n) for n in range(least, _MOST_THREADS + 1, WARP)]
    # A round takes about as long as a few more warps would.
    return min(
        choices,
        key=lambda each: (
            (each.threads + 4 * WARP) * (each.rounds(ROWS)[1] + each.rounds(COLUMNS)[1])
        ),
        default=None,
    )


def _in_a_cluster(
    column: ThreadGroup, row: ThreadGroup, bins: int, device: Device
) -> Tiling | None:
    """Only where it measures quicker than a pass along each axis. Two blocks must then share a
    multiprocessor, which would else idle at the barriers, and a line must take one exchange."""
    if not device.has_clusters or max(len(column.radices), len(row.radices)) > 2:
        return None
    shares = ((column.n, row), (bins, column))
    threads = _whole_warps(max(-(-lines // PORTABLE_CLUSTER) * g.threads for lines, g in shares))
    tiling = Tiling((column, row), bins, 1, threads, PORTABLE_CLUSTER)
    resident = device.resident_blocks(threads, tiling.cluster_registers, tiling.shared_bytes)
    return tiling if resident > 1 else None
