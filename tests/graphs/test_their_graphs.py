"""Our calls inside a capture that another library has begun."""

import concurrent.futures
import contextlib
import gc
import time

import numpy as np
import pytest

import numbagpu as ng
from numbagpu.bindings import driver, graphs
from numbagpu.runtime.memory import pool
from numbagpu.runtime.streams import current_streams
from tests.graphs.test_graphs import WAITS, add_one, churn
from tests.helpers import address
from tests.runtime.helpers import MIB, assert_close, fresh_runtime, random  # noqa: F401


class Driver:
    """A library with a current stream, which captures it in the driver's strictest mode."""

    def __init__(self, request):
        self.stream = request.getfixturevalue("new_stream")(blocking=False)
        self._executable = None

    def upload(self, host):
        return ng.to_device(host)

    @contextlib.contextmanager
    def capturing(self):
        handle = int(self.stream)
        current = current_streams.StreamSource("other", lambda _: handle, lambda _: self.stream)
        driver.call("cuStreamBeginCapture", handle, driver.api().CUstreamCaptureMode(0))
        current_streams.add(current)
        try:
            yield
        finally:
            current_streams.found.remove(current)
            current_streams.handles.remove(current.handle)
            graph = graphs.end_capture(handle)
            self._executable = graphs.instantiate(graph)
            graphs.destroy_graph(graph)

    def replay(self):
        """It waits, since this library has no current stream once its capture has ended."""
        ng.synchronize()
        assert not driver.by_address("cuGraphLaunch")(self._executable, driver.LEGACY_STREAM)
        ng.synchronize()

    def close(self):
        if self._executable:
            graphs.destroy(self._executable)
        self._executable = None


class PyTorch:
    def __init__(self, _):
        self.torch = pytest.importorskip("torch")
        self.stream, self.graph = self.torch.cuda.Stream(), self.torch.cuda.CUDAGraph()

    def upload(self, host):
        return self.torch.from_numpy(host).cuda()

    def capturing(self):
        return self.torch.cuda.graph(self.graph, stream=self.stream)

    def replay(self):
        self.graph.replay()

    def close(self):
        self.graph = None


class CuPy:
    is_blocking = False

    def __init__(self, _):
        self.cupy = pytest.importorskip("cupy")
        self.upload = self.cupy.asarray
        self.stream = self.cupy.cuda.Stream(non_blocking=not self.is_blocking)

    @contextlib.contextmanager
    def capturing(self):
        with self.stream:
            self.stream.begin_capture()
            try:
                yield
            finally:
                self.graph = self.stream.end_capture()

    def replay(self):
        self.graph.launch()

    def close(self):
        self.graph = None


class BlockingCuPy(CuPy):
    is_blocking = True


on_gpu = [pytest.param(kind, marks=pytest.mark.gpu) for kind in (PyTorch, CuPy, BlockingCuPy)]
pytestmark = pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")


@pytest.fixture(params=[Driver, *on_gpu])
def library(request):
    library = request.param(request)
    yield library
    ng.synchronize()
    library.close()


OPERANDS = {
    "theirs": lambda library, host: library.upload(host),
    "views": lambda library, host: ng.asarray(library.upload(host)),
    "Arrays": lambda library, host: ng.to_device(host),
}


def pipeline(x, weights, counts):
    spectrum = ng.fft.ifft(ng.fft.fft(x, 1500))
    ng.launch(add_one, 1, 32, counts)
    return ng.matmul(ng.scale(spectrum, 2), weights)


@pytest.mark.parametrize("is_warm", [False, True])
@pytest.mark.parametrize("kind", OPERANDS)
def test_replays_are_right_and_touch_nothing_else(library, kind, is_warm):
    hosts = random((6, 1000)), random((1500, 3), seed=1), np.zeros(32, "int32")
    x, weights, counts = (OPERANDS[kind](library, host) for host in hosts)
    if is_warm or isinstance(library, BlockingCuPy):
        with ng.stream(library.stream):
            pipeline(x, weights, ng.copy(counts))
    with library.capturing():
        result = pipeline(x, weights, counts)
    assert not ng.to_host(counts).any()
    junk = churn()
    with contextlib.nullcontext() if isinstance(library, Driver | PyTorch) else library.stream:
        junk += [library.upload(np.full(n, 255, "uint8")) for n in (72000, 72000, 144) * 3]
    for count in 1, 2:
        ng.to_device(count * hosts[0], out=x)
        library.replay()
        assert_close(result, 2 * count * hosts[0] @ hosts[1][:1000])
        assert (ng.to_host(counts) == count).all()
    assert all((ng.to_host(each) == 255).all() for each in junk)


@pytest.mark.parametrize("name", WAITS)
def test_what_cannot_be_captured_raises_and_spoils_nothing(library, name):
    x = ng.to_device(np.ones(8, "uint32"))
    ng.scale(x, 1)
    with library.capturing():
        with pytest.raises(ng.CaptureError):
            WAITS[name](x)
        ng.scale(x, 3, out=x)
    library.replay()
    assert ng.scale(x, 2).item(0) == 6


def test_other_streams_and_graphs_are_refused(library, new_stream):
    x, other, graph = ng.to_device(random(173)), new_stream(blocking=False), ng.Graph()
    with ng.Graph() as ours:
        ng.scale(x, 2, out=x)
    with library.capturing():
        for call, message in (
            (lambda: ng.copy(x, stream=other), "not being captured"),
            (lambda: ng.copy(x, stream=0), "not being captured"),
            (ours.launch, "another graph's launch"),
            (graph.__enter__, "already begun"),
        ):
            with pytest.raises(ng.CaptureError, match=message):
                call()
        y = ng.graphed(lambda x: ng.scale(x, 2))(x)
    library.replay()
    assert_close(y, 2 * random(173))


@pytest.mark.gpu
def test_tensors_are_kept_by_a_graph_that_is_not_pytorchs(request):
    library, torch = CuPy(request), pytest.importorskip("torch")
    x = torch.ones(1000, device="cuda")
    ng.scale(x, 2)
    with library.capturing():
        y = ng.scale(ng.scale(x, 2), 3)
    junk = [torch.zeros_like(x) for _ in range(8)]
    library.replay()
    assert y.unique().tolist() == [6]
    assert not any(each.any() for each in junk)


@pytest.mark.gpu
def test_planning_is_refused_while_a_blocking_stream_is_captured(request):
    library, host = BlockingCuPy(request), random((2, 1500))
    x = library.upload(host)
    with library.capturing():
        for call in ng.fft.fft, lambda x: ng.matmul(x, x.T):
            with pytest.raises(ng.CaptureError, match="blocking stream"):
                call(x)
        y = ng.scale(x, 2)
    library.replay()
    assert_close(y, 2 * host)


# Not PyTorch, whose own allocator and random numbers do not recover from one.
@pytest.mark.parametrize("library", [Driver, *on_gpu[1:]], indirect=True)
def test_a_ruined_capture_leaves_later_calls_working(library):
    x = library.upload(random((4, 60)))
    ng.fft.fft(x)
    with pytest.raises(Exception, match="(?i)capture"), library.capturing():
        ng.fft.fft(x)
        assert driver.api().cuStreamSynchronize(ng.raw_stream())[0]
        with pytest.raises(ng.CaptureError, match="ruined"):
            ng.fft.fft(x)
    assert_close(ng.fft.fft(x), np.fft.fft(random((4, 60))))
    churn()


def test_the_graph_keeps_our_memory_until_it_is_destroyed(library):
    before = ng.memory.stats().in_use
    x = ng.fill(ng.empty(MIB, "uint8"), 1)
    ng.scale(x, 1, out=x)
    with library.capturing():
        for _ in range(7):
            x = ng.scale(x, 2)
    library.replay()
    assert (ng.to_host(x) == 128).all()
    del x
    assert ng.memory.stats().in_use == before + 3 * MIB
    library.close()
    gc.collect()
    deadline = time.monotonic() + 10
    while ng.memory.stats().in_use > before and time.monotonic() < deadline:
        time.sleep(0.01)
    assert ng.memory.stats().in_use == before


def test_housekeeping_in_any_thread_spares_the_capture(library, new_stream, monkeypatch):
    monkeypatch.setattr(pool, "_MOST_EXPOSED", 1)
    x, other = ng.to_device(np.ones(4)), new_stream(blocking=False)
    warmed = ng.fft.fft(ng.scale(x, 2, stream=library.stream))
    exported = [ng.empty(8, stream=other), ng.empty(8, stream=library.stream)]
    list(map(address, exported))

    def tidy():
        ng.cache.clear()
        ng.memory.stats()
        with x._layout.device.activated():
            ng.empty(8, stream=other)

    with library.capturing(), concurrent.futures.ThreadPoolExecutor(1) as other_thread:
        del warmed, exported
        y = ng.scale(x, 2)
        ng.cache.clear()
        if not isinstance(library, Driver):  # Whose current stream is that of every thread.
            other_thread.submit(tidy).result()
        y = ng.scale(y, 2)
    library.replay()
    assert y.item(0) == 4


def test_a_stream_that_is_only_named_is_captured_too(new_stream):
    stream, x = new_stream(blocking=False), ng.to_device(np.ones(4))
    for named in stream, int(stream):
        driver.call("cuStreamBeginCapture", int(stream), driver.api().CUstreamCaptureMode(0))
        y = ng.scale(ng.scale(x, 2, stream=named), 3)
        graph = graphs.end_capture(int(stream))
        executable = graphs.instantiate(graph)
        graphs.destroy_graph(graph)
        ng.scale(x, 2, out=x, stream=stream)
        assert not driver.by_address("cuGraphLaunch")(executable, int(stream))
        assert y.item(0) == 6 * x.item(0)
        graphs.destroy(executable)
