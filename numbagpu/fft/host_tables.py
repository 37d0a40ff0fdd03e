"""Coefficients that the host computes once, and that then live in the plan cache."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numbagpu.bindings import driver
from numbagpu.core.layout import DType, View
from numbagpu.ops.steps import copy_launch
from numbagpu.runtime.devices import Device
from numbagpu.runtime.dispatch.plan_cache import Table
from numbagpu.runtime.dispatch.programs import Action, Builder, Place
from numbagpu.runtime.streams.stream import Stream, side_stream
from numbagpu.runtime.thread_state import ThreadState

Maker = Callable[[Any], NDArray[Any]]


def add_table(builder: Builder, make: Maker, argument: Hashable, size: int, dtype: DType) -> View:
    """A temporary with the ``size`` items of ``make(argument)``, which any step can then read."""
    target = builder.temporary((size,), dtype)
    builder.steps.append(_Fetch((target,), builder.plan(_build, (make, argument, dtype))))
    return target


def _build(device: Device, description: tuple[Maker, Hashable, DType]) -> tuple[Table, int]:
    make, argument, dtype = description
    values = np.ascontiguousarray(make(argument), dtype)
    table = Table(device, values.nbytes)
    driver.upload(table.address, values.ctypes.data, values.nbytes, side_stream(device).handle)
    driver.synchronize_stream(side_stream(device).handle)
    return table, values.nbytes


class _Fetch(NamedTuple):
    """The step that copies a table to its one view."""

    views: tuple[View]
    table: int

    def bind(self, device: Device, places: Sequence[Place]) -> Action:
        launch = copy_launch(*self.views, *self.views)
        queue, table = launch.bind(device, [(-1, 0), *places]), self.table

        def action(
            thread: ThreadState, stream: Stream, addresses: list[int], scalar: bytes, held: Any
        ) -> None:
            queue(thread, stream, [*addresses, held[table].address_for(stream)], scalar, held)

        return action
