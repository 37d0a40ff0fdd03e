"""The circle FFT over M31 on NumPy arrays, and its definition by direct evaluation.

Residues are held as int64, in which the sum of two products still fits.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from numbagpu.core import circle_rules as rules
from numbagpu.core.circle_rules import P
from numbagpu.reference.arrays import queued
from numbagpu.reference.checks import (
    HostArray,
    Out,
    on_host,
    writable,
)
from numbagpu.reference.elementwise import bit_reverse

__all__ = [
    "domain",
    "eval_at_point",
    "evaluate",
    "evaluate_directly",
    "fft_layer",
    "from_storage_order",
    "interpolate",
    "lde",
    "to_storage_order",
    "twiddles",
]

_Pair: TypeAlias = tuple[Any, Any]  # A point (x, y), or x + y i: the group's sum is CM31's product.

_GENERATOR = (2, 1268011823)  # Of the whole circle, which has 2^31 points.


@queued
def evaluate(
    coefficients: Any,
    log_blowup: int = 0,
    *,
    out: Out = None,
    order: str = "storage",
    check: bool = False,
    stream: Any = None,
) -> HostArray:
    """Each column's polynomial on the domain that is ``2**log_blowup`` times as long.

    See Also
    --------
    numbagpu.circle.evaluate

    Examples
    --------
    >>> ng.reference.circle.evaluate(np.uint32([7, 0]), log_blowup=1).tolist()
    [7, 7, 7, 7]
    """
    rules.check_order(order)
    source, log_n = _columns("coefficients", coefficients, allow_one_word=True)
    log_m = rules.extended_log_size(log_n, log_blowup)
    target = _target(out, (*source.shape[:-1], 1 << log_m), source.dtype)
    words = _residues("coefficients", source, check)
    return _store(target, _reordered(_evaluate(words, log_m), order))


@queued
def interpolate(
    values: Any, *, out: Out = None, order: str = "storage", check: bool = False, stream: Any = None
) -> HostArray:
    """The coefficients that `evaluate` turns into these values.

    See Also
    --------
    numbagpu.circle.interpolate

    Examples
    --------
    >>> ng.reference.circle.interpolate(np.uint32([7, 7, 7, 7])).tolist()
    [7, 0, 0, 0]
    """
    rules.check_order(order)
    source, log_n = _columns("values", values)
    target = _target(out, source.shape, source.dtype)
    words = _residues("values", source, check)
    return _store(target, _interpolate(_reordered(words, order), log_n))


@queued
def lde(
    values: Any,
    log_blowup: int,
    *,
    out: Out = None,
    coefficients_out: Out = None,
    order: str = "storage",
    check: bool = False,
    stream: Any = None,
) -> HostArray:
    """``evaluate(interpolate(values), log_blowup)``, which keeps the coefficients if asked.

    See Also
    --------
    numbagpu.circle.lde

    Examples
    --------
    >>> ng.reference.circle.lde(np.uint32([7, 7]), 1).tolist()
    [7, 7, 7, 7]
    """
    rules.check_order(order)
    source, log_n = _columns("values", values)
    log_m = rules.extended_log_size(log_n, log_blowup)
    target = _target(out, (*source.shape[:-1], 1 << log_m), source.dtype)
    kept = _target(coefficients_out, source.shape, source.dtype, "coefficients_out")
    if np.shares_memory(kept, target):
        raise rules.overlapping_outputs()
    interpolate(source, out=kept, order=order, check=check)
    return evaluate(kept, log_blowup, out=target, order=order)


@queued
def eval_at_point(
    coefficients: Any, x: Any, y: Any, *, out: Out = None, check: bool = False, stream: Any = None
) -> HostArray:
    """Each column's polynomial at one QM31 point, giving (..., 4), or at K, giving (..., K, 4).

    See Also
    --------
    numbagpu.circle.eval_at_point

    Examples
    --------
    >>> ng.reference.circle.eval_at_point(np.uint32([7, 1]), (1, 2, 3, 4), (5, 6, 7, 8)).tolist()
    [12, 6, 7, 8]
    """
    xs, ys = rules.points(x, y)
    source, log_n = _columns("coefficients", coefficients, allow_one_word=True)
    target = _target(out, (*source.shape[:-1], *xs.shape), source.dtype)
    words = _residues("coefficients", source, check)
    for k in np.ndindex(xs.shape[:-1]):
        target[(..., *k, slice(None))] = _fold(words, log_n, xs[k], ys[k])
    return target


@queued
def to_storage_order(trace: Any, *, out: Out = None, stream: Any = None) -> HostArray:
    """Moves the consecutive rows of a trace to where the transforms expect them.

    See Also
    --------
    numbagpu.circle.to_storage_order

    Examples
    --------
    >>> ng.reference.circle.to_storage_order(np.uint32([0, 1, 2, 3])).tolist()
    [0, 3, 2, 1]
    """
    return _exchange_rows("trace", trace, out)


@queued
def from_storage_order(values: Any, *, out: Out = None, stream: Any = None) -> HostArray:
    """Moves values in storage order to the consecutive rows of a trace.

    See Also
    --------
    numbagpu.circle.from_storage_order

    Examples
    --------
    >>> ng.reference.circle.from_storage_order(np.uint32([0, 3, 2, 1])).tolist()
    [0, 1, 2, 3]
    """
    return _exchange_rows("values", values, out)


@queued
def domain(log_n: int, *, order: str = "storage", stream: Any = None) -> HostArray:
    """The x and the y of the domain's ``2**log_n`` points, as two rows of a NumPy array.

    See Also
    --------
    numbagpu.circle.domain

    Examples
    --------
    >>> ng.reference.circle.domain(3).shape
    (2, 8)
    """
    rules.check_order(order)
    log_n = rules.domain_log_size(log_n)
    x, y = _reversed_coset(log_n - 1, log_n + 1)
    points = np.empty((2, 1 << log_n), np.uint32)
    points[:, 0::2] = x, y
    points[:, 1::2] = x, -y % P
    return _reordered(points, order)


@queued
def twiddles(log_n: int, layer: int, *, inverse: bool = False, stream: Any = None) -> HostArray:
    """The ``2**(log_n - 1 - layer)`` factors of one layer, or their reciprocals.

    See Also
    --------
    numbagpu.circle.twiddles

    Examples
    --------
    >>> ng.reference.circle.twiddles(4, layer=1).shape
    (4,)
    """
    log_n = rules.domain_log_size(log_n)
    return _twiddles(log_n, rules.layer_number(log_n, layer), inverse).astype(np.uint32)


@queued
def fft_layer(
    values: HostArray, layer: int, twiddles: Any, *, inverse: bool = False, stream: Any = None
) -> HostArray:
    """One layer of butterflies, in place. The inverse takes reciprocals, and does not halve.

    See Also
    --------
    numbagpu.circle.fft_layer

    Examples
    --------
    >>> ng.reference.circle.fft_layer(np.uint32([10, 1]), 0, np.uint32([3])).tolist()
    [13, 7]
    """
    target, log_n = _columns("values", values)
    writable(values, "values")
    layer, factors = rules.layer_number(log_n, layer), on_host(twiddles)
    rules.check_twiddles(factors.shape, factors.dtype, log_n, layer)
    words = _residues("values", target)
    return _store(values, _layer(words, layer, _residues("twiddles", factors), inverse))


def evaluate_directly(coefficients: Any, log_blowup: int = 0) -> HostArray:
    """What `evaluate` means: at each point, the sum over the basis. It takes quadratic time.

    Parameters
    ----------
    coefficients : numpy.ndarray
        Columns of 32-bit words along the last axis, whose length is a power of two.
    log_blowup : int, default 0
        The domain is ``2**log_blowup`` times as long as a column.

    Returns
    -------
    numpy.ndarray
        Each column's values, in storage order.

    Raises
    ------
    TypeError
        If the words are not 32-bit integers.
    ValueError
        If the length is not a power of two, or the domain is out of range.

    Examples
    --------
    >>> ng.reference.circle.evaluate_directly(np.uint32([7, 0]), log_blowup=1).tolist()
    [7, 7, 7, 7]
    """
    source, log_n = _columns("coefficients", coefficients, allow_one_word=True)
    log_m = rules.extended_log_size(log_n, log_blowup)
    words, half = _residues("coefficients", source), 1 << (log_m - 1)
    values = np.empty((*source.shape[:-1], 2 * half), source.dtype)
    for position in range(2 * half):
        negated, t = divmod(int(f"{position:0{log_m}b}"[::-1], 2), half)
        x, y = _point(-(4 * t + 1) if negated else 4 * t + 1, log_m + 1)
        basis, factor = np.ones(1, np.int64), y
        for k in range(log_n):
            basis = np.concatenate([basis, basis * factor % P])
            factor = (2 * factor * factor - 1) % P if k else x
        values[..., position] = (words * basis % P).sum(-1) % P
    return values


# Operands


def _columns(name: str, x: Any, *, allow_one_word: bool = False) -> tuple[HostArray, int]:
    array = on_host(x)
    log_n = rules.column_log_size(name, array.shape, array.dtype, allow_one_word=allow_one_word)
    return array, log_n


def _target(out: Out, shape: tuple[int, ...], dtype: Any, name: str = "out") -> HostArray:
    if out is None:
        return np.empty(shape, dtype)
    rules.check_out(name, writable(out, name).shape, out.dtype, shape)
    return out


def _residues(name: str, source: HostArray, check: bool = False) -> HostArray:
    """A new array, so that the result may overwrite the source."""
    words = source.view(np.uint32)
    if check and (words > P).any():
        index = tuple(map(int, np.unravel_index(np.argmax(words > P), words.shape)))
        raise rules.word_above_p(name, int(words[index]), index)
    return words.astype(np.int64) % P


def _store(target: HostArray, words: HostArray) -> HostArray:
    target.view(np.uint32)[...] = words
    return target


# Orders


def _reordered(words: HostArray, order: str) -> HostArray:
    """From storage order to ``order``, or back."""
    return bit_reverse(words) if order == "natural" else words


def _exchange_rows(name: str, x: Any, out: Out) -> HostArray:
    """The map between coset order and storage order, which is its own inverse."""
    source, _ = _columns(name, x)
    target, rows = _target(out, source.shape, source.dtype), source.view(np.uint32)
    return _store(target, bit_reverse(np.concatenate([rows[..., ::2], rows[..., ::-2]], -1)))


# The fast transform


def _evaluate(coefficients: HostArray, log_m: int) -> HostArray:
    words = np.zeros((*coefficients.shape[:-1], 1 << log_m), np.int64)
    words[..., : coefficients.shape[-1]] = coefficients
    for layer in reversed(range(log_m)):
        words = _layer(words, layer, _twiddles(log_m, layer, False), False)
    return words


def _interpolate(words: HostArray, log_n: int) -> HostArray:
    for layer in range(log_n):
        words = _layer(words, layer, _twiddles(log_n, layer, True), True)
    return _reduced(words * pow(2, -log_n, P))


def _layer(words: HostArray, layer: int, factors: HostArray, inverse: bool) -> HostArray:
    blocks = words.reshape(*words.shape[:-1], len(factors), 2, 1 << layer)
    a, d, w = blocks[..., 0, :], blocks[..., 1, :], factors[:, None]
    halves = (a + d, (a - d) * w) if inverse else (a + w * d, a - w * d)
    return _reduced(np.stack(halves, -2)).reshape(words.shape)


def _twiddles(log_n: int, layer: int, inverse: bool) -> HostArray:
    bits = log_n - 1 - layer
    factors = _reversed_coset(bits, bits + 3)[0] if layer else _reversed_coset(bits, bits + 2)[1]
    return _reciprocals(factors) if inverse else factors


def _fold(words: HostArray, log_n: int, x: HostArray, y: HostArray) -> HostArray:
    """The value at one point, by halving the columns ``log_n`` times."""
    folded = np.zeros((4, *words.shape), np.int64)
    folded[0] = words
    factor = y.astype(np.int64)
    for k in range(log_n):
        folded = _reduced(folded[..., 0::2] + _qm31_product(factor, folded[..., 1::2]))
        factor = (2 * _qm31_product(factor, factor) - (1, 0, 0, 0)) % P if k else x.astype(np.int64)
    return np.moveaxis(folded[..., 0], 0, -1)


# The fields and the circle


def _reduced(z: HostArray) -> HostArray:
    multiple: HostArray = z // P * P  # NumPy vectorises this division, but not a remainder.
    return z - multiple


def _reciprocals(a: HostArray) -> HostArray:
    """Of 2^k residues. Each pair shares the reciprocal of its product."""
    if len(a) == 1:
        return np.array([pow(int(a[0]), -1, P)], np.int64)
    pairs = a.reshape(-1, 2)
    shared = _reciprocals(_reduced(pairs[:, 0] * pairs[:, 1]))
    return _reduced(pairs[:, ::-1] * shared[:, None]).ravel()


def _cm31_product(p: _Pair, q: _Pair) -> _Pair:
    return _reduced(p[0] * q[0] - p[1] * q[1]), _reduced(p[0] * q[1] + p[1] * q[0])


def _qm31_product(p: HostArray, q: HostArray) -> HostArray:
    """(A + B u)(C + D u) with u^2 = 2 + i. The four words lie along the first axis."""
    a, b, c, d = (p[0], p[1]), (p[2], p[3]), (q[0], q[1]), (q[2], q[3])
    left = [*_cm31_product(a, c), *_cm31_product(a, d)]
    right = [*_cm31_product((2, 1), _cm31_product(b, d)), *_cm31_product(b, c)]
    return _reduced(np.add(left, right))


def _point(multiple: int, log_order: int) -> _Pair:
    """That multiple of the generator of order 2^log_order."""
    total = (1, 0)
    for bit in f"{(multiple << (31 - log_order)) % 2**31:b}":
        total = _cm31_product(total, total)
        if bit == "1":
            total = _cm31_product(total, _GENERATOR)
    return total


def _reversed_coset(bits: int, log_order: int) -> tuple[HostArray, HostArray]:
    """``_point(4 t + 1, log_order)`` for each t of that many bits, in bit-reversed order."""
    x, y = (np.array([word], np.int64) for word in _point(1, log_order))
    for bit in reversed(range(bits)):
        more_x, more_y = _cm31_product((x, y), _point(4 << bit, log_order))
        x, y = np.concatenate([x, more_x]), np.concatenate([y, more_y])
    return x, y
