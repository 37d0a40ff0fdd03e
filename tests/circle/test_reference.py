"""The NumPy reference, against the definitions in Python's integers and against stwo."""

import inspect

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import numbagpu
from numbagpu import reference
from numbagpu.reference import circle
from tests.circle import definitions, vectors
from tests.circle.columns import (
    ORDERS,
    contents,
    orders,
    qm31_values,
    reduced,
    residues,
    word_dtypes,
)
from tests.circle.definitions import P
from tests.helpers import assert_identical, bits

# The values of the coefficients 1, 2, ..., N.
KNOWN_VALUES = [
    [2147483646, 3],
    [32767, 163843, 2147450878, 2147319810],
    [885347334, 2092305986, 1262332919, 55636419, 714723476, 1109642644, 1432563561, 1037382257],
]


@pytest.mark.parametrize("name", sorted(set(circle.__all__) - {"P", "evaluate_directly", "pcs"}))
def test_signatures_match_the_gpu_functions(name):
    def parameters(module):
        found = inspect.signature(getattr(module, name)).parameters.values()
        return [(parameter.name, parameter.kind, parameter.default) for parameter in found]

    assert parameters(circle) == parameters(numbagpu.circle)


def test_the_prime():
    assert circle.P == numbagpu.circle.P == 2147483647


def test_known_generators():
    assert [definitions.point(1, k) for k in range(1, 6)] == [
        (P - 1, 0),
        (0, P - 1),
        (32768, 2147450879),
        (590768354, 978592373),
        (1179735656, 1241207368),
    ]


@pytest.mark.parametrize("values", KNOWN_VALUES, ids=len)
def test_known_values(values):
    coefficients = np.arange(1, len(values) + 1, dtype=np.uint32)
    assert circle.evaluate_directly(coefficients).tolist() == values
    assert circle.evaluate(coefficients).tolist() == values
    assert_identical(circle.interpolate(np.uint32(values)), coefficients)


@pytest.mark.parametrize(
    ("log_n", "layer", "expected"),
    [
        (1, 0, [P - 1]),
        (2, 0, [P - 32768, 32768]),
        (2, 1, [32768]),
        (3, 1, [590768354, 978592373]),
        (30, 27, [1179735656, 1241207368, 1415090252, 2112881577]),
    ],
)
def test_known_twiddles(log_n, layer, expected):
    assert_identical(circle.twiddles(log_n, layer), np.uint32(expected))


def test_known_storage_order():
    assert circle.to_storage_order(np.arange(8, dtype="int32")).tolist() == [0, 7, 4, 3, 2, 5, 6, 1]


@vectors.needs_data
@pytest.mark.parametrize(
    "case", [case for case in vectors.CASES if vectors.log_size(case) <= 14], ids=vectors.name_of
)
def test_the_words_are_those_of_stwo(case):
    vectors.assert_matches(case, reference)


@pytest.mark.parametrize(("log_n", "log_blowup"), [(0, 1), (1, 0), (1, 2), (2, 0), (3, 1), (5, 0)])
def test_direct_evaluation_is_the_sum_over_the_basis(log_n, log_blowup):
    column, log_m = residues()(2**log_n), log_n + log_blowup
    points = [definitions.domain_point(log_m, j) for j in range(2**log_m)]
    sums = [definitions.qm31_value_at(column, (x, 0, 0, 0), (y, 0, 0, 0))[0] for x, y in points]
    assert circle.evaluate_directly(column, log_blowup).tolist() == sums
    assert [definitions.value_at(column, x, y) for x, y in points] == sums


@given(st.integers(0, 7), st.integers(0, 2), orders, word_dtypes, contents)
def test_evaluate_is_direct_evaluation(log_n, log_blowup, order, dtype, content):
    coefficients, log_blowup = content((2, 3, 2**log_n), dtype), log_blowup + (log_n == 0)
    expected = circle.evaluate_directly(coefficients, log_blowup)
    if order == "natural":
        expected = reference.bit_reverse(expected)
    assert_identical(circle.evaluate(coefficients, log_blowup, order=order), expected)


@given(st.integers(1, 11), st.integers(0, 2), orders, word_dtypes, contents)
def test_interpolate_and_lde_recover_the_polynomial(log_n, log_blowup, order, dtype, content):
    coefficients = content((3, 2**log_n), dtype)
    values = circle.evaluate(coefficients, order=order)
    assert_identical(circle.interpolate(values, order=order), reduced(coefficients))
    extended = circle.lde(values, log_blowup, coefficients_out=values, order=order)
    assert_identical(extended, circle.evaluate(coefficients, log_blowup, order=order))
    assert_identical(values, reduced(coefficients))


@given(st.integers(0, 6), st.lists(st.tuples(qm31_values, qm31_values), min_size=1), contents)
def test_eval_at_point_is_the_sum_over_the_basis(log_n, points, content):
    columns = content((2, 2**log_n), "uint32")
    expected = [[definitions.qm31_value_at(column, x, y) for x, y in points] for column in columns]
    assert circle.eval_at_point(columns, *zip(*points, strict=True)).tolist() == expected
    assert circle.eval_at_point(columns[0], *points[0]).tolist() == expected[0][0]


@pytest.mark.parametrize("log_n", range(1, 7))
class TestEachSmallSize:
    @pytest.mark.parametrize("order", ORDERS)
    def test_domain(self, log_n, order):
        points = [definitions.domain_point(log_n, j, order) for j in range(2**log_n)]
        assert_identical(circle.domain(log_n, order=order), np.uint32(points).T)

    def test_the_rows_of_a_trace_are_consecutive_points(self, log_n):
        points = np.uint32([definitions.trace_point(log_n, row) for row in range(2**log_n)]).T
        assert_identical(circle.to_storage_order(points), circle.domain(log_n))
        assert_identical(circle.from_storage_order(circle.domain(log_n)), points)

    def test_twiddles(self, log_n):
        for layer in range(log_n):
            count = 2 ** (log_n - 1 - layer)
            expected = [definitions.twiddle(log_n, layer, h) for h in range(count)]
            assert circle.twiddles(log_n, layer).tolist() == expected
            reciprocals = [pow(w, -1, P) for w in expected]
            assert circle.twiddles(log_n, layer, inverse=True).tolist() == reciprocals

    @pytest.mark.parametrize("inverse", [False, True])
    def test_layers(self, log_n, inverse):
        for layer in range(log_n):
            values = bits(1)((2**log_n,), "uint32")
            factors = bits(2)((2 ** (log_n - 1 - layer),), "uint32")
            expected = values.tolist()
            for low in (p for p in range(2**log_n) if not p >> layer & 1):
                high, w = low + 2**layer, int(factors[low >> (layer + 1)])
                a, d = expected[low], expected[high]
                pair = (a + d, (a - d) * w) if inverse else (a + w * d, a - w * d)
                expected[low], expected[high] = (word % P for word in pair)
            assert circle.fft_layer(values, layer, factors, inverse=inverse) is values
            assert values.tolist() == expected


def test_out_may_overlap_the_input_and_have_the_other_dtype():
    buffer = bits()((3, 32), "uint32")
    expected, out = circle.evaluate(buffer[:, :8], 2), buffer.view("int32")
    assert circle.evaluate(buffer[:, :8], 2, out=out, stream=object()) is out
    assert_identical(buffer, expected)


def test_empty_batches_and_no_points():
    empty, nowhere = np.empty((2, 0, 8), "int32"), np.empty((0, 4), int)
    assert circle.lde(empty, 1, order="natural", check=True).shape == (2, 0, 16)
    assert circle.eval_at_point(empty, [1, 2, 3, 4], [5, 6, 7, 8]).shape == (2, 0, 4)
    assert circle.eval_at_point(np.ones((3, 8), "int32"), nowhere, nowhere).shape == (3, 0, 4)
