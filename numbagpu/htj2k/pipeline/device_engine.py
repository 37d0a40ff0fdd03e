"""Chooses the stream, and allocates results, for decoding on a device."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from numbagpu.arrays.array import Array
from numbagpu.bindings import driver
from numbagpu.core.errors import NoDeviceError
from numbagpu.htj2k.limits import Limits
from numbagpu.htj2k.pipeline.device_part import DevicePart
from numbagpu.htj2k.pipeline.loading import Load
from numbagpu.htj2k.pipeline.parts import Part, aligned, cut
from numbagpu.htj2k.pipeline.placement import Form, Places, check_out
from numbagpu.runtime import pool
from numbagpu.runtime.call import queueing
from numbagpu.runtime.devices import device_at, initialize
from numbagpu.runtime.foreign import adopt, is_on_device
from numbagpu.runtime.lanes import Lane
from numbagpu.runtime.operands import layout_of, new_array
from numbagpu.runtime.streams import choose_lane

PART_SAMPLES = 192 << 20  # Enough to fill the device, yet the first part is staged soon.
# Small results share allocations, since the driver takes longer over one than decoding does.
SLAB_BYTES = 32 << 20


class DeviceEngine:
    def __init__(self, ordinal: int | None, out: Any, stream: Any) -> None:
        try:
            initialize()
        except NoDeviceError as error:
            raise NoDeviceError(f"{error}. To decode on the host, pass device='cpu'") from error
        self._out = out
        self._target = target = None if out is None else _adopt_out(out)
        self.described = None if target is None else (target._address, target._layout.view)
        self._lane = _lane_for(ordinal, target, stream)
        self._lane.refuse_capture("HTJ2K decoding")

    def working(self) -> contextlib.AbstractContextManager[None]:
        return queueing(self._lane, writes=() if self._target is None else (self._target,))

    def allocate(self, forms: list[Form]) -> tuple[list[Any], list[int]]:
        lane, device = self._lane, self._lane.device
        if len(forms) == 1:
            shape, strides, dtype, nbytes, _ = forms[0]
            block = device.pool.allocate(pool.size_class(aligned(nbytes)), lane)
            layout = layout_of(shape, strides, dtype, 0, device)
            return [new_array(layout, block.address, block, lane)], [block.address]
        arrays, addresses, last = [], [], None
        for slab, offsets, nbytes in _slabs(forms):
            block = device.pool.allocate(pool.size_class(nbytes), lane)
            for form, offset in zip(slab, offsets, strict=True):
                if form is not last:  # Every offset is aligned alike.
                    last, layout = form, layout_of(*form[:3], 0, device)
                addresses.append(block.address + offset)
                arrays.append(new_array(layout, addresses[-1], block, lane))
        return arrays, addresses

    def cut(self, load: Load, limits: Limits) -> Iterator[tuple[int, int]]:
        return cut(load, PART_SAMPLES, limits.host_bytes, limits.device_bytes)

    def part(self, load: Load, first: int, stop: int) -> Part:
        return DevicePart(load, first, stop, self._lane)

    def decode(self, part: Any, places: Places) -> None:
        part.queue(places)
        if isinstance(self._out, Array):
            self._out._move_to(self._lane)


def _slabs(forms: list[Form]) -> Iterator[tuple[list[Form], list[int], int]]:
    """Runs of forms that share an allocation, their offsets in it, and its size."""
    offsets: list[int] = []
    first = end = 0
    for index, form in enumerate(forms):
        if end and end + form.nbytes > SLAB_BYTES:
            yield forms[first:index], offsets, end
            offsets, first, end = [], index, 0
        offsets.append(end)
        end += aligned(form.nbytes)
    yield forms[first:], offsets, end


def _adopt_out(out: Any) -> Any:
    if not isinstance(out, Array) and not is_on_device(out):
        raise TypeError(
            f"out must be a CUDA array, not {type(out).__name__}; make one with numbagpu.empty or "
            "numbagpu.to_device, or pass device='cpu' (as for numbagpu.reference's arrays)"
        )
    target = adopt(out)
    check_out(target._layout.view, target._layout.writeable)
    return target


def _lane_for(ordinal: int | None, target: Any, stream: Any) -> Lane:
    first = None if target is None else target._lane
    if ordinal is None:
        return choose_lane(stream, first)
    if ordinal >= (count := driver.device_count()):
        raise ValueError(f"there is no device 'cuda:{ordinal}'; the last is 'cuda:{count - 1}'")
    device = device_at(ordinal)
    if first is not None and first.device is not device:
        raise ValueError(f"out is on device {first.device.ordinal}, not on 'cuda:{ordinal}'")
    return choose_lane(stream, first or device.legacy)
