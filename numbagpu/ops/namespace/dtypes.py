"""The functions of dtypes, and ``astype``."""

from __future__ import annotations

from typing import Any

import numpy as np

from numbagpu.arrays import Out
from numbagpu.arrays.creation import asarray, is_on
from numbagpu.arrays.viewing import dtype_of
from numbagpu.core import promotion
from numbagpu.core.layout import DType, as_dtype
from numbagpu.ops.copies import _astype
from numbagpu.ops.copies import copy as copy_array
from numbagpu.ops.namespace._sections import documented
from numbagpu.runtime.dispatch.foreign import is_on_device
from numbagpu.runtime.dispatch.frameworks import refuse_gradient

__all__ = ["astype", "can_cast", "finfo", "iinfo", "isdtype", "result_type"]

_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "fV",  # NumPy takes bfloat16 for raw bytes.
    "complex floating": "c",
    "numeric": "iufVc",
}
_TYPE = "dtype_like or CUDA array: A dtype, or an array that has it."


def _dtype_in(thing: Any) -> DType:
    if isinstance(thing, np.ndarray | np.generic):
        return as_dtype(thing.dtype)
    is_array = not isinstance(thing, type | np.dtype) and is_on_device(thing)
    return dtype_of(thing) if is_array else as_dtype(thing)


@documented(
    "CUDA array: `out`, or else an array with the order of axes of `x`.",
    "TypeError: If the dtype is not supported, or is not that of `out`.",
    dtype="dtype_like: That of the result.",
    copy="bool, default True: With False, `x` itself is returned if nothing is to change.",
    out="CUDA array, optional: Has that dtype, and receives the result. It may overlap `x`.",
)
def astype(
    x: Any,
    dtype: Any,
    /,
    *,
    copy: bool = True,
    device: Any = None,
    out: Out | None = None,
    stream: Any = None,
) -> Out:
    """Converts the items to another dtype, as `numpy.astype`.

    Examples
    --------
    >>> print(ng.astype(ng.asarray([1.9, -1.9]), ng.int8))
    [ 1 -1]
    """
    dtype = as_dtype(dtype)
    if not is_on(x, device):
        refuse_gradient(x, "a move to another device")
        x, copy = asarray(x, device=device, stream=stream), False
    if out is not None:
        if dtype_of(out) != dtype:
            raise TypeError(f"out has dtype {dtype_of(out)}; give one of dtype {dtype}")
        return copy_array(x, out=out, stream=stream)
    result: Any = x if not copy and dtype_of(x) == dtype else _astype(x, dtype, "K", stream)
    return result  # type: ignore[no-any-return]


@documented(
    "bool: Whether the rule allows the cast.",
    from_=_TYPE,
    to="dtype_like: The dtype to cast to.",
    casting='{"safe", "same_kind", "unsafe", "equiv", "no"}, default "safe": NumPy\'s rule.',
)
def can_cast(from_: Any, to: Any, /, casting: str = "safe") -> bool:
    """Whether one dtype can be cast to another, as `numpy.can_cast`.

    Examples
    --------
    >>> ng.can_cast(ng.int8, ng.int16), ng.can_cast(ng.int8, ng.uint16)
    (True, False)
    """
    return promotion.can_cast(_dtype_in(from_), as_dtype(to), casting)


@documented(
    "numpy.finfo: It has ``bits``, ``eps``, ``max``, ``min``, ``smallest_normal`` and ``dtype``.",
    "ValueError: If the dtype is not a real or complex floating-point type.",
    type=_TYPE,
)
def finfo(type: Any, /) -> np.finfo[Any]:
    """The limits of a floating-point dtype, or of the parts of a complex one.

    Examples
    --------
    >>> float(ng.finfo(ng.float16).max)
    65504.0
    """
    if (dtype := _dtype_in(type)).name != "bfloat16":
        return np.finfo(dtype)
    import ml_dtypes

    limits: np.finfo[Any] = ml_dtypes.finfo(dtype)
    return limits


@documented(
    "numpy.iinfo: It has ``bits``, ``max``, ``min`` and ``dtype``.",
    "ValueError: If the dtype is not an integer type.",
    type=_TYPE,
)
def iinfo(type: Any, /) -> np.iinfo[Any]:
    """The limits of an integer dtype.

    Examples
    --------
    >>> ng.iinfo(ng.int8).min
    -128
    """
    return np.iinfo(_dtype_in(type))


@documented(
    "bool: Whether it is of that kind, or of any in the tuple.",
    "ValueError: If a string is not the name of a kind.",
    dtype="dtype_like: The dtype to test.",
    kind=f"str, dtype or tuple of these: A dtype, or one of {', '.join(map(repr, _KINDS))}.",
)
def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether a dtype is of a kind, as `numpy.isdtype`.

    Examples
    --------
    >>> ng.isdtype(ng.uint8, "integral"), ng.isdtype(ng.float32, ("bool", ng.float64))
    (True, False)
    """
    given, kinds = np.dtype(dtype), kind if isinstance(kind, tuple) else (kind,)
    for name in kinds:
        if isinstance(name, str) and name not in _KINDS:
            raise ValueError(f"kind must be a dtype or one of {', '.join(_KINDS)}, not {name!r}")
    if given.kind == "V" and given.name != "bfloat16":
        return False
    return any(given.kind in _KINDS[k] if isinstance(k, str) else given == k for k in kinds)


@documented(
    "numpy.dtype: That of an arithmetic operation on them all.",
    "ValueError: If there is no argument.",
    arrays_and_dtypes="CUDA array, dtype_like or scalar: A Python number takes the precision of "
    "the others.",
)
def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype to which NumPy 2 promotes its arguments.

    Examples
    --------
    >>> ng.result_type(ng.int8, ng.uint8), ng.result_type(ng.float32, 1j)
    (dtype('int16'), dtype('complex64'))
    """
    if not arrays_and_dtypes:
        raise ValueError("result_type needs at least one array or dtype")
    # A fused function's numbers show their type as ``__class__``.
    numbers = (bool, int, float, complex)
    return promotion.promoted(
        [x.__class__ if x.__class__ in numbers else _dtype_in(x) for x in arrays_and_dtypes]
    )
