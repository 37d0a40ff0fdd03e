"""``next_fast_len`` and ``prev_fast_len``, for ``fft`` and for its reference."""

from __future__ import annotations

import functools
import operator

_LARGEST_TARGET = (1 << 64) // 11  # As in SciPy.


def next_fast_len(target: int, real: bool = False) -> int:
    """The least length from ``target`` up with no prime factor above 11, or above 5 if ``real``."""
    return _next(_checked(target), bool(real))


def prev_fast_len(target: int, real: bool = False) -> int:
    """The greatest length up to ``target`` with no prime factor above 11, or 5 if ``real``."""
    return _previous(_checked(target), bool(real))


def _checked(target: int) -> int:
    target = operator.index(target)
    if not 0 <= target <= _LARGEST_TARGET:
        raise ValueError(f"target must be a length from 0 to {_LARGEST_TARGET}, not {target}")
    return target


@functools.lru_cache(256)
def _next(target: int, real: bool) -> int:
    odd_parts = _odd_parts(2 * target, real)
    return target and min(odd << ((target - 1) // odd).bit_length() for odd in odd_parts)


@functools.lru_cache(256)
def _previous(target: int, real: bool) -> int:
    odd_parts = _odd_parts(target, real)
    return target and max(odd << (target // odd).bit_length() - 1 for odd in odd_parts)


def _odd_parts(limit: int, real: bool) -> list[int]:
    """Every product of the permitted odd primes, up to ``limit``."""
    products = [1]
    for prime in (3, 5) if real else (3, 5, 7, 11):
        multiples = products
        while multiples := [n * prime for n in multiples if n * prime <= limit]:
            products += multiples
    return products
