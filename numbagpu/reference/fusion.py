"""``fuse``, which calls its function, and ``vectorize``, which has Numba compile for the host."""

from __future__ import annotations

import functools
import inspect
import math
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from numbagpu.core.containers import leaves
from numbagpu.core.layout import DType, as_dtype
from numbagpu.core.promotion import check_out_dtype, is_inexact, is_weak, promoted
from numbagpu.core.scalar_functions import clipping_indices, marked_for_clipping, refusal_of
from numbagpu.reference import recording
from numbagpu.reference.arrays import run
from numbagpu.reference.checks import operand, writable
from numbagpu.reference.elementwise import copy
from numbagpu.reference.rebinding import names_in, python_function, rebound

__all__ = ["fuse", "vectorize"]

_HALVES = ("float16", "bfloat16")
# These give floats on the device, and integers in Numba's code for the host.
_ROUNDINGS: dict[Any, Any] = {math.ceil: np.ceil, math.floor: np.floor, math.trunc: np.trunc}


def _into(out: Any, result: Any) -> Any:
    if out is None:
        return result
    check_out_dtype(result.dtype, writable(out).dtype)
    return copy(result, out=out)


def fuse(function: Callable[..., Any]) -> Any:
    """Calls the function each time. As on the device, it may not branch on an `Array`.

    See Also
    --------
    numbagpu.fuse

    Examples
    --------
    >>> ng.reference.fuse(lambda x: (x * x).sum())(ng.reference.arange(3))
    array(5)
    """
    own = {"out", "stream"} - inspect.signature(function).parameters.keys()

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        out, stream = (
            kwargs.pop(name, None) if name in own else None for name in ("out", "stream")
        )
        with recording.setting("tape", recording.tape_for(stream)):
            with recording.setting("is_fusing", True):
                result = function(*args, **kwargs)
            if out is not None and not isinstance(result, np.ndarray | np.generic):
                raise TypeError("out is for a fused function that returns one array")
            return _into(out, result)

    return wrapper


def _jitted(function: Any) -> tuple[Any, tuple[Any, ...], list[str]]:
    """A dispatcher that has compiled nothing yet, a key for all that the function reads, and the
    reasons for which any function that it names is withheld from it.
    """
    import numba

    if reason := refusal_of(function.__code__):
        raise TypeError(reason)
    refusals: list[str] = []
    made: dict[Any, Any] = {}
    read: list[Any] = []
    names: set[str] = set()

    def jit(own: Any) -> Any:
        return numba.njit(error_model="numpy")(marked_for_clipping(own))

    def translate(x: Any, depth: int = 0) -> Any:
        if inner := python_function(x):
            read.append((inner.__code__, repr(inner.__defaults__)))
            if reason := refusal_of(inner.__code__):
                refusals.append(reason)
                return object()  # Numba cannot type it, so only a use of it is an error.
            names.update(names_in(inner.__code__))
            return rebound(inner, translate, made, jit)
        if isinstance(x, types.ModuleType):
            if depth > 3 or x.__name__.partition(".")[0] in ("cmath", "numba", "numpy"):
                return x
            module = types.ModuleType(x.__name__)
            for name in sorted(names & vars(x).keys()):
                setattr(module, name, translate(vars(x)[name], depth + 1))
            return module
        if isinstance(x, types.BuiltinFunctionType):
            x = _ROUNDINGS.get(x, x)
        for leaf in leaves(x):
            is_array = isinstance(leaf, np.ndarray)
            read.append((leaf.dtype, leaf.shape, leaf.tobytes()) if is_array else repr(leaf))
        return x

    return translate(function), tuple(read), refusals


def _compiled(jitted: Any, kinds: tuple[Any, ...], refusals: list[str]) -> tuple[Any, DType]:
    import numba
    from numba.core.compiler_lock import global_compiler_lock  # noqa: TID251 - jit is barred here.

    kinds = tuple(
        numba.from_dtype(k) if isinstance(k, np.dtype) else numba.typeof(k) for k in kinds
    )
    name = jitted.py_func.__name__
    try:
        with global_compiler_lock, clipping_indices(jitted.targetctx, numba.types):
            entry = jitted.compile(kinds)
    except Exception as error:
        reasons = "".join(f"{reason}. " for reason in dict.fromkeys(refusals))
        raise TypeError(
            f"Numba cannot compile {name}{kinds} for the host. {reasons}Numba says:\n{error}"
        ) from None
    returned = numba.types.unliteral(jitted.nopython_signatures[-1].return_type)
    if not isinstance(returned, numba.types.Number | numba.types.Boolean):
        raise TypeError(f"{name} must return one number on every path, but it returns {returned}")
    return entry, np.dtype(str(returned))


def _is_operand(x: Any) -> bool:
    return isinstance(x, np.ndarray | np.generic | list | int | float | complex)


def _argument_dtypes(kinds: list[Any]) -> list[DType]:
    """Halves become float32, and a Python float takes the precision of the floats beside it."""
    floats = [kind for kind in kinds if not is_weak(kind) and is_inexact(kind)]
    single = np.dtype("float32")
    precision = np.finfo(promoted([*floats, single]) if floats else float).dtype

    def dtype_for(kind: Any) -> DType:
        if is_weak(kind):
            return np.dtype("int64") if kind is int else promoted([precision, kind])
        return single if kind.name in _HALVES else promoted([kind])

    return list(map(dtype_for, kinds))


def _applied(entry: Any, result: DType, columns: list[Any], shape: Any) -> Any:
    """As on the device, an operation that has no value gives NaN, or zero."""
    failure = {"c": complex(math.nan, math.nan), "f": math.nan}.get(result.kind, 0)

    def item(*values: Any) -> Any:
        try:
            return entry(*values)
        except Exception:
            return failure

    return np.fromiter(map(item, *columns), result, math.prod(shape)).reshape(shape)


def vectorize(function: Callable[..., Any]) -> Any:
    """Applies a function of numbers to each item. Numba types and compiles it, for the host.

    See Also
    --------
    numbagpu.vectorize

    Examples
    --------
    >>> ng.reference.vectorize(lambda x, t: x if x > t else t)(np.float32([1, 3]), 2.0)
    array([2., 3.], dtype=float32)
    """
    inner = python_function(function)
    if inner is None or inner.__code__.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS):
        raise TypeError(
            f"vectorize takes a Python function with no *args or **kwargs, not {function!r}; "
            "write one that names its parameters, such as lambda x: math.sin(x)"
        )
    signature = inspect.signature(inner)
    versions: dict[Any, tuple[Any, DType]] = {}

    def compute(
        jitted: Any, key: Any, refusals: Any, given: list[Any], dtype: Any, out: Any
    ) -> Any:
        arrays = {k: operand(x) for k, x in enumerate(given) if _is_operand(x)}
        kinds = [type(given[k]) if is_weak(type(given[k])) else x.dtype for k, x in arrays.items()]
        dtypes = dict(zip(arrays, _argument_dtypes(kinds), strict=True))
        typed = tuple(dtypes.get(k, x) for k, x in enumerate(given))
        if (key := (key, repr(typed))) not in versions:
            versions[key] = _compiled(jitted, typed, refusals)
        shape = np.broadcast_shapes(*(x.shape for x in arrays.values()))
        columns = [[x] * math.prod(shape) for x in given]
        for k, x in arrays.items():
            columns[k] = np.broadcast_to(x.astype(dtypes[k]), shape).ravel().tolist()
        result = _applied(*versions[key], columns, shape)
        if dtype is None:
            is_rounded = result.dtype.kind == "f" and promoted(kinds).name in _HALVES
            dtype = promoted(kinds) if is_rounded else result.dtype
        elif result.dtype.kind == "c" and as_dtype(dtype).kind not in "bc":
            raise TypeError(
                f"the function returns {result.dtype}, and dtype={dtype} would discard the "
                "imaginary part; return the real part or the absolute value instead"
            )
        return _into(out, result.astype(as_dtype(dtype)))

    @functools.wraps(inner)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        dtype, out, stream = (
            None if name in signature.parameters else kwargs.pop(name, None)
            for name in ("dtype", "out", "stream")
        )
        (bound := signature.bind(*args, **kwargs)).apply_defaults()
        work = functools.partial(compute, *_jitted(inner))
        return run("vectorize", work, ([*bound.arguments.values()], dtype, out), {}, stream=stream)

    vars(wrapper)["py_func"] = inner  # By which a kernel or another such function calls it.
    return wrapper
