"""The wall time of a call that is too small to keep the device busy."""

from __future__ import annotations

import time

from bench.harness import peers
from bench.harness.device_time import Call

CALLS = 256


def seconds(call: Call) -> float:
    peers.stream().synchronize()
    started = time.perf_counter()
    for _ in range(CALLS):
        call()
    peers.stream().synchronize()
    return (time.perf_counter() - started) / CALLS
