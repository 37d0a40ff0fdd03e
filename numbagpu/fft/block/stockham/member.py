"""One thread's part in its group's transform."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from numbagpu.fft.block.stockham.butterflies import (
    chirp,
    chirp_response,
    dft,
    roots,
    swapped,
    twiddles_of,
)
from numbagpu.fft.block.stockham.exchanges import Index, Lanes, Stage, gaps_for, stages_of
from numbagpu.fft.block.stockham.groups import ThreadGroup
from numbagpu.jit import symbolic
from numbagpu.jit.intrinsics.indexing import WARP
from numbagpu.jit.symbolic import Complex, Item, Pointer, Value, Variable, constant_table, select

MOST_TABULATED = 1024

Items = list[Complex]
Condition = Item | None  # None always holds.


def when(condition: Condition) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext() if condition is None else symbolic.only_if(condition)


def guarded(
    condition: Condition, make: Callable[[], list[Value]], otherwise: list[Value]
) -> list[Value]:
    """``make()``, which is not run where the condition does not hold."""
    if condition is None:
        return make()
    variables = [*map(Variable, otherwise)]
    with symbolic.only_if(condition):
        for variable, value in zip(variables, make(), strict=True):
            variable.value = value
    return [variable.value for variable in variables]


class SharedRow:
    """A group's own shared memory. Threads that only keep others company are not ``active``."""

    def __init__(self, start: Pointer, stride: int = 1, active: Condition = None) -> None:
        self._start, self._stride, self.active = start, stride, active

    def read(self, index: Index) -> Complex:
        return index.scaled(self._stride).added_to(self._start).load()[0]  # type: ignore[no-any-return]

    def write(self, index: Index, value: Complex) -> None:
        index.scaled(self._stride).added_to(self._start).store(value)

    def read_all(self, indices: Sequence[Index], *_: int) -> Items:
        return [self.read(index) for index in indices]


class Member:
    """``indices`` are those of its items. The last may not exist, and then repeats a neighbour's.

    With ``whole_warps``, every lane of a warp runs the same code for some group.
    """

    def __init__(
        self, group: ThreadGroup, thread: Item, shared: SharedRow, lanes: Lanes, whole_warps: bool
    ) -> None:
        self.group, self.thread, self.shared, self._lanes = group, thread.to("int32"), shared, lanes
        self._within_warp = whole_warps and WARP % group.threads == 0
        self.indices = [Index(self.thread, k * group.threads) for k in range(group.per_thread)]
        self.exists: list[Condition] = [None] * group.per_thread
        if rest := group.n % group.threads:
            self.exists[-1] = exists = self.thread < rest
            self.indices[-1] = self.indices[-1]._replace(own=select(exists, self.thread, rest - 1))

    def wait(self) -> None:
        (symbolic.syncwarp if self._within_warp else symbolic.syncthreads)()

    def publish(self, writes: Iterable[tuple[Index, Complex, Condition]]) -> SharedRow:
        """Leaves values in shared memory for the whole group. That may be in use until the call."""
        self.wait()
        with when(self.shared.active):
            for index, value, condition in writes:
                with when(condition):
                    self.shared.write(index, value)
        self.wait()
        return self.shared

    def share(self, items: Items, following: Complex | None = None) -> SharedRow:
        """Publishes the items in order. Item ``n`` is thread 0's ``following``, or else item 0."""
        last = Index(0, self.group.n), following or items[0], self.thread == 0
        return self.publish([*zip(self.indices, items, self.exists, strict=True), last])

    def total(self, value: Complex) -> Complex:
        """The sum over the group, in two steps of about the root of its size."""
        threads = self.group.threads
        sums = max(d for d in range(1, math.isqrt(threads) + 1) if threads % d == 0)
        shared, own = self.publish([(Index(self.thread), value, None)]), self.thread % sums
        value = sum_of([shared.read(Index(own, k)) for k in range(0, threads, sums)])
        if sums == 1:
            return value
        shared = self.publish([(Index(own), value, self.thread < sums)])
        return sum_of([shared.read(Index(0, k)) for k in range(sums)])

    def tabulated(self, values: np.ndarray) -> Items:
        """The entries at its indices, of a table that the kernel carries."""
        table = constant_table(values.astype(self.group.dtype))
        return [index.added_to(table).load()[0] for index in self.indices]

    def twiddles(self, period: int, factor: complex = 1, may_tabulate: bool = True) -> Items:
        """``factor`` exp(-2 pi i m / period) at its indices. A table spares two roundings."""
        n, threads, dtype = self.group.n, self.group.threads, self.group.dtype
        if may_tabulate and n <= MOST_TABULATED:
            return self.tabulated(factor * roots(np.arange(n), period))
        table = constant_table(roots(np.arange(threads), period).astype(dtype))
        (own,) = (table + self.thread).load()
        return [own * (factor * roots(index.offset, period)) for index in self.indices]

    def fft(self, items: Items, inverse: bool = False, shift: float = 0.0) -> Items:
        """Unnormalised. Result ``j`` is taken at ``j + shift``, which only changes the twiddles."""
        transform = self._by_bluestein if self.group.is_padded else self._by_stages
        return swapped(transform(swapped(items, inverse), shift), inverse)

    def _by_bluestein(self, items: Items, shift: float) -> Items:
        (n, threads, _, dtype, _), length = self.group, self.group.length
        factors = chirp(n)
        before = self.tabulated(factors * roots(np.arange(n) * shift, n))
        items = [item * factor for item, factor in zip(items, before, strict=True)]
        if self.exists[-1] is not None:
            items[-1] = select(self.exists[-1], items[-1], 0)
        items += [symbolic.constant(0, dtype)] * (length // threads - len(items))
        response = chirp_response(factors, n, n, length) / length
        own = constant_table(response.astype(dtype)) + self.thread
        spectrum = self._by_stages(items, 0)
        spectrum = [item * (own + k * threads).load()[0] for k, item in enumerate(spectrum)]
        items = swapped(self._by_stages(swapped(spectrum), 0))
        after = self.tabulated(factors)
        return [item * factor for item, factor in zip(items, after, strict=False)]

    def _by_stages(self, items: Items, shift: float) -> Items:
        """A thread's butterflies of a stage are its rounds, and round ``d`` has items ``d::rounds``."""
        first, *others = stages_of(self.group)
        rounds = first.count // self.group.threads
        results = [self._join(first, d, items[d::rounds], shift) for d in range(rounds)]
        for stage, following in zip((first, *others), others, strict=False):
            results = self._exchange_and_join(stage, results, following, shift)
        return [each[q] for q in range(len(results[0])) for each in results]

    def _butterflies(self, stage: Stage) -> list[tuple[Index, Condition]]:
        threads = self.group.threads
        return [
            (Index(self.thread, first), self.thread < left if left < threads else None)
            for first in range(0, stage.count, threads)
            for left in [stage.count - first]
        ]

    def _join(self, stage: Stage, round: int, items: Items, shift: float) -> Items:
        threads = self.group.threads
        _, position = Index(self.thread, round * threads).divided(stage.done, threads)
        return dft(items, twiddles_of(stage, position, self.group.dtype, shift), bool(shift))

    def _exchange_and_join(
        self, stage: Stage, results: list[Items], following: Stage, shift: float
    ) -> list[Items]:
        threads, span = self.group.threads, stage.done * stage.radix
        period, gap = gaps = gaps_for(self.group, self._lanes, stage, following)
        self.wait()
        with when(self.shared.active):
            for (j, exists), values in zip(self._butterflies(stage), results, strict=True):
                transform, position = j.divided(stage.done, threads)
                skipped = j.divided(period // stage.radix, threads)[0].scaled(gap)
                first = transform.scaled(span).plus(position).plus(skipped)
                with when(exists):
                    for q, value in enumerate(values):
                        self.shared.write(first.plus(q * stage.done), value)
        self.wait()

        def join(round: int, j: Index) -> Items:
            first = j.plus(j.divided(period, threads)[0].scaled(gap))
            places = (first.plus(q * gaps.spread(following.count)) for q in range(following.radix))
            return self._join(following, round, [*map(self.shared.read, places)], shift)

        unused = [symbolic.undefined(self.group.dtype)] * following.radix
        return [
            guarded(exists, functools.partial(join, round, j), unused)
            for round, (j, exists) in enumerate(self._butterflies(following))
        ]


def sum_of(values: Sequence[Value]) -> Value:
    """Pairwise."""
    half = len(values) // 2
    return sum_of(values[:half]) + sum_of(values[half:]) if half else values[0]
