"""Where a stage's items lie in shared memory, and how indices are kept cheap."""

from __future__ import annotations

import functools
import itertools
from typing import Any, NamedTuple

import numpy as np

from numbagpu.fft.block.stockham.groups import ThreadGroup
from numbagpu.jit.symbolic import Item, Pointer, constant

_BANKS_BYTES = 128
_SAMPLED_THREADS = 256


class Index(NamedTuple):
    """``own + offset``: a thread's own int32, or zero, and a constant.

    Kept apart, the constant becomes part of the instruction, and a thread's accesses share one
    address.
    """

    own: Any
    offset: int = 0

    @property
    def value(self) -> Item:
        return constant(self.offset, "int32") + self.own  # type: ignore[no-any-return]

    def plus(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.own, self.offset + other)
        return Index(self.own + other.own, self.offset + other.offset)

    def scaled(self, factor: int) -> Index:
        return Index(self.own * factor, self.offset * factor)

    def back_from(self, last: int) -> Index:
        return self.scaled(-1).plus(last)

    def divided(self, divisor: int, threads: int) -> tuple[Index, Index]:
        """The quotient and remainder of a constant plus zero or a number below ``threads``."""
        whole, rest = divmod(self.offset, divisor)
        if rest + threads <= divisor or isinstance(self.own, int):
            return Index(0, whole), Index(self.own, rest)
        own = (self.own + rest).to("uint32")
        return Index((own // divisor).to("int32"), whole), Index((own % divisor).to("int32"))

    def added_to(self, pointer: Pointer) -> Pointer:
        moved: Pointer = pointer + self.own
        return moved + self.offset


class Stage(NamedTuple):
    """It joins ``radix`` transforms of length ``done`` into one, in each of ``count`` butterflies.

    Butterfly ``j`` reads the items ``j + q count``. Thread ``t`` does those from ``t`` on.
    """

    done: int
    radix: int
    count: int  # type: ignore[assignment]


def stages_of(group: ThreadGroup) -> list[Stage]:
    dones = itertools.accumulate(group.radices, int.__mul__, initial=1)
    return [
        Stage(done, r, group.length // r) for done, r in zip(dones, group.radices, strict=False)
    ]


class Lanes(NamedTuple):
    """How groups share a block. Each has ``pitch`` items of shared memory, or 0 to forbid gaps.

    With a ``width``, neighbouring threads belong to so many different groups.
    """

    pitch: int
    width: int = 0


class Gaps(NamedTuple):
    """So many unused items follow every ``period``, which spreads an exchange over the banks."""

    period: int
    size: int

    def spread(self, index: Any) -> Any:
        return index + index // self.period * self.size


def wavefronts(group: ThreadGroup, lanes: Lanes, stage: Stage, gaps: Gaps) -> float:
    """The turns that the banks take for a write of the stage's results and a read, at best 2."""
    threads, banks = np.arange(_SAMPLED_THREADS), _BANKS_BYTES // group.itemsize
    own, j = divmod(threads, lanes.width)[::-1] if lanes.width else divmod(threads, group.threads)
    written = j // stage.done * stage.done * stage.radix + j % stage.done
    places = (own * lanes.pitch + gaps.spread(np.stack([written, j]))).reshape(-1, banks) % banks
    return 2 * float((places[..., None] == np.arange(banks)).sum(1).max(1).mean())


@functools.lru_cache(1024)
def gaps_for(group: ThreadGroup, lanes: Lanes, stage: Stage, following: Stage) -> Gaps:
    """The period divides the distance between the next stage's inputs, so that stays a constant."""
    span, room = stage.done * stage.radix, min(lanes.pitch, group.shared_items) - group.length
    choices = [
        Gaps(period, size)
        for period in range(span, min(16 * span, following.count) + 1, span)
        for size in range(1, min(room * period // group.length, 15) + 1)
        if following.count % period == 0
    ]
    return min([Gaps(span, 0), *choices], key=lambda gaps: wavefronts(group, lanes, stage, gaps))
