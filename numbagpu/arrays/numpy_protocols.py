"""What NumPy's ufuncs and functions do with our arrays. They stay on the device, or raise."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from numbagpu.arrays import composites
from numbagpu.arrays.namespace import ng
from numbagpu.arrays.viewing import dtype_of, rank_of
from numbagpu.core.promotion import is_inexact, loop_dtypes
from numbagpu.runtime.dispatch.foreign import host_error, is_on_device
from numbagpu.runtime.dispatch.tracing import Deferred, TracedNumber
from numbagpu.runtime.memory.operands import Operand

Function = Callable[..., Any]

_KNOWN_TYPES = (Operand, Deferred, TracedNumber, np.ndarray)
_FOLDS = {
    "reduce": {
        "add": "sum",
        "multiply": "prod",
        "maximum": "max",
        "minimum": "min",
        "logical_and": "all",
        "logical_or": "any",
    },
    "accumulate": {"add": "cumulative_sum", "multiply": "cumulative_prod"},
}
_UFUNC_DEFAULTS = {
    "casting": "same_kind",
    "dtype": None,
    "order": "K",
    "subok": True,
    "where": True,
}


def _missing(what: str) -> TypeError:
    return TypeError(
        f"numbagpu has no {what}, and does not copy to the host implicitly; use numbagpu's own "
        "functions, or download the array with numbagpu.to_host"
    )


def _rint(x: Any, out: Any = None) -> Any:
    """Unlike ``round``, it makes floats of integers."""
    return ng.round(ng.astype(x, loop_dtypes(np.rint, [dtype_of(x)])[0], copy=False), out=out)


@functools.cache
def _ufunc_names() -> dict[Any, str]:
    """NumPy 2 has the standard's names as aliases."""
    return {ufunc: n for n in ng.__all__ if isinstance(ufunc := vars(np).get(n), np.ufunc)}


def call_ufunc(ufunc: Any, method: str, operands: Sequence[Any], options: dict[str, Any]) -> Any:
    outs = options.pop("out", ())
    for x in (*operands, *outs):
        is_foreign = not isinstance(x, _KNOWN_TYPES) and hasattr(x, "__array_ufunc__")
        if is_foreign and not is_on_device(x):
            return NotImplemented  # Such as Dask's array, which may wrap ours.
    for key, default in _UFUNC_DEFAULTS.items():
        if type(given := options.get(key, ...)) is type(default) and given == default:
            del options[key]
    if ufunc is np.divmod and method == "__call__" and not options:
        pairs = zip((ng.floor_divide, ng.remainder), outs or (None, None), strict=True)
        results = [(function(*operands), out) for function, out in pairs]  # Before either write.
        return tuple(x if out is None else ng.positive(x, out=out) for x, out in results)
    name, allowed = _ufunc_names().get(ufunc), {"axis"} if ufunc is np.vecdot else set()
    if method in _FOLDS:
        name, options = _FOLDS[method].get(name or ""), {"axis": 0} | options
        allowed = {"axis", "keepdims"} | ({"dtype"} if ufunc in (np.add, np.multiply) else set())
    elif method == "outer" and name and all(map(is_on_device, operands)):
        first, second = operands
        operands = ng.expand_dims(first, tuple(range(-rank_of(second), 0))), second
    elif method != "__call__":
        name = None
    function: Any = _rint if ufunc is np.rint else name and getattr(ng, name)
    title = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
    if not function:
        raise _missing(f"ufunc {title}")
    if unknown := sorted(options.keys() - allowed):
        raise _missing(f"{unknown[0]}= for the ufunc {title}")
    return function(*operands, **options, out=outs[0] if outs else None)


def _ours(name: str) -> Function:
    """Looked up at each call, since the names load lazily and a profiler may rebind them."""
    find = operator.attrgetter(name)
    return lambda *arguments, **options: find(ng)(*arguments, **options)


def _method(name: str) -> Function:
    def call(a: Any, *arguments: Any, **options: Any) -> Any:
        if not is_on_device(a):
            raise host_error(a)
        return getattr(ng.asarray(a), name)(*arguments, **options)

    return call


def _like(name: str) -> Function:
    """With NumPy's ``order`` and ``shape``, which Dask uses."""

    def call(
        a: Any, *value: Any, dtype: Any = None, order: str = "K", subok: bool = True,
        shape: Any = None, **options: Any,
    ) -> Any:  # fmt: skip
        if len(value) > (name == "full"):
            *value, dtype = value  # type: ignore[assignment]
        if shape is None and order == "K":
            return getattr(ng, f"{name}_like")(a, *value, dtype=dtype, **options)
        is_f = order == "F" or (order in "AK" and a.flags["F"] and not a.flags["C"])
        return getattr(ng, name)(
            a.shape if shape is None else shape,
            *value,
            dtype=a.dtype if dtype is None else dtype,
            order="F" if is_f else "C",
            **{"device": a.device} | options,
        )

    return call


def _sorter(name: str) -> Function:
    def call(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
        """Our sort is stable, which satisfies every kind."""
        return getattr(ng, name)(a, axis)

    return call


def _clip(a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, **bounds: Any) -> Any:
    return ng.clip(a, out=out, **{"min": a_min, "max": a_max} | bounds)


def _unique(
    a: Any, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False
) -> Any:
    """NumPy counts all NaNs as one value, where the standard keeps them apart."""
    wanted = (True, return_index, return_inverse, return_counts)
    found = list(ng.unique_all(a)) if any(wanted[1:]) else [ng.unique_values(a)]
    if is_inexact(dtype_of(a)) and (nans := int(ng.count_nonzero(ng.isnan(found[0])))) > 1:
        kept = len(found[0]) - nans + 1
        found[0] = found[0][:kept]
        if len(found) > 1:
            found[1:] = found[1][:kept], ng.minimum(found[2], kept - 1), found[3][:kept]
            found[3][-1] = nans
    return found[0] if len(found) == 1 else tuple(itertools.compress(found, wanted))


def _copyto(dst: Any, src: Any, casting: Any = "same_kind") -> None:
    if is_on_device(src) and not ng.can_cast(src, dtype_of(dst), casting):
        raise TypeError(f"cannot cast {dtype_of(src)} to {dtype_of(dst)} under {casting!r}")
    ng._assign(dst, src)


def _each(function: Function) -> Function:
    return lambda *arrays: function(*arrays) if len(arrays) == 1 else tuple(map(function, arrays))


_SAME_NAME = """
    angle arange asarray astype broadcast_arrays broadcast_to can_cast count_nonzero cumulative_prod
    cumulative_sum diff einsum empty expand_dims eye flip full imag linspace matrix_transpose
    meshgrid moveaxis nonzero ones real repeat result_type roll searchsorted stack take_along_axis
    tensordot tile tril triu unique_all unique_counts unique_inverse unique_values unstack zeros
    fft.fft fft.fft2 fft.fftn fft.fftshift fft.hfft fft.ifft fft.ifft2 fft.ifftn fft.ifftshift
    fft.ihfft fft.irfft fft.irfft2 fft.irfftn fft.rfft fft.rfft2 fft.rfftn
"""
_METHODS = """
    all any argmax argmin cumprod cumsum diagonal max mean min prod ravel round squeeze std sum
    swapaxes take trace var
"""
_COMPOSITES = "allclose array_equal dot hstack isclose outer vstack"

# By NumPy's name, without the leading "numpy.".
FUNCTIONS: dict[str, Function] = {
    **{name: _ours(name) for name in _SAME_NAME.split()},
    **{name: _method(name) for name in _METHODS.split()},
    **{name: getattr(composites, name) for name in _COMPOSITES.split()},
    **{f"{name}_like": _like(name) for name in ("empty", "full", "ones", "zeros")},
    "amax": _method("max"),
    "amin": _method("min"),
    "argsort": _sorter("argsort"),
    "around": _method("round"),
    "array": lambda a, dtype=None, *, copy=True: ng.asarray(a, dtype, copy=copy),
    "asanyarray": _ours("asarray"),
    "atleast_1d": _each(functools.partial(composites.at_least, 1)),
    "atleast_2d": _each(functools.partial(composites.at_least, 2)),
    "clip": _clip,
    "concatenate": lambda arrays, axis=0, out=None: ng.concat(arrays, axis, out=out),
    "copy": lambda a, order="K": a.copy(order),
    "copyto": _copyto,
    "flatnonzero": lambda a: ng.nonzero(composites.ravel(a))[0],
    "fliplr": lambda a: ng.flip(a, 1),
    "flipud": lambda a: ng.flip(a, 0),
    "iscomplexobj": lambda a: a.dtype.kind == "c",
    "isrealobj": lambda a: a.dtype.kind != "c",
    "ndim": lambda a: a.ndim,
    "ptp": lambda a, axis=None, **more: ng.max(a, axis, **more) - ng.min(a, axis, **more),
    "reshape": lambda a, shape, order="C", *, copy=None: a.reshape(shape, order=order, copy=copy),
    "shape": lambda a: a.shape,
    "size": lambda a, axis=None: a.size if axis is None else a.shape[axis],
    "sort": _sorter("sort"),
    "transpose": lambda a, axes=None: a.transpose(axes),
    "unique": _unique,
    "vdot": lambda a, b: ng.vecdot(composites.ravel(a), composites.ravel(b)),
    "where": lambda mask, *choices: ng.where(mask, *choices) if choices else ng.nonzero(mask),
}


def call_function(
    function: Any, types: Collection[type], arguments: Sequence[Any], options: dict[str, Any]
) -> Any:
    if not all(issubclass(kind, _KNOWN_TYPES) for kind in types):
        return NotImplemented
    name = f"{function.__module__}.{function.__name__}"
    if (ours := FUNCTIONS.get(name.removeprefix("numpy."))) is None:
        raise _missing(name)
    return ours(*arguments, **options)
