"""Keeps one failing row or peer from taking the rest of a group with it."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeVar

from bench.harness.rows import OURS, Row

Contender = TypeVar("Contender")


class LostRowsError(Exception):
    """Some of a group's measurements failed. Their tracebacks have been printed."""


def each(measurements: Iterable[Callable[[], Iterable[Row] | Row]]) -> Iterator[Row]:
    """The rows of all that succeed. If any failed, it then raises."""
    errors = []
    for measure in measurements:
        try:
            found = measure()
            yield from [found] if isinstance(found, Row) else found
        except Exception as error:
            traceback.print_exc()
            errors.append(repr(error))  # The error itself would keep its frames' arrays alive.
    if errors:
        raise LostRowsError(f"rows were lost to {'; '.join(errors)}")


def passing(
    label: str, contenders: Mapping[str, Contender], check: Callable[[str, Contender], None]
) -> tuple[dict[str, Contender], str]:
    """The contenders for which ``check`` returns, and a note on the rest. Ours has to."""
    passed, notes = {}, []
    for name, contender in contenders.items():
        try:
            check(name, contender)
        except Exception as error:
            if name == OURS:
                raise
            print(f"{label}: {name} is left out: {error!r}", file=sys.stderr, flush=True)
            notes.append(f"{name} is left out, as it raised {type(error).__name__}.")
        else:
            passed[name] = contender
    return passed, " ".join(notes)
