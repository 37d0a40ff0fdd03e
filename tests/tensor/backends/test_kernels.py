"""Matrices by vectors, outer products and batches of tiny matrices, on our own kernels."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import numbagpu as ng
from tests.helpers import Layout, assert_identical, mirror, noise, on_gpu
from tests.strategies import layouts
from tests.tensor.checking import BFLOAT16, check, operands_for

BY_VECTORS = ["ik,k->i", "k,ki->i", "bik,bk->bi", "kb,bki->ib", "ikl,lk->i", "i,k->ik"]
OTHER_DTYPES = [on_gpu(x) for x in ("float32", "float16", "float64", "complex128")]


def check_any_views(subscripts, extents, dtype, data):
    terms = subscripts.replace("->", ",").split(",")
    *shapes, result = (tuple(extents[a] for a in term) for term in terms)
    operands = [
        mirror(data.draw(layouts(shape, dtype, broadcast=True, misaligned=False)), noise(seed))
        for seed, shape in enumerate(shapes)
    ]
    out = mirror(data.draw(layouts(result, dtype, misaligned=False)))
    check(subscripts, operands, out, alpha=2, beta=-0.5, conj=(0,))


@pytest.mark.parametrize("dtype", ["complex64", *OTHER_DTYPES])
@given(st.sampled_from(BY_VECTORS), st.sampled_from([(8, 40), (37, 5), (4, 701)]), st.data())
def test_matrices_by_vectors(our_kernels_take_all_work, dtype, subscripts, sizes, data):
    check_any_views(subscripts, {"b": 3, "l": 4, "i": sizes[0], "k": sizes[1]}, dtype, data)


@pytest.mark.parametrize("dtype", ["complex64", *OTHER_DTYPES])
@given(st.sampled_from(["bik,bkj->bij", "ikb,jkb->ijb", "bilk,bkjl->bji"]), st.data())
def test_batches_of_tiny_matrices(our_kernels_take_all_work, dtype, subscripts, data):
    check_any_views(subscripts, {"b": 12, "i": 3, "j": 4, "k": 2, "l": 3}, dtype, data)


def test_a_short_sum_of_negative_zeros_is_positive_as_in_numpy(our_kernels_take_all_work):
    a, b = np.zeros((5, 2, 2), "float32"), np.full((5, 2, 2), -1, "float32")
    assert_identical(ng.to_host(ng.to_device(a) @ ng.to_device(b)), np.einsum("bik,bkj->bij", a, b))


@pytest.mark.parametrize(("step", "scratch"), [(1, 0), (2, 256)])
def test_only_a_strided_vector_is_copied(our_kernels_take_all_work, step, scratch):
    matrix, vector = ng.empty((8, 64), "float32"), ng.empty(64 * step, "float32")[::step]
    assert ng.Contraction("ik,k", matrix, vector).workspace_bytes == scratch


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float16", BFLOAT16, "float32", "complex128"], ids=str)
@pytest.mark.parametrize("sizes", [(2048, 2048), (1001, 3003), (1 << 18, 4), (3, 1 << 18)], ids=str)
@pytest.mark.parametrize("subscripts", ["ik,k->i", "ki,k->i"])
def test_large_matrices_by_vectors(subscripts, sizes, dtype):
    operands = operands_for(subscripts, dict(zip("ik", sizes, strict=True)), dtype)
    check(subscripts, operands, mirror(Layout(sizes[:1], dtype), math.nan))


@pytest.mark.parametrize(
    ("sides", "dtype", "is_ours"),
    [
        ((4000, 15, 64), "float32", True),
        ((64, 64, 1000), "int8", True),
        ((2000, 40, 64), "float32", False),
        ((20000, 15, 8), "float32", False),
    ],
)
def test_middling_matrices_with_a_short_sum_spare_a_librarys_call(sides, dtype, is_ours):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-9, 9, shape).astype(dtype) for shape in (sides[:2], sides[1:]))
    x, y = ng.to_device(a), ng.to_device(b)
    assert (ng.Contraction("ik,kj", x, y).routes == ["kernel"]) == is_ours
    np.testing.assert_array_equal(ng.to_host(x @ y), a @ b)
