"""Hands an array's memory to other libraries, after the work that we have queued on it."""

from __future__ import annotations

import ctypes
import dis
import functools
import sys
import traceback
from typing import Any

import numpy as np

from numbagpu.arrays.namespace import ng
from numbagpu.bindings import driver
from numbagpu.core.errors import CaptureError
from numbagpu.core.layout import Ints, dtype_name
from numbagpu.jit.stores import plain_launch_may_write
from numbagpu.runtime.dispatch.ordering import lead, library_streams, ordering, sharers_of
from numbagpu.runtime.dispatch.stream_choice import (
    choose_stream,
    current_capture,
    owned_stream,
    ready_thread,
    refuse_outside,
    revalidated,
)
from numbagpu.runtime.dispatch.tracing import interrupt_trace
from numbagpu.runtime.streams.stream import Stream, legacy_stream, side_stream

DLPACK_CPU = 1
DLPACK_CUDA = 2
_NO_ORDERING = -1
_DLPACK_BFLOAT = 4
_DLPACK_IS_COPIED = 2
_FLAGS_OFFSET = 24  # In what a versioned capsule points to.
# Where the type code lies in what each kind of capsule points to.
_TYPE_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}


def enter_launch(x: Any, stream: int, afterwards: list[Any]) -> None:
    """Comes before a plain Numba launch, which is ordered as our own calls are."""
    interrupt_trace()
    allocation, device = x._allocation, x._layout.device
    chosen = legacy_stream(device) if stream <= driver.LEGACY_STREAM else owned_stream(stream)
    if (
        chosen is None
        or chosen is not allocation.sole
        or current_capture()
        or not ready_thread(chosen)
    ):
        chosen = choose_stream(stream, x._stream)
    if chosen.borrowed or not (allocation.sole is chosen or allocation.is_settled(chosen)):
        if chosen.capture is None:
            allocation.check_values()
        # A tensor is ordered alike either way, and ``count_write`` sees to its version.
        is_written = x._layout.writeable and (
            x._stream.current is None or chosen.capture is not None
        )
        with chosen.device.activated():
            ordered = ordering(chosen, (), (x,)) if is_written else ordering(chosen, (x,), ())
            ordered.__enter__()
        afterwards.append(ordered.__exit__)
    if allocation.is_tensor and chosen.capture is None:
        count_write(x)
    if (original := x._stands_for) is not None:
        written = functools.partial(ng.copy, x.reshape(original.shape), out=original, stream=chosen)
        afterwards.append(written)


def count_write(x: Any) -> None:
    """Tells PyTorch of a plain launch that stores to its tensor. One that only reads it must not
    fail the backward pass.
    """
    if x._allocation.is_tensor and plain_launch_may_write():
        x._allocation.after_write()


def share(x: Any, consumer: int | None = None) -> Stream:
    """Prepares for code that we cannot see to use the array, and returns the array's stream.

    That stream, the ``consumer``'s stream and the current streams of PyTorch and CuPy follow all
    earlier work on the array. A consumer may well ignore the stream that it is told of.
    """
    allocation, device = x._allocation, x._layout.device
    with device.activated():
        stream, currents = choose_stream(None, x._stream), library_streams(device)
        if stream.capture is not None and _is_captured(x, stream, consumer, currents):
            reads, writes = ((), (x,)) if x._layout.writeable else ((x,), ())
            stream.capture.note(stream, reads, writes)
            with device.order_lock:
                allocation.share([])
            return stream
        allocation.check_values()
        stream = revalidated(x._stream)
        stream = stream if stream.capture is None else legacy_stream(device)
        earlier = sharers_of([allocation], device)
        if consumer == driver.LEGACY_STREAM:
            currents.append(legacy_stream(device))
        elif consumer is not None:  # Only the consumer matters, if we can tell who it is.
            currents = [each for each in currents if each.handle == consumer] or currents
        currents = [each for each in currents if each.capture is None]
        sources = {*allocation.users(), allocation.home_now() or stream, *earlier}
        with device.order_lock:
            allocation.share([each for each in currents if not each.borrowed])
        if consumer == _NO_ORDERING:
            return stream
        for target in {stream, *currents}:
            for source in sources:
                lead(source, target)
            target.mark()
        if consumer is not None and all(each.handle != consumer for each in currents):
            for source in sources:
                source.precede(consumer)
        with device.order_lock:
            if stream not in allocation.users():  # Code that heeds the array's stream works there.
                allocation.writers, allocation.ordered = (*allocation.writers, stream), ()
    return stream


def _is_captured(x: Any, stream: Stream, consumer: int | None, currents: list[Stream]) -> bool:
    """Whether the consumer's work will be in the capture. Raises if it would be lost in silence."""
    assert stream.capture is not None
    if consumer is None:
        is_captured = stream.capture.is_foreign or all(each.capture for each in currents)
    else:
        is_captured = consumer == _NO_ORDERING or (
            consumer != driver.LEGACY_STREAM and stream.device.is_capturing(consumer)
        )
    # The default stream says nothing: a consumer names it when it has no work to order.
    if is_captured or consumer == driver.LEGACY_STREAM:
        return True
    refuse_outside(stream)
    if stream.capture.owns(x._allocation):
        raise CaptureError(
            "an array made in a capture has no values until its graph is launched; "
            "to use it in that graph, make graph.stream the current stream"
        )
    return False


def expose(x: Any) -> int:
    """The address, for Numba's own copies and reductions, which default to the legacy stream."""
    share(x, driver.LEGACY_STREAM)
    return int(x._address) if x.size else 0


def array_interface(x: Any) -> dict[str, Any]:
    if _is_reversed(x) and _is_asked_by_pytorch():
        raise _reversed_error(x)
    stream = share(x)
    return {
        "version": 3,
        "shape": x.shape,
        "strides": None if x.flags["C"] else _strides_of(x),
        "typestr": x.dtype.str,
        "data": (int(x._address) if x.size else 0, not x._layout.writeable),
        # A consumer may wait for the stream, which would ruin a capture.
        "stream": None if stream.capture is not None else stream.handle,
    }


def _check_dlpack(x: Any, stream: int | None, is_versioned: bool) -> None:
    strides = x._layout.view.moving_strides()
    if any(stride % x.itemsize for stride in strides):
        raise BufferError(
            f"DLPack cannot express the strides {x.strides} of {x.dtype}; copy it first"
        )
    if stream == 0:
        raise BufferError("stream 0 is ambiguous in DLPack; pass 1 for the legacy default stream")
    if not (is_versioned or x._layout.writeable):
        raise BufferError(
            "the array is read-only, which a consumer of DLPack before 1.0 cannot be told; "
            "export a copy, as by x.copy()"
        )
    if _is_reversed(x) and (not is_versioned or _is_asked_by_pytorch()):
        raise _reversed_error(x)


def _strides_of(x: Any) -> Ints:
    """Those that mean nothing are not negative, since PyTorch would abort even on one of those."""
    pairs = zip(x.shape, x.strides, strict=True)
    return tuple(stride if extent > 1 and x.size else abs(stride) for extent, stride in pairs)


def _is_reversed(x: Any) -> bool:
    return bool(x._layout.low)


def _reversed_error(x: Any) -> BufferError:
    return BufferError(
        f"this consumer cannot take a reversed view, with strides {x.strides}; "
        "export a copy, as by x.copy()"
    )


def _is_asked_by_pytorch() -> bool:
    """It aborts the process on a negative stride, and neither protocol lets it say so."""
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
    modules = [str(frame.f_globals.get("__name__")) for frame in frames]
    if "torch.utils.dlpack" in modules:
        return True
    # ``torch.as_tensor`` has no frame. The caller's expression then starts with PyTorch's name.
    caller = next(f for f, name in zip(frames, modules, strict=True) if "numbagpu." not in name)
    instructions = {each.offset: each for each in dis.get_instructions(caller.f_code)}
    call = instructions[max(offset for offset in instructions if offset <= caller.f_lasti)]
    names = {**caller.f_globals, **caller.f_locals}
    for each in instructions.values():
        if isinstance(each.argval, str) and _start_of(each) == _start_of(call):
            value = names.get(each.argval)
            if value is not None and "torch" in (
                getattr(value, "__name__", None),
                getattr(value, "__module__", None),
            ):
                return True
    return False


def _start_of(instruction: dis.Instruction) -> tuple[Any, ...]:
    return instruction.positions[0::2] if instruction.positions else ()


def to_dlpack(
    x: Any, stream: int | None, max_version: tuple[int, int] | None, is_copy: bool
) -> Any:
    from cuda.core import Buffer
    from cuda.core.utils import StridedMemoryView

    layout, is_versioned = x._layout, max_version is not None and max_version[0] >= 1
    _check_dlpack(x, stream, is_versioned)
    share(x, stream or driver.LEGACY_STREAM)
    with layout.device.activated():
        # cuda-core tells the device from the address, so even an empty array needs a real one.
        memory = x if x.size else ng.empty(1, x.dtype, stream=side_stream(layout.device))
        nbytes = memory._layout.high - memory._layout.low
        buffer = Buffer.from_handle(memory._address, nbytes, owner=memory._allocation)
        strides = tuple(stride // x.itemsize for stride in _strides_of(x))
        is_bfloat = dtype_name(x.dtype) == "bfloat16"
        dtype = np.dtype("uint16") if is_bfloat else x.dtype
        view = StridedMemoryView.from_buffer(
            buffer, x.shape, strides, dtype=dtype, is_readonly=not layout.writeable
        )
        capsule = view.__dlpack__(stream=_NO_ORDERING, max_version=max_version)
    if is_copy and is_versioned:
        ctypes.c_uint64.from_address(
            _contents(capsule)[1] + _FLAGS_OFFSET
        ).value |= _DLPACK_IS_COPIED
    return mark_as_bfloat(capsule) if is_bfloat else capsule


def _contents(capsule: Any) -> tuple[bytes, int]:
    """A capsule's name, and the address that it holds."""
    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    name = get_name(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    return name, get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)


def mark_as_bfloat(capsule: Any) -> Any:
    """Relabels a new capsule of 16-bit words. cuda-core promises to export only NumPy's dtypes."""
    name, tensor = _contents(capsule)
    ctypes.c_uint8.from_address(tensor + _TYPE_CODE_OFFSETS[name]).value = _DLPACK_BFLOAT
    return capsule
