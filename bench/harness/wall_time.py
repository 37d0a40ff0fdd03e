"""Times work that starts on the host, until the whole device is idle."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from bench.harness import rounds
from numbagpu.bindings import driver

Calls = Sequence[Callable[[], Any]]


def medians(contenders: Mapping[Any, Calls], count: int) -> dict[Any, float]:
    """The time of one of each contender's calls, after a round that refills the pools."""
    once(contenders)
    return rounds.medians(_seconds, contenders, count)


def once(contenders: Mapping[Any, Calls]) -> dict[Any, float]:
    return rounds.medians(_seconds, contenders, 1)


def _seconds(calls: Calls) -> float:
    total = 0.0
    for call in calls:
        driver.synchronize_context()
        start = time.perf_counter()
        result = call()
        driver.synchronize_context()
        total += time.perf_counter() - start
        del result  # Off the clock.
    return total / len(calls)
