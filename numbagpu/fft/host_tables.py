"""Coefficients that the host computes once, and that then live in the plan cache."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numbagpu.bindings import driver
from numbagpu.core.layout import DType, View
from numbagpu.runtime.devices import Device
from numbagpu.runtime.dispatch.plan_cache import Table
from numbagpu.runtime.dispatch.programs import Builder
from numbagpu.runtime.streams.stream import side_stream

Maker = Callable[[Any], NDArray[Any]]


def add_table(builder: Builder, make: Maker, argument: Hashable, size: int, dtype: DType) -> View:
    """The ``size`` items of ``make(argument)``, which launches can then read."""
    return builder.table(_build, (make, argument, dtype), size, dtype)


def _build(device: Device, description: tuple[Maker, Hashable, DType]) -> tuple[Table, int]:
    make, argument, dtype = description
    values = np.ascontiguousarray(make(argument), dtype)
    table = Table(device, values.nbytes)
    driver.upload(table.address, values.ctypes.data, values.nbytes, side_stream(device).handle)
    driver.synchronize_stream(side_stream(device).handle)
    return table, values.nbytes
