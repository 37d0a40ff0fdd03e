"""Serves ``scipy.fft`` on device arrays, through the protocol of ``scipy.fft.set_backend``.

The functions here take SciPy's arguments. ``workers`` counts host threads, so it is ignored.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from numbagpu.core.layout import Ints
from numbagpu.fft import hankel, rules, scipy_rules
from numbagpu.fft.dct import transforms
from numbagpu.fft.planner import add_transform, plan_transform
from numbagpu.ops.steps import add_fill
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.foreign import is_on_device
from numbagpu.runtime.dispatch.programs import Builder

DOMAIN = "numpy.scipy.fft"
_TO_REAL = ("irfft", "hfft")


def dispatch(method: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Declines host arrays, which SciPy then gives to its next backend."""
    operands = args[:1] or [kwargs[name] for name in ("x", "a", "A") if name in kwargs]
    if not any(map(is_on_device, operands)):
        return NotImplemented
    if method.__name__ not in _FUNCTIONS:  # Declining would have SciPy download some arrays.
        raise NotImplementedError(
            f"numbagpu has no {method.__name__}; download the array with numbagpu.to_host"
        )
    return _FUNCTIONS[method.__name__](*args, **kwargs)


def _plan(builder: Builder, request: tuple[str, bool, Ints | None, Ints | None, Any, bool]) -> None:
    (x,), (name, is_nd, s, axes, norm, overwrite) = builder.inputs, request
    lengths, axes = scipy_rules.lengths_and_axes(x.shape, s, axes)
    if not axes and name not in ("fft", "ifft"):
        raise ValueError("a real transform needs at least one axis, but axes is empty")
    # Without s, a half spectrum implies its own length. In SciPy's n-D forms one bin implies 1.
    if s is not None or (is_nd and lengths[-1:] == (1,)):
        s = lengths
    recipe = rules.recipe(name, x.shape, x.dtype, s, axes, norm)
    if not axes or recipe.dtype == scipy_rules.floating(recipe.dtype):
        plan_transform(builder, (name, s, axes, norm, overwrite and name in _TO_REAL))
        return
    result = builder.result(recipe.shape, scipy_rules.floating(recipe.dtype))  # NumPy's is float16.
    if x.size:
        add_transform(builder, name, x, s, axes, factor=recipe.factor, target=result)
    else:
        add_fill(builder, result)


def _fourier(
    name: str, is_nd: bool, x: Any, extent: tuple[Any, Any], norm: Any, overwrite_x: Any, plan: Any
) -> Any:
    if plan is not None:
        raise NotImplementedError(
            "plan= is not supported; leave out the precomputed plan, as plans are cached"
        )
    return run(_plan, (name, is_nd, *extent, norm, bool(overwrite_x)), (x,), None, None)


def _fourier_1d(
    name: str,
    x: Any,
    n: Any = None,
    axis: Any = -1,
    norm: Any = None,
    overwrite_x: Any = False,
    workers: Any = None,
    *,
    plan: Any = None,
) -> Any:
    return _fourier(name, False, x, scipy_rules.one_axis(n, axis), norm, overwrite_x, plan)


def _fourier_nd(
    name: str,
    default_axes: Ints | None,
    x: Any,
    s: Any = None,
    axes: Any = ...,
    norm: Any = None,
    overwrite_x: Any = False,
    workers: Any = None,
    *,
    plan: Any = None,
) -> Any:
    extent = scipy_rules.many_axes(s, default_axes if axes is ... else axes)
    return _fourier(name, True, x, extent, norm, overwrite_x, plan)


def _cosine_1d(
    function: Callable[..., Any],
    x: Any,
    type: Any = 2,
    n: Any = None,
    axis: Any = -1,
    norm: Any = None,
    overwrite_x: Any = False,
    workers: Any = None,
    orthogonalize: Any = None,
) -> Any:
    return function(x, type, n, axis, norm, overwrite_x=overwrite_x, orthogonalize=orthogonalize)


def _cosine_nd(
    function: Callable[..., Any],
    x: Any,
    type: Any = 2,
    s: Any = None,
    axes: Any = None,
    norm: Any = None,
    overwrite_x: Any = False,
    workers: Any = None,
    orthogonalize: Any = None,
) -> Any:
    return function(x, type, s, axes, norm, overwrite_x=overwrite_x, orthogonalize=orthogonalize)


def _by_name() -> dict[str, Callable[..., Any]]:
    functions: dict[str, Callable[..., Any]] = {"fht": hankel.fht, "ifht": hankel.ifht}
    for name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
        functions[name] = functools.partial(_fourier_1d, name)
        functions[f"{name}2"] = functools.partial(_fourier_nd, name, (-2, -1))
        functions[f"{name}n"] = functools.partial(_fourier_nd, name, None)
    for name in ("dct", "idct", "dst", "idst"):
        functions[name] = functools.partial(_cosine_1d, getattr(transforms, name))
        functions[f"{name}n"] = functools.partial(_cosine_nd, getattr(transforms, f"{name}n"))
    return functions


_FUNCTIONS = _by_name()
