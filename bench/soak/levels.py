"""Samples of all that could leak, taken while nothing runs."""

from __future__ import annotations

import ctypes
import gc
import re
from pathlib import Path
from typing import TYPE_CHECKING

from numba.core.runtime import _nrt_python as nrt  # type: ignore[attr-defined]

import numbagpu as ng
from bench.harness.rows import MIB
from bench.soak.report import Level
from numbagpu.runtime.dispatch import plan_cache
from numbagpu.runtime.memory import plans

if TYPE_CHECKING:
    from bench.soak.rig import Rig

# Our own counts must return exactly to where they started.
_EXACT = ("pool in use, bytes", "pinned pool, bytes", "live plans", "arrays held by host code")
# The driver and the allocators grow for a while, so the rest count from the early sample.
_ALLOWANCES = {
    "device memory used, bytes": 64 * MIB,
    "resident host memory, bytes": 64 * MIB,
    "Python objects": 5000,
    "threads": 2,
}
_MOST_REAPINGS = 8


def held_arrays() -> int:
    """How many compiled host code has taken and not released, counted from the first call on."""
    nrt.memsys_enable_stats()
    gc.collect()
    return int(nrt.memsys_get_stats_mi_alloc() - nrt.memsys_get_stats_mi_free())


def sample(rig: Rig) -> dict[str, int]:
    rig.settle()
    for _ in range(2):  # A graph that goes releases plans and arrays in its turn.
        ng.cache.clear()
        gc.collect()
        _reap_plans(rig)
        ng.memory.trim()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # glibc keeps what was freed.
        trim(0)
    status = dict(re.findall(r"^(\w+):\s+(\d+)", Path("/proc/self/status").read_text(), re.M))
    values = (
        ng.memory.stats().in_use,
        ng.memory.pinned_stats().reserved,
        len(plan_cache.cache.entries_where(lambda _: True)) + len(plans._retired),
        held_arrays(),
        rig.used_bytes(),
        int(status["VmRSS"]) << 10,
        len(gc.get_objects()) + gc.get_freeze_count(),
        int(status["Threads"]),
    )
    return dict(zip((*_EXACT, *_ALLOWANCES), values, strict=True))


def _reap_plans(rig: Rig) -> None:
    """A retired plan waits for a new event, which even an idle stream takes time to reach.

    The plans that a graph held retire only once it is destroyed, so one wait is not enough.
    """
    for _ in range(_MOST_REAPINGS):
        if plans._retired:
            rig.settle()  # ``ng.synchronize`` destroys those that it has waited for.


def compare(start: dict[str, int], early: dict[str, int], late: dict[str, int]) -> list[Level]:
    bounds = {name: start[name] for name in _EXACT}
    bounds |= {name: early[name] + allowance for name, allowance in _ALLOWANCES.items()}
    return [Level(name, start[name], early[name], late[name], bounds[name]) for name in bounds]
