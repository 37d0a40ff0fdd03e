"""The cosine and sine transforms and their reference, against scipy.fft in double precision."""

import math

import numpy as np
import pytest
import scipy.fft
from hypothesis import given
from hypothesis import strategies as st

import numbagpu as ng
import numbagpu.reference as ref
from tests.helpers import (
    DTYPES,
    Layout,
    assert_same_form,
    assert_within,
    mirror,
    mirrors,
    no_copies,
    noise,
    on_gpu,
    only_these_in_ci,
    random_array,
    widen,
)
from tests.strategies import inputs, layouts, norms, shapes, spellings

ONE_D = ["dct", "idct", "dst", "idst"]
TYPES = [1, 2, 3, 4]
# Few distinct lengths, because cuFFT may compile a kernel for each.
LENGTHS = (4, 3, 2, 1, 5, 8, 9, 32)
POWERS = [1 << bits for bits in range(5, 14)]

options = st.fixed_dictionaries({"norm": norms, "orthogonalize": st.none() | st.booleans()})


def by_scipy(name, x, **arguments):
    """By parts, since SciPy drops ``orthogonalize`` for complex input."""
    transform, x = getattr(scipy.fft, name), widen(x)
    real = transform(x.real, **arguments)
    return real + 1j * transform(x.imag, **arguments) if x.dtype.kind == "c" else real


def assert_close(actual, expected, dtype):
    eps = max(30 * np.finfo(dtype).eps, np.finfo(actual.dtype).eps)
    assert_within(actual, expected, eps * max(np.abs(expected).max(initial=0), 1))


def check(name, x, out=None, **arguments):
    """``out`` is a Mirror, or a function that gives a Layout for the result's shape and dtype."""
    expected = by_scipy(name, x.host, **arguments)
    form = getattr(scipy.fft, name)(x.host, **arguments)
    plain = getattr(ref.fft, name)(x.host, **arguments)
    assert_same_form(plain, form)
    assert_close(plain, expected, form.dtype)
    if callable(out):
        out = mirror(out(form.shape, form.dtype), math.nan)
    result = getattr(ng.fft, name)(x.device, out=out.device if out else None, **arguments)
    if out:
        assert result is out.device
    else:
        assert_same_form(result, form)
    assert_close(out.written() if out else ng.to_host(result), expected, form.dtype)
    if not out or out.host_buffer is not x.host_buffer:
        x.assert_untouched()


def lengths_for(name, type):
    return [n for n in LENGTHS if n > 1 or type != 1 or "dst" in name]


def check_any_layouts(name, shape, data, **arguments):
    x = mirror(data.draw(inputs(["float32", "complex64"], st.just(shape))))
    out = (lambda *form: data.draw(layouts(*form))) if data.draw(st.booleans()) else None
    check(name, x, out, **arguments, **data.draw(options))


@pytest.mark.parametrize("type", TYPES)
@given(name=st.sampled_from(ONE_D), data=st.data())
def test_one_axis(name, type, data):
    shape, lengths = data.draw(shapes(1, 3, lengths=LENGTHS)), lengths_for(name, type)
    axis, n = data.draw(st.integers(-len(shape), len(shape) - 1)), st.sampled_from(lengths)
    n = data.draw(st.none() | n if shape[axis] in lengths else n)
    check_any_layouts(name, shape, data, type=type, n=n, axis=axis)


@pytest.mark.parametrize("type", TYPES)
@given(name=st.sampled_from(ONE_D), data=st.data())
def test_several_axes(name, type, data):
    shape = data.draw(shapes(1, 3, lengths=(4, 3, 2, 5, 8), empty=False))
    axes = data.draw(st.permutations(range(len(shape))))[: data.draw(st.integers(1, 3))]
    s = data.draw(
        st.none() | st.tuples(*[st.sampled_from([-1, *lengths_for(name, type)])] * len(axes))
    )
    axes = data.draw(st.none() | spellings(axes, len(shape)))
    check_any_layouts(f"{name}n", shape, data, type=type, s=s, axes=axes)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("n", [1, 2, 3, 6, 7, 31, 33, 127, *only_these_in_ci(POWERS, [32])])
def test_lengths(n, dtype):
    rows, columns = mirror(Layout((3, n), dtype)), mirror(Layout((n, 8), dtype))
    for name in ("dct", "dst"):
        for type in TYPES[n == 1 and name == "dct" :]:
            check(name, rows, type=type, norm="ortho")
            if n <= 128:
                check(name, columns, type=type, axis=0)


@pytest.mark.parametrize("n", only_these_in_ci([32, 1024], [32]))
@given(name=st.sampled_from(ONE_D), data=st.data())
def test_views_padded_or_cropped_to_a_power_of_two(n, name, data):
    length, axis = n + data.draw(st.sampled_from([0, 0, -3, 1])), data.draw(st.integers(0, 1))
    shape = (2, length) if axis else (length, 2)
    check_any_layouts(name, shape, data, type=data.draw(st.integers(2, 4)), n=n, axis=axis)


@pytest.mark.parametrize("type", TYPES)
@pytest.mark.parametrize("n", [1 << 16, 3**10, on_gpu(1 << 22), on_gpu(5**9)])
def test_single_precision_holds_at_great_lengths(n, type):
    x = random_array(n + (type == 1), "float32")
    expected = by_scipy("dct", x, type=type)
    error = ng.to_host(ng.fft.dct(ng.to_device(x), type)) - expected
    assert np.linalg.norm(error) < 6 * np.finfo("float32").eps * np.linalg.norm(expected)


@pytest.mark.parametrize("type", [2, 3])
@pytest.mark.parametrize("n", only_these_in_ci([*POWERS, 1 << 14, 1 << 15], [32, 1024]))
def test_one_kernel_rounds_about_as_well_as_scipy(n, type):
    x = random_array((max(8192 // n, 1), n), "float32")
    exact = by_scipy("dst", x, type=type)
    found = ng.to_host(ng.fft.dst(ng.to_device(x), type))
    assert np.linalg.norm(found - exact) < 1.3 * np.linalg.norm(scipy.fft.dst(x, type) - exact)


@pytest.mark.parametrize("dtype", only_these_in_ci(DTYPES, ["int16", "float16", "complex128"]))
def test_dtypes(dtype):
    check("dctn", mirror(Layout((4, 5), dtype)))


def test_out_of_another_dtype():
    check("dstn", mirror(Layout((4, 5), "float32")), lambda shape, _: Layout(shape, "complex64"))


@pytest.mark.parametrize("type", TYPES)
@pytest.mark.parametrize("n", [5, 32])
def test_out_may_overlap_the_input(n, type):
    x = mirror(Layout((n, n), "float32"))
    check("dctn", x, x, type=type)
    for other in ({"offset": 4}, {"order": (1, 0)}):
        both = [Layout((n, n), "float32"), Layout((n, n), "float32", **other)]
        check("dst", *mirrors(both, [noise(), noise(1)]), type=type)


def test_a_batch_of_many_axes():
    check("dct", mirror(Layout((2,) * 6 + (4,), "float32", padding=1)))


def test_no_axes_give_a_copy():
    x = ng.to_device(np.arange(3))
    assert ng.to_host(ng.fft.dctn(x, axes=())).tolist() == [0, 1, 2]


def test_overwrite_x_and_stream(new_stream):
    x, stream = mirror(Layout((4, 8), "float32")), new_stream()
    result = ng.fft.idct(x.device, overwrite_x=True, stream=stream)
    assert ng.raw_stream(result.stream) == ng.raw_stream(stream)
    assert_close(ng.to_host(result), by_scipy("idct", x.host), "float32")


@pytest.mark.emulated
@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("type", TYPES)
def test_no_axis_needs_a_copy(type, axis, emulator):
    x = ng.zeros((9, 9, 10), "float32")
    before = emulator.calls["cuLaunchKernelEx"]
    ng.fft.dct(x, type, axis=axis)
    # Type 3 also clears the two imaginary parts that a real signal cannot have.
    assert emulator.calls["cuLaunchKernelEx"] - before <= 2 + (type == 3)


ERRORS = [
    ("dct", {"type": 5}, ValueError),
    ("dst", {"type": 2.0}, TypeError),
    ("dct", {"type": 1, "n": 1}, ValueError),
    ("dct", {"n": 0}, ValueError),
    ("dct", {"n": -1}, ValueError),
    ("dct", {"n": 2.0}, TypeError),
    ("idct", {"axis": 2}, np.exceptions.AxisError),
    ("idst", {"norm": "unit"}, ValueError),
    ("dctn", {"axes": (0, -2)}, ValueError),
    ("dctn", {"axes": (0, 2)}, ValueError),
    ("dctn", {"axes": (0.5,)}, ValueError),
    ("dstn", {"s": (2, 2, 2)}, ValueError),
    ("dstn", {"s": (2, 0)}, ValueError),
    ("idctn", {"s": 2, "axes": (0, 1)}, ValueError),
]


@pytest.mark.parametrize("library", [ng, ref], ids=["device", "reference"])
class TestErrors:
    @pytest.mark.parametrize(("name", "arguments", "error"), ERRORS)
    def test_arguments(self, library, name, arguments, error):
        with pytest.raises(error):
            getattr(library.fft, name)(library.empty((3, 4), "float32"), **arguments)

    def test_out(self, library):
        x = library.empty(4, "complex64")
        with pytest.raises(ValueError, match="shape"):
            library.fft.dct(x, out=library.empty(5, "complex64"))
        with pytest.raises(TypeError, match="same_kind"):
            library.fft.dct(x, out=library.empty(4, "float32"))


def test_errors_come_before_any_launch(emulator):
    x = ng.empty((1, 4), "int16")
    with no_copies(emulator), pytest.raises(ValueError, match="at least 2 points"):
        ng.fft.dctn(x, 1, axes=(1, 0))


def test_a_host_array_is_refused():
    with pytest.raises(TypeError, match="to_device"):
        ng.fft.dct(np.ones(4))
