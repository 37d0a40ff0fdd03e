"""Each device's pool and workspaces, and how all its idle memory is given back."""

from __future__ import annotations

import functools
import gc

from numbagpu.runtime.devices import Device, per_device
from numbagpu.runtime.memory.holds import holds_of
from numbagpu.runtime.memory.pinned import pinned_pool_of
from numbagpu.runtime.memory.plans import destroy_retired
from numbagpu.runtime.memory.pool import Pool
from numbagpu.runtime.memory.workspaces import Workspaces


@per_device
def pool_of(device: Device) -> Pool:
    return Pool(device, functools.partial(_reclaim, device))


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


def _reclaim(device: Device) -> None:
    gc.collect()  # Arrays may be waiting in reference cycles.
    trim(device)
    destroy_retired()
    pool_of(device).trim()  # The foreign arrays and plans just released may have held our memory.
