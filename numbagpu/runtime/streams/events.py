"""CUDA events, which are recycled because making one costs more than recording it."""

from __future__ import annotations

import gc
from collections.abc import Callable

from numbagpu.bindings import driver


class _Recycler:
    """Recycles an event when the ``Event`` that holds it is really gone."""

    def __init__(self, spare: list[int], event: int) -> None:
        self._spare, self._event = spare, event

    def __del__(self) -> None:
        self._spare.append(self._event)


class Event:
    """A point in a stream's work. The driver's event is recycled when this is dropped."""

    __slots__ = ("_recycler", "_spare", "handle")
    _is_in_cycle = staticmethod(gc.is_finalized)  # Only the collector says so before ``__del__``.

    def __init__(
        self, spare: list[int], stream: int, record: Callable[[int, int], None] | None = None
    ) -> None:
        try:
            self.handle = spare.pop()
        except IndexError:
            self.handle = driver.create_event()
        self._spare = spare
        (record or driver.record_event)(self.handle, stream)

    def is_done(self) -> bool:
        return driver.event_is_done(self.handle)

    def __del__(self) -> None:
        if not hasattr(self, "_spare"):
            return
        if self._is_in_cycle(
            self
        ):  # An allocation or buffer of that cycle takes it along to its pool.
            self._recycler = _Recycler(self._spare, self.handle)
        else:
            self._spare.append(self.handle)
