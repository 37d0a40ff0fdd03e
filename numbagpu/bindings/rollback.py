"""Undoes a half-finished creation without hiding why it failed."""

from __future__ import annotations

from collections.abc import Callable
from types import TracebackType
from typing import Any


class Rollback:
    """Runs the registered clean-ups, newest first, when its block ends.

    The first error is the one raised; later ones are attached to it as notes. A failing
    ``always`` clean-up counts as a failure, so the ``on_failure`` ones then run too.
    """

    def __init__(self) -> None:
        self._always: list[Callable[[], Any]] = []
        self._on_failure: list[Callable[[], Any]] = []

    def always(self, function: Callable[..., Any], *args: Any) -> None:
        self._always.append(lambda: function(*args))

    def on_failure(self, function: Callable[..., Any], *args: Any) -> None:
        self._on_failure.append(lambda: function(*args))

    def __enter__(self) -> Rollback:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        first = _clean_up(self._always, error)
        if first is not None:
            _clean_up(self._on_failure, first)
            if first is not error:
                raise first


def _clean_up(steps: list[Callable[[], Any]], first: BaseException | None) -> BaseException | None:
    for step in reversed(steps):
        try:
            step()
        except Exception as later:
            if first is None:
                first = later
            else:
                first.add_note(f"while cleaning up: {later}")
    return first
