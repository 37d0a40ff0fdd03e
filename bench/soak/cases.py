"""A case is one kind of work, with a few variants whose results are known in advance."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import numbagpu as ng
from bench.harness import checks
from numbagpu import reference

Host = NDArray[Any]

# With one, a stale result in reused memory would pass for a new one.
VARIANTS = 3


class Turn(NamedTuple):
    """One run of a case, within ``ng.stream(stream)``. ``delay()`` may hold that stream back,
    and ``note(event)`` counts something for the report. ``side`` is the thread's second stream,
    which ``delay_side()`` always holds back. ``despite_caps(call)`` repeats a call for as long as a
    cap on the pool makes it run out of memory.
    """

    variant: int
    stream: Any
    random: random.Random
    delay: Callable[[], None]
    note: Callable[[str], None]
    side: Any
    delay_side: Callable[[], None]
    despite_caps: Callable[[Callable[[], Any]], Any]


class Queued(NamedTuple):
    """Any thread may ``collect`` the results, which are device or host arrays."""

    collect: Callable[[], Sequence[Any]]
    expected: Sequence[Host]


@dataclass(frozen=True)
class Case:
    """``weight`` is how often it comes up. Floats must be within ``tolerance``, or equal if 0.

    The case has shown nothing until it has noted each of its ``events``.
    """

    name: str
    start: Callable[[Turn], Queued]
    tolerance: float = 0
    variants: int = VARIANTS
    weight: int = 4
    events: tuple[str, ...] = ()

    def check(self, actual: Host, expected: Host) -> None:
        if actual.dtype != expected.dtype:
            raise checks.WrongResultError(
                f"{self.name}: the dtype is {actual.dtype}, not {expected.dtype}"
            )
        if self.tolerance and expected.dtype.kind in "fc":
            checks.require_close(self.name, actual, expected, self.tolerance)
        else:
            checks.require_equal(self.name, actual, expected)


class Samples:
    """Random operands. Those of uint32 are residues, so that the circle FFT can take them."""

    def __init__(self, seed: int, rows: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.rows = rows

    def __call__(self, dtype: str, *shape: int) -> list[Host]:
        return [self._one(np.dtype(dtype), shape) for _ in range(VARIANTS)]

    def _one(self, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Host:
        if dtype.kind in "iu":
            return self.rng.integers(min(np.iinfo(dtype).max, 2**31 - 1), size=shape, dtype=dtype)
        values: Host = self.rng.standard_normal(shape)
        if dtype.kind == "c":
            values = values + 1j * self.rng.standard_normal(shape)
        return values.astype(dtype)


def computed(
    name: str,
    function: Callable[..., Any],
    *operands: list[Host],
    on_host: Callable[..., Host] | None = None,
    tolerance: float = checks.SINGLE,
) -> Case:
    """``function(ng, *operands)`` must give ``on_host(*operands)``, or else its own result with
    ``numbagpu.reference`` for ``ng``. It may overwrite its operands, which are dropped at once.
    """
    variants = list(zip(*operands, strict=True))
    copies = ([x.copy() for x in hosts] for hosts in variants)
    expected = [on_host(*xs) if on_host else function(reference, *xs) for xs in copies]
    shared = [[ng.to_device(x) for x in hosts] for hosts in variants]  # All streams read these.

    def start(turn: Turn) -> Queued:
        if turn.random.random() < 0.25:
            own = [ng.to_device(x) for x in variants[turn.variant]]
            turn.delay()
        else:
            turn.delay()
            own = [ng.copy(x) for x in shared[turn.variant]]
        result = function(ng, *own)
        return Queued(lambda: [result], [expected[turn.variant]])

    return Case(name, start, tolerance)
