"""Runs the threads of one block in turn, and lets them meet at barriers."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np


class _Abandoned(BaseException):
    """Unwinds a thread after another one has failed."""


class Block:
    """Only the thread that holds the lock runs, which makes every update atomic."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.shared: dict[Any, Any] = {}
        self._turn = threading.Condition()
        self._live = set(range(size))
        self._meetings: dict[frozenset[int], dict[int, Any]] = {}
        self._error: BaseException | None = None

    def run(self, body: Callable[[int], None], has_barriers: bool) -> None:
        if not has_barriers:
            for rank in range(self.size):
                body(rank)
            return
        threads = [
            threading.Thread(target=self._main, args=(body, k), daemon=True)
            for k in range(self.size)
        ]
        try:
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
        except BaseException as error:
            self._error = error
            if self._turn.acquire(timeout=1):  # A thread that spins would never give it up.
                self._turn.notify_all()
                self._turn.release()
            raise
        if self._error:
            raise self._error

    def _main(self, body: Callable[[int], None], rank: int) -> None:
        with self._turn, np.errstate(all="ignore"):
            try:
                if not self._error:
                    body(rank)
            except BaseException as error:
                self._error = self._error or error
            self._live.remove(rank)
            self._release()

    def _release(self) -> None:
        """Ends the meetings at which all have arrived who have not exited."""
        for group, arrived in list(self._meetings.items()):
            if len(arrived) == len(group & self._live):
                del self._meetings[group]
                self._turn.notify_all()
        if self._live and sum(map(len, self._meetings.values())) == len(self._live):
            stuck = "the threads wait at different barriers; all in a mask must make the same call"
            self._error = self._error or RuntimeError(stuck)
        if self._error:
            self._turn.notify_all()

    def meet(self, rank: int, ranks: Iterable[int], value: Any = None) -> dict[int, Any]:
        """Waits for these threads, and gives the value that each has brought."""
        group = frozenset(ranks) | {rank}
        arrived = self._meetings.setdefault(group, {})
        arrived[rank] = value
        self._release()
        self._turn.wait_for(lambda: self._error or self._meetings.get(group) is not arrived)
        if self._error:
            raise _Abandoned
        return arrived
