"""The filter of a row that ``C`` teams of ``M`` items share, in phases that barriers separate.

A radix-C step over the items ``j + p M`` leaves ``C`` parts, and the transform of part ``c`` is
the row's bins ``C k + c``. Team ``c`` filters that part, and the step is undone. For the step, the
threads of all teams are *members* of one wide team, and hold the row as any team does.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from numbagpu.fft.block import complex_fft, recipes, stages
from numbagpu.fft.block.recipes import Work
from numbagpu.fft.block.values import roots, set_shared_item, shared_item, table_reader
from numbagpu.jit.intrinsics.conversions import complex_product
from numbagpu.jit.intrinsics.instructions import opaque
from numbagpu.jit.intrinsics.unrolling import unrolled
from numbagpu.jit.language import device_function


class Phases(NamedTuple):
    """Device functions, in the order of their use."""

    load: Any  # ((items, member, the source's row, factors))
    split: Any  # (items, shared, member)
    filter_part: Any  # (items, the team's own part, thread, the response's bins for it)
    fetch: Any  # (items, shared, member)
    join: Any  # (items, shared, member, the target's row, factors)


def phases_of(work: Work, teams: int, part_of: Any) -> Phases:
    """``part_of(shared, c)`` is the device function that gives team ``c``'s shared array."""
    wide = work.team._replace(n=teams * work.team.n)
    step = stages.Stage(wide.n, wide.held, 1, teams, wide.dtype)
    ends = recipes.complex_ends(work._replace(team=wide), None)
    load, store = unrolled(wide.held, ends.load), unrolled(wide.held, ends.store)
    forward, backward = stages.butterflies(step, False), stages.butterflies(step, True)
    twist, untwist = _twister(step, False), _twister(step, True)
    send, fetch = (_exchanger(step, part_of, move) for move in (_put, _get))

    @device_function
    def split(items: Any, shared: Any, member: int) -> None:
        forward(items, member)
        twist((items, member))
        send(items, shared, member)

    @device_function
    def join(items: Any, shared: Any, member: int, row: Any, factors: complex) -> None:
        untwist((items, opaque(member)))  # Or the twiddles are kept from ``split``, and spill.
        backward(items, member)
        store((items, shared, member, row, factors))

    return Phases(load, split, _part_filter(work), fetch, join)


def _twister(step: stages.Stage, inverse: bool) -> Any:
    """Multiplies item ``j`` of part ``c`` by exp(-2 pi i c j / n), or by its conjugate."""
    groups, members = step.groups, step.threads
    of_member, of_group = (
        table_reader(roots(np.outer(np.arange(1, step.radix), j), step.n).astype(step.dtype))
        for j in (np.arange(members), np.arange(groups) * members)
    )

    @device_function
    def twist(k: int, items: Any, member: int) -> None:
        w = of_member(k // groups * members + member)
        if k % groups:
            w = complex_product(w, of_group(k))
        w = complex(w.real, -w.imag) if inverse else w
        items[groups + k] = complex_product(items[groups + k], w)

    return unrolled(step.held - groups, twist)  # Part 0 needs none.


@device_function
def _put(items: Any, k: int, part: Any, j: int) -> None:
    set_shared_item(part, j, items[k])


@device_function
def _get(items: Any, k: int, part: Any, j: int) -> None:
    items[k] = shared_item(part, j)


def _exchanger(step: stages.Stage, part_of: Any, move: Any) -> Any:
    groups, members = step.groups, step.threads

    @device_function
    def move_item(group: int, items: Any, first: int, part: Any, member: int) -> None:
        move(items, first + group, part, member + group * members)

    move_items = unrolled(groups, move_item)

    @device_function
    def move_share(c: int, items: Any, shared: Any, member: int) -> None:
        move_items((items, c * groups, part_of(shared, c), member))

    move_shares = unrolled(step.radix, move_share)
    return device_function(lambda items, shared, member: move_shares((items, shared, member)))


def _part_filter(work: Work) -> Any:
    team = work.team
    compute, publish = recipes.RECIPES[work.name](work).compute, complex_fft.publisher(team)
    threads = team.threads

    @device_function
    def take(k: int, items: Any, part: Any, thread: int) -> None:
        items[k] = shared_item(part, thread + k * threads)

    take_all = unrolled(team.held, take)

    @device_function
    def filter_part(items: Any, part: Any, thread: int, response: Any) -> None:
        take_all((items, part, thread))
        compute(items, part, thread, response)
        publish(items, part, thread)

    return filter_part
