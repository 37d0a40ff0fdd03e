"""Shares work out: a compiled function among the pool's threads, and time among a batch's parts."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from numbagpu.htj2k.pipeline.threads import map_tasks
from numbagpu.jit.host import native_address
from numbagpu.runtime.threads import run_compiled

TASKS_A_THREAD = 2  # Threads wake at different times, so they need something to even it out with.
PARTS_AT_ONCE = 3  # One is coded, one is downloaded and one is copied into its results.

# It does one stage of a part's work each time that it is resumed.
Stages = Iterator[None]


def split(count: int, most: int) -> list[tuple[int, int]]:
    """Equal ranges that cover ``count`` items: at least one, and otherwise up to ``most``."""
    tasks = max(1, min(most, count, TASKS_A_THREAD * map_tasks.threads))
    return list(itertools.pairwise(count * k // tasks for k in range(tasks + 1)))


def run_tasks(function: Any, arguments: Sequence[tuple[int, ...]]) -> None:
    """Calls a ``host_function`` of integers once for each tuple, without the GIL."""
    code = native_address(function)
    if None in run_compiled([(code, *each) for each in arguments], map_tasks.threads):
        raise RuntimeError(f"the encoder failed in {function.__name__}; please report this")


def overlap(parts: Iterable[Stages]) -> None:
    """Starts each part before the earlier ones take their next stage, to keep a device busy."""
    running: list[Stages] = []
    for part in parts:
        running = [each for each in (part, *running) if next(each, True) is None]
    while running:
        running = [each for each in running if next(each, True) is None]
