"""The CUDA driver, through cuda-bindings. Handles and addresses are plain integers.

The calls that every operation makes, or compiled code does, go by address instead; see ``fast``.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from numbagpu.bindings import headers
from numbagpu.core.errors import CaptureError, NoDeviceError, OutOfMemoryError, VendorError
from numbagpu.jit.native import trampoline

LEGACY_STREAM = 1
PER_THREAD_STREAM = 2
CAPTURE_IMPLICIT = 906  # The legacy stream's answer while a blocking stream is captured.

_OLDEST_VERSION = 12000  # cuCtxGetId and cuStreamGetId came with CUDA 12.0.
_CONTEXT_EVENTS_VERSION = 12050
_INVALID_VALUE = 1
_OUT_OF_MEMORY = 2
_NOT_READY = 600
_FAULT_STATUSES = (700, 710, *range(714, 720))
_CAPTURE_STATUSES = range(900, 909)
_STREAM_NON_BLOCKING = 1
_EVENT_DISABLE_TIMING = 2
_HOST_ALLOC_PORTABLE = 1
_DEFAULT_SHARED_BYTES = 48 << 10


@functools.cache
def api() -> Any:
    from cuda.bindings import driver

    return driver


@functools.cache
def fast() -> Any:
    """The functions of ``cdefs/cuda.h``. They return their status unchecked."""
    return headers.open_library("cuda")


@functools.cache
def by_address(function: str) -> Callable[..., int]:
    """One of those functions, taking all its pointers and handles as plain integers."""
    return trampoline.function_at(address_of(function))


@functools.cache
def address_of(function: str) -> int:
    """Where one of those functions is, for compiled code to call."""
    return int(headers.declarations("cuda").cast("uintptr_t", getattr(fast(), function)))


def error(function: str, status: int) -> Exception:
    if status == _OUT_OF_MEMORY:
        return OutOfMemoryError(f"{function} ran out of memory")
    try:
        name = api().CUresult(status).name
    except ValueError:
        name = "an unknown error"
    if status in _CAPTURE_STATUSES:
        return CaptureError(f"{function} is not possible during this stream capture ({name})")
    failure = VendorError(function, int(status), name)
    if status in _FAULT_STATUSES:
        failure.add_note(
            "An earlier kernel, of any library, faulted, and this process can no longer use the "
            "device. Restart it, and find the kernel with compute-sanitizer."
        )
    return failure


def call(function: str, *args: Any) -> Any:
    """Calls the driver, raises on failure, and returns the call's last result."""
    results = getattr(api(), function)(*args)
    if results[0]:
        raise error(function, results[0])
    return results[-1]


def initialize() -> None:
    try:
        call("cuInit", 0)
        found = version()
    except Exception as cause:  # What cuda-bindings raises without a driver varies by version.
        known = isinstance(cause, VendorError)
        raise NoDeviceError.because(
            str(cause) if known else "no NVIDIA driver was found"
        ) from cause
    if found < _OLDEST_VERSION:
        raise NoDeviceError.because("the NVIDIA driver is older than CUDA 12.0 (release 525)")


def version() -> int:
    return int(call("cuDriverGetVersion"))


# Devices and contexts


def device_count() -> int:
    return int(call("cuDeviceGetCount"))


def device_name(ordinal: int) -> str:
    return str(call("cuDeviceGetName", 256, ordinal).split(b"\0")[0].decode())


def device_memory(ordinal: int) -> int:
    return int(call("cuDeviceTotalMem", ordinal))


def device_attribute(ordinal: int, name: str) -> int:
    attribute = getattr(api().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(call("cuDeviceGetAttribute", attribute, ordinal))


def retain_primary_context(ordinal: int) -> int:
    return int(call("cuDevicePrimaryCtxRetain", ordinal))


def context_id(context: int) -> int | None:
    """A number that no other context of this process has had; None once it is destroyed."""
    status, number = api().cuCtxGetId(context)
    return None if status else int(number)


def current_ordinal() -> int | None:
    """The device of this thread's context, or None if it has none."""
    status, device = api().cuCtxGetDevice()
    return None if status else int(device)


def set_context(context: int) -> None:
    call("cuCtxSetCurrent", context)


def push_context(context: int) -> None:
    call("cuCtxPushCurrent", context)


def pop_context() -> None:
    call("cuCtxPopCurrent")


def synchronize_context() -> None:
    call("cuCtxSynchronize")


# Streams and events


def create_stream() -> int:
    return int(call("cuStreamCreate", _STREAM_NON_BLOCKING))


def stream_id(stream: int) -> int:
    """A number that, unlike the handle, is never given to a later stream."""
    return int(call("cuStreamGetId", stream))


def stream_is_blocking(stream: int) -> bool:
    """Whether the driver orders this stream with the legacy default stream by itself."""
    return not int(call("cuStreamGetFlags", stream)) & _STREAM_NON_BLOCKING


def stream_ordinal(stream: int) -> int:
    push_context(int(call("cuStreamGetCtx", stream)))
    try:
        return int(call("cuCtxGetDevice"))
    finally:
        pop_context()


def synchronize_stream(stream: int) -> None:
    call("cuStreamSynchronize", stream)


def create_event() -> int:
    return int(call("cuEventCreate", _EVENT_DISABLE_TIMING))


def create_timing_event() -> int:
    return int(call("cuEventCreate", 0))


def destroy_event(event: int) -> None:
    call("cuEventDestroy", event)


def seconds_between(start: int, end: int) -> float:
    """Both are timing events that have been reached."""
    return float(call("cuEventElapsedTime", start, end)) / 1000


def record_event(event: int, stream: int) -> None:
    if status := by_address("cuEventRecord")(event, stream):
        raise error("cuEventRecord", status)


def record_context_event(event: int, context: int) -> None:
    """The event follows the work of every stream. This ruins any capture in the context."""
    if version() >= _CONTEXT_EVENTS_VERSION:
        call("cuCtxRecordEvent", context, event)
    else:
        synchronize_context()
        record_event(event, LEGACY_STREAM)


def wait_for_event(stream: int, event: int) -> None:
    if status := by_address("cuStreamWaitEvent")(stream, event, 0):
        raise error("cuStreamWaitEvent", status)


def synchronize_event(event: int) -> None:
    call("cuEventSynchronize", event)


def event_is_done(event: int) -> bool:
    (status,) = api().cuEventQuery(event)
    if status and status != _NOT_READY:
        raise error("cuEventQuery", status)
    return not status


# Memory


def create_pool(ordinal: int) -> int:
    cuda = api()
    properties = cuda.CUmemPoolProps()
    properties.allocType = cuda.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = cuda.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    properties.location.id = ordinal
    pool = int(call("cuMemPoolCreate", properties))
    # Otherwise an allocation could make its stream wait for an unrelated, busy one.
    attribute = cuda.CUmemPool_attribute.CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES
    call("cuMemPoolSetAttribute", pool, attribute, 0)
    return pool


def set_pool_threshold(pool: int, nbytes: int) -> None:
    """Sets how much the pool may keep across a synchronisation."""
    attribute = api().CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
    call("cuMemPoolSetAttribute", pool, attribute, api().cuuint64_t(nbytes))


def pool_reserved(pool: int) -> int:
    attribute = api().CUmemPool_attribute.CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT
    return int(call("cuMemPoolGetAttribute", pool, attribute))


def trim_pool(pool: int, keep: int) -> None:
    call("cuMemPoolTrimTo", pool, keep)


def allocate(pool: int, nbytes: int, stream: int) -> int:
    return int(call("cuMemAllocFromPoolAsync", nbytes, pool, stream))


def free(address: int, stream: int) -> None:
    call("cuMemFreeAsync", address, stream)


def allocate_pinned(nbytes: int) -> int:
    """Page-locked host memory, which every context knows as such."""
    return int(call("cuMemHostAlloc", nbytes, _HOST_ALLOC_PORTABLE))


def free_pinned(address: int) -> None:
    """It may wait for the whole device."""
    call("cuMemFreeHost", address)


def pointer_ordinal(address: int) -> int | None:
    """The device that an address belongs to, or None for memory unknown to the driver."""
    attribute = api().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    status, ordinal = api().cuPointerGetAttribute(attribute, address)
    if status and status != _INVALID_VALUE:
        raise error("cuPointerGetAttribute", status)
    return None if status else int(ordinal)


def upload(target: int, source: int, nbytes: int, stream: int) -> None:
    call("cuMemcpyHtoDAsync", target, source, nbytes, stream)


def download(target: int, source: int, nbytes: int, stream: int) -> None:
    call("cuMemcpyDtoHAsync", target, source, nbytes, stream)


# Kernels


def load_function(image: bytes, name: str, shared_bytes: int = 0) -> int:
    """Loads a compiled module for the life of the context, and returns one of its kernels."""
    module = call("cuModuleLoadData", image)
    function = int(call("cuModuleGetFunction", module, name.encode()))
    if shared_bytes > _DEFAULT_SHARED_BYTES:
        allow_shared_bytes(function, shared_bytes)
    return function


def allow_shared_bytes(function: int, nbytes: int) -> None:
    """Lets a kernel be launched with this much dynamic shared memory."""
    attribute = api().CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    call("cuFuncSetAttribute", function, attribute, nbytes)


def allow_large_clusters(function: int) -> None:
    attribute = api().CUfunction_attribute.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED
    call("cuFuncSetAttribute", function, attribute, 1)


def function_of_kernel(kernel: int) -> int:
    """A library's kernel in the current context."""
    return int(call("cuKernelGetFunction", kernel))
