"""The driver's stream capture and executable graphs. Handles are plain integers."""

from __future__ import annotations

import ctypes

from numbagpu.bindings import driver
from numbagpu.bindings.driver import call, error
from numbagpu.core.errors import CaptureError

_UPDATE_FAILURE = 910
_CAPTURE_ACTIVE = 1
_NO_DESTRUCTOR_SYNC = _USER_OBJECT_MOVE = 1


def begin_capture(stream: int) -> None:
    """In relaxed mode, so that every thread may go on planning, compiling and allocating."""
    call(
        "cuStreamBeginCapture",
        stream,
        driver.api().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED,
    )


def capture_of(stream: int) -> tuple[int, int]:
    """The id of the capture that a stream is in, whoever began it, and its graph so far."""
    status, state, number, graph, *_ = driver.api().cuStreamGetCaptureInfo(stream)
    if status:
        raise error("cuStreamGetCaptureInfo", status)
    if int(state) != _CAPTURE_ACTIVE:
        raise CaptureError("an earlier call has ruined this stream's capture; end the capture")
    return int(number), int(graph)


class Lifetime:
    """Tells when a graph, its executables and their launches are all gone.

    The driver then calls a function, on a thread of its own and perhaps while Python exits. So that
    function is the C one that releases a lock, which needs no interpreter.
    """

    _new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
    _acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(
        ("PyThread_acquire_lock", ctypes.pythonapi)
    )
    _free = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyThread_free_lock", ctypes.pythonapi))
    _RELEASE = ctypes.cast(ctypes.pythonapi.PyThread_release_lock, ctypes.c_void_p).value

    def __init__(self, graph: int) -> None:
        self._lock = self._new_lock()
        self._acquire(self._lock, 0)
        destructor = driver.api().CUhostFn(self._RELEASE)
        token = call("cuUserObjectCreate", self._lock, destructor, 1, _NO_DESTRUCTOR_SYNC)
        call("cuGraphRetainUserObject", graph, token, 1, _USER_OBJECT_MOVE)

    def is_over(self) -> bool:
        if self._lock and self._acquire(self._lock, 0):
            self._free(self._lock)
            self._lock = None
        return not self._lock


def end_capture(stream: int) -> int:
    try:
        return int(call("cuStreamEndCapture", stream))
    except CaptureError as cause:
        raise CaptureError(
            "the capture was ruined by a call that cannot be part of a graph, such as a wait for "
            "its stream or for the device, or work forked to another stream and not joined; "
            "move that call out of the block"
        ) from cause


def destroy_graph(graph: int) -> None:
    call("cuGraphDestroy", graph)


def instantiate(graph: int) -> int:
    return int(call("cuGraphInstantiate", graph, 0))


def update(executable: int, graph: int) -> bool:
    """Gives later launches the graph's arguments. False if its work has another structure."""
    status = driver.api().cuGraphExecUpdate(executable, graph)[0]
    if status and status != _UPDATE_FAILURE:
        raise error("cuGraphExecUpdate", status)
    return not status


def destroy(executable: int) -> None:
    call("cuGraphExecDestroy", executable)
