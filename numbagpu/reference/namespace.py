"""The Array API, as a table of NumPy's functions under their twins' signatures."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from numbagpu.core import promotion
from numbagpu.core.containers import mapped
from numbagpu.core.layout import DTYPES, as_dtype
from numbagpu.reference import creation
from numbagpu.reference.arrays import run
from numbagpu.reference.checks import deliver, on_host, operand, writable
from numbagpu.reference.numerics import accumulated, power, ranking, with_bfloat16

NAMES: dict[str, Any] = {dtype.name: dtype.type for dtype in DTYPES}
NAMES |= {"e": np.e, "inf": np.inf, "nan": np.nan, "newaxis": None, "pi": np.pi}

_DOCSTRING = """The Array API's ``{name}``, on NumPy arrays.

    See Also
    --------
    numbagpu.{name}

    Examples
    --------
    >>> x, i = ng.reference.asarray([[0.5, 2.0], [1.0, 0.0]]), ng.reference.asarray([0, 1])
    >>> result = ng.reference.{name}({example})
    """


def _published(name: str, function: Any, example: str) -> None:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = _DOCSTRING.format(name=name, example=example)
    NAMES[name] = function


def _add(name: str, body: Any, example: str, keywords: str, *, broadcasts: bool = False) -> None:
    """The function has the parameters of ``body``, and then these keywords."""
    own = inspect.signature(body).parameters
    added = [
        inspect.Parameter(k, inspect.Parameter.KEYWORD_ONLY, default=None) for k in keywords.split()
    ]
    signature = inspect.Signature([*own.values(), *added])

    def compute(*args: Any, out: Any = None, **options: Any) -> Any:
        args = tuple(
            _checked(x, title) for x, title in zip(args, [*own, *[""] * len(args)], strict=False)
        )
        result = with_bfloat16(body, *args, **options) if broadcasts else body(*args, **options)
        result = mapped(operand, result)
        if out is None:
            return result
        promotion.check_out_dtype(result.dtype, writable(out).dtype)
        return deliver(np.broadcast_to(result, out.shape) if broadcasts else result, out, "unsafe")

    def function(*args: Any, **kwargs: Any) -> Any:
        try:
            signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{name}{signature}: {error}") from None
        stream, _ = kwargs.pop("stream", None), kwargs.pop("device", None)
        return run(name, compute, args, kwargs, makes="device" in keywords, stream=stream)

    function.__signature__ = signature  # type: ignore[attr-defined]
    _published(name, function, example)


def _checked(x: Any, title: str) -> Any:
    """A Python number beside an array stays one, so that it takes the array's precision."""
    is_weak = title != "x" and type(x) in (bool, int, float, complex)
    if title in ("x", "x1", "x2", "condition") and not is_weak:
        return operand(x)
    return on_host(x) if hasattr(x, "__cuda_array_interface__") else x


def _table(keywords: str, **rows: tuple[Any, str]) -> None:
    for name, (body, example) in rows.items():
        _add(name, body, example, keywords)


def _elementwise(name: str, f: Any) -> None:
    is_unary, x = getattr(f, "nin", 1 + (f is power)) == 1, "i" if "bitwise" in name else "x"
    body = (lambda x, /: f(x)) if is_unary else (lambda x1, x2, /: f(x1, x2))
    _add(name, body, x if is_unary else f"{x}, 2", "out stream", broadcasts=True)


def _rounding(f: Any) -> Callable[[Any], Any]:
    return lambda x: x.copy(order="K") if x.dtype.kind in "biu" else f(x)


_SPECIAL = {
    **{name: _rounding(getattr(np, name)) for name in ("ceil", "floor", "trunc")},
    "round": _rounding(np.rint),
    "real": lambda x: np.array(x.real),
    "imag": lambda x: np.array(x.imag),
    "pow": power,
}
_UFUNCS = """abs acos acosh add angle asin asinh atan atan2 atanh bitwise_and bitwise_invert
    bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor conj copysign cos cosh divide
    equal exp expm1 floor_divide greater greater_equal hypot isfinite isinf isnan less less_equal
    log log10 log1p log2 logaddexp logical_and logical_not logical_or logical_xor maximum minimum
    multiply negative nextafter not_equal positive reciprocal remainder sign signbit sin sinh sqrt
    square subtract tan tanh"""


def _clip(x: Any, /, min: Any = None, max: Any = None) -> Any:
    if min is None and max is None:
        return x.copy(order="K")
    return np.clip(x, min, max)


def _where(condition: Any, x1: Any, x2: Any, /) -> Any:
    dtype = np.result_type(x1, x2)  # NumPy's own wraps a Python integer that does not fit.
    return np.where(condition, np.asarray(x1, dtype), np.asarray(x2, dtype))


def _reduction(f: Any) -> Any:
    return lambda x, /, axis=None, *, keepdims=False: with_bfloat16(f, x, axis, keepdims=keepdims)


def _total(f: Any) -> Any:
    return lambda x, /, axis=None, *, dtype=None, keepdims=False: accumulated(
        f, x, axis, dtype, keepdims=keepdims
    )


def _spread(f: Any) -> Any:
    return lambda x, /, axis=None, *, dtype=None, correction=0, keepdims=False: accumulated(
        f, x, axis, dtype, ddof=correction, keepdims=keepdims
    )


def _cumulative(f: Any, identity: int) -> Any:
    def body(
        x: Any, /, axis: Any = None, *, dtype: Any = None, include_initial: bool = False
    ) -> Any:
        if axis is None and x.ndim > 1:
            raise ValueError(f"an array with {x.ndim} axes needs an axis; or ravel it first")
        result = accumulated(f, np.atleast_1d(x), axis or 0, dtype)
        return np.insert(result, 0, identity, axis or 0) if include_initial else result

    return body


def _sort(x: Any, /, axis: Any = -1, *, descending: bool = False, stable: bool = True) -> Any:
    return np.take_along_axis(x, ranking(x, axis, descending), axis)


def _joined(arrays: Any) -> list[Any]:
    if not (pieces := [operand(x) for x in arrays]):
        raise ValueError("there must be at least one array to join")
    dtype = promotion.promoted([x.dtype for x in pieces])
    return [x.astype(dtype, copy=False) for x in pieces]


def _reshape(x: Any, /, shape: Any, *, copy: bool | None = None) -> Any:
    result = (x.copy() if copy else x).reshape(shape)
    if copy is False and x.size and not np.may_share_memory(result, x):
        raise ValueError(f"shape {shape} needs a copy of strides {x.strides}; allow one")
    return result


def _broadcast(*arrays: Any) -> list[Any]:
    shape = np.broadcast_shapes(*map(np.shape, arrays))
    return [x if np.shape(x) == shape else np.broadcast_to(x, shape) for x in arrays]


def _astype(x: Any, dtype: Any, /, *, copy: bool = True) -> Any:
    return x.astype(as_dtype(dtype), copy=copy)


def _dtype_in(x: Any) -> Any:
    return as_dtype(x.dtype if isinstance(x, np.ndarray | np.generic) else x)


def _can_cast(from_: Any, to: Any, /, casting: str = "safe") -> bool:
    return promotion.can_cast(_dtype_in(from_), as_dtype(to), casting)


def _finfo(type: Any, /) -> Any:
    if (dtype := _dtype_in(type)).name != "bfloat16":
        return np.finfo(dtype)
    import ml_dtypes

    return ml_dtypes.finfo(dtype)


def _isdtype(dtype: Any, kind: Any) -> bool:
    given, kinds = np.dtype(dtype), kind if isinstance(kind, tuple) else (kind,)
    like = np.dtype("float16") if given.name == "bfloat16" else given
    return any([np.isdtype(like, k) if isinstance(k, str) else given == k for k in kinds])  # noqa: C419


def _result_type(*arrays_and_dtypes: Any) -> Any:
    numbers = (bool, int, float, complex)
    return promotion.promoted(
        [type(x) if type(x) in numbers else _dtype_in(x) for x in arrays_and_dtypes]
    )


def _from_dlpack(x: Any, /, *, device: Any = None, copy: Any = None, stream: Any = None) -> Any:
    source = x if isinstance(x, np.ndarray) else np.from_dlpack(x)
    return creation.asarray(source, copy=copy, stream=stream)


for _name, _f in ({name: getattr(np, name) for name in _UFUNCS.split()} | _SPECIAL).items():
    _elementwise(_name, _f)
_add("clip", _clip, "x, 0, 1", "out stream", broadcasts=True)
_add("where", _where, "x > 1, x, 0", "out stream", broadcasts=True)
_add("astype", _astype, "x, 'int8'", "device out stream")
for _make, _names in (
    (_reduction, "all any argmax argmin count_nonzero max min"),
    (_total, "mean prod sum"),
    (_spread, "std var"),
):
    _table("out stream", **{name: (_make(getattr(np, name)), "x") for name in _names.split()})

# fmt: off
_table(
    "out stream",
    cumulative_sum=(_cumulative(np.cumsum, 0), "i"),
    cumulative_prod=(_cumulative(np.cumprod, 1), "i"),
    sort=(_sort, "x"),
    argsort=(lambda x, /, axis=-1, *, descending=False, stable=True:
             ranking(x, axis, descending), "x"),
    searchsorted=(lambda x1, x2, /, side="left", sorter=None:
                  np.searchsorted(x1, x2, side, sorter), "i, x"),
    diff=(lambda x, /, n=1, axis=-1, prepend=None, append=None: np.array(np.diff(x, n, axis, **{
        k: end for k, end in (("prepend", prepend), ("append", append)) if end is not None})), "x"),
    take=(lambda x, indices, /, axis=None: np.take(x, indices, axis), "x, i"),
    take_along_axis=(lambda x, indices, /, axis=-1:
                     np.take_along_axis(x, np.asarray(indices), axis), "i, i"),
    concat=(lambda arrays, /, axis=0: np.concatenate(_joined(arrays), axis), "[x, x]"),
    stack=(lambda arrays, /, axis=0: np.stack(_joined(arrays), axis), "[x, x]"),
    roll=(lambda x, /, shift, axis=None: np.roll(x, shift, axis), "x, 1"),
    tile=(lambda x, repetitions, /: np.tile(x, repetitions), "x, 2"),
    repeat=(lambda x, /, repeats, axis=None: np.repeat(x, repeats, axis), "x, 2"),
    tril=(lambda x, /, k=0: np.tril(x, k), "x"),
    triu=(lambda x, /, k=0: np.triu(x, k), "x"),
    vecdot=(lambda x1, x2, /, axis=-1: with_bfloat16(np.vecdot, x1, x2, axis=axis), "x, x"),
)
_table(
    "device stream",
    arange=(lambda start, /, stop=None, step=1, dtype=None:
            np.arange(start, stop, step, dtype=dtype), "3"),
    linspace=(lambda start, stop, /, num=50, endpoint=True, *, dtype=None:
              np.linspace(start, stop, num, endpoint, dtype=dtype), "0, 1, 5"),
    eye=(lambda n_rows, n_cols=None, /, k=0, dtype=None: np.eye(n_rows, n_cols, k, dtype), "2"),
    full=(lambda shape, fill_value, dtype=None, order="C":
          np.full(shape, fill_value, dtype, order), "2, 7"),
    ones=(lambda shape, dtype=None, order="C": np.ones(shape, dtype, order), "2"),
    empty_like=(lambda x, /, dtype=None: np.empty_like(x, dtype), "x"),
    full_like=(lambda x, /, fill_value, dtype=None: np.full_like(x, fill_value, dtype), "x, 7"),
    ones_like=(lambda x, /, dtype=None: np.ones_like(x, dtype), "x"),
    zeros_like=(lambda x, /, dtype=None: np.zeros_like(x, dtype), "x"),
)
_table(
    "stream",
    reshape=(_reshape, "x, -1"),
    meshgrid=(lambda *arrays, indexing="xy", copy=True, sparse=False:
              list(np.meshgrid(*arrays, indexing=indexing, copy=copy, sparse=sparse)), "i, i"),
    nonzero=(lambda x, /: np.nonzero(x), "x"),
    unique_all=(lambda x, /: np.unique_all(x), "x"),
    unique_counts=(lambda x, /: np.unique_counts(x), "x"),
    unique_inverse=(lambda x, /: np.unique_inverse(x), "x"),
    unique_values=(lambda x, /: np.unique_counts(x).values, "x"),  # NumPy's own does not sort.
)
_table(
    "",
    broadcast_arrays=(_broadcast, "x, i"),
    broadcast_to=(lambda x, /, shape: np.broadcast_to(x, shape), "i, (3, 2)"),
    expand_dims=(lambda x, /, axis=0: np.expand_dims(x, axis), "x"),
    flip=(lambda x, /, axis=None: np.flip(x, axis) if x.ndim or axis is not None else x, "x"),
    matrix_transpose=(lambda x, /: x.mT, "x"),
    moveaxis=(lambda x, /, source, destination: np.moveaxis(x, source, destination), "x, 0, 1"),
    permute_dims=(lambda x, /, axes=None: np.transpose(x, axes), "x"),
    squeeze=(lambda x, /, axis=None: np.squeeze(x, axis), "x[None]"),
    unstack=(lambda x, /, axis=0:
             tuple(np.moveaxis(x, axis, 0)[k, ...] for k in range(x.shape[axis])), "x"),
)
# fmt: on
_published("can_cast", _can_cast, "x, 'complex128'")
_published("finfo", _finfo, "x")
_published("iinfo", lambda type, /: np.iinfo(_dtype_in(type)), "i")
_published("isdtype", _isdtype, "x.dtype, 'real floating'")
_published("result_type", _result_type, "i, 0.5")
_published("from_dlpack", _from_dlpack, "x")
