"""Products of 8-bit integers on tensor cores, which must equal NumPy's exactly."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import numbagpu as ng
from numbagpu.tensor.backends import int8, routes
from tests.helpers import Layout, assert_identical, mirror, noise, on_gpu, random_array
from tests.strategies import layouts
from tests.tensor.checking import check, operands_for

PRODUCTS = ["ik,kj->ij", "ik,jk->ij", "ki,jk->ji", "bik,bjk->ibj", "kali,ljk->aji", "ik,k->i"]


@pytest.fixture
def any_size(monkeypatch):
    def choose(pair, _):
        return routes.CUBLAS if pair.lhs.view.dtype.itemsize == 1 else routes.KERNEL

    monkeypatch.setattr(routes, "for_integers", choose)
    ng.cache.clear()
    yield
    ng.cache.clear()


@pytest.mark.parametrize(
    ("dtype", "result"),
    [("int8", "int32"), ("uint8", "uint8"), on_gpu("int8", "int8"), on_gpu("int8", "int64")],
)
@given(st.sampled_from(PRODUCTS), st.sampled_from([(1, 0), (1, 0), (-3, 0), (2, 5)]), st.data())
def test_any_sizes_and_views(any_size, dtype, result, subscripts, scalars, data):
    extents = {a: data.draw(st.sampled_from([16, 5, 32, 2, 19])) for a in "ijk"}
    extents |= {"a": 3, "b": 2, "l": 4}
    terms = subscripts.replace("->", ",").split(",")
    shapes = [tuple(extents[a] for a in term) for term in terms]
    lhs, rhs = (
        mirror(data.draw(layouts(shape, dtype, broadcast=True)), noise(seed))
        for seed, shape in enumerate(shapes[:2])
    )
    out = mirror(data.draw(layouts(shapes[2], result, misaligned=False)))
    check(subscripts, [lhs, rhs], out, alpha=scalars[0], beta=scalars[1])


@pytest.mark.parametrize(
    ("shapes", "dtype", "route"),
    [
        ([(2048, 2048), (2048, 2048)], "int8", "cuBLAS"),
        ([(2047, 2051), (2051, 2049)], "uint8", "cuBLAS"),
        ([(32, 100_000), (100_000, 32)], "int8", "cuBLAS"),
        ([(256, 256), (256, 256)], "int8", "kernel"),
        ([(64, 64), (64, 64)], "int8", "kernel"),
        ([(4096, 4096), (4096,)], "int8", "kernel"),
        on_gpu([(256, 256), (256, 256)], "int16", "kernel"),
        on_gpu([(256, 256), (256, 256)], "bool", "kernel"),
    ],
    ids=str,
)
def test_the_choice(shapes, dtype, route):
    operands = [ng.empty(shape, dtype) for shape in shapes]
    assert ng.Contraction("ik,k...", *operands).routes == [route]


@pytest.mark.parametrize(
    "sizes", [(129, 259, 65), on_gpu((255, 259, 257)), on_gpu((1000, 4099, 2001))], ids=str
)
def test_matmul_wraps_before_it_casts_and_einsum_does_not(sizes):
    a, b = random_array(sizes[:2], "int8", 1), random_array(sizes[1:], "int8", 2)
    exact = (a.astype(float) @ b).astype("int32")
    x, y, out = ng.to_device(a), ng.to_device(b), ng.empty(exact.shape, "int32")
    assert_identical(ng.to_host(x @ y), exact.astype("int8"))
    assert_identical(ng.to_host(ng.matmul(x, y, out=out)), exact.astype("int8").astype("int32"))
    assert_identical(ng.to_host(ng.einsum("ik,kj", x, y, out=out)), exact)


def test_aligned_operands_and_an_int32_result_need_no_other_launch(any_size, emulator):
    x = ng.zeros((256, 256), "int8")
    before = emulator.calls.copy()
    ng.einsum("ik,jk", x, x, dtype="int32")
    made = emulator.calls - before
    assert (made["cublasGemmEx"], made["cuLaunchKernelEx"]) == (1, 0)


@pytest.mark.parametrize("batch", [1, 2, 4])
@pytest.mark.parametrize("dtype", ["int64", on_gpu("int32"), on_gpu("int8")])
def test_sums_beyond_int32(any_size, dtype, batch):
    host = np.full((batch, 2, 270_001), -128, "int8")
    host[:, 1] = random_array((batch, 270_001), "int8")
    x = ng.to_device(host)
    expected = np.einsum("bik,bjk->bij", host, host, dtype="int64")
    assert expected.max() > 1 << 32
    result = ng.einsum("bik,bjk->bij", x, x, dtype=dtype)
    assert_identical(ng.to_host(result), expected.astype(dtype))


def test_the_sums_go_in_slabs_within_a_graph(any_size, monkeypatch):
    subscripts = "bik,bkj->bij"
    x, y = operands_for(subscripts, {"b": 2, "i": 33, "j": 40, "k": 7}, "int8")
    whole = ng.Contraction(subscripts, x.device, y.device).workspace_bytes
    monkeypatch.setattr(int8, "_SLAB_BYTES", 3000)
    ng.cache.clear()
    assert ng.Contraction(subscripts, x.device, y.device).workspace_bytes < whole
    with ng.Graph() as graph:
        result = ng.matmul(x.device, y.device)
    for _ in range(2):
        ng.fill(result, 1)
        graph.launch()
        assert_identical(ng.to_host(result), x.host @ y.host)


@pytest.mark.parametrize("subscripts", ["ik,k->i", "ik,kj->ij", "ik,kj,jl->il", "ik,jl->ij"])
def test_our_kernels_widen_with_the_sign(subscripts, our_kernels_take_all_work):
    operands = operands_for(subscripts, {"i": 17, "j": 18, "k": 19, "l": 3}, "int8")
    shape = np.einsum(subscripts, *(x.host for x in operands)).shape
    check(subscripts, operands, mirror(Layout(shape, "int64")), alpha=-3, beta=2)
