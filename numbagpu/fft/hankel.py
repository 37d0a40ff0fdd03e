"""The fast Hankel transforms of ``scipy.fft``: Hamilton's FFTLog (MNRAS 312, 257).

On a logarithmic grid the transform is a circular filter of the reversed samples. A bias weights
both the samples and the result by a power law.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import NDArray

from numbagpu.arrays import Out
from numbagpu.core.errors import MissingLibraryError
from numbagpu.fft import scipy_rules
from numbagpu.fft.convolution import spectra
from numbagpu.fft.convolution.filtering import add_filter
from numbagpu.fft.convolution.products import add_product
from numbagpu.fft.host_tables import add_table
from numbagpu.fft.rules import checked_length
from numbagpu.ops.scalars import as_scalar
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.frameworks import traced_as_constant
from numbagpu.runtime.dispatch.programs import Builder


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
    """The Hankel transform of order ``mu`` along the last axis, sampled ``dln`` apart in log r."""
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
    """The inverse of ``fht`` with the same arguments."""
    numbers = _checked(dln=dln, mu=mu, offset=offset, bias=bias)
    return run(plan_hankel, _Transform(*numbers, inverse=True), (A,), out, stream)


def fhtoffset(dln: float, mu: float, initial: float = 0.0, bias: float = 0.0) -> float:
    """The offset nearest to ``initial`` at which ``fht`` rings least: its last bin is then real."""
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
    target = spectra.declare_result(builder, x.shape, dtype, x.order())
    if not math.isfinite(_first_bin(kind)):
        builder.warning = UserWarning(
            f"singular {'inverse ' * kind.inverse}transform, whose constant term is dropped; "
            "consider changing the bias"
        )
    if not x.size:
        return
    response = add_table(builder, _response, (kind, n), n // 2 + 1, np.result_type(dtype, 1j))
    response = response.broadcast_to((*x.shape[:-1], n // 2 + 1))
    backwards = spectra.reversed_along(x, (axis,))
    if not kind.bias:
        add_filter(builder, backwards, response, target, axis, n)
        return
    weights = add_table(builder, _power_law, (kind.exponent * kind.dln, n), n, dtype)
    weights, data = weights.broadcast_to(x.shape), builder.temporary(x.shape, dtype)
    add_product(builder, backwards, spectra.reversed_along(weights, (axis,)), dtype, data)
    add_filter(builder, data, response, data, axis, n)
    add_product(builder, data, weights, dtype, target)


def _special() -> Any:
    try:
        import scipy.special
    except ImportError as error:
        raise MissingLibraryError(
            "the Hankel transforms need SciPy's gamma functions; install it with: pip install scipy"
        ) from error
    return scipy.special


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
