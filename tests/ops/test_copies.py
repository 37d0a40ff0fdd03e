"""fill, scale and copy, against ndarray.fill, numpy.multiply and assignment."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import numbagpu as ng
from tests.helpers import (
    COMPLEXES,
    DTYPES,
    FLOATS,
    ONE_OF_EACH_SIZE,
    Described,
    Layout,
    assert_equal,
    assert_identical,
    assert_same_error,
    assert_same_form,
    assert_same_strides,
    assert_within,
    bits,
    error_of,
    mirror,
    mirrors,
    noise,
    on_gpu,
    only_these_in_ci,
    random_array,
    recorded_warnings,
)
from tests.strategies import broadcastable_to, inputs, layouts, outputs, seeds

ALPHAS = {"b": True, "i": -3, "u": 3, "f": -1.7, "c": 0.3 - 1.7j}


def alpha_for(dtype):
    """A Python scalar that leaves the dtype as it is."""
    return ALPHAS[np.dtype(dtype).kind]


def boundary_sizes(dtype):
    """Lengths on both sides of a 16-byte vector, a block of elements and a block of vectors."""
    vector = 16 // np.dtype(dtype).itemsize
    edges = (vector, 2 * vector, 256, 256 * vector, 1024 * vector)
    return sorted({n + delta for n in edges for delta in (-1, 0, 1)})


def special_values(dtype):
    """The values at which arithmetic and conversions change their behaviour."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        # These round differently to a float if they pass through a wider float first.
        ties = [2**11 + 1, 65519, 65520, 2**24 + 1, 2**53 + 1, 2**60 + 2**36 + 1, 2**63 + 2**39 + 1]
        values = [0, 1, -1, 127, 128, 255, 256, 2**32, low, low + 1, high - 1, high, *ties]
        return np.array([v for v in values if low <= v <= high], dtype)
    info = np.finfo(dtype)
    values = [0, 0.5, 0.999, 1, 1.5, 2.5, 255.9, 65504, 65519.9, 65520, 2**31, 2**63, math.inf]
    values += [1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-11 + 2**-40, 2**-25, 2**-25 + 2**-60, 1e-40]
    values += [float(info.max), float(info.tiny), float(info.smallest_subnormal), math.nan]
    values += [-v for v in values]
    if dtype.kind == "c":
        values = [complex(v, 0) for v in values] + [complex(0, v) for v in values]
    with np.errstate(all="ignore"):
        return np.array(values).astype(dtype)


def castable_values(source, target):
    """Special and random values, less the floats whose conversion to an integer is undefined."""
    values = np.concatenate([special_values(source), random_array((200,), source)])
    if values.dtype.kind in "fc" and np.dtype(target).kind in "iu":
        low, high = np.iinfo(target).min, np.iinfo(target).max
        values = values[[low <= v <= high for v in values.real.tolist()]]
    return values


def assert_product(actual, x, alpha):
    """`actual` is what numpy.multiply(x, alpha, out=) leaves in an array of its shape and dtype."""
    expected = np.empty_like(actual)
    with np.errstate(all="ignore"):
        np.multiply(x, alpha, out=expected)
    product = np.result_type(x, alpha)
    if product.kind == "c":
        # Whether a complex product uses fused multiply-adds depends on the processor.
        eps = max(np.finfo(product).eps, np.finfo(actual.dtype).eps)
        assert_within(actual, expected, 4 * eps * np.abs(expected))
    else:
        assert_equal(actual, expected)


def check_fill(layout, value):
    x, expected = mirror(layout), np.empty(layout.shape, layout.dtype)
    with np.errstate(over="ignore"):
        expected.fill(value)
        assert ng.fill(x.device, value) is x.device
    assert_identical(x.written(), expected)


def check_scale(x, alpha, out):
    with np.errstate(over="ignore"):
        assert ng.scale(x.device, alpha, out=out.device) is out.device
    assert_product(out.written(), x.host, alpha)
    if x.host_buffer is not out.host_buffer:
        x.assert_untouched()


def check_copy(x, out):
    expected = np.empty(out.host.shape, out.host.dtype)
    with recorded_warnings() as numpy_warnings:
        expected[...] = x.host
    with recorded_warnings() as our_warnings:
        assert ng.copy(x.device, out=out.device) is out.device
    assert our_warnings == numpy_warnings
    compare = assert_identical if x.host.dtype == expected.dtype else assert_equal
    compare(out.written(), expected)
    if x.host_buffer is not out.host_buffer:
        x.assert_untouched()


class TestFill:
    @pytest.mark.parametrize("dtype", DTYPES)
    @given(data=st.data())
    def test_any_layout(self, dtype, data):
        check_fill(data.draw(outputs([dtype])), random_array((), dtype, data.draw(seeds))[()])

    @pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
    def test_boundary_sizes_and_offsets(self, dtype):
        itemsize, value = np.dtype(dtype).itemsize, random_array((), dtype)[()]
        for n, offset in itertools.product(boundary_sizes(dtype), {0, 1, itemsize, 3 * itemsize}):
            check_fill(Layout((n,), dtype, offset=offset), value)

    @pytest.mark.parametrize("dtype", DTYPES)
    def test_special_values(self, dtype):
        for value in special_values(dtype):
            check_fill(Layout((37,), dtype), value)

    @pytest.mark.parametrize("dtype", FLOATS + COMPLEXES)
    @pytest.mark.parametrize("step", [1, -2])
    def test_zero_clears_nan(self, dtype, step):
        x = mirror(Layout((70,), dtype, steps=(step,)), math.nan)
        ng.fill(x.device, 0)
        assert_identical(x.written(), np.zeros(70, dtype))

    @pytest.mark.parametrize("dtype", DTYPES)
    def test_values_convert_as_in_numpy(self, dtype):
        values = [0, 0.0, -0.0, False, True, 1, -1, 2.7, -2.7, 300, 2**63, 2**64, 1e30, 1 + 2j]
        values += [math.nan, math.inf, np.float32(0.1), np.int8(5), np.array(3)]
        layout = Layout((5,), dtype)
        for value in values:
            with np.errstate(over="ignore"):
                error = error_of(lambda value=value: np.empty(5, dtype).fill(value))
            if error:
                x = mirror(layout)
                with pytest.raises(error):
                    ng.fill(x.device, value)
                x.assert_untouched()
            else:
                check_fill(layout, value)

    @pytest.mark.parametrize("value", ["text", [1, 2]], ids=repr)
    def test_value_that_is_no_number(self, value):
        x = mirror(Layout((2,), "float32"))
        assert_same_error(lambda: x.host.copy().fill(value), lambda: ng.fill(x.device, value))
        x.assert_untouched()


class TestScale:
    @pytest.mark.parametrize(
        "dtype", only_these_in_ci(DTYPES, ["int8", "float16", "float32", "complex64", "float64"])
    )
    @given(data=st.data())
    def test_any_layouts(self, dtype, data):
        out = mirror(data.draw(outputs([dtype])))
        x = mirror(data.draw(inputs([dtype], broadcastable_to(out.host.shape))), noise(1))
        check_scale(x, alpha_for(dtype), out)

    @given(inputs(["float32", "complex64"]))
    def test_allocates_its_result(self, layout):
        x = mirror(layout)
        result = ng.scale(x.device, 2.5)
        assert isinstance(result, ng.Array)
        assert_same_form(result, x.host)
        if 0 not in layout.steps:
            assert_same_strides(result, np.empty_like(x.host))
        assert_product(ng.to_host(result), x.host, 2.5)
        x.assert_untouched()

    @given(outputs(["float32", "complex64", "int8"]))
    def test_in_place(self, layout):
        x = mirror(layout)
        check_scale(x, alpha_for(layout.dtype), x)

    @given(outputs(["float32"]), st.data())
    def test_overlapping_out(self, layout, data):
        source = data.draw(inputs(["float32"], broadcastable_to(layout.shape)))
        out, x = mirrors([layout, source], [noise(1), noise(2)])
        check_scale(x, 3, out)

    @pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64", "complex128"])
    def test_boundary_sizes_and_offsets(self, dtype):
        itemsize = np.dtype(dtype).itemsize
        for n, (x_at, out_at) in itertools.product(
            boundary_sizes(dtype), [(0, 0), (1, 1), (0, 1), (3, 0)]
        ):
            x = mirror(Layout((n,), dtype, offset=x_at * itemsize), noise(1))
            check_scale(x, alpha_for(dtype), mirror(Layout((n,), dtype, offset=out_at * itemsize)))

    @pytest.mark.parametrize("dtype", [d for d in DTYPES if d not in COMPLEXES])
    def test_special_values(self, dtype):
        """Integers wrap, floats overflow and keep their subnormals, and bool is a logical and."""
        values = np.concatenate([special_values(dtype), random_array((99,), dtype)])
        x, out = mirror(Layout(values.shape, dtype), values), mirror(Layout(values.shape, dtype))
        for alpha in special_values(dtype):
            check_scale(x, alpha, out)

    @pytest.mark.parametrize("dtype", COMPLEXES)
    @pytest.mark.parametrize("alpha", [2, 1, 0, -1j, 2 + 4j], ids=repr)
    def test_complex_infinities(self, dtype, alpha):
        parts = [1.0, -3.0, math.inf, -math.inf, math.nan]
        host = np.array([complex(a, b) for a in parts for b in parts], dtype)
        actual = ng.to_host(ng.scale(ng.to_device(host), alpha))
        with np.errstate(invalid="ignore"):
            expected = host * alpha
        np.testing.assert_array_equal(actual.real, expected.real)
        np.testing.assert_array_equal(actual.imag, expected.imag)

    def test_every_float16_rounds_as_in_numpy(self):
        values = np.arange(2**16, dtype="uint16").view("float16")
        x = mirror(Layout(values.shape, "float16"), values)
        for alpha in (0.1, 3.3, 1e-4):
            check_scale(x, alpha, mirror(Layout(values.shape, "float16")))

    def test_equal_alphas_of_different_types_are_told_apart(self):
        host = random_array((20,), "int8")
        x = ng.to_device(host)
        for alpha in (1, 1.0, True, np.int16(1), 0.0, -0.0):
            assert_identical(ng.to_host(ng.scale(x, alpha)), host * alpha)

    @pytest.mark.parametrize(
        ("dtype", "alpha"),
        [
            ("bool", 3),
            ("uint8", 1 / 255),
            ("uint8", np.float32(1 / 255)),
            ("uint8", np.int8(-3)),
            ("uint64", np.int64(-3)),
            ("uint64", 2**64 - 1),
            ("int64", 2**62 + 1),
            ("float16", np.float32(0.1)),
            ("float16", 1e6),
            ("float32", 0.1),
            ("float32", 2**70),
            ("float32", np.float64(0.1)),
            ("float32", np.array(0.1)),
            ("float32", 2j),
            ("complex64", np.float64(0.1)),
            on_gpu("int16", 1j),
            on_gpu("float16", 1j),
            on_gpu("int32", np.float32(0.1)),
            on_gpu("bool", np.float16(0.1)),
        ],
        ids=repr,
    )
    def test_promotion(self, dtype, alpha):
        host = random_array((77,), dtype)
        with np.errstate(over="ignore"):
            result = ng.to_host(ng.scale(ng.to_device(host), alpha))
        assert result.dtype == np.result_type(host, alpha)
        assert_product(result, host, alpha)

    @pytest.mark.parametrize(
        ("dtype", "alpha", "out_dtype"),
        [
            ("int8", 100, "int32"),  # wraps before it widens
            ("uint8", 0.1, "float32"),
            ("float32", 0.1, "float64"),  # rounds before it widens
            ("float64", 0.1, "float16"),
            ("float32", 0.1, "complex64"),
            on_gpu("int64", 3, "int8"),
            on_gpu("float16", 0.1, "float32"),
            on_gpu("complex128", 1j, "complex64"),
            on_gpu("bool", True, "float32"),
        ],
    )
    def test_casts_the_product_to_out(self, dtype, alpha, out_dtype):
        x = mirror(Layout((7, 11), dtype))
        check_scale(x, alpha, mirror(Layout((7, 11), out_dtype, padding=1)))

    @pytest.mark.parametrize(
        ("dtype", "alpha", "out_dtype"),
        [
            ("int32", 0.5, "int32"),
            ("float32", 1j, "float32"),
            ("complex64", 2, "float64"),
            ("int8", 2, "uint8"),
            ("bool", 2, "bool"),
            ("uint8", 256, "uint8"),
            ("uint8", -1, "int64"),
            ("int64", 2**63, "int64"),
            ("float32", "2", "float32"),
            ("float32", None, "float32"),
        ],
    )
    def test_errors_are_those_of_multiply(self, dtype, alpha, out_dtype):
        x, out = mirror(Layout((5,), dtype)), mirror(Layout((5,), out_dtype))
        assert_same_error(
            lambda: np.multiply(x.host, alpha, out=out.host.copy()),
            lambda: ng.scale(x.device, alpha, out=out.device),
        )
        out.assert_untouched()

    def test_alpha_must_be_a_host_scalar(self):
        x = ng.zeros(3, "float32")
        for alpha in (np.ones(3), [1, 2, 3], x, x[0]):
            with pytest.raises(TypeError):
                ng.scale(x, alpha)


CASTS_IN_CI = [
    ("bool", "float32"),
    ("int8", "uint64"),
    ("uint8", "float32"),
    ("int16", "bool"),
    ("uint32", "int16"),
    ("int32", "float16"),
    ("int64", "float32"),
    ("uint64", "float32"),
    ("uint64", "complex128"),
    ("float16", "int32"),
    ("float16", "bool"),
    ("float16", "float64"),
    ("float32", "bool"),
    ("float32", "uint8"),
    ("float32", "float16"),
    ("float64", "float16"),
    ("float64", "float32"),
    ("float64", "int64"),
    ("float64", "uint64"),
    ("complex64", "bool"),
    ("complex64", "float32"),
    ("complex64", "complex128"),
    ("complex128", "int16"),
    ("complex128", "complex64"),
]


class TestCopy:
    @pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
    @given(data=st.data())
    def test_any_layouts(self, dtype, data):
        out = mirror(data.draw(outputs([dtype])))
        x = mirror(data.draw(inputs([dtype], broadcastable_to(out.host.shape))), bits(1))
        check_copy(x, out)

    @given(inputs(DTYPES), seeds)
    def test_allocates_in_c_order(self, layout, seed):
        x = mirror(layout, bits(seed))
        result = ng.copy(x.device)
        assert isinstance(result, ng.Array)
        assert_same_strides(result, x.host.copy())
        assert_identical(ng.to_host(result), x.host)
        x.assert_untouched()

    @pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
    def test_boundary_sizes_and_offsets(self, dtype):
        size = np.dtype(dtype).itemsize
        offsets = [(0, 0), (size, size), (0, size), (3 * size, 0), (1, 2)]
        for n, (x_at, out_at) in itertools.product(boundary_sizes(dtype), offsets):
            x = mirror(Layout((n,), dtype, offset=x_at), bits(1))
            check_copy(x, mirror(Layout((n,), dtype, offset=out_at)))

    @pytest.mark.parametrize("dtype", FLOATS + COMPLEXES)
    @pytest.mark.parametrize("options", [{}, {"steps": (2, -1)}, {"order": (1, 0)}], ids=str)
    def test_keeps_nan_payloads(self, dtype, options):
        values = bits()((40, 40), dtype)
        parts = values.view(values.real.dtype)
        words = parts.view(f"u{parts.itemsize}")
        words |= np.array(math.inf, parts.dtype).view(words.dtype)
        x = mirror(Layout(values.shape, dtype, **options), values)
        assert_identical(ng.to_host(ng.copy(x.device)), values)

    @pytest.mark.parametrize(
        ("source", "target"),
        [
            pair if pair in CASTS_IN_CI or pair[0] == pair[1] else on_gpu(*pair)
            for pair in itertools.product(DTYPES, repeat=2)
        ],
    )
    def test_casts(self, source, target):
        values = castable_values(source, target)
        check_copy(
            mirror(Layout(values.shape, source), values), mirror(Layout(values.shape, target))
        )

    @pytest.mark.parametrize(
        ("source", "target"),
        [("uint8", "float32"), ("complex128", "complex64"), on_gpu("float64", "float16")],
    )
    @given(data=st.data())
    def test_casts_between_any_layouts(self, source, target, data):
        out = mirror(data.draw(outputs([target])))
        check_copy(mirror(data.draw(inputs([source], broadcastable_to(out.host.shape)))), out)

    def test_every_float16_widens_exactly(self):
        values = np.arange(2**16, dtype="uint16").view("float16")
        x = mirror(Layout(values.shape, "float16"), values)
        check_copy(x, mirror(Layout(values.shape, "float64")))

    @pytest.mark.parametrize("source", ["float32", "float64"])
    def test_rounding_around_every_float16_tie(self, source):
        halves = np.arange(0x7C00, dtype="uint16").view("float16").astype(source)
        ties = (halves[:-1] + halves[1:]) / 2
        values = np.concatenate([np.nextafter(ties, 0), -ties, np.nextafter(ties, math.inf)])
        x = mirror(Layout(values.shape, source), values)
        check_copy(x, mirror(Layout(values.shape, "float16")))


class TestOverlap:
    @given(outputs(["float32", "uint8"]), st.data())
    def test_any_two_views_of_one_buffer(self, layout, data):
        source = data.draw(inputs([layout.dtype], broadcastable_to(layout.shape)))
        out, x = mirrors([layout, source], [bits(1), bits(2)])
        check_copy(x, out)

    @pytest.mark.parametrize("n", [5, 5000, on_gpu(3_000_000)])
    @pytest.mark.parametrize(
        ("source", "target"),
        [
            (np.s_[:], np.s_[:]),
            (np.s_[1:], np.s_[:-1]),
            (np.s_[:-1], np.s_[1:]),
            (np.s_[:-4], np.s_[4:]),
            (np.s_[::-1], np.s_[:]),
            (np.s_[:-1:2], np.s_[1::2]),
            (np.s_[2:3], np.s_[:]),
        ],
        ids=["same", "down", "up", "up by a vector", "reversed", "interleaved", "broadcast"],
    )
    def test_slices_of_one_array(self, n, source, target):
        for check in (check_copy, lambda x, out: check_scale(x, 3, out)):
            base = mirror(Layout((n,), "float32"))
            check(base.apply(lambda a: a[source]), base.apply(lambda a: a[target]))

    @pytest.mark.parametrize("n", [3, 65, on_gpu(1500)])
    def test_transpose_in_place(self, n):
        x = mirror(Layout((n, n), "float32"))
        check_copy(x.apply(lambda a: a.T), x)

    @pytest.mark.parametrize(("source", "target"), [("uint8", "float32"), ("float64", "float32")])
    def test_cast_onto_the_same_address(self, source, target):
        views = [Layout((5000,), target), Layout((5000,), source)]
        out, x = mirrors(views, [noise(1), noise(2)])
        check_copy(x, out)

    def test_real_part_from_imaginary_part(self):
        x = mirror(Layout((33, 9), "complex64"))
        check_copy(x.apply(lambda a: a.imag), x.apply(lambda a: a.real))


class TestTransposes:
    @pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
    def test_around_the_tile_sizes(self, dtype):
        for shape in itertools.product([2, 31, 32, 33, 64, 65], [15, 32, 63, 64, 129]):
            x = mirror(Layout(shape, dtype, order=(1, 0)), bits(1))
            check_copy(x, mirror(Layout(shape, dtype)))

    @pytest.mark.parametrize("dtype", ["uint8", "float32"])
    @pytest.mark.parametrize("channels", [2, 3, 4, 5])
    def test_interleaved_to_planar_and_back(self, dtype, channels):
        interleaved = Layout((2, 37, 53, channels), dtype)
        planar = Layout(interleaved.shape, dtype, order=(0, 3, 1, 2))
        check_copy(mirror(interleaved, bits(1)), mirror(planar))
        check_copy(mirror(planar, bits(1)), mirror(interleaved))

    @pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
    def test_every_order_of_three_axes(self, order):
        x = mirror(Layout((33, 5, 70), "float32", order=order))
        check_copy(x, mirror(Layout((33, 5, 70), "float32")))
        check_scale(x, 3, mirror(Layout((33, 5, 70), "float32", order=(1, 2, 0))))

    @given(st.tuples(st.integers(1, 3), st.integers(30, 70), st.integers(30, 70)), st.data())
    def test_any_layouts_larger_than_a_tile(self, shape, data):
        dtype = data.draw(st.sampled_from(["float32", "uint8", "complex128"]))
        x = mirror(data.draw(layouts(shape, dtype, broadcast=True)), bits(1))
        check_copy(x, mirror(data.draw(layouts(shape, dtype))))

    @given(st.integers(12, 14), st.data())
    def test_many_short_axes(self, rank, data):
        shape = tuple(data.draw(st.permutations([3, 3] + [2] * (rank - 2))))
        order = tuple(data.draw(st.permutations(range(rank))))
        steps = data.draw(st.tuples(*[st.sampled_from([1, 1, -1])] * rank))
        x = mirror(Layout(shape, "float32", order=order, steps=steps), bits(1))
        check_copy(x, mirror(Layout(shape, "float32")))

    @pytest.mark.parametrize("rank", [17, on_gpu(24)])
    def test_reversing_all_the_axes_of_a_state_vector(self, rank):
        host = random_array((2,) * rank, "uint8")
        assert_identical(ng.to_host(ng.copy(ng.to_device(host).T)), host.T)

    @pytest.mark.gpu
    @pytest.mark.parametrize(
        ("shape", "order"),
        [
            ((2049, 2047), (1, 0)),
            ((3, 2**22 + 1), (1, 0)),
            ((2**22 + 1, 3), (1, 0)),
            ((2**21 + 33, 17), (1, 0)),
            ((70_000, 17, 18), (0, 2, 1)),
        ],
    )
    def test_more_tiles_than_a_grid_axis_holds(self, shape, order):
        x = mirror(Layout(shape, "uint8", order=order), bits(1))
        check_copy(x, mirror(Layout(shape, "uint8")))


WRITERS = {
    "fill": lambda x, out: ng.fill(out, 1),
    "scale": lambda x, out: ng.scale(x, 2, out=out),
    "copy": lambda x, out: ng.copy(x, out=out),
}


@pytest.mark.parametrize("name", WRITERS)
class TestOut:
    def test_foreign_out_is_returned_itself(self, name):
        out = mirror(Layout((3, 4), "float32", steps=(-1, 2)))
        foreign = out.described()
        assert WRITERS[name](ng.to_device(np.ones((3, 4), "float32")), foreign) is foreign
        assert_identical(out.written(), np.full((3, 4), 2 if name == "scale" else 1, "float32"))

    def test_read_only(self, name):
        x, out = ng.zeros((3, 4), "float32"), mirror(Layout((3, 4), "float32"))
        # A successful call with the same signature must not let the next one through.
        WRITERS[name](x, mirror(Layout((3, 4), "float32")).described())
        for target in (out.described(readonly=True), ng.asarray(out.described(readonly=True))):
            with pytest.raises(ValueError, match="read-only"):
                WRITERS[name](x, target)
        out.assert_untouched()

    @pytest.mark.parametrize("strides", [(0, 4), (16, 0), (4, 4), (16, 2)], ids=str)
    def test_overlapping_itself(self, name, strides):
        base = mirror(Layout((12,), "float32"))
        out = Described(base.device, 0, (3, 4), strides, "float32")
        with pytest.raises(ValueError):
            WRITERS[name](ng.zeros((3, 4), "float32"), out)
        base.assert_untouched()

    def test_on_the_host(self, name):
        with pytest.raises(TypeError, match="to_device"):
            WRITERS[name](ng.zeros(3, "float32"), np.zeros(3, "float32"))


@pytest.mark.parametrize("name", ["scale", "copy"])
class TestInput:
    @pytest.mark.parametrize("shape", [(4, 3), (3,), (2, 3, 4), (0, 4), (12,)], ids=str)
    def test_does_not_broadcast_to_out(self, name, shape):
        out = mirror(Layout((3, 4), "float32"))
        with pytest.raises(ValueError):
            WRITERS[name](ng.zeros(shape, "float32"), out.device)
        out.assert_untouched()

    def test_on_the_host(self, name):
        with pytest.raises(TypeError, match=r"(?s)to_device.*numbagpu\.reference"):
            WRITERS[name](np.zeros(3, "float32"), None)

    def test_read_only_sliding_windows(self, name):
        host = random_array((50,), "float32")
        windows = Described(ng.to_device(host), 0, (41, 10), (4, 4), "float32", readonly=True)
        expected = np.lib.stride_tricks.sliding_window_view(host, 10)
        result = WRITERS[name](windows, None)
        assert_identical(ng.to_host(result), expected * (2 if name == "scale" else 1))
