"""Our own tensor-core kernel for 8-bit integers, which must equal NumPy exactly."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import numbagpu as ng
from numbagpu.runtime.devices import current_device
from numbagpu.tensor.backends.kernels import fragments
from tests.helpers import assert_identical, mirror, noise, on_gpu, random_array
from tests.strategies import layouts
from tests.tensor.checking import check


@pytest.fixture
def accesses(monkeypatch, our_kernels_take_all_work):
    """How each kernel that was planned reads its operands."""
    if current_device().compute_capability < (8, 0):
        pytest.skip("needs int8 tensor cores")
    found, launch_for = set(), fragments.launch_for

    def note(*args):
        if launch := launch_for(*args):
            found.update(launch.kernel.specialization[1])
        return launch

    monkeypatch.setattr(fragments, "launch_for", note)
    return found


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ((36, 272, 40), {(16, True), (4, False)}),
        ((33, 72, 35), {(8, True), (1, True)}),
        ((5, 20, 12), {(4, True), (4, False), (1, True)}),
        ((9, 67, 6), {(1, True)}),
        on_gpu((1000, 1008, 1004), {(16, True), (4, False)}),
        on_gpu((130, 8191, 70), {(1, True)}),
    ],
    ids=str,
)
def test_each_order_of_the_operands_and_the_result(sizes, expected, accesses):
    a, b = random_array(sizes[:2], "int8", 1), random_array(sizes[1:], "int8", 2)
    exact = (a.astype(float) @ b).astype("int32")
    for left, right, result in itertools.product("CF", repeat=3):
        x, y = ng.to_device(np.asarray(a, order=left)), ng.to_device(np.asarray(b, order=right))
        out = ng.einsum("ik,kj", x, y, out=ng.empty(exact.shape, "int32", result))
        assert_identical(ng.to_host(out), exact)
    assert accesses == expected


@pytest.mark.parametrize(
    ("dtype", "result"),
    [("int8", "int64"), ("uint8", "uint8"), on_gpu("int8", "int8"), on_gpu("int8", "int32")],
)
@given(st.sampled_from(["ik,kj->ij", "bik,bjk->ibj"]), st.sampled_from([(1, 0), (2, 5)]), st.data())
def test_any_sizes_and_views(accesses, dtype, result, subscripts, scalars, data):
    extents = {a: data.draw(st.sampled_from([16, 5, 32, 4, 19])) for a in "ijk"} | {"b": 2}
    terms = subscripts.replace("->", ",").split(",")
    shapes = [tuple(extents[a] for a in term) for term in terms]
    lhs, rhs = (mirror(data.draw(layouts(shapes[k], dtype)), noise(k)) for k in range(2))
    out = mirror(data.draw(layouts(shapes[2], result, misaligned=False)))
    check(subscripts, [lhs, rhs], out, alpha=scalars[0], beta=scalars[1])
    assert accesses


@pytest.mark.parametrize("second", [-128, 127])
def test_the_longest_sum_of_the_largest_products(second, accesses):
    a, b = (ng.full((4, fragments.LONGEST_SUM), x, dtype="int8") for x in (-128, second))
    found = ng.to_host(ng.einsum("ik,jk", a, b, dtype="int64"))
    assert_identical(found, np.full((4, 4), -128 * second * fragments.LONGEST_SUM))
    assert accesses


def test_uint8_keeps_its_value_in_a_wider_result(accesses):
    a = random_array((16, 32), "uint8")
    found = ng.einsum("ik,jk", *[ng.to_device(a)] * 2, dtype="int32")
    assert_identical(ng.to_host(found), a.astype("int32") @ a.T)
