"""What the runtime knows of ``@fuse``: while a function is traced, the trace takes its calls."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, Protocol

import numpy as np

from numbagpu.runtime.memory.operands import Operand


class Trace(Protocol):
    def run(
        self,
        planner: Any,
        parameters: Any,
        inputs: Sequence[Any],
        out: Any,
        stream: Any,
        scalars: Any = None,
        keep: Any = None,
        framework: Any = None,
    ) -> Any:
        """Stands in for ``call.run``."""

    def interrupt(self) -> None:
        """Work that it cannot record is about to be queued."""

    def derive(self, function: Callable[..., Any], *operands: Any) -> TracedNumber:
        """Applies a function to numbers, now and at each replay."""

    def fix(self, number: TracedNumber) -> Any:
        """The number's value. Another value will need another trace."""


tracing: ContextVar[Trace | None] = ContextVar("numbagpu.fuse", default=None)
trace_in_progress = tracing.get


def interrupt_trace() -> None:
    if (trace := trace_in_progress()) is not None:
        trace.interrupt()


class Deferred:
    """An array whose items may not have been computed yet."""

    def _escape(self) -> Any:
        """The real array, for a use that the trace cannot follow."""
        raise NotImplementedError

    def _view(self, rule: Callable[..., Any], *arguments: Any) -> Any:
        """See ``arrays.viewing.view_of``."""
        raise NotImplementedError


class TracedNumber:
    """A number among a fused function's arguments, or computed from those. It passes for its value.

    Arithmetic on it is recorded. Any other use fixes its value.
    """

    __slots__ = ("place", "trace", "value")

    def __init__(self, trace: Trace, place: int, value: Any) -> None:
        self.trace, self.place, self.value = trace, place, value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.value)

    def fixed(self) -> Any:
        return self.trace.fix(self)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.fixed(), name)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return operator.getitem, ((self.fixed(),), 0)

    def __bool__(self) -> bool:
        return bool(plain(self.trace.derive(bool, self)))

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.asarray(self.fixed(), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        if (
            method == "__call__"
            and ufunc.nout == 1
            and not options
            and all(map(_is_number, operands))
        ):
            return self.trace.derive(ufunc, *operands)
        return getattr(ufunc, method)(*map(plain, operands), **options)


def plain(x: Any) -> Any:
    """A traced number's value, or anything else as it is."""
    return x.fixed() if type(x) is TracedNumber else x


def _is_number(x: Any) -> bool:
    return isinstance(x, int | float | complex | np.number)


def _derived(function: Callable[..., Any], is_reflected: bool = False) -> Callable[..., Any]:
    def method(self: TracedNumber, *others: Any) -> Any:
        operands = (*others, self) if is_reflected else (self, *others)
        if len(others) > 1:  # A power with a modulus.
            return pow(*map(plain, operands))
        if all(map(_is_number, others)):
            return self.trace.derive(function, *operands)
        if isinstance(others[0], Deferred | Operand):
            return NotImplemented  # Our arrays take it as it is.
        return function(*map(plain, operands))

    return method


def _decided(function: Callable[..., Any]) -> Callable[..., Any]:
    """A comparison fixes only its answer."""
    derived = _derived(function)
    return lambda self, other: plain(derived(self, other))


def _fixing(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *others: function(self.fixed(), *map(plain, others))


_CONVERSIONS = int, float, complex, hash, repr, str, format, round
_BINARY = "add sub mul truediv floordiv mod pow and or xor lshift rshift"
for _name in _BINARY.split():
    setattr(TracedNumber, f"__{_name}__", _derived(getattr(operator, f"__{_name}__")))
    setattr(TracedNumber, f"__r{_name}__", _derived(getattr(operator, f"__{_name}__"), True))
for _name in "neg", "pos", "abs", "invert":
    setattr(TracedNumber, f"__{_name}__", _derived(getattr(operator, _name)))
for _name in "eq", "ne", "lt", "le", "gt", "ge":
    setattr(TracedNumber, f"__{_name}__", _decided(getattr(operator, _name)))
for _function in *_CONVERSIONS, divmod, operator.index, math.floor, math.ceil, math.trunc:
    setattr(TracedNumber, f"__{_function.__name__}__", _fixing(_function))
TracedNumber.__rdivmod__ = _fixing(lambda a, b: divmod(b, a))  # type: ignore[attr-defined]
