"""Shared by the tests of streams, memory and caches."""

import gc

import numpy as np
import pytest

import numbagpu as ng
from numbagpu.runtime.dispatch import plan_cache

MIB = 1 << 20
MATMUL = (((1,), (0,)), ((), ()))


def reset_runtime():
    gc.collect()
    ng.memory.set_limit(None)
    ng.memory.set_workspace_limit(256 * MIB)
    ng.cache.resize(plan_cache.DEFAULT_ENTRIES, plan_cache.DEFAULT_BYTES)
    ng.synchronize()
    ng.cache.clear()
    ng.memory.trim()
    ng.memory.reset_peak()


@pytest.fixture(autouse=True)
def fresh_runtime():
    reset_runtime()
    yield
    reset_runtime()


def random(shape, dtype="complex64", seed=0):
    values = np.random.default_rng(seed).standard_normal((2, *np.atleast_1d(shape)))
    return (values[0] + 1j * values[1] if "complex" in dtype else values[0]).astype(dtype)


def assert_close(x, expected):
    np.testing.assert_allclose(ng.to_host(x), expected, atol=1e-5 * np.abs(expected).max())


def use_scratch(nbytes, stream=None):
    """Makes a call that needs exactly this much scratch: a reversal in place."""
    width = 1 if nbytes % 8 else 8  # The emulator's time goes by items.
    x = ng.empty(nbytes // width, f"u{width}", stream=stream)
    ng.copy(x[::-1], out=x)


class Producer:
    """Another library's array over the memory of ``x``, with its work on ``stream``."""

    def __init__(self, x, stream):
        self.memory = x
        self.__cuda_array_interface__ = {**x.__cuda_array_interface__, "stream": int(stream)}
