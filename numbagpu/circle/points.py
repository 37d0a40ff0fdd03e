"""Lists coordinates of the circle's points on the GPU: domains and twiddles are such lists."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from numbagpu.circle import arithmetic
from numbagpu.circle.field import cm31_mul, m31_inverse, m31_mul, m31_neg, m31_sub, on_words
from numbagpu.core.circle_rules import MAX_LOG_SIZE, P
from numbagpu.core.layout import View
from numbagpu.jit.intrinsics.access import storer
from numbagpu.jit.intrinsics.indexing import block_index, thread_index
from numbagpu.jit.language import cuda, device_function, intrinsic, types
from numbagpu.runtime.dispatch.launcher import Kernel, Launch

Point = tuple[int, int]
ZERO: Point = (1, 0)

_THREAD_BITS, _HELD_BITS = 8, 5
_THREADS, _HELD = 1 << _THREAD_BITS, 1 << _HELD_BITS
_store = storer(1)


def plus(a: Point, b: Point) -> Point:
    return (a[0] * b[0] - a[1] * b[1]) % P, (a[0] * b[1] + a[1] * b[0]) % P


@functools.cache
def generator(log_order: int) -> Point:
    """stwo's generator of the subgroup of that order."""
    if log_order == 31:
        return 2, 1268011823
    return plus(generator(log_order + 1), generator(log_order + 1))


class Listing(NamedTuple):
    """Word ``h`` is the x of ``start`` plus ``steps[i]`` for each set bit ``i`` of ``h``, negated
    if ``h`` has a bit of ``mirror``."""

    start: Point
    steps: Sequence[Point]
    mirror: int = 0

    def of_y(self) -> Listing:
        """A quarter turn takes y to x."""
        return self._replace(start=plus(self.start, generator(2)))


def half_coset(log_size: int) -> Listing:
    """Half of the domain of twice that size, bit-reversed."""
    return Listing(generator(log_size + 2), [generator(i + 1) for i in range(log_size)])


def layer_twiddles(log_count: int) -> Listing:
    """The twiddles of any layer but the first that has so many. Each serves a point and its
    antipode, so they are every other point of a half coset."""
    start, steps, _ = half_coset(log_count + 1)
    return Listing(start, steps[1:])


def launch_for(listing: Listing, target: View, inverse: bool, as_factors: bool = False) -> Launch:
    """``target`` is dense. With ``inverse`` it gets the reciprocals, so no word may be zero."""
    steps = (*listing.steps, *[ZERO] * (MAX_LOG_SIZE - len(listing.steps)))
    held = [ZERO]
    for step in steps[_THREAD_BITS : _THREAD_BITS + _HELD_BITS]:
        held += [plus(point, step) for point in held]
    count = 1 << len(listing.steps)
    form = (count, listing.mirror, int(inverse), int(as_factors))
    constants = (form, listing.start, steps, tuple(held))
    return Launch(
        Kernel(coordinates, (), _THREADS), -(-count // (_THREADS * _HELD)), (target,), constants
    )


@intrinsic
def _to_factor(_: Any, word: Any) -> Any:
    return on_words(arithmetic.to_factor, word)


@device_function
def _words(point: Any) -> Any:
    return types.uint32(point[0]), types.uint32(point[1])


@device_function
def _invert_all(words: Any) -> None:
    """One inversion serves all: each reciprocal is the others' product over the whole product."""
    before = cuda.local.array(_HELD, types.uint32)
    product = types.uint32(1)
    for k in range(_HELD):
        before[k], product = product, m31_mul(product, words[k])
    product = m31_inverse(product)
    for k in range(_HELD - 1, -1, -1):
        words[k], product = m31_mul(product, before[k]), m31_mul(product, words[k])


def coordinates() -> Callable[..., None]:
    def list_coordinates(target: int, form: Any, start: Any, steps: Any, held: Any) -> None:
        count, mirror, inverse, as_factors = form
        words = cuda.local.array(_HELD, types.uint32)
        first = block_index() * _THREADS * _HELD + thread_index()
        point = _words(start)
        for bit in range(MAX_LOG_SIZE):
            if first >> bit & 1:
                point = cm31_mul(point, _words(steps[bit]))
        for k in range(_HELD):
            words[k] = m31_sub(m31_mul(point[0], held[k][0]), m31_mul(point[1], held[k][1]))
        if inverse:
            _invert_all(words)
        for k in range(_HELD):
            index = first + k * _THREADS
            word = m31_neg(words[k]) if index & mirror else words[k]
            words[k] = _to_factor(word) if as_factors else word
            if index < count:
                _store(target + 4 * index, words, k)

    return list_coordinates
