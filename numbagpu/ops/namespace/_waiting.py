"""Waits for one number that the device computes, such as a count."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numbagpu.arrays.transfer.download import to_host
from numbagpu.arrays.transfer.pinned_arrays import pinned_empty
from numbagpu.bindings import driver
from numbagpu.runtime.dispatch.foreign import adopt
from numbagpu.runtime.dispatch.stream_choice import choose_stream


def awaited(x: Any, what: str) -> Any:
    """The number in an array of one item."""
    return requested(x, what)()


def requested(x: Any, what: str) -> Callable[[], Any]:
    """Queues its download. The result waits for that alone, and not for work that comes later."""
    x = adopt(x)
    stream = choose_stream(None, x._stream)
    stream.refuse_capture(f"waiting for {what}")
    with stream.device.activated():
        host = to_host(x, out=pinned_empty(x.shape, x.dtype), stream=stream)
        event = stream.event()

    def wait() -> Any:
        with stream.device.activated():
            driver.synchronize_event(event.handle)
        return host.item()

    return wait
