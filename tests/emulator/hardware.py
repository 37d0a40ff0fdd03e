"""The emulator's ``new_stream`` and ``stall``, for a real device."""

import contextlib
import ctypes
import functools
import sys
import threading
import traceback

from numbagpu.bindings import driver
from tests.emulator.faults import HostWaited
from tests.emulator.streams import PATIENCE_SECONDS

_PORTABLE_AND_MAPPED = 0x1 | 0x2
_WAIT_UNTIL_AT_LEAST = 0
_FLAG_COUNT = 1 << 14


def new_stream(blocking=True):
    from numba import cuda
    from numba.cuda.cudadrv.driver import Stream

    if blocking:
        return cuda.stream()
    cuda.current_context()
    handle = driver.call("cuStreamCreate", 1)
    return Stream(handle, finalizer=functools.partial(driver.api().cuStreamDestroy, handle))


@functools.cache
def _flags():
    """Addresses of zeroed words that host and device both see.

    None is used twice or freed: the device may read it late, and freeing would synchronise.
    """
    start = int(driver.call("cuMemHostAlloc", 4 * _FLAG_COUNT, _PORTABLE_AND_MAPPED))
    ctypes.memset(start, 0, 4 * _FLAG_COUNT)
    return iter(range(start, start + 4 * _FLAG_COUNT, 4))


def _stacks():
    """Where every thread stands, since any of them may be the one that waits."""
    return ["".join(traceback.format_stack(frame, 8)) for frame in sys._current_frames().values()]


@contextlib.contextmanager
def stall(stream):
    """Holds back a stream. Warm up first: loading a kernel or planning may wait for the device."""
    from numba import cuda

    cuda.current_context()
    address = next(_flags())
    flag = ctypes.c_uint32.from_address(address)
    stacks = []

    def expire():
        stacks.extend(_stacks())
        flag.value = 1

    watchdog = threading.Timer(PATIENCE_SECONDS, expire)
    # Numba frees what was dropped earlier at arbitrary moments, and that waits for the device.
    with cuda.defer_cleanup():
        try:
            watchdog.start()
            mapped = driver.call("cuMemHostGetDevicePointer", address, 0)
            driver.call("cuStreamWaitValue32", int(stream), mapped, 1, _WAIT_UNTIL_AT_LEAST)
            yield
        finally:
            flag.value = 1
            watchdog.cancel()
            if stacks:
                raise HostWaited("\n".join(["the host waited for a stalled stream", *stacks]))
