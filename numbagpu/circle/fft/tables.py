"""The transforms' twiddles, which live in the plan cache.

Entries 2^k to 2^(k+1) of a table are the twiddles of the layer that has 2^k of them, doubled.
So in a column of N words, position p takes entry (N + p) >> (layer + 1), whatever N is.

A table never changes. A longer transform gets a table of its own, and the threads and streams that
use a shorter one are not disturbed.
"""

from __future__ import annotations

from numbagpu.bindings import driver
from numbagpu.circle.domains import Coordinates, layer_twiddles
from numbagpu.circle.operands import WORD
from numbagpu.core.circle_group import IDENTITY
from numbagpu.core.layout import View
from numbagpu.runtime.devices import Device
from numbagpu.runtime.dispatch.plan_cache import Table
from numbagpu.runtime.dispatch.programs import Builder
from numbagpu.runtime.streams.stream import side_stream
from numbagpu.runtime.thread_state import thread_state

_SMALLEST_LOG_SIZE = 16  # Shorter transforms share one table, of 128 KiB.


def request(builder: Builder, log_size: int, inverse: bool) -> View:
    """The table for columns of 2^log_size words."""
    log_size = max(log_size, _SMALLEST_LOG_SIZE) if log_size > 1 else 1
    return builder.table(_build, (log_size, inverse), max(2, 1 << log_size - 1), WORD)


def _levels(log_size: int) -> dict[int, Coordinates]:
    """Each layer's twiddles, by their first entry.

    Layer 0 reads the sibling of an entry of layer 1, which columns of 4 words have only through
    entry 0, and those of 2 words only in a table of their own.
    """
    if log_size == 1:
        return {1: Coordinates(IDENTITY, ())}
    levels = {1 << k: layer_twiddles(k) for k in range(log_size - 1)}
    return {0: levels[1], **levels}


def _build(device: Device, description: tuple[int, bool]) -> tuple[Table, int]:
    log_size, inverse = description
    nbytes, stream = max(8, 2 << log_size), side_stream(device)
    table, words = Table(device, nbytes), View((), (), WORD)
    for entry, level in _levels(log_size).items():
        queue = level.launch(words, inverse, doubled=True).bind(device, [(0, 4 * entry)])
        queue(thread_state(), stream, [table.address], b"", ())
    driver.synchronize_stream(stream.handle)
    return table, nbytes
