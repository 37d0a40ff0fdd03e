"""Calls on CuPy's arrays. It is loaded when the first one arrives."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cupy
import numpy as np

from numbagpu import arrays  # noqa: F401 - ``adopt`` makes an Array, which must be registered.
from numbagpu.core.layout import View, as_dtype, diagonal_shape
from numbagpu.runtime.devices import Device, device_at
from numbagpu.runtime.dispatch.call import run_adopted
from numbagpu.runtime.dispatch.framework_calls import Readings, runner
from numbagpu.runtime.dispatch.frameworks import Framework, FrameworkAllocation
from numbagpu.runtime.memory.operands import Layout, layout_of, new_array
from numbagpu.runtime.streams import current_streams

_ndarray = cupy.ndarray


class _CuPy(Framework):
    current = current_streams.of_cupy(cupy)

    def adopt(self, x: Any, may_resolve: bool = False) -> Any:
        pointer = x.data
        memory, device = pointer.mem, device_at(pointer.device_id)
        layout = layout_of(x.shape, x.strides, as_dtype(x.dtype), pointer.ptr, device)
        stream = self.stream(device)
        allocation = FrameworkAllocation(
            memory, memory.ptr, memory.size or layout.high - layout.low, stream
        )
        return new_array(layout, pointer.ptr, allocation, stream)

    def allocator(self, layout: Layout) -> Callable[[], Any]:
        shape, strides, dtype = layout.view[:3]
        if layout.contiguity()[0]:
            return functools.partial(_ndarray, shape, dtype)
        return lambda: _ndarray(shape, dtype, cupy.cuda.alloc(layout.high), strides)

    def scratch(self, nbytes: int, device: Device) -> tuple[object, int]:
        pointer = cupy.cuda.alloc(nbytes)
        return pointer, pointer.ptr

    def number(self, value: Any, like: Any) -> Any:
        with like.device:
            return cupy.full((), value, np.asarray(value).dtype)

    def view_of(self, x: Any) -> View:
        return View(x.shape, x.strides, as_dtype(x.dtype))

    def viewed(self, x: Any, view: View) -> Any:
        return _ndarray(view.shape, view.dtype, x.data + view.offset, view.strides)

    def rearranged(self, x: Any, axes: Sequence[int]) -> Any:
        shape, strides = diagonal_shape(x.shape, x.strides, axes)
        return _ndarray(shape, x.dtype, x.data, strides)

    @contextlib.contextmanager
    def capturing(self, capture: Any) -> Iterator[None]:
        """What CuPy frees in the capture goes back to a pool that only this graph has."""
        pool, current = cupy.cuda.MemoryPool(), self.stream(capture.device)

        def allocate(nbytes: int) -> Any:
            pointer = pool.malloc(nbytes)
            capture.keep(pool)
            capture.note_private(pointer.ptr, nbytes, current)
            return pointer

        stream = capture.stream.keeper
        if hasattr(cupy.cuda.Stream, "from_external"):  # From CuPy 14, which deprecates the other.
            stream = cupy.cuda.Stream.from_external(stream)
        else:
            stream = cupy.cuda.ExternalStream(capture.stream.handle)
        with stream, cupy.cuda.using_allocator(allocate):
            yield


FRAMEWORK = _CuPy()
_readings = Readings(FRAMEWORK)
_known = _readings.known.get


def _read(x: Any, addresses: list[int]) -> Layout | None:
    if type(x) is not _ndarray:
        return None
    pointer = x.data
    addresses.append(address := pointer.ptr)
    key = x.shape, x.strides, x.dtype, pointer.device_id, address & 255
    return _known(key) or _readings.learn(key, x)


run = runner(FRAMEWORK, _read, operator.attrgetter("data.ptr"), run_adopted)
