"""A row whose results are checked on a sample, and against the peers' in full."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import cupy
import numpy as np
import torch

from bench.harness import attempts, checks, peers
from bench.harness.device_time import Call, timed_row
from bench.harness.rows import OURS, Row, speed_at_least

# Picks the same items from a result and from its reference, which is too slow to take in full.
Sampler = Callable[[torch.Tensor], torch.Tensor]


def on_host(tensor: torch.Tensor) -> Any:
    return tensor.cpu().numpy().astype(np.complex128 if tensor.is_complex() else np.float64)


def outer_rows(tensor: torch.Tensor) -> torch.Tensor:
    return tensor[[0, -1]]


def checked_row(
    label: str,
    calls: Mapping[str, Call],
    input_bytes: int,
    expected: Any,
    speed: float | None,
    sample: Sampler = outer_rows,
) -> Row:
    cupy.fft.config.get_plan_cache().clear()  # Each of its plans owns a workspace.
    peers.release_memory()
    ours = peers.as_tensor(calls[OURS]())
    is_double = ours.dtype in (torch.float64, torch.complex128)
    tolerance = checks.DOUBLE if is_double else checks.SINGLE

    def check_sample(name: str, call: Call) -> None:
        peers.poison_result(call())
        result = peers.as_tensor(call())
        checks.require_close(f"{label}, {name}", on_host(sample(result)), expected, tolerance)

    passed, note = attempts.passing(label, calls, check_sample)
    rivals = [name for name in passed if name != OURS]
    for name in rivals:  # A difference here could be ours, so it loses the row, not the peer.
        result = peers.as_tensor(passed[name]())
        checks.require_close(f"{label}, {OURS} beside {name}", ours, result, tolerance)
    row = timed_row(label, passed, input_bytes + ours.nbytes)
    rival = min(rivals, key=row.values.__getitem__, default=None)
    targets = [speed_at_least(speed, rival)] if speed and rival else []
    return dataclasses.replace(row, targets=targets, note=note)
