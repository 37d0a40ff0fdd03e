"""Every route gives the same answer, and what happens when a vendor refuses."""

import math

import numpy as np
import pytest

import numbagpu as ng
from numbagpu.tensor.backends import cublas, matrices, routes
from tests.helpers import Layout, mirror, on_gpu
from tests.tensor.checking import BFLOAT16, assert_einsum, check, choosing, operands_for

EXTENTS = {"a": 3, "b": 4, "h": 2, "i": 17, "j": 18, "k": 8, "l": 5}
PRODUCTS = [
    "ik,kj->ij",
    "ki,jk->ji",
    "ik,k->i",
    "i,j->ji",
    "jk,aki->aji",
    "bihk,bjhk->bhij",
    "bhik,bkhj->bihj",
    "lki,kjl->ji",
    "akb,jk->jba",
    "kali,ljk->aji",
]
pytestmark = pytest.mark.usefixtures("libraries_take_small_work")

HALF = pytest.param("float16", marks=[pytest.mark.gpu, pytest.mark.vendor_clusters])


@pytest.mark.parametrize("dtype", ["complex64", HALF, on_gpu("float64")])
@pytest.mark.parametrize("subscripts", PRODUCTS)
def test_every_candidate(subscripts, dtype, monkeypatch):
    operands, pairs = operands_for(subscripts, EXTENTS, dtype), []
    for conj in [(), (0,), (1,)] if dtype == "complex64" else [()]:
        with choosing(monkeypatch, lambda pair: pairs.append(pair) or routes.KERNEL):
            layout = Layout(check(subscripts, operands, conj=conj).shape, dtype)
        for route in routes.candidates(pairs[-1]):
            if route.algorithm != "DEFAULT" and (conj or route.rank not in (0, 1, 11)):
                continue
            with choosing(monkeypatch, lambda _, route=route: route):
                check(subscripts, operands, mirror(layout, math.nan), conj=conj)
                check(subscripts, operands, mirror(layout), conj=conj, alpha=-2, beta=0.5)


def zeros(*shapes, dtype="float32"):
    return [ng.zeros(shape, dtype) for shape in shapes]


@pytest.mark.parametrize(
    ("subscripts", "shapes", "options", "route"),
    [
        ("ik,kj", [(256, 256)] * 2, {}, "cuBLAS"),
        ("ik,kj", [(256, 256)] * 2, {"precision": "3xtf32"}, "cuTENSOR"),
        ("ik,kj", [(16, 64), (64, 16)], {}, "cuTENSOR"),
        ("lki,kjl", [(128, 128, 128)] * 2, {}, "cuTENSOR"),
        ("lki,kjl", [(128, 128, 256), (128, 256, 128)], {}, "cuBLAS, permuting rhs"),
        ("akb,jk->jba", [(128, 256, 128), (8, 256)], {}, "cuBLAS, permuting out"),
        ("akb,jk->jba", [(128, 256, 128), (200, 256)], {}, "cuTENSOR"),
        ("ij,ij->ij", [(256, 256)] * 2, {}, "kernel"),
        ("ik,k", [(512, 512), (512,)], {}, "kernel"),
        ("bk,bkj->bj", [(4, 512), (4, 512, 512)], {}, "kernel"),
        ("i,j", [(1024,)] * 2, {}, "kernel"),
        ("bik,bkj->bij", [(1 << 16, 4, 4)] * 2, {}, "kernel"),
        ("bik,bkj->bij", [(1 << 12, 16, 16)] * 2, {}, "cuBLAS"),
        ("ik,kj", [(16, 1024), (1024, 1024)], {}, "cuBLAS"),
        ("ki,kj", [(1 << 16, 16)] * 2, {}, "cuBLAS"),
        ("ik,kj", [(1 << 16, 16), (16, 16)], {}, "cuTENSOR"),
    ],
    ids=str,
)
def test_the_untuned_choice(subscripts, shapes, options, route):
    assert ng.Contraction(subscripts, *zeros(*shapes), **options).routes == [route]


@pytest.mark.parametrize("dtype", ["float16", BFLOAT16], ids=str)
def test_narrow_matrices_of_halves_go_to_cublas(dtype):
    operands = zeros((1 << 16, 16), (16, 16), dtype=dtype)
    assert ng.Contraction("ik,kj", *operands).routes == ["cuBLAS"]


@pytest.mark.parametrize("dtype", ["complex64", HALF])
@pytest.mark.parametrize("subscripts", ["akb,jk->jba", "nami,mknb->bkai", "kali,ljk->aji"])
def test_copies_for_cublas_go_in_slabs(subscripts, dtype, monkeypatch):
    extents = {"a": 7, "b": 24, "i": 8, "j": 16, "k": 8, "l": 8, "m": 4, "n": 2}
    operands, pairs, cuts = operands_for(subscripts, extents, dtype), [], 0
    with choosing(monkeypatch, lambda pair: pairs.append(pair) or routes.KERNEL):
        layout = Layout(check(subscripts, operands).shape, dtype)
    monkeypatch.setattr(matrices, "_NARROWEST_CUT", 1)
    for route in (route for route in routes.candidates(pairs[0]) if route.copied):
        scratch = []
        for nbytes in (1 << 30, 1000):
            monkeypatch.setattr(matrices, "SLAB_BYTES", nbytes)
            with choosing(monkeypatch, lambda _, route=route: route):
                check(subscripts, operands, mirror(layout, math.nan))
                check(subscripts, operands, mirror(layout), alpha=-2, beta=0.5)
                devices = (x.device for x in operands)
                scratch.append(ng.Contraction(subscripts, *devices).workspace_bytes)
        cuts += scratch[1] < scratch[0]
    assert cuts


@pytest.mark.parametrize("copied", [(0,), (0, 2), (0, 1, 2)], ids=str)
def test_uneven_slabs_of_a_conjugate_in_place_in_a_graph(copied, monkeypatch):
    """Seven items are cut into 3, 3 and 1, and the last slab loses that axis."""
    subscripts, options = "akb,jk->ajb", {"alpha": 1j, "beta": 2, "conj": (0,)}
    x, y = operands_for(subscripts, {"a": 7, "b": 8, "j": 6, "k": 6}, "complex64")
    monkeypatch.setattr(matrices, "slabs_of", lambda pair, _: matrices.cut_along(pair, ord("a"), 3))
    with choosing(monkeypatch, lambda _: routes.CUBLAS._replace(copied=copied)):
        with ng.Graph() as graph:
            ng.einsum(subscripts, x.device, y.device, out=x.device, **options)
        x.assert_untouched()
        graph.launch()
    assert_einsum(x.written(), subscripts, [x.host, y.host], x.host, **options)


def test_a_result_that_dwarfs_its_operands_takes_no_workspace():
    contraction = ng.Contraction("amji,cbkm->kjicba", *zeros(*[(8, 8, 8, 8)] * 2))
    assert (contraction.routes, contraction.workspace_bytes) == (["cuTENSOR"], 0)


def test_it_takes_one_if_cutensor_insists(emulator):
    operands = operands_for("amji,cbkm", dict.fromkeys("abcijkm", 8))
    ng.cache.clear()
    with emulator.fail("cutensorCreatePlan", "INSUFFICIENT_WORKSPACE"):
        assert ng.Contraction("amji,cbkm", *(x.device for x in operands)).workspace_bytes
    check("amji,cbkm", operands)
    ng.cache.clear()


def test_cublas_keeps_all_24_bits():
    (x,) = operands_for("ij", {"i": 256, "j": 256})
    result = ng.matmul(x.device, ng.to_device(np.eye(256, dtype="float32")))
    np.testing.assert_array_equal(ng.to_host(result), x.host)


@pytest.mark.parametrize(("precision", "compute"), [(None, "32F"), ("tf32", "32F_FAST_TF32")])
def test_precision_reaches_cublas(emulator, precision, compute):
    ng.matmul(*zeros((256, 256), (256, 256)), precision=precision)
    assert emulator.cublas.last_compute == f"CUBLAS_COMPUTE_{compute}"


def test_our_kernel_takes_what_cutensor_refuses(emulator):
    ng.cache.clear()
    with emulator.fail("cutensorCreatePlan", "NOT_SUPPORTED", times=math.inf) as refusal:
        check("ik,kj,jl", operands_for("ik,kj,jl", EXTENTS))
    assert refusal.raised == 2
    ng.cache.clear()


@pytest.mark.parametrize("rank", [12, on_gpu(22)])
def test_many_modes_that_cannot_be_merged(rank):
    letters = "abcdefghijklmnopqrstuv"[:rank]
    subscripts = f"{letters},YZch->{letters[::-1].replace('c', 'Y').replace('h', 'Z')}"
    check(subscripts, operands_for(subscripts, dict.fromkeys(letters + "YZ", 2), "complex64"))


def test_a_capture_with_every_backend_and_the_first_use_of_cublas():
    subscripts = "ik,kj,jl,lm->i"
    operands = operands_for(subscripts, {"i": 256, "j": 256, "k": 256, "l": 5, "m": 3})
    devices = [x.device for x in operands]
    ng.cache.clear()
    devices[0]._layout.device.resources.pop(cublas.cublas, None)
    with ng.Graph() as graph:
        result = ng.einsum(subscripts, *devices, optimize=False)
    for _ in range(2):
        ng.fill(result, math.nan)
        graph.launch()
        assert_einsum(ng.to_host(result), subscripts, [x.host for x in operands])


def test_operands_and_plans_outlive_queued_work(new_stream, stall):
    subscripts, stream = "ik,kj,jl->il", new_stream(blocking=False)
    operands = operands_for(subscripts, {"i": 256, "j": 256, "k": 256, "l": 5})
    copies = [ng.copy(x.device, stream=stream) for x in operands]
    contraction = ng.Contraction(subscripts, *copies, optimize=False)
    contraction(*copies)
    ng.fill(ng.empty((256, 256), "float32"), 7)
    ng.synchronize()
    with stall(stream):
        result = contraction(*copies)
        del copies
        contraction.close()
        ng.fill(ng.empty((256, 256), "float32"), math.nan)
    assert_einsum(ng.to_host(result), subscripts, [x.host for x in operands])
