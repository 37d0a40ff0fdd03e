"""The most device memory that one call takes, starting from empty pools."""

from __future__ import annotations

import torch

import numbagpu as ng
from bench.harness import peers
from bench.harness.device_time import Call


def ours(call: Call) -> int:
    peers.release_memory()
    ng.memory.reset_peak()
    before = ng.memory.stats().in_use  # Arrays only, so any scratch kept from earlier counts too.
    call()
    return int(ng.memory.stats().peak - before)


def pytorchs(call: Call) -> int:
    peers.release_memory()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return int(torch.cuda.max_memory_allocated() - before)
