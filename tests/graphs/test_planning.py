"""Captures, and the plans that cuFFT cannot make while one lasts."""

import concurrent.futures
import pickle
import threading

import numpy as np
import pytest

import numbagpu as ng
from numbagpu.runtime.devices import current_device
from numbagpu.runtime.streams import device_waits
from numbagpu.runtime.streams.device_waits import captures_of
from tests.runtime.helpers import assert_close, fresh_runtime, random  # noqa: F401

PRIME = 131


@pytest.fixture(autouse=True)
def _no_plans():
    ng.cache.clear()


@pytest.fixture
def other_thread():
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        yield pool.submit


def until_a_planner_waits():
    while not captures_of(current_device())._waits:
        threading.Event().wait(0.001)


@pytest.mark.parametrize("shape", [(2, PRIME), (2 * 137, 6)])
def test_a_graph_refuses_by_name_and_is_unharmed(shape):
    host = random(shape)
    x = ng.to_device(host)
    with ng.Graph() as graph:
        with pytest.raises(ng.CaptureError, match=f"length of {max(shape)}.*once before") as caught:
            ng.fft.fft2(x)
        y = ng.scale(x, 2)
    graph.launch()
    assert_close(y, 2 * host)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)

    ng.fft.fft2(x)
    with graph.update():
        y = ng.fft.fft2(x)
    graph.launch()
    assert_close(y, np.fft.fft2(host))


def test_a_held_plan_serves_a_graph():
    host = random((2, 139))
    x, plan = ng.to_device(host), ng.fft.Plan(host.shape, host.dtype, axes=(1,))
    ng.cache.clear()
    with ng.Graph() as graph:
        y = plan.execute(x)
    graph.launch()
    assert_close(y, np.fft.fft(host))


def test_graphed_plans_between_captures_even_if_the_cache_forgets():
    @ng.graphed
    def spectra(a, b):
        ng.cache.clear()
        return ng.fft.fft(a), ng.fft.fft(b)

    hosts = random((2, 149)), random((3, 151))
    for _ in range(2):
        for result, host in zip(spectra(*map(ng.to_device, hosts)), hosts, strict=True):
            assert_close(result, np.fft.fft(host))


def test_another_thread_plans_once_the_capture_is_over(other_thread, new_stream):
    host, easy = random((2, 157)), random((2, 60))
    x, z = ng.to_device(host), ng.to_device(easy)
    with ng.Graph() as graph:
        spectrum = other_thread(ng.fft.fft, x)
        until_a_planner_waits()
        y = ng.fft.fft(z)  # The capture's own planning is not held up, nor a capture in it.
        doubled = ng.graphed(lambda a: ng.scale(a, 2))(z, stream=new_stream(blocking=False))
        assert not spectrum.done()
    assert_close(doubled, 2 * easy)
    assert_close(spectrum.result(), np.fft.fft(host))
    graph.launch()
    assert_close(y, np.fft.fft(easy))


def test_a_capture_that_waits_for_the_planner_is_no_deadlock(other_thread, monkeypatch):
    monkeypatch.setattr(device_waits, "PATIENCE_SECONDS", 0.01)
    host = random((2, 163))
    x = ng.to_device(host)
    with ng.Graph() as graph:
        with pytest.raises(ng.CaptureError, match="another thread's unfinished capture"):
            other_thread(ng.fft.fft, x).result()
        y = ng.scale(x, 2)
    graph.launch()
    assert_close(y, 2 * host)
