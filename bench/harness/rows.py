"""What a benchmark reports: rows of measurements, and targets that are judged from them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

OURS = "numbagpu"
TORCH = "PyTorch"
CUPY = "CuPy"
NUMBA = "Numba"
COPY = "device copy"

MIB = 2**20
GIB = 2**30

Unit = Literal["seconds", "bytes"]

_MEASURES: dict[str, Callable[[float, float], float]] = {
    "speed": lambda ours, other: other / ours,
    "ratio": lambda ours, other: ours / other,
    "excess": lambda ours, other: ours - other,
}
_RELATIONS = {">": operator.gt, ">=": operator.ge, "<=": operator.le}


@dataclass(frozen=True)
class Target:
    """A bound on how our measurement compares with another one in the same row."""

    measure: Literal["speed", "ratio", "excess"]
    against: str
    relation: Literal[">", ">=", "<="]
    bound: float

    def reached(self, values: Mapping[str, float]) -> float:
        return _MEASURES[self.measure](values[OURS], values[self.against])

    def is_met(self, values: Mapping[str, float]) -> bool:
        return bool(_RELATIONS[self.relation](self.reached(values), self.bound))


def faster_than(against: str) -> Target:
    return Target("speed", against, ">", 1)


def speed_at_least(bound: float, against: str) -> Target:
    return Target("speed", against, ">=", bound)


def ratio_at_most(bound: float, against: str) -> Target:
    return Target("ratio", against, "<=", bound)


def excess_at_most(bound: float, against: str) -> Target:
    return Target("excess", against, "<=", bound)


@dataclass(frozen=True)
class Row:
    """One piece of work, measured for us and for each contender in ``values``. Less is better.

    ``bytes_moved`` counts reads and writes, and gives a timed row its rate. ``samples`` is a
    series that the values sum up; it is saved but not shown.
    """

    label: str
    values: Mapping[str, float]
    targets: Sequence[Target] = ()
    unit: Unit = "seconds"
    bytes_moved: int | None = None
    note: str = ""
    samples: Sequence[float] = ()

    def __post_init__(self) -> None:
        for name in (OURS, *(target.against for target in self.targets)):
            if name not in self.values:
                raise ValueError(f"{self.label}: there is no measurement for {name}")
        for name, value in self.values.items():
            if not math.isfinite(value) or value < 0:
                raise ValueError(f"{self.label}: {name} measured {value}")
