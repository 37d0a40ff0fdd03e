"""The current device's memory pool and scratch. Sizes are in bytes."""

from __future__ import annotations

import dataclasses
import operator

from numbagpu.runtime import plans
from numbagpu.runtime.devices import current_device

__all__ = ["MemoryStats", "reset_peak", "set_limit", "set_workspace_limit", "stats", "trim"]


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


def stats() -> MemoryStats:
    device = current_device()
    pool, workspaces = device.pool, device.workspaces
    with device.activated():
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


def reset_peak() -> None:
    device = current_device()
    with device.activated():
        device.pool.reset_peak()


def trim() -> None:
    """Waits for the device, then gives back all scratch and all memory that no array holds."""
    device = current_device()
    with device.activated():
        device.trim()
    plans.destroy_retired()


def _as_bytes(nbytes: int) -> int:
    if operator.index(nbytes) < 0:
        raise ValueError(f"a limit cannot be negative, got {nbytes}")
    return min(operator.index(nbytes), 1 << 62)


def set_limit(nbytes: int | None) -> None:
    """Caps arrays and scratch together; None lifts the cap. Trims if more is reserved."""
    limit = None if nbytes is None else _as_bytes(nbytes)
    device = current_device()
    with device.activated():
        device.pool.set_limit(limit)
        if limit is not None and device.pool.reserved() > limit:
            device.trim()


def set_workspace_limit(nbytes: int) -> None:
    """Caps the scratch that all streams together keep between calls, releasing any excess."""
    workspaces = current_device().workspaces
    workspaces.limit = _as_bytes(nbytes)
    workspaces.release(workspaces.limit)
