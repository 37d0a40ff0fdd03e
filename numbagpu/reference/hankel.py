"""The fast Hankel transforms of ``scipy.fft``, in double precision."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from numbagpu.core.errors import warn
from numbagpu.reference.arrays import queued
from numbagpu.reference.checks import (
    HostArray,
    Out,
    deliver,
    operand,
)

__all__ = ["fht", "fhtoffset", "ifht"]


@queued
def fht(
    a: Any,
    dln: float,
    mu: float,
    offset: float = 0.0,
    bias: float = 0.0,
    *,
    out: Out = None,
    stream: Any = None,
) -> HostArray:
    """The Hankel transform of order `mu` along the last axis, computed in double precision.

    See Also
    --------
    numbagpu.fft.fht

    Examples
    --------
    >>> ng.reference.fft.fht(np.ones(4), dln=0.1, mu=0).round(6)
    array([1., 1., 1., 1.])
    """
    return _transform(a, False, _checked(dln=dln, mu=mu, offset=offset, bias=bias), out)


@queued
def ifht(
    A: Any,
    dln: float,
    mu: float,
    offset: float = 0.0,
    bias: float = 0.0,
    *,
    out: Out = None,
    stream: Any = None,
) -> HostArray:
    """The inverse of `fht` with the same arguments, computed in double precision.

    See Also
    --------
    numbagpu.fft.ifht

    Examples
    --------
    >>> ng.reference.fft.ifht(ng.reference.fft.fht([1, 2, 3], 0.1, 0), 0.1, 0).round(6)
    array([1., 2., 3.])
    """
    return _transform(A, True, _checked(dln=dln, mu=mu, offset=offset, bias=bias), out)


def fhtoffset(dln: float, mu: float, initial: float = 0.0, bias: float = 0.0) -> float:
    """The offset nearest to `initial` at which `fht` rings least.

    See Also
    --------
    numbagpu.fft.fhtoffset

    Examples
    --------
    >>> abs(ng.reference.fft.fhtoffset(dln=0.1, mu=0)) <= 0.05
    True
    """
    dln, mu, initial, bias = _checked(dln=dln, mu=mu, initial=initial, bias=bias).values()
    half_turns = float(_log_bins(np.array([np.pi / dln]), mu, initial, bias)[0].imag) / np.pi
    return initial + (half_turns - round(half_turns)) * dln


def _checked(**given: Any) -> dict[str, float]:
    for name, value in given.items():
        if np.ndim(value) or np.iscomplexobj(value):
            raise TypeError(f"{name} must be one real number, not {value!r}")
        if not math.isfinite(value):
            raise ValueError(f"{name} must be finite, not {value!r}")
    if not given["dln"]:
        raise ValueError("dln cannot be 0; pass the grid's spacing, log(r[1] / r[0])")
    return {name: float(value) for name, value in given.items()}


def _log_gamma(z: HostArray) -> HostArray:
    """Stirling's series, far enough to the right for it to be exact, and the recurrence back."""
    steps = max(0, math.ceil(20 - z.real.min(initial=20)))
    w = z + steps
    series = np.polyval([1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12], w**-2) / w
    result: HostArray = (w - 0.5) * np.log(w) - w + math.log(2 * math.pi) / 2 + series
    for step in range(steps):
        result -= np.log(z + step)
    return result


def _log_bins(w: HostArray, mu: float, offset: float, bias: float) -> HostArray:
    """Of Hamilton's coefficients, at the angular frequencies ``w``."""
    z = bias + 1j * w
    ratio = _log_gamma((mu + 1 + z) / 2) - _log_gamma((mu + 1 - z) / 2)
    result: HostArray = ratio + z * math.log(2) - 1j * w * offset
    return result


def _gamma_ratio(above: float, below: float) -> float:
    """Its limit, where either has a pole."""
    poles = [x <= 0 and x.is_integer() for x in (above, below)]
    if all(poles):
        return (-1 if (above - below) % 2 else 1) * _gamma_ratio(1 - below, 1 - above)
    if any(poles):
        return math.inf if poles[0] else 0.0
    logs = _log_gamma(np.array([above, below], complex))
    return float(np.exp(logs[0] - logs[1]).real)


def _bins(n: int, inverse: bool, dln: float, mu: float, offset: float, bias: float) -> HostArray:
    first = 2**bias * _gamma_ratio((mu + 1 + bias) / 2, (mu + 1 - bias) / 2)
    frequencies = 2 * np.pi * np.fft.rfftfreq(n, dln)[1:]
    bins = np.append(first, np.exp(_log_bins(frequencies, mu, offset, bias)))
    if n % 2 == 0:
        bins[-1] = bins[-1].real
    bins = 1 / bins.conj() if inverse else bins
    if not np.isfinite(bins[0]):
        warn(UserWarning("singular transform; consider changing the bias"))
        bins[0] = 0
    return bins


def _transform(a: Any, inverse: bool, numbers: dict[str, float], out: Out) -> HostArray:
    x = operand(a)
    if not (n := x.shape[normalize_axis_index(-1, x.ndim)]):
        raise ValueError("a transform needs at least 1 point, not 0")
    if x.dtype.kind == "c":
        raise TypeError(f"a Hankel transform takes real data, not {x.dtype}")
    power = numbers["bias"] if inverse else -numbers["bias"]
    with np.errstate(all="ignore"):
        weights = np.exp(power * numbers["dln"] * (np.arange(n) - (n - 1) / 2))
        filtered = np.fft.irfft(np.fft.rfft(x * weights) * _bins(n, inverse, **numbers), n)
        exact = filtered[..., ::-1] * weights * np.exp(power * numbers["offset"])
        is_single = x.dtype.name in ("float16", "bfloat16", "float32") and not power
        return deliver(exact.astype(np.float32 if is_single else np.float64), out)
