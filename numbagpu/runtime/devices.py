"""A device's primary context. What the layers above keep for each device is ``per_device``."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from numbagpu.bindings import compatibility, driver
from numbagpu.core import forks
from numbagpu.core.errors import Error, NoDeviceError, VendorError
from numbagpu.jit.availability import IS_NUMBA_CUDA_INSTALLED
from numbagpu.runtime.thread_state import thread_state

_NOT_INITIALIZED = 3  # From cuInit, only if another library started the driver before a fork.
_REGISTER_FILE = 1 << 16

Made = TypeVar("Made")


class Device:
    def __init__(self, ordinal: int, context: int, context_id: int | None) -> None:
        self.ordinal = ordinal
        self.context = context
        self.context_id = context_id
        self.compute_capability = (
            driver.device_attribute(ordinal, "COMPUTE_CAPABILITY_MAJOR"),
            driver.device_attribute(ordinal, "COMPUTE_CAPABILITY_MINOR"),
        )
        self.multiprocessors = driver.device_attribute(ordinal, "MULTIPROCESSOR_COUNT")
        self.shared_bytes = driver.device_attribute(ordinal, "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        self.has_clusters = bool(driver.device_attribute(ordinal, "CLUSTER_LAUNCH"))
        self.order_lock = threading.Lock()
        self.spare_events: list[int] = []
        self.resources: dict[Any, Any] = {}  # Loaded kernels and vendor handles.
        forks.guard(self)

    def resident_blocks(self, threads: int, registers: int, shared_bytes: int) -> int:
        """How many blocks share a multiprocessor, if each thread has this many registers."""
        by_registers = _REGISTER_FILE // (threads * registers)
        return max(1, min(by_registers, self.shared_bytes // (shared_bytes or 1)))

    def is_current(self) -> bool:
        return bool(thread_state().context_id() == self.context_id)

    def is_alive(self) -> bool:
        return driver.context_id(self.context) == self.context_id

    def is_capturing(self, stream: int) -> bool:
        """Whether work queued on the stream would not run now, whoever began the capture."""
        thread = thread_state()
        if thread.context_id() != self.context_id:
            with self.activated():
                return self.is_capturing(stream)
        status = thread.get_capture_status(stream, thread.status_address)
        if status and status != driver.CAPTURE_IMPLICIT:
            raise driver.error("cuStreamIsCapturing", status)
        return bool(status or thread.capture_status[0])

    @contextlib.contextmanager
    def activated(self) -> Iterator[None]:
        """Makes the context current. A thread that had none keeps it, as with CUDA's runtime.

        The thread is relaxed meanwhile, or our housekeeping would ruin a capture of PyTorch's.
        """
        thread = thread_state()
        current, was_relaxed = thread.context_id(), thread.is_relaxed
        is_pushed = False
        if current != self.context_id:
            if not self.is_alive():
                raise Error(
                    f"device {self.ordinal} was reset; arrays and streams made before are gone"
                )
            if current is None:
                driver.set_context(self.context)
                if status := thread.get_context_id():  # As it does for good after a fault.
                    raise driver.error("cuCtxGetId", status)
            else:
                driver.push_context(self.context)
                is_pushed = True
        try:
            thread.relax(True)
            yield
        finally:
            thread.relax(was_relaxed)
            if is_pushed:
                driver.pop_context()


class _PerDevice(dict[Device, Made]):
    def __init__(self, make: Callable[[Device], Made]) -> None:
        self._make = make
        forks.in_child(self.clear)  # So that a child meets the disabled device.

    def __missing__(self, device: Device) -> Made:
        with device.activated(), _making:
            if device not in self:
                # The device holds it too, since a child must not run what its finalizers would.
                self[device] = device.resources[self._make] = self._make(device)
        return self[device]


def per_device(make: Callable[[Device], Made]) -> Callable[[Device], Made]:
    """Has ``make`` run once for each device, with that device active. Later calls are a lookup."""
    return _PerDevice(make).__getitem__


_making = threading.RLock()
_by_ordinal: dict[int, Device] = {}
_by_context_id: dict[int | None, Device] = {}
_lock = threading.Lock()


def _forget_devices() -> None:
    """So that a forked child's search for a device ends in ``initialize``, not in the driver."""
    _by_ordinal.clear()
    _by_context_id.clear()


forks.in_child(_forget_devices)


def initialize() -> None:
    if forks.is_inherited():
        raise forks.refusal()
    if forks.has_started():
        return
    if not IS_NUMBA_CUDA_INSTALLED:
        raise NoDeviceError.because("numba-cuda is not installed (it has no build for macOS)")
    try:
        driver.initialize()
    except NoDeviceError as error:
        cause = error.__cause__
        if isinstance(cause, VendorError) and cause.status == _NOT_INITIALIZED:
            raise forks.refusal() from cause
        raise
    compatibility.check_installation()
    forks.note_start()


def device_at(ordinal: int) -> Device:
    device = _by_ordinal.get(ordinal)
    if device is not None and (
        thread_state().context_id() == device.context_id or device.is_alive()
    ):
        return device
    initialize()
    with _lock:
        device = _by_ordinal.get(ordinal)
        if device is None or not device.is_alive():
            if device is not None:
                del _by_context_id[device.context_id]
            compatibility.check_device(ordinal)
            context = driver.retain_primary_context(ordinal)
            driver.push_context(context)
            try:
                device = Device(ordinal, context, driver.context_id(context))
            finally:
                driver.pop_context()
            _by_ordinal[ordinal] = _by_context_id[device.context_id] = device
        return device


def current_device() -> Device:
    """The device of this thread's context; device 0 if it has none."""
    if _by_context_id and (device := _by_context_id.get(thread_state().context_id())):
        return device
    initialize()
    return device_at(driver.current_ordinal() or 0)
