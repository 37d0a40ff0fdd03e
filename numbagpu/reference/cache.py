"""The reference makes no plans, so its cache is always empty."""

from __future__ import annotations

import dataclasses

from numbagpu.reference.checks import check_sizes

__all__ = ["CacheStats", "clear", "resize", "stats"]


@dataclasses.dataclass(frozen=True)
class CacheStats:
    """What `stats` reports.

    See Also
    --------
    numbagpu.cache.CacheStats

    Examples
    --------
    >>> ng.reference.cache.stats().hits
    0
    """

    entries: int = 0
    retained_bytes: int = 0
    hits: int = 0
    misses: int = 0
    evictions: int = 0
    max_entries: int = 0
    max_bytes: int = 0


def stats() -> CacheStats:
    """Zeros.

    See Also
    --------
    numbagpu.cache.stats

    Examples
    --------
    >>> ng.reference.cache.stats().entries
    0
    """
    return CacheStats()


def clear() -> None:
    """Does nothing.

    See Also
    --------
    numbagpu.cache.clear

    Examples
    --------
    >>> ng.reference.cache.clear()
    """


def resize(entries: int, nbytes: int | None = None) -> None:
    """Only checks the bounds.

    See Also
    --------
    numbagpu.cache.resize

    Examples
    --------
    >>> ng.reference.cache.resize(16)
    """
    check_sizes(entries, nbytes)
