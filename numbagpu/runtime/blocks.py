"""A block is a piece of device memory, and the record of which streams are using it."""

from __future__ import annotations

import contextlib
from typing import Any

from numbagpu.bindings import driver
from numbagpu.core.errors import CaptureError
from numbagpu.runtime import current_streams
from numbagpu.runtime.lanes import Fence, Lane

# A long-lived input must not keep alive every stream that ever read it.
_MOST_READERS = 64
_MOST_SHARERS = 8


class Block:
    """Memory from the pool. Arrays and graphs keep it by holding a reference.

    ``sole`` is the one lane that may use it with no further ordering, if there is such a lane.

    An *exposed* block's address has reached code that we cannot see, so it is reused only after the
    work of every stream. A *shared* one is also in another library's hands. That library may use it
    at any time, on the ``sharers`` or on its current stream, so every call is ordered with those.
    """

    is_plain = True  # Whether the next two are as they start.
    is_scratch = False
    exposed = False
    is_shared = False
    sharers: tuple[Lane, ...] = ()
    is_tensor = False
    is_unwritten = False  # Whether it waits for its graph's first launch.
    base: Block | None = None  # The owner of its memory, if it is a part of another's graph.
    writers: tuple[Lane, ...] = ()  # These three matter only while ``sole`` is None.
    readers: tuple[Lane, ...] = ()
    ordered: tuple[Lane, ...] = ()  # The lanes that already follow the writers.

    def __init__(self, address: int, nbytes: int, lane: Lane, returns: list[Any]) -> None:
        self.address = address
        self.nbytes = nbytes
        self.sole: Lane | None = lane
        self.returns = returns

    def users(self) -> tuple[Lane, ...]:
        """The lanes that may have work on it, the latest last."""
        sole = self.sole
        return (sole,) if sole is not None else (*self.writers, *self.readers)

    def note_exposure(self) -> None:
        self.exposed, self.is_plain = True, False

    def record(self, lane: Lane) -> None:
        """For ``record_stream``."""
        self.note_exposure()

    def share(self, lanes: list[Lane]) -> None:
        """The caller holds ``order_lock``."""
        self.note_exposure()
        self._share()
        self.is_shared = True
        sharers = (*(lane for lane in self.sharers if lane not in lanes), *lanes)
        self.sharers = sharers[-_MOST_SHARERS:]
        if forgotten := tuple(lane for lane in sharers[:-_MOST_SHARERS] if lane.capture is None):
            self.writers, self.ordered = (*self.writers, *forgotten), ()

    def is_settled(self, lane: Lane) -> bool:
        """Whether a lane that is not ``sole`` needs no ordering all the same."""
        if not self.is_shared or self.is_unwritten or self.users() != (lane,):
            return False
        ordinal, handle = lane.device.ordinal, lane.handle
        for current in current_streams.found:
            if (current.handle(ordinal) or driver.LEGACY_STREAM) != handle:
                return False
        return self.sharers in ((), (lane,))

    def home_now(self) -> Lane | None:
        """The lane of its owner's work, for another library's memory."""
        return None

    def check_values(self) -> None:
        if self.is_unwritten:
            raise CaptureError(
                "an array made in a capture has no values until its graph is launched; "
                "call the graph's launch() first"
            )

    def give_to(self, lane: Lane) -> None:
        """Makes ``lane`` its only user."""
        is_sole = not (self.is_shared or self.is_unwritten)
        self.sole = lane if is_sole else None
        self.writers = self.ordered = () if is_sole else (lane,)
        self.readers = ()

    def _share(self) -> None:
        if self.sole is not None:
            self.writers = self.ordered = (self.sole,)
            self.sole = None

    def before_read(self, lane: Lane) -> None:
        self.check_values()
        with lane.device.order_lock:
            if lane is self.sole or lane in self.ordered:
                return
            self._share()
            for other in self.writers:
                lane.follow(other)
            for other in self.readers[:-_MOST_READERS]:
                lane.follow(other)
            kept = (other for other in self.readers[-_MOST_READERS:] if other is not lane)
            self.readers = (*kept, lane)
            self.ordered = (*self.ordered[-_MOST_READERS:], lane)

    def before_write(self, lane: Lane) -> None:
        with lane.device.order_lock:
            for other in self.users():
                lane.follow(other)
            self.give_to(lane)

    def after_write(self) -> None:
        """For an owner that counts the changes to its memory."""

    def fences_for_reuse(self, lane: Lane) -> tuple[Fence, ...]:
        """What ``lane`` must wait for before it puts this memory to another use."""
        return tuple(other.fence() for other in {*self.users()} - {lane})

    def __del__(self) -> None:
        self.returns.append(self)


class ForeignBlock(Block):
    """Memory of another library, whose own work on it is on the lane ``home``.

    Every use on another stream is bracketed by events, so ``home`` always follows it. That is all
    that is needed if the owner reuses its memory only after the work on ``home``.
    ``nbytes`` is how much memory ``owner`` pins.
    """

    recorded: tuple[Lane, ...] = ()  # Further lanes that must finish before it is let go.
    is_held = False

    def __init__(self, owner: object, nbytes: int, home: Lane) -> None:
        self.owner = owner
        self.nbytes = nbytes
        self.home = home
        self.sole = home

    def hold(self) -> ForeignBlock:
        """Has the owner outlive the work that is queued when this block is dropped."""
        if not self.is_held:
            self._holds = self.home.device.holds
            self._holds.expect(self.nbytes)
            self._holds.adopted[id(self)], self.is_held = self.owner, True
        return self

    def record(self, lane: Lane) -> None:
        self.hold()
        if lane not in self.recorded:
            self.recorded = (*self.recorded, lane)

    def users(self) -> tuple[Lane, ...]:
        return (self.home,)

    def home_now(self) -> Lane:
        return self.home

    def before_read(self, lane: Lane) -> None:
        """Nothing to do but the bracket."""

    before_write = before_read

    def __del__(self) -> None:
        if self.is_held:
            # This is the last moment at which a borrowed stream is promised to exist.
            for lane in self.recorded:
                with contextlib.suppress(Exception), lane.device.activated():
                    lane.mark()
            owner = self._holds.adopted.pop(id(self))
            self._holds.hold(owner, self.nbytes, {self.home, *self.recorded})


class AwaitedBlock(ForeignBlock):
    """Memory that its owner may take back as soon as a call returns, so the call waits.

    JAX refuses to donate an array that we hold, and would overwrite one that we do not.
    """

    def __init__(self, owner: object, nbytes: int, home: Lane) -> None:
        super().__init__(owner, nbytes, home)
        self.sole = None

    def hold(self) -> ForeignBlock:
        return ForeignBlock(self.owner, self.nbytes, self.home).hold()
