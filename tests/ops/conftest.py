import pytest

import numbagpu as ng
from numbagpu.ops import gathers, selections, statistics
from numbagpu.ops.engine import loops, maps, reductions
from numbagpu.ops.fusion import scheduling


@pytest.fixture
def long_indices(monkeypatch):
    """Has small arrays take the 64-bit kernels, which otherwise need 2^30 items."""
    for module in loops, maps, reductions, gathers, selections, statistics, scheduling:
        monkeypatch.setattr(module, "SHORT", 0)
    ng.cache.clear()
    yield
    ng.cache.clear()


@pytest.fixture
def launches(monkeypatch):
    """``launches(call)`` gives the call's result, and the names of the kernels that it plans."""
    from numbagpu.runtime.dispatch.launcher import Launch

    bind = Launch.bind

    def observe(call):
        names = []
        ng.cache.clear()
        with monkeypatch.context() as patch:
            patch.setattr(
                Launch, "bind", lambda s, *a: names.append(s.kernel.make.__name__) or bind(s, *a)
            )
            return call(), names

    return observe
