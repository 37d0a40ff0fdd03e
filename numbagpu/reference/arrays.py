"""``Array``, and the one path by which work on it is either run or recorded."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from numbagpu.core.containers import mapped
from numbagpu.reference import recording
from numbagpu.reference.numerics import power
from numbagpu.reference.recording import refuse, state, tape_for

__all__ = ["Array"]

Function = TypeVar("Function", bound=Callable[..., Any])

# Names of functions and methods: those that read no item, and those for which the device waits.
_QUESTIONS = """can_cast empty empty_like iscomplexobj isrealobj may_share_memory ndim result_type
    shape shares_memory size""".split()  # noqa: SIM905
_WAITING = """argwhere compress extract flatnonzero nonzero save savetxt savez savez_compressed take
    take_along_axis unique unique_all unique_counts unique_inverse unique_values""".split()  # noqa: SIM905
# These need no values either, but a graph records them, since they may write a new array.
_VIEWS = """broadcast_arrays broadcast_to expand_dims flip full_like matrix_transpose moveaxis
    ones_like permute_dims ravel reshape squeeze transpose unstack zeros_like""".split()  # noqa: SIM905
_READERS = """__bool__ __complex__ __contains__ __float__ __index__ __int__ __reduce_ex__ __dlpack__
    dump dumps item resize tobytes tofile tolist""".split()  # noqa: SIM905
_METHODS = """__copy__ __deepcopy__ all any argmax argmin argpartition argsort astype byteswap
    choose clip compress conj conjugate copy cumprod cumsum dot fill flatten max mean min nonzero
    partition prod put ravel repeat reshape round searchsorted sort std sum take trace
    var""".split()  # noqa: SIM905


def _waits(name: str, args: Any, kwargs: dict[str, Any]) -> bool:
    if name == "repeat":
        counts = args[1] if len(args) > 1 else kwargs.get("repeats", 1)
        return isinstance(counts, np.ndarray) or np.size(counts) > 1
    return name in _WAITING or bool(kwargs.get("check")) or (name == "where" and len(args) == 1)


def run(
    name: str,
    function: Callable[..., Any],
    args: Any,
    kwargs: dict[str, Any],
    *,
    makes: bool = False,
    stream: Any = None,
) -> Any:
    """Calls a function on plain views of its arguments, or records the call during a capture.

    Results are plain if all operands are, unless the function ``makes`` arrays for the device.
    """
    given: dict[int, tuple[Any, Any]] = {}

    def plain(x: Any) -> Any:
        if not isinstance(x, np.ndarray):
            return x
        view = np.asarray(x) if isinstance(x, Array) else x
        given[id(view)] = (view, x)
        return view

    def work() -> Any:
        with recording.setting("is_inside", True), np.errstate(all="ignore"):
            return function(*args, **kwargs)

    args, kwargs = mapped(plain, (tuple(args), kwargs))
    if state.is_inside:
        return function(*args, **kwargs)
    arrays, tape = [view for view, _ in given.values()], tape_for(stream)
    if name in _QUESTIONS:
        result = work()
    elif tape:
        if _waits(name, args, kwargs):
            refuse(f"this call of {name}, which waits for values on a device", stream)
        result = recording.record(tape, name, work, arrays)
    else:
        for x in () if name in _VIEWS else arrays:
            recording.check_written(x)
        result = work()
        if name in ("ravel", "reshape"):  # Which may have had to copy.
            for x in arrays:
                if not np.may_share_memory(result, x):
                    recording.check_written(x)
    is_ours = makes or tape or not given or any(x is not view for view, x in given.values())

    def wrapped(x: Any) -> Any:
        if id(x) in given:
            return given[id(x)][1]
        if state.is_fusing and isinstance(x, np.generic):
            x = np.asarray(x)
        return x.view(Array) if is_ours and type(x) is np.ndarray else x

    return mapped(wrapped, result)


def queued(function: Function) -> Function:
    """Marks a function whose twin queues work on a stream."""
    makes = "device" in (function.__kwdefaults__ or ())

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        stream = kwargs.get("stream")
        return run(function.__name__, function, args, kwargs, makes=makes, stream=stream)

    return cast(Function, wrapper)


def _is_basic(key: Any) -> bool:
    kinds = int | np.integer | slice | None | type(...)
    return all(isinstance(k, kinds) and type(k) is not bool for k in _items(key))


def _items(key: Any) -> tuple[Any, ...]:
    """A slice's bounds are read now, so that a capture refuses those that are arrays."""
    items = key if isinstance(key, tuple) else (key,)
    for bounds in (k for k in items if isinstance(k, slice)):
        bounds.indices(0)
    return items


def _part(name: str) -> Any:
    def assign(self: Array, value: Any) -> None:
        run(name, setattr, (self, name, value), {})

    return property(getattr(np.ndarray, name).__get__, assign, doc=f"The {name} part, as a view.")


class Array(np.ndarray[Any, Any]):
    """A NumPy array whose operators, methods and assignments a `Graph` can record.

    Outside a capture it acts and prints as any NumPy array, but gives no warning of overflow.

    See Also
    --------
    numbagpu.Array

    Examples
    --------
    >>> x = ng.reference.zeros(2)
    >>> isinstance(x, ng.reference.Array), isinstance(x, np.ndarray), 1 / x
    (True, True, array([inf, inf]))
    """

    stream = recording.Stream()
    real, imag = _part("real"), _part("imag")

    def __array_finalize__(self, source: Any, /) -> None:
        if state.tape and self.flags.owndata:  # Every recorded result is a view.
            refuse("a copy that NumPy makes by itself, unlike x.copy() or x.astype()")

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method != "__call__":
            return run(ufunc.__name__, getattr(ufunc, method), inputs, kwargs)
        result = run(ufunc.__name__, power if ufunc is np.power else ufunc, inputs, kwargs)
        is_item = isinstance(result, np.generic) and not self.ndim
        return np.asarray(result).view(Array) if is_item else result

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if not all(issubclass(kind, np.ndarray) for kind in types):
            return NotImplemented

        def undispatched(*args: Any, **kwargs: Any) -> Any:
            return np.asarray(self).__array_function__(function, types, args, kwargs)

        return run(function.__name__, undispatched, args, kwargs)

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return importlib.import_module("numbagpu.reference")

    def __getitem__(self, key: Any) -> Any:
        if not (state.tape or state.is_fusing or recording.unwritten):
            return super().__getitem__(key)
        if not _is_basic(key):
            refuse("an index that is an array, for which the device waits")
            return run("an index", np.ndarray.__getitem__, (self, key), {})
        item = super().__getitem__(key)
        if isinstance(item, np.ndarray):
            return item
        if state.tape or state.is_fusing:  # A scalar would keep the value that it has now.
            return super().__getitem__((*_items(key), ...))
        recording.check_written(self)
        return item

    def __setitem__(self, key: Any, value: Any) -> None:
        if not (state.tape or recording.unwritten):
            return super().__setitem__(key, value)
        is_mask = isinstance(key, np.ndarray) and key.dtype == bool
        if not (np.ndim(value) <= self.ndim - key.ndim if is_mask else _is_basic(key)):
            refuse("an assignment by an array of indices, or of one value for each selected item")
        run("an assignment", np.ndarray.__setitem__, (self, key, value), {})

    def _shown(self, show: Callable[[Any], str]) -> str:
        if tape_for() or id(recording.owner(self)) in recording.unwritten:
            return f"Array(shape={self.shape}, dtype={self.dtype})"
        return show(np.asarray(self))

    def __repr__(self) -> str:
        return self._shown(repr)

    def __str__(self) -> str:
        return self._shown(str)

    def __format__(self, specification: str) -> str:
        return self._shown(lambda x: format(x, specification))

    @property
    def flat(self) -> Any:  # type: ignore[override]
        """NumPy's flat iterator, which a graph cannot record."""
        refuse("the use of flat")
        return np.asarray(self).flat

    @flat.setter
    def flat(self, value: Any) -> None:
        run("flat", setattr, (self, "flat", value), {})

    def copy_to_host(self, ary: Any = None, stream: Any = 0) -> Any:
        """Numba's name for `to_host`."""
        return self.__array_namespace__().to_host(self, out=ary, stream=stream)

    def copy_to_device(self, ary: Any, stream: Any = 0) -> None:
        """Numba's name for `to_device` with this array as ``out``."""
        self.__array_namespace__().to_device(ary, out=self, stream=stream)

    def to_device(self, device: Any, /, stream: Any = None) -> Any:
        """The array itself, since every device is the host."""
        return self

    def record_stream(self, stream: Any) -> None:
        """Does nothing, since no work is ever pending."""


def _method(name: str) -> Callable[..., Any]:
    inherited = getattr(np.ndarray, name)

    def method(self: Array, *args: Any, stream: Any = None, **kwargs: Any) -> Any:
        if name in ("sort", "argsort") and len(args) < 2 and "kind" not in kwargs:
            kwargs.setdefault("stable", True)
        return run(name, inherited, (self, *args), kwargs, stream=stream)

    return functools.wraps(inherited)(method)


def _reader(name: str) -> Callable[..., Any]:
    inherited = getattr(np.ndarray, name)

    def method(self: Array, *args: Any, **kwargs: Any) -> Any:
        refuse(f"{name}, which brings an array's values to the host")
        recording.check_written(self)
        if name == "__bool__" and state.is_fusing and not state.is_inside:
            raise TypeError(
                "a fused function cannot branch on an array's value; use where, or decide outside"
            )
        return inherited(self, *args, **kwargs)

    return functools.wraps(inherited)(method)


for _names, _make in ((_METHODS, _method), (_READERS, _reader)):
    for _name in _names:
        setattr(Array, _name, _made := _make(_name))
        if _made.__doc__:  # NumPy's own text has examples that are not ours to keep running.
            _made.__doc__ = f"As `numpy.ndarray.{_name}`."
