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
    in_use: int
    """Held by live arrays, each rounded up to its size class."""
    reserved: int
    """Taken from the device: arrays, scratch, and memory kept for reuse."""
    peak: int
    """The most that arrays and scratch have held together, since ``reset_peak``."""
    hits: int
    """Allocations served from memory already reserved."""
    misses: int
    """Allocations for which the pool had to grow."""
    limit: int | None
    workspace_retained: int
    """Scratch that the streams keep between calls."""
    workspace_limit: int
    workspace_transient_bytes: int
    """The largest scratch that was served once and released."""
    workspace_transient_count: int


@dataclasses.dataclass(frozen=True)
class PinnedStats:
    in_use: int
    """Held by live arrays, by numbagpu's own staging, or for copies that have not ended."""
    reserved: int
    """Pinned in all: that, and idle memory kept for reuse."""
    peak: int
    """The most in use, since ``reset_peak``."""
    hits: int
    """Allocations served from idle memory."""
    misses: int
    """Allocations for which more had to be pinned."""
    total_limit: int
    per_class_limit: int


def stats() -> MemoryStats:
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
    device = current_device()
    with device.activated():
        pool_of(device).reset_peak()
        pinned_pool_of(device).reset_peak()


def trim() -> None:
    """Waits for the device, then gives back all scratch and all memory that no array holds."""
    stream_choice.choose_stream(None, None).refuse_capture(
        "memory.trim, which waits for the device,"
    )
    device = current_device()
    with device.activated():
        device_memory.trim(device)
        pinned_pool_of(
            device
        ).trim()  # The holds just released may have had views of pinned arrays.
    plans.destroy_retired()
    recycling.trim()


def _as_bytes(nbytes: int) -> int:
    if operator.index(nbytes) < 0:
        raise ValueError(f"a limit cannot be negative, got {nbytes}")
    return min(operator.index(nbytes), 1 << 62)


def set_limit(nbytes: int | None) -> None:
    """Caps arrays and scratch together; None lifts the cap. Trims if more is reserved."""
    limit = None if nbytes is None else _as_bytes(nbytes)
    device = current_device()
    with device.activated():
        pool_of(device).set_limit(limit)
        if limit is not None and pool_of(device).reserved() > limit:
            device_memory.trim(device)


def set_workspace_limit(nbytes: int) -> None:
    """Caps the scratch that all streams together keep between calls, releasing any excess."""
    workspaces = workspaces_of(current_device())
    workspaces.limit = _as_bytes(nbytes)
    workspaces.release(workspaces.limit)


def set_pinned_limits(*, total: int | None = None, per_class: int | None = None) -> None:
    """Caps the idle pinned memory kept in all, and of any one size, and frees the excess.

    None leaves a limit as it is. Freeing may wait for the device.
    """
    device = current_device()
    pool = pinned_pool_of(device)
    pool.limit, pool.class_limit = (
        pool.limit if total is None else _as_bytes(total),
        pool.class_limit if per_class is None else _as_bytes(per_class),
    )
    with device.activated():
        pool.enforce_limits()
