"""Reductions and cumulative functions, against NumPy."""

import math
import warnings

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import numbagpu as ng
from tests import strategies
from tests.helpers import (
    DTYPES,
    assert_equal,
    assert_identical,
    assert_same_error,
    assert_same_form,
    error_of,
    mirror,
    mirrors,
    noise,
    on_gpu,
    only_these_in_ci,
    random_array,
)

NAMES = [
    "all",
    "any",
    "argmax",
    "argmin",
    "count_nonzero",
    "max",
    "mean",
    "min",
    "prod",
    "std",
    "sum",
    "var",
]


def by_numpy(name, x, **options):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", RuntimeWarning)
        return np.asarray(getattr(np, name)(x, **options))


def check(name, x, host, **options):
    """Floats are compared with a result in double precision, within the rounding of their own."""
    if error_of(lambda: by_numpy(name, host, **options)):
        assert_same_error(
            lambda: by_numpy(name, host, **options), lambda: getattr(ng, name)(x, **options)
        )
        return
    found, expected = ng.to_host(getattr(ng, name)(x, **options)), by_numpy(name, host, **options)
    assert_same_form(found, expected)
    if expected.dtype.kind in "biu" or name in ("max", "min"):
        assert np.array_equal(found, expected, equal_nan=True)
        return
    wide = host.astype("complex128" if host.dtype.kind == "c" else "float64")
    exact, limits = by_numpy(name, wide, **options), np.finfo(found.dtype)
    if name.endswith("prod"):  # Unless it has left the range on the way.
        tolerance = 8 * limits.eps * max(host.size, 1) ** 0.5 * abs(exact) + limits.tiny**0.5
    else:
        tolerance = 16 * limits.eps * by_numpy(name, abs(wide), **options)
        tolerance += 16 * limits.eps * abs(exact)
    assert np.all((abs(found - exact) <= tolerance) | (np.isnan(found) & np.isnan(exact)))


@st.composite
def axes_of(draw, rank, is_single):
    if not rank or draw(st.sampled_from([True, False, False, False])):
        return None
    if is_single or draw(st.booleans()):
        return draw(st.integers(-rank, rank - 1))
    chosen = draw(st.lists(st.integers(0, rank - 1), unique=True))
    return draw(strategies.spellings(chosen, rank))


@pytest.mark.parametrize("name", only_these_in_ci(NAMES, ["argmax", "max", "sum", "var"]))
@given(strategies.inputs(["uint8", "float32", "complex128"]), st.booleans(), st.data())
def test_any_layout_and_axes(name, layout, keepdims, data):
    x, axis = mirror(layout), data.draw(axes_of(len(layout.shape), name.startswith("arg")))
    check(name, x.device, x.host, axis=axis, keepdims=keepdims)
    x.assert_untouched()


@pytest.mark.parametrize("dtype", only_these_in_ci(DTYPES, ["bool", "int8", "float16"]))
def test_every_reduction_of_a_dtype(dtype):
    host = random_array((3, 16), dtype)
    for name in *NAMES, "cumulative_sum", "cumulative_prod":
        if not (name.startswith("cum") and np.__version__.startswith("2.0.")):
            check(name, ng.to_device(host), host, axis=1)


# One thread, a team, a block, and several parts for each result; along rows and across them.
SHAPES = [(5000, 3), (301, 64), (7, 4099), (2, 40000), (9000, 8), (600, 256)]
SHAPES += [on_gpu(shape) for shape in ((1 << 24, 3), (3, 1 << 24), (4099, 8192), (1 << 18, 100))]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_each_way_of_spreading_the_work(shape):
    host = random_array(shape, "int32") >> 20  # With ties.
    x = ng.to_device(host)
    for axis in None, 0, 1:
        for name in "sum", "argmax":
            check(name, x, host, axis=axis)
    check("argmin", x.T, host.T)
    for axis in 0, 1:
        assert_identical(ng.to_host(ng.cumulative_sum(x, axis)), np.cumsum(host, axis))


def test_indices_of_64_bits(long_indices):
    host = random_array((3, 50, 700), "int16")
    x = ng.to_device(host)
    check("argmax", x[:, ::2], host[:, ::2])
    check("count_nonzero", x, host, axis=1)
    assert_identical(ng.to_host(x.cumsum()), host.cumsum())


@pytest.mark.parametrize("n", [1 << 20, on_gpu((1 << 28) + 3)])
def test_sums_are_accurate_and_repeat(n):
    x = ng.fill(ng.empty(n, "float32"), 0.1)
    exact, first = n * float(np.float32(0.1)), float(x.sum())
    assert abs(first - exact) <= 3e-7 * exact
    assert abs(float(x[: n // 4 * 4].reshape(-1, 4).sum(axis=0)[1]) * 4 - exact) <= 4e-7 * exact
    assert abs(float(ng.cumulative_sum(x)[-1]) - exact) <= 1e-6 * exact
    y = ng.to_device(random_array(1 << 18, "float32"))
    assert len({ng.to_host(y.sum()).tobytes() for _ in range(3)}) == 1


def test_a_variance_far_from_zero():
    host = random_array(50_000, "float32") + np.float32(10_000)
    assert float(ng.to_device(host).var(ddof=1)) == pytest.approx(host.var(dtype="f8"), rel=1e-3)


@pytest.mark.parametrize("dtype", ["float32", on_gpu("float16"), on_gpu("complex128")])
@given(st.lists(st.sampled_from([math.nan, math.inf, -math.inf, 0, 1, 2]), min_size=1), st.data())
def test_nan_and_infinities(dtype, values, data):
    host = np.repeat(np.array(values, dtype), data.draw(st.sampled_from([1, 300])))
    for name in "max", "min", "argmax", "argmin":
        assert_equal(ng.to_host(getattr(ng, name)(ng.to_device(host))), by_numpy(name, host))
    assert math.isnan(float(ng.var(ng.to_device(host)))) == (not np.isfinite(host).all())


def test_empty_arrays_and_zeros():
    host = np.zeros((0, 3), "float32")
    for name in NAMES:
        for axis in 0, 1:
            check(name, ng.to_device(host), host, axis=axis)
    zeros = np.float32([-0.0, -0.0])
    assert_identical(ng.to_host(ng.sum(ng.to_device(zeros))), zeros.sum())
    assert_identical(ng.to_host(ng.to_device(zeros).cumsum()), zeros.cumsum())
    assert ng.to_host(ng.cumulative_prod(ng.zeros(0), include_initial=True)).tolist() == [1]


def test_dtypes():
    x = ng.to_device(np.uint8([200, 100, 2]))
    assert (x.sum().item(), x.sum(dtype="uint8").item()) == (302, 46)
    assert x.mean(dtype="float32").dtype == "float32"
    sixties = ng.full(3000, 60, "float16")
    assert sixties.sum(out=ng.zeros((), "float32")).item() == 180_000
    assert sixties.cumsum(out=ng.zeros(3000, "float32")).item(-1) == 180_000
    halves = ng.fill(ng.empty(70_000, ml_dtypes.bfloat16), 1)
    assert halves.sum().dtype == halves.dtype
    assert float(halves.mean()) == 1
    with pytest.warns(np.exceptions.ComplexWarning):
        assert ng.sum(ng.to_device([1 + 2j]), dtype="float64").item() == 1


@given(strategies.shapes(1, 3, empty=False), st.data())
def test_out_may_overlap(shape, data):
    axis = data.draw(st.integers(0, len(shape) - 1))
    for name, result in ("sum", shape[:axis] + shape[axis + 1 :]), ("cumulative_sum", shape):
        layouts = [data.draw(strategies.layouts(each, "int64")) for each in (shape, result)]
        x, out = mirrors(layouts, [noise(1), noise(2)])
        expected = getattr(x.host, "sum" if name == "sum" else "cumsum")(axis)
        assert getattr(ng, name)(x.device, axis, out=out.device) is out.device
        assert_identical(out.written(), expected)


@given(strategies.inputs(["int8", "float32"], strategies.shapes(1, 4)), st.booleans(), st.data())
def test_a_scan_of_any_layout(layout, initial, data):
    x, axis = mirror(layout), data.draw(st.integers(-len(layout.shape), len(layout.shape) - 1))
    expected = np.cumsum(x.host, axis)
    if initial:
        expected = np.insert(expected, 0, 0, axis)
    found = ng.to_host(ng.cumulative_sum(x.device, axis, include_initial=initial))
    assert_same_form(found, expected)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_bad_arguments():
    x = ng.zeros((2, 3))
    for call, error in [
        (lambda: x.sum(2), np.exceptions.AxisError),
        (lambda: x.sum((0, -2)), ValueError),
        (lambda: x.argmax((0, 1)), TypeError),
        (lambda: x.sum(0, out=ng.zeros(2)), ValueError),
        (lambda: x.mean(out=ng.zeros((), "int32")), TypeError),
        (lambda: ng.cumulative_sum(x), ValueError),
        (lambda: ng.sum(np.zeros(2)), TypeError),
    ]:
        with pytest.raises(error):
            call()
