"""The host's side of the loop: it merges axes, chooses accesses, and packs a launch.

A *group* is the ``width`` adjacent positions that a thread takes together. Within a group, each
operand has one of the accesses below.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from numbagpu.core.layout import Axis, Ints, View
from numbagpu.jit.intrinsics.access import WIDEST
from numbagpu.jit.intrinsics.indexing import divisor
from numbagpu.ops.engine.arithmetic import COSTLY
from numbagpu.ops.engine.expressions import INT64, Nodes, beneath
from numbagpu.runtime.dispatch.launcher import SCALAR_BYTES, Kernel, Launch
from numbagpu.runtime.dispatch.programs import Sizer

THREAD_BITS = 8
THREADS = 1 << THREAD_BITS
WIDE, REPEATED, STEPPED, COUNTED = "wrsc"  # Adjacent items; one item; any stride; no memory.
NO_MEMORY = -1  # The slot of a counter.
SHORT = 1 << 30  # Below it, indices and strides take 32 bits, and a third of the instructions.
_MOST_WORK = 256  # For a thread, in simple operations. More would only compile slowly and spill.
_COST = 16

Scalars = bytes | bool | None  # As for ``Launch``.


def counter(shape: Ints, strides: Ints, start: int = 0) -> View:
    """An operand with no memory, whose ``address`` is a linear function of the position."""
    return View(shape, strides, INT64, start, NO_MEMORY)


class Usage(NamedTuple):
    """What some expressions do. ``reads`` has each operand's item size."""

    reads: dict[int, int]
    widest: int
    scalars: int
    most_positions: int  # For one thread. A power of two.
    gathers: bool
    is_kept_on_disk: bool


@functools.cache
def usage_of(roots: Nodes) -> Usage:
    nodes = beneath(roots)
    reads, stores = (
        {x.detail: x.dtype.itemsize for x in nodes if x.operation == name}
        for name in ("item", "store")
    )
    work = sum(
        (_COST if x.operation in COSTLY else 1) * (2 if x.dtype.kind == "c" else 1) for x in nodes
    )
    return Usage(
        reads,
        max([*reads.values(), *stores.values()], default=WIDEST),
        max([x.detail + 1 for x in nodes if x.operation == "scalar"], default=0),
        floor_power(_MOST_WORK // work),
        any(x.operation in ("read", "write", "raise_to") for x in nodes),
        all(x.detail.is_kept_on_disk for x in nodes if x.operation == "call"),
    )


def floor_power(count: int) -> int:
    """The largest power of two up to ``count``, and at least one."""
    return 1 << max(count, 1).bit_length() - 1


def ceiling_power(count: int) -> int:
    return 1 << (max(count, 1) - 1).bit_length()


def merged(views: Sequence[View], axes: Iterable[int], leader: int) -> list[Axis]:
    """The fewest loops over those axes, and at least one. The leader's fastest comes first."""
    shape, steps = views[leader][:2]
    strides = list(zip(*[view.strides for view in views], strict=True))
    moving = [axis for axis in axes if shape[axis] != 1]
    if len(moving) > 1:
        moving.reverse()
        moving.sort(key=lambda axis: abs(steps[axis]) or 1 << 63)
    loops: list[Axis] = []
    for axis in moving:
        if loops:
            extent, inner = loops[-1]
            if strides[axis] == tuple([stride * extent for stride in inner]):
                loops[-1] = Axis(extent * shape[axis], inner)
                continue
        loops.append(Axis(shape[axis], strides[axis]))
    return loops or [Axis(1, tuple([view.dtype.itemsize for view in views]))]


def accesses(
    views: Sequence[View], width: int, steps: Ints, around: Sequence[Axis], skipped: int = 0
) -> str:
    """Those of groups along an axis with these ``steps``, which begin ``skipped`` items in."""
    found = ""
    for number, view in enumerate(views):
        size, step = view.dtype.itemsize, steps[number]
        if view.slot == NO_MEMORY:
            found += COUNTED
        elif width == 1 or step != size:
            found += STEPPED if step or width == 1 else REPEATED
        else:
            offsets = view.phase + view.offset + skipped * size
            for axis in around:
                offsets |= axis.strides[number]
            found += STEPPED if offsets % min(width * size, WIDEST) else WIDE
    return found


def grouped(axis: Axis, width: int) -> Axis:
    """The loop over the axis's whole groups."""
    return Axis(axis.extent // width, tuple([stride * width for stride in axis.strides]))


def volume(loops: Sequence[Axis]) -> int:
    count = 1
    for axis in loops:
        count *= axis.extent
    return count


def is_short(*nests: Sequence[Axis]) -> bool:
    for loops in nests:
        count = 1
        for extent, strides in loops:
            count *= extent
            if count >= SHORT or max(strides) >= SHORT or min(strides) <= -SHORT:
                return False
    return True


def divisor_words(extent: int, short: bool) -> Ints:
    """The three signed words of a ``positions.Divisor``."""
    if short:
        bits = (max(extent, 1) - 1).bit_length()
        return extent, -(-(1 << 31 + bits) // max(extent, 1)), 31 + bits
    _, multiplier, shift = divisor(max(extent, 1))
    return extent, multiplier - (1 << 64) if multiplier else 0, shift


def nest_words(loops: Sequence[Axis], short: bool) -> list[int]:
    """Those of a ``positions.Nest``. Its last loop needs no divisor."""
    words: list[int] = []
    for extent, strides in loops[:-1]:
        words += divisor_words(extent, short)
        words += strides
    words += loops[-1].strides
    return words


class Form(NamedTuple):
    """What every kernel knows of its operands when it is compiled."""

    accesses: str
    scalars: int
    is_short: bool


def launch(
    make: Callable[..., Callable[..., None]],
    specialization: tuple[Any, ...],
    form: Form,
    usage: Usage,
    blocks: int,
    views: Sequence[View],
    words: Sequence[int],
    scalars: Scalars,
    sizer: Callable[[int], Sizer | None] | None = None,
) -> Launch:
    """That of ``make(form, *specialization)``, which reads a ``Frame`` and then ``words``."""
    kernel = Kernel(make, (form, *specialization), THREADS, 0, None, usage.is_kept_on_disk)
    if COUNTED in form.accesses:
        words = [*counter_words(views), *words]
        views = [view for view in views if view.slot != NO_MEMORY]
    given, nbytes = scalars if form.scalars else None, SCALAR_BYTES * form.scalars
    return Launch(kernel, blocks, views, tuple(words), given, nbytes, True, sizer)


def counter_words(views: Sequence[View]) -> list[int]:
    """Their starts, which come first among a launch's constants."""
    return [view.offset for view in views if view.slot == NO_MEMORY]


def is_slowest(leader: View, axis: int, others: Iterable[int]) -> bool:
    """Whether ``merged`` makes that axis the outermost, so that no constant has its extent."""
    shape, strides = leader[:2]
    faster = [abs(strides[k]) or 1 << 63 for k in others if k != axis and shape[k] > 1]
    return shape[axis] > 1 and abs(strides[axis]) > max(faster, default=0)
