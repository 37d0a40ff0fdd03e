"""The cache of cuFFT and cuTENSOR plans and of twiddles. It serves all devices and threads."""

from __future__ import annotations

import dataclasses
import operator

from numbagpu.runtime.dispatch import plan_cache
from numbagpu.runtime.dispatch.call import forget_programs

__all__ = ["CacheStats", "clear", "resize", "stats"]


@dataclasses.dataclass(frozen=True)
class CacheStats:
    """What `stats` reports.

    Attributes
    ----------
    entries : int
        The plans, twiddle tables and graphs in the cache.
    retained_bytes : int
        An estimate of their own memory. Scratch is in `numbagpu.memory.stats`.
    hits : int
        Plans that were found in the cache.
    misses : int
        Plans that had to be built.
    evictions : int
        Plans that were dropped to stay within the bounds.
    max_entries, max_bytes : int
        The bounds, which `resize` sets.

    Examples
    --------
    >>> now = ng.cache.stats()
    >>> now.entries <= now.max_entries
    True
    """

    entries: int
    retained_bytes: int
    hits: int
    misses: int
    evictions: int
    max_entries: int
    max_bytes: int


def stats() -> CacheStats:
    """The cache's contents, counters and bounds.

    Returns
    -------
    CacheStats
        The figures at this moment.

    Examples
    --------
    >>> ng.cache.clear()
    >>> spectrum = ng.fft.fft(ng.zeros(12, "complex64"))
    >>> ng.cache.stats().entries
    1
    """
    cache = plan_cache.cache
    return CacheStats(
        entries=len(cache),
        retained_bytes=cache.retained_bytes,
        hits=cache.hits,
        misses=cache.misses,
        evictions=cache.evictions,
        max_entries=cache.max_entries,
        max_bytes=cache.max_bytes,
    )


def clear() -> None:
    """Drops every cached plan. Queued work and held plans go on, and so do the counters.

    Examples
    --------
    >>> ng.cache.clear()
    >>> ng.cache.stats().entries
    0
    """
    forget_programs()
    plan_cache.cache.clear()


def resize(entries: int, nbytes: int | None = None) -> None:
    """Sets the cache's bounds, and evicts the least recently used plans that exceed them.

    Parameters
    ----------
    entries : int
        The most plans to keep, at first 4096. 0 turns caching off.
    nbytes : int, optional
        The most bytes that they may hold, at first 1280 MiB. A plan of over half that is not kept.
        By default this bound stays as it is.

    Raises
    ------
    ValueError
        If a bound is negative.

    Examples
    --------
    >>> before = ng.cache.stats().max_entries
    >>> ng.cache.resize(256)
    >>> ng.cache.stats().max_entries
    256
    >>> ng.cache.resize(before)
    """
    entries = operator.index(entries)
    nbytes = plan_cache.cache.max_bytes if nbytes is None else operator.index(nbytes)
    if entries < 0 or nbytes < 0:
        raise ValueError(
            f"cache sizes cannot be negative, got {entries} entries and {nbytes} bytes"
        )
    plan_cache.cache.resize(entries, nbytes)
