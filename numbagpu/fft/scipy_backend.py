"""Serves ``scipy.fft`` on device arrays, through the protocol of ``scipy.fft.set_backend``."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from numbagpu.core.layout import Ints
from numbagpu.fft import hankel, rules, scipy_rules
from numbagpu.fft.dct import transforms as cosines
from numbagpu.fft.planner import add_call
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.foreign import is_on_device
from numbagpu.runtime.dispatch.programs import Builder

DOMAIN = "numpy.scipy.fft"
_signature_of = functools.cache(inspect.signature)


def dispatch(method: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Declines host arrays, which SciPy then gives to its next backend."""
    operands = args[:1] or [kwargs[name] for name in ("x", "a", "A") if name in kwargs]
    if not any(map(is_on_device, operands)):
        return NotImplemented
    if method.__name__ not in _FUNCTIONS:  # Declining would have SciPy download some arrays.
        raise NotImplementedError(
            f"numbagpu has no {method.__name__}; download the array with numbagpu.to_host"
        )
    given = _signature_of(method).bind(*args, **kwargs)
    given.apply_defaults()
    given.arguments.pop("workers", None)  # It counts host threads.
    return _FUNCTIONS[method.__name__](**given.arguments)


def _fourier(name: str, x: Any, norm: Any, overwrite_x: Any, plan: Any, **extent: Any) -> Any:
    """``extent`` is ``n`` and ``axis``, or ``s`` and ``axes``."""
    is_nd = "axes" in extent
    s, axes = scipy_rules.many_axes(**extent) if is_nd else scipy_rules.one_axis(**extent)
    if plan is not None:
        raise NotImplementedError(
            "plan= is not supported; leave out the precomputed plan, as plans are cached"
        )
    return run(_plan, (name, is_nd, s, axes, norm, bool(overwrite_x)), (x,), None, None)


def _plan(builder: Builder, request: tuple[str, bool, Ints | None, Ints | None, Any, bool]) -> None:
    (x,), (name, is_nd, s, axes, norm, overwrite) = builder.inputs, request
    lengths, axes = scipy_rules.lengths_and_axes(x.shape, s, axes)
    if not axes and name not in ("fft", "ifft"):
        raise ValueError("a real transform needs at least one axis, but axes is empty")
    # Without s, a half spectrum implies its own length. In SciPy's n-D forms one bin implies 1.
    if s is not None or (is_nd and lengths[-1:] == (1,)):
        s = lengths
    problem = rules.problem_of(name, x.shape, x.dtype, s, axes, norm)
    if axes:  # Where NumPy's result is float16, SciPy's is float32.
        problem = problem._replace(dtype=scipy_rules.floating(problem.dtype))
    add_call(builder, problem, overwrite and name in ("irfft", "hfft"), may_link=False)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "fht": hankel.fht,
    "ifht": hankel.ifht,
    **{name: getattr(cosines, name) for name in cosines.__all__},
    **{
        name + rank: functools.partial(_fourier, name)
        for name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
        for rank in ("", "2", "n")
    },
}
