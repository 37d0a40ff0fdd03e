"""The cache of cuFFT and cuTENSOR plans and of twiddles. It serves all devices and threads."""

from __future__ import annotations

import dataclasses
import operator

from numbagpu.runtime.dispatch import plan_cache
from numbagpu.runtime.dispatch.call import forget_programs

__all__ = ["CacheStats", "clear", "resize", "stats"]


@dataclasses.dataclass(frozen=True)
class CacheStats:
    entries: int
    retained_bytes: int
    """An estimate of the cached plans' own tables. Scratch is in ``memory.stats``."""
    hits: int
    misses: int
    """Plans that had to be built."""
    evictions: int
    max_entries: int
    max_bytes: int


def stats() -> CacheStats:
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
    """Drops every cached plan. Queued work and held ``fft.Plan``s go on; so do the counters."""
    forget_programs()
    plan_cache.cache.clear()


def resize(entries: int, nbytes: int | None = None) -> None:
    """Sets the most plans to keep, and optionally their most bytes. 0 turns caching off."""
    entries = operator.index(entries)
    nbytes = plan_cache.cache.max_bytes if nbytes is None else operator.index(nbytes)
    if entries < 0 or nbytes < 0:
        raise ValueError(
            f"cache sizes cannot be negative, got {entries} entries and {nbytes} bytes"
        )
    plan_cache.cache.resize(entries, nbytes)
