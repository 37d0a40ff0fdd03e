"""A thread that queues cases on its stream, and checks its own results and other threads'."""

from __future__ import annotations

import collections
import contextlib
import random
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

import numbagpu as ng
from bench.soak.cases import Case, Host, Queued, Turn
from bench.soak.disturber import Cap
from bench.soak.tally import HANDED_OVER, OUT_OF_MEMORY, Tally

if TYPE_CHECKING:
    from bench.soak.rig import Rig

_T = TypeVar("_T")
_MOST_UNCHECKED = 3
_LONGEST_DELAY_SECONDS = 0.01
_SIDE_DELAY_SECONDS = 0.02  # Outlasts a few calls, though all the threads compete for the GIL.


class Pending(NamedTuple):
    family: str
    case: Case
    queued: Queued


class Shared(NamedTuple):
    rig: Rig
    cases: Sequence[tuple[str, Case]]
    tally: Tally
    cap: Cap


class Worker:
    """Some of its results go to the ``inbox`` of one of its ``peers``, unchecked."""

    def __init__(self, shared: Shared, stream: Any, side: Any, seed: int) -> None:
        self._shared, self._random = shared, random.Random(seed)
        self._deck: list[tuple[str, Case]] = []
        self._unchecked = collections.deque[Pending]()
        self.inbox = collections.deque[Pending]()
        self.peers: Sequence[Worker] = ()
        self.stream, self._side = stream, side
        self.steps = 0

    def step(self) -> None:
        chance = self._random.random
        if not self._deck:
            self._deck = [entry for entry in self._shared.cases for _ in range(entry[1].weight)]
            self._random.shuffle(self._deck)
        self._take_mail()
        family, case = self._deck.pop()
        if pending := self.start(family, case, self._random.randrange(case.variants)):
            if self.peers and chance() < 0.3:
                self._random.choice(self.peers).inbox.append(pending)
            else:
                self._unchecked.append(pending)
        while len(self._unchecked) > _MOST_UNCHECKED:
            self.check(self._unchecked.popleft(), via_copy=chance() < 0.2)
        self.steps += 1

    def finish(self) -> None:
        self._take_mail()
        while self._unchecked:
            self.check(self._unchecked.popleft(), via_copy=False)

    def _take_mail(self) -> None:
        for _ in range(len(self.inbox)):
            self._shared.tally.count(HANDED_OVER)
            self.check(self.inbox.popleft(), via_copy=self._random.random() < 0.5)

    def start(self, family: str, case: Case, variant: int) -> Pending | None:
        """None if it failed or ran out of memory."""
        turn = Turn(
            variant,
            self.stream,
            self._random,
            self._delay,
            self._shared.tally.count,
            self._side,
            self._delay_side,
            self._despite_caps,
        )
        with self._attempt(f"{family}: {case.name}"):
            return Pending(family, case, case.start(turn))
        return None

    def check(self, pending: Pending, via_copy: bool) -> None:
        family, case, queued = pending
        with self._attempt(f"{family}: {case.name}"):
            for result, expected in zip(queued.collect(), queued.expected, strict=True):
                case.check(self._download(result, via_copy), expected)
            self._shared.tally.passed(family, case.name)

    def _delay(self) -> None:
        if self._random.random() < 0.3:
            self._shared.rig.delay(self.stream, self._random.uniform(0, _LONGEST_DELAY_SECONDS))

    def _delay_side(self) -> None:
        self._shared.rig.delay(self._side, _SIDE_DELAY_SECONDS)

    def _download(self, result: Any, via_copy: bool) -> Host:
        """Waits out any cap, so that no result goes unchecked."""
        if isinstance(result, np.ndarray):
            return result
        return self._despite_caps(lambda: ng.to_host(ng.copy(result) if via_copy else result))

    def _despite_caps(self, call: Callable[[], _T]) -> _T:
        while True:
            with self._tolerating_caps():
                return call()
            self._shared.cap.is_lifted.wait()

    @contextlib.contextmanager
    def _attempt(self, where: str) -> Iterator[None]:
        try:
            with ng.stream(self.stream), self._tolerating_caps():
                yield
        except Exception as error:
            self._shared.tally.failed(where, error)

    @contextlib.contextmanager
    def _tolerating_caps(self) -> Iterator[None]:
        changes = self._shared.cap.changes
        try:
            yield
        except ng.OutOfMemoryError:
            if not self._shared.cap.applied_since(changes):
                raise
            self._shared.tally.count(OUT_OF_MEMORY)
