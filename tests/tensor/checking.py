"""Compares ``einsum`` with NumPy's, computed in double precision or in the integers themselves."""

import contextlib

import ml_dtypes
import numpy as np

import numbagpu as ng
from numbagpu.tensor.backends import routes
from tests.helpers import Layout, assert_identical, assert_within, mirror, noise, widen

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)


def operands_for(subscripts, extents, dtype="float32"):
    terms = subscripts.partition("->")[0].split(",")
    shapes = (tuple(extents[letter] for letter in term) for term in terms)
    return [mirror(Layout(shape, dtype), noise(seed)) for seed, shape in enumerate(shapes)]


def check(subscripts, operands, out=None, **options):
    """Nothing but `out` may change."""
    devices, target = [x.device for x in operands], out and out.device
    result = ng.einsum(subscripts, *devices, out=target, **options)
    assert result is target if out else isinstance(result, ng.Array)
    actual = out.written() if out else ng.to_host(result)
    assert_einsum(actual, subscripts, [x.host for x in operands], out and out.host, **options)
    for x in operands:
        if not out or x.host_buffer is not out.host_buffer:
            x.assert_untouched()
    return result


def assert_einsum(actual, subscripts, hosts, before=None, alpha=1, beta=0, conj=(), **_):
    dtype = np.result_type(*hosts, *([] if before is None else [before]))
    assert actual.dtype == dtype
    if dtype.kind in "biu":
        alpha, beta = np.array([alpha, beta]).astype(dtype)
        with np.errstate(all="ignore"):
            expected = alpha * np.einsum(subscripts, *hosts, dtype=dtype)
            assert_identical(actual, expected + beta * before if beta else expected)
        return
    wide = [widen(x).conj() if k in conj else widen(x) for k, x in enumerate(hosts)]
    expected = alpha * np.einsum(subscripts, *wide, optimize=len(wide) > 3)
    magnitude = abs(alpha) * np.einsum(subscripts, *map(np.abs, wide), optimize=len(wide) > 3)
    if beta:
        expected, magnitude = expected + beta * widen(before), magnitude + abs(beta * widen(before))
    limits, roundings = ml_dtypes.finfo(dtype), 2 * len(hosts) if dtype.itemsize == 2 else 32
    tolerance = roundings * float(limits.eps) * (magnitude + 64 * float(limits.smallest_normal))
    assert_within(actual, np.asarray(expected), tolerance)


@contextlib.contextmanager
def choosing(monkeypatch, choose):
    """Has `choose(pair)` pick the untuned route."""
    ng.cache.clear()
    try:
        with monkeypatch.context() as patch:
            patch.setattr(routes, "needs_no_library", lambda _: False)
            patch.setattr(routes, "untuned", choose)
            yield
    finally:
        ng.cache.clear()
