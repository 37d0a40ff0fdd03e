"""bit_reverse, against indices reversed as Python strings."""

import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.exceptions import AxisError

import numbagpu as ng
from tests.helpers import (
    DTYPES,
    ONE_OF_EACH_SIZE,
    Layout,
    assert_identical,
    assert_same_strides,
    bits,
    mirror,
    mirrors,
    on_gpu,
)
from tests.strategies import layouts, seeds, shapes


@functools.cache
def reversed_indices(log_n):
    if log_n <= 14:
        return np.array([int(f"{i:0{log_n}b}"[::-1], 2) for i in range(2**log_n)])
    # The reversed low bits of an index become its high bits.
    high = log_n - 14
    return (reversed_indices(high)[:, None] | reversed_indices(14) << high).ravel()


def expected_for(host, axis=-1):
    return np.take(host, reversed_indices(host.shape[axis].bit_length() - 1), axis)


def check_all_forms(layout, axis=-1):
    """Allocating, into out, and in place."""
    x, out = mirror(layout, bits(1)), mirror(layout)
    expected = expected_for(x.host, axis)
    assert_identical(ng.to_host(ng.bit_reverse(x.device, axis)), expected)
    assert ng.bit_reverse(x.device, axis, out=out.device) is out.device
    assert_identical(out.written(), expected)
    x.assert_untouched()
    assert ng.bit_reverse(x.device, axis, out=x.device) is x.device
    assert_identical(x.written(), expected)


@st.composite
def shapes_and_axes(draw):
    batch = list(draw(shapes(max_rank=3, lengths=(2, 1, 3, 5))))
    axis = draw(st.integers(0, len(batch)))
    batch.insert(axis, 2 ** draw(st.integers(0, 12 if len(batch) < 2 else 7)))
    return tuple(batch), axis - len(batch) * draw(st.booleans())


def test_known_permutation():
    result = ng.bit_reverse(ng.to_device(np.arange(8, dtype="int32")))
    assert ng.to_host(result).tolist() == [0, 4, 2, 6, 1, 5, 3, 7]


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
class TestEachItemSize:
    def test_every_length(self, dtype):
        for log_n in range(15):
            check_all_forms(Layout((2**log_n,), dtype))

    @pytest.mark.gpu
    def test_long_lengths(self, dtype):
        for log_n in (15, 16, 17, 19, 22):
            check_all_forms(Layout((2**log_n,), dtype))

    @pytest.mark.parametrize("shape", [(257, 4), (33, 64), (3, 1024), (2, 3, 4096), (3, 8192)])
    def test_batches(self, dtype, shape):
        check_all_forms(Layout(shape, dtype))

    @pytest.mark.parametrize(
        "options",
        [{"offset": 1}, {"offset": 4}, {"padding": 1}, {"steps": (-1, 1)}, {"steps": (1, -2)}],
        ids=str,
    )
    def test_long_rows_off_the_dense_path(self, dtype, options):
        check_all_forms(Layout((2, 4096), dtype, **options))

    @given(shapes_and_axes(), seeds, st.data())
    def test_any_layouts(self, dtype, shape_and_axis, seed, data):
        shape, axis = shape_and_axis
        x = mirror(data.draw(layouts(shape, dtype, broadcast=True)), bits(seed))
        out = mirror(data.draw(layouts(shape, dtype)))
        ng.bit_reverse(x.device, axis, out=out.device)
        assert_identical(out.written(), expected_for(x.host, axis))
        x.assert_untouched()

    @given(shapes_and_axes(), st.data())
    def test_any_layout_in_place(self, dtype, shape_and_axis, data):
        shape, axis = shape_and_axis
        x = mirror(data.draw(layouts(shape, dtype)), bits())
        ng.bit_reverse(x.device, axis, out=x.described())
        assert_identical(x.written(), expected_for(x.host, axis))


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype(dtype):
    check_all_forms(Layout((3, 32), dtype))


@pytest.mark.parametrize("axis", range(-4, 4))
def test_every_axis(axis):
    check_all_forms(Layout((4, 16, 2, 8), "uint32"), axis)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((4096, 3), 0),
        ((64, 65), 0),
        ((2, 1024, 5), 1),
        on_gpu((2**18, 3), 0),
        on_gpu((70_000, 16), 1),
        on_gpu((16, 70_000), 0),
        on_gpu((300, 2**13), 1),
    ],
)
def test_long_axes_and_many_batches(shape, axis):
    check_all_forms(Layout(shape, "uint32"), axis)


@given(shapes_and_axes(), st.data())
def test_overlapping_out(shape_and_axis, data):
    shape, axis = shape_and_axis
    views = [data.draw(layouts(shape, "uint32")) for _ in range(2)]
    out, x = mirrors(views, [bits(1), bits(2)])
    ng.bit_reverse(x.device, axis, out=out.device)
    assert_identical(out.written(), expected_for(x.host, axis))


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0)])
def test_result_keeps_the_axis_order(order):
    x = mirror(Layout((4, 3, 8), "uint32", order=order, steps=(1, 2, -1)))
    result = ng.bit_reverse(x.device)
    assert_same_strides(result, np.empty_like(x.host))
    assert_identical(ng.to_host(result), expected_for(x.host))


class TestErrors:
    @pytest.mark.parametrize("n", [0, 3, 6, 1000, 4097])
    def test_length_is_not_a_power_of_two(self, n):
        out = mirror(Layout((2, n), "uint32"))
        with pytest.raises(ValueError, match=rf"\b{n}\b.*power of two"):
            ng.bit_reverse(ng.zeros((2, n), "uint32"), out=out.device)
        out.assert_untouched()

    @pytest.mark.parametrize(("shape", "axis"), [((4, 4), 2), ((4, 4), -3), ((), -1), ((), 0)])
    def test_axis_out_of_range(self, shape, axis):
        with pytest.raises(AxisError):
            ng.bit_reverse(ng.zeros(shape, "uint32"), axis)

    def test_axis_is_not_an_integer(self):
        x = ng.zeros((4, 4), "uint32")
        ng.bit_reverse(x, 1)
        with pytest.raises(TypeError):
            ng.bit_reverse(x, 1.0)

    @pytest.mark.parametrize(
        ("layout", "error"),
        [
            (Layout((8, 2), "uint32"), ValueError),
            (Layout((3, 2, 8), "uint32"), ValueError),
            (Layout((2, 8), "uint32", steps=(0, 1)), ValueError),
            (Layout((2, 8), "int32"), TypeError),
            (Layout((2, 8), "uint64"), TypeError),
        ],
    )
    def test_unsuitable_out(self, layout, error):
        out = mirror(layout)
        with pytest.raises(error):
            ng.bit_reverse(ng.zeros((2, 8), "uint32"), out=out.device)
        out.assert_untouched()

    def test_read_only_out(self):
        x = mirror(Layout((8,), "uint32"))
        with pytest.raises(ValueError, match="read-only"):
            ng.bit_reverse(x.device, out=x.described(readonly=True))
        x.assert_untouched()

    def test_host_array(self):
        with pytest.raises(TypeError, match="to_device"):
            ng.bit_reverse(np.arange(8))
