"""PyTorch and CuPy: libraries with a current stream, and an allocator that is ordered by it.

A call on their arrays is one of their calls. It runs on that stream, takes its memory from that
allocator, and holds nothing afterwards. Each has an integration, which is loaded on first need.
"""

from __future__ import annotations

import contextlib
import importlib
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from numbagpu.core.layout import View
from numbagpu.runtime.devices import Device
from numbagpu.runtime.dispatch.stream_choice import current_stream
from numbagpu.runtime.memory.allocations import ForeignAllocation
from numbagpu.runtime.memory.operands import Layout
from numbagpu.runtime.streams.current_streams import StreamSource
from numbagpu.runtime.streams.stream import CurrentStream, Stream, legacy_stream

# For each library: the class of its arrays, and our integration.
_HOMES = {"torch": ("Tensor", "pytorch"), "cupy": ("ndarray", "cupy")}
OTHER = "other"

Function = TypeVar("Function", bound=Callable[..., Any])

# By library, the function that runs a call which has such an array. These are attributes, since
# torch.compile reads those lazily: it may be the first to meet a tensor.
runners = types.SimpleNamespace()
_loaded = types.SimpleNamespace(**{OTHER: None})
_libraries: dict[type, str] = {}


class Framework:
    """What the runtime needs of such a library."""

    current: StreamSource

    def is_on_device(self, x: Any) -> bool:
        return True

    def adopt(self, x: Any, may_resolve: bool = False) -> Any:
        """An ``Array`` over ``x``. With ``may_resolve`` it is only read, and may be a copy."""
        raise NotImplementedError

    def allocator(self, layout: Layout) -> Callable[[], Any]:
        """The function that makes one of its arrays with this dense layout."""
        raise NotImplementedError

    def scratch(self, nbytes: int, device: Device) -> tuple[object, int]:
        """Memory for work on its current stream: the owner, and the address."""
        raise NotImplementedError

    def number(self, value: Any, like: Any) -> Any:
        """A 0-d array on the device of ``like``, with the dtype that NumPy would give it."""
        raise NotImplementedError

    def recorder(self, operands: Sequence[Any]) -> Callable[..., Any] | None:
        """What must run a call on these operands in our place, as when it needs a gradient."""
        return None

    def refuse_gradient(self, x: Any, what: str) -> None:
        """Raises if ``what`` would cut the gradient of ``x``."""

    def properties_of(self, x: Any) -> list[Callable[[], Any]]:
        """Functions that give whatever can change in ``x`` and would outdate a graph."""
        return []

    def view_of(self, x: Any) -> View:
        """Its shape, strides and dtype."""
        raise NotImplementedError

    def viewed(self, x: Any, view: View) -> Any:
        """One of its arrays, with the items that a view derived from ``view_of(x)`` has."""
        raise NotImplementedError

    def rearranged(self, x: Any, axes: Sequence[int]) -> Any:
        """The view in which axis ``k`` of ``x`` is axis ``axes[k]``. Repeats take a diagonal."""
        raise NotImplementedError

    def capturing(self, capture: Any) -> contextlib.AbstractContextManager[None]:
        """Brings its work in this thread into one of our captures."""
        raise NotImplementedError

    def stream(self, device: Device) -> Stream:
        """The default of an array that follows its current stream."""
        stream: Stream | None = device.resources.get(self)
        return stream or device.resources.setdefault(self, CurrentStream(device, self.current))

    def allocate(self, layout: Layout) -> Any:
        if (allocate := layout.derived.get(self)) is None:
            allocate = layout.derived[self] = self.allocator(layout)
        return allocate()


class FrameworkAllocation(ForeignAllocation):
    """Its home is whichever stream is current. ``address`` is where its allocation starts."""

    def __init__(self, owner: object, address: int, nbytes: int, current: Stream) -> None:
        self.owner, self.address, self.nbytes, self.current = owner, address, nbytes, current
        self.home, self.sole = self._current_home(), None

    def _current_home(self) -> Stream:
        current, device = self.current.current, self.current.device
        assert current is not None
        stream = current_stream(current, device)
        if stream.capture is not None:
            return stream.capture.outer.get(current.library, legacy_stream(device))
        return stream

    def check_values(self) -> None:
        """Raises if its owner has taken the memory away."""

    def is_settled(self, stream: Stream) -> bool:
        if self.home is not stream or self.is_shared:
            return False
        self.check_values()
        handle = self.current.current.handle(stream.device.ordinal)  # type: ignore[union-attr]
        return (handle or legacy_stream(stream.device).handle) == stream.handle

    def home_now(self) -> Stream:
        self.check_values()
        if (now := self._current_home()) is not self.home:
            now.follow(self.home)
            self.home = now
            self.hold()  # Its allocator knows only of the stream that it was made on.
        return now


def traced_as_constant(function: Function) -> Function:
    """Has torch.compile call a function of plain data, where it would otherwise trace it.

    This is ``torch.compiler.assume_constant_result``, without importing PyTorch.
    """
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def load(library: str) -> Framework:
    if not hasattr(_loaded, library):
        module = importlib.import_module(f"numbagpu.integrations.{_HOMES[library][1]}")
        setattr(runners, library, module.run)
        setattr(_loaded, library, module.FRAMEWORK)
    framework: Framework = getattr(_loaded, library)
    return framework


@traced_as_constant
def library_of(kind: type) -> str:
    """The name of the framework whose arrays have this type, which is then loaded; or ``OTHER``."""
    try:
        return _libraries[kind]
    except KeyError:
        pass
    for library, (title, _) in _HOMES.items():
        if issubclass(kind, getattr(sys.modules.get(library), title, ())):
            load(library)
            break
    else:
        library = OTHER
    _libraries[kind] = library
    return library


def framework_of(x: Any) -> Framework | None:
    framework: Framework | None = getattr(_loaded, library_of(type(x)))
    return framework


def refuse_gradient(x: Any, what: str) -> None:
    """Raises if ``what`` would cut the gradient of any library's array."""
    if framework := framework_of(x):
        framework.refuse_gradient(x, what)
