"""``@graphed``: a function that is captured on static copies of its arrays, and replayed."""

from __future__ import annotations

import collections
import dataclasses
import functools
import inspect
import itertools
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from numbagpu.arrays.captured_state import State
from numbagpu.arrays.creation import empty
from numbagpu.core.errors import OutOfMemoryError
from numbagpu.graphs import executables
from numbagpu.graphs.arguments import Arguments, hidden_arrays, map_arrays, refuse_gradient
from numbagpu.graphs.capturing import OwnCapture, default_launches_on
from numbagpu.ops.copies import copy, plan_copy
from numbagpu.runtime.devices import Device
from numbagpu.runtime.dispatch import plan_cache
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.foreign import adopt_input
from numbagpu.runtime.dispatch.frameworks import framework_of
from numbagpu.runtime.dispatch.ordering import library_streams, ordering, running
from numbagpu.runtime.dispatch.stream_choice import choose_stream, enclosing
from numbagpu.runtime.memory import plans
from numbagpu.runtime.memory.device_memory import reclaim
from numbagpu.runtime.memory.operands import check_device, layout_of
from numbagpu.runtime.streams.stream import Stream, legacy_stream

__all__ = ["GraphedStats", "graphed"]

_Span = tuple[int, int, bool]  # A range of addresses, and whether the graph writes there.
# A function may set something up at its first call. If it changes its state again, it always will.
_MOST_CHANGES = 2
# A graph keeps alive the arrays that it uses from outside. They are charged to it so that few such
# graphs stay cached, but only up to this, since their owner usually keeps them anyway.
_MOST_OUTSIDE_BYTES = 16 << 20


@dataclasses.dataclass(frozen=True)
class GraphedStats:
    """What the ``stats()`` of a `graphed` function reports.

    Attributes
    ----------
    entries : int
        The function's graphs that are in the plan cache.
    retained_bytes : int
        The memory that those hold.
    hits : int
        Calls that found their graph, with nothing changed.
    misses : int
        Captures for a signature that had no graph.
    updates : int
        Captures because a number among the arguments, or something else it reads, had changed.
        Calls that run the function plainly, as while a number keeps changing, are not counted.

    Examples
    --------
    >>> times = ng.graphed(lambda x, factor: ng.scale(x, factor))
    >>> results = [times(ng.zeros(2), factor) for factor in (2.0, 2.0, 3.0)]
    >>> times.stats()
    GraphedStats(entries=1, retained_bytes=..., hits=1, misses=1, updates=1)
    """

    __module__ = "numbagpu"  # Which is what a pickle names.

    entries: int
    retained_bytes: int
    hits: int
    misses: int
    updates: int


class _CapturedCall:
    """What one capture left: the graph's own copies of the arguments, and what was returned.

    ``state`` is what else the function read. ``changes`` counts the captures in a row, up to this
    one, in which it changed some of that itself. A replay would not, so such a graph runs once.

    ``scalars`` are the latest call's numbers, and ``is_drifting`` says that they have changed since
    the last hit. A graph ``is_stale`` once the function has run plainly in its place. It is not
    replayed even for its own numbers then, as the function may have stored other arrays somewhere.
    """

    def __init__(
        self,
        capture: OwnCapture,
        scalars: list[object],
        inputs: list[Any],
        result: Any,
        state: State,
    ) -> None:
        self.scalars, self.inputs, self.result, self.state = scalars, inputs, result, state
        self.changes = 0
        self.is_drifting = self.is_stale = False
        self.written = [
            x._address in capture.written_addresses and x._layout.writeable for x in inputs
        ]
        self.outside = capture.spans
        self._homes = capture.homes
        self._targets = [x if x._layout.writeable else _with_access(x, True) for x in inputs]

    def may_copy(self, arrays: list[Any]) -> bool:
        """Whether working on copies has the effect of working on these arrays themselves."""
        spans: list[_Span] = [
            (x._address + x._layout.low, x._address + x._layout.high, written)
            for x, written in zip(arrays, self.written, strict=True)
        ]
        pairs = itertools.chain(
            itertools.combinations(spans, 2), itertools.product(spans, self.outside)
        )
        return not any((a[2] or b[2]) and a[0] < b[1] and b[0] < a[1] for a, b in pairs)

    def may_stand_aside(self, arrays: list[Any], stream: Stream) -> bool:
        """Whether a plain call would find its arrays laid out, and its work ordered, as here."""
        for x, own in zip(arrays, self.inputs, strict=True):
            view, static = x._layout.view, own._layout.view
            if x._address & 15 or not (
                view is static or view.moving_strides() == static.moving_strides()
            ):
                return False
        # Outside a capture, other libraries' work goes to their own streams.
        device = stream.device
        others = {*library_streams(device), *running(self._homes, device)} - {stream}
        return not others or (stream.blocking and others == {legacy_stream(device)})

    def run(self, plan: plans.Plan, arguments: Arguments, stream: Stream) -> Any:
        for x, target in zip(arguments.arrays, self._targets, strict=True):
            copy(x, out=target, stream=stream)
        executables.replay(plan, stream)
        for x, own, written in zip(arguments.arrays, self.inputs, self.written, strict=True):
            if written:
                copy(own, out=x, stream=stream)
        return _hand_over(self.result, self.inputs, arguments, stream, must_copy=True)


def _stands_aside(call: _CapturedCall, arguments: Arguments, stream: Stream) -> bool:
    """Whether a number keeps changing. A capture would cost a plain call and much more besides."""
    if not call.is_drifting or call.scalars == arguments.scalars or call.changes >= _MOST_CHANGES:
        return False
    if not call.may_stand_aside(arguments.arrays, stream):
        return False
    call.scalars, call.is_stale = arguments.scalars, True
    return True


def _hand_over(
    result: Any, inputs: list[Any], arguments: Arguments, stream: Stream, must_copy: bool
) -> Any:
    """The result with the arguments as they were given, and new arrays of the first's library."""
    handed = {id(own): given for own, given in zip(inputs, arguments.given, strict=True)}
    framework = framework_of(arguments.given[0]) if inputs else None

    def hand_over(x: Any) -> Any:
        if id(x) not in handed:
            if not must_copy and framework in (None, framework_of(x)):
                return x
            source = (adopt_input(x),)
            handed[id(x)] = run(plan_copy, (None, "K"), source, None, stream, None, None, framework)
        return handed[id(x)]

    return map_arrays(hand_over, result)


def _check_result(result: Any, capture: OwnCapture) -> None:
    map_arrays(refuse_gradient, result)
    for kind, x in hidden_arrays(result):
        if capture.owns(x._allocation):
            raise TypeError(
                f"a graphed function cannot return arrays inside a {kind.__name__}, where the next "
                "call would overwrite them; return them in a tuple, named tuple, list or dict"
            )


def _note_cupy(capture: OwnCapture, state: State) -> None:
    """CuPy does not show us which of its arrays it uses."""
    for x in state.arrays.values():
        if (framework := framework_of(x)) and framework.current.library == "cupy":
            capture.note_library(framework.stream(capture.device))


def _static_input(x: Any) -> Any:
    """A dense array like ``x``, with its axes in the same order in memory."""
    order, writeable = x._layout.kind_of_copy()
    own = empty([x.shape[axis] for axis in order], x.dtype).transpose(np.argsort(order).tolist())
    return own if writeable else _with_access(own, False)


def _with_access(x: Any, writeable: bool) -> Any:
    view = x.view()
    view._layout = layout_of(x.shape, x.strides, x.dtype, x._address, x._layout.device, writeable)
    return view


class _Graphed:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        parameters = inspect.signature(function).parameters
        positional = [
            name
            for name, parameter in parameters.items()
            if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
        ]
        self._takes_stream = "stream" in parameters
        self._stream_at = positional.index("stream") if "stream" in positional else sys.maxsize
        self._name = object()  # In its cache keys, which must not keep the function alive.
        self._lock = threading.RLock()
        self._counts = collections.Counter[str]()

    def __reduce__(self) -> tuple[Any, ...]:
        """For cloudpickle, which sends the wrapper by value. Each process captures for itself.

        What is loaded is another wrapper, which the first can use in the place of this object.
        """
        return graphed, (self._function,)

    def __call__(self, /, *args: Any, stream: Any = None, **kwargs: Any) -> Any:
        if (at := self._stream_at) < len(args):
            if stream is not None:
                raise TypeError("stream is given both by position and by name; pass it once")
            stream, args = args[at], (*args[:at], None, *args[at + 1 :])
        arguments = Arguments(args, kwargs)
        chosen = choose_stream(stream, arguments.arrays[0]._stream if arguments.arrays else None)
        if chosen.capture is None:
            for x in arguments.arrays:
                check_device(x._layout, chosen.device)
            key = plan_cache.PlanKey(self._name, chosen.device, arguments.signature)
            with self._lock:
                previous = plan_cache.cache.lookup(key)
                if previous and _stands_aside(previous.native.call, arguments, chosen):
                    with ordering(chosen, arguments.arrays, ()), default_launches_on(chosen):
                        return self._call_plainly(arguments, chosen, must_copy=True)
                if plan := self._plan_for(key, previous, arguments):
                    return plan.native.call.run(plan, arguments, chosen)
        return self._call_plainly(arguments, chosen, must_copy=False)

    def _call_plainly(self, arguments: Arguments, stream: Stream, must_copy: bool) -> Any:
        arrays = [x.view() for x in arguments.arrays]
        for x in arrays:
            x._stream = stream
        # Unlike ``ng.stream``, this overrides an enclosing capture, as ``stream=`` must.
        token = enclosing.set(stream)
        try:
            result = self._call_on(arrays, arguments, stream)
        finally:
            enclosing.reset(token)
        if must_copy:
            map_arrays(refuse_gradient, result)
        return _hand_over(result, arrays, arguments, stream, must_copy)

    def _call_on(self, arrays: list[Any], arguments: Arguments, stream: Stream) -> Any:
        args, kwargs = arguments.with_arrays(arrays)
        if (at := self._stream_at) < len(args):
            args = (*args[:at], stream.numba_stream, *args[at + 1 :])
        elif self._takes_stream:
            kwargs["stream"] = stream.numba_stream
        return self._function(*args, **kwargs)

    def _plan_for(
        self, key: plan_cache.PlanKey, previous: plans.Plan | None, arguments: Arguments
    ) -> plans.Plan | None:
        """The graph that does what this call asks for, if one can."""
        old: _CapturedCall | None = previous.native.call if previous else None
        has_new_numbers = old is not None and (old.is_stale or old.scalars != arguments.scalars)
        if old is not None:
            if old.changes >= _MOST_CHANGES:
                return None
            if not (old.changes or has_new_numbers) and old.state.is_unchanged():
                self._counts["hits"] += 1
                old.is_drifting = False
                return previous if old.may_copy(arguments.arrays) else None
        roots = [self._function, *arguments.objects]
        if (before := State(roots)).has_unwatched_values:  # A graph would keep the first ones.
            return None
        evictions = plan_cache.cache.evictions
        try:
            captured = self._capture(arguments, key.device, before)
        except OutOfMemoryError:
            if plan_cache.cache.evictions == evictions:
                raise
            captured = None
        if captured is None:  # The graphs that it evicted could not be destroyed until it ended.
            with key.device.activated():
                reclaim(key.device)
        capture, inputs, result = captured or self._capture(arguments, key.device, before)
        plan, _ = executables.instantiate(capture, previous)
        new = _CapturedCall(capture, arguments.scalars, inputs, result, State(roots))
        plan.native.call, new.is_drifting = new, has_new_numbers
        plan.nbytes += min(sum(high - low for low, high, _ in new.outside), _MOST_OUTSIDE_BYTES)
        if not before.is_kept_by(new.state):
            new.changes = 1 + (old.changes if old else 0)
        plan_cache.cache.insert(key, plan)
        self._counts["updates" if previous else "misses"] += 1
        if new.may_copy(arguments.arrays):
            return plan
        before.restore()
        return None

    def _capture(
        self, arguments: Arguments, device: Device, state: State
    ) -> tuple[OwnCapture, list[Any], Any]:
        with device.activated():
            stream = executables.lease_stream(device)
        capture = OwnCapture(device, stream, is_strict=True)
        try:  # It has no loop, since in Python 3.12 a Ctrl-C between turns can escape a try.
            capture.begin()
            _note_cupy(capture, state)
            inputs = list(map(_static_input, arguments.arrays))
            result = self._call_on(inputs, arguments, capture.stream)
            _check_result(result, capture)
            capture.finish()
            return capture, inputs, result
        except BaseException as error:
            try:
                capture.abandon(error)
            finally:
                state.restore()
            raise

    def _is_own(self, key: plan_cache.PlanKey) -> bool:
        return key.build is self._name

    def stats(self) -> GraphedStats:
        sizes = [plan.nbytes for plan in plan_cache.cache.entries_where(self._is_own).values()]
        counts = (self._counts[name] for name in ("hits", "misses", "updates"))
        return GraphedStats(len(sizes), sum(sizes), *counts)

    def invalidate(self) -> None:
        """Forgets the graphs, so that the next call captures again."""
        with self._lock:
            plan_cache.cache.discard(self._is_own)
        plans.destroy_retired()


def graphed(function: Callable[..., Any]) -> Any:
    """Replays a function of device arrays as a graph, captured once per device and signature.

    Each call copies its arrays into the graph's own, launches it, copies back those that the
    function writes, and returns copies of the results: the caller owns them. A number with a new
    value has the function captured again, as does a change to the attributes or variables that it
    reads. It is simply called while a number changes at every call, or if it keeps changing what it
    reads itself.

    Parameters
    ----------
    function : callable
        It takes device arrays, numbers and hashable values, also in tuples, lists and dicts, and
        may return arrays in those too.

    Returns
    -------
    callable
        The wrapper, which also takes ``stream=`` and does not wait. Its ``stats()`` gives a
        `GraphedStats`, and its ``invalidate()`` forgets the graphs.

    Raises
    ------
    CaptureError
        At a call, if the function does what cannot be recorded, or works on another stream.
    TypeError
        At a call, if an argument is a host array or unhashable, or a new array is returned inside
        another kind of object.

    Examples
    --------
    >>> @ng.graphed
    ... def halved_backwards(x):
    ...     return ng.scale(x[::-1], 0.5)
    >>> ng.to_host(halved_backwards(ng.to_device([2.0, 4.0])))
    array([2., 1.])
    """
    state = _Graphed(function)

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return state(*args, **kwargs)

    # Not bound methods, for which cloudpickle would name the private class.
    vars(wrapper).update(stats=lambda: state.stats(), invalidate=lambda: state.invalidate())
    return wrapper
