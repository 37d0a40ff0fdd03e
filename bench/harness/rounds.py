"""Interleaving, so that drifting clocks and temperatures treat all contenders alike."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Mapping
from typing import TypeVar

Key = TypeVar("Key")
Contender = TypeVar("Contender")


def medians(
    measure: Callable[[Contender], float], contenders: Mapping[Key, Contender], rounds: int
) -> dict[Key, float]:
    """Measures every contender once a round, starting each round with the next one."""
    keys = list(contenders)
    samples: dict[Key, list[float]] = {key: [] for key in keys}
    for number in range(rounds):
        first = number % len(keys)
        for key in keys[first:] + keys[:first]:
            samples[key].append(measure(contenders[key]))
    return {key: statistics.median(values) for key, values in samples.items()}
