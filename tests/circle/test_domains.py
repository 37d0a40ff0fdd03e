"""The domains and the twiddles."""

import numpy as np
import pytest

import numbagpu as ng
from numbagpu.reference import circle as expected_from
from tests.circle import definitions
from tests.circle.columns import MEDIUM, ORDERS, SMALL, on_device, residues, some_indices
from tests.circle.definitions import P
from tests.helpers import assert_identical, on_gpu, only_these_in_ci

every_size = pytest.mark.parametrize("log_n", only_these_in_ci(range(1, 23), range(1, 18)))
both_directions = pytest.mark.parametrize("inverse", [False, True])


@pytest.mark.parametrize("order", ORDERS)
class TestDomain:
    @every_size
    def test_every_size(self, log_n, order):
        points = ng.to_host(ng.circle.domain(log_n, order=order))
        assert_identical(points, expected_from.domain(log_n, order=order))

    @pytest.mark.gpu
    @pytest.mark.parametrize("log_n", range(23, 27))
    def test_the_largest(self, log_n, order):
        x, y = ng.circle.domain(log_n, order=order)
        for j in some_indices(2**log_n):
            assert (x.item(j), y.item(j)) == definitions.domain_point(log_n, j, order)

    def test_the_coordinates_are_the_values_of_x_and_y(self, order):
        values = on_device("evaluate", np.eye(2**SMALL, dtype=np.uint32), order=order)
        assert_identical(ng.to_host(ng.circle.domain(SMALL, order=order)), values[[2, 1]])


@both_directions
class TestTwiddles:
    @every_size
    def test_every_layer(self, log_n, inverse):
        for layer in range(log_n):
            found = ng.to_host(ng.circle.twiddles(log_n, layer, inverse=inverse))
            assert_identical(found, expected_from.twiddles(log_n, layer, inverse=inverse))

    @pytest.mark.parametrize(
        ("log_n", "layer"), [(30, 29), (30, 20), on_gpu(26, 0), on_gpu(26, 1), on_gpu(30, 4)]
    )
    def test_the_largest_domains(self, log_n, layer, inverse):
        found = ng.circle.twiddles(log_n, layer, inverse=inverse)
        assert found.shape == (2 ** (log_n - 1 - layer),)
        for h in some_indices(found.size):
            assert found.item(h) == pow(definitions.twiddle(log_n, layer, h), 1 - 2 * inverse, P)

    def test_the_result_is_the_callers_own(self, inverse):
        for layer in range(MEDIUM):
            ng.fill(ng.circle.twiddles(MEDIUM, layer, inverse=inverse), 7)
            found = ng.to_host(ng.circle.twiddles(MEDIUM, layer, inverse=inverse))
            assert_identical(found, expected_from.twiddles(MEDIUM, layer, inverse=inverse))
        words, name = residues()(2**MEDIUM), "interpolate" if inverse else "evaluate"
        assert_identical(on_device(name, words), getattr(expected_from, name)(words))
