"""Runs the clusters of a grid, one after another, with the help of ``clusters.ll``.

Each block of a cluster has its own loaded copy of the kernel, and so its own shared memory. It runs
as far as it can before the next has a turn, so that a missing barrier shows.
"""

import math

import numpy as np

from tests.emulator.faults import require
from tests.emulator.kernels.kernel import Kernel

_RETURNED = 2**64 - 1


class ClusterKernel(Kernel):
    def __init__(self, code, **header):
        super().__init__(code, **header)
        self._copies, self._load_copy = [self], lambda: Kernel(code, **header)

    def run(self, grid, block, shared_bytes, arguments, memory, ordinal, cluster=(1, 1, 1)):
        ranks = math.prod(cluster)
        self._copies += [self._load_copy() for _ in range(len(self._copies), ranks)]
        copies = self._copies[:ranks]
        for rank, copy in enumerate(copies):
            copy.prepare(grid, block, shared_bytes, arguments, rank)
            copy.state.rank, copy.state.ranks = rank, ranks
        for copy in copies:
            copy.words("distances", ranks)[:] = [_distance(copy, other) for other in copies]
        for number, blocks in enumerate(_blocks_by_cluster(grid, cluster)):
            for copy, block_number in zip(copies, blocks, strict=True):
                copy.state.block = block_number
            _run_cluster(copies if number % 2 else copies[::-1], memory, ordinal)


def _distance(own, other):
    """One serves all shared arrays, since they lie in one section of the object code."""
    (distance,) = {b - a for (a, _), (b, _) in zip(own.shared, other.shared, strict=True)}
    return distance % 2**64


def _blocks_by_cluster(grid, cluster):
    """For each cluster, the numbers of its blocks by rank. In both, x runs fastest."""
    (x, y, z), (width, height, depth) = grid, cluster
    blocks = np.arange(x * y * z).reshape(-1, depth, y // height, height, x // width, width)
    return blocks.transpose(0, 2, 4, 1, 3, 5).reshape(-1, math.prod(cluster)).tolist()


def _run_cluster(copies, memory, ordinal):
    steps = {copy: copy.words("steps", copy.state.threads) for copy in copies}
    for copy in copies:
        steps[copy][:] = 0
        copy.call("start_block", memory, ordinal)
    present, fewest = set(), 0
    while fewest != _RETURNED:
        for copy in copies:
            present.add(copy)
            others = [array for other in present - {copy} for array in other.shared]
            absent = [array for other in set(copies) - present for array in other.shared]
            copy.state.fewest_steps = fewest
            copy.call("continue_block", memory, ordinal, others, absent)
            if steps[copy].min() == _RETURNED:
                present.remove(copy)
        before, fewest = fewest, int(min(map(np.min, steps.values())))
        require(
            fewest > before,
            f"threads of blocks {sorted(copy.state.block for copy in present)} wait for ever: they "
            "miss each other at a barrier, or do not arrive and wait in turn at the cluster's",
        )
