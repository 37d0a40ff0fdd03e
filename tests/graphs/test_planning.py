"""Any length is planned without a wait for the device, so no capture stands in its way."""

import concurrent.futures

import numpy as np
import pytest

import numbagpu as ng
from tests.runtime.helpers import assert_close, fresh_runtime, random  # noqa: F401


@pytest.fixture(autouse=True)
def _no_plans():
    ng.cache.clear()


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("fft", (2, 137)),
        ("ifft", (40, 1009)),
        ("fft", (10007,)),
        ("fft2", (2 * 331, 6)),
        ("rfft", (2, 139)),
        ("irfft", (2, 132)),
    ],
)
def test_a_large_prime_is_captured_with_no_warm_up(name, shape):
    host = random(shape, "float32" if name == "rfft" else "complex64")
    x = ng.to_device(host)
    with ng.Graph() as graph:
        y = getattr(ng.fft, name)(x)
    ng.cache.clear()  # The graph keeps its tables.
    graph.launch()
    assert_close(y, getattr(np.fft, name)(host))


def test_cosines_and_filters_of_a_large_prime_are_captured():
    scipy_fft = pytest.importorskip("scipy.fft")
    host = random((2, 149), "float32")
    x, response = ng.to_device(host), ng.full(75, 2, dtype="float32")
    with ng.Graph() as graph:
        terms, doubled = ng.fft.dct(x), ng.fft.spectral_filter(x, response)
    graph.launch()
    assert_close(terms, scipy_fft.dct(host))
    assert_close(doubled, 2 * host)


def test_another_thread_transforms_while_a_capture_lasts():
    host = random((2, 157))
    x = ng.to_device(host)
    with concurrent.futures.ThreadPoolExecutor(1) as pool, ng.Graph() as graph:
        spectrum = pool.submit(ng.fft.fft, x).result()
        y = ng.scale(x, 2)
    graph.launch()
    assert_close(spectrum, np.fft.fft(host))
    assert_close(y, 2 * host)
