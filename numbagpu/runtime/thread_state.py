"""The host buffers that a thread fills in for its driver and vendor calls."""

from __future__ import annotations

import functools
import threading
from typing import Any

from numbagpu.bindings import driver, headers
from numbagpu.core import forks

MAX_ARGUMENT_BYTES = 4096
# The launch buffer holds a CUlaunchConfig, the size of the arguments, then the arguments.
CONFIG_BYTES = 56
_ARGUMENTS_OFFSET = CONFIG_BYTES + 8


class ThreadState:
    """``address`` is that of ``buffer``, and ``extra`` that of a launch's list of arguments.

    ``get_context_id`` leaves its answer in ``context_number[0]``. ``get_capture_status`` takes a
    stream and ``status_address``, and leaves its answer in ``capture_status[0]``.
    """

    __slots__ = (
        "_exchange_capture_mode", "_memory", "address", "buffer", "capture_status",
        "context_number", "extra", "get_capture_status", "get_context_id", "is_relaxed",
        "status_address",
    )  # fmt: skip

    def __init__(self) -> None:
        ffi, lib = headers.declarations("cuda"), driver.fast()
        launch = ffi.new("char[]", _ARGUMENTS_OFFSET + MAX_ARGUMENT_BYTES)
        number, status = ffi.new("unsigned long long *"), ffi.new("CUstreamCaptureStatus *")
        # The mode that the next exchange sets. It then holds the one to go back to.
        mode = ffi.new("CUstreamCaptureMode *", lib.CU_STREAM_CAPTURE_MODE_RELAXED)
        extra = ffi.new("uintptr_t[5]")
        self._memory = launch, number, status, mode, extra
        self.address, number_address, self.status_address, mode_address, self.extra = (
            int(ffi.cast("uintptr_t", each)) for each in self._memory
        )
        extra[0:5] = (
            *(lib.CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT, self.address + _ARGUMENTS_OFFSET),
            *(lib.CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT, self.address + CONFIG_BYTES),
            lib.CU_LAUNCH_PARAM_END_AS_INT,
        )
        self.buffer = memoryview(ffi.buffer(launch))
        self.context_number = memoryview(ffi.buffer(number)).cast("Q")
        self.capture_status = memoryview(ffi.buffer(status)).cast("I")
        self.get_context_id = functools.partial(driver.by_address("cuCtxGetId"), 0, number_address)
        self.get_capture_status = driver.by_address("cuStreamIsCapturing")
        self._exchange_capture_mode = functools.partial(
            driver.by_address("cuThreadExchangeStreamCaptureMode"), mode_address
        )
        self.is_relaxed = False

    def context_id(self) -> Any:
        """The id of this thread's current context, or None."""
        return None if self.get_context_id() else self.context_number[0]

    def relax(self, is_relaxed: bool) -> None:
        """A relaxed thread may plan, allocate and query events while others' captures last."""
        if is_relaxed != self.is_relaxed:
            self.is_relaxed = is_relaxed
            self._exchange_capture_mode()


local = threading.local()
# So that a forked child meets a disabled stream or device before it meets the driver.
forks.in_child(lambda: vars(local).clear())


def thread_state() -> ThreadState:
    try:
        state: ThreadState = local.state
    except AttributeError:
        state = local.state = ThreadState()
    return state
