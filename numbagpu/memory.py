"""The current device's memory pool, scratch and pinned host memory. Sizes are in bytes."""

from __future__ import annotations

import dataclasses
import operator

from numbagpu.arrays.transfer import recycling
from numbagpu.runtime.devices import current_device
from numbagpu.runtime.dispatch import stream_choice
from numbagpu.runtime.memory import device_memory, plans
from numbagpu.runtime.memory.device_memory import pool_of, workspaces_of
from numbagpu.runtime.memory.holds import holds_of
from numbagpu.runtime.memory.pinned import pinned_pool_of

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
    """What `stats` reports. Sizes are in bytes.

    Attributes
    ----------
    in_use : int
        Held by live arrays, each rounded up to its size class.
    reserved : int
        Taken from the device: arrays, scratch, and memory kept for reuse.
    peak : int
        The most that arrays and scratch have held together, since `reset_peak`.
    hits : int
        Allocations served from memory already reserved.
    misses : int
        Allocations for which the pool had to grow.
    limit : int or None
        The cap that `set_limit` has put on arrays and scratch.
    workspace_retained : int
        Scratch that the streams keep between calls.
    workspace_limit : int
        The cap on that, from `set_workspace_limit`.
    workspace_transient_bytes : int
        The largest scratch that was served once and released.
    workspace_transient_count : int
        How often scratch was served so.

    Examples
    --------
    >>> now = ng.memory.stats()
    >>> now.in_use <= now.reserved
    True
    """

    in_use: int
    reserved: int
    peak: int
    hits: int
    misses: int
    limit: int | None
    workspace_retained: int
    workspace_limit: int
    workspace_transient_bytes: int
    workspace_transient_count: int


@dataclasses.dataclass(frozen=True)
class PinnedStats:
    """What `pinned_stats` reports. Sizes are in bytes.

    Attributes
    ----------
    in_use : int
        Held by live arrays, by numbagpu's own staging, or for copies that have not ended.
    reserved : int
        Pinned in all: that, and idle memory kept for reuse.
    peak : int
        The most in use, since `reset_peak`.
    hits : int
        Allocations served from idle memory.
    misses : int
        Allocations for which more had to be pinned.
    total_limit, per_class_limit : int
        The caps on idle memory, from `set_pinned_limits`.

    Examples
    --------
    >>> now = ng.memory.pinned_stats()
    >>> now.in_use <= now.reserved
    True
    """

    in_use: int
    reserved: int
    peak: int
    hits: int
    misses: int
    total_limit: int
    per_class_limit: int


def stats() -> MemoryStats:
    """The state of the current device's memory pool. It does not wait for the device.

    Returns
    -------
    MemoryStats
        The figures at this moment. Other libraries' memory is not in them.

    Examples
    --------
    >>> x = ng.empty(1 << 20, "uint8")
    >>> ng.memory.stats().in_use >= x.nbytes
    True
    """
    device = current_device()
    pool, workspaces = pool_of(device), workspaces_of(device)
    with device.activated():
        holds_of(device).release_finished()
        pool.settle()
        return MemoryStats(
            in_use=pool.lent_bytes - pool.scratch_bytes,
            reserved=pool.reserved(),
            peak=pool.peak,
            hits=pool.hits,
            misses=pool.misses,
            limit=pool.limit,
            workspace_retained=workspaces.retained_bytes(),
            workspace_limit=workspaces.limit,
            workspace_transient_bytes=workspaces.transient_bytes,
            workspace_transient_count=workspaces.transient_count,
        )


def pinned_stats() -> PinnedStats:
    """The state of the current device's pool of pinned host memory.

    Returns
    -------
    PinnedStats
        The figures at this moment, with numbagpu's own staging.

    Examples
    --------
    >>> host = ng.pinned_empty(1 << 20, "uint8")
    >>> ng.memory.pinned_stats().in_use >= host.nbytes
    True
    """
    device = current_device()
    pool = pinned_pool_of(device)
    with device.activated():
        pool.settle()
    return PinnedStats(
        in_use=pool.in_use,
        reserved=pool.reserved,
        peak=pool.peak,
        hits=pool.hits,
        misses=pool.misses,
        total_limit=pool.limit,
        per_class_limit=pool.class_limit,
    )


def reset_peak() -> None:
    """Starts ``peak`` again from what is in use now, in `stats` and in `pinned_stats`.

    Examples
    --------
    >>> ng.memory.reset_peak()
    >>> _ = ng.empty(1 << 20, "uint8")
    >>> ng.memory.stats().peak >= 1 << 20
    True
    """
    device = current_device()
    with device.activated():
        pool_of(device).reset_peak()
        pinned_pool_of(device).reset_peak()


def trim() -> None:
    """Waits for the device, then gives back all scratch and all memory that no array holds.

    That includes pinned host memory, and the pageable memory that is kept for large downloads.

    Raises
    ------
    CaptureError
        If a graph is being captured.

    Examples
    --------
    >>> ng.memory.trim()
    >>> ng.memory.stats().workspace_retained
    0
    """
    stream_choice.choose_stream(None, None).refuse_capture(
        "memory.trim, which waits for the device,"
    )
    device = current_device()
    with device.activated():
        device_memory.trim(device)
        # The holds just released may have had views of pinned arrays.
        pinned_pool_of(device).trim()
    plans.destroy_retired()
    recycling.trim()


def _as_bytes(nbytes: int) -> int:
    if operator.index(nbytes) < 0:
        raise ValueError(f"a limit cannot be negative, got {nbytes}")
    return min(operator.index(nbytes), 1 << 62)


def set_limit(nbytes: int | None) -> None:
    """Caps the current device's arrays and scratch together. It trims if more is reserved.

    An allocation that would pass the cap raises `numbagpu.OutOfMemoryError`.

    Parameters
    ----------
    nbytes : int or None
        The cap. None lifts it.

    Raises
    ------
    ValueError
        If `nbytes` is negative.

    Examples
    --------
    >>> ng.memory.set_limit(8 << 30)
    >>> ng.memory.stats().limit
    8589934592
    >>> ng.memory.set_limit(None)
    """
    limit = None if nbytes is None else _as_bytes(nbytes)
    device = current_device()
    with device.activated():
        pool_of(device).set_limit(limit)
        if limit is not None and pool_of(device).reserved() > limit:
            device_memory.trim(device)


def set_workspace_limit(nbytes: int) -> None:
    """Caps the scratch that all streams together keep between calls, and releases any excess.

    A call that needs more still gets it from the pool, for that call alone.

    Parameters
    ----------
    nbytes : int
        The cap, at first 256 MiB.

    Raises
    ------
    ValueError
        If `nbytes` is negative.

    Examples
    --------
    >>> before = ng.memory.stats().workspace_limit
    >>> ng.memory.set_workspace_limit(0)
    >>> ng.memory.stats().workspace_retained
    0
    >>> ng.memory.set_workspace_limit(before)
    """
    workspaces = workspaces_of(current_device())
    workspaces.limit = _as_bytes(nbytes)
    workspaces.release(workspaces.limit)


def set_pinned_limits(*, total: int | None = None, per_class: int | None = None) -> None:
    """Caps the idle pinned memory that is kept for reuse, and frees the excess.

    Freeing may wait for the device. A limit that is not given stays as it is.

    Parameters
    ----------
    total : int, optional
        The cap on all of it, at first 1 GiB.
    per_class : int, optional
        The cap on that of any one size class, at first 1 GiB.

    Raises
    ------
    ValueError
        If a limit is negative.

    Examples
    --------
    >>> before = ng.memory.pinned_stats().total_limit
    >>> ng.memory.set_pinned_limits(total=64 << 20)
    >>> ng.memory.pinned_stats().total_limit
    67108864
    >>> ng.memory.set_pinned_limits(total=before)
    """
    device = current_device()
    pool = pinned_pool_of(device)
    pool.limit, pool.class_limit = (
        pool.limit if total is None else _as_bytes(total),
        pool.class_limit if per_class is None else _as_bytes(per_class),
    )
    with device.activated():
        pool.enforce_limits()
