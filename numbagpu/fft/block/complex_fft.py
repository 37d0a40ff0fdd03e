"""The complex block FFT as a device function."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from numbagpu.fft.block import stages
from numbagpu.fft.block.values import roots, set_shared_item, table_reader
from numbagpu.jit.intrinsics.conversions import complex_product
from numbagpu.jit.intrinsics.unrolling import unrolled
from numbagpu.jit.intrinsics.warps import WARP
from numbagpu.jit.language import cuda, device_function

MOST_TABULATED = 1024


class Team(NamedTuple):
    """The threads that transform ``n`` complex items, each holding ``held`` of them.

    With ``whole_warps``, every lane of a warp is in a team and calls the same functions.
    """

    n: int
    held: int
    dtype: str
    whole_warps: bool = True

    @property
    def threads(self) -> int:
        return self.n // self.held

    @property
    def shared_items(self) -> int:
        return self.n + self.threads


def usual_held(n: int, dtype: str) -> int:
    """Short transforms keep four threads or more, whose items fill a sector of memory together.
    32 items take twice the registers of 16, and are used where that measures faster on an H200."""
    if n <= 64:
        return 8 if n > 16 else 4
    return 32 if dtype == "complex64" and (n == 1024 or n >= 4096) else 16


@device_function
def _wait_for_warp() -> None:
    cuda.syncwarp()


@device_function
def _wait_for_block() -> None:
    cuda.syncthreads()


def barrier(team: Team) -> Any:
    return _wait_for_warp if team.whole_warps and team.threads <= WARP else _wait_for_block


@functools.cache
def transform(team: Team, inverse: bool, shift: float = 0.0) -> Any:
    """``fft(items, shared, thread)``, unnormalised. ``shared`` may be in use until the call.

    Result ``j`` is taken at ``j + shift``, which only changes the twiddles.
    """
    sequence = stages.stages_of(team.n, team.held, team.dtype, shift)
    return _through(sequence, inverse, barrier(team))


def _through(sequence: Sequence[stages.Stage], inverse: bool, wait: Any) -> Any:
    join = stages.butterflies(sequence[-1], inverse)
    if len(sequence) == 1:
        return device_function(lambda items, _, thread: join(items, thread))
    earlier = _through(sequence[:-1], inverse, wait)
    give, take = stages.scatterer(sequence[-2]), stages.gatherer(sequence[-2])

    @device_function
    def through_stage(items: Any, shared: Any, thread: int) -> None:
        earlier(items, shared, thread)
        wait()
        give(items, shared, thread)
        wait()
        take(items, shared, thread)
        join(items, thread)

    return through_stage


@functools.cache
def publisher(team: Team) -> Any:
    """``publish(items, shared, thread)`` leaves all the team's items in ``shared``, in order."""
    n, threads, wait = team.n, team.threads, barrier(team)

    @device_function
    def put(k: int, items: Any, shared: Any, thread: int) -> None:
        set_shared_item(shared, thread + k * threads, items[k])

    put_all = unrolled(team.held, put)

    @device_function
    def publish(items: Any, shared: Any, thread: int) -> None:
        wait()
        put_all((items, shared, thread))
        if not thread:  # So that item n - m exists for every m.
            set_shared_item(shared, n, items[0])
        wait()

    return publish


@functools.cache
def rotations(team: Team, period: int, factor: complex = 1) -> tuple[Any, Any]:
    """``of_thread(t)`` and ``of_item(k)``, whose product is ``factor`` exp(-2 pi i m / period) for
    the thread's item ``m``."""
    of_thread = roots(np.arange(team.threads), period)
    of_item = factor * roots(np.arange(team.held) * team.threads, period)
    return table_reader(of_thread.astype(team.dtype)), table_reader(of_item.astype(team.dtype))


@functools.cache
def rotation(team: Team, period: int, factor: complex = 1) -> Any:
    """``at(k, thread)`` is that product. While a table of them all is small, it is read instead,
    which spares two roundings."""
    threads = team.threads
    if team.n <= MOST_TABULATED:
        entry = table_reader((factor * roots(np.arange(team.n), period)).astype(team.dtype))
        return device_function(lambda k, thread: entry(thread + k * threads))
    of_thread, of_item = rotations(team, period, factor)
    return device_function(lambda k, thread: complex_product(of_thread(thread), of_item(k)))
