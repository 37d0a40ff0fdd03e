"""Checks a caller's ``load`` and ``store``, and plans a transform that has them."""

from __future__ import annotations

import dataclasses
import dis
import inspect
from typing import Any

import numpy as np

from numbagpu.core.layout import DType, Ints, View
from numbagpu.fft.cufft.callback_kernels import UserFunction
from numbagpu.fft.cufft.callback_steps import Callback, add_fused, add_pass, is_flat
from numbagpu.fft.operands import check_out
from numbagpu.fft.planner import add_transform
from numbagpu.fft.rules import Lengths, Problem
from numbagpu.jit import user_kernels
from numbagpu.jit.language import device_function
from numbagpu.ops.steps import add_copy, add_fill, dense_copy, staged
from numbagpu.runtime.dispatch.foreign import adopt_input, is_on_device
from numbagpu.runtime.dispatch.programs import Builder, Overlap

_LEADING = {"load": ("x", "i"), "store": ("out", "i", "value")}
_MOST_ARRAYS = 16  # Their addresses must fit in the header.


def bind(role: str, given: Any) -> tuple[UserFunction | None, tuple[Any, ...]]:
    """The function, and the arrays among its parameters."""
    if given is None:
        return None, ()
    function, *parameters = given if isinstance(given, tuple) and given else (given,)
    source = getattr(function, "py_func", function)
    if not inspect.isfunction(source):
        raise TypeError(
            f"{role} must be a Python function or a tuple (function, *parameters), "
            f"not {type(function).__name__}"
        )
    _refuse_captured_arrays(role, source)
    try:
        inspect.signature(source).bind(*_LEADING[role], *parameters)
    except TypeError as error:
        raise TypeError(
            f"{role} is called with ({', '.join(_LEADING[role])}) and then the {len(parameters)} "
            f"parameters of {role}=(function, *parameters), which does not suit "
            f"{source.__name__}: {error}"
        ) from None
    constants = tuple(p if _is_number(p) else None for p in parameters)
    arrays = tuple(p for p in parameters if not _is_number(p))
    if len(arrays) > _MOST_ARRAYS:
        raise ValueError(f"{role} has {len(arrays)} arrays; stack them into {_MOST_ARRAYS} or less")
    for array in arrays:
        _check_dtype(f"a parameter of {role}", adopt_input(array).dtype)
    compiled = function if user_kernels.is_device_function(function) else device_function(source)
    return UserFunction(compiled, constants), arrays


def _check_dtype(name: str, dtype: Any) -> None:
    if dtype == np.float16:
        raise TypeError(f"{name} is float16, which load and store cannot index; use float32")


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | complex | np.number | np.bool_)


def _refuse_captured_arrays(role: str, function: Any) -> None:
    """Numba would compile in the address, and no stream would be ordered against the array."""
    scope = inspect.getclosurevars(function)
    # The scope may also list globals that are only named like an attribute.
    used = {op.argval for op in dis.get_instructions(function) if op.opname == "LOAD_GLOBAL"}
    named = {name: value for name, value in scope.globals.items() if name in used}
    defaults = {name: p.default for name, p in inspect.signature(function).parameters.items()}
    for name, value in {**named, **scope.nonlocals, **defaults}.items():
        if not isinstance(value, type) and is_on_device(value):
            raise TypeError(
                f"{role} refers to the device array {name!r}; make it a parameter, and pass "
                f"{role}=({function.__name__}, {name})"
            )


@dataclasses.dataclass(frozen=True, eq=False)  # Every execution hashes it, so by identity.
class Request:
    """What one ``fft.Plan`` computes. The inputs are ``x``, the load's arrays and the store's."""

    shape: Ints
    s: Lengths | None
    axes: Ints | None
    problem: Problem
    load: UserFunction | None
    store: UserFunction | None


def plan_fused(builder: Builder, request: Request) -> None:
    """The functions run inside cuFFT's kernels."""
    problem, (load, store, result) = request.problem, _callbacks(builder, request)
    alignment, (loaded, stored) = problem.work.itemsize, problem.item_dtypes()
    if not load.function:
        load = Callback(None, _flat(builder, load.data, result, loaded, alignment))
    if not store.function and not (result.dtype == stored and is_flat(result, alignment)):
        store = Callback(None, builder.temporary(problem.shape, stored))
    add_fused(builder, problem, request.shape, load, store)
    add_copy(builder, store.data, result)


def plan_passes(builder: Builder, request: Request) -> None:
    """The functions run in kernels of their own, one of which applies the factor."""
    problem, (load, store, result) = request.problem, _callbacks(builder, request)
    source, target, (loaded, stored) = load.data, result, problem.item_dtypes()
    if load.function:
        source = builder.temporary(request.shape, loaded)
        add_pass(builder, load, False, source, 1.0 if store.function else problem.factor)
    if store.function:
        target = builder.temporary(problem.shape, stored)
    if source.size:
        name, s, axes, is_ours = problem.name, request.s, request.axes, bool(load.function)
        add_transform(builder, name, source, s, axes, may_overwrite=is_ours, target=target)
    else:  # Any items of the result come from padding alone.
        add_fill(builder, target)
    if store.function:
        add_pass(builder, store, True, target, problem.factor)
        add_copy(builder, store.data, result)


def _callbacks(builder: Builder, request: Request) -> tuple[Callback, Callback, View]:
    """The load and the store with the arrays that they see, and the call's result."""
    (x, *arrays), problem, load, store = (
        builder.inputs,
        request.problem,
        request.load,
        request.store,
    )
    if not store:
        check_out(builder, problem.shape, problem.dtype)
    out = result = builder.out or builder.result(problem.shape, problem.dtype)
    arrays = [
        array
        if array.is_aligned() and _is_apart(builder, array, result)
        else staged(builder, array)
        for array in arrays
    ]
    if load:
        _check_dtype("x", x.dtype)
        x = _flat(builder, x, result, x.dtype, x.dtype.itemsize)
    if store:
        _check_dtype("out", out.dtype)
        if not is_flat(out, out.dtype.itemsize):  # A store may read it, or skip some items.
            out = dense_copy(builder, out)
    split = sum(constant is None for constant in load.constants) if load else 0
    return Callback(load, x, arrays[:split]), Callback(store, out, arrays[split:]), result


def _is_apart(builder: Builder, view: View, result: View) -> bool:
    return builder.overlap(view, result) is Overlap.NONE


def _flat(builder: Builder, x: View, result: View, dtype: DType, alignment: int) -> View:
    """Even ``out=x`` takes a copy, since the functions may go to any item."""
    if x.dtype == dtype and is_flat(x, alignment) and _is_apart(builder, x, result):
        return x
    return dense_copy(builder, x, dtype)
