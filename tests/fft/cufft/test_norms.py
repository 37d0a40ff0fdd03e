"""When a normalised transform gets its factor through a cuFFT callback."""

import numpy as np
import pytest

import numbagpu as ng
from numbagpu.fft.cufft import linking
from numbagpu.runtime.dispatch import plan_cache
from tests.helpers import Layout, assert_identical, assert_transform, mirror, random_array

SHAPE = (148, 999)  # Just over 1 MiB in complex64. Multiples of 37 are left to cuFFT.


def linked_plans():
    return plan_cache.cache.entries_where(lambda key: key.build is linking.build_linked_plan)


@pytest.fixture(autouse=True)
def _fresh_cache():
    ng.cache.clear()
    plan_cache.cache.discard(lambda key: key.build is linking.build_linked_plan)
    yield
    ng.cache.clear()


@pytest.fixture
def x():
    return mirror(Layout(SHAPE, "complex64"))


@pytest.mark.parametrize(
    ("kind", "shape", "dtype", "options"),
    [
        ("ifft", SHAPE, "complex64", {"axes": (1,)}),
        ("rfft", (296, 518), "float64", {"axes": (0, 1), "norm": "ortho"}),
        ("irfft", (300, 519), "complex64", {"axes": (1,)}),
        ("irfft", (592, 260), "complex64", {"axes": (0, 1)}),
    ],
    ids=str,
)
def test_a_held_plan_links_at_once(kind, shape, dtype, options):
    x = mirror(Layout(shape, dtype))
    with ng.fft.Plan(shape, dtype, kind=kind, **options) as plan:
        assert len(linked_plans()) == 1
        assert_transform(ng.to_host(plan.execute(x.device)), kind + "n", x.host, **options)
        out = mirror(Layout(plan.out_shape, plan.out_dtype))
        with ng.Graph() as graph:
            plan.execute(x.device, out=out.device)
        graph.launch()
        assert_transform(out.written(), kind + "n", x.host, **options)
    x.assert_untouched()


def test_small_and_unscaled_plans_link_nothing():
    with ng.fft.Plan((4, 999), "complex64", kind="ifft"), ng.fft.Plan(SHAPE, "complex64"):
        assert not linked_plans()


def test_a_function_never_links_and_gives_the_same_bits_beside_a_plan(x):
    first = ng.to_host(ng.fft.ifft(x.device))
    assert not linked_plans()
    with ng.fft.Plan(SHAPE, "complex64", kind="ifft", axes=(1,)) as plan:
        plan.execute(x.device)
        assert_identical(ng.to_host(ng.fft.ifft(x.device)), first)


@pytest.mark.emulated
class TestCalls:
    def test_the_pass_goes_in_place_and_in_a_graph(self, emulator, x):
        with ng.fft.Plan(SHAPE, "complex64", kind="ifft", axes=(1,)) as plan:
            before = emulator.calls["cuLaunchKernelEx"]
            with ng.Graph() as graph:
                plan.execute(x.device, out=x.device)
            assert emulator.calls["cuLaunchKernelEx"] == before
        graph.launch()
        assert_transform(x.written(), "ifft", x.host)

    def test_a_refusal_leaves_the_plain_route_for_good(self, emulator, x):
        with emulator.fail("cufftXtSetJITCallback", "NOT_SUPPORTED", times=9) as injection:
            plan = ng.fft.Plan(SHAPE, "complex64", kind="ifft", axes=(1,))
            for _ in range(3):
                assert_transform(ng.to_host(plan.execute(x.device)), "ifft", x.host)
        assert injection.raised == 1

    def test_the_code_comes_from_disk(self, x, monkeypatch):
        ng.fft.Plan(SHAPE, "complex64", kind="ifft").close()
        ng.cache.clear()
        monkeypatch.setattr(linking, "_compiled", None)
        with ng.fft.Plan(SHAPE, "complex64", kind="ifft") as plan:
            host = random_array(SHAPE, np.complex64)
            assert_transform(ng.to_host(plan.execute(ng.to_device(host))), "ifftn", host)
