"""The Array API's ``device``: what names one, and the stream that puts a new array there."""

from __future__ import annotations

import dataclasses
import re
from typing import Any

import numpy as np

from numbagpu.bindings import driver
from numbagpu.runtime.devices import Device, current_device, device_at, initialize
from numbagpu.runtime.dispatch.stream_choice import choose_stream, is_named


@dataclasses.dataclass(frozen=True)
class CudaDevice:
    """A GPU, by its ordinal. It prints as PyTorch's devices do."""

    __module__ = "numbagpu"  # Which is what a pickle names.

    ordinal: int

    def __str__(self) -> str:
        return f"cuda:{self.ordinal}"


def as_device(device: Any) -> Device:
    """From one of ours, PyTorch's or CuPy's, an ordinal, or a name such as "cuda:1"."""
    ordinal = device.ordinal if type(device) is CudaDevice else getattr(device, "id", device)
    if not isinstance(ordinal, int | np.integer) or isinstance(ordinal, bool):
        if not (name := re.fullmatch(r"cuda(?::(\d+))?", str(device))):
            raise ValueError(
                f"device must be a CUDA device, such as x.device, 0 or 'cuda:0', not {device!r}; "
                "numbagpu.to_host brings an array to the host"
            )
        if name[1] is None:
            return current_device()
        ordinal = int(name[1])
    initialize()
    if not 0 <= ordinal < (count := driver.device_count()):
        raise ValueError(f"there is no device {ordinal}; the ordinals run from 0 to {count - 1}")
    return device_at(int(ordinal))


def stream_on(device: Any, stream: Any) -> Any:
    """The ``stream`` for a call with no operand, whose result is to be on ``device``."""
    if device is None:
        return stream
    wanted = as_device(device)
    if not is_named(stream) and wanted.is_current():
        return None
    with wanted.activated():
        chosen = choose_stream(stream, None)
    if chosen.device is not wanted:
        raise ValueError(
            f"the stream is on device {chosen.device.ordinal}, but device {wanted.ordinal} was "
            "asked for; use a stream of that device"
        )
    return chosen
