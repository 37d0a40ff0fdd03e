"""spectral_filter, convolve and correlate, against NumPy and SciPy in double precision."""

import functools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.exceptions import AxisError
from scipy import signal

import numbagpu as ng
from numbagpu import reference as ref
from numbagpu.fft.convolution.rules import Extents
from tests.helpers import (
    Layout,
    assert_same_form,
    assert_within,
    error_of,
    mirror,
    mirrors,
    noise,
    on_gpu,
    only_these_in_ci,
    random_array,
    widen,
)
from tests.strategies import any_out, inputs, layouts, shapes, spellings

SINGLES = ["float32", "complex64"]
DOUBLES = ["float64", "complex128"]
MODES = ["full", "same", "valid"]
# Few distinct lengths, because each may compile a kernel.
SHORT = (4, 3, 2, 1, 5, 6)
LONG = only_these_in_ci(
    [16, 32, 64, 128, 256, 512, 1000, 1001, 1024, 2048, 4096, 8192, 16384], [16, 32, 1000]
)
MIXED_DTYPES = only_these_in_ci(
    [
        *[("float16", "float16"), ("float32", "int16"), ("complex64", "float64")],
        *[("bool", "bool"), ("int8", "int8"), ("uint8", "complex64"), ("float32", "complex128")],
    ],
    [("float32", "int16"), ("complex64", "float64")],
)


def bins(n, dtype):
    return n if np.dtype(dtype).kind == "c" else n // 2 + 1


def replaced(shape, axis, n):
    return tuple(n if k == axis % len(shape) else extent for k, extent in enumerate(shape))


def numpy_filter(x, response, axis=-1, n=None):
    axis = axis % x.ndim - x.ndim
    n = n or x.shape[axis]
    if response.ndim == 1:
        response = np.expand_dims(response, tuple(range(1, -axis)))
    if x.dtype.kind == "c":
        return np.fft.ifft(np.fft.fft(x, n, axis) * response, n, axis)
    return np.fft.irfft(np.fft.rfft(x, n, axis) * response, n, axis)


def scipy_convolve(a, b, mode="full", axes=None):
    """SciPy's "same" would also crop the axes that broadcast, so `a` is broadcast first."""
    signal.fftconvolve(a, b, mode, axes)  # For its errors.
    if axes is not None and a.size and b.size and a.ndim:
        convolved = np.lib.array_utils.normalize_axis_tuple(axes, a.ndim)
        shape = [n if k in convolved else max(n, b.shape[k]) for k, n in enumerate(a.shape)]
        a = np.broadcast_to(a, shape)
    return signal.fftconvolve(a, b, mode, axes)


def scipy_correlate(a, b, mode="full", axes=None):
    b = np.flip(b, axes) if b.size and b.ndim else b
    return scipy_convolve(a, b.conj() if b.dtype.kind == "c" else b, mode, axes)


def numpy_filter2(x, response):
    forward, inverse = (np.fft.fftn, np.fft.ifftn)
    if x.dtype.kind != "c":
        forward, inverse = np.fft.rfftn, np.fft.irfftn
    return inverse(forward(x, axes=(-2, -1)) * response, x.shape[-2:], (-2, -1))


ORACLES = {
    "spectral_filter2": numpy_filter2,
    "spectral_filter": numpy_filter,
    "convolve": scipy_convolve,
    "correlate": scipy_correlate,
}


def check(name, a, b, out=None, **arguments):
    """Compares the device and the reference with the oracle. Nothing but `out` may change.

    `out` is a Mirror, or a function that gives a Layout for the result's shape and dtype.
    """
    oracle = functools.partial(ORACLES[name], **arguments)
    form = np.asarray(oracle(a.host, b.host))
    expected = np.asarray(oracle(widen(a.host), widen(b.host)))
    # A handful of sums may all cancel, while their rounding errors do not.
    terms = math.prod(np.abs(widen(x.host)).max(initial=0) for x in (a, b))
    magnitude = max(np.abs(expected).max(initial=0), terms)
    mirrored = getattr(ref.fft, name)(a.host, b.host, **arguments)
    assert_same_form(mirrored, form)
    assert_within(mirrored, expected, 50 * np.finfo(form.dtype).eps * magnitude)

    if callable(out):
        out = mirror(out(form.shape, form.dtype), math.nan)
    result = getattr(ng.fft, name)(a.device, b.device, out=out.device if out else None, **arguments)
    if out:
        assert result is out.device
    else:
        assert_same_form(result, form)
    eps = max(np.finfo(form.dtype).eps, np.finfo(result.dtype).eps)
    assert_within(out.written() if out else ng.to_host(result), expected, 50 * eps * magnitude)
    for x in (a, b):
        if not out or out.host_buffer is not x.host_buffer:
            x.assert_untouched()


def pair(a_shape, a_dtype, b_shape, b_dtype):
    return mirror(Layout(a_shape, a_dtype)), mirror(Layout(b_shape, b_dtype), noise(1))


def any_layout(data, shape, dtypes, seed=0):
    return mirror(data.draw(inputs(dtypes, st.just(shape))), noise(seed))


def check_overlapping(name, data, a, b, **arguments):
    """All three lie in one buffer, aligned so that each reads the others' floats as finite."""
    form = ORACLES[name](np.ones(a.shape, a.dtype), np.ones(b.shape, b.dtype), **arguments)
    target = data.draw(layouts(form.shape, form.dtype, misaligned=False))
    out, a, b = mirrors([target, a, b], [noise(2), noise(0), noise(1)])
    check(name, a, b, out, **arguments)


@st.composite
def response_shapes(draw, spectrum, axis):
    """1-D, or any shape that broadcasts: with fewer axes, more axes, or a larger batch."""
    if draw(st.booleans()):
        return (spectrum[axis],)
    grown = [3 if n == 1 and k != axis % len(spectrum) else n for k, n in enumerate(spectrum)]
    shape = tuple(draw(st.sampled_from([n, n, 1])) for n in (2, *grown))
    rank = draw(st.sampled_from([r for r in range(len(shape), -1, -1) if r != 1]))
    return shape[len(shape) - rank :]


@st.composite
def convolutions(draw, mode=None):
    """Two shapes, and arguments that suit them."""
    a = draw(shapes(1, 4, lengths=SHORT, empty=False))
    mode = mode or draw(st.sampled_from(MODES))
    axes = draw(st.permutations(range(len(a))))[: draw(st.integers(1, len(a)))]
    b = [
        draw(st.sampled_from(SHORT if k in axes else [n, 1] if n > 1 else [1, 3]))
        for k, n in enumerate(a)
    ]
    if mode == "valid":
        bound = draw(st.sampled_from([min, max]))
        b = [bound(a[k], n) if k in axes else n for k, n in enumerate(b)]
    spelled = spellings(axes, len(a))
    axes = draw(st.none() | spelled if len(axes) == len(a) else spelled)
    return a, tuple(b), {"mode": mode, "axes": axes}


class TestFilter:
    @pytest.mark.parametrize("dtype", only_these_in_ci(SINGLES + DOUBLES, SINGLES))
    @given(data=st.data())
    def test_any_views_and_broadcasting(self, dtype, data):
        shape = data.draw(shapes(1, 4, lengths=SHORT))
        axis = data.draw(st.integers(-len(shape), len(shape) - 1))
        lengths = st.sampled_from((*SHORT, 9))
        n = data.draw(st.none() | lengths if shape[axis] else lengths)
        spectrum = replaced(shape, axis, bins(n or shape[axis], dtype))
        response = any_layout(data, data.draw(response_shapes(spectrum, axis)), SINGLES, 1)
        x = any_layout(data, shape, [dtype])
        check("spectral_filter", x, response, any_out(data), axis=axis, n=n)

    @pytest.mark.parametrize("dtype", SINGLES)
    @pytest.mark.parametrize("n", only_these_in_ci([32, 64, 1000, 4096], [32]))
    @given(data=st.data())
    def test_any_views_of_longer_rows(self, n, dtype, data):
        length = data.draw(st.sampled_from([n, n, n - 3, n + 2]))
        batch = data.draw(shapes(0, 2, lengths=(3, 2, 1), empty=False))
        axis = data.draw(st.integers(0, len(batch)))
        shape = (*batch[:axis], length, *batch[axis:])
        response_shape = data.draw(response_shapes(replaced(shape, axis, bins(n, dtype)), axis))
        x, response = any_layout(data, shape, [dtype]), any_layout(data, response_shape, SINGLES, 1)
        check("spectral_filter", x, response, any_out(data), axis=axis, n=n)

    @pytest.mark.parametrize("dtype", only_these_in_ci(SINGLES + DOUBLES, SINGLES))
    @pytest.mark.parametrize("n", LONG)
    def test_lengths(self, n, dtype):
        m, complex_dtype = bins(n, dtype), np.result_type(dtype, 1j)
        check("spectral_filter", *pair((71, n), dtype, (m,), complex_dtype))
        check("spectral_filter", *pair((5, 3, n), dtype, (3, m), complex_dtype), Layout)
        x, response = pair((3, n), dtype, (m,), complex_dtype)
        check("spectral_filter", x, response, x)

    @pytest.mark.parametrize("dtype", SINGLES)
    @pytest.mark.parametrize("n", [2000, on_gpu(1 << 20)])
    def test_a_long_strided_axis(self, n, dtype):
        check("spectral_filter", *pair((n, 3), dtype, (bins(n, dtype),), "complex64"), axis=0)

    @pytest.mark.parametrize("dtypes", MIXED_DTYPES, ids="-".join)
    def test_dtypes_promote_as_in_numpy(self, dtypes):
        x, response = pair((3, 6), dtypes[0], (bins(6, dtypes[0]),), dtypes[1])
        expected = numpy_filter(widen(x.host), widen(response.host))
        results = (
            ng.to_host(ng.fft.spectral_filter(x.device, response.device)),
            ref.fft.spectral_filter(x.host, response.host),
        )
        for result in results:
            assert_same_form(result, numpy_filter(x.host, response.host))
            assert_within(result, expected, 50 * np.finfo(result.dtype).eps * abs(expected).max())

    @pytest.mark.parametrize("dtype", SINGLES)
    @pytest.mark.parametrize("n", [6, 32])
    @given(data=st.data())
    def test_out_overlapping_the_operands(self, n, dtype, data):
        x = data.draw(layouts((3, n), dtype, misaligned=False))
        shape = data.draw(st.sampled_from([(bins(n, dtype),), (3, bins(n, dtype))]))
        response = data.draw(layouts(shape, "complex64", misaligned=False))
        check_overlapping("spectral_filter", data, x, response)

    @pytest.mark.parametrize("n", [6, 32])
    def test_out_may_be_the_response_or_have_another_precision(self, n):
        x, response = pair((3, n), "complex64", (3, n), "complex64")
        check("spectral_filter", x, response, lambda shape, _: Layout(shape, "complex128"))
        check("spectral_filter", x, response, response)

    @pytest.mark.parametrize("dtype", SINGLES)
    @pytest.mark.parametrize("n", [32, 1000, on_gpu(256), on_gpu(4096)])
    def test_nan_stays_in_its_row(self, n, dtype):
        x, response = random_array((5, n), dtype), random_array(bins(n, dtype), "complex64")
        x[2, 7] = math.nan
        result = ng.to_host(ng.fft.spectral_filter(ng.to_device(x), ng.to_device(response)))
        assert np.isnan(result[2]).all()
        assert_within(result[[0, 1, 3, 4]], numpy_filter(x[[0, 1, 3, 4]], response), 1e-4)

    @pytest.mark.parametrize("library", [ng, ref], ids=["device", "reference"])
    @pytest.mark.parametrize(
        ("x", "response", "arguments", "error", "message"),
        [
            ((3, 8), (8,), {}, ValueError, "has 8 bins"),
            ((3, 1), (4,), {}, ValueError, "has 4 bins"),
            ((3, 8), (5,), {"n": 6}, ValueError, "has 5 bins"),
            ((3, 8), (2, 5), {}, ValueError, "broadcast"),
            ((3, 8), (5,), {"axis": 2}, AxisError, "axis 2"),
            ((), (1,), {}, AxisError, "dimension 0"),
            ((3, 8), (1,), {"n": 0}, ValueError, "data points"),
            ((3, 0), (1,), {}, ValueError, "data points"),
            ((3, 8), (5,), {"n": 8.0}, TypeError, "integer"),
            ((3, 8), (5,), {"out": ((3, 5), "float32")}, ValueError, "shape"),
            ((3, 8), (5,), {"out": ((3, 8), "int32")}, TypeError, "same_kind"),
        ],
    )
    def test_errors(self, library, x, response, arguments, error, message):
        if "out" in arguments:
            arguments = {"out": library.empty(*arguments["out"])}
        operands = library.zeros(x, "float32"), library.zeros(response, "complex64")
        with pytest.raises(error, match=message):
            library.fft.spectral_filter(*operands, **arguments)


@pytest.mark.parametrize("name", ["convolve", "correlate"])
class TestConvolution:
    @pytest.mark.parametrize("mode", MODES)
    @given(data=st.data())
    def test_any_views_axes_and_broadcasting(self, name, mode, data):
        a, b, arguments = data.draw(convolutions(mode))
        a, b = any_layout(data, a, SINGLES), any_layout(data, b, SINGLES, 1)
        check(name, a, b, any_out(data), **arguments)

    @given(data=st.data())
    def test_out_overlapping_the_operands(self, name, data):
        *both, arguments = data.draw(convolutions())
        a, b = (data.draw(layouts(shape, "complex64", misaligned=False)) for shape in both)
        check_overlapping(name, data, a, b, **arguments)

    @pytest.mark.parametrize("dtype", only_these_in_ci(SINGLES + DOUBLES, SINGLES))
    @pytest.mark.parametrize("taps", only_these_in_ci([1, 2, 17, 64, 257, 1025, 2000], [1, 17]))
    def test_long_signals(self, name, taps, dtype):
        for mode in MODES:
            check(name, *pair((20011,), dtype, (taps,), dtype), mode=mode)
            check(name, *pair((taps,), dtype, (9000,), dtype), mode=mode)
        check(name, *pair((3, 9000), dtype, (3, taps), dtype), Layout, axes=-1)
        check(name, *pair((2, 9000, 3), dtype, (1, taps, 1), dtype), mode="valid", axes=1)
        x, h = pair((2, 9000), dtype, (1, taps), dtype)
        check(name, x, h, x, mode="same")

    @pytest.mark.parametrize(
        ("dtype", "most"),
        [("complex128", 4096), on_gpu("float32", 16384), on_gpu("complex64", 8192)],
    )
    def test_taps_at_the_limit_of_one_block(self, name, dtype, most):
        for taps in most, most + 1:
            check(name, *pair((3 * most,), dtype, (taps,), dtype))
        # With few results, one segment may be nearly all taps.
        check(name, *pair((2 * most - 5,), dtype, (2 * most,), dtype), mode="valid")

    @pytest.mark.parametrize("taps", [17, on_gpu(257)])
    @given(data=st.data())
    def test_any_views_of_long_signals(self, name, taps, data):
        batch = data.draw(shapes(0, 2, lengths=(2, 1), empty=False))
        axis = data.draw(st.integers(0, len(batch)))
        others = [data.draw(st.sampled_from([1, 2])) for _ in batch]
        length = data.draw(st.sampled_from([1000, 4099]))
        both = (*batch[:axis], length, *batch[axis:]), (*others[:axis], taps, *others[axis:])
        a, b = data.draw(st.permutations(both))
        a, b = any_layout(data, a, SINGLES), any_layout(data, b, SINGLES, 1)
        check(name, a, b, any_out(data), mode=data.draw(st.sampled_from(MODES)), axes=axis)

    @pytest.mark.parametrize("mode", MODES)
    def test_agrees_with_the_direct_sums(self, name, mode):
        a, b = random_array((6, 1, 5), "complex64"), random_array((3, 1, 4), "complex64", 1)
        result = getattr(ng.fft, name)(ng.to_device(a), ng.to_device(b), mode)
        assert_within(ng.to_host(result), getattr(signal, name)(a, b, mode, "direct"), 1e-4)

    def test_same_keeps_every_filter_of_a_bank(self, name):
        x, bank = random_array((1, 60), "float32"), random_array((5, 7), "float32", 1)
        result = getattr(ng.fft, name)(ng.to_device(x), ng.to_device(bank), "same", axes=1)
        expected = np.stack([getattr(np, name)(x[0], taps, "same") for taps in bank])
        assert_within(ng.to_host(result), expected, 1e-4)

    @pytest.mark.parametrize("dtypes", MIXED_DTYPES, ids="-".join)
    def test_dtypes_follow_scipy(self, name, dtypes):
        """Without a transform the result is a plain product, even of integers."""
        for both in [((6,), (3,)), ((5,), (1,)), ((), ())]:
            a, b = (
                np.asarray(4 * abs(random_array(shape, "float32", seed))).astype(dtype)
                for seed, (shape, dtype) in enumerate(zip(both, dtypes, strict=True))
            )
            expected = np.asarray(ORACLES[name](a, b))
            result = getattr(ng.fft, name)(ng.to_device(a), ng.to_device(b))
            for actual in (ng.to_host(result), getattr(ref.fft, name)(a, b)):
                assert_same_form(actual, expected)
                assert_within(actual, widen(expected), 1e-4)

    @pytest.mark.parametrize(("a", "b"), [((0,), (3,)), ((2, 3), (5, 0)), ((), ())])
    def test_empty_and_0d(self, name, a, b):
        check(name, *pair(a, "complex64", b, "complex64"), mode="same")

    @pytest.mark.parametrize("dtype", SINGLES)
    def test_nan_stays_in_its_row(self, name, dtype):
        a, b = random_array((5, 3000), dtype), random_array((1, 17), dtype, 1)
        a[2, [0, -1]] = math.nan
        result = ng.to_host(getattr(ng.fft, name)(ng.to_device(a), ng.to_device(b)))
        assert np.isnan(result[2, [0, -1]]).all()
        assert_within(result[[0, 1, 3, 4]], ORACLES[name](a[[0, 1, 3, 4]], b), 1e-4)

    @pytest.mark.parametrize(
        ("a", "b", "arguments"),
        [
            ((4,), (2, 2), {}),
            ((), (2,), {}),
            ((4,), (2,), {"mode": "circular"}),
            ((4,), (2,), {"axes": ()}),
            ((4,), (2,), {"axes": 1}),
            ((4,), (2,), {"axes": (0, -1)}),
            ((4,), (2,), {"axes": 0.5}),
            ((4, 3), (2, 2), {"axes": 0}),
            ((4, 2), (2, 3), {"mode": "valid"}),
        ],
    )
    def test_what_scipy_refuses(self, name, a, b, arguments):
        assert error_of(lambda: signal.fftconvolve(np.ones(a), np.ones(b), **arguments))
        for library in (ng, ref):
            operands = library.zeros(a, "float32"), library.zeros(b, "float32")
            with pytest.raises(ValueError):
                getattr(library.fft, name)(*operands, **arguments)

    def test_out_is_checked_and_left_alone(self, name):
        a, b = pair((4,), "complex64", (2,), "float32")
        for layout, error in (Layout((4,), "c8"), ValueError), (Layout((5,), "f4"), TypeError):
            out = mirror(layout)
            with pytest.raises(error, match="out"):
                getattr(ng.fft, name)(a.device, b.device, out=out.device)
            out.assert_untouched()


def test_a_graph_replays_the_fused_routes():
    host, response = random_array((3, 32), "float32"), random_array(17, "complex64", 1)
    x, h, taps = (ng.to_device(each) for each in (host, response, host[:1, :4]))
    with ng.Graph() as graph:
        result = ng.fft.correlate(ng.fft.spectral_filter(x, h)[:, :20], taps, axes=1)
    ng.scale(x, 2, out=x)
    graph.launch()
    expected = scipy_correlate(numpy_filter(2 * host, response)[:, :20], host[:1, :4], axes=1)
    assert_within(ng.to_host(result), expected, 1e-4)


@pytest.mark.parametrize("name", ORACLES)
def test_a_host_operand_is_refused(name):
    with pytest.raises(TypeError, match="to_device"):
        getattr(ng.fft, name)(ng.zeros(4, "complex64"), np.ones(4))


@given(st.integers(2, 3000), st.booleans())
def test_lengths_are_the_least_with_factors_up_to_7(least, even):
    expected = next(n for n in range(least, 2 * least) if 210**12 % n == 0 and not (even and n % 2))
    assert Extents(least - 1, 2, 0, least).fast_period(even) == expected


@pytest.mark.emulated
@pytest.mark.parametrize(
    ("name", "a", "b", "dtype", "transforms", "launches"),
    [
        ("spectral_filter", (4, 1000), (1000,), "complex64", 2, 1),
        # The other launch clears two imaginary parts in each row.
        ("spectral_filter", (4, 1000), (501,), "float32", 2, 2),
        # The fills and a copy of each operand, the product, and the crop.
        ("correlate", (6, 9, 7), (4, 5, 6), "complex64", 3, 10),
        ("correlate", (6, 9), (4, 5), "complex64", 0, 1),
    ],
)
def test_no_pass_is_wasted(emulator, name, a, b, dtype, transforms, launches):
    operands, before = (ng.zeros(a, dtype), ng.zeros(b, dtype)), emulator.calls.copy()
    getattr(ng.fft, name)(*operands)
    calls = {call: count - before.get(call, 0) for call, count in emulator.calls.items()}
    assert (calls["cufftXtExec"], calls["cuLaunchKernelEx"]) == (transforms, launches)


@pytest.mark.parametrize(
    ("name", "operands", "arguments"),
    [("convolve", 2, ()), ("correlate", 2, ()), ("dct", 1, ()), ("fht", 1, (0.1, 0.0))],
)
def test_bfloat16_is_transformed_in_single_precision(name, operands, arguments):
    import ml_dtypes

    x = random_array((6,), "float32").astype(ml_dtypes.bfloat16)
    expected = getattr(ref.fft, name)(*[x.astype("float32")] * operands, *arguments)
    result = getattr(ng.fft, name)(*[ng.to_device(x)] * operands, *arguments)
    for actual in ng.to_host(result), getattr(ref.fft, name)(*[x] * operands, *arguments):
        assert actual.dtype == np.float32
        assert_within(actual, expected, 1e-4)
