"""NumPy allocates for the reference, so the pools are empty and a limit has no effect."""

from __future__ import annotations

import dataclasses

from numbagpu.reference import recording
from numbagpu.reference.checks import check_sizes

__all__ = [
    "MemoryStats",
    "PinnedStats",
    "pinned_stats",
    "reset_peak",
    "set_limit",
    "set_pinned_limits",
    "set_workspace_limit",
    "stats",
    "trim",
]


@dataclasses.dataclass(frozen=True)
class MemoryStats:
    """What `stats` reports.

    See Also
    --------
    numbagpu.memory.MemoryStats

    Examples
    --------
    >>> ng.reference.memory.stats().peak
    0
    """

    in_use: int = 0
    reserved: int = 0
    peak: int = 0
    hits: int = 0
    misses: int = 0
    limit: int | None = None
    workspace_retained: int = 0
    workspace_limit: int = 0
    workspace_transient_bytes: int = 0
    workspace_transient_count: int = 0


@dataclasses.dataclass(frozen=True)
class PinnedStats:
    """What `pinned_stats` reports.

    See Also
    --------
    numbagpu.memory.PinnedStats

    Examples
    --------
    >>> ng.reference.memory.pinned_stats().peak
    0
    """

    in_use: int = 0
    reserved: int = 0
    peak: int = 0
    hits: int = 0
    misses: int = 0
    total_limit: int = 0
    per_class_limit: int = 0


def stats() -> MemoryStats:
    """Zeros, and no limit.

    See Also
    --------
    numbagpu.memory.stats

    Examples
    --------
    >>> ng.reference.memory.stats().in_use
    0
    """
    return MemoryStats()


def pinned_stats() -> PinnedStats:
    """Zeros.

    See Also
    --------
    numbagpu.memory.pinned_stats

    Examples
    --------
    >>> ng.reference.memory.pinned_stats().in_use
    0
    """
    return PinnedStats()


def reset_peak() -> None:
    """Does nothing.

    See Also
    --------
    numbagpu.memory.reset_peak

    Examples
    --------
    >>> ng.reference.memory.reset_peak()
    """


def trim() -> None:
    """Does nothing, but as on the device cannot be part of a graph.

    See Also
    --------
    numbagpu.memory.trim

    Examples
    --------
    >>> ng.reference.memory.trim()
    """
    recording.refuse("memory.trim, which waits for the device")


def set_limit(nbytes: int | None) -> None:
    """Only checks the limit.

    See Also
    --------
    numbagpu.memory.set_limit

    Examples
    --------
    >>> ng.reference.memory.set_limit(1 << 30)
    """
    check_sizes(nbytes)


def set_workspace_limit(nbytes: int) -> None:
    """Only checks the limit.

    See Also
    --------
    numbagpu.memory.set_workspace_limit

    Examples
    --------
    >>> ng.reference.memory.set_workspace_limit(0)
    """
    check_sizes(nbytes)


def set_pinned_limits(*, total: int | None = None, per_class: int | None = None) -> None:
    """Only checks the limits.

    See Also
    --------
    numbagpu.memory.set_pinned_limits

    Examples
    --------
    >>> ng.reference.memory.set_pinned_limits(total=0)
    """
    check_sizes(total, per_class)
