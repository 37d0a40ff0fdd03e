"""Each device's pool and workspaces, and how all its idle memory is given back."""

from __future__ import annotations

import functools
import gc
from collections.abc import Callable

from numbagpu.runtime.devices import Device, per_device
from numbagpu.runtime.memory.holds import holds_of
from numbagpu.runtime.memory.pinned import pinned_pool_of
from numbagpu.runtime.memory.plans import destroy_retired
from numbagpu.runtime.memory.pool import Pool
from numbagpu.runtime.memory.workspaces import Workspaces

# The plan cache, which lies above this layer, adds the function that evicts a device's idle plans.
evictors: list[Callable[[Device], None]] = []


@per_device
def pool_of(device: Device) -> Pool:
    return Pool(device, functools.partial(reclaim, device), functools.partial(_evict, device))


@per_device
def workspaces_of(device: Device) -> Workspaces:
    return Workspaces(pool_of(device))


def trim(device: Device) -> None:
    """Waits for the device, which is active."""
    holds_of(device).release_finished()  # Other libraries' graphs hold allocations of ours.
    workspaces_of(device).release()
    pinned_pool_of(device).trim()
    pool_of(device).trim()
    holds_of(device).release_finished()


def reclaim(device: Device) -> None:
    """Gives back all that nothing refers to. It waits for the device, which is active."""
    gc.collect()  # Arrays may be waiting in reference cycles.
    # A plan goes only after a wait for the events that the first look at it records. The plans that
    # a graph held then take another wait, and the last trim returns their memory.
    for _ in range(3):
        destroy_retired()
        trim(device)


def _evict(device: Device) -> None:
    for evict in evictors:
        evict(device)
