"""``@vectorize``."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from numbagpu.core.layout import DType, as_dtype, dtype_name
from numbagpu.core.promotion import Kind, is_inexact, is_weak, promoted
from numbagpu.jit import compiler
from numbagpu.jit.cache import disk_cache, jobs, notices
from numbagpu.jit.snapshots import MARK, Snapshot, Source, python_function
from numbagpu.jit.symbolic import HALVES, Value
from numbagpu.ops.engine.complex_math import divide
from numbagpu.ops.engine.expressions import INT64, Node, cast, node
from numbagpu.ops.functions import Operand, Scalars, call, is_number, kind_of
from numbagpu.runtime.dispatch.tracing import plain, trace_in_progress

__all__ = ["vectorize"]

_SINGLE = np.dtype("float32")
_KEYWORDS = ("dtype", "out", "stream")


class _Overload(NamedTuple):
    """The function for some dtypes: a node's detail, and the job that finds its result's dtype."""

    snapshot: Snapshot
    dtypes: tuple[str | None, ...]
    sources: str  # A kernel's key covers only the engine's own.

    @property
    def is_kept_on_disk(self) -> bool:
        return self.snapshot.is_faithful

    @property
    def title(self) -> str:
        return f"the function {self.snapshot.program.entry.__name__}"

    def key(self) -> str:
        return repr((self, compiler.toolchain()))

    def build(self) -> bytes:
        return self.snapshot.program.result_dtype(self.dtypes, divide).encode()

    def emit(self, *values: Value) -> Value:
        return self.snapshot.program.call(self.dtypes, divide, values)


@functools.lru_cache(maxsize=4096)
def _result_dtype(overload: _Overload) -> DType:
    if overload.is_kept_on_disk:
        return np.dtype(jobs.fetch(overload).decode())
    with notices.compiling(overload.title, is_kept=False):
        return np.dtype(overload.build().decode())


class _Version(NamedTuple):
    """A ``UserFunction``. The parameters at the places ``omitted`` have no operand."""

    snapshot: Snapshot
    omitted: tuple[int, ...]
    dtype: str | None

    def typed(self, operands: Sequence[Operand], scalars: Scalars) -> Node:
        kinds = list(map(kind_of, operands))
        dtypes = _argument_dtypes(kinds)
        names: list[str | None] = [dtype.name for dtype in dtypes]
        for place in self.omitted:
            names.insert(place, None)
        overload = _Overload(self.snapshot, tuple(names), disk_cache.fingerprint(__name__))
        result = _result_dtype(overload)
        value = node("call", result, *map(scalars.node, operands, dtypes), detail=overload)
        if self.dtype is None:
            is_rounded = result.kind == "f" and promoted(kinds).name in HALVES
            return cast(value, promoted(kinds)) if is_rounded else value
        if result.kind == "c" and (target := as_dtype(self.dtype)).kind not in "bc":
            raise TypeError(
                f"the function returns {result}, and dtype={target} would discard the imaginary "
                "part; return the real part or the absolute value instead"
            )
        return cast(value, as_dtype(self.dtype))


def _argument_dtypes(kinds: Sequence[Kind]) -> list[DType]:
    strong = [promoted([kind]) for kind in kinds if not is_weak(kind)]
    floats = [dtype for dtype in strong if is_inexact(dtype)]
    precision = np.finfo(promoted([*floats, _SINGLE]) if floats else float).dtype

    def dtype_for(kind: Kind) -> DType:
        if is_weak(kind):
            return INT64 if kind is int else promoted([precision, kind])
        return _SINGLE if (dtype := promoted([kind])).name in HALVES else dtype

    return list(map(dtype_for, kinds))


class _Vectorized(Source):
    def __reduce__(self) -> tuple[Any, ...]:
        """For cloudpickle, which sends the wrapper by value."""
        return vectorize, (self.function,)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        snapshot = self.snapshot()
        if trace := trace_in_progress():  # However the fused function has come by this one.
            plain(trace.derive(self.version))
        parameters = snapshot.signature.parameters
        dtype = out = stream = None
        if kwargs:
            dtype, out, stream = (
                None if name in parameters else kwargs.pop(name, None) for name in _KEYWORDS
            )
        omitted: tuple[int, ...] = ()
        is_whole = len(args) == len(parameters) == snapshot.positional
        if kwargs or not is_whole or any(x is None for x in args):
            args, omitted = self._bound(snapshot.signature, args, kwargs)
        version = _Version(snapshot, omitted, None if dtype is None else dtype_name(dtype))
        return call(version, args, out, stream)

    def _bound(
        self, signature: inspect.Signature, args: Any, kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], tuple[int, ...]]:
        """A default that is a number is an operand like any other. The rest are compiled in."""
        try:
            given = signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{self.function.__name__}{signature}: {error}") from None
        operands, omitted = [], []
        for place, (name, parameter) in enumerate(signature.parameters.items()):
            value = given.get(name, parameter.default)
            if value is parameter.default is None or not (name in given or is_number(value)):
                omitted.append(place)
            else:
                operands.append(value)
        return tuple(operands), tuple(omitted)


def vectorize(function: Callable[..., Any]) -> Any:
    """Applies a function of numbers to each item of arrays, in one kernel.

    Numba compiles the function for each signature of dtypes, and the kernel is kept on disk. What
    the function captures is compiled in, and a change to any of it compiles the function again, so
    a value that changes often should be an argument. Inside `fuse` it shares a kernel with its
    neighbours.

    Parameters
    ----------
    function : callable
        It takes numbers and returns one. It may branch and loop, read small host arrays, and call
        `math`, `cmath` and other plain, jitted or vectorized functions. Division by zero gives
        NumPy's value, and an index past either end of an array takes the item at that end.

    Returns
    -------
    callable
        The wrapper. It takes CUDA arrays of any library, which broadcast, and numbers, and also
        ``out=``, ``stream=`` and ``dtype=``. A Python float or complex argument takes the precision
        of the float arrays beside it, and an int is an int64. The result has the type that Numba
        infers, unless `dtype` casts it: there ``0.5 * x`` is a float64 even for a float32 ``x``.
        Halves are computed in float32, and a float result is rounded back.

    Raises
    ------
    TypeError
        If `function` is not a Python function with a fixed number of parameters. At a call, if
        Numba cannot compile it, it uses ``raise`` or ``assert``, it does not return one number, or
        an argument is a host array.

    Examples
    --------
    >>> @ng.vectorize
    ... def soft(x, t=1.0):
    ...     return x - t if x > t else x + t if x < -t else t - t
    >>> ng.to_host(soft(ng.asarray([-3.0, 0.5, 2.0])))
    array([-2.,  0.,  1.])
    """
    inner = python_function(function)
    if inner is None or inner.__code__.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS):
        raise TypeError(
            f"vectorize takes a Python function with no *args or **kwargs, not {function!r}; "
            "write one that names its parameters, such as lambda x: math.sin(x)"
        )
    state = _Vectorized(function)

    @functools.wraps(function, updated=())
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return state(*args, **kwargs)

    setattr(wrapper, MARK, state)
    return wrapper
