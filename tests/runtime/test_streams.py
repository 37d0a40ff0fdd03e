"""Which stream a call takes, and ordering and lifetimes across streams, proved by stalling one."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest

import numbagpu as ng
from numbagpu.bindings import driver
from numbagpu.jit.cache import notices
from numbagpu.runtime.dispatch.launcher import Kernel
from numbagpu.runtime.memory import pool
from numbagpu.runtime.memory.holds import holds_of
from tests.helpers import address
from tests.runtime.helpers import (
    MATMUL,
    Producer,
    assert_close,
    fresh_runtime,  # noqa: F401
    random,
)

N = 4096


@pytest.fixture(autouse=True)
def _kernels_loaded():
    """Loading a kernel may wait for the device, which a stalled stream would never allow."""
    x = ng.zeros(N, "float32")
    ng.copy(ng.scale(ng.fill(x, 1), 2.0))
    ng.synchronize()


@pytest.fixture(params=["object", "raw handle"])
def pair(request, new_stream):
    """Two non-blocking streams, each with the form in which it is passed."""
    streams = [new_stream(blocking=False) for _ in range(2)]
    yield [(s, s if request.param == "object" else int(s)) for s in streams]
    ng.synchronize()


def filled(value, stream=None):
    x = ng.fill(ng.empty(N, "float32", stream=stream), value)
    ng.synchronize()
    return x


def values(x, stream=None):
    return set(ng.to_host(x, stream=stream).tolist())


def test_the_default_stream_is_the_enclosing_then_the_first_operands(new_stream):
    first, enclosing, given = new_stream(), new_stream(), new_stream()
    assert int(ng.zeros(3, "float32").stream.handle) == 0
    x = ng.zeros(3, "float32", stream=first)
    assert x.stream is x[1:].stream is ng.scale(x, 2.0).stream is first
    with ng.stream(enclosing):
        assert ng.scale(x, 2.0).stream is ng.empty(3, "int8").stream is enclosing
        assert ng.scale(x, 2.0, stream=given).stream is given
        with ng.stream(given):
            assert ng.copy(x).stream is given
        assert ng.copy(x).stream is enclosing
    assert ng.copy(x).stream is first
    out = ng.empty(3, "float32")
    assert ng.copy(x, out=out).stream is first


@pytest.mark.parametrize(
    ("stream", "error"),
    [("s", TypeError), (1.0, TypeError), (True, TypeError), (-1, ValueError), (7, ValueError)],
)
def test_what_is_not_a_stream_is_refused(stream, error):
    with pytest.raises(error, match="stream"):
        ng.empty(3, "float32", stream=stream)
    with pytest.raises(error, match="stream"), ng.stream(stream):
        pass


def test_a_read_waits_for_another_streams_write(pair, stall):
    (one, writer), (_, reader) = pair
    x = filled(1)
    with stall(one):
        ng.fill(x[:], 2, stream=writer)
        y = ng.copy(x, stream=reader)
    assert values(y) == {2}


def test_a_write_waits_for_another_streams_read(pair, stall):
    (one, reader), (_, writer) = pair
    x = filled(1)
    with stall(one):
        y = ng.copy(x, stream=reader)
        ng.fill(x, 2, stream=writer)
    assert (values(y), values(x)) == ({1}, {2})


def test_a_write_waits_for_another_streams_write(pair, stall):
    (one, first), (_, second) = pair
    x = filled(1)
    with stall(one):
        ng.fill(x, 2, stream=first)
        ng.fill(x, 3, stream=second)
    ng.synchronize()
    assert values(x) == {3}


def test_an_overwritten_input_counts_as_written(pair, stall):
    (one, reader), (_, transformer) = pair
    host = random(33)
    x = ng.to_device(host)
    ng.copy(x), ng.fft.irfft(ng.copy(x), overwrite_x=True)
    ng.synchronize()
    with stall(one):
        y = ng.copy(x, stream=reader)
        ng.fft.irfft(x, overwrite_x=True, stream=transformer)
    np.testing.assert_array_equal(ng.to_host(y), host)


@pytest.mark.parametrize("blocking", [False, True])
def test_readers_do_not_wait_for_each_other(new_stream, stall, blocking):
    one, other = new_stream(blocking), new_stream(blocking)
    x, y, z = filled(1), filled(0, one), filled(0, other)
    with stall(one):
        ng.copy(x, out=y, stream=one)
        ng.scale(x, 3.0, out=z, stream=other)
        ng.synchronize(other)
    assert (values(y), values(z)) == ({1}, {3})


def test_a_write_waits_for_every_one_of_very_many_readers(new_stream, stall):
    streams = [new_stream(blocking=False) for _ in range(80)]
    x = filled(1)
    with stall(streams[0]):
        copies = [ng.copy(x, stream=stream) for stream in streams]
        ng.fill(x, 2, stream=streams[-1])
    assert all(values(y) == {1} for y in copies)


def test_no_family_waits_for_its_stream(new_stream, stall):
    stream, host = new_stream(), random((24, 32))
    x = ng.to_device(host, stream=stream)

    def pipeline():
        y = ng.fft.fftshift(ng.fft.ifft2(ng.fft.fft2(ng.scale(x, 2.0))))
        return ng.dot_general(ng.bit_reverse(ng.bit_reverse(y)), x.T, MATMUL)

    pipeline()
    with stall(stream):
        result = pipeline()
    assert_close(result, np.fft.fftshift(2 * host) @ host.T)


def test_a_dropped_operand_is_not_reused_under_another_streams_work(pair, stall):
    (one, reader), (_, owner) = pair
    x = filled(1, owner)
    with stall(one):
        y = ng.copy(x, stream=reader)
        del x
        others = [ng.fill(ng.empty(N, "float32", stream=s), 9) for s in (owner, reader, owner)]
    assert values(y) == {1}
    assert all(values(other) == {9} for other in others)


@pytest.mark.parametrize("blocking", [True, False])
@pytest.mark.parametrize("is_short", [True, False])
@pytest.mark.usefixtures("prompt_release")
def test_exported_memory_is_reused_only_after_unseen_work(
    new_stream, stall, blocking, is_short, monkeypatch
):
    unseen, owner = new_stream(blocking), new_stream(blocking=False)
    x, y = filled(1, owner), filled(0, unseen)
    alias = Producer(x, unseen)
    alias.memory, where = None, address(x)  # It has the address, and nothing else.
    if is_short:
        monkeypatch.setattr(pool, "_MOST_EXPOSED", 1)
    with stall(unseen):
        ng.copy(alias, out=y)
        del x
        reuse = ng.fill(ng.empty(N, "float32", stream=owner), 9)
        assert (reuse._address == where) == is_short
    assert values(y) == {1}


def test_exported_memory_that_is_set_aside_stays_bounded(monkeypatch):
    monkeypatch.setattr(pool, "_MOST_SHELVED_BYTES", 16 * N)
    assert len({address(ng.empty(N, "float32")) for _ in range(50)}) <= 5


def test_an_export_follows_our_write_on_another_stream(pair, stall):
    (one, writer), (other, owner) = pair
    x, y = filled(1, owner), filled(0, owner)
    with stall(one):
        ng.fill(x[:], 2, stream=writer)
        ng.copy(Producer(x, other), out=y)
    assert values(y) == {2}


def test_foreign_operands_are_ordered_in_both_directions(pair, stall):
    (one, theirs), (other, ours) = pair
    memory = filled(1, theirs)
    foreign = Producer(memory, one)
    with stall(one):
        ng.fill(memory, 2)
        y = ng.copy(foreign, stream=ours)
    assert values(y) == {2}
    with stall(other):
        ng.fill(foreign, 3, stream=ours)
        z = ng.copy(memory)
    assert values(z) == {3}


def test_a_foreign_operand_lives_until_its_work_is_done_and_no_longer(new_stream, stall):
    stream = new_stream(blocking=False)
    foreign = Producer(filled(1, stream), stream)
    alive = weakref.ref(foreign)
    with stall(stream):
        y = ng.copy(foreign)
        del foreign
        for _ in range(200):
            ng.asarray(Producer(y, stream))
        gc.collect()
        assert alive() is not None
    assert values(y) == {1}
    assert alive() is None


def test_foreign_operands_are_released_without_being_asked(new_stream):
    stream = new_stream()
    x, alive = filled(1, stream), weakref.WeakSet()
    for _ in range(1000):
        alive.add(foreign := Producer(x, stream))
        ng.scale(foreign, 1.0, out=foreign)
        stream.synchronize()
    assert len(alive) < 200


def test_a_foreign_operand_is_released_with_no_further_call(new_stream):
    stream, is_gone = new_stream(), threading.Event()
    foreign = Producer(filled(1, stream), stream)
    weakref.finalize(foreign, is_gone.set)
    ng.scale(foreign, 1.0, out=foreign)
    del foreign
    assert is_gone.wait(10)


def test_a_call_that_compiles_holds_no_operand_afterwards(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBAGPU_CACHE_DIR", str(tmp_path))
    x = ng.zeros(N, "int16")
    alive, resources = weakref.ref(x), x._layout.device.resources
    for key in [key for key in resources if isinstance(key, Kernel)]:
        monkeypatch.delitem(resources, key)
    before = notices.compilations()
    ng.scale(x, 3)
    del x
    assert notices.compilations() > before
    assert alive() is None


def test_a_raw_stream_may_be_destroyed_before_its_arrays(new_stream):
    stream, before = new_stream(blocking=False), ng.memory.stats().in_use
    x = ng.fft.fft(ng.fill(ng.empty(100, "complex64", stream=int(stream)), 1))
    ng.synchronize(int(stream))
    del stream
    gc.collect()
    assert ng.to_host(x, stream=0)[0] == pytest.approx(100)
    del x
    ng.cache.clear()
    ng.memory.trim()
    assert ng.memory.stats().in_use == before


def test_streams_are_not_kept_for_ever(new_stream):
    x, alive = ng.to_device(random(64)), weakref.WeakSet()
    for _ in range(600):
        alive.add(stream := new_stream())
        ng.fft.fft(x, stream=stream)
    ng.memory.trim()
    assert len(alive) < 220


@pytest.mark.emulated
def test_calls_on_one_stream_record_no_event(emulator, new_stream):
    stream = new_stream()
    x = ng.to_device(random((6, 200)), stream=stream)
    before = emulator.calls.copy()
    for _ in range(3):
        ng.dot_general(ng.fft.ifft(ng.scale(x, 2.0)), x.T, MATMUL, stream=stream)
    made = emulator.calls - before
    assert made["cufftXtExec"] == made["cutensorContract"] == 3
    assert not made["cuEventRecord"] + made["cuStreamWaitEvent"] + made["cuStreamSynchronize"]


@pytest.mark.emulated
def test_a_call_that_fails_half_way_still_orders_what_it_queued(emulator, new_stream, stall):
    theirs, ours = new_stream(blocking=False), new_stream(blocking=False)
    memory = ng.to_device(np.ones(N, "float32"), stream=theirs)
    foreign, twos = Producer(memory, theirs), filled(2)
    with stall(ours), emulator.fail("cuLaunchKernelEx", 719, skip=1):
        with pytest.raises(ng.VendorError, match="cuLaunchKernelEx.*LAUNCH_FAILED"):
            ng.fft.fftshift(twos, out=foreign, stream=ours)
        after = ng.copy(memory)
    assert values(after) == {1, 2}


@pytest.mark.emulated
def test_the_host_waits_rather_than_hold_most_of_the_device(emulator, new_stream, monkeypatch):
    stream = new_stream()
    x = ng.zeros(16 << 20, "uint8", stream=stream)
    holds = holds_of(x._layout.device)
    monkeypatch.setattr(holds, "_most_bytes", 20 << 20)
    before = emulator.calls["cuEventSynchronize"]
    with emulator.fail("cuEventQuery", 600, times=float("inf")):  # Never ready.
        for _ in range(8):
            ng.asarray(Producer(x, stream))
    assert emulator.calls["cuEventSynchronize"] > before


def test_a_block_with_two_readers_is_reused_only_after_both(new_stream, stall):
    slow, quick = new_stream(blocking=False), new_stream(blocking=False)
    x = filled(1, quick)
    with stall(slow):
        y = ng.copy(x, stream=slow)
        other = ng.copy(x)
        del x
        reuse = ng.fill(ng.empty(N, "float32", stream=quick), 9)
    assert (values(y), values(other), values(reuse)) == ({1}, {1}, {9})


@pytest.mark.emulated
def test_a_block_goes_back_to_the_driver_only_after_all_its_readers(new_stream, stall):
    slow, quick = new_stream(blocking=False), new_stream(blocking=False)
    x = ng.fill(ng.empty(20 << 20, "float32", stream=quick), 1)
    with stall(slow):
        y = ng.copy(x[:N], stream=slow)
        other = ng.copy(x[:N])
        del x
        ng.empty(7 * N, "float32", stream=quick)  # A miss, which clears the shelves.
    assert values(y) == values(other) == {1}


def test_a_non_blocking_stream_waits_for_the_legacy_one(new_stream, stall):
    gate, reader = new_stream(), new_stream(blocking=False)
    x = filled(1)
    with stall(gate):  # The legacy stream waits for it.
        ng.fill(x, 2)
        y = ng.copy(x, stream=reader)
    assert values(y) == {2}


def test_an_export_on_the_legacy_stream_follows_a_non_blocking_write(new_stream, stall):
    writer = new_stream(blocking=False)
    x, y = filled(1), filled(0)
    with stall(writer):
        ng.fill(x[:], 2, stream=writer)
        ng.copy(Producer(x, 1), out=y)
    assert values(y) == {2}


def test_an_export_from_another_threads_own_stream_is_ordered(new_stream, stall):
    gate = new_stream(blocking=False)
    x = filled(1, gate)
    # If the thread ended before its work, the driver's next wait for the context could hang.
    with ThreadPoolExecutor(1) as other_thread:
        # The driver makes a thread's stream at its first use, which may wait for the device.
        other_thread.submit(ng.scale, x, 2.0, out=x, stream=2).result()
        ng.synchronize()
        with stall(gate):
            ng.fill(x, 3, stream=gate)
            other_thread.submit(ng.scale, x, 2.0, out=x, stream=2).result()
            y = ng.copy(Producer(x, x.__cuda_array_interface__["stream"]))
        assert values(y) == {6}
        other_thread.submit(ng.synchronize, 2).result()


@pytest.mark.emulated
@pytest.mark.parametrize("foreign", [False, True])
@pytest.mark.usefixtures("prompt_release")
def test_a_recorded_raw_stream_holds_back_reuse(new_stream, stall, foreign):
    unseen, owner = new_stream(blocking=False), new_stream(blocking=False)
    x, ones = filled(1, owner), np.ones(N, "float32")
    unseen_write = (address(x), ones.ctypes.data, ones.nbytes, int(unseen))
    x = ng.asarray(Producer(x, owner)) if foreign else x
    x.record_stream(int(unseen))
    with stall(unseen):
        driver.upload(*unseen_write)
        del x
        ng.synchronize(owner)
        reuse = ng.fill(ng.empty(N, "float32", stream=owner), 9)
    ng.synchronize()
    assert values(reuse) == {9}


def test_arrays_and_streams_may_die_together_in_cycles(new_stream):
    shared = new_stream()
    for _ in range(200):
        stream = new_stream()
        box = [stream, ng.zeros(N, "float32", stream=stream)]
        box += [ng.copy(box[1], stream=shared), box]
    del box, stream
    gc.collect()
    ng.memory.trim()
    assert values(filled(4)) == {4}


def test_a_foreign_operand_in_a_cycle_outlives_its_work(new_stream, stall):
    stream, finalised = new_stream(blocking=False), []
    owner = Producer(filled(1, stream), stream)
    weakref.finalize(owner, finalised.append, True)
    with stall(stream):
        box = [ng.asarray(owner)]
        box.append(box)
        y = ng.copy(box[0])
        del box, owner
        gc.collect()
        assert not finalised
    assert (values(y), finalised) == ({1}, [True])


@pytest.mark.gpu
def test_a_pinned_source_is_kept_until_it_is_uploaded(new_stream, stall):
    from numba import cuda

    stream, host = new_stream(), cuda.pinned_array(N, "float32")
    host[:], alive = 5, weakref.ref(host)
    with stall(stream):
        x = ng.to_device(host, stream=stream)
        del host
        assert alive() is not None
    assert (values(x), alive()) == ({5}, None)


@pytest.mark.parametrize("direction", ["up", "down"])
def test_a_pinned_transfer_with_no_stream_named_is_complete(direction, new_stream, stall):
    stream, host = new_stream(blocking=False), ng.pinned_empty(N, "float32")
    x, host[:] = filled(1, stream), 2
    with ThreadPoolExecutor(1) as other_thread:
        other_thread.submit(ng.synchronize).result()
        with stall(stream):
            if direction == "up":
                done = other_thread.submit(ng.to_device, host, out=x)
            else:
                done = other_thread.submit(ng.to_host, x, out=host)
            assert not wait([done], 0.1).done
        done.result()
    assert {*host.tolist()} == values(x) == {2 if direction == "up" else 1}
