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
        "_memory", "address", "buffer", "config", "context_number", "extra", "get_context_id",
    )  # fmt: skip

    def __init__(self) -> None:
        ffi, lib = libraries.declarations("cuda"), driver.fast()
        self.context_number = ffi.new("unsigned long long *")
        self.get_context_id = functools.partial(lib.cuCtxGetId, ffi.NULL, self.context_number)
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


local = threading.local()


def thread_state() -> ThreadState:
    try:
        state: ThreadState = local.state
    except AttributeError:
        state = local.state = ThreadState()
    return state
