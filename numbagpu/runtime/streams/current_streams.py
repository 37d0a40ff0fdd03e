"""The current streams of PyTorch and CuPy, once the caller has imported them.

Every call looks at these, even one on our own arrays, since a capture may have begun on them.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from typing import Any, NamedTuple


class StreamSource(NamedTuple):
    """Each function takes a device's ordinal. The handle is far quicker to get than the object."""

    library: str
    handle: Callable[[int], int]
    stream: Callable[[int], Any]


found: list[StreamSource] = []
handles: list[Callable[[int], int]] = []  # Their ``handle``s.
modules = sys.modules
modules_seen = 0  # How many there were at the last look. Comparing that is all that a call pays.
_awaited = {"cupy", "torch"}


def loaded() -> list[StreamSource]:
    global modules_seen
    if len(modules) != modules_seen:
        count, arrived = len(modules), [name for name in tuple(_awaited) if name in modules]
        # Another thread may still be importing one.
        specs = [getattr(modules[name], "__spec__", None) for name in arrived]
        if not any(getattr(spec, "_initializing", False) for spec in specs):
            for name in arrived:
                _meet(name, modules[name])
            modules_seen = count
    return found


def started() -> list[StreamSource]:
    """As ``loaded``, with a PyTorch that has been imported but has not used the GPU yet."""
    if (torch := modules.get("torch")) is not None and torch.cuda.is_available():
        torch.cuda.init()
    return loaded()


def add(current: StreamSource) -> None:
    found.append(current)
    handles.append(current.handle)


def _meet(name: str, module: Any) -> None:
    # Another thread may have met it first, and it may be a build without CUDA or a stand-in.
    with contextlib.suppress(KeyError, AttributeError, RuntimeError):
        _awaited.remove(name)
        if name == "cupy":
            current = of_cupy(module)
            current.handle(-1)  # Raises if it cannot use this driver.
            add(current)
        else:
            current = of_torch(module)
            module.cuda._lazy_call(lambda: add(current))  # Once it has started CUDA.


def of_cupy(cupy: Any) -> StreamSource:
    stream = cupy.cuda.get_current_stream
    return StreamSource("cupy", lambda ordinal: stream(ordinal).ptr, stream)


def of_torch(torch: Any) -> StreamSource:
    return StreamSource("torch", torch._C._cuda_getCurrentRawStream, torch.cuda.current_stream)


def capture_candidates(ordinal: int) -> list[int]:
    """The streams that those libraries are likely to be capturing, in this thread or another."""
    handles = []
    for current in loaded():
        handles.append(current.handle(ordinal))
        if current.library == "torch":
            usual = sys.modules["torch"].cuda.graph.default_capture_stream
            handles += [usual.cuda_stream] if usual and usual.device_index == ordinal else []
    return handles
