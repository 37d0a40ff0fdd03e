"""What the runtime knows of an array: a layout, an address, an allocation and a stream."""

from __future__ import annotations

import math
from typing import Any, ClassVar

from numbagpu.core.layout import DType, Ints, View, is_c_contiguous, span
from numbagpu.runtime.devices import Device
from numbagpu.runtime.memory.allocations import Allocation
from numbagpu.runtime.streams.stream import Stream

_MOST_LAYOUTS = 16384


class Layout:
    """All that planning may depend on. Equal layouts share one object, so keys compare quickly."""

    __slots__ = (
        "_contiguity", "_order", "derived", "device", "high", "is_complex", "low", "outline",
        "size", "view", "writeable",
    )  # fmt: skip

    def __init__(self, view: View, device: Device, writeable: bool) -> None:
        self.view = view
        self.device = device
        self.writeable = writeable
        self.is_complex = view.dtype.kind == "c"
        self.size = math.prod(view.shape)
        # All but the length of its first axis.
        self.outline = (view.shape[1:], view.strides, view.dtype, view.phase, device, writeable)
        self.low, self.high = span(view.shape, view.strides, view.dtype.itemsize)
        self.derived: dict[Any, Any] = {}  # What other libraries need of it, made on first use.
        self._contiguity: tuple[bool, bool] | None = None
        self._order: tuple[Ints, bool] | None = None

    def kind_of_copy(self) -> tuple[Ints, bool]:
        """The order of the axes, and whether a result could be written back."""
        if self._order is None:
            self._order = self.view.order(), self.writeable and not self.view.may_overlap_itself()
        return self._order

    def contiguity(self) -> tuple[bool, bool]:
        """Whether the view is contiguous in C order and in Fortran order."""
        if self._contiguity is None:
            shape, strides, itemsize = self.view.shape, self.view.strides, self.view.dtype.itemsize
            self._contiguity = (
                is_c_contiguous(shape, strides, itemsize),
                is_c_contiguous(shape[::-1], strides[::-1], itemsize),
            )
        return self._contiguity


_layouts: dict[tuple[Any, ...], Layout] = {}


def layout_of(
    shape: Ints, strides: Ints, dtype: DType, address: int, device: Device, writeable: bool = True
) -> Layout:
    # Kernels care about the low four bits, cuTENSOR also about multiples of 256.
    phase = address & 15 or (16 if address & 255 else 0)
    key = (shape, strides, dtype, phase, device, writeable)
    layout = _layouts.get(key)
    if layout is None:
        if len(_layouts) >= _MOST_LAYOUTS:
            _layouts.clear()  # Costs only a second validation of the signatures still in use.
        layout = _layouts[key] = Layout(View(shape, strides, dtype, phase=phase), device, writeable)
    return layout


def check_device(layout: Layout, device: Device) -> None:
    if layout.device is not device:
        with layout.device.activated():  # Raises if that device has been reset.
            raise ValueError(
                f"the arrays are on different devices, {device.ordinal} and "
                f"{layout.device.ordinal}; move them to one device first"
            )


def check_out(out: Layout, name: str = "out") -> None:
    if not out.writeable:
        raise ValueError(
            f"{name} is read-only (as are JAX arrays, and tensors that require gradients, until "
            f".detach()); pass a writeable array{', or leave out unset' if name == 'out' else ''}"
        )
    out.view.check_as_out(name)


class Operand:
    """The base of ``Array``, which lives a layer up and registers itself as ``concrete``."""

    concrete: ClassVar[type[Any]]

    _layout: Layout
    _address: int
    _allocation: Allocation
    _stream: Stream

    def _move_to(self, stream: Stream) -> None:
        """Makes ``stream`` its default, unless it follows another library's current stream."""
        if self._stream.current is None:
            self._stream = stream


def new_array(layout: Layout, address: int, allocation: Allocation, stream: Stream) -> Any:
    array: Operand = object.__new__(Operand.concrete)
    array._layout = layout
    array._address = address
    array._allocation = allocation
    array._stream = stream
    return array
