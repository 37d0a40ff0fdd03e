"""``Graph``: a capture that its user begins, launches and updates."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from numbagpu import arrays  # noqa: F401 - ``keep`` makes an Array, which must be registered.
from numbagpu.core import forks
from numbagpu.core.errors import CaptureError
from numbagpu.graphs import executables
from numbagpu.graphs.capturing import OwnCapture
from numbagpu.runtime.devices import current_device
from numbagpu.runtime.dispatch.foreign import adopt_any, is_on_device
from numbagpu.runtime.dispatch.stream_choice import choose_stream, is_named
from numbagpu.runtime.memory import plans
from numbagpu.runtime.memory.allocations import Allocation
from numbagpu.runtime.streams.stream import legacy_stream

__all__ = ["Graph"]

Kept = TypeVar("Kept")


class _Exit:
    """An ``__exit__`` that also abandons the capture if Ctrl-C keeps it from running.

    No ``try`` covers the end of ``__enter__`` or the start of ``__exit__``. But a ``with``
    statement looks this method up before it enters, and drops it however the block is left.
    """

    def __get__(self, manager: Graph | _Update | None, _: type) -> Callable[..., None]:
        if manager is None:
            return lambda manager, *exception: manager._graph._leave(*exception)
        graph = manager._graph
        method = functools.partial(graph._leave)
        if graph._capture is None:
            weakref.finalize(method, graph._abandon, None, graph._entries + 1).atexit = False
        return method


class _Capturing:
    """A ``with`` block whose work goes into ``_graph``."""

    if TYPE_CHECKING:

        def __exit__(self, *exception: Any) -> None: ...
    else:
        __exit__ = _Exit()


class _Update(_Capturing):
    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def __enter__(self) -> Graph:
        return self._graph._enter(is_update=True)


class Graph(_Capturing):
    """Records the work of a ``with`` block, without running it, for `launch` to run at one go.

    It takes this thread's work that names no stream, whether numbagpu's, Numba's, PyTorch's or
    CuPy's, and any work that is queued on `stream`. Addresses and scalars are fixed at capture: a
    launch reads and writes the same arrays again, and results have no values before the first.

    Attributes
    ----------
    updated_in_place : bool
        Whether the last `update` could keep the executable graph, which is the quicker way.

    Raises
    ------
    CaptureError
        If a capture has already begun, or a call in the block cannot be recorded, as a wait cannot.

    Examples
    --------
    >>> x = ng.zeros(2)
    >>> with ng.Graph() as graph:
    ...     y = ng.scale(x, 3.0)
    >>> _ = ng.fill(x, 2)
    >>> graph.launch()
    >>> ng.to_host(y)
    array([6., 6.])
    """

    def __init__(self) -> None:
        self._device = device = current_device()
        with device.activated():
            self._stream = executables.lease_stream(device)
        self._lock = forks.lock()
        self._plan: plans.Plan | None = None
        self._kept: dict[int, tuple[object, Allocation | None]] = {}
        self._capture: OwnCapture | None = None
        self._entries = 0
        self._is_closed = False
        self.updated_in_place = False

    @property
    def _graph(self) -> Graph:
        return self

    @property
    def stream(self) -> Any:
        """The non-blocking Numba stream that is captured."""
        return self._stream

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a Graph holds this process's addresses and cannot be pickled; capture it in each "
            "process, or send a @graphed function"
        )

    def __enter__(self) -> Graph:
        return self._enter(is_update=False)

    def update(self) -> contextlib.AbstractContextManager[Graph]:
        """Captures again, in a ``with`` block. If that fails, the graph stays as it was.

        Returns
        -------
        context manager
            Entering it begins the capture, and gives this graph.

        Raises
        ------
        CaptureError
            On entering, if the graph is closed or has not been captured yet.

        Examples
        --------
        >>> x = ng.zeros(2)
        >>> with ng.Graph() as graph:
        ...     _ = ng.fill(x, 1)
        >>> with graph.update():
        ...     _ = ng.fill(x, 5)
        >>> graph.launch()
        >>> ng.to_host(x)
        array([5., 5.])
        """
        return _Update(self)

    def _enter(self, is_update: bool) -> Graph:
        with self._lock:
            self._check_can_begin(is_update)
            self._entries += 1
            self._capture = capture = OwnCapture(self._device, self._stream, is_strict=False)
        try:
            capture.begin()
        except BaseException:
            self._abandon(None, self._entries)
            raise
        return self

    def _leave(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        try:
            if error is None and (capture := self._capture) is not None:
                capture.finish()
                with self._lock:
                    self._plan, self.updated_in_place = executables.instantiate(capture, self._plan)
                    for kept in self._kept.values():
                        self._plan.native.keep(*kept)
                    self._capture = None
        finally:
            self._abandon(error, self._entries)

    def _abandon(self, error: BaseException | None, entry: int) -> None:
        if entry == self._entries and (capture := self._capture) is not None:
            try:
                capture.abandon(error)
            except Exception:  # An interrupt leaves the capture for ``_Exit`` to try again.
                self._capture = None
                raise
            self._capture = None

    def _check_can_begin(self, is_update: bool) -> None:
        self._check_open()
        if self._capture is not None or choose_stream(None, legacy_stream(self._device)).capture:
            raise CaptureError("a capture has already begun; leave its with block first")
        if is_update and not self._plan:
            raise CaptureError("there is nothing to update yet; capture with 'with graph:' first")
        if self._plan and not is_update:
            raise CaptureError("the graph is captured already; use 'with graph.update():'")

    def _check_open(self) -> None:
        if self._is_closed:
            raise CaptureError("the graph is closed; make a new one")

    def launch(self, stream: Any = None) -> None:
        """Queues the work, after other streams' work on the arrays that it is known to use.

        Parameters
        ----------
        stream : stream, optional
            Without one it goes on the default stream, which `Graph.stream` then follows.

        Raises
        ------
        CaptureError
            If the graph is closed or not captured yet, or if the stream is being captured.
        """
        chosen = choose_stream(stream, legacy_stream(self._device))
        with self._lock:
            plan = self._plan
            if plan is None or self._capture is not None:
                self._check_open()
                raise CaptureError("the graph is not captured yet; launch it after its with block")
            chosen.refuse_capture("another graph's launch", "repeat its calls instead")
            executables.replay(plan, chosen)
            if not is_named(stream):
                with self._device.activated():
                    chosen.precede(int(self._stream.handle))

    def keep(self, thing: Kept) -> Kept:
        """Keeps anything alive until the graph is closed and its launches are over.

        This is for what only your own kernels or another library use in the capture.

        Parameters
        ----------
        thing : object
            A device array that numbagpu can read is also ordered at each launch, as one that the
            graph writes.

        Returns
        -------
        object
            `thing` itself.

        Raises
        ------
        CaptureError
            If the graph is closed.
        """
        allocation = None
        with contextlib.suppress(TypeError, ValueError):  # Such as a dtype that we lack.
            allocation = adopt_any(thing)._allocation if is_on_device(thing) else None
        with self._lock:
            self._check_open()
            if id(thing) not in self._kept:
                self._kept[id(thing)] = thing, allocation
                if self._plan:
                    self._plan.native.keep(thing, allocation)
        return thing

    def close(self) -> None:
        """Lets go of everything, once the launches already queued are over. It does not wait.

        Raises
        ------
        CaptureError
            If the graph is being captured.
        """
        with self._lock:
            if self._capture is not None:
                raise CaptureError("the graph is being captured; close it after its with block")
            self._is_closed, self._plan, self._kept = True, None, {}
        plans.destroy_retired()
