"""Devices, their primary contexts, and the handles of the objects that live in those."""

import itertools
import threading

from tests.emulator.faults import Refusal, require

COMPUTE_CAPABILITY = (9, 0)
DEVICE_COUNT = 2

_FIRST_HANDLE = 0xC000


class Context:
    """One life of a primary context. As in the driver, a reset keeps the handle but not the id."""

    def __init__(self, ordinal, number):
        self.ordinal = ordinal
        self.id = number
        self.handle = _FIRST_HANDLE + ordinal


class Contexts(threading.local):
    """``stack``, of handles, and ``capture_mode`` belong to the thread; the rest is shared."""

    def __init__(self, primary, ids):
        self.stack = []
        self.capture_mode = 0
        self._primary = primary
        self._ids = ids

    @classmethod
    def create(cls):
        return cls({}, itertools.count(1))

    def retain(self, ordinal):
        if _FIRST_HANDLE + check_ordinal(ordinal) not in self._primary:
            context = Context(ordinal, next(self._ids))
            self._primary[context.handle] = context
        return self._primary[_FIRST_HANDLE + ordinal]

    def revive(self, handle):
        return self.retain(handle - _FIRST_HANDLE)

    def destroy(self, ordinal):
        return self._primary.pop(_FIRST_HANDLE + check_ordinal(ordinal), None)

    def find(self, handle):
        """The context of a handle, where 0 stands for the current one."""
        handle = handle or self.current_handle()
        if handle not in self._primary:
            known = 0 <= handle - _FIRST_HANDLE < DEVICE_COUNT
            raise Refusal("CONTEXT_IS_DESTROYED" if known else "INVALID_CONTEXT")
        return self._primary[handle]

    def current_handle(self):
        return self.stack[-1] if self.stack else 0

    def current(self):
        """The context for a call that cannot do without one."""
        context = self._primary.get(self.current_handle())
        require(context, "this thread has no live context", "INVALID_CONTEXT")
        return context

    def require_current(self, context, what):
        current = self.current()
        message = f"{what} of device {context.ordinal} is used under device {current.ordinal}"
        require(context is current, message, "INVALID_HANDLE")


def check_ordinal(ordinal):
    if not 0 <= ordinal < DEVICE_COUNT:
        raise Refusal("INVALID_DEVICE")
    return ordinal


class Handles(dict):
    """Live objects of one kind, by handle. Each has a ``context``."""

    def __init__(self, kind, first, reuse=False):
        super().__init__()
        self.kind = kind
        self._fresh = itertools.count(first)
        self._reuse = reuse
        self._released = []

    def __missing__(self, handle):
        require(False, f"{self.kind} {handle:#x} is destroyed or never existed", "INVALID_HANDLE")

    def add(self, item):
        handle = self._released.pop() if self._released else next(self._fresh)
        self[handle] = item
        return handle

    def remove(self, handle):
        item = self[handle]
        del self[handle]
        if self._reuse:
            self._released.append(handle)
        return item

    def holds(self, item):
        return any(item is other for other in self.values())

    def forget(self, context):
        for handle in [handle for handle, item in self.items() if item.context is context]:
            self.remove(handle)
