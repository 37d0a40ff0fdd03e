"""``Graph``: what it captures, keeps alive, orders and refuses."""

import concurrent.futures
import contextlib
import gc
import itertools
import linecache
import sys
import weakref

import numpy as np
import pytest
from numba import cuda
from numba.cuda.dispatcher import _Kernel

import numbagpu as ng
from numbagpu.reference import circle as circle_reference
from numbagpu.runtime.streams import current_streams
from numbagpu.runtime.streams.device_waits import captures_of
from tests.helpers import address
from tests.runtime.helpers import MATMUL, MIB, Producer, assert_close, fresh_runtime, random  # noqa: F401


@cuda.jit
def add_one(x):
    x[cuda.grid(1)] += 1


def doubling(x):
    with ng.Graph() as graph:
        ng.scale(x, 2, out=x)
    return graph


def churn():
    """Gives whatever the library no longer holds to other arrays, and overwrites it."""
    gc.collect()
    ng.cache.clear()
    ng.memory.trim()
    return [ng.fill(ng.empty(n, "uint8"), 255) for n in (512, 4096, 16384, 128 << 10, MIB) * 4]


def test_nothing_runs_until_the_launch_and_each_launch_runs_it_all():
    x = ng.to_device(np.arange(5))
    graph = doubling(x)
    assert ng.to_host(x).tolist() == [0, 1, 2, 3, 4]
    for _ in range(3):
        graph.launch()
    assert ng.to_host(x).tolist() == [0, 8, 16, 24, 32]


def test_every_family_with_no_warm_up_and_after_all_is_dropped():
    hosts = (
        random((6, 1000)),
        random((1000, 3), seed=1),
        np.arange(3 * 128, dtype="uint32").reshape(3, 128),
    )
    signal, weights, words = map(ng.to_device, hosts)
    point = (1, 2, 3, 4)
    with ng.Graph() as graph:
        spectrum = ng.fft.ifft(ng.fft.fft(signal[::-1]))
        product = ng.dot_general(spectrum, weights, MATMUL, alpha=2)
        ng.copy(words[::-1], out=words)
        extension = ng.circle.lde(words, 1)
        sampled = ng.circle.eval_at_point(ng.bit_reverse(words), point, point)
        counts = ng.zeros(32, "int32")
        ng.launch(add_one, 1, 32, counts)
    del signal, weights, spectrum, words
    _junk = churn()
    for expected in hosts[2][::-1], hosts[2]:
        graph.launch()
        assert_close(product, 2 * hosts[0][::-1] @ hosts[1])
        assert np.array_equal(ng.to_host(extension), circle_reference.lde(expected, 1))
        values = circle_reference.eval_at_point(ng.reference.bit_reverse(expected), point, point)
        assert np.array_equal(ng.to_host(sampled), values)
        assert (ng.to_host(counts) == 1).all()


def test_pinned_copies_are_captured_and_their_buffers_kept():
    source, target = ng.pinned_empty(100, "float32"), ng.pinned_empty(100, "float32")
    constant = ng.pinned_empty(100, "float32")
    constant[:] = 7
    with ng.Graph() as graph:
        ng.to_host(ng.scale(ng.to_device(source), 3), out=target)
        sevens = ng.to_device(constant)
    del constant
    _junk = churn()
    ng.pinned_empty(100, "float32").fill(0)
    for value in 1, 2:
        source[:] = value
        graph.launch()
        ng.synchronize()
        assert (target == 3 * value).all()
        assert (ng.to_host(sevens) == 7).all()


@pytest.mark.usefixtures("prompt_release")
def test_dropped_intermediates_serve_the_rest_of_the_capture_and_return_on_close():
    x = ng.fill(ng.empty(MIB, "uint8"), 1)
    before = ng.memory.stats().in_use
    with ng.Graph() as graph:
        y = x
        for _ in range(7):
            y = ng.scale(y, 2)
    assert ng.memory.stats().in_use == before + 2 * MIB
    graph.launch()
    ng.synchronize()
    graph.close()
    assert ng.memory.stats().in_use == before + MIB
    _junk = churn()
    assert (ng.to_host(y) == 128).all()


def test_two_graphs_and_plain_calls_share_no_scratch(new_stream):
    hosts = [np.random.default_rng(k).integers(0, 255, MIB, "uint8") for k in range(2)]
    arrays, graphs, before = [ng.to_device(host) for host in hosts], [], ng.memory.stats()
    for x in arrays:
        with ng.Graph() as graph:
            ng.copy(x[::-1], out=x)
        graphs.append(graph)
    after = ng.memory.stats()
    assert (after.in_use - before.in_use, after.workspace_retained) == (2 * MIB, 0)
    for graph in graphs:
        graph.launch(new_stream(blocking=False))
    for x, host in zip(arrays, hosts, strict=True):
        assert np.array_equal(ng.to_host(x), host[::-1])


@pytest.mark.parametrize("foreign", [False, True])
def test_a_launch_is_ordered_with_other_streams(foreign, new_stream, stall):
    producer, launcher, consumer = (new_stream(blocking=False) for _ in range(3))
    x = ng.fill(ng.empty(64, "int32", stream=producer), 1)
    ng.copy(ng.scale(x, 1))
    with ng.Graph() as graph:
        y = ng.scale(Producer(x, producer) if foreign else x, 2)
    graph.launch(launcher)
    with stall(producer):
        ng.fill(x, 5)
        graph.launch(launcher)
        seen = ng.copy(y, stream=consumer)
    with stall(launcher):
        graph.launch(launcher)
        ng.fill(x, 0)
    assert (ng.to_host(seen) == 10).all()
    assert (ng.to_host(y) == 10).all()


@pytest.mark.parametrize("in_cycle", [False, True])
def test_closing_or_dropping_spares_a_launch_in_flight(in_cycle, new_stream, stall):
    class Token:
        pass

    stream, host = new_stream(blocking=False), random(512)
    out = ng.empty(512, "complex64")
    with ng.Graph() as graph:
        token = weakref.ref(graph.keep(Token()))
        ng.fft.fft(ng.scale(ng.to_device(host, stream=0), 2), out=out)
    ng.zeros(512, "complex64")
    graph.launch(stream)
    with stall(stream):
        graph.launch(stream)
        if in_cycle:
            graph.itself = graph
        else:
            graph.close()
        del graph
        gc.collect()
        ng.cache.clear()
        _junk = [ng.zeros(512, "complex64") for _ in range(4)]
        assert token() is not None
    assert_close(out, np.fft.fft(2 * host))
    ng.synchronize()
    assert token() is None


def test_an_array_of_an_unknown_dtype_can_be_kept():
    graph, thing = doubling(ng.zeros(1)), Producer(ng.zeros(1), 1)
    thing.__cuda_array_interface__["typestr"] = "|V2"
    thing = weakref.ref(graph.keep(thing))
    assert thing() is not None


def test_update_is_in_place_where_only_arguments_change():
    x, y = ng.to_device(np.ones(4)), ng.to_device(np.ones(4))
    graph = doubling(x)
    graph.launch()
    with graph.update():
        ng.scale(y, 3, out=y)
    assert graph.updated_in_place
    graph.launch()
    with graph.update():
        ng.scale(ng.scale(y, 5, out=y), 7, out=y)
    assert not graph.updated_in_place
    graph.launch()
    assert (x.item(0), y.item(0)) == (2, 105)


def test_a_failed_update_leaves_the_graph_as_it_was():
    x = ng.to_device(np.ones(4))
    graph = doubling(x)
    with pytest.raises(KeyError), graph.update():
        ng.fill(x, 0)
        raise KeyError
    graph.launch()
    assert x.item(0) == 2


@pytest.mark.usefixtures("prompt_release")
def test_updates_leak_nothing():
    x = ng.zeros(MIB, "uint8")
    graph, sizes = doubling(x), []
    for _ in range(6):
        with graph.update():
            ng.copy(x)
        graph.launch()
        ng.synchronize()
        sizes.append(ng.memory.stats().in_use)
    assert len(set(sizes)) == 1


def test_an_empty_graph_launches():
    x = ng.to_device(np.ones(1))
    with ng.Graph() as graph:
        nothing = ng.copy(x[:0])
    graph.launch()
    assert ng.to_host(nothing).shape == (0,)


def test_the_graphs_stream_is_the_default_only_within_the_block(new_stream):
    other, x = new_stream(), ng.to_device(np.ones(4))
    with ng.stream(other), ng.Graph() as graph, ng.stream(other):
        y = ng.scale(x, 2)
        assert ng.raw_stream() == ng.raw_stream(y.stream) == int(graph.stream.handle)
        at_once = ng.scale(x, 3, stream=other)
        assert ng.to_host(at_once, stream=other)[0] == 3
        with pytest.raises(ng.CaptureError, match="no values until"):
            ng.copy(y, stream=other)
    assert ng.raw_stream(y.stream) == 0
    graph.launch(graph.stream)
    assert ng.scale(y, 2, stream=graph.stream).item(0) == 4


def test_misuse_of_the_life_cycle():
    graph = ng.Graph()
    with pytest.raises(ng.CaptureError, match="not captured yet"):
        graph.launch()
    with pytest.raises(ng.CaptureError, match="nothing to update"), graph.update():
        pass
    other = doubling(ng.zeros(1))
    with graph:
        for begin in graph.__enter__, ng.Graph().__enter__, other.update().__enter__:
            with pytest.raises(ng.CaptureError, match="already begun"):
                begin()
        for call, message in (
            (graph.launch, "not captured yet"),
            (graph.close, "being captured"),
            (other.launch, "another graph's launch"),
        ):
            with pytest.raises(ng.CaptureError, match=message):
                call()
    with pytest.raises(ng.CaptureError, match="captured already"), graph:
        pass
    graph.close()
    graph.close()
    for call in graph.launch, graph.__enter__, lambda: graph.keep(1):
        with pytest.raises(ng.CaptureError, match="closed"):
            call()


WAITS = {
    "synchronize": lambda x: ng.synchronize(),
    "to_host": ng.to_host,
    "item": lambda x: x.item(0),
    "check": lambda x: ng.circle.evaluate(x, check=True),
    "pageable upload": lambda x: ng.to_device(np.ones(3)),
    "trim": lambda x: ng.memory.trim(),
    "htj2k": lambda x: ng.htj2k.decode(b"\xff\x4f\xff\x51"),
}


@pytest.mark.parametrize("name", WAITS)
def test_waiting_is_refused_and_leaves_all_usable(name):
    x, graph = ng.to_device(np.ones(8, "uint32")), ng.Graph()
    with pytest.raises(ng.CaptureError, match="graph|capture"), graph:
        ng.fill(x, 9)
        WAITS[name](x)
    assert ng.scale(x, 2, stream=graph.stream).item(0) == 2
    with graph:
        ng.scale(x, 3, out=x)
    graph.launch()
    assert x.item(0) == 3


@pytest.mark.parametrize("raises", [False, True])
def test_a_capture_ruined_by_another_library_is_reported(raises):
    from numbagpu.bindings import driver

    x, graph = ng.to_device(np.ones(8)), ng.Graph()
    with pytest.raises(ng.CaptureError, match="ruined"), graph:
        ng.fill(x, 9)
        assert driver.api().cuStreamSynchronize(int(graph.stream.handle))[0]
        if raises:
            raise RuntimeError("the other library's own error")
    assert ng.scale(x, 2, stream=graph.stream).item(0) == 2


def test_another_thread_is_captured_only_if_it_names_the_stream():
    x = ng.to_device(np.ones(4))
    with ng.Graph() as graph, concurrent.futures.ThreadPoolExecutor(1) as pool:
        y = ng.copy(ng.scale(x, 2, out=x))
        assert pool.submit(lambda: ng.scale(x, 3).item(0)).result() == 3
        assert pool.submit(lambda: x.__cuda_array_interface__["stream"]).result() == 1
        assert x.stream is graph.stream
        pool.submit(ng.scale, y, 5, out=y, stream=graph.stream).result()
        with pytest.raises(ng.CaptureError, match="stream=graph.stream"):
            pool.submit(ng.copy, y).result()
    graph.launch()
    assert (x.item(0), y.item(0)) == (2, 10)


def test_other_threads_keep_working_during_a_capture(new_stream):
    host = random((4, 320))

    def work(stream):
        y = ng.fft.fft(ng.to_device(host, stream=stream))
        ng.synchronize()
        ng.pinned_empty(MIB, "uint8")
        ng.cache.clear()
        ng.memory.trim()
        with ng.Graph() as own:
            ng.scale(y, 2, out=y)
        own.launch()
        assert_close(y, 2 * np.fft.fft(host))

    x = ng.to_device(host)
    with ng.Graph() as graph, concurrent.futures.ThreadPoolExecutor(2) as pool:
        y = ng.fft.fft(x)
        list(pool.map(work, [None, new_stream(blocking=False)]))
        ng.scale(y, 3, out=y)
    graph.launch()
    assert_close(y, 3 * np.fft.fft(host))


@pytest.mark.emulated
@pytest.mark.parametrize("call", ["cuStreamBeginCapture", "cuGraphInstantiate"])
def test_a_driver_failure_leaks_nothing(call, emulator):
    x = ng.to_device(np.ones(4))
    gc.collect()
    ng.synchronize()
    before = emulator.live(), ng.memory.stats().in_use
    with (
        emulator.fail(call, "INVALID_VALUE"),
        pytest.raises(ng.VendorError, match=call),
        ng.Graph(),
    ):
        ng.copy(x)
    doubling(x).launch()
    gc.collect()
    ng.synchronize()
    assert x.item(0) == 2
    assert ng.memory.stats().in_use == before[1]
    assert [emulator.live()[kind] for kind in ("graphs", "executables")] == [
        before[0][kind] for kind in ("graphs", "executables")
    ]


@pytest.mark.gpu
def test_numba_cupy_and_pytorch_are_captured_too():
    cupy, torch = pytest.importorskip("cupy"), pytest.importorskip("torch")
    numbas, tensor = cuda.to_device(np.zeros(256, "float32")), torch.zeros(256, device="cuda")
    cupys = cupy.zeros(256, "float32")
    with ng.Graph() as graph:
        add_one[2, 128, graph.stream](graph.keep(numbas))
        ours = ng.scale(numbas, 2)
        add_one[2, 128, ours.stream](ours)
        with cupy.cuda.ExternalStream(ng.raw_stream()):
            cupy.add(cupy.asarray(ours), 10, out=cupys)
        with torch.cuda.stream(torch.cuda.ExternalStream(ng.raw_stream())):
            torch.mul(torch.from_dlpack(ng.copy(cupys)), 3, out=tensor)
            last = ng.scale(tensor, -1)
    del ours
    _junk = churn()
    assert not numbas.copy_to_host().any()
    for count in 1, 2:
        graph.launch()
        graph.stream.synchronize()
        assert tensor[0].item() == -last[0].item() == 3 * (2 * count + 11)


@pytest.mark.parametrize("fate", ["waiting", "closed", "failed"])
def test_the_results_of_a_graph_that_never_ran_cannot_be_read(fate):
    x = ng.to_device(np.ones(32, "int32"))
    with contextlib.suppress(KeyError), ng.Graph() as graph:
        y = ng.scale(x, 2)
        if fate == "failed":
            raise KeyError
    with ng.Graph() as second:
        z = ng.scale(y, 3)
    if fate == "closed":
        graph.close()
    ng.fill(y[0], 1)
    for read in ng.to_host, ng.copy, address, lambda y: ng.launch(add_one, 1, 32, y):
        with pytest.raises(ng.CaptureError, match="no values until its graph is launched"):
            read(y[:])
    with pytest.raises(ng.CaptureError, match="no values"):
        second.launch()
    if fate == "waiting":
        graph.launch()
        second.launch()
        assert (y.item(0), z.item(0)) == (2, 6)


@contextlib.contextmanager
def interrupt_at(step):
    """Raises KeyboardInterrupt before the so-manieth line or call in the code of a capture."""
    files = ("graphs/graph.py", "graphs/graphed.py", "graphs/capturing.py", "device_waits.py")
    steps, struck = itertools.count(), []

    def trace(frame, event, _):
        if not frame.f_code.co_filename.endswith(files):
            return None
        # No signal is handled between a lock's block and its release, or in a finalizer.
        line = linecache.getline(frame.f_code.co_filename, frame.f_lineno).strip()
        is_open = not line.startswith("with ") and frame.f_back.f_code.co_name != "__call__"
        if event in ("call", "line") and is_open and next(steps) == step:
            struck.append(line)
            raise KeyboardInterrupt
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        with contextlib.suppress(KeyboardInterrupt):
            yield struck
    finally:
        sys.settrace(previous)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("form", ["with", "update", "graphed"])
def test_ctrl_c_at_any_point_of_a_capture_leaves_nothing_stuck(form):
    x, launch = ng.to_device(np.ones(4)), _Kernel.launch
    ng.scale(x, 1.0, out=ng.copy(x))
    for step in range(2000):
        graph = doubling(ng.copy(x)) if form == "update" else ng.Graph()
        f = ng.graphed(ng.copy)
        with interrupt_at(step) as struck:
            if form == "graphed":
                f(x)
            else:
                with graph.update() if form == "update" else graph:
                    ng.copy(x)
        assert ng.scale(x, 2.0, stream=graph.stream).item(0) == f(x).item(0) + 1 == 2, struck
        assert _Kernel.launch is launch
        with captures_of(x._layout.device).held_off() as is_clear:
            assert is_clear, struck
        graph.close()
        if not struck:
            break
    assert step > 50
    assert not struck


def test_a_library_that_arrives_during_the_capture_is_not_left_out_in_silence(monkeypatch):
    monkeypatch.setattr(current_streams, "found", list(current_streams.started()))
    with pytest.raises(ng.CaptureError, match="late was imported during"), ng.Graph():
        current_streams.found.append(current_streams.StreamSource("late", lambda _: 0, None))
