"""Records a call on NumPy arrays for a graph, without letting it take effect."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from numbagpu.core.containers import leaves, mapped
from numbagpu.core.errors import CaptureError
from numbagpu.reference.checks import HostArray


class Tape:
    """The steps of one capture, and the results that have no values until they have run."""

    def __init__(self) -> None:
        self.steps: list[Callable[[], object]] = []
        self.results: list[HostArray] = []


class Stream:
    """Stands for a stream. Work that names it is recorded while it has a tape."""

    tape: Tape | None = None

    def synchronize(self) -> None:
        refuse("a wait for its stream", self)


class _State(threading.local):
    tape: Tape | None = None
    is_inside = False  # One of our functions, whose own calls are part of its step.
    is_fusing = False


state = _State()
# Arrays that own their memory, by id, since an array has no hash.
unwritten: weakref.WeakValueDictionary[int, HostArray] = weakref.WeakValueDictionary()
pinned: weakref.WeakValueDictionary[int, HostArray] = weakref.WeakValueDictionary()


@contextlib.contextmanager
def setting(name: str, value: Any) -> Iterator[None]:
    before = getattr(state, name)
    try:
        setattr(state, name, value)
        yield
    finally:
        setattr(state, name, before)


def tape_for(stream: Any = None) -> Tape | None:
    if state.is_inside:
        return None
    return state.tape or (stream.tape if isinstance(stream, Stream) else None)


def refuse(what: str, stream: Any = None) -> None:
    if tape_for(stream):
        raise CaptureError(f"a graph cannot record {what}; do that outside its with block")


def owner(x: Any) -> Any:
    while isinstance(getattr(x, "base", None), np.ndarray):
        x = x.base
    return x


def check_written(x: HostArray) -> None:
    if unwritten and id(owner(x)) in unwritten:
        raise CaptureError("this result of a graph has no values yet; launch the graph first")


def record(tape: Tape, name: str, work: Callable[[], Any], arrays: list[HostArray]) -> Any:
    """Rehearses the work for its errors and its results' shapes, and undoes what it wrote."""
    saved = [(x, x.copy()) for x in arrays if x.flags.writeable]
    try:
        rehearsed = work()
    finally:
        for x, before in saved:
            if x.tobytes() != before.tobytes():
                x[...] = before
    targets: list[HostArray | None] = []

    def reserved(x: Any) -> Any:
        if x is None or any(x is y or np.may_share_memory(x, y) for y in arrays):
            targets.append(None)
            return x
        if not isinstance(x, np.ndarray | np.generic):
            refuse(f"{name}, which gives a {type(x).__name__} to the host")
        targets.append(target := np.zeros_like(x))
        tape.results.append(target)
        unwritten[id(target)] = target
        return target

    def step() -> None:
        for target, x in zip(targets, leaves(work()), strict=True):
            if target is not None:
                if target.shape != np.shape(x):
                    raise CaptureError(
                        f"the shape that {name} gives depends on the data, and went from "
                        f"{target.shape} to {np.shape(x)}; make that call outside the graph"
                    )
                target[...] = x

    with setting("tape", tape):
        result = mapped(reserved, rehearsed)
    tape.steps.append(step)
    return result
