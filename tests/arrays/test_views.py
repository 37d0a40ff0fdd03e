"""Array's attributes, views and small methods, against NumPy's."""

import math
import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices
from numpy.exceptions import ComplexWarning

import numbagpu as ng
from tests.helpers import (
    COMPLEXES,
    DTYPES,
    ONE_OF_EACH_SIZE,
    Layout,
    address,
    assert_equal,
    assert_identical,
    assert_same_error,
    assert_same_form,
    assert_same_strides,
    bits,
    error_of,
    mirror,
    noise,
    random_array,
)
from tests.strategies import (
    broadcastable_to,
    inputs,
    layouts,
    outputs,
    reshapings,
    shapes,
    spellings,
    wild_indices,
)


def index(x, key):
    """x[key], but a 0-d view where NumPy would give a scalar."""
    result = x[key]
    if isinstance(result, np.generic):
        return x[(*key, ...) if isinstance(key, tuple) else (key, ...)]
    return result


def indices(shape):
    return basic_indices(shape, allow_newaxis=True, allow_ellipsis=True)


def assert_same_view(x):
    host, device = x.host, x.device
    assert isinstance(device, ng.Array)
    assert_same_form(device, host)
    assert_same_strides(device, host)
    for name in ("ndim", "size", "itemsize", "nbytes"):
        assert getattr(device, name) == getattr(host, name), name
    for flag in ("C_CONTIGUOUS", "F_CONTIGUOUS"):
        assert device.flags[flag] == host.flags[flag], flag
    if host.size:
        assert address(device) - address(x.device_buffer) == x.offset


def check_view(x, make_view):
    """`make_view` gives NumPy's view or raises NumPy's error."""
    error = error_of(lambda: make_view(x.host))
    if error:
        with pytest.raises(error):
            make_view(x.device)
    else:
        assert_same_view(x.apply(make_view))


def check_view_or_copy(x, operation):
    """`operation` shares memory exactly where NumPy's does."""
    error = error_of(lambda: operation(x.host))
    if error:
        with pytest.raises(error):
            operation(x.device)
        return
    result = x.apply(operation)
    if not result.host.size or np.may_share_memory(result.host, x.host_buffer):
        assert_same_view(result)
    else:
        assert_separate(result.device, x)
        assert_same_strides(result.device, result.host)
    assert_identical(ng.to_host(result.device), result.host)
    x.assert_untouched()


def assert_separate(result, x):
    assert isinstance(result, ng.Array)
    if result.size:
        assert not 0 <= address(result) - address(x.device_buffer) < x.host_buffer.size


@pytest.fixture
def cube():
    return mirror(Layout((4, 5, 6), "float32"))


class TestAttributes:
    @given(inputs(DTYPES))
    def test_any_layout(self, layout):
        assert_same_view(mirror(layout))

    @given(inputs(DTYPES))
    def test_array_interface_describes_the_same_view(self, layout):
        x = mirror(layout)
        interface = x.device.__cuda_array_interface__
        assert interface["version"] == 3
        assert interface["shape"] == x.host.shape
        assert np.dtype(interface["typestr"]) == x.host.dtype
        assert interface["stream"] != 0
        if not x.host.size:
            assert interface["data"][0] == 0
        elif interface["strides"] is None:
            assert x.host.flags.c_contiguous
        else:
            axes = zip(x.host.shape, interface["strides"], x.device.strides, strict=True)
            for extent, exported, stride in axes:  # PyTorch refuses any negative stride.
                assert exported == stride if extent > 1 else exported >= 0

    def test_len_and_iteration(self, cube):
        assert len(cube.device) == 4
        for device_row, host_row in zip(cube.device, cube.host, strict=True):
            assert_identical(ng.to_host(device_row), host_row)
        with pytest.raises(TypeError):
            len(cube.device[0, 0, 0])

    @pytest.mark.parametrize("convert", [np.asarray, np.array, np.median, np.linalg.norm])
    def test_numpy_never_downloads_in_secret(self, cube, convert):
        with pytest.raises(TypeError, match="to_host"):
            convert(cube.device)

    def test_views_keep_the_stream(self, new_stream):
        x = ng.zeros((4, 6), "complex64", stream=new_stream())
        views = [x[1], x[1, 2], x.T, x.reshape(-1), x.view("uint8"), x.real, x.imag, x.squeeze()]
        assert {int(view.stream.handle) for view in views} == {int(x.stream.handle)}

    def test_views_of_a_read_only_array_are_read_only(self, cube):
        x = ng.asarray(cube.described(readonly=True))
        for view in (x, x[1], x.T, x.reshape(-1), x.view("int32"), x.real):
            assert view.__cuda_array_interface__["data"][1] is True
            with pytest.raises(ValueError, match="read-only"):
                view[...] = 0
        cube.assert_untouched()


class TestIndexing:
    @given(inputs(DTYPES), st.data())
    def test_basic_indices(self, layout, data):
        x = mirror(layout)
        for _ in range(3):
            key = data.draw(indices(x.host.shape))
            x = x.apply(lambda a, key=key: index(a, key))
            assert_same_view(x)

    @given(inputs(["int16"]), st.lists(wild_indices(), min_size=8, max_size=8))
    def test_arbitrary_indices_and_their_errors(self, layout, keys):
        x = mirror(layout)
        for key in keys:
            check_view(x, lambda a, key=key: index(a, key))

    @pytest.mark.parametrize(
        "key",
        [
            (1, 2, 3),
            (np.int8(-1), np.uint64(2)),
            slice(np.int32(1), np.int64(3)),
            slice(-(10**30), 10**30),
            slice(None, None, 1000),
            slice(None, None, -1000),
            slice(3, 1),
            (),
            (None, ..., None),
            (0, 0, 0, ...),
            4,
            -5,
            (0, 0, 0, 0),
            (..., 0, ...),
            slice(None, None, 0),
            slice(0.5, 2),
            1.0,
            "field",
        ],
        ids=repr,
    )
    def test_edge_cases(self, cube, key):
        check_view(cube, lambda a: index(a, key))

    @pytest.mark.parametrize("key", [[0, 1], np.array([0, 1]), True, (0, [1, 2])], ids=repr)
    def test_advanced_indices_give_copies(self, cube, key):
        assert cube.device[key].base is not cube.device.base
        assert_identical(ng.to_host(cube.device[key]), cube.host[key])


class TestTranspose:
    @given(inputs(DTYPES), st.data())
    def test_permutations(self, layout, data):
        x, rank = mirror(layout), len(layout.shape)
        axes = data.draw(spellings(data.draw(st.permutations(range(rank))), rank))
        assert_same_view(x.apply(lambda a: a.T))
        assert_same_view(x.apply(lambda a: a.transpose()))
        assert_same_view(x.apply(lambda a: a.transpose(None)))
        assert_same_view(x.apply(lambda a: a.transpose(axes)))
        assert_same_view(x.apply(lambda a: a.transpose(list(axes))))
        assert_same_view(x.apply(lambda a: a.transpose(*axes)))

    @pytest.mark.parametrize(
        "axes", [(), (0, 1), (0, 1, 1), (0, 1, -3), (0, 1, 3), (0, 1, -4), (0, 1, 2.0)], ids=repr
    )
    def test_bad_axes(self, cube, axes):
        assert_same_error(lambda: cube.host.transpose(axes), lambda: cube.device.transpose(axes))

    @given(inputs(["float32"], shapes(lengths=(1, 2, 3))), st.data())
    def test_squeeze(self, layout, data):
        x, axis = mirror(layout), st.integers(-len(layout.shape) - 1, len(layout.shape))
        axes = data.draw(
            st.lists(axis, max_size=3).map(tuple) | (axis if layout.shape else st.none())
        )
        assert_same_view(x.apply(lambda a: a.squeeze()))
        check_view(x, lambda a: a.squeeze(axes))


class TestReshape:
    @given(inputs(["float32"]), st.sampled_from("CF"), st.data())
    def test_shares_memory_where_numpy_does(self, layout, order, data):
        x, shape = mirror(layout, bits()), data.draw(reshapings(layout.shape))
        check_view_or_copy(x, lambda a: a.reshape(shape, order=order))
        check_view_or_copy(x, lambda a: a.reshape(*shape))

    @pytest.mark.skipif(np.__version__.startswith("2.0."), reason="NumPy 2.0 has no such argument")
    @given(inputs(["float32"]), st.sampled_from("CFA"), st.booleans(), st.data())
    def test_copy_argument(self, layout, order, copy, data):
        x, shape = mirror(layout, bits()), data.draw(reshapings(layout.shape))
        check_view_or_copy(x, lambda a: a.reshape(shape, order=order, copy=copy))

    @given(inputs(["float32"]))
    def test_ravel(self, layout):
        x = mirror(layout, bits())
        assert_identical(ng.to_host(x.device.ravel()), x.host.ravel())
        if x.host.flags.c_contiguous:
            assert_same_view(x.apply(lambda a: a.ravel()))

    @pytest.mark.parametrize(
        "shape", [(7,), (), (-1, -1), (7, -1), (0, -1), (120, 0), (2.0, 60), "ab"], ids=repr
    )
    def test_bad_shapes(self, cube, shape):
        assert_same_error(lambda: cube.host.reshape(shape), lambda: cube.device.reshape(shape))

    @pytest.mark.parametrize("order", ["K", "X"])
    def test_bad_order(self, cube, order):
        with pytest.raises(ValueError, match="order"):
            cube.device.reshape(-1, order=order)

    def test_to_and_from_rank_zero(self, cube):
        one = cube.apply(lambda a: a[1:2, 2:3, 3:4])
        assert_same_view(one.apply(lambda a: a.reshape(())))
        assert_same_view(one.apply(lambda a: a.reshape(()).reshape(1, -1)))


class TestReinterpretation:
    @given(inputs(ONE_OF_EACH_SIZE, shapes(max_rank=3, lengths=(4, 1, 2, 3, 16))))
    def test_view_as_every_dtype(self, layout):
        x = mirror(layout)
        for dtype in DTYPES:
            check_view(x, lambda a, dtype=dtype: a.view(dtype))

    @pytest.mark.parametrize("dtype", ["U1", "S4", object, ">f4", "datetime64[s]"])
    def test_view_as_an_unsupported_dtype(self, cube, dtype):
        with pytest.raises(TypeError):
            cube.device.view(dtype)

    @given(inputs(COMPLEXES))
    def test_real_and_imag_of_complex(self, layout):
        x = mirror(layout)
        assert_same_view(x.apply(lambda a: a.real))
        assert_same_view(x.apply(lambda a: a.imag))

    @given(inputs(["float32", "uint8"]))
    def test_real_and_imag_of_real(self, layout):
        x = mirror(layout)
        assert_same_view(x.apply(lambda a: a.real))
        assert_identical(ng.to_host(x.device.imag), x.host.imag)


class TestAssignment:
    @given(outputs(["float32", "uint8"]), st.data())
    def test_scalar(self, layout, data):
        x, key = mirror(layout), data.draw(indices(layout.shape))
        expected = x.host.copy()
        expected[key] = 7
        x.device[key] = 7
        assert_identical(x.written(), expected)

    @given(outputs(["float32"]), st.data())
    def test_device_array(self, layout, data):
        x, key = mirror(layout), data.draw(indices(layout.shape))
        shape = data.draw(broadcastable_to(index(x.host, key).shape))
        value = mirror(data.draw(layouts(shape, "float32", broadcast=True)), noise(1))
        expected = x.host.copy()
        expected[key] = value.host
        x.device[key] = value.device
        assert_identical(x.written(), expected)
        value.assert_untouched()

    def test_from_an_overlapping_view(self, cube):
        expected = cube.host.copy()
        expected[1:] = cube.host[:-1, ::-1]
        cube.device[1:] = cube.device[:-1, ::-1]
        assert_identical(cube.written(), expected)

    def test_leading_unit_axes_of_the_value_are_dropped(self, cube):
        expected = cube.host.copy()
        expected[0, 0] = cube.host[2:3, 3:4]
        cube.device[0, 0] = cube.device[2:3, 3:4]
        assert_identical(cube.written(), expected)

    def test_errors_leave_the_array_alone(self, cube):
        with pytest.raises(ValueError):
            cube.device[0] = np.ones((6, 5), "float32")
        with pytest.raises(ValueError):
            cube.device[0] = ng.zeros((6, 5), "float32")
        with pytest.raises(IndexError):
            cube.device[4] = 0
        cube.assert_untouched()


class TestMethods:
    @given(inputs(["float32"]))
    def test_copy(self, layout):
        x = mirror(layout, bits())
        result = x.device.copy()
        assert_separate(result, x)
        assert result.flags["C_CONTIGUOUS"]
        assert_identical(ng.to_host(result), x.host)

    @given(inputs(["float32"]), st.sampled_from(["float32", np.float64]))
    def test_astype(self, layout, dtype):
        x = mirror(layout)
        result = x.device.astype(dtype)
        assert_separate(result, x)
        assert_identical(ng.to_host(result), x.host.astype(dtype))
        x.assert_untouched()

    def test_astype_warns_when_it_drops_the_imaginary_part(self):
        host = random_array((9,), "complex64")
        with pytest.warns(ComplexWarning):
            result = ng.to_device(host).astype("float32")
        assert_identical(ng.to_host(result), host.real)

    @pytest.mark.parametrize("casting", ["no", "equiv", "safe", "same_kind", "unsafe"])
    @pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "uint32", "float32", "float64"])
    def test_astype_refuses_the_casts_that_numpy_does(self, dtype, casting):
        host = np.arange(6, dtype="int32")
        x = ng.to_device(host)
        if np.can_cast(host.dtype, dtype, casting):
            assert_identical(ng.to_host(x.astype(dtype, "K", casting)), host.astype(dtype))
        else:
            with pytest.raises(TypeError, match=casting):
                x.astype(dtype, casting=casting)

    def test_a_comparison_is_never_answered_by_identity(self):
        x = ng.to_device(np.zeros(3))
        for other in 0, 0.0, np.float32(0), np.False_, x, x[:]:
            assert (x == other).tolist() == (other == x).tolist() == [True] * 3
        for other in [0, 0, 0], np.zeros(3):
            for compare in operator.eq, operator.ne:
                for pair in (x, other), (other, x):
                    with pytest.raises(TypeError, match="to_device"):
                        compare(*pair)
        assert x not in (None, "x")
        assert x in [x]
        assert {x: 1, x[:]: 2}[x] == 1

    def test_astype_to_an_unsupported_dtype(self, cube):
        with pytest.raises(TypeError):
            cube.device.astype("U4")

    @given(inputs([*COMPLEXES, "float32"]))
    def test_conj(self, layout):
        x = mirror(layout, bits())
        assert_equal(ng.to_host(x.device.conj()), x.host.conj())
        x.assert_untouched()

    def test_conj_of_zeros_and_infinities(self):
        parts = [0.0, -0.0, math.inf, -math.inf, math.nan, 1.0]
        host = np.array([complex(a, b) for a in parts for b in parts], "complex64")
        assert_equal(ng.to_host(ng.to_device(host).conj()), host.conj())

    @pytest.mark.parametrize("dtype", DTYPES)
    def test_item(self, dtype):
        x = mirror(Layout((3, 4), dtype, steps=(-1, 2), offset=1))
        for key in [(2, 1), (slice(1, 2), slice(3, 4))]:
            actual, expected = x.device[key].item(), x.host[key].item()
            assert (type(actual), actual) == (type(expected), expected)

    @pytest.mark.parametrize("shape", [(0,), (2,), (1, 3)])
    def test_item_needs_one_element(self, shape):
        with pytest.raises(ValueError):
            ng.zeros(shape, "float32").item()
