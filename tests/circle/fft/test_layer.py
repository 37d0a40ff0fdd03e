"""Single layers of butterflies."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import numbagpu as ng
from numbagpu.reference import circle as expected_from
from tests.circle.columns import LONG, SIZES, batches, contents, on_device, residues, word_dtypes
from tests.circle.definitions import P
from tests.helpers import Layout, assert_identical, bits, mirror, on_gpu
from tests.strategies import layouts

both_directions = pytest.mark.parametrize("inverse", [False, True])
small_sizes = st.integers(1, 13)


class TestLayers:
    @pytest.mark.parametrize("log_n", [*SIZES, on_gpu(23), on_gpu(25), on_gpu(26)])
    def test_they_compose_to_evaluate_and_back(self, log_n):
        words = residues()((3 if log_n < 20 else 1, 2**log_n))
        x = ng.to_device(words)
        for layer in reversed(range(log_n)):
            assert ng.circle.fft_layer(x, layer, ng.circle.twiddles(log_n, layer)) is x
        assert np.array_equal(ng.to_host(x), on_device("evaluate", words))
        for layer in range(log_n):
            reciprocals = ng.circle.twiddles(log_n, layer, inverse=True)
            ng.circle.fft_layer(x, layer, reciprocals, inverse=True)
        assert np.array_equal(ng.to_host(x), (words.astype(np.uint64) << log_n) % P)

    @both_directions
    @given(small_sizes, word_dtypes, word_dtypes, contents, contents, st.data())
    def test_any_words_in_any_layouts(self, inverse, log_n, dtype, other, first, second, data):
        layer = data.draw(st.integers(0, log_n - 1))
        x = mirror(data.draw(layouts(data.draw(batches(log_n)), dtype)), first)
        count = 2 ** (log_n - 1 - layer)
        factors = mirror(data.draw(layouts((count,), other, broadcast=True)), second)
        ng.circle.fft_layer(x.device, layer, factors.device, inverse=inverse)
        expected = expected_from.fft_layer(x.host.copy(), layer, factors.host, inverse=inverse)
        assert_identical(x.written(), expected)
        factors.assert_untouched()

    @pytest.mark.parametrize("layer", [0, 3])
    def test_twiddles_within_the_values(self, layer):
        x = mirror(Layout((3, 2**LONG), "uint32"), bits())
        factors = x.apply(lambda whole: whole[0, : 2 ** (LONG - 1 - layer)])
        ng.circle.fft_layer(x.device, layer, factors.device)
        assert_identical(x.written(), expected_from.fft_layer(x.host.copy(), layer, factors.host))
