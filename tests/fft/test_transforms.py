"""numbagpu.fft, against numpy.fft in double precision."""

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
    Layout,
    assert_same_error,
    assert_same_form,
    assert_transform,
    mirror,
    mirrors,
    no_copies,
    noise,
    on_gpu,
    only_these_in_ci,
    random_array,
    recorded_warnings,
)
from tests.strategies import any_out, inputs, layouts, norms, shapes, spellings

ONE_D = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]
TWO_D = ["fft2", "ifft2", "rfft2", "irfft2"]
N_D = ["fftn", "ifftn", "rfftn", "irfftn"]
ALL = ONE_D + TWO_D + N_D
FROM_REAL = ["rfft", "ihfft", "rfft2", "rfftn"]
TO_REAL = ["irfft", "hfft", "irfft2", "irfftn"]

# Few distinct lengths, because cuFFT may compile a kernel for each.
LENGTHS = (4, 3, 2, 1, 5, 8, 6)


def natural_dtype(name, double=False):
    return (["float32", "float64"] if name in FROM_REAL else COMPLEXES)[double]


def input_dtypes(name):
    return ["float32", "float64"] if name in FROM_REAL else [*COMPLEXES, "float32"]


def check(name, x, out=None, **arguments):
    """Compares result, dtype and warnings with NumPy's. Nothing but `out` may change.

    `out` is a Mirror, or a function that gives a Layout for the result's shape and dtype.
    """
    ours = dict(arguments)
    overwrite_x = arguments.pop("overwrite_x", False)
    with recorded_warnings() as numpy_warnings:
        expected = getattr(np.fft, name)(x.host, **arguments)
    if callable(out):
        out = mirror(out(expected.shape, expected.dtype), math.nan)
    with recorded_warnings() as our_warnings:
        result = getattr(ng.fft, name)(x.device, out=out.device if out else None, **ours)
    assert our_warnings == numpy_warnings
    if out:
        assert result is out.device
    else:
        assert isinstance(result, ng.Array)
        assert_same_form(result, expected)
    assert_transform(out.written() if out else ng.to_host(result), name, x.host, **arguments)
    if overwrite_x:
        x.written()
    elif not out or out.host_buffer is not x.host_buffer:
        x.assert_untouched()


@st.composite
def calls_1d(draw, name):
    shape = draw(shapes(1, 4, lengths=LENGTHS))
    axis = draw(st.integers(-len(shape), len(shape) - 1))
    if name in TO_REAL and shape[axis] == 0:
        # NumPy reads bin 0 of a spectrum even if there is none.
        shape = tuple(n or 1 for n in shape)
    n = st.sampled_from((*LENGTHS, 9, 14))
    has_default = shape[axis] > (name in TO_REAL)
    return shape, {"n": draw(st.none() | n if has_default else n), "axis": axis}


@st.composite
def calls_nd(draw, name, *, repeats=False):
    rank = 2 if name in TWO_D else 1
    shape = draw(shapes(rank, 5, lengths=LENGTHS, empty=False))
    if repeats:
        axes = draw(st.lists(st.integers(0, len(shape) - 1), min_size=2, max_size=4))
    else:
        count = 2 if name in TWO_D else draw(st.integers(1, len(shape)))
        axes = draw(st.permutations(range(len(shape))))[:count]
    s = st.tuples(*[st.sampled_from((-1, -1, *LENGTHS))] * len(axes))
    has_default = shape[axes[-1]] > (name in TO_REAL)
    s = draw(st.none() | s if has_default else s)
    return shape, {"s": s, "axes": draw(spellings(axes, len(shape)))}


def check_any_layouts(name, call, data):
    shape, arguments = call
    x = mirror(data.draw(inputs(input_dtypes(name), st.just(shape))))
    check(name, x, any_out(data), norm=data.draw(norms), **arguments)


class TestProperties:
    @pytest.mark.parametrize("name", ONE_D)
    @given(data=st.data())
    def test_one_axis(self, name, data):
        check_any_layouts(name, data.draw(calls_1d(name)), data)

    @pytest.mark.parametrize("name", TWO_D + N_D)
    @given(data=st.data())
    def test_several_axes(self, name, data):
        check_any_layouts(name, data.draw(calls_nd(name)), data)

    @pytest.mark.skipif(np.__version__.startswith("2.0."), reason="NumPy 2.0 has another order")
    @pytest.mark.parametrize("name", N_D)
    @given(data=st.data())
    def test_repeated_axes(self, name, data):
        check_any_layouts(name, data.draw(calls_nd(name, repeats=True)), data)

    @pytest.mark.parametrize("name", TO_REAL)
    @given(data=st.data())
    def test_overwrite_x_stays_inside_the_input(self, name, data):
        shape, arguments = data.draw(calls_1d(name) if name in ONE_D else calls_nd(name))
        x = mirror(data.draw(layouts(shape, "complex64")))
        check(name, x, any_out(data), overwrite_x=True, norm=data.draw(norms), **arguments)

    @pytest.mark.parametrize("name", ["fft", "hfft", "ifftn", "rfftn", "irfftn"])
    @given(data=st.data())
    def test_out_overlapping_the_input(self, name, data):
        shape, arguments = data.draw(calls_1d(name) if name in ONE_D else calls_nd(name))
        source = data.draw(layouts(shape, natural_dtype(name)))
        result = getattr(np.fft, name)(np.zeros(shape, source.dtype), **arguments)
        target = data.draw(layouts(result.shape, result.dtype))
        out, x = mirrors([target, source], [noise(1), noise(2)])
        check(name, x, out, **arguments)


class TestArguments:
    @pytest.mark.parametrize("name", ALL)
    @pytest.mark.parametrize("double", [False, True], ids=["single", "double"])
    def test_defaults_and_each_norm(self, name, double):
        x = mirror(Layout((3, 4, 6), natural_dtype(name, double)))
        check(name, x)
        for norm in ("backward", "ortho", "forward"):
            check(name, x, Layout, norm=norm)

    @pytest.mark.parametrize("name", ALL)
    def test_positional_order(self, name):
        host = random_array((4, 6), natural_dtype(name))
        arguments = (5, 0, "ortho") if name in ONE_D else ((5, 4), (1, 0), "ortho")
        expected = getattr(np.fft, name)(host, *arguments)
        out = ng.empty(expected.shape, expected.dtype)
        assert getattr(ng.fft, name)(ng.to_device(host), *arguments, out) is out
        np.testing.assert_allclose(ng.to_host(out), expected, atol=1e-5)

    @pytest.mark.parametrize(
        "dtype", only_these_in_ci(DTYPES[:-2], ["bool", "uint8", "int64", "float16", "float64"])
    )
    def test_real_dtypes_promote_as_in_numpy(self, dtype):
        x = mirror(Layout((4, 6), dtype))
        for name in ALL:
            check(name, x)

    @pytest.mark.parametrize("name", ONE_D)
    def test_cropping_and_padding(self, name):
        x = mirror(Layout((3, 6), natural_dtype(name)))
        for n in (1, 2, 5, 6, 9, 10, 11, 12, np.int64(16)):
            check(name, x, n=n)

    @pytest.mark.parametrize("name", N_D)
    @pytest.mark.parametrize(
        "arguments",
        [
            {"s": (4, 8)},
            {"s": (-1, -1, -1)},
            {"s": (None, 4), "axes": (0, 2)},
            {"s": (5, None), "axes": (2, 1)},
            {"s": (None, None)},
        ],
        ids=str,
    )
    def test_deprecated_forms_of_s(self, name, arguments):
        x = mirror(Layout((3, 4, 6), natural_dtype(name)))
        with pytest.warns(DeprecationWarning) as caught:
            getattr(ng.fft, name)(x.device, **arguments)
        assert __file__ in {warning.filename for warning in caught}
        check(name, x, **arguments)

    @pytest.mark.parametrize("name", N_D + TWO_D)
    @pytest.mark.parametrize("container", [list, np.array])
    def test_s_and_axes_as_other_sequences(self, name, container):
        x = mirror(Layout((3, 4, 6), natural_dtype(name)))
        check(name, x, s=container([4, 5]), axes=container([2, 0]))

    @pytest.mark.parametrize("name", TWO_D)
    @pytest.mark.parametrize("axes", [(1,), (2, 0, 1), None], ids=str)
    def test_2d_functions_take_any_number_of_axes(self, name, axes):
        check(name, mirror(Layout((3, 4, 6), natural_dtype(name))), axes=axes)

    @pytest.mark.parametrize("name", ["fftn", "ifftn"])
    @pytest.mark.parametrize("dtype", ["complex64", "float32"])
    def test_no_axes_is_the_identity(self, name, dtype):
        x = mirror(Layout((3, 4), dtype, steps=(-1, 2)))
        check(name, x, axes=())
        check(name, x, Layout, axes=(), norm="ortho")

    @pytest.mark.parametrize("name", N_D)
    @pytest.mark.parametrize("rank", [4, 5, 6, 7])
    def test_more_than_three_axes(self, name, rank):
        x = mirror(Layout((2, 3, 2, 4, 3, 2, 4)[-rank:], natural_dtype(name)))
        check(name, x, norm="ortho")
        check(name, x, Layout, axes=(*range(1, rank, 2), *range(0, rank, 2)))
        check(name, x, s=(3,) * rank, axes=tuple(range(rank))[::-1])

    @pytest.mark.parametrize("name", N_D)
    def test_unit_axes(self, name):
        for shape in itertools.product((1, 4), repeat=3):
            check(name, mirror(Layout(shape, natural_dtype(name))), s=shape, axes=(0, 1, 2))

    @pytest.mark.parametrize("name", ONE_D + TWO_D)
    def test_empty_batch(self, name):
        x = mirror(Layout((2, 0, 4, 6), natural_dtype(name)))
        check(name, x)
        check(name, x, Layout)

    @pytest.mark.parametrize("name", ONE_D)
    def test_padding_an_empty_axis_gives_zeros(self, name):
        result = getattr(ng.fft, name)(ng.empty((3, 0), natural_dtype(name)), n=4)
        expected = getattr(np.fft, name)(np.zeros((3, 1), natural_dtype(name)), n=4)
        np.testing.assert_array_equal(ng.to_host(result), expected, strict=True)


class TestSizes:
    @pytest.mark.parametrize("n", [7, 31, 127, 131, 262, 1009, 1024, 2310, 4099, on_gpu(8192)])
    @pytest.mark.parametrize("double", [False, True], ids=["single", "double"])
    def test_smooth_prime_and_bluestein_lengths(self, n, double):
        for name in ("fft", "rfft", "irfft"):
            length = n // 2 + 1 if name in TO_REAL else n
            check(name, mirror(Layout((3, length), natural_dtype(name, double))), n=n)

    @pytest.mark.parametrize("name", ONE_D)
    @pytest.mark.parametrize("shape", [(2, 8, 3), (2, 9, 70), (70, 8, 2), (41, 9, 43)], ids=str)
    def test_middle_axis_with_few_and_many_batches(self, name, shape):
        x = mirror(Layout(shape, natural_dtype(name)))
        check(name, x, axis=1)
        check(name, x, Layout, axis=1, norm="ortho")

    @pytest.mark.parametrize("name", TWO_D)
    @pytest.mark.parametrize("axes", [(0, 1), (1, 2), (0, 2), (3, 1)], ids=str)
    def test_two_axes_among_batches(self, name, axes):
        check(name, mirror(Layout((5, 6, 8, 3), natural_dtype(name))), Layout, axes=axes)

    @pytest.mark.emulated
    @pytest.mark.parametrize(
        ("options", "axes"),
        [
            ({}, (2,)),
            ({}, (0,)),
            ({}, (0, 1)),
            ({}, (0, 1, 2)),
            ({"steps": (1, 1, 2)}, (2,)),
            ({"steps": (2, 1, 1)}, (1, 2)),
            ({"padding": 1}, (1, 2)),
            ({"order": (2, 0, 1)}, (2,)),
        ],
        ids=str,
    )
    def test_layouts_that_cufft_can_describe_are_not_copied(self, emulator, options, axes):
        x, out = (mirror(Layout((3, 4, 8), "complex64", **options), noise(i)) for i in range(2))
        with no_copies(emulator):
            check("fftn", x, out, axes=axes)

    @pytest.mark.gpu
    @pytest.mark.parametrize(
        ("shape", "options"),
        [
            ((2**20,), {}),
            ((2**20,), {"steps": (2,)}),
            ((3**12,), {"steps": (2,)}),
            ((1_048_573,), {"steps": (2,)}),
            ((2 * 65537,), {"steps": (3,)}),
            ((3, 2**16), {"order": (1, 0)}),
            ((3, 65537), {"order": (1, 0)}),
            ((5, 30_000), {"padding": 2}),
            ((512, 1024), {"steps": (1, 2)}),
            ((509, 1021), {"padding": 1}),
            ((625, 729), {"order": (1, 0)}),
            ((64, 64, 128), {"steps": (1, 1, 2)}),
            ((45, 131, 63), {"padding": 1}),
            ((48, 50, 54), {"order": (2, 0, 1), "padding": 2}),
        ],
        ids=str,
    )
    @pytest.mark.parametrize("double", [False, True], ids=["single", "double"])
    def test_large_strided_real_transforms_leave_their_input(self, shape, options, double):
        """cuFFT uses its input as scratch for some large transforms, and does not say which."""
        real = mirror(Layout(shape, natural_dtype("rfft", double), **options))
        half_shape = (*shape[:-1], shape[-1] // 2 + 1)
        half = mirror(Layout(half_shape, natural_dtype("irfft", double), **options))
        for first in {len(shape) - 1, 0 if shape[0] > 5 else len(shape) - 1}:
            arguments = {"s": shape[first:], "axes": range(first, len(shape))}
            check("rfftn", real, **arguments)
            check("irfftn", half, **arguments)

    @pytest.mark.gpu
    @pytest.mark.parametrize(
        ("shape", "axes"),
        [
            ((2**21,), (0,)),
            ((70_000, 16), (1,)),
            ((16, 70_000), (0,)),
            ((3, 65537), (1,)),
            ((768, 1024, 3), (0, 1)),
            ((96, 100, 128), (0, 1, 2)),
        ],
        ids=str,
    )
    def test_large_complex_transforms(self, shape, axes):
        x = mirror(Layout(shape, "complex64"))
        check("fftn", x, axes=axes)
        check("ifftn", x, x, axes=axes)


class TestIgnoredImaginaryParts:
    @pytest.mark.parametrize("name", ["irfft", "hfft"])
    @pytest.mark.parametrize("junk", [1e6, math.nan, math.inf])
    @pytest.mark.parametrize("n", [1, 2, 6, 7, 16, 17, 262, on_gpu(2**14)])
    @pytest.mark.parametrize("overwrite_x", [False, True])
    def test_first_and_nyquist_bins(self, name, junk, n, overwrite_x):
        values = random_array((3, n // 2 + 1), "complex64")
        values.imag[:, [0, -1] if n % 2 == 0 else [0]] = junk
        check(name, mirror(Layout(values.shape, "complex64"), values), n=n, overwrite_x=overwrite_x)

    def test_nyquist_bin_of_a_cropped_spectrum(self):
        values = random_array((9, 3), "complex128")
        values.imag[4] = values[5:] = math.nan
        check("irfft", mirror(Layout(values.shape, "complex128"), values), n=8, axis=0)

    @pytest.mark.parametrize(
        "s", [(8, 8), (7, 8), (8, 7), (4, 6, 8), (5, 3, 7), (64, 256)], ids=str
    )
    @pytest.mark.parametrize("overwrite_x", [False, True])
    def test_spectrum_that_is_not_hermitian(self, s, overwrite_x):
        x = mirror(Layout((*s[:-1], s[-1] // 2 + 1), "complex64"))
        check("irfftn", x, s=s, axes=range(len(s)), overwrite_x=overwrite_x)

    @pytest.mark.parametrize("name", ONE_D)
    def test_nan_stays_in_its_row(self, name):
        host = random_array((5, 8), natural_dtype(name))
        host[2, 1] = math.nan
        result = ng.to_host(getattr(ng.fft, name)(ng.to_device(host)))
        assert np.isnan(result[2]).any()
        assert_transform(np.delete(result, 2, 0), name, np.delete(host, 2, 0))


class TestOut:
    @pytest.mark.parametrize("name", ["fft", "ifft", "fft2", "ifftn"])
    @pytest.mark.parametrize(
        "options",
        [{}, {"order": (2, 0, 1)}, {"steps": (2, 1, 2)}, {"steps": (1, -1, 1)}, {"offset": 4}],
        ids=str,
    )
    def test_in_place(self, name, options):
        x = mirror(Layout((3, 4, 8), "complex64", **options))
        check(name, x, x, norm="ortho")

    @pytest.mark.parametrize("n", [8, 9])
    @pytest.mark.parametrize("name", ["rfft", "rfft2", "ihfft"])
    def test_real_rows_padded_to_hold_their_spectrum(self, name, n):
        out = mirror(Layout((4, 5), "complex64"))
        check(name, out.apply(lambda a: a.view("float32")[:, :n]), out)

    @pytest.mark.parametrize("n", [8, 9])
    @pytest.mark.parametrize("overwrite_x", [False, True])
    def test_real_rows_over_their_spectrum(self, n, overwrite_x):
        x = mirror(Layout((4, 5), "complex64"))
        out = x.apply(lambda a: a.view("float32")[:, :n])
        ng.fft.irfft(x.device, n, out=out.device, overwrite_x=overwrite_x)
        actual = x.written().view("float32")[:, :n] if overwrite_x else out.written()
        assert_transform(actual, "irfft", x.host, n=n)

    @pytest.mark.parametrize(
        ("name", "dtype", "out_dtype"),
        [
            ("fft", "complex64", "complex128"),
            ("ifft", "complex128", "complex64"),
            ("rfft", "float32", "complex128"),
            ("ihfft", "float64", "complex64"),
            ("irfft", "complex64", "float64"),
            ("hfft", "complex128", "float32"),
            ("irfft", "complex64", "complex64"),
            ("fftn", "float32", "complex128"),
            ("irfftn", "complex64", "float16"),
        ],
    )
    def test_of_another_dtype(self, name, dtype, out_dtype):
        x = mirror(Layout((4, 6), dtype))
        check(name, x, lambda shape, _: Layout(shape, out_dtype, padding=1), norm="ortho")

    @pytest.mark.parametrize("name", ALL)
    def test_foreign_operands(self, name):
        x = mirror(Layout((4, 6), natural_dtype(name)))
        expected = getattr(np.fft, name)(x.host)
        out = mirror(Layout(expected.shape, expected.dtype))
        foreign = out.described()
        assert getattr(ng.fft, name)(x.described(readonly=True), out=foreign) is foreign
        assert_transform(out.written(), name, x.host)
        x.assert_untouched()

    @pytest.mark.parametrize("name", ["fft", "rfft", "irfft"])
    def test_one_signature_at_changing_alignments(self, name):
        for x_at, out_at in itertools.product((0, 4, 8, 1), repeat=2):
            x = mirror(Layout((3, 8), natural_dtype(name), offset=x_at))
            check(name, x, lambda shape, dtype, at=out_at: Layout(shape, dtype, offset=at))

    @pytest.mark.parametrize("name", TO_REAL)
    def test_overwrite_x_spares_what_cannot_be_written(self, name):
        dense = mirror(Layout((4, 5), "complex64"))
        repeated = mirror(Layout((4, 5), "complex64", steps=(0, 1)))
        for x, operand in [(dense, dense.described(readonly=True)), (repeated, repeated.device)]:
            result = getattr(ng.fft, name)(operand, overwrite_x=True)
            assert_transform(ng.to_host(result), name, x.host)
        dense.assert_untouched()


class TestErrors:
    def check_error(self, name, x, **arguments):
        default = getattr(np.fft, name)(np.zeros((4, 6), natural_dtype(name)))
        out = mirror(Layout(default.shape, default.dtype))
        for host_out, device_out in [(None, None), (default, out.device)]:
            with recorded_warnings():
                assert_same_error(
                    lambda out=host_out: getattr(np.fft, name)(x.host, out=out, **arguments),
                    lambda out=device_out: getattr(ng.fft, name)(x.device, out=out, **arguments),
                )
        out.assert_untouched()
        x.assert_untouched()

    @pytest.mark.parametrize("name", ONE_D)
    @pytest.mark.parametrize(
        "arguments",
        [{"n": 0}, {"n": -1}, {"axis": 2}, {"axis": -3, "n": 6}, {"norm": "unit"}, {"norm": 1}],
        ids=str,
    )
    def test_one_axis(self, name, arguments):
        self.check_error(name, mirror(Layout((4, 6), natural_dtype(name))), **arguments)

    @pytest.mark.parametrize("name", ONE_D)
    def test_floats_are_refused_after_the_equal_integers_passed(self, name):
        x = mirror(Layout((4, 6), natural_dtype(name)))
        check(name, x, n=6, axis=1)
        for arguments in ({"n": 6.0, "axis": 1}, {"n": 6, "axis": 1.0}):
            with pytest.raises(TypeError):
                getattr(ng.fft, name)(x.device, **arguments)

    @pytest.mark.parametrize("name", TWO_D + N_D)
    @pytest.mark.parametrize(
        "arguments",
        [
            {"axes": (0, 2)},
            {"axes": (-3, 1), "s": (4, 6)},
            {"axes": (0, 1), "s": (4,)},
            {"axes": None, "s": (4, 4, 6)},
            {"axes": (1, 0), "s": (6, 0)},
            {"axes": (1, 0), "s": (-2, 4)},
            {"norm": "unit"},
        ],
        ids=str,
    )
    def test_several_axes(self, name, arguments):
        self.check_error(name, mirror(Layout((4, 6), natural_dtype(name))), **arguments)

    def test_axes_is_a_bare_integer(self):
        self.check_error("fftn", mirror(Layout((4, 6), "complex64")), axes=1)

    @pytest.mark.parametrize("name", ALL)
    def test_empty_axis(self, name):
        self.check_error(name, mirror(Layout((4, 0), natural_dtype(name))))

    @pytest.mark.parametrize("name", ONE_D + TWO_D)
    def test_too_few_axes(self, name):
        self.check_error(name, mirror(Layout(() if name in ONE_D else (6,), natural_dtype(name))))

    @pytest.mark.parametrize("name", ["rfftn", "irfftn"])
    def test_real_transform_of_no_axes(self, name):
        self.check_error(name, mirror(Layout((4, 6), natural_dtype(name))), axes=())

    @pytest.mark.parametrize("name", TO_REAL)
    def test_spectrum_of_one_bin(self, name):
        self.check_error(name, mirror(Layout((4, 1), "complex64")))

    @pytest.mark.parametrize("name", FROM_REAL)
    def test_complex_input_to_a_real_transform(self, name):
        self.check_error(name, mirror(Layout((4, 6), "complex64")))

    @pytest.mark.parametrize("name", ALL)
    def test_unsuitable_out(self, name):
        x = mirror(Layout((4, 6), natural_dtype(name)))
        result = getattr(np.fft, name)(x.host)
        rows, n = result.shape
        # Before NumPy 2.5 these three ignore out, so their twins give the errors.
        twin = {"hfft": "irfft", "ifft2": "ifftn", "irfft2": "irfftn"}.get(name, name)
        for layout in [
            Layout((rows, n + 1), result.dtype),
            Layout((rows + 1, n), result.dtype),
            Layout((1, rows, n), result.dtype),
            Layout(result.shape, "int32" if name in TO_REAL else "float64"),
            Layout(result.shape, result.dtype, steps=(0, 1)),
        ]:
            out = mirror(layout)
            assert_same_error(
                lambda out=out: getattr(np.fft, twin)(x.host, out=out.host),
                lambda out=out: getattr(ng.fft, name)(x.device, out=out.device),
            )
            out.assert_untouched()

    @pytest.mark.parametrize("name", ["fft", "ifftn", "fftshift"])
    def test_read_only_out(self, name):
        x = mirror(Layout((4, 6), "complex64"))
        with pytest.raises(ValueError, match="read-only"):
            getattr(ng.fft, name)(x.device, out=x.described(readonly=True))
        x.assert_untouched()

    @pytest.mark.parametrize("name", [*ALL, "fftshift", "ifftshift"])
    def test_host_array(self, name):
        with pytest.raises(TypeError, match="to_device"):
            getattr(ng.fft, name)(np.zeros((4, 6)))


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("shape", [(1023, 6), (1024, 6), (1200, 5), (3, 1024, 4), (16384, 4)])
@pytest.mark.parametrize("name", ["fft", "rfft2", "irfft2"])
def test_long_strided_axes_take_transposing_passes(name, shape, order):
    host = np.asarray(
        random_array(shape, "float32" if name == "rfft2" else "complex64"), order=order
    )
    options = {"axis": -2} if name == "fft" else {}
    expected, x = getattr(np.fft, name)(host, **options), ng.to_device(host)
    for out in (None, ng.empty(expected.shape, expected.dtype)):
        found = ng.to_host(getattr(ng.fft, name)(x, out=out, **options))
        np.testing.assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max())
    np.testing.assert_array_equal(ng.to_host(x), host)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("order", [(2, 1, 0), (1, 0, 2)])
def test_small_volumes_round_alike_in_any_layout(order, dtype):
    results = [
        ng.to_host(ng.fft.fftn(mirror(Layout((6, 5, 9), dtype, each)).device))
        for each in ((0, 1, 2), order)
    ]
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("name", "shape", "dtype", "arguments"),
    [
        ("rfft2", (1024, 6), "float32", {}),
        ("rfft2", (6, 1024), "float32", {"axes": (1, 0)}),
        ("fft", (1024, 3), "complex64", {"axis": 0}),
        ("ifft", (1000, 3), "float32", {"axis": 0, "n": 1100}),
        ("fft", (3, 1024), "complex64", {}),
        ("irfft2", (5, 1024), "complex64", {"axes": (1, 0)}),
        ("irfft", (513, 3), "complex64", {"axis": 0}),
        ("fftn", (3, 4, 5), "complex64", {}),
        ("fft2", (1024, 2, 3), "complex64", {"axes": (0, 2)}),
    ],
    ids=str,
)
def test_the_result_has_the_order_of_the_input(name, shape, dtype, arguments, order):
    host = np.asarray(random_array(shape, dtype), order=order)
    result = getattr(ng.fft, name)(ng.to_device(host), **arguments)
    assert result.flags[order]
    assert_transform(ng.to_host(result), name, host, **arguments)


@pytest.mark.emulated
def test_an_out_in_fortran_order_takes_rows_and_then_columns(emulator):
    host = random_array((1024, 6), "float32")
    x, out = ng.to_device(host), ng.empty((1024, 4), "complex64", order="F")
    before = emulator.calls.copy()
    ng.fft.rfft2(x, out=out)
    calls = emulator.calls - before
    assert (calls["cufftXtExec"], calls["cuLaunchKernelEx"]) == (2, 0)
    assert_transform(ng.to_host(out), "rfft2", host)
