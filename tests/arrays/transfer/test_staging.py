"""Pageable transfers on both sides of the size at which they go through pinned chunks."""

import ctypes
import itertools
import math
import signal
import threading
import time
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import numbagpu as ng
from numbagpu.arrays.transfer import recycling, staging
from numbagpu.bindings import driver
from numbagpu.jit.native import staged_copy
from numbagpu.runtime import threads as pool
from tests.helpers import (
    ONE_OF_EACH_SIZE,
    Layout,
    address,
    assert_identical,
    assert_same_bytes,
    bits,
    mirror,
    on_gpu,
    random_array,
)
from tests.runtime.helpers import MIB, fresh_runtime  # noqa: F401
from tests.strategies import inputs, layouts

CASTS = [("uint8", "float32"), ("float64", "float32"), ("float32", "complex64")]
both_ways = pytest.mark.parametrize("direction", ["upload", "download"])


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(staging, "THRESHOLD_BYTES", 1)
    monkeypatch.setattr(staging, "CHUNK_BYTES", 200)
    monkeypatch.setattr(staging, "PLAIN_CHUNK_BYTES", 200)
    monkeypatch.setattr(staging, "THREADS", 3)
    monkeypatch.setattr(staging, "CHUNKS_A_CALL", 3)


@pytest.fixture(params=["plain", "converted"])
def host_of(request):
    """Gives a host array with some values, which takes the compiled loop or else NumPy's."""
    return np.copy if request.param == "plain" else lambda values: np.repeat(values, 2)[::2]


@pytest.fixture(params=["direct", "staged"])
def route(request):
    if request.param == "staged":
        request.getfixturevalue("small_chunks")


def twin(x, swapped, path=None):
    """A copy of a mirror's host buffer, mapped from ``path`` if given, and the view of it."""
    buffer, host = x.host_buffer.copy(), x.host
    if path:
        buffer.tofile(path)
        buffer = np.memmap(path, "uint8")
    dtype = host.dtype.newbyteorder() if swapped else host.dtype
    return buffer, np.ndarray(host.shape, dtype, buffer, x.offset, host.strides)


def transfer(direction, host, x):
    return ng.to_device(host, out=x) if direction == "upload" else ng.to_host(x, out=host)


def assert_still_works():
    values = bits()((3000,), "uint8")
    assert_identical(ng.to_host(ng.to_device(values)), values)
    assert ng.memory.pinned_stats().in_use == 0


@given(inputs(ONE_OF_EACH_SIZE), st.booleans(), st.booleans(), st.data())
def test_upload(route, tmp_path, layout, swapped, mapped, data):
    _, host = twin(mirror(layout, bits(1)), swapped, mapped and tmp_path / "data")
    expected = host.astype(layout.dtype)
    assert_identical(ng.to_host(ng.to_device(host)), expected)
    out = mirror(data.draw(layouts(layout.shape, layout.dtype)))
    assert ng.to_device(host, out=out.device) is out.device
    assert_identical(out.written(), expected)


@given(inputs(ONE_OF_EACH_SIZE), st.booleans(), st.booleans(), st.data())
def test_download(route, tmp_path, layout, swapped, mapped, data):
    x, like = mirror(layout, bits(1)), mirror(data.draw(layouts(layout.shape, layout.dtype)))
    buffer, out = twin(like, swapped, mapped and tmp_path / "data")
    expected_buffer, expected = twin(like, swapped)
    expected[...] = x.host
    assert ng.to_host(x.device, out=out) is out
    assert_same_bytes(buffer, expected_buffer)


@pytest.mark.parametrize(("source", "target"), CASTS)
def test_casts(route, source, target):
    values = random_array((37, 29), source)
    expected = values.astype(target)
    assert_identical(ng.to_host(ng.to_device(values, out=ng.empty((37, 29), target))), expected)
    assert_identical(ng.to_host(ng.to_device(values), out=np.empty((37, 29), target)), expected)


@pytest.mark.parametrize("module", [ng, ng.reference], ids=["device", "reference"])
@pytest.mark.parametrize(
    ("shape", "dtype", "error"),
    [((3, 2), "f4", ValueError), ((1, 2, 3), "f4", ValueError), ((2, 3), "i4", TypeError)],
)
def test_mismatched_out(module, shape, dtype, error):
    out = module.zeros(shape, dtype)
    for source in (np.ones((2, 3), "f4"), module.to_device(np.ones((2, 3), "f4"))):
        with pytest.raises(error):
            module.to_device(source, out=out)
    assert not module.to_host(out).any()


def test_foreign_read_only_and_host_out():
    x, values = mirror(Layout((5,), "float32")), np.ones(5, "float32")
    with pytest.raises(ValueError, match="read-only"):
        ng.to_device(values, out=x.described(readonly=True))
    with pytest.raises(TypeError, match="CUDA array"):
        ng.to_device(values, out=values.copy())
    x.assert_untouched()
    out = x.described()
    assert ng.to_device(values, out=out) is out
    assert_identical(x.written(), values)


def test_copy_to_device_ignores_unit_axes_and_out_takes_the_stream(new_stream):
    x, stream = ng.empty((3, 1)), new_stream()
    x.copy_to_device(np.arange(3.0), stream)
    assert x.stream is stream
    assert ng.to_host(x).tolist() == [[0], [1], [2]]


def test_real_sizes_need_no_host_temporary(monkeypatch):
    monkeypatch.setattr(staging, "THREADS", 2)
    host = bits()((5, 4 * MIB + 1), "uint32").view(">u4")[:, ::2]
    x = ng.to_device(host)
    out = np.empty_like(host)
    pieces, copyto = [], np.copyto
    monkeypatch.setattr(np, "copyto", lambda a, b: (pieces.append(a.nbytes), copyto(a, b)))
    tracemalloc.start()
    ng.to_host(ng.to_device(host, out=x), out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(out, host)
    assert sum(pieces) == 2 * host.nbytes
    # The emulator's pinned memory is traced too.
    assert peak < MIB + ng.memory.pinned_stats().reserved <= MIB + 4 * staging.CHUNK_BYTES


def check_plain_round_trip(nbytes, offset):
    values = bits(nbytes)((offset + nbytes,), "uint8")[offset:]
    x, buffer = ng.zeros(nbytes + 2, "uint8"), np.zeros(offset + nbytes + 1, "uint8")
    ng.to_host(ng.to_device(values, out=x[1:-1]), out=buffer[offset:-1])
    assert_identical(buffer, np.pad(values, (offset, 1)))
    assert (x.item(0), x.item(nbytes + 1)) == (0, 0)


@given(st.integers(1, 30), st.integers(-199, 0), st.integers(0, 63), st.integers(1, 4))
def test_plain_bytes_of_any_length(small_chunks, monkeypatch, chunks, extra, offset, threads):
    monkeypatch.setattr(staging, "THREADS", threads)
    check_plain_round_trip(200 * chunks + extra, offset)


@pytest.mark.parametrize("nbytes", [32 * MIB + 1, on_gpu(128 * MIB), on_gpu(900 * MIB + 77)])
def test_plain_bytes_at_real_sizes(nbytes):
    check_plain_round_trip(nbytes, 5)


def test_the_per_thread_default_stream(small_chunks):
    values, stream = bits()((5000,), "uint8"), driver.PER_THREAD_STREAM
    assert_identical(ng.to_host(ng.to_device(values, stream=stream), stream=stream), values)


@pytest.mark.emulated
@both_ways
def test_a_slot_is_not_touched_before_its_copy_ends(small_chunks, host_of, monkeypatch, direction):
    """Here a copy runs only once the host waits for an event that follows it."""
    values = bits()((3000,), "uint8")
    x, host = ng.to_device(values), host_of(values)
    ng.fill(x, 0) if direction == "upload" else host.fill(0)
    queued, lock, real = [], threading.Lock(), getattr(driver, direction)
    record_event, late = driver.record_event, []

    def send(*arguments):
        queued.append(arguments)

    def record(event, stream):
        record_event(event, stream)
        queued.append(event)

    def catch_up(event=None):
        with lock:
            while event in queued if event else queued:
                if isinstance(step := queued.pop(0), tuple):
                    real(*step)
                    late.append(step[2])

    def in_c(function, count):
        return ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_uint64] * count)(
            lambda *arguments: function(*arguments) or 0
        )

    functions = {"cuEventRecord": in_c(record, 2), "cuEventSynchronize": in_c(catch_up, 1)}
    functions["cuMemcpyHtoDAsync_v2"] = functions["cuMemcpyDtoHAsync_v2"] = in_c(send, 4)
    addresses = {name: ctypes.cast(f, ctypes.c_void_p).value for name, f in functions.items()}
    with monkeypatch.context() as patch:
        patch.setattr(driver, "address_of", addresses.get)
        patch.setattr(driver, direction, send)
        patch.setattr(driver, "record_event", record)
        patch.setattr(driver, "synchronize_event", catch_up)
        patch.setattr(driver, "synchronize_stream", lambda _: catch_up())
        transfer(direction, host, x)
    assert sum(late) == values.size
    assert_identical(host, values)
    assert_identical(ng.to_host(x), values)


def test_many_callers(small_chunks, new_stream):
    def round_trip(seed):
        values = bits(seed)((2000 + seed,), "uint16")
        assert_identical(ng.to_host(ng.to_device(values, stream=new_stream())), values)

    with ThreadPoolExecutor(6) as callers:
        list(callers.map(round_trip, range(18)))
    assert_still_works()


@both_ways
@pytest.mark.parametrize("helpers", ["free", "busy"])
def test_the_arrays_are_let_go(small_chunks, monkeypatch, host_of, direction, helpers):
    unanswered = []
    if helpers == "busy":
        monkeypatch.setattr(pool._pool, "ask", lambda ask, _: unanswered.append(ask))
    host = host_of(np.zeros(5000, "uint8"))
    alive = weakref.ref(host)
    transfer(direction, host, ng.zeros(5000, "uint8"))
    del host
    assert alive() is None


@both_ways
@pytest.mark.parametrize("call", ["copy", "cuEventRecord", "cuEventSynchronize"])
@pytest.mark.parametrize("skip", [0, 7])
def test_driver_failures(small_chunks, host_of, emulator, direction, call, skip):
    if call == "copy":
        call = "cuMemcpyHtoDAsync" if direction == "upload" else "cuMemcpyDtoHAsync"
    x = ng.zeros(5000, "uint8")
    with emulator.fail(call, "UNKNOWN", skip), pytest.raises(ng.VendorError, match=call) as caught:
        transfer(direction, host_of(np.zeros(5000, "uint8")), x)
    assert "UNKNOWN" in str(caught.value)
    del caught
    assert_still_works()


@both_ways
def test_an_interrupt(small_chunks, monkeypatch, direction):
    calls, x = itertools.count(), ng.zeros(50000, "uint8")

    def interrupt(*_):
        if next(calls) == 4:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(np, "copyto", interrupt)
        with pytest.raises(KeyboardInterrupt):
            transfer(direction, np.zeros(100000, "uint8")[::2], x)
    assert_still_works()


@both_ways
def test_the_compiled_loop_gives_way_to_an_interrupt(small_chunks, monkeypatch, direction):
    host, x, compiled = np.ones(50000, "uint8"), ng.zeros(50000, "uint8"), staged_copy.loop

    def interrupted(uploads):
        def loop(*arguments):
            compiled(uploads)(*arguments)
            raise KeyboardInterrupt

        return loop

    with monkeypatch.context() as patch:
        patch.setattr(staging, "THREADS", 1)
        patch.setattr(staged_copy, "loop", interrupted)
        with pytest.raises(KeyboardInterrupt):
            transfer(direction, host, x)
    assert np.count_nonzero(ng.to_host(x) == host) == 3 * 200
    assert_still_works()


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
@pytest.mark.parametrize("error", [KeyboardInterrupt, TimeoutError, SystemExit])
def test_a_signal_handlers_error_waits_for_the_helpers(error):
    caller, began, ended = threading.get_ident(), threading.Event(), threading.Event()

    def work():
        if threading.get_ident() == caller:
            assert began.wait(60)
            return
        began.set()
        time.sleep(0.2)  # By now the caller waits for this thread.
        signal.pthread_kill(caller, signal.SIGUSR1)
        time.sleep(0.2)
        ended.set()

    def handler(*_):
        raise error

    previous = signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(error):
            pool.share(work, lambda: None, 2)
        assert ended.is_set()
    finally:
        signal.signal(signal.SIGUSR1, previous)


def test_without_pinned_memory(small_chunks, emulator):
    with emulator.fail("cuMemHostAlloc", "OUT_OF_MEMORY", times=math.inf):
        assert_still_works()


def test_without_threads(small_chunks, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(pool, "_pool", pool._Pool())
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert_still_works()


def test_helpers_run_at_once_with_the_callers_error_state():
    meeting, states = threading.Barrier(3, timeout=10), []

    def work():
        meeting.wait()
        states.append(np.geterr()["over"])

    with np.errstate(over="raise"):
        pool.share(work, lambda: None, 3)
    assert states == ["raise"] * 3


def test_dropped_results_are_recycled_within_a_bound(monkeypatch):
    monkeypatch.setattr(recycling, "SMALLEST_BYTES", 1)
    monkeypatch.setattr(recycling, "KEPT_BYTES", 2 * MIB)
    values = np.asfortranarray(bits()((1024, 1024), "uint8"))
    x = ng.to_device(values)
    view = ng.to_host(x)[:, :5]
    start = address(view)
    others = [ng.to_host(x) for _ in range(3)]
    assert start not in map(address, others)
    del view
    again = ng.to_host(x)
    assert (type(again), address(again), again.flags.f_contiguous) == (np.ndarray, start, True)
    assert_identical(again, values)
    del others, again
    assert len(recycling._shelf.buffers) == 2
    ng.memory.trim()
    assert not recycling._shelf.buffers
