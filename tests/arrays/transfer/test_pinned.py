"""Pinned arrays: their pool, and transfers that do not wait."""

import contextlib
import ctypes
import gc
import math
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import numbagpu as ng
from numbagpu.arrays.transfer import pinned_copies
from numbagpu.bindings import driver
from numbagpu.runtime.devices import current_device
from numbagpu.runtime.memory.device_memory import pool_of
from numbagpu.runtime.memory.pinned import pinned_pool_of
from numbagpu.runtime.streams.events import Event
from numbagpu.runtime.streams.stream import legacy_stream
from tests.helpers import (
    DTYPES,
    address,
    assert_identical,
    assert_same_bytes,
    assert_same_error,
    assert_same_form,
    assert_same_strides,
    bits,
    mirror,
    random_array,
)
from tests.runtime.helpers import MIB, fresh_runtime  # noqa: F401
from tests.strategies import inputs, layouts, shapes

VIEWS = {
    "whole": lambda a: a,
    "transposed": lambda a: a.T,
    "reversed": lambda a: a[::-1, ::-1],
    "stepped": lambda a: a[::2, 1::3],
    "column": lambda a: a[:, 3],
    "swapped": lambda a: a.view(a.dtype.newbyteorder()),
}


@pytest.fixture(autouse=True)
def _limits():
    before = ng.memory.pinned_stats()
    yield
    ng.memory.set_pinned_limits(total=before.total_limit, per_class=before.per_class_limit)


def pinned(values):
    host = ng.pinned_empty(values.shape, values.dtype)
    host[...] = values
    return host


def pinned_twin(x, swapped=False):
    """A pinned copy of a mirror's host buffer, and the mirror's view of it."""
    buffer, host = pinned(x.host_buffer), x.host
    dtype = host.dtype.newbyteorder() if swapped else host.dtype
    return buffer, np.ndarray(host.shape, dtype, buffer, x.offset, host.strides)


@contextlib.contextmanager
def foreign_pinned(nbytes):
    with current_device().activated():
        start = driver.allocate_pinned(nbytes)
    yield lambda: np.ndarray(nbytes, "uint8", (ctypes.c_ubyte * nbytes).from_address(start))
    ng.synchronize()
    driver.free_pinned(start)


def in_use():
    return ng.memory.pinned_stats().in_use


class TestPool:
    @given(shapes(), st.sampled_from(DTYPES), st.sampled_from("CF"))
    def test_is_a_plain_array(self, shape, dtype, order):
        host, expected = ng.pinned_empty(shape, dtype, order), np.empty(shape, dtype, order)
        assert type(host) is np.ndarray
        assert host.flags.writeable
        assert_same_form(host, expected)
        assert_same_strides(host, expected)
        assert not host.size or driver.pointer_ordinal(address(host)) is not None

    @pytest.mark.parametrize("arguments", [(-1, "f4"), (2.0, "f4"), (3, "?!"), (3, "f4", "X")])
    def test_bad_arguments(self, arguments):
        assert_same_error(lambda: np.empty(*arguments), lambda: ng.pinned_empty(*arguments))
        assert not ng.memory.pinned_stats().reserved

    def test_unsupported_dtype(self):
        with pytest.raises(TypeError, match="not supported"):
            ng.pinned_empty(3, object)

    @pytest.mark.parametrize("make_view", [lambda a: a[5:][::2].T, memoryview])
    def test_a_view_keeps_the_memory(self, make_view):
        view = make_view(ng.pinned_empty(MIB, "uint8"))
        ng.memory.trim()
        assert in_use() == MIB
        del view
        assert in_use() == 0

    def test_statistics(self):
        before = ng.memory.pinned_stats()
        first, second = ng.pinned_empty(MIB - 5, "uint8"), ng.pinned_empty(MIB, "float32")
        start = address(first)
        del first, second
        again = ng.pinned_empty(MIB, "uint8")
        stats = ng.memory.pinned_stats()
        assert address(again) == start
        assert (stats.in_use, stats.reserved, stats.peak) == (MIB, 5 * MIB, 5 * MIB)
        assert (stats.hits - before.hits, stats.misses - before.misses) == (1, 2)
        ng.memory.trim()
        ng.memory.reset_peak()
        stats = ng.memory.pinned_stats()
        assert stats.in_use == stats.reserved == stats.peak == MIB

    @pytest.mark.parametrize(
        ("limits", "kept"),
        [({"total": 0}, 0), ({"per_class": 2 * MIB}, 2), ({"per_class": 4 * MIB}, 7), ({}, 11)],
    )
    def test_limits(self, limits, kept):
        arrays = [ng.pinned_empty(n * MIB, "uint8") for n in (1, 1, 1, 4, 4)]
        del arrays
        ng.memory.set_pinned_limits(**limits)
        assert ng.memory.pinned_stats().reserved == kept * MIB

    def test_limits_bind_idle_memory_only_and_apply_at_the_next_allocation(self):
        ng.memory.set_pinned_limits(total=MIB)
        arrays = [ng.pinned_empty(MIB, "uint8") for _ in range(4)]
        assert in_use() == 4 * MIB
        arrays.clear()
        arrays.append(ng.pinned_empty(MIB, "uint8"))
        assert ng.memory.pinned_stats().reserved == 2 * MIB

    def test_a_bad_limit_changes_nothing(self):
        before = ng.memory.pinned_stats()
        with pytest.raises(ValueError, match="negative"):
            ng.memory.set_pinned_limits(total=5, per_class=-1)
        assert ng.memory.pinned_stats() == before

    def test_running_out(self, emulator):
        ng.pinned_empty(MIB, "uint8")
        with emulator.fail("cuMemHostAlloc", "OUT_OF_MEMORY"):
            kept = ng.pinned_empty(4 * MIB, "uint8")
        with (
            emulator.fail("cuMemHostAlloc", "OUT_OF_MEMORY", times=math.inf),
            pytest.raises(ng.OutOfMemoryError, match="could not pin"),
        ):
            ng.pinned_empty(MIB, "uint8")
        assert in_use() == ng.memory.pinned_stats().reserved == kept.nbytes


class TestLayouts:
    @pytest.fixture(params=["spans", "runs", "host"])
    def route(self, request, monkeypatch):
        if request.param != "spans":
            monkeypatch.setattr(pinned_copies, "RUN_COST_BYTES", 0)
        if request.param == "host":
            monkeypatch.setattr(pinned_copies, "MOST_RUNS", 1)
            monkeypatch.setattr(pinned_copies, "MOST_SPAN_RATIO", 0)

    @given(inputs(["uint8", "float32", "complex64"]), st.booleans(), st.data())
    def test_upload(self, route, layout, swapped, data):
        _, host = pinned_twin(mirror(layout, bits(1)), swapped)
        expected = host.astype(layout.dtype)
        assert_identical(ng.to_host(ng.to_device(host)), expected)
        out = mirror(data.draw(layouts(layout.shape, layout.dtype)))
        assert ng.to_device(host, out=out.device) is out.device
        assert_identical(out.written(), expected)

    @given(inputs(["uint8", "float32", "complex64"]), st.booleans(), st.data())
    def test_download(self, route, layout, swapped, data):
        x, like = mirror(layout, bits(1)), mirror(data.draw(layouts(layout.shape, layout.dtype)))
        buffer, out = pinned_twin(like, swapped)
        expected_buffer, expected = pinned_twin(like, swapped)
        expected[...] = x.host
        assert ng.to_host(x.device, out=out) is out
        assert_same_bytes(buffer, expected_buffer)

    def test_casts(self):
        values = random_array((5, 6), "uint8")
        x = ng.to_device(pinned(values), out=ng.empty((5, 6), "float32"))
        assert_identical(ng.to_host(x, out=ng.pinned_empty((5, 6))), values.astype("float64"))

    def test_an_array_that_is_pinned_only_in_part(self, monkeypatch):
        values, real = random_array((100,), "uint8"), driver.pointer_ordinal
        out = np.zeros_like(values)
        starts = address(values), address(out)
        monkeypatch.setattr(driver, "pointer_ordinal", lambda a: 0 if a in starts else real(a))
        assert_identical(ng.to_host(ng.to_device(values), out=out, stream=0), values)
        assert ng.memory.pinned_stats().reserved


class TestAsynchrony:
    @pytest.mark.parametrize("view", VIEWS)
    @pytest.mark.parametrize("raw", [False, True])
    def test_copies_run_in_stream_order(self, view, raw, new_stream, stall):
        owner, values = new_stream(), random_array((12, 10), "int32")
        stream = int(owner) if raw else owner
        source, out = (VIEWS[view](pinned(np.zeros_like(values))) for _ in range(2))

        def round_trip():
            ng.to_host(ng.to_device(source, stream=stream), out=out, stream=stream)

        round_trip()  # Loads the kernels.
        ng.synchronize(stream)
        with stall(owner):
            round_trip()
            source[...] = VIEWS[view](values)
            assert not out.any()
        ng.synchronize(stream)
        assert_identical(out, VIEWS[view](values).astype(out.dtype))

    @pytest.mark.parametrize("direction", ["upload", "download"])
    def test_memory_is_not_reused_before_its_copies_end(self, direction, new_stream, stall):
        slow, quick = new_stream(blocking=False), new_stream(blocking=False)
        host, spare = pinned(np.full(MIB, 7, "uint8")), ng.pinned_empty(MIB, "uint8")
        targets = [ng.to_device(host, stream=stream) for stream in (slow, quick)]
        start = address(host)
        del spare
        ng.synchronize()
        with stall(slow):
            for x in targets:
                if direction == "upload":
                    ng.to_device(host[:], out=x, stream=x.stream)
                else:
                    x.copy_to_host(host[:], x.stream)
            ng.synchronize(quick)
            del host
            assert in_use() == MIB
            other = pinned(np.zeros(MIB, "uint8"))
            assert address(other) != start
        assert (ng.to_host(targets[0]) == 7).all()
        assert not other.any()
        assert address(ng.pinned_empty(MIB, "uint8")) == start

    @pytest.mark.parametrize("direction", ["upload", "download"])
    def test_foreign_pinned_memory_is_held(self, direction, new_stream, stall):
        stream = new_stream()
        x = ng.to_device(np.zeros(64, "uint8"), stream=stream)
        with foreign_pinned(64) as view:
            host = view()
            alive = weakref.ref(host)
            with stall(stream), ng.stream(stream):
                ng.to_device(host, out=x) if direction == "upload" else ng.to_host(x, out=host)
                del host
                assert alive() is not None
            ng.synchronize(stream)
            assert alive() is None

    def test_only_a_transfer_with_no_stream_named_waits(self, emulator, new_stream):
        x, out = ng.to_device(np.arange(4.0)), ng.pinned_empty(4)

        def waits(call):
            before = emulator.calls["cuStreamSynchronize"]
            call()
            return emulator.calls["cuStreamSynchronize"] > before

        assert waits(lambda: ng.to_host(x, out=out))
        assert waits(lambda: x.copy_to_host(out))
        assert waits(lambda: ng.to_device(out, out=x))
        assert waits(lambda: ng.to_host(x, out=np.empty(4), stream=new_stream()))
        assert not waits(lambda: x.copy_to_host(out, new_stream()))
        with ng.stream(new_stream()):
            assert not waits(lambda: ng.to_host(x, out=out))

    @pytest.mark.emulated
    def test_memory_is_kept_when_its_event_fails(self, emulator, new_stream, stall):
        stream = new_stream()
        host, x = pinned(np.arange(4.0)), ng.empty(4, stream=stream)
        with stall(stream):
            with emulator.fail("cuEventRecord", "UNKNOWN"), pytest.raises(ng.VendorError):
                ng.to_device(host, out=x, stream=stream)
            del host
            pinned(np.zeros(4))
        assert ng.to_host(x).tolist() == [0, 1, 2, 3]
        assert in_use() == 0


class TestCaptures:
    def test_pinned_copies_are_recorded_and_kept(self):
        source, out = pinned(np.ones((4, 6))), pinned(np.zeros((4, 3)))
        with ng.Graph() as graph:
            ng.to_host(ng.to_device(source[:, ::2]), out=out)
        ng.synchronize()
        assert not out.any()
        held = in_use()
        del source, out
        assert in_use() == held
        graph.close()
        assert in_use() < held

    def test_what_would_wait_is_refused(self):
        x = ng.zeros(4)
        with ng.Graph():
            for call in (
                lambda: ng.to_device(np.ones(4)),
                lambda: ng.to_device(np.ones(4), out=x),
                lambda: ng.to_host(x),
                lambda: ng.to_host(x[::-1], out=np.ones(4)),
            ):
                with pytest.raises(ng.CaptureError, match="pinned_empty"):
                    call()
            with pytest.raises(ng.CaptureError, match="trim"):
                ng.memory.trim()

    def test_nothing_is_freed_meanwhile(self):
        ng.pinned_empty(MIB, "uint8")
        with ng.Graph():
            ng.memory.set_pinned_limits(total=0)
            pinned_pool_of(current_device()).trim()
            assert ng.memory.pinned_stats().reserved == MIB
        ng.memory.trim()
        assert ng.memory.pinned_stats().reserved == 0


def test_a_buffer_dropped_in_a_cycle_keeps_its_event_but_not_its_companion():
    device, spare = current_device(), []
    buffer = pinned_pool_of(device).allocate(100)
    buffer.events = (Event(spare, driver.LEGACY_STREAM),)
    buffer.companion = pool_of(device).allocate(512, legacy_stream(device))
    start, cycle = buffer.address, [buffer]
    cycle.append(cycle)
    del buffer, cycle
    gc.collect()
    assert not spare
    ng.synchronize()
    again = pinned_pool_of(device).allocate(100)
    assert (again.address, again.companion, len(spare)) == (start, None, 1)
    device.spare_events += spare
