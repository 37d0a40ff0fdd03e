"""Refuses the GPU to a child that was forked after the driver had started.

There the driver's calls may fail, hang or seem to succeed, and a lock may be held by a thread that
is gone. So the child disables the runtime's objects as it starts: every route to the GPU reads one
of them before it calls the driver, and the parent's calls pay for no check.
"""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any

from numbagpu.core.errors import NoDeviceError

_STILL_READABLE = ("__class__", "ordinal")  # For ``isinstance``, and an array's ``repr``.

_started_in: int | None = None
_guarded: weakref.WeakSet[Any] = weakref.WeakSet()
_locks: weakref.WeakSet[threading.Lock] = weakref.WeakSet()
_inherited: list[object] = []  # Held, since other libraries' finalizers would call the driver.


def refusal() -> NoDeviceError:
    return NoDeviceError(
        "CUDA cannot be used in a child forked after its first use, which may be as little as "
        "is_available() or another library's call; start workers with 'spawn', fork before that "
        "use, or keep them to the host"
    )


def has_started() -> bool:
    return _started_in is not None


def note_start() -> None:
    global _started_in
    _started_in = os.getpid()


def is_inherited() -> bool:
    """Whether the driver was started by an ancestor of this process."""
    return _started_in is not None and _started_in != os.getpid()


def guard(thing: object) -> None:
    """In such a child, reading an attribute of ``thing`` raises the refusal."""
    _guarded.add(thing)


def lock() -> threading.Lock:
    """One that a child may reach with no refusal on the way, and so finds released."""
    _locks.add(new := threading.Lock())
    return new


def in_child(action: Callable[[], None]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)


def _refuse(thing: object, name: str) -> Any:
    if name in _STILL_READABLE:
        return object.__getattribute__(thing, name)
    raise refusal()


def _disable_guarded() -> None:
    if not has_started():
        return
    things = list(_guarded)
    _guarded.clear()
    _inherited.extend(things)
    members = {"__slots__": (), "__getattribute__": _refuse}
    disabled = {kind: type(kind.__name__, (kind,), members) for kind in set(map(type, things))}
    for thing in things:
        thing.__class__ = disabled[type(thing)]


def _release_locks() -> None:
    for each in _locks:
        if each.locked():
            each.release()


in_child(_disable_guarded)
in_child(_release_locks)
