"""The circle's domains and twiddles, which one kernel lists from a few points of the group."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from numbagpu.arrays import Array
from numbagpu.circle import arithmetic
from numbagpu.circle.field import cm31_mul, m31_inverse, m31_mul, m31_neg, m31_sub
from numbagpu.circle.operands import WORD
from numbagpu.core import circle_rules as rules
from numbagpu.core.circle_group import IDENTITY, Point, add_points, generator
from numbagpu.core.circle_rules import MAX_LOG_SIZE
from numbagpu.core.layout import View
from numbagpu.jit.intrinsics.access import storer
from numbagpu.jit.intrinsics.indexing import block_index, thread_index
from numbagpu.jit.language import cuda, device_function, types
from numbagpu.jit.straight_line import straight_line
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.launcher import Kernel, Launch
from numbagpu.runtime.dispatch.programs import Builder

__all__ = ["domain", "twiddles"]

_THREAD_BITS, _PER_THREAD_BITS = 8, 5
_THREADS, _PER_THREAD = 1 << _THREAD_BITS, 1 << _PER_THREAD_BITS
_store, _doubled = storer(1), straight_line(arithmetic.doubled)


def domain(log_n: int, *, order: str = "storage", stream: Any = None) -> Array:
    """List the points at which a column of 2^log_n words has its values.

    Parameters
    ----------
    log_n : int
        From 1 to 30.
    order : {"storage", "natural"}, default "storage"
        The order of the points.
    stream : stream, optional
        Where the work is queued, by default on Numba's default stream.

    Returns
    -------
    Array
        A new uint32 array of shape (2, 2^log_n): a row of x, then a row of y.

    Raises
    ------
    ValueError
        If ``log_n`` is out of range, or ``order`` is unknown.

    Examples
    --------
    >>> x, y = ng.to_host(ng.circle.domain(2)).astype("int64")
    >>> ((x * x + y * y) % ng.circle.P).tolist()
    [1, 1, 1, 1]
    """
    rules.check_order(order)
    return run(_plan_domain, (rules.domain_log_size(log_n), order), (), None, stream)


def twiddles(log_n: int, layer: int, *, inverse: bool = False, stream: Any = None) -> Array:
    """List the twiddles of one layer of a transform, for ``fft_layer``.

    Parameters
    ----------
    log_n : int
        The log length of the columns, from 1 to 30.
    layer : int
        From 0 to ``log_n - 1``. Layer l pairs words that are 2^l apart.
    inverse : bool, default False
        Whether to list their reciprocals, which ``interpolate``'s layers take.
    stream : stream, optional
        Where the work is queued, by default on Numba's default stream.

    Returns
    -------
    Array
        A new uint32 array of 2^(log_n - 1 - layer) residues.

    Raises
    ------
    ValueError
        If ``log_n`` or ``layer`` is out of range.

    Examples
    --------
    >>> w, reciprocals = ng.circle.twiddles(3, 1), ng.circle.twiddles(3, 1, inverse=True)
    >>> (ng.to_host(w).astype("int64") * ng.to_host(reciprocals) % ng.circle.P).tolist()
    [1, 1]
    """
    log_n = rules.domain_log_size(log_n)
    parameters = (log_n, rules.layer_number(log_n, layer), bool(inverse))
    return run(_plan_twiddles, parameters, (), None, stream)


def _plan_domain(builder: Builder, parameters: tuple[int, str]) -> None:
    """A domain is a half coset and its mirror image, so one bit of the index only negates y."""
    log_n, order = parameters
    start, steps, _ = half_coset(log_n - 1)
    steps, mirror = [IDENTITY, *steps], 1
    if order == "natural":
        steps, mirror = steps[::-1], 1 << log_n - 1
    rows = builder.result((2, 1 << log_n), WORD)
    builder.steps.append(Coordinates(start, steps).launch(rows.narrow(0, 0, 1)))
    builder.steps.append(Coordinates(start, steps, mirror).of_y().launch(rows.narrow(0, 1, 2)))


def _plan_twiddles(builder: Builder, parameters: tuple[int, int, bool]) -> None:
    log_n, layer, inverse = parameters
    log_count = log_n - 1 - layer
    words = layer_twiddles(log_count) if layer else half_coset(log_count).of_y()
    builder.steps.append(words.launch(builder.result((1 << log_count,), WORD), inverse))


class Coordinates(NamedTuple):
    """A list of one coordinate of many points.

    Word ``h`` is the x of ``start`` plus ``steps[i]`` for each set bit ``i`` of ``h``, negated if
    ``h`` has a bit of ``mirror``.
    """

    start: Point
    steps: Sequence[Point]
    mirror: int = 0

    def of_y(self) -> Coordinates:
        """A quarter turn takes y to x."""
        return self._replace(start=add_points(self.start, generator(2)))

    def launch(self, target: View, inverse: bool = False, doubled: bool = False) -> Launch:
        """Fills a dense view. With ``inverse`` it gets the reciprocals, so no word may be zero."""
        steps = (*self.steps, *[IDENTITY] * (MAX_LOG_SIZE - len(self.steps)))
        offsets = [IDENTITY]  # From a thread's first point to each of its points.
        for step in steps[_THREAD_BITS : _THREAD_BITS + _PER_THREAD_BITS]:
            offsets += [add_points(point, step) for point in offsets]
        count = 1 << len(self.steps)
        form = (count, self.mirror, int(inverse), int(doubled))
        kernel, blocks = Kernel(coordinates, (), _THREADS), -(-count // (_THREADS * _PER_THREAD))
        return Launch(kernel, blocks, (target,), (form, self.start, steps, tuple(offsets)))


def half_coset(log_size: int) -> Coordinates:
    """Half of the domain of twice that size, bit-reversed."""
    return Coordinates(generator(log_size + 2), [generator(i + 1) for i in range(log_size)])


def layer_twiddles(log_count: int) -> Coordinates:
    """The twiddles of a layer, other than layer 0, that has 2^log_count of them.

    Each serves a point and its antipode, so they are every other point of a half coset.
    """
    start, steps, _ = half_coset(log_count + 1)
    return Coordinates(start, steps[1:])


@device_function
def _words(point: Any) -> Any:
    return types.uint32(point[0]), types.uint32(point[1])


@device_function
def _invert_all(words: Any) -> None:
    """One inversion serves all: each reciprocal is the others' product over the whole product."""
    before = cuda.local.array(_PER_THREAD, types.uint32)
    product = types.uint32(1)
    for k in range(_PER_THREAD):
        before[k], product = product, m31_mul(product, words[k])
    product = m31_inverse(product)
    for k in range(_PER_THREAD - 1, -1, -1):
        words[k], product = m31_mul(product, before[k]), m31_mul(product, words[k])


def coordinates() -> Callable[..., None]:
    def list_coordinates(target: int, form: Any, start: Any, steps: Any, offsets: Any) -> None:
        count, mirror, inverse, doubled = form
        words = cuda.local.array(_PER_THREAD, types.uint32)
        first = block_index() * _THREADS * _PER_THREAD + thread_index()
        point = _words(start)
        for bit in range(MAX_LOG_SIZE):
            if first >> bit & 1:
                point = cm31_mul(point, _words(steps[bit]))
        for k in range(_PER_THREAD):
            words[k] = m31_sub(m31_mul(point[0], offsets[k][0]), m31_mul(point[1], offsets[k][1]))
        if inverse:
            _invert_all(words)
        for k in range(_PER_THREAD):
            index = first + k * _THREADS
            word = m31_neg(words[k]) if index & mirror else words[k]
            words[k] = _doubled(word) if doubled else word
            if index < count:
                _store(target + 4 * index, words, k)

    return list_coordinates
