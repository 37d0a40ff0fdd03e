"""Checks what a caller gives as ``load`` or ``store``."""

from __future__ import annotations

import dis
import inspect
from typing import Any

import numpy as np

from numbagpu.fft.cufft.callback_kernels import Function
from numbagpu.jit import user_kernels
from numbagpu.jit.language import device_function
from numbagpu.runtime.dispatch.foreign import adopt_input, is_on_device

_LEADING = {"load": ("x", "i"), "store": ("out", "i", "value")}
_MOST_ARRAYS = 16  # Their addresses must fit in the header.


def bind(role: str, given: Any) -> tuple[Function | None, tuple[Any, ...]]:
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
        check_dtype(f"a parameter of {role}", adopt_input(array).dtype)
    compiled = function if user_kernels.is_device_function(function) else device_function(source)
    return Function(compiled, constants), arrays


def check_dtype(name: str, dtype: Any) -> None:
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
