"""``Graph``, which replays recorded calls, and ``graphed``, which calls its function."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, TypeVar

import numpy as np

from numbagpu.core.containers import leaves, mapped
from numbagpu.core.errors import CaptureError
from numbagpu.reference import recording
from numbagpu.reference.recording import Tape, state

__all__ = ["Graph", "GraphedStats", "graphed"]

Kept = TypeVar("Kept")


class Graph:
    """Records the work of a ``with`` block on `Array` objects, for `launch` to run.

    See Also
    --------
    numbagpu.Graph

    Examples
    --------
    >>> x = ng.reference.zeros(2)
    >>> with ng.reference.Graph() as graph:
    ...     x += 1
    >>> graph.launch(), graph.launch(), x
    (None, None, array([2., 2.]))
    """

    def __init__(self) -> None:
        self._stream = recording.Stream()
        self._tape: Tape | None = None
        self._kept: list[object] = []
        self._is_closed = False
        self.updated_in_place = False

    @property
    def stream(self) -> Any:
        """A stand-in for the captured stream. Other threads' calls that name it are recorded."""
        return self._stream

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Graph cannot be pickled; capture it in each process")

    def __enter__(self) -> Graph:
        self._begin(is_update=False)
        return self

    def __exit__(self, kind: Any, *details: Any) -> None:
        tape, state.tape, self._stream.tape = self._stream.tape, None, None
        if kind is None and tape:
            self.updated_in_place = bool(self._tape and len(self._tape.steps) == len(tape.steps))
            self._tape = tape

    @contextlib.contextmanager
    def update(self) -> Iterator[Graph]:
        """Captures again, in a ``with`` block. If that fails, the graph stays as it was."""
        self._begin(is_update=True)
        with contextlib.ExitStack() as stack:
            stack.push(self)
            yield self

    def _begin(self, is_update: bool) -> None:
        self._check_open()
        if state.tape or self._stream.tape:
            raise CaptureError("a capture has already begun; leave its with block first")
        if is_update and not self._tape:
            raise CaptureError("there is nothing to update yet; capture with 'with graph:' first")
        if self._tape and not is_update:
            raise CaptureError("the graph is captured already; use 'with graph.update():'")
        state.tape = self._stream.tape = Tape()

    def _check_open(self) -> None:
        if self._is_closed:
            raise CaptureError("the graph is closed; make a new one")

    def launch(self, stream: Any = None) -> None:
        """Runs the recorded work on the arrays' current contents."""
        self._check_open()
        if (tape := self._tape) is None or self._stream.tape:
            raise CaptureError("the graph is not captured yet; launch it after its with block")
        recording.refuse("another graph's launch", stream)
        for step in tape.steps:
            step()
        while tape.results:
            recording.unwritten.pop(id(tape.results.pop()), None)

    def keep(self, thing: Kept) -> Kept:
        """Keeps anything alive until the graph is closed, and returns it."""
        self._check_open()
        self._kept.append(thing)
        return thing

    def close(self) -> None:
        """Lets go of everything. Closing twice is harmless."""
        if self._stream.tape:
            raise CaptureError("the graph is being captured; close it after its with block")
        self._is_closed, self._tape, self._kept = True, None, []


@dataclasses.dataclass(frozen=True)
class GraphedStats:
    """What the ``stats()`` of a `graphed` function reports. It counts signatures, not graphs.

    Attributes
    ----------
    entries, retained_bytes : int
        The signatures seen since the last ``invalidate()``, and zero.
    hits, misses, updates : int
        The calls with a known signature, with a new one, and with new numbers in a known one.

    See Also
    --------
    numbagpu.GraphedStats

    Examples
    --------
    >>> ng.reference.graphed(abs).stats()
    GraphedStats(entries=0, retained_bytes=0, hits=0, misses=0, updates=0)
    """

    entries: int
    retained_bytes: int
    hits: int
    misses: int
    updates: int


def _is_number(x: Any) -> bool:
    return isinstance(x, int | float | complex | np.number) and not isinstance(x, bool)


def _described(x: Any) -> Any:
    if isinstance(x, np.ndarray):
        return x.shape, x.dtype, x.flags.fnc, x.flags.writeable
    return type(x) if _is_number(x) else x


def graphed(function: Callable[..., Any]) -> Any:
    """Calls the function each time. As on the device, the caller owns the results.

    See Also
    --------
    numbagpu.graphed

    Examples
    --------
    >>> double = ng.reference.graphed(lambda x: 2 * x)
    >>> double(ng.reference.ones(2)), double.stats().misses
    (array([2., 2.]), 1)
    """
    names = list(inspect.signature(function).parameters)
    positional = getattr(getattr(function, "__code__", None), "co_argcount", len(names))
    numbers_of: dict[Any, list[Any]] = {}
    counts: collections.Counter[str] = collections.Counter()

    @functools.wraps(function)
    def wrapper(*args: Any, stream: Any = None, **kwargs: Any) -> Any:
        given = leaves((args, kwargs))
        key, numbers = (*kwargs, *map(_described, given)), list(filter(_is_number, given))
        known, numbers_of[key] = numbers_of.get(key), numbers
        counts["misses" if known is None else "hits" if known == numbers else "updates"] += 1
        handed = {id(x): x for x in given}

        def owned(x: Any) -> Any:
            if isinstance(x, np.ndarray) and id(x) not in handed:
                handed[id(x)] = x.copy(order="K")
            return handed.get(id(x), x)

        with recording.setting("tape", recording.tape_for(stream)):
            if "stream" in names and "stream" not in names[: min(len(args), positional)]:
                kwargs["stream"] = recording.Stream() if stream is None else stream
            return mapped(owned, function(*args, **kwargs))

    def stats() -> GraphedStats:
        return GraphedStats(len(numbers_of), 0, counts["hits"], counts["misses"], counts["updates"])

    vars(wrapper).update(stats=stats, invalidate=lambda: numbers_of.clear())
    return wrapper
