"""The complex block FFT as a device function."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from numbagpu.fft.block import stages
from numbagpu.fft.block.stages import RadixStage, roots
from numbagpu.jit.intrinsics.conversions import complex_product
from numbagpu.jit.intrinsics.indexing import WARP
from numbagpu.jit.intrinsics.items import set_shared_item, table_reader
from numbagpu.jit.intrinsics.unrolling import unrolled
from numbagpu.jit.language import cuda, device_function

MOST_TABULATED = 1024


class ThreadGroup(NamedTuple):
    """The threads that transform ``n`` complex items together, ``per_thread`` of them in each.

    With ``whole_warps``, every lane of a warp is in a group and calls the same functions.
    """

    n: int
    per_thread: int
    dtype: str
    whole_warps: bool = True

    @property
    def threads(self) -> int:
        return self.n // self.per_thread

    @property
    def itemsize(self) -> int:
        return np.dtype(self.dtype).itemsize

    @property
    def shared_items(self) -> int:
        return self.n + self.threads

    def for_each_item(self, body: Callable[..., None]) -> Any:
        """Decorates ``body(k, *arguments)`` as an unrolled loop, which takes the others' tuple."""
        return unrolled(self.per_thread, device_function(body))


def usual_group(n: int, dtype: str, whole_warps: bool = True) -> ThreadGroup:
    """Short transforms keep four threads or more, whose items fill a sector of memory together.
    32 items take twice the registers of 16, and are used where that measures faster on an H200."""
    if n <= 64:
        per_thread = 8 if n > 16 else 4
    else:
        per_thread = 32 if dtype == "complex64" and (n == 1024 or n >= 4096) else 16
    return ThreadGroup(n, per_thread, dtype, whole_warps)


_sync_warp = device_function(lambda: cuda.syncwarp())
_sync_block = device_function(lambda: cuda.syncthreads())


def barrier(group: ThreadGroup) -> Any:
    return _sync_warp if group.whole_warps and group.threads <= WARP else _sync_block


@functools.cache
def transform(group: ThreadGroup, inverse: bool, shift: float = 0.0) -> Any:
    """``fft(items, shared, thread)``, unnormalised. ``shared`` may be in use until the call.

    Result ``j`` is taken at ``j + shift``, which only changes the twiddles.
    """
    sequence = stages.stages_of(group.n, group.per_thread, group.dtype, shift)
    return _through(sequence, inverse, barrier(group))


def _through(sequence: Sequence[RadixStage], inverse: bool, wait: Any) -> Any:
    join = stages.butterflies(sequence[-1], inverse)
    if len(sequence) == 1:
        return device_function(lambda items, _, thread: join(items, thread))
    earlier = _through(sequence[:-1], inverse, wait)
    scatter, gather = stages.exchange(sequence[-2])

    @device_function
    def through_stage(items: Any, shared: Any, thread: int) -> None:
        earlier(items, shared, thread)
        wait()
        scatter(items, shared, thread)
        wait()
        gather(items, shared, thread)
        join(items, thread)

    return through_stage


@functools.cache
def to_shared(group: ThreadGroup) -> Any:
    """``share(items, shared, thread)`` leaves all the group's items in ``shared``, in order."""
    n, threads, wait = group.n, group.threads, barrier(group)

    @group.for_each_item
    def put(k: int, items: Any, shared: Any, thread: int) -> None:
        set_shared_item(shared, thread + k * threads, items[k])

    @device_function
    def share(items: Any, shared: Any, thread: int) -> None:
        wait()
        put((items, shared, thread))
        if not thread:  # So that item n - m exists for every m.
            set_shared_item(shared, n, items[0])
        wait()

    return share


@functools.cache
def twiddle_factors(group: ThreadGroup, period: int, factor: complex = 1) -> tuple[Any, Any]:
    """``of_thread(t)`` and ``of_item(k)``, whose product is ``factor`` exp(-2 pi i m / period),
    where ``m`` is the number in the row of thread ``t``'s item ``k``."""
    of_thread = roots(np.arange(group.threads), period)
    of_item = factor * roots(np.arange(group.per_thread) * group.threads, period)
    return table_reader(of_thread.astype(group.dtype)), table_reader(of_item.astype(group.dtype))


@functools.cache
def twiddles(group: ThreadGroup, period: int, factor: complex = 1) -> Any:
    """``twiddle(k, thread)`` is that product. While a table of them all is small, it is read
    instead, which spares two roundings."""
    threads = group.threads
    if group.n <= MOST_TABULATED:
        entry = table_reader((factor * roots(np.arange(group.n), period)).astype(group.dtype))
        return device_function(lambda k, thread: entry(thread + k * threads))
    of_thread, of_item = twiddle_factors(group, period, factor)
    return device_function(lambda k, thread: complex_product(of_thread(thread), of_item(k)))
