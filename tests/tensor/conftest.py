import pytest

import numbagpu as ng
from numbagpu.tensor.backends import kernels, routes


@pytest.fixture
def libraries_take_small_work(monkeypatch):
    """Tests are small, and would otherwise meet only our own kernel."""
    monkeypatch.setattr(routes, "SMALL_PRODUCT", 0)
    monkeypatch.setattr(routes, "MOST_TILED_PRODUCTS", 0)
    ng.cache.clear()
    yield
    ng.cache.clear()


@pytest.fixture
def our_kernels_take_all_work(monkeypatch):
    """Each in the way that it would if it were large."""
    monkeypatch.setattr(kernels, "FEW_PRODUCTS", 0)
    ng.cache.clear()
    yield
    ng.cache.clear()


@pytest.fixture(params=["kernel", "libraries"])
def either_backend(request):
    if request.param == "libraries":
        request.getfixturevalue("libraries_take_small_work")
