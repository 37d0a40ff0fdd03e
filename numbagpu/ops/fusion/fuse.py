"""``@fuse``."""

from __future__ import annotations

import enum
import functools
import inspect
import itertools
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

import numpy as np

from numbagpu.arrays import Array
from numbagpu.arrays.captured_state import State
from numbagpu.arrays.namespace import ng
from numbagpu.arrays.viewing import dtype_of, form_of
from numbagpu.core.promotion import check_out_dtype
from numbagpu.ops.fusion.tapes import Tape
from numbagpu.ops.fusion.traces import Trace
from numbagpu.runtime.dispatch import stream_choice
from numbagpu.runtime.dispatch.foreign import host_error, is_on_device
from numbagpu.runtime.dispatch.frameworks import framework_of
from numbagpu.runtime.dispatch.tracing import TracedNumber, trace_in_progress, tracing

__all__ = ["fuse"]

Result = TypeVar("Result")

_MOST_SIGNATURES, _MOST_TAPES = 256, 8  # The tapes are for one signature.
_NUMBERS = (int, float, complex, np.number)
_CONSTANTS = (*_NUMBERS, np.bool_, np.dtype, str, bytes, type(None), enum.Enum, type)


def _mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """With the function applied to all that is within tuples, lists and dicts."""
    if type(value) in (tuple, list):
        return type(value)([_mapped(function, item) for item in value])
    if issubclass(type(value), tuple) and hasattr(value, "_make"):
        return value._make([_mapped(function, item) for item in value])
    if type(value) is dict:
        return {name: _mapped(function, item) for name, item in value.items()}
    return function(value)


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
        if kind in (tuple, list) or (isinstance(x, tuple) and hasattr(x, "_make")):
            return (kind, *map(self._describe, x))
        if kind is dict:
            return (kind, *((name, self._describe(item)) for name, item in x.items()))
        if _is_array(x):
            self.arrays.append(x)
            view = form_of(x)
            return kind, view.dtype, len(view.shape)
        if hasattr(x, "__array__") and not isinstance(x, _CONSTANTS):
            raise host_error(x)
        self.objects.append(x)
        self.is_hashable &= isinstance(x, Hashable)
        return (kind, x) if isinstance(x, Hashable) else kind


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
        if _is_observed(arguments.arrays):
            return self._call_plainly(args, kwargs)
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
        if _is_observed(list(before.arrays.values())):
            return self._call_plainly(args, kwargs)
        trace = Trace(
            arrays, arguments.numbers, before, framework_of(arrays[0]) if arrays else None
        )
        tape, token = trace.tape, tracing.set(trace)
        try:
            returned = _Returned(trace, self._call_plainly(*_traced(trace, (args, kwargs))))
            trace.finish()
        except BaseException:
            trace.abandon()
            raise
        finally:
            tracing.reset(token)
        result, after = returned.result(), State(roots)
        # Another library's work on its own captured arrays would be missing from the tape.
        is_seen = after.is_complete and all(type(x) is Array for x in after.arrays.values())
        if trace.is_replayable and arguments.is_hashable and is_seen and before.is_kept_by(after):
            tape.shapes = [tuple(x.shape) for x in arrays] if trace.reads_shapes else None
            tape.is_unchanged, tape.result = after.is_unchanged, returned.rebuilder()
            tape.release_all_but(set(returned.places))
            self._keep(arguments.signature, tape)
        return result

    def _keep(self, signature: object, tape: Tape) -> None:
        if len(self._tapes) >= _MOST_SIGNATURES:
            self._tapes.clear()
        # An outdated tape would hold the arrays that the function used to capture.
        current = [x for x in self._tapes.get(signature, ()) if x.is_unchanged()]
        self._tapes[signature] = [tape, *current][:_MOST_TAPES]


def _is_observed(arrays: list[Any]) -> bool:
    """Whether PyTorch must see each operation, as it must for a gradient."""
    for x in arrays:
        if type(x) is not Array and (framework := framework_of(x)):
            return framework.recorder(arrays) is not None
    return False


def _traced(trace: Trace, arguments: Any) -> Any:
    arrays, numbers = itertools.count(), itertools.count()

    def traced(x: Any) -> Any:
        if _is_number(x):
            return TracedNumber(trace, next(numbers), x)
        return trace.argument(x, next(arrays)) if _is_array(x) else x

    return _mapped(traced, arguments)


class _Place:
    def __init__(self, is_array: bool, place: int) -> None:
        self.is_array, self.place = is_array, place


class _Returned:
    """What the function returned, with a ``_Place`` on the tape for each array and number."""

    def __init__(self, trace: Trace, value: Any) -> None:
        found: list[Any] = []
        _mapped(found.append, value)
        leaves = trace.results(list(filter(_is_array, found)))
        self.places = [x.detail for x in leaves]
        self._arrays, self._numbers = {x.detail: x.array for x in leaves}, trace.tape.numbers
        places: Iterator[int] = iter(self.places)

        def marked(x: Any) -> Any:
            if type(x) is TracedNumber:
                return _Place(False, x.place)
            if _is_array(x):
                return _Place(True, next(places))
            trace.is_replayable &= isinstance(x, _CONSTANTS)
            return x

        self._template = _mapped(marked, value)

    def result(self) -> Any:
        return self.rebuilder()(self._arrays, self._numbers)

    def rebuilder(self) -> Callable[[Any, Any], Any]:
        template = self._template
        if type(template) is _Place and template.is_array:
            return lambda arrays, _: arrays[template.place]
        return lambda arrays, numbers: _mapped(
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


fuse.__module__ = "numbagpu"  # Which is what a pickle names.
