"""``@fuse``."""

from __future__ import annotations

import enum
import functools
import inspect
import itertools
import weakref
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

import numpy as np

from numbagpu.arrays import Array
from numbagpu.arrays.captured_state import State
from numbagpu.arrays.namespace import ng
from numbagpu.arrays.viewing import dtype_of, form_of
from numbagpu.core.containers import is_named_tuple, leaves, mapped
from numbagpu.core.promotion import check_out_dtype
from numbagpu.ops.fusion.tapes import Tape
from numbagpu.ops.fusion.traces import Trace
from numbagpu.runtime.dispatch import stream_choice
from numbagpu.runtime.dispatch.foreign import host_error, is_on_device
from numbagpu.runtime.dispatch.frameworks import framework_of, refuse_gradient
from numbagpu.runtime.dispatch.tracing import TracedNumber, trace_in_progress, tracing

__all__ = ["fuse"]

Result = TypeVar("Result")

_MOST_SIGNATURES, _MOST_TAPES = 256, 8  # The tapes are for one signature.
_NUMBERS = (int, float, complex, np.number)
_CONSTANTS = (*_NUMBERS, np.bool_, np.dtype, str, bytes, type(None), enum.Enum, type)


def _is_number(x: Any) -> bool:
    return isinstance(x, _NUMBERS) and not isinstance(x, bool | enum.Enum)


def _is_array(x: Any) -> bool:
    return not isinstance(x, _CONSTANTS) and is_on_device(x)


class _Arguments:
    """``objects`` are neither arrays nor numbers, and may have state of their own."""

    __slots__ = ("arrays", "is_hashable", "numbers", "objects", "signature")

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.arrays: list[Any] = []
        self.numbers: list[Any] = []
        self.objects: list[Any] = []
        self.is_hashable = True
        self.signature = (*map(self._describe, args), self._describe(kwargs) if kwargs else None)

    def _describe(self, x: Any) -> object:
        kind = type(x)
        if kind is Array:
            self.arrays.append(x)
            view = x._layout.view
            return view.dtype, len(view.shape)
        if kind is float or _is_number(x):
            self.numbers.append(x)
            return kind
        if kind in (tuple, list) or is_named_tuple(x):
            return (kind, *map(self._describe, x))
        if kind is dict:
            return (kind, *((name, self._describe(item)) for name, item in x.items()))
        if _is_array(x):
            self.arrays.append(x)
            refuse_gradient(x, "a fused function")
            view = form_of(x)
            return kind, view.dtype, len(view.shape)
        if hasattr(x, "__array__") and not isinstance(x, _CONSTANTS):
            raise host_error(x)
        self.objects.append(x)
        self.is_hashable &= isinstance(x, Hashable)
        if not isinstance(x, Hashable):
            return kind
        return kind, weakref.ref(x) if _is_mortal(x) else x


class _Fused:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._tapes: dict[object, list[Tape]] = {}
        self._own = {"out", "stream"} - inspect.signature(function).parameters.keys()

    def __reduce__(self) -> tuple[Any, ...]:
        """For cloudpickle, which sends the wrapper by value."""
        return fuse, (self._function,)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs and "stream" in self._own and (stream := kwargs.pop("stream", None)) is not None:
            with stream_choice.stream(stream):
                return self(*args, **kwargs)
        if trace_in_progress() is not None:
            return self._call_plainly(args, kwargs)
        arguments = _Arguments(args, kwargs)
        for tape in self._tapes.get(arguments.signature, ()):
            if (numbers := tape.numbers_for(arguments.arrays, arguments.numbers)) is not None:
                return tape.replay(arguments.arrays, numbers)
        return self._trace(arguments, args, kwargs)

    def _call_plainly(self, args: Any, kwargs: dict[str, Any]) -> Any:
        out = kwargs.pop("out", None) if "out" in self._own else None
        result = self._function(*args, **kwargs)
        if out is None:
            return result
        if not _is_array(result):
            raise TypeError("out is for a fused function that returns one array")
        check_out_dtype(dtype_of(result), dtype_of(out))
        return ng.copy(result, out=out)

    def _trace(self, arguments: _Arguments, args: Any, kwargs: dict[str, Any]) -> Any:
        roots, arrays = [self._function, *arguments.objects], arguments.arrays
        before = State(roots)
        for x in before.arrays.values():
            refuse_gradient(x, "a fused function")
        trace = Trace(
            arrays, arguments.numbers, before, framework_of(arrays[0]) if arrays else None
        )
        tape, token = trace.tape, tracing.set(trace)
        try:
            returned, changed = self._call_traced(trace, args, kwargs)
            trace.finish()
        except Exception:
            trace.abandon()
            raise
        finally:
            tracing.reset(token)
        result, *contents = returned.result()
        for container, new in zip(changed, contents, strict=True):
            container.clear()
            container.update(new) if type(container) is dict else container.extend(new)
        after = State(roots)
        for make_plain in after.stored_numbers:
            make_plain()
        trace.is_replayable &= not (changed or after.stored_numbers)
        # Another library's work on its own captured arrays would be missing from the tape.
        is_seen = after.is_complete and all(type(x) is Array for x in after.arrays.values())
        if trace.is_replayable and arguments.is_hashable and is_seen and before.is_kept_by(after):
            tape.shapes = [tuple(x.shape) for x in arrays] if trace.reads_shapes else None
            tape.is_unchanged, tape.result = after.watcher(), returned.rebuilder(0)
            tape.release_all_but(set(returned.places))
            self._keep(arguments, tape)
        return result

    def _call_traced(self, trace: Trace, args: Any, kwargs: Any) -> tuple[_Returned, list[Any]]:
        """Its result and what it left in each list or dict that it changed, and those."""
        traced = _traced(trace, (args, kwargs))
        pairs = zip(
            *(_containers([*a, *k.values()]) for a, k in ((args, kwargs), traced)), strict=True
        )
        watched = [(given, copy, _identities(copy)) for given, copy in pairs]
        result = self._call_plainly(*traced)
        changed = [(given, copy) for given, copy, old in watched if _identities(copy)[0] != old[0]]
        return _Returned(trace, [result, *(x[1] for x in changed)]), [x[0] for x in changed]

    def _keep(self, arguments: _Arguments, tape: Tape) -> None:
        tapes, signature = self._tapes, arguments.signature
        if len(tapes) >= _MOST_SIGNATURES:
            tapes.clear()
        # The tape of a dead ``self``, or an outdated one, would hold the arrays that it captured.
        mortals = filter(_is_mortal, arguments.objects)
        tape.watchers = [weakref.ref(x, lambda _: tapes.pop(signature, None)) for x in mortals]
        current = [x for x in tapes.get(signature, ()) if x.is_unchanged()]
        tapes[signature] = [tape, *current][:_MOST_TAPES]


def _is_mortal(x: Any) -> bool:
    """Whether no later argument can equal it once it is gone."""
    kind: Any = type(x)
    return kind.__hash__ is object.__hash__ and bool(kind.__weakrefoffset__)


def _containers(values: Any) -> Iterator[Any]:
    """The lists and dicts among them, at any depth."""
    for x in values:
        if type(x) in (list, dict):
            yield x
        if type(x) in (list, dict, tuple) or is_named_tuple(x):
            yield from _containers(x.values() if type(x) is dict else x)


def _identities(container: Any) -> tuple[list[int], list[Any]]:
    """Those of its keys and items, and the objects, which keep them from reuse."""
    items = [*container, *container.values()] if type(container) is dict else [*container]
    return list(map(id, items)), items


def _traced(trace: Trace, arguments: Any) -> Any:
    arrays, numbers = itertools.count(), itertools.count()

    def traced(x: Any) -> Any:
        if _is_number(x):
            return TracedNumber(trace, next(numbers), x)
        return trace.argument(x, next(arrays)) if _is_array(x) else x

    return mapped(traced, arguments)


class _Place:
    def __init__(self, is_array: bool, place: int) -> None:
        self.is_array, self.place = is_array, place


class _Returned:
    """What the function returned, with a ``_Place`` on the tape for each array and number."""

    def __init__(self, trace: Trace, value: Any) -> None:
        results = trace.results(list(filter(_is_array, leaves(value))))
        self.places = [x.detail for x in results]
        self._arrays, self._numbers = {x.detail: x.array for x in results}, trace.tape.numbers
        places: Iterator[int] = iter(self.places)

        def marked(x: Any) -> Any:
            if type(x) is TracedNumber:
                return _Place(False, x.place)
            if _is_array(x):
                return _Place(True, next(places))
            trace.is_replayable &= isinstance(x, _CONSTANTS)
            return x

        self._template = mapped(marked, value)

    def result(self) -> list[Any]:
        return [self.rebuilder(k)(self._arrays, self._numbers) for k in range(len(self._template))]

    def rebuilder(self, part: int) -> Callable[[Any, Any], Any]:
        template = self._template[part]
        if type(template) is _Place and template.is_array:
            return lambda arrays, _: arrays[template.place]
        return lambda arrays, numbers: mapped(
            lambda x: (arrays if x.is_array else numbers)[x.place] if type(x) is _Place else x,
            template,
        )


def fuse(function: Callable[..., Result]) -> Callable[..., Result]:
    """Runs a function of arrays in as few kernels as it can.

    Elementwise work, broadcasts and views that feed or follow a reduction make one kernel, and
    nothing between them is stored. Other calls of numbagpu run between those kernels. The function
    is traced once for each signature of dtypes and ranks. It is traced again for new shapes if it
    reads one, for a new number if it branches on that, and when anything else that it reads has
    changed. A new number compiles nothing.

    Parameters
    ----------
    function : callable
        It takes CUDA arrays of any library, numbers and other values, also in tuples, lists and
        dicts, and may return arrays in those too. It may write to its arguments.

    Returns
    -------
    callable
        The wrapper, which also takes ``out=`` and ``stream=``. It gives what the function would,
        within rounding, as arrays of the first array's library.

    Raises
    ------
    TypeError
        At a call, if the function branches on an array's value, or an argument is a host array.
    ValueError
        At a call, if a tensor requires a gradient.

    Examples
    --------
    >>> @ng.fuse
    ... def power(a, b, gain):
    ...     return ng.sum(abs(a * b) ** 2, axis=-1) * gain
    >>> print(power(ng.asarray([[1.0, 2.0], [3.0, 4.0]]), ng.asarray([1.0, -1.0]), 0.5))
    [ 2.5 12.5]
    """
    state = _Fused(function)

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return state(*args, **kwargs)

    return wrapper
