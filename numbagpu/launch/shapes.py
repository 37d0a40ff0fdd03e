"""Grids, blocks and clusters."""

from __future__ import annotations

import math
import operator
from typing import Any

from numbagpu.core.layout import Ints
from numbagpu.runtime.devices import Device

__all__ = ["launch_dims"]

_THREADS = 256
_MOST_BLOCKS = (2**31 - 1, 65535, 65535)
_MOST_THREADS = (1024, 1024, 64)
_LARGEST_CLUSTER = 16


def launch_dims(n: int) -> tuple[int, int]:
    """A grid and a block with a thread for each of `n` items. The last block may have more.

    Parameters
    ----------
    n : int
        The number of items.

    Returns
    -------
    grid, block : int
        The number of blocks, which is at least 1, and that of the threads in each.

    Raises
    ------
    ValueError
        If `n` is negative, or more than one grid can cover.

    Examples
    --------
    >>> ng.launch_dims(1000)
    (4, 256)
    """
    n = operator.index(n)
    blocks = max(1, -(-n // _THREADS))
    if n < 0 or blocks > _MOST_BLOCKS[0]:
        raise ValueError(
            f"a grid covers 0 to {_MOST_BLOCKS[0] * _THREADS:,} items, not {n:,}; "
            "for more, give each thread several"
        )
    return blocks, _THREADS


def _dimensions(name: str, value: Any, limits: Ints) -> Ints:
    try:
        sizes = tuple(map(operator.index, value if isinstance(value, tuple | list) else (value,)))
    except TypeError:
        raise TypeError(f"{name} must be an integer or up to 3 of them, not {value!r}") from None
    if len(sizes) > 3 or not all(1 <= n <= most for n, most in zip(sizes, limits, strict=False)):
        raise ValueError(f"{name} is {value!r}; pass up to 3 sizes, from 1 to {limits}")
    return (*sizes, 1, 1, 1)[:3]


def grid_and_block(grid: Any, block: Any, most_threads: int) -> Ints:
    if (
        type(grid) is type(block) is int
        and 0 < grid <= _MOST_BLOCKS[0]
        and 0 < block <= most_threads
    ):
        return grid, 1, 1, block, 1, 1
    threads = _dimensions("block", block, _MOST_THREADS)
    if math.prod(threads) > most_threads:
        raise ValueError(
            f"block is {block!r}, but this kernel can have at most {most_threads} threads in one"
        )
    return _dimensions("grid", grid, _MOST_BLOCKS) + threads


def cluster_of(cluster: Any, grid: Ints, device: Device) -> Ints:
    if not device.has_clusters:
        major, minor = device.compute_capability
        raise ValueError(
            "clusters need compute capability 9.0 (Hopper) or newer, and this device has "
            f"{major}.{minor}; leave cluster unset, and see device_info().has_clusters"
        )
    sizes = _dimensions("cluster", cluster, (_LARGEST_CLUSTER,) * 3)
    if math.prod(sizes) > _LARGEST_CLUSTER:
        raise ValueError(f"cluster is {cluster!r}, but one has at most {_LARGEST_CLUSTER} blocks")
    if any(blocks % size for blocks, size in zip(grid, sizes, strict=True)):
        raise ValueError(f"the grid {grid} is not a multiple of the cluster {sizes}; round it up")
    return sizes
