"""Between a trace's rows and storage order."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import numbagpu as ng
from numbagpu.reference import circle as expected_from
from tests.circle import definitions
from tests.circle.columns import LONG, batches, on_device, some_indices, word_dtypes
from tests.helpers import Layout, assert_identical, bits, mirror, mirrors, only_these_in_ci
from tests.strategies import layouts

every_size = pytest.mark.parametrize("log_n", only_these_in_ci(range(1, 23), range(1, 18)))
small_sizes = st.integers(1, 13)


@pytest.mark.parametrize("name", ["to_storage_order", "from_storage_order"])
class TestOrderConversions:
    def check_all_forms(self, name, layout):
        """Allocating, into out, and in place. Words above P must come through unchanged."""
        x, out, convert = mirror(layout, bits(1)), mirror(layout), getattr(ng.circle, name)
        expected = getattr(expected_from, name)(x.host)
        assert_identical(ng.to_host(convert(x.device)), expected)
        assert convert(x.device, out=out.device) is out.device
        assert_identical(out.written(), expected)
        x.assert_untouched()
        assert convert(x.device, out=x.device) is x.device
        assert_identical(x.written(), expected)

    def test_known_permutation(self, name):
        assert on_device(name, np.arange(8, dtype="int32")).tolist() == [0, 7, 4, 3, 2, 5, 6, 1]

    @every_size
    def test_every_size(self, name, log_n):
        self.check_all_forms(name, Layout((3 if log_n < 20 else 1, 2**log_n), "uint32"))

    @pytest.mark.gpu
    @pytest.mark.parametrize("log_n", range(23, 27))
    def test_the_longest_columns(self, name, log_n):
        rows = np.arange(2**log_n, dtype=np.uint32)
        moved = on_device(name, rows)
        for j in some_indices(2**log_n):
            point = definitions.trace_point(log_n, int(moved[j]))
            assert point == definitions.domain_point(log_n, j)
        assert np.array_equal(on_device(name, moved), rows)

    @pytest.mark.parametrize("shape", [(20_001, 2), (4099, 8), (33, 64), (0, 8)], ids=str)
    def test_batches(self, name, shape):
        self.check_all_forms(name, Layout(shape, "int32"))

    @pytest.mark.parametrize(
        "options", [{"offset": 4}, {"padding": 1}, {"steps": (1, -2)}, {"order": (1, 0)}], ids=str
    )
    def test_long_columns_off_the_dense_path(self, name, options):
        self.check_all_forms(name, Layout((2, 2**LONG), "uint32", **options))

    @given(small_sizes.flatmap(batches), word_dtypes, word_dtypes, st.data())
    def test_any_layouts(self, name, shape, dtype, out_dtype, data):
        x = mirror(data.draw(layouts(shape, dtype, broadcast=True)), bits())
        out = mirror(data.draw(layouts(shape, out_dtype)))
        getattr(ng.circle, name)(x.device, out=out.device)
        assert_identical(out.written(), getattr(expected_from, name)(x.host).view(out_dtype))
        x.assert_untouched()

    @given(small_sizes.flatmap(batches), st.data())
    def test_any_overlap(self, name, shape, data):
        views = [data.draw(layouts(shape, "uint32")) for _ in range(2)]
        out, x = mirrors(views, [bits(1), bits(2)])
        getattr(ng.circle, name)(x.device, out=out.device)
        assert_identical(out.written(), getattr(expected_from, name)(x.host))
