"""Any thread may call."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import numbagpu as ng
from numbagpu.bindings import cufft
from numbagpu.runtime.dispatch import call
from tests.runtime.helpers import (
    MATMUL,
    assert_close,
    fresh_runtime,  # noqa: F401
    random,
)

THREADS = 6
ROUNDS = 25


def in_threads(work):
    """Runs ``work(k)`` in threads that start together and are switched often."""
    start, interval = threading.Barrier(THREADS), sys.getswitchinterval()

    def worker(k):
        start.wait()
        work(k)

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(worker, range(THREADS)))
    finally:
        sys.setswitchinterval(interval)


def transforms_and_contracts(host, stream):
    """The length is odd and the input is preserved, so both plan and call need scratch."""
    x = ng.to_device(host, stream=stream)
    results = [
        (ng.fft.irfft(x, 2 * host.shape[1] - 1), ng.dot_general(x, x.T, MATMUL, alpha=k))
        for k in range(1, ROUNDS)
    ]
    for k, (signal, product) in enumerate(results, 1):
        assert_close(signal, np.fft.irfft(host, 2 * host.shape[1] - 1))
        assert_close(product, k * host @ host.T)


def test_threads_and_streams_share_one_plan(new_stream):
    streams, before = [new_stream(blocking=False) for _ in range(THREADS)], ng.cache.stats().misses
    in_threads(lambda k: transforms_and_contracts(random((16, 1969), seed=k), streams[k]))
    assert ng.cache.stats().misses == before + 2


def test_threads_with_different_plans_share_one_stream(new_stream):
    stream, lengths = new_stream(), (66, 129, 505, 1002, 2050, 4096)
    in_threads(lambda k: transforms_and_contracts(random((16, lengths[k]), seed=k), stream))


@pytest.mark.parametrize("stream", [None, 2], ids=["legacy", "per-thread"])
def test_default_streams_serve_new_threads(stream):
    results = {}

    def work(k):
        x = ng.fill(ng.empty(1000, "float32", stream=stream), k)
        for _ in range(ROUNDS):
            x = ng.scale(x, -1.0)
        results[k] = x

    in_threads(work)
    assert {k: set(ng.to_host(x).tolist()) for k, x in results.items()} == {
        k: {-k} for k in range(THREADS)
    }


@pytest.mark.usefixtures("prompt_release")
def test_caches_may_be_emptied_under_other_threads(new_stream):
    streams = [new_stream(blocking=False) for _ in range(THREADS)]
    in_use = ng.memory.stats().in_use

    def work(k):
        if k:
            transforms_and_contracts(random((4, 66), seed=k), streams[k])
            return
        for _ in range(10):
            ng.cache.clear()
            ng.memory.trim()

    in_threads(work)
    ng.cache.clear()
    assert ng.memory.stats().in_use == in_use


def test_a_call_without_operands_that_another_thread_has_just_planned(monkeypatch):
    plan = call.plan
    monkeypatch.setattr(call, "plan", lambda *args: plan(*args) and plan(*args))
    ng.cache.clear()
    assert ng.to_host(ng.full(3, 7, dtype="int8")).tolist() == [7, 7, 7]


def test_an_enclosing_stream_belongs_to_its_thread(new_stream):
    streams, inside = [new_stream() for _ in range(THREADS)], threading.Barrier(THREADS)

    def work(k):
        with ng.stream(streams[k]):
            inside.wait()
            assert ng.empty(1, "int8").stream is streams[k]

    in_threads(work)


def test_a_shared_plan_keeps_its_stream_until_it_has_run(new_stream, monkeypatch):
    streams, execute = (
        [new_stream(blocking=False) for _ in range(THREADS)],
        cufft.NativePlan.execute,
    )
    inside = []

    def slowly(*args):
        inside.append(None)
        time.sleep(0.002)
        assert len(inside) == 1
        execute(*args)
        inside.pop()

    monkeypatch.setattr(cufft.NativePlan, "execute", slowly)
    host = random(64)
    in_threads(
        lambda k: assert_close(ng.fft.fft(ng.to_device(host, stream=streams[k])), np.fft.fft(host))
    )
