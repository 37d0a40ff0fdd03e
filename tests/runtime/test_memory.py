"""The pool, its limit, and the streams' workspaces."""

import gc
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import numbagpu as ng
from numbagpu.runtime.dispatch import plan_cache
from numbagpu.runtime.memory.pool import size_class
from tests.helpers import Described
from tests.runtime.helpers import MIB, fresh_runtime, use_scratch  # noqa: F401


@given(st.integers(1, 1 << 45))
def test_size_classes_waste_little(nbytes):
    rounded = size_class(nbytes)
    assert rounded % 512 == 0
    assert size_class(rounded) == rounded
    assert 0 <= rounded - nbytes < max(512, nbytes / (4 if nbytes < MIB else 256))


def test_in_use_follows_arrays_and_their_views():
    start = ng.memory.stats().in_use
    x = ng.empty(8 * MIB, "uint8")
    view = x[5:]
    del x
    stats = ng.memory.stats()
    assert stats.in_use == start + 8 * MIB <= min(stats.reserved, stats.peak)
    del view
    assert ng.memory.stats().in_use == start
    assert ng.memory.stats().peak == start + 8 * MIB
    ng.memory.reset_peak()
    assert ng.memory.stats().peak == start


@pytest.mark.parametrize("nbytes", [100, 3 * MIB, 100 * MIB])
def test_a_loop_stops_growing_the_pool(nbytes):
    def step():
        return [ng.empty(nbytes * k, "uint8") for k in (1, 2)]

    step()
    before = ng.memory.stats()
    for _ in range(10):
        step()
    after = ng.memory.stats()
    assert (after.hits - before.hits, after.misses, after.reserved) == (
        20,
        before.misses,
        before.reserved,
    )


def test_trim_gives_memory_back_and_spares_live_arrays():
    kept = ng.to_device(np.arange(1000))
    before = ng.memory.stats()
    ng.empty(200 * MIB, "uint8")
    assert ng.memory.stats().reserved >= 200 * MIB
    assert ng.memory.stats().misses == before.misses + 1
    ng.memory.trim()
    assert ng.memory.stats().reserved <= before.reserved
    np.testing.assert_array_equal(ng.to_host(kept), np.arange(1000))


def test_changing_sizes_do_not_accumulate():
    for k in range(300):
        ng.empty(20 * MIB + k * 4096, "uint8")
    assert ng.memory.stats().reserved < 256 * MIB


def test_the_limit_refuses_clearly_and_can_be_lifted():
    ng.memory.set_limit(64 * MIB)
    x = ng.empty(40 * MIB, "uint8")
    with pytest.raises(
        ng.OutOfMemoryError, match="41,943,040 bytes.*limit of 67,108,864"
    ) as caught:
        ng.copy(x)
    assert isinstance(caught.value, MemoryError)
    assert ng.empty(20 * MIB, "uint8").nbytes == 20 * MIB
    ng.memory.set_limit(None)
    assert ng.copy(x).nbytes == 40 * MIB
    with pytest.raises(ValueError, match="negative"):
        ng.memory.set_limit(-1)


def test_shelves_scratch_and_cycles_are_reclaimed_before_giving_up():
    use_scratch(16 * MIB)
    cycle = [ng.empty(30 * MIB, "uint8")]
    cycle.append(cycle)
    del cycle
    ng.memory.set_limit(64 * MIB)
    assert ng.empty(60 * MIB, "uint8").size == 60 * MIB


def test_more_than_the_device_has_is_an_error_and_no_more():
    with pytest.raises(ng.OutOfMemoryError, match="could not allocate"):
        ng.empty(1 << 42, "uint8")
    with pytest.raises(ValueError, match="too big"):
        ng.empty((1 << 40, 1 << 40), "uint8")
    assert not ng.to_host(ng.zeros(3, "int8")).any()


@pytest.mark.emulated
def test_what_can_never_fit_is_refused_without_the_driver_or_a_collection(emulator, monkeypatch):
    ng.empty(1, "uint8")
    monkeypatch.setattr(gc, "collect", lambda: pytest.fail("it collected"))
    before, total = emulator.calls.copy(), emulator.memory.capacity
    with pytest.raises(ng.OutOfMemoryError, match=f"could not allocate .* only {total:,} in all"):
        ng.empty(total + 1, "uint8")
    assert set(emulator.calls - before) <= {"cuCtxGetId"}


@pytest.mark.emulated
def test_what_cannot_fit_beside_live_arrays_never_reaches_the_driver(emulator):
    _kept = ng.empty(2 * MIB, "uint8")
    before = emulator.calls["cuMemAllocFromPoolAsync"]
    with pytest.raises(ng.OutOfMemoryError, match="could not allocate .* in use; drop arrays"):
        ng.empty(emulator.memory.capacity - MIB, "uint8")
    assert emulator.calls["cuMemAllocFromPoolAsync"] == before


def test_scratch_that_does_not_fit_leaves_out_untouched():
    host = np.arange(MIB, dtype="uint32")
    x = ng.to_device(host)
    ng.memory.set_limit(ng.memory.stats().in_use + MIB)
    with pytest.raises(ng.OutOfMemoryError):
        ng.copy(x[::-1], out=x)
    np.testing.assert_array_equal(ng.to_host(x), host)


@pytest.mark.usefixtures("prompt_release")
def test_a_workspace_grows_in_powers_of_two_from_one_mebibyte():
    start = ng.memory.stats()
    for need, expected in [(1000, 1), (MIB, 1), (MIB + 1, 2), (5 * MIB, 8), (1000, 8)]:
        use_scratch(need)
        assert ng.memory.stats().workspace_retained == expected * MIB
    stats = ng.memory.stats()
    assert (stats.in_use, stats.workspace_transient_count) == (
        start.in_use,
        start.workspace_transient_count,
    )


def test_the_retention_cap_is_one_total_and_larger_needs_are_served_once(new_stream):
    streams = [new_stream() for _ in range(3)]
    ng.memory.set_workspace_limit(6 * MIB)
    before = ng.memory.stats().workspace_transient_count
    for stream, need in zip(streams, (3 * MIB, 2 * MIB, 7 * MIB), strict=True):
        use_scratch(need, stream)
    use_scratch(1000, streams[2])
    stats = ng.memory.stats()
    assert stats.workspace_retained == stats.workspace_limit == 6 * MIB
    assert stats.workspace_transient_count == before + 2
    assert stats.workspace_transient_bytes >= 7 * MIB
    ng.memory.set_workspace_limit(3 * MIB)
    assert ng.memory.stats().workspace_retained == 2 * MIB
    ng.memory.trim()
    assert ng.memory.stats().workspace_retained == 0


@pytest.mark.emulated
def test_a_failed_growth_loses_nothing_that_a_retry_needs(emulator):
    use_scratch(MIB)
    x = ng.empty(4 * MIB, "uint8")
    with emulator.fail("cuMemAllocFromPoolAsync", "CUDA_ERROR_INVALID_VALUE"):
        with pytest.raises(ng.VendorError, match="cuMemAllocFromPoolAsync"):
            ng.copy(x[::-1], out=x)
    assert ng.memory.stats().workspace_retained == MIB


def test_an_outgrown_workspace_is_not_reused_under_its_work(new_stream, stall):
    stream, other = new_stream(blocking=False), new_stream(blocking=False)
    hosts = [np.random.default_rng(n).integers(0, 255, n * MIB, "uint8") for n in (1, 3)]
    arrays = [ng.to_device(host, stream=stream) for host in hosts]
    warm = ng.zeros(MIB, "uint8", stream=stream)
    ng.copy(warm[::-1], out=warm)  # Loads the kernels, and makes a workspace of that size.
    with stall(stream):
        for x in arrays:
            ng.copy(x[::-1], out=x)
        ng.memory.set_workspace_limit(0)
        zeros = [ng.zeros(n * MIB, "uint8", stream=s) for n in (1, 4) for s in (other, stream)]
    for x, host in zip(arrays, hosts, strict=True):
        np.testing.assert_array_equal(ng.to_host(x), host[::-1])
    assert not any(ng.to_host(z).any() for z in zeros)


def test_rounding_a_workspace_up_never_causes_a_failure():
    ng.memory.set_limit(ng.memory.stats().in_use + 70 * MIB)
    before = ng.memory.stats().workspace_transient_count
    use_scratch(33 * MIB)
    assert ng.memory.stats().workspace_transient_count == before + 1


def test_a_broadcast_batch_axis_is_not_copied(monkeypatch):
    monkeypatch.setattr("numbagpu.tensor.backends.routes.SMALL_PRODUCT", 0)
    host = np.arange(64 * 64, dtype="float32").reshape(64, 64) % 7
    x, stack = ng.to_device(host), ng.to_device(np.stack([host, 2 * host]))
    both = ng.asarray(Described(x, 0, (2, 64, 64), (0, 256, 4), "float32"))
    before = ng.cache.stats().misses
    product = ng.dot_general(both, stack, (((2,), (1,)), ((0,), (0,))))
    np.testing.assert_array_equal(ng.to_host(product), host @ np.stack([host, 2 * host]))
    (plan,) = plan_cache.cache._alive
    assert (ng.cache.stats().misses, math.prod(plan.description.lhs.extents)) == (
        before + 1,
        64 * 64,
    )
