"""What the runtime needs of PyTorch, and the usual call on plain tensors."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from numbagpu import arrays  # noqa: F401 - ``adopt`` makes an Array, which must be registered.
from numbagpu.core.layout import View, diagonal_shape, span
from numbagpu.integrations.pytorch import captures, recording, tensors
from numbagpu.runtime.devices import Device, device_at
from numbagpu.runtime.dispatch.call import run_adopted
from numbagpu.runtime.dispatch.framework_calls import Readings, runner
from numbagpu.runtime.dispatch.frameworks import Framework
from numbagpu.runtime.memory.operands import Layout, layout_of, new_array
from numbagpu.runtime.streams import current_streams

_Tensor, _Parameter = torch.Tensor, torch.nn.Parameter
_FAR = 1 << 40  # No offset is so large, and most addresses are larger.
_NUMBERS = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}
_is_dynamo_compiling = torch.compiler.is_dynamo_compiling
_dispatch_modes = torch._C._len_torch_dispatch_stack
_is_grad_enabled = torch.is_grad_enabled


class _PyTorch(Framework):
    @functools.cached_property
    def current(self) -> current_streams.StreamSource:  # type: ignore[override]
        return current_streams.of_torch(torch)  # A build without CUDA has none.

    def is_on_device(self, x: Any) -> bool:
        return tensors.is_on_device(x)

    def adopt(self, x: Any, may_resolve: bool = False) -> Any:
        ordinal, storage = tensors.ordinal_of(x), tensors.storage_of(x)
        if x.is_conj() or x.is_neg():
            if may_resolve:
                copy = self.adopt(x.detach().resolve_conj().resolve_neg())
                # A write to it, as through a fused function's view, would be lost.
                form = copy.shape, copy.strides, copy.dtype
                copy._layout = layout_of(*form, copy._address, device_at(ordinal), False)
                return copy
            raise ValueError(
                "the tensor is lazily conjugated or negated, so its memory does not hold its "
                "values; call resolve_conj().resolve_neg() first"
            )
        device, dtype, address = device_at(ordinal), tensors.numpy_dtype(x.dtype), x.data_ptr()
        strides = tuple([stride * dtype.itemsize for stride in x.stride()])
        writeable = not (x.requires_grad and _is_grad_enabled())  # Autograd cannot record a write.
        layout = layout_of(tuple(x.shape), strides, dtype, address, device, writeable)
        stream = self.stream(device)
        return new_array(layout, address, tensors.TensorAllocation(x, storage, stream), stream)

    def allocator(self, layout: Layout) -> Callable[[], Any]:
        shape, strides, dtype = layout.view[:3]
        steps = tuple(stride // dtype.itemsize for stride in strides)
        kind, ordinal = tensors.torch_dtype(dtype), layout.device.ordinal
        device = tensors.device_named(ordinal)
        usual = functools.partial(torch.empty_strided, shape, steps, dtype=kind, device=device)
        guards = torch._C._dynamo.guards
        empty_strided, current_ordinal = guards._empty_strided_cuda, torch._C._cuda_getDevice

        def allocate() -> Any:
            """As compiled code does, in half the time. It takes the current device for granted."""
            if _dispatch_modes() or current_ordinal() != ordinal:
                return usual()
            return empty_strided(shape, steps, kind)

        return allocate

    def scratch(self, nbytes: int, device: Device) -> tuple[object, int]:
        owner = torch.empty(nbytes, dtype=torch.uint8, device=tensors.device_named(device.ordinal))
        return owner, owner.data_ptr()

    def number(self, value: Any, like: Any) -> Any:
        if type(value) in _NUMBERS:
            return like.new_full((), value, dtype=_NUMBERS[type(value)])
        return like.new_full((), value.item(), dtype=tensors.torch_dtype(np.asarray(value).dtype))

    def recorder(self, operands: Sequence[Any]) -> Callable[..., Any] | None:
        return recording.recorder(operands)

    def refuse_gradient(self, x: Any, what: str) -> None:
        if recording.has_gradient(x):
            raise recording.cut_gradient(what)

    def properties_of(self, x: Any) -> list[Callable[[], Any]]:
        tracked = functools.partial(recording.has_gradient, x)
        return [tracked, x.data_ptr] if torch._C._has_storage(x) else [tracked]

    def view_of(self, x: Any) -> View:
        tensors.ordinal_of(x)
        dtype = tensors.numpy_dtype(x.dtype)
        return View(tuple(x.shape), tuple([step * dtype.itemsize for step in x.stride()]), dtype)

    def viewed(self, x: Any, view: View) -> Any:
        """A tensor cannot be reversed, so PyTorch copies that."""
        size, axes = view.dtype.itemsize, [k for k, step in enumerate(view.strides) if step < 0]
        lowest = view.offset + span(view.shape, view.strides, size)[0]
        steps = [abs(stride) // size for stride in view.strides]
        forwards = x.as_strided(view.shape, steps, x.storage_offset() + lowest // size)
        return forwards.flip(axes) if axes else forwards

    def rearranged(self, x: Any, axes: Sequence[int]) -> Any:
        if not torch.compiler.is_compiling():
            tensors.ordinal_of(x)
        diagonal_shape(x.shape, x.stride(), axes)  # Checks the extents.
        labels = list(axes)
        for axis in axes:
            while labels.count(axis) > 1:
                first = labels.index(axis)
                second = labels.index(axis, first + 1)
                x = x.diagonal(0, first, second)
                labels = [*labels[:first], *labels[first + 1 : second], *labels[second + 1 :], axis]
        return x.permute([labels.index(axis) for axis in range(len(labels))])

    def capturing(self, capture: Any) -> contextlib.AbstractContextManager[None]:
        return captures.joining(capture, self)


FRAMEWORK = _PyTorch()
_readings = Readings(FRAMEWORK)
_known = _readings.known.get


def _read(x: Any, addresses: list[int]) -> Layout | None:
    kind = type(x)
    if (kind is not _Tensor and kind is not _Parameter) or (x.requires_grad and _is_grad_enabled()):
        return None
    try:
        address = x.data_ptr()
        key = x.shape, x.is_contiguous() or x.stride(), x.dtype, x.get_device(), address & 255
    except RuntimeError:  # It has no storage, or no strides.
        return None
    # In a storage that has been freed, the address is only the tensor's offset.
    if x.is_neg() or (address < _FAR and address == x.storage_offset() * x.itemsize):
        return None
    layout = _known(key)
    if layout is None:
        if x.is_conj() or torch.jit.is_tracing():  # A traced shape is never a known one.
            return None
        layout = _readings.learn(key, x)
    elif layout.is_complex and x.is_conj():
        return None
    addresses.append(address)
    return layout


def _is_observed() -> Any:
    return _is_dynamo_compiling() or _dispatch_modes() or forward_ad._current_level >= 0


def _run_otherwise(*arguments: Any) -> Any:
    """torch.compile traces this, so it must come to an operator before it meets the runtime."""
    if torch.compiler.is_compiling():
        return recording.run_as_operator(*arguments)
    return run_adopted(*arguments)


run = runner(
    FRAMEWORK,
    _read,
    torch.Tensor.data_ptr,
    _run_otherwise,
    _is_observed,
    tensors.increment_versions,
)
