"""The fast Hankel transforms of ``scipy.fft``: Hamilton's FFTLog (MNRAS 312, 257).

On a logarithmic grid the transform is a circular filter of the reversed samples. A bias weights
both the samples and the result by a power law.
"""

from __future__ import annotations

import importlib
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import NDArray

from numbagpu.arrays import Out
from numbagpu.fft import scipy_rules
from numbagpu.fft.convolution.filtering import add_filter
from numbagpu.fft.host_tables import add_table
from numbagpu.fft.operands import declare_result, reversed_along
from numbagpu.fft.rules import checked_length, complex_dtype
from numbagpu.ops.scalars import as_scalar
from numbagpu.ops.steps import add_product
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.frameworks import traced_as_constant
from numbagpu.runtime.dispatch.programs import Builder

__all__ = ["fht", "fhtoffset", "ifht"]


class _Transform(NamedTuple):
    dln: float
    mu: float
    offset: float
    bias: float
    inverse: bool

    @property
    def exponent(self) -> float:
        return self.bias if self.inverse else -self.bias


def fht(
    a: Any,
    dln: float,
    mu: float,
    offset: float = 0.0,
    bias: float = 0.0,
    *,
    out: Out | None = None,
    stream: Any = None,
) -> Out:
    """The fast Hankel transform along the last axis, as `scipy.fft.fht`.

    The first call with each length and set of numbers computes the coefficients on the host, and
    waits for their upload.

    Parameters
    ----------
    a : CUDA array
        Real samples on a logarithmic grid, at any strides.
    dln : float
        The spacing of the grid, ``log(r[1] / r[0])``.
    mu : float
        The order of the Bessel function.
    offset : float, default 0.0
        ``log(k r)`` at the centres of the two grids. `fhtoffset` gives a good one.
    bias : float, default 0.0
        The exponent of a power law that is taken out of the samples and put back in the result.
    out : CUDA array, optional
        Has the shape of the result, and any dtype that it casts to under the rule "same_kind". It
        may overlap `a` in any way.
    stream : stream, optional
        Where the work is queued, by default on the stream of `a`. The call does not wait for it.

    Returns
    -------
    CUDA array
        `out`, or else a new array of the shape of `a`. Without a bias it is float32 for float16,
        bfloat16 and float32 input. Otherwise it is float64.

    Raises
    ------
    TypeError
        If `a` or a number is complex, or the result does not cast to the dtype of `out`.
    ValueError
        If `dln` is 0, a number is not finite, the last axis is empty, or `out` has another shape.

    Warns
    -----
    UserWarning
        If the transform is singular. Its constant term is then dropped.

    Examples
    --------
    >>> r = np.logspace(-7, 1, 250)
    >>> dln = np.log(r[1] / r[0])
    >>> offset = ng.fft.fhtoffset(dln, 0.0, initial=-6 * np.log(10))
    >>> result = ng.fft.fht(ng.to_device(r * np.exp(-r * r / 2)), dln, 0.0, offset)
    >>> k = np.exp(offset) / r[::-1]
    >>> np.allclose(ng.to_host(result), k * np.exp(-k * k / 2), atol=1e-5)
    True
    """
    numbers = _checked(dln=dln, mu=mu, offset=offset, bias=bias)
    return run(plan_hankel, _Transform(*numbers, inverse=False), (a,), out, stream)


def ifht(
    A: Any,
    dln: float,
    mu: float,
    offset: float = 0.0,
    bias: float = 0.0,
    *,
    out: Out | None = None,
    stream: Any = None,
) -> Out:
    """The inverse of `fht` with the same numbers, as `scipy.fft.ifht`.

    Parameters
    ----------
    A : CUDA array
        A real transform along the last axis, at any strides.
    dln, mu, offset, bias, out, stream
        As for `fht`.

    Returns
    -------
    CUDA array
        `out`, or else a new array of the shape of `A`.

    See Also
    --------
    fht : Describes the dtypes and the errors.

    Examples
    --------
    >>> transform = ng.fft.fht(ng.to_device(np.float64([1, 2, 3, 4])), 0.1, 0.5)
    >>> np.allclose(ng.to_host(ng.fft.ifht(transform, 0.1, 0.5)), [1, 2, 3, 4])
    True
    """
    numbers = _checked(dln=dln, mu=mu, offset=offset, bias=bias)
    return run(plan_hankel, _Transform(*numbers, inverse=True), (A,), out, stream)


def fhtoffset(dln: float, mu: float, initial: float = 0.0, bias: float = 0.0) -> float:
    """The offset at which `fht` rings least, as `scipy.fft.fhtoffset`. It needs no device.

    Parameters
    ----------
    dln, mu, bias
        As for `fht`.
    initial : float, default 0.0
        The offset that is wanted.

    Returns
    -------
    float
        The offset nearest to `initial` at which the transform's last coefficient is real.

    Raises
    ------
    TypeError
        If a number is complex.
    ValueError
        If `dln` is 0, or a number is not finite.

    Examples
    --------
    >>> round(ng.fft.fhtoffset(0.1, 2.0, initial=0.5), 4)
    0.5455
    """
    numbers = _checked(dln=dln, mu=mu, initial=initial, bias=bias)
    kind = _Transform(*numbers, inverse=False)
    half_turns = float(_log_coefficients(kind, math.pi / kind.dln).imag) / math.pi
    return kind.offset + (half_turns - round(half_turns)) * kind.dln


@traced_as_constant
def _checked(**given: Any) -> tuple[float, float, float, float]:
    for name, value in given.items():
        if np.iscomplexobj(number := as_scalar(value, name)):
            raise TypeError(f"{name} must be real, not {value!r}")
        if not math.isfinite(number):
            raise ValueError(f"{name} must be finite, not {value!r}")
    dln, mu, offset, bias = map(float, given.values())
    if not dln:
        raise ValueError("dln cannot be 0; pass the grid's spacing, log(r[1] / r[0])")
    return dln, mu, offset, bias


def plan_hankel(builder: Builder, kind: _Transform) -> None:
    (x,) = builder.inputs
    axis = normalize_axis_index(-1, len(x.shape))
    n = checked_length(x.shape[axis])
    if x.dtype.kind == "c":
        raise TypeError(f"a Hankel transform takes real data, not {x.dtype}; pass .real and .imag")
    dtype = np.dtype(np.float64) if kind.bias else scipy_rules.floating(x.dtype)
    target = declare_result(builder, x.shape, dtype, x.order())
    if not math.isfinite(_first_bin(kind)):
        builder.warning = UserWarning(
            f"singular {'inverse ' * kind.inverse}transform, whose constant term is dropped; "
            "consider changing the bias"
        )
    if not x.size:
        return
    response = add_table(builder, _response, (kind, n), n // 2 + 1, complex_dtype(dtype))
    response = response.broadcast_to((*x.shape[:-1], n // 2 + 1))
    backwards = reversed_along(x, (axis,))
    if not kind.bias:
        add_filter(builder, backwards, response, target, axis, dtype)
        return
    weights = add_table(builder, _power_law, (kind.exponent * kind.dln, n), n, dtype)
    weights, data = weights.broadcast_to(x.shape), builder.temporary(x.shape, dtype)
    add_product(builder, backwards, reversed_along(weights, (axis,)), dtype, data)
    add_filter(builder, data, response, data, axis, dtype)
    add_product(builder, data, weights, dtype, target)


def _special() -> Any:
    return importlib.import_module("scipy.special")  # It takes a while.


def _log_coefficients(kind: _Transform, frequencies: Any) -> Any:
    """The logarithm of exp(-i w offset) 2^z Gamma((mu + 1 + z) / 2) / Gamma((mu + 1 - z) / 2),
    where z = bias + i w."""
    z, loggamma = kind.bias + 1j * frequencies, _special().loggamma
    ratio = loggamma((kind.mu + 1 + z) / 2) - loggamma((kind.mu + 1 - z) / 2)
    return ratio + z * math.log(2) - 1j * frequencies * kind.offset


def _first_bin(kind: _Transform) -> float:
    """Here either gamma function may have a pole, so their ratio is taken as a rising factorial."""
    above, below = (kind.mu + 1 + kind.bias) / 2, (kind.mu + 1 - kind.bias) / 2
    with np.errstate(all="ignore"):
        coefficient = np.exp2(kind.bias) * _special().poch(below, above - below)
        return float(1 / coefficient if kind.inverse else coefficient)


def _response(argument: tuple[_Transform, int]) -> NDArray[np.complex128]:
    """It includes the offset's share of the bias, which leaves both ends the same weights."""
    kind, n = argument
    frequencies = 2 * np.pi / (n * kind.dln) * np.arange(1, n // 2 + 1)
    rest = np.exp(_log_coefficients(kind, frequencies))
    if n % 2 == 0:
        rest[-1] = rest[-1].real
    first = _first_bin(kind)
    bins = np.append(
        first if math.isfinite(first) else 0, 1 / rest if kind.inverse else rest.conj()
    )
    return np.asarray(bins * np.exp(kind.exponent * kind.offset), np.complex128)


def _power_law(argument: tuple[float, int]) -> NDArray[np.float64]:
    rate, n = argument
    return np.exp(rate * (np.arange(n) - (n - 1) / 2))
