"""The filter on thread block clusters."""

import numpy as np
import pytest

import numbagpu as ng
from numbagpu.core.layout import View
from numbagpu.fft.block import clusters
from numbagpu.jit import compiler
from numbagpu.runtime.devices import current_device
from numbagpu.runtime.dispatch.launcher import Launch
from tests.fft.block.test_block_fft import error
from tests.helpers import on_gpu
from tests.jit.test_machine_code import stack_bytes
from tests.runtime.helpers import random

N = 32768
SPLITS = [(N, 8192), (N, 16384), (2 * N, 8192), (2 * N, 16384), (4 * N, 16384)]


@pytest.fixture
def launched(monkeypatch, pytestconfig):
    """The kernels that were planned on clusters."""
    if not current_device().has_clusters:
        pytest.skip("needs clusters")
    if not pytestconfig.getoption("--gpu"):
        monkeypatch.setattr(current_device(), "multiprocessors", 3)  # So that few rows prefetch.
    kernels, bind = [], Launch.bind

    def note(launch, device, places):
        if launch.kernel.cluster:
            kernels.append(launch.kernel)
        return bind(launch, device, places)

    monkeypatch.setattr(Launch, "bind", note)
    ng.cache.clear()
    yield kernels
    ng.synchronize()
    ng.cache.clear()


def check(x, response, **options):
    spectrum = np.fft.fft(ng.to_host(x).astype("complex128"), options.get("n"))
    expected = np.fft.ifft(spectrum * ng.to_host(response))
    found = ng.to_host(ng.fft.spectral_filter(x, response, **options))
    assert error(found, expected) < 1e-6


def on_device(*shape, dtype="complex64"):
    return ng.to_device(random(shape, dtype))


@pytest.mark.parametrize(
    ("n", "items", "count", "dtype"),
    [
        (N, 8192, 3, "complex64"),
        (4 * N, 16384, 2, "complex64"),
        on_gpu(2 * N, 8192, 2, "float32"),
        *(on_gpu(*split, 301, "complex64") for split in SPLITS),
        on_gpu(N, 16384, 7, "float32"),
    ],
)
def test_out_of_place_and_in_place(n, items, count, dtype, launched, monkeypatch):
    monkeypatch.setattr(clusters, "_BLOCK_ITEMS", items)
    x, response = on_device(count, n), on_device(n, dtype=dtype)
    check(x, response)
    check(x, response, out=x)
    assert [kernel.cluster for kernel in launched] == [n // items] * 2


def test_gaps_and_unusual_responses(launched):
    x = on_device(3, N + 3)[::-1, 1 : N + 1]
    check(x, on_device(2 * N)[::-2], out=on_device(3, N + 1)[:, 1:])
    check(x, on_device(1))
    check(x, x[1], out=x)
    assert len(launched) == 3


def test_a_response_for_each_channel(launched):
    check(on_device(2, 3, N), on_device(3, N))
    assert launched


def test_all_else_goes_through_cufft(launched, monkeypatch):
    x, response = on_device(3, N), on_device(N)
    check(x, on_device(3, N))
    check(x[:, :-1], response, n=N)
    check(on_device(2, 2 * N)[:, ::2], response)
    check(x, response, out=on_device(3, N, dtype="complex128"))
    check(x[:2], response, out=x[1:])
    monkeypatch.setattr(current_device(), "has_clusters", False)
    check(x, response)
    assert not launched


@pytest.mark.parametrize(("n", "items"), [SPLITS[0], *(on_gpu(*split) for split in SPLITS[1:])])
def test_machine_code(n, items, monkeypatch):
    device, view = current_device(), View((3, n), (8 * n, 8), np.dtype("complex64"))
    monkeypatch.setattr(clusters, "_BLOCK_ITEMS", items)
    monkeypatch.setattr(device, "has_clusters", True)
    monkeypatch.setattr(device, "shared_bytes", 227 << 10)
    group = clusters.group_for(n, view.dtype, device)
    launch = clusters.launch_for(group, view, view, view, device)
    kernel = launch.kernel
    function = kernel.make(*kernel.specialization)
    ptx = compiler.compile_ptx(function, launch.parameter_types(), (9, 0), kernel.bounds())
    assert ".f64" not in ptx
    assert ptx.count("barrier.cluster.arrive") == ptx.count("barrier.cluster.wait") == 4
    assert stack_bytes(compiler.assemble(ptx, (9, 0))) == 0
