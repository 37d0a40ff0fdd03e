"""The shifts and the frequencies, against numpy.fft."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import numbagpu as ng
from tests.helpers import Layout, assert_identical, assert_same_error, bits, mirror
from tests.strategies import inputs, layouts, shapes


@pytest.mark.parametrize("name", ["fftshift", "ifftshift"])
class TestShifts:
    @given(inputs(["float32", "complex64", "uint8"], shapes(1, 5)), st.data())
    def test_any_layouts_and_axes(self, name, layout, data):
        x, axis = mirror(layout, bits()), st.integers(-len(layout.shape), len(layout.shape) - 1)
        axes = data.draw(st.none() | axis | st.lists(axis, min_size=1, max_size=4))
        expected = getattr(np.fft, name)(x.host, axes)
        assert_identical(ng.to_host(getattr(ng.fft, name)(x.device, axes)), expected)
        out = mirror(data.draw(layouts(layout.shape, layout.dtype)))
        assert getattr(ng.fft, name)(x.device, axes, out=out.device) is out.device
        assert_identical(out.written(), expected)
        x.assert_untouched()

    @pytest.mark.parametrize("shape", [(1,), (8,), (9,), (5, 6), (33, 4, 7)], ids=str)
    def test_in_place(self, name, shape):
        x = mirror(Layout(shape, "float32"))
        getattr(ng.fft, name)(x.device, out=x.device)
        assert_identical(x.written(), getattr(np.fft, name)(x.host))

    @pytest.mark.parametrize("axes", [2, -3, (0, 2), 1.0], ids=str)
    def test_bad_axes(self, name, axes):
        x = mirror(Layout((4, 6), "float32"))
        assert_same_error(
            lambda: getattr(np.fft, name)(x.host, axes),
            lambda: getattr(ng.fft, name)(x.device, axes),
        )

    def test_out_of_another_shape(self, name):
        out = mirror(Layout((6, 4), "float32"))
        with pytest.raises(ValueError):
            getattr(ng.fft, name)(ng.zeros((4, 6), "float32"), out=out.device)
        out.assert_untouched()


@pytest.mark.parametrize("name", ["fftfreq", "rfftfreq"])
class TestFrequencies:
    @pytest.mark.parametrize("n", [1, 2, 3, 8, 9, np.int64(255), 1000, 4099])
    def test_values(self, name, n):
        ours, numpys = getattr(ng.fft, name), getattr(np.fft, name)
        assert isinstance(ours(n), ng.Array)
        assert_identical(ng.to_host(ours(n)), numpys(n))
        for d in (0.1, 3, -1 / 44100):
            assert_identical(ng.to_host(ours(n, d)), numpys(n, d))
            assert_identical(ng.to_host(ours(n, d, dtype="float32")), numpys(n, d).astype("f4"))

    @pytest.mark.parametrize("arguments", [(2.5,), (8.0,), (0,), (8, 0)], ids=str)
    def test_errors(self, name, arguments):
        assert_same_error(
            lambda: getattr(np.fft, name)(*arguments), lambda: getattr(ng.fft, name)(*arguments)
        )
