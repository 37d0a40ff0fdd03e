"""Chooses the threads and the radices for a length, on plain data."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from numbagpu.core.fast_lengths import doubled_to, prime_factors
from numbagpu.core.layout import Ints

LARGEST_RADIX = 32
# With more, the shared memory or the registers of one block do not hold a transform.
MOST_ITEMS = {"complex64": 16384, "complex128": 8192}
_MOST_PER_THREAD = {"complex64": 32, "complex128": 16}
_MOST_THREADS = 1024
_MOST_MIDDLE_STAGES = 5
# Bluestein's algorithm pads to one of these times a power of two.
_ODD_PARTS = (1, 3, 5, 7, 9, 15)
# Costs are instructions for each item. This is that of an exchange and its twiddles' loads.
_EXCHANGE = 6.0
_SECTOR_BYTES = 32


class ThreadGroup(NamedTuple):
    """The threads that transform ``n`` complex items together. Thread ``t`` has ``t + k threads``.

    The product of the radices is ``n``, or else the length to which Bluestein's algorithm pads.
    ``is_paired`` says that an item is two neighbouring samples of a real signal.
    """

    n: int
    threads: int
    radices: Ints
    dtype: str
    is_paired: bool = False

    @property
    def length(self) -> int:
        return math.prod(self.radices)

    @property
    def is_padded(self) -> bool:
        return self.length != self.n

    @property
    def samples(self) -> int:
        return self.n << self.is_paired

    @property
    def per_thread(self) -> int:
        return -(-self.n // self.threads)

    @property
    def most_held(self) -> int:
        """The items in a thread at the fullest stage."""
        return max(_held(self.length, self.threads, radix) for radix in self.radices)

    @property
    def itemsize(self) -> int:
        return np.dtype(self.dtype).itemsize

    @property
    def shared_items(self) -> int:
        """With room for the gaps that spread an exchange over the banks."""
        return self.length + max(self.threads, self.length // LARGEST_RADIX)


def group_of(n: int, dtype: str) -> ThreadGroup | None:
    """The cheapest for ``n`` complex items, if a block can hold them."""
    return _direct(n, dtype) or _padded(n, dtype)


@functools.lru_cache(4096)
def _direct(n: int, dtype: str) -> ThreadGroup | None:
    if not 1 < n <= MOST_ITEMS[dtype] or prime_factors(n)[-1] > LARGEST_RADIX:
        return None
    if n.bit_count() > 1:
        return min(candidates(n, dtype), key=cost, default=None)
    # Short transforms keep four threads or more, whose items fill a sector of memory together.
    # 32 items take twice the registers of 16, and are used where that measures faster on an H200.
    if n <= 64:
        return of_power_of_two(n, 8 if n > 16 else min(n, 4), dtype)
    return of_power_of_two(
        n, 32 if dtype == "complex64" and (n == 1024 or n >= 4096) else 16, dtype
    )


def of_power_of_two(n: int, per_thread: int, dtype: str) -> ThreadGroup:
    """A smaller radix comes second, where a thread's butterflies share their twiddles."""
    whole, rest = divmod(n.bit_length() - 1, per_thread.bit_length() - 1)
    radices = (per_thread, *[1 << rest] * bool(rest), *[per_thread] * (whole - 1))
    return ThreadGroup(n, n // per_thread, radices, dtype)


def _padded(n: int, dtype: str) -> ThreadGroup | None:
    least = 2 * n - 2  # The chirp is symmetric, so its two ends may share a place.
    lengths = (doubled_to(least, odd) for odd in _ODD_PARTS)
    groups = filter(None, (_direct(length, dtype) for length in lengths)) if n > 2 else ()
    best = min(groups, key=lambda group: group.n * cost(group), default=None)
    return best and best._replace(n=n)


def candidates(n: int, dtype: str) -> Iterator[ThreadGroup]:
    """The first and last radix divide a thread's items, so that those need no exchange.

    Other stages may leave threads idle, or give them more. A last radix of 1 only exchanges.
    """
    most = _MOST_PER_THREAD[dtype]
    for per_thread in _divisors(n, most):
        if (threads := n // per_thread) > _MOST_THREADS:
            continue
        for first in _divisors(per_thread, most):
            for last in (1, *_divisors(math.gcd(per_thread, n // first), most)):
                middle = _middle(n, threads, n // first // last, most, _MOST_MIDDLE_STAGES)
                if middle is not None:
                    ending = (last,) if last > 1 or middle else ()
                    yield ThreadGroup(n, threads, (first, *middle, *ending), dtype)


@functools.lru_cache(4096)
def _middle(n: int, threads: int, product: int, most: int, stages: int) -> Ints | None:
    if product == 1:
        return ()
    found = (
        (radix, *rest)
        for radix in _divisors(product, most)
        if stages and _held(n, threads, radix) <= most
        if (rest := _middle(n, threads, product // radix, most, stages - 1)) is not None
    )
    return min(found, key=lambda way: sum(_stage_cost(n, threads, r) for r in way), default=None)


def _divisors(n: int, most: int) -> list[int]:
    return [d for d in range(2, most + 1) if n % d == 0]


def _held(n: int, threads: int, radix: int) -> int:
    return radix * -(-n // radix // threads)


def _stage_cost(n: int, threads: int, radix: int) -> float:
    """Threads that a stage leaves idle cost a quarter, since most are in warps that skip it."""
    arithmetic = sum(3 if p == 2 else p + 5 for p in prime_factors(radix))
    return (arithmetic + _EXCHANGE) * (3 + _held(n, threads, radix) * threads / n) / 4


def cost(group: ThreadGroup) -> float:
    """The weights are fitted to the times of seventy groups on an H100.

    Few threads split the sectors of a row, and few items leave too few loads in flight. A large
    radix after the first has many twiddles to wait for, and many items leave few blocks resident.
    """
    n, threads, run = group.length, group.threads, group.threads * group.itemsize
    total = sum(_stage_cost(n, threads, radix) for radix in group.radices)
    splitting = (_SECTOR_BYTES / run) ** 2 if run % _SECTOR_BYTES else 0
    first, *later = group.radices
    total += 0.75 * max(later, default=0) - math.log2(first) / 2
    return total + 9 * splitting + 20 * threads / n + max(group.most_held - 20, 0) / 2
