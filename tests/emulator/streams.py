"""Streams as queues. Work runs when it is submitted, unless it comes after a stall."""

import contextlib
import dataclasses
import itertools
import threading

from tests.emulator.contexts import Context, Handles
from tests.emulator.faults import HostWaited, Refusal

LEGACY_HANDLES = (0, 1)
PER_THREAD_HANDLE = 2
PATIENCE_SECONDS = 10
_RELAXED = 2


@dataclasses.dataclass(eq=False)
class Stream:
    context: Context
    id: int
    blocking: bool
    legacy: bool = False
    recorded: list | None = None  # While it captures: the names and functions of its work.
    ruined: bool = False
    graph: int | None = None  # The handle of the graph that it records into, which is its id too.
    is_relaxed: bool = True

    def follows(self, other):
        """Whether new work here waits for earlier work there, with no event."""
        if self.context is not other.context:
            return False
        return self is other or (self.blocking and other.blocking and (self.legacy or other.legacy))


@dataclasses.dataclass(eq=False)
class Stall:
    thread: threading.Thread


@dataclasses.dataclass(eq=False)
class Event:
    context: Context
    stalls: frozenset = frozenset()
    has_timing: bool = False


class Streams:
    """A place in a queue is described by the set of stalls that must end before it is reached."""

    def __init__(self, monitor, contexts):
        self.created = Handles("stream", 0x5_0000_0000, reuse=True)
        self.events = Handles("event", 0xE_0000_0000)
        self.pessimistic = False
        self._monitor = monitor
        self._contexts = contexts
        self._ids = itertools.count(1)
        self._defaults = {}
        self._stalls = set()
        self._held = {}  # For each stream that is held back, the stalls ahead of its end.
        self._queue = []

    def create(self, blocking):
        return self.created.add(Stream(self._contexts.current(), next(self._ids), blocking))

    def find(self, handle):
        legacy = handle in LEGACY_HANDLES
        if not legacy and handle != PER_THREAD_HANDLE:
            return self.created[handle]
        context = self._contexts.current()
        key = (context, None if legacy else threading.current_thread())
        if key not in self._defaults:
            self._defaults[key] = Stream(context, next(self._ids), True, legacy)
        return self._defaults[key]

    def find_current(self, handle):
        stream = self.find(handle)
        self._contexts.require_current(stream.context, "a stream")
        return stream

    def ahead_of(self, stream):
        """The stalls that new work on a stream would wait for."""
        return frozenset().union(*(s for other, s in self._held.items() if stream.follows(other)))

    def ahead_in(self, context):
        return frozenset().union(
            *(s for other, s in self._held.items() if other.context is context)
        )

    def advance(self, stream, after=frozenset()):
        """Takes the next place in a stream, which also comes ``after`` those stalls."""
        stalls = self.ahead_of(stream) | (after & self._stalls)
        if stalls:
            self._held[stream] = stalls
        return stalls

    def capturing_in(self, context):
        return [s for s in self.created.values() if s.context is context and s.recorded is not None]

    def outside_capture(self, *streams):
        """For a call that a capture does not allow, and does not survive."""
        for stream in streams:
            stream.ruined |= stream.recorded is not None
        if any(stream.recorded is not None for stream in streams):
            raise Refusal("STREAM_CAPTURE_UNSUPPORTED")

    def unsafe_call(self):
        """For one that a capture in global mode allows only to a relaxed thread."""
        if self._contexts.capture_mode != _RELAXED:
            self.outside_capture(*(s for s in self.created.values() if not s.is_relaxed))

    def submit(self, stream, name, work):
        if stream.ruined:
            raise Refusal("STREAM_CAPTURE_INVALIDATED")
        if stream.recorded is not None:
            stream.recorded.append((name, work))
        elif stalls := self.advance(stream):
            self._queue.append((stalls, stream, name, work))
        else:
            self._run(name, work)

    def is_reached(self, stalls):
        return self._stalls.isdisjoint(stalls)

    def wait(self, stalls):
        """Blocks the host. Only another thread's stall can end meanwhile."""
        own = any(stall.thread is threading.current_thread() for stall in stalls & self._stalls)
        patience = 0 if own else PATIENCE_SECONDS
        if not self._monitor.lock.wait_for(lambda: self.is_reached(stalls), patience):
            raise HostWaited("the host waited for a stalled stream")

    def maybe_wait_for_device(self):
        """For calls that a real library is free to synchronise in: loading, planning, unloading."""
        self.unsafe_call()
        if self.pessimistic:
            self.wait(self.ahead_in(self._contexts.current()))

    def stall(self, stream):
        stall = Stall(threading.current_thread())
        self._stalls.add(stall)
        self.advance(stream, frozenset([stall]))
        return stall

    def release(self, stall):
        self._stalls.remove(stall)
        self._held = {
            stream: left for stream, stalls in self._held.items() if (left := stalls - {stall})
        }
        queue, self._queue = self._queue, []
        for stalls, stream, name, work in queue:
            if self.is_reached(stalls):
                self._run(name, work)
            else:
                self._queue.append((stalls, stream, name, work))
        self._monitor.lock.notify_all()

    def forget(self, context):
        self.created.forget(context)
        self.events.forget(context)
        self._queue = [entry for entry in self._queue if entry[1].context is not context]

    def _run(self, name, work):
        # As on a device, the call that queued the work does not learn how it went.
        with contextlib.suppress(Exception), self._monitor.recording(name):
            work()
