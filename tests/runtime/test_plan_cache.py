"""The cache of vendor plans: its bounds, its keys, and the plans' creation and end."""

import math

import numpy as np
import pytest

import numbagpu as ng
from numbagpu.bindings import cufft, cutensor
from numbagpu.core import libraries
from numbagpu.runtime.dispatch import plan_cache
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.memory import operands
from numbagpu.tensor.backends import routes
from tests.runtime.helpers import (
    MATMUL,
    MIB,
    assert_close,
    fresh_runtime,  # noqa: F401
    random,
    use_scratch,
)


@pytest.fixture(autouse=True)
def _cutensor_takes_small_work(monkeypatch):
    """Our own kernel, which has no plan, would take these contractions."""
    monkeypatch.setattr(routes, "SMALL_PRODUCT", 0)


def transform(n, **options):
    return ng.fft.fft(ng.to_device(random(n)), **options)


def contract(n, **options):
    x = ng.to_device(random((n, n)))
    return ng.dot_general(x, x, MATMUL, **options)


def counting():
    """A function that gives (hits, misses, evictions) since this one was called."""
    start = ng.cache.stats()
    names = ("hits", "misses", "evictions")
    return lambda: tuple(getattr(ng.cache.stats(), n) - getattr(start, n) for n in names)


def test_both_vendors_share_one_cache_and_the_least_recently_used_goes():
    assert ng.cache.stats().max_entries == 4096
    ng.cache.resize(2)
    counts = counting()
    transform(8), contract(3), transform(8)
    assert counts() == (2, 2, 0)  # A contraction asks for a new plan twice: to choose, and to run.
    transform(16), transform(8)
    assert counts() == (3, 3, 1)
    contract(3)
    assert counts() == (3, 4, 2)
    assert ng.cache.stats().entries == 2


def test_a_cycle_through_many_batch_sizes_plans_each_once():
    x, counts = ng.to_device(random((200, 4), "float32")), counting()
    for _ in range(2):
        for batch in range(1, 201):
            spectrum = ng.fft.rfft(x[:batch])
    assert counts() == (200, 200, 0)
    assert_close(spectrum, np.fft.rfft(ng.to_host(x)))


def test_as_many_programs_and_layouts_are_kept_as_the_cache_has_plans():
    planned, x = [], ng.empty(plan_cache.DEFAULT_ENTRIES, "uint8")

    def planner(builder, _):
        planned.append(builder.result((0, *builder.inputs[0].shape), x.dtype))

    operands._layouts.clear()
    for _ in range(2):
        for size in range(x.size):
            run(planner, None, (x[:size],), None, None)
    assert len(planned) == x.size


def test_the_bound_in_bytes():
    transform(8)
    one = ng.cache.stats().retained_bytes
    ng.cache.resize(64, 2 * one)
    transform(16), transform(32)
    assert (ng.cache.stats().entries, ng.cache.stats().retained_bytes) == (2, 2 * one)
    counts = counting()
    assert_close(transform(10007), np.fft.fft(random(10007)))  # Bluestein's tables are over budget.
    assert ng.cache.stats().retained_bytes <= 2 * one
    ng.cache.clear()
    assert (ng.cache.stats().entries, ng.cache.stats().retained_bytes) == (0, 0)
    assert counts()[:2] == (0, 2)  # The chirp and its spectrum.


def test_a_cache_of_no_entries_still_computes():
    ng.cache.resize(0)
    counts = counting()
    for _ in range(2):
        assert_close(transform(12), np.fft.fft(random(12)))
    assert (counts(), ng.cache.stats().entries) == ((0, 2, 0), 0)
    with pytest.raises(ValueError, match="negative"):
        ng.cache.resize(-1)


def test_whatever_a_plan_depends_on_is_in_its_key():
    host = random((9, 10))
    x = ng.to_device(host)
    counts = counting()
    for key in (np.s_[:4, :4], np.s_[:4, 1:5], np.s_[:8:2, :4], np.s_[:4, :8:2]):
        for conjugate in (False, True):
            lhs = host[key].conj() if conjugate else host[key]
            assert_close(
                ng.dot_general(x[key], x[:4, :4], MATMUL, conj_lhs=conjugate), lhs @ host[:4, :4]
            )
    assert counts() == (8, 8, 0)


@pytest.mark.parametrize("call", [transform, contract])
def test_a_plan_outlives_its_queued_work(call, new_stream, stall):
    stream, x = new_stream(blocking=False), ng.to_device(random((30, 30)))
    work = (
        (lambda: ng.fft.fft(x, stream=stream))
        if call is transform
        else (lambda: ng.dot_general(x, x, MATMUL, stream=stream))
    )
    expected = ng.to_host(work())
    with stall(stream):
        result = work()
        ng.cache.clear()
    np.testing.assert_array_equal(ng.to_host(result), expected)


def vendor_objects(emulator):
    live = emulator.live()
    return {
        k: n for k, n in live.items() if k.startswith(("cufft", "cutensor")) and "handle" not in k
    }


@pytest.mark.emulated
def test_retired_plans_are_destroyed_once_their_work_is_done(emulator, new_stream, stall):
    stream, start = new_stream(blocking=False), vendor_objects(emulator)
    x = ng.to_device(random((5, 5)))
    with stall(stream):
        ng.dot_general(ng.fft.fft(x, stream=stream), x, MATMUL)
        ng.cache.clear()
        assert sum(vendor_objects(emulator).values()) == sum(start.values()) + 2
    ng.synchronize()
    assert vendor_objects(emulator) == start


@pytest.mark.emulated
@pytest.mark.parametrize(
    ("call", "function", "skip"),
    [
        *(
            (transform, f"cufft{name}", 0)
            for name in ("Create", "SetAutoAllocation", "MakePlanMany64")
        ),
        *((contract, "cutensorCreateTensorDescriptor", skip) for skip in range(3)),
        (contract, "cutensorCreateContraction", 0),
        (contract, "cutensorCreatePlanPreference", 0),
        (contract, "cutensorEstimateWorkspaceSize", 0),
        (contract, "cutensorCreatePlan", 0),
        (contract, "cutensorPlanGetAttribute", 0),
    ],
)
def test_a_failed_creation_is_rolled_back(emulator, call, function, skip):
    start = vendor_objects(emulator)
    out = ng.zeros(call(6).shape, "complex64")
    ng.cache.clear()
    with (
        emulator.fail(function, 14, skip=skip),
        pytest.raises(ng.VendorError, match=function) as caught,
    ):
        call(6, out=out)
    assert (caught.value.call, caught.value.status) == (function, 14)
    assert vendor_objects(emulator) == start
    assert ng.cache.stats().entries == 0
    assert not ng.to_host(out).any()
    assert ng.to_host(call(6, out=out)).any()


@pytest.mark.emulated
def test_the_first_error_is_raised_with_later_ones_attached(emulator):
    with (
        emulator.fail("cutensorCreatePlan", "CUTENSOR_STATUS_ARCH_MISMATCH"),
        emulator.fail("cutensorDestroyPlanPreference", "CUTENSOR_STATUS_INTERNAL_ERROR"),
        emulator.fail("cutensorDestroyTensorDescriptor", "CUTENSOR_STATUS_INTERNAL_ERROR"),
        pytest.raises(ng.VendorError, match="cutensorCreatePlan failed.*ARCH_MISMATCH") as caught,
    ):
        contract(4)
    first, second = caught.value.__notes__
    assert "cutensorDestroyPlanPreference" in first
    assert "cutensorDestroyTensorDescriptor" in second


@pytest.mark.emulated
def test_a_failed_clean_up_takes_the_new_plan_with_it(emulator):
    start = emulator.live()["cutensor_plans"]
    with emulator.fail("cutensorDestroyOperationDescriptor", 14), pytest.raises(ng.VendorError):
        contract(4)
    assert emulator.live()["cutensor_plans"] == start


@pytest.mark.emulated
def test_planning_out_of_memory_frees_what_it_can_and_tries_once_more(emulator):
    transform(8)
    with emulator.fail("cufftMakePlanMany64", "CUFFT_ALLOC_FAILED"):
        assert_close(transform(16), np.fft.fft(random(16)))
    assert ng.cache.stats().entries == 1
    with emulator.fail("cufftMakePlanMany64", "CUFFT_ALLOC_FAILED", times=math.inf) as failure:
        with pytest.raises(ng.OutOfMemoryError, match="cufftMakePlanMany64"):
            transform(32)
    assert failure.raised == 2


@pytest.mark.emulated
@pytest.mark.parametrize("function", ["cuEventRecord", "cuEventQuery"])
def test_a_plan_that_may_be_busy_is_leaked_with_a_warning(emulator, function):
    transform(8)
    start = emulator.calls["cufftDestroy"]
    with emulator.fail(function, 700), pytest.warns(RuntimeWarning, match=f"leaked.*{function}"):
        ng.cache.clear()
    ng.synchronize()
    assert emulator.calls["cufftDestroy"] == start


@pytest.mark.emulated
def test_an_old_cutensor_is_refused_with_the_remedy(emulator, monkeypatch):
    monkeypatch.setattr(emulator.cutensor, "version", 20301)
    cutensor.library.cache_clear()
    with pytest.raises(ng.MissingLibraryError, match="2.3.1 is too old.*pip install 'cutensor-cu1"):
        contract(4)


def test_empty_arrays_need_no_vendor_library(monkeypatch):
    def absent(name):
        raise libraries.missing(name, "could not be loaded")

    monkeypatch.setattr(cufft, "library", lambda: absent("cufft"))
    monkeypatch.setattr(cutensor, "library", lambda: absent("cutensor"))
    x = ng.empty((0, 4), "complex64")
    assert ng.fft.fft(x).shape == (0, 4)
    assert not ng.to_host(ng.dot_general(x.T, x, MATMUL)).any()
    with pytest.raises(ng.MissingLibraryError, match="pip install nvidia-cufft"):
        transform(4)


def table(nbytes, stream=None):
    """Makes a call that needs a cached table of this size, and a result of 1 MiB."""

    def planner(builder, _):
        builder.table(_build_table, nbytes, nbytes, np.dtype("uint8"))
        builder.result((MIB,), np.dtype("uint8"))

    return run(planner, None, (), None, stream)


def _build_table(device, nbytes):
    return plan_cache.Table(device, nbytes), nbytes


def leave_room(nbytes):
    ng.memory.set_limit(ng.memory.stats().in_use + nbytes)


@pytest.mark.parametrize("need", ["array", "scratch", "table", "capture"])
def test_idle_plans_make_way_when_memory_runs_out(need):
    leave_room(10 * MIB)
    table(8 * MIB), transform(8)
    counts = counting()
    if need == "capture":
        with ng.Graph():
            ng.empty(8 * MIB, "uint8")
    else:
        {"array": lambda n: ng.empty(n, "uint8"), "scratch": use_scratch, "table": table}[need](
            (4 if need == "scratch" else 7) * MIB
        )
    assert counts()[2] == 2
    assert ng.cache.stats().retained_bytes == (7 * MIB if need == "table" else 0)


def test_a_graph_with_queued_work_makes_way_for_an_array_or_another_graph():
    @ng.graphed
    def padded(x, label):
        ng.empty(8 * MIB, "uint8")
        return ng.scale(x, 2)

    x = ng.to_device(np.arange(3))
    leave_room(10 * MIB)
    results = [padded(x, "first"), padded(x, "second")]
    assert padded.stats().entries == 1
    ng.empty(8 * MIB, "uint8")
    assert padded.stats().entries == 0
    assert [each.tolist() for each in results] == [[0, 2, 4]] * 2


def test_plans_stay_if_they_are_in_use_or_would_make_no_difference():
    leave_room(10 * MIB)
    plan, counts = ng.fft.Plan(8, "complex64"), counting()
    table(4 * MIB)
    use_scratch(5 * MIB // 2)  # It fits, but not if it is rounded up to 4 MiB.
    with pytest.raises(ng.OutOfMemoryError):
        ng.empty(1 << 30, "uint8")  # It is over the limit by itself.
    assert counts()[2] == 0
    with pytest.raises(ng.OutOfMemoryError):
        table(19 * MIB // 2)  # The call's own table leaves no room for its result.
    assert (counts()[2], ng.cache.stats().entries) == (1, 2)
    assert_close(plan.execute(ng.to_device(random(8))), np.fft.fft(random(8)))


@pytest.mark.emulated
def test_the_plans_of_other_devices_stay(emulator):
    with emulator.device(1):
        table(MIB)
    leave_room(10 * MIB)
    table(8 * MIB)
    ng.empty(8 * MIB, "uint8")
    assert ng.cache.stats().retained_bytes == MIB
