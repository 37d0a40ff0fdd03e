"""Which lengths transform quickly, for ``fft`` and for its reference."""

from __future__ import annotations

import functools
import itertools
import math
import operator

from numbagpu.core.layout import Ints

__all__ = ["next_fast_len", "prev_fast_len"]

_LARGEST_TARGET = (1 << 64) // 11  # As in SciPy.
_LARGEST_CUFFT_RADIX = 127
_REAL_PRIMES, _COMPLEX_PRIMES = (3, 5), (3, 5, 7, 11)


def next_fast_len(target: int, real: bool = False) -> int:
    """The least length from `target` up that transforms quickly, as in `scipy.fft`.

    Parameters
    ----------
    target : int
        The shortest length that will do.
    real : bool, default False
        Whether the length is for a real transform.

    Returns
    -------
    int
        A length with no prime factor above 11, or above 5 if `real`. A target of 0 gives 0.

    Raises
    ------
    TypeError
        If `target` is not an integer.
    ValueError
        If it is negative, or beyond SciPy's limit of ``2**64 // 11``.

    Examples
    --------
    >>> ng.fft.next_fast_len(1001), ng.fft.next_fast_len(1001, real=True)
    (1008, 1024)
    """
    return next_smooth(_checked(target), _REAL_PRIMES if real else _COMPLEX_PRIMES)


def prev_fast_len(target: int, real: bool = False) -> int:
    """The greatest length up to `target` that transforms quickly, as in `scipy.fft`.

    Parameters
    ----------
    target : int
        The longest length that will do.
    real
        As for `next_fast_len`.

    Returns
    -------
    int
        A length with no prime factor above 11, or above 5 if `real`. A target of 0 gives 0.

    See Also
    --------
    next_fast_len : Describes the errors.

    Examples
    --------
    >>> ng.fft.prev_fast_len(1023), ng.fft.prev_fast_len(1023, real=True)
    (1008, 1000)
    """
    return _previous_smooth(_checked(target), _REAL_PRIMES if real else _COMPLEX_PRIMES)


def _checked(target: int) -> int:
    target = operator.index(target)
    if not 0 <= target <= _LARGEST_TARGET:
        raise ValueError(f"target must be a length from 0 to {_LARGEST_TARGET}, not {target}")
    return target


@functools.lru_cache(256)
def next_smooth(target: int, primes: Ints) -> int:
    """The least length from ``target`` up whose odd prime factors are all among ``primes``."""
    return target and min(doubled_to(target, odd) for odd in _odd_parts(2 * target, primes))


def doubled_to(target: int, odd: int) -> int:
    """The least length from ``target`` up that is ``odd`` times a power of two."""
    return odd << ((target - 1) // odd).bit_length()


@functools.lru_cache(256)
def _previous_smooth(target: int, primes: Ints) -> int:
    odd_parts = _odd_parts(target, primes)
    return target and max(odd << (target // odd).bit_length() - 1 for odd in odd_parts)


@functools.lru_cache(4096)
def prime_factors(n: int) -> Ints:
    """In ascending order, with repeats."""
    factors = []
    for factor in itertools.chain([2], range(3, math.isqrt(n) + 1, 2)):
        if factor * factor > n:
            break
        while n % factor == 0:
            factors.append(factor)
            n //= factor
    return (*factors, n) if n > 1 else tuple(factors)


def has_large_prime(n: int) -> bool:
    """Whether cuFFT has no radix for one of its factors."""
    return any(factor > _LARGEST_CUFFT_RADIX for factor in prime_factors(n))


def _odd_parts(limit: int, primes: Ints) -> list[int]:
    """Every product of the primes, up to ``limit``."""
    products = [1]
    for prime in primes:
        multiples = products
        while multiples := [n * prime for n in multiples if n * prime <= limit]:
            products += multiples
    return products
