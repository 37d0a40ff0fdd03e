"""Chooses the stream, and allocates results, for decoding on a device."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from numbagpu.arrays.array import Array
from numbagpu.bindings import driver
from numbagpu.core.errors import NoDeviceError
from numbagpu.htj2k.limits import Limits
from numbagpu.htj2k.pipeline.compiling import prepare
from numbagpu.htj2k.pipeline.device_part import DevicePart
from numbagpu.htj2k.pipeline.loading import Load
from numbagpu.htj2k.pipeline.parts import Part, aligned, cut
from numbagpu.htj2k.pipeline.placement import Form, Places, check_out
from numbagpu.runtime.devices import device_at, initialize
from numbagpu.runtime.dispatch.call import queueing
from numbagpu.runtime.dispatch.foreign import adopt, is_on_device
from numbagpu.runtime.dispatch.stream_choice import choose_stream
from numbagpu.runtime.memory import pool
from numbagpu.runtime.memory.device_memory import pool_of
from numbagpu.runtime.memory.operands import layout_of, new_array
from numbagpu.runtime.streams.stream import Stream, legacy_stream

PART_SAMPLES = 192 << 20  # Enough to fill the device, yet the first part is staged soon.
# Small results share allocations, since the driver takes longer over one than decoding does.
SLAB_BYTES = 8 << 20
_MOST_HELD = 16  # A result that is kept alone holds at most so many times its own size.


class DeviceEngine:
    def __init__(self, ordinal: int | None, out: Any, stream: Any) -> None:
        require_device()
        self._out = out
        self._target = target = None if out is None else _adopt_out(out)
        self.described = None if target is None else (target._address, target._layout.view)
        self._stream = stream_for(ordinal, target, stream)
        self._stream.refuse_capture("HTJ2K decoding")
        prepare(self._stream.device)

    def working(self) -> contextlib.AbstractContextManager[None]:
        return queueing(self._stream, writes=() if self._target is None else (self._target,))

    def allocate(self, forms: list[Form]) -> tuple[list[Any], list[int]]:
        stream, device = self._stream, self._stream.device
        if len(forms) == 1:
            shape, strides, dtype, nbytes, _ = forms[0]
            memory = pool_of(device).allocate(pool.size_class(aligned(nbytes)), stream)
            layout = layout_of(shape, strides, dtype, 0, device)
            return [new_array(layout, memory.address, memory, stream)], [memory.address]
        arrays, addresses, last = [], [], None
        for slab, offsets, nbytes in _slabs(forms):
            memory = pool_of(device).allocate(pool.size_class(nbytes), stream)
            for form, offset in zip(slab, offsets, strict=True):
                if form is not last:  # Every offset is aligned alike.
                    last, layout = form, layout_of(*form[:3], 0, device)
                addresses.append(memory.address + offset)
                arrays.append(new_array(layout, addresses[-1], memory, stream))
        return arrays, addresses

    def cut(self, load: Load, limits: Limits) -> Iterator[tuple[int, int]]:
        return cut(load, PART_SAMPLES, limits.host_bytes, limits.device_bytes)

    def part(self, load: Load, first: int, stop: int) -> Part:
        return DevicePart(load, first, stop, self._stream)

    def decode(self, part: Any, places: Places) -> None:
        part.queue(places)
        if isinstance(self._out, Array):
            self._out._move_to(self._stream)


def _slabs(forms: list[Form]) -> Iterator[tuple[list[Form], list[int], int]]:
    """Runs of forms that share an allocation, their offsets in it, and its size."""
    offsets: list[int] = []
    first, end, most = 0, 0, SLAB_BYTES
    last = None
    for index, form in enumerate(forms):
        if form is not last:
            last, nbytes = form, aligned(form.nbytes)
            own_most = min(_MOST_HELD * nbytes, SLAB_BYTES) or SLAB_BYTES
        if own_most < most:
            most = own_most
        if end and end + nbytes > most:
            yield forms[first:index], offsets, end
            offsets, first, end, most = [], index, 0, own_most
        offsets.append(end)
        end += nbytes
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


def require_device(verb: str = "decode") -> None:
    try:
        initialize()
    except NoDeviceError as error:
        raise NoDeviceError(f"{error}. To {verb} on the host, pass device='cpu'") from error


def stream_for(ordinal: int | None, target: Any, stream: Any, name: str = "out") -> Stream:
    first = None if target is None else target._stream
    if ordinal is None:
        return choose_stream(stream, first)
    if ordinal >= (count := driver.device_count()):
        raise ValueError(f"there is no device 'cuda:{ordinal}'; the last is 'cuda:{count - 1}'")
    device = device_at(ordinal)
    if first is not None and first.device is not device:
        raise ValueError(f"{name} is on device {first.device.ordinal}, not on 'cuda:{ordinal}'")
    return choose_stream(stream, first or legacy_stream(device))
