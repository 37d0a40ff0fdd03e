"""A child never waits for a lock that one of its parent's threads held at the fork."""

import os
import signal

import numpy as np
import pytest

import numbagpu as ng
from numbagpu import htj2k, profiling
from numbagpu.core import forks
from tests.htj2k.end_to_end import encode
from tests.runtime.forking import fork, held_by_another_thread, outcome

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="forks"),
    pytest.mark.filterwarnings("ignore:.*fork"),
    pytest.mark.unsanitized,
]


def in_child(call, lock):
    """How the call ends, as text, or nothing if it hangs or crashes."""
    reading, writing = os.pipe()
    with held_by_another_thread(lock):
        if not (child := fork()):
            try:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)  # Not pytest-timeout's handler.
                os.write(writing, str(outcome(call)).encode())
            finally:
                os._exit(0)
        os.close(writing)
        os.waitpid(child, 0)
        assert lock.locked()
    with os.fdopen(reading) as pipe:
        return pipe.read()


@pytest.fixture(scope="module")
def stream_of_sevens():
    return encode(np.full((32, 32), 7, "uint8"))


def test_only_the_childs_copy_is_released():
    held, free = forks.lock(), forks.lock()
    assert in_child(lambda: (held.locked(), free.locked()), held) == "(False, False)"


def test_a_graph_is_closed_but_not_captured_again():
    x = ng.zeros(4, "int8")
    with ng.Graph() as graph:
        ng.fill(x, 1)
    assert in_child(graph.close, graph._lock) == "None"
    assert in_child(lambda: graph.update().__enter__(), graph._lock) == "refused"
    graph.launch()
    assert ng.to_host(x).tolist() == [1] * 4


def test_a_batch_on_the_host_is_finished(stream_of_sevens):
    batch = htj2k.submit([stream_of_sevens], device="cpu")
    assert in_child(lambda: batch.finish()[0].sum(), batch._lock) == str(7 * 32 * 32)


@pytest.mark.parametrize("was_waited_for", [False, True])
def test_a_batch_on_the_device_is_refused(stream_of_sevens, was_waited_for):
    """Even where only its statuses are left to read, as a child has no pinned memory."""
    batch = htj2k.submit([stream_of_sevens])
    if was_waited_for:
        batch._pending[0].wait()
    assert in_child(batch.finish, batch._lock) == "refused"
    assert ng.to_host(batch.finish()[0]).sum() == 7 * 32 * 32


def test_limits_are_set():
    lock = htj2k.set_limits.__globals__["_lock"]
    assert in_child(lambda: htj2k.set_limits(tiles=3) and htj2k.limits().tiles, lock) == "3"


def test_the_plug_in_is_registered():
    plugin = pytest.importorskip("numbagpu.integrations.dicom.plugin")
    assert in_child(lambda: plugin.register("cpu") or plugin._device, plugin._lock) == "cpu"


def test_ranges_are_enabled():
    pytest.importorskip("nvtx")
    lock = profiling._enabling
    assert in_child(lambda: ng.enable_nvtx() or bool(profiling._nvtx), lock) == "True"
