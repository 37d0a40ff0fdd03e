"""Times large operations by CUDA events, beside a device copy that moves as many bytes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from bench.harness import checks, peers, rounds
from bench.harness.rows import COPY, Row, Target

Call = Callable[[], Any]

ROUNDS = 9
CALLS = 3


def timed_row(
    label: str, calls: Mapping[str, Call], bytes_moved: int, targets: Sequence[Target] = ()
) -> Row:
    """Times calls that have been checked, and that queue their work on the shared stream."""
    peers.release_memory()
    contenders = {**calls, COPY: _device_copy(bytes_moved // 2)}
    rounds.medians(seconds, contenders, 1)  # Refills the pools.
    times = rounds.medians(seconds, contenders, ROUNDS)
    return Row(label, times, targets, bytes_moved=bytes_moved)


def require_writes(
    label: str, calls: Mapping[str, Call], out: torch.Tensor, expected: torch.Tensor
) -> None:
    """Checks that each call, on its own, leaves exactly ``expected`` in ``out``."""
    for name, call in calls.items():
        peers.poison(out, expected)
        call()
        checks.require_equal(f"{label}, {name}", out, expected)


def _device_copy(nbytes: int) -> Call:
    source = peers.random((nbytes,), torch.uint8)
    target = torch.empty_like(source)

    def copy() -> None:
        target.copy_(source)  # For contiguous tensors of one dtype, this is cudaMemcpyAsync.

    require_writes(f"{nbytes:,} bytes", {COPY: copy}, target, source)
    return copy


def seconds(call: Call) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    # Untimed calls keep the device busy while the host queues the timed ones.
    call()
    call()
    start.record()
    for _ in range(CALLS):
        call()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1000 / CALLS
