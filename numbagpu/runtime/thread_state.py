"""The host buffers that a thread fills in for its driver and vendor calls."""

from __future__ import annotations

import functools
import threading
from typing import Any

from numbagpu.bindings import driver, libraries

MAX_ARGUMENT_BYTES = 4096
# The launch buffer holds a CUlaunchConfig, the size of the arguments, then the arguments.
CONFIG_BYTES = 56
_ARGUMENTS_OFFSET = CONFIG_BYTES + 8


class ThreadState:
    __slots__ = (
        "_memory", "address", "buffer", "capture_mode", "capture_status", "config",
        "context_number", "exchange_capture_mode", "extra", "get_capture_status", "get_context_id",
        "is_relaxed",
    )  # fmt: skip

    def __init__(self) -> None:
        ffi, lib = libraries.declarations("cuda"), driver.fast()
        self.context_number = ffi.new("unsigned long long *")
        self.get_context_id = functools.partial(lib.cuCtxGetId, ffi.NULL, self.context_number)
        self.capture_status = ffi.new("CUstreamCaptureStatus *")
        self.get_capture_status = driver.by_address("cuStreamIsCapturing")
        # The mode that the next exchange sets. It then holds the one to go back to.
        self.capture_mode = ffi.new("CUstreamCaptureMode *", lib.CU_STREAM_CAPTURE_MODE_RELAXED)
        self.exchange_capture_mode = functools.partial(
            lib.cuThreadExchangeStreamCaptureMode, self.capture_mode
        )
        self.is_relaxed = False
        self._memory = ffi.new("char[]", _ARGUMENTS_OFFSET + MAX_ARGUMENT_BYTES)
        self.buffer = memoryview(ffi.buffer(self._memory))
        self.address = int(ffi.cast("uintptr_t", self._memory))
        self.config = ffi.cast("CUlaunchConfig *", self._memory)
        extra = (
            *(lib.CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT, self.address + _ARGUMENTS_OFFSET),
            *(lib.CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT, self.address + CONFIG_BYTES),
            lib.CU_LAUNCH_PARAM_END_AS_INT,
        )
        self.extra = ffi.new("void *[]", [ffi.cast("void *", word) for word in extra])

    def context_id(self) -> Any:
        """The id of this thread's current context, or None."""
        return None if self.get_context_id() else self.context_number[0]

    def relax(self, is_relaxed: bool) -> None:
        """A relaxed thread may plan, allocate and query events while others' captures last."""
        if is_relaxed != self.is_relaxed:
            self.is_relaxed = is_relaxed
            self.exchange_capture_mode()


local = threading.local()


def thread_state() -> ThreadState:
    try:
        state: ThreadState = local.state
    except AttributeError:
        state = local.state = ThreadState()
    return state
