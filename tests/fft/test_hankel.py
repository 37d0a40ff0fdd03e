"""fht, ifht and fhtoffset, against SciPy in double precision."""

import math

import numpy as np
import pytest
import scipy.fft
from hypothesis import given
from hypothesis import strategies as st
from numpy.exceptions import AxisError

import numbagpu as ng
from numbagpu import reference as ref
from tests.helpers import (
    Layout,
    assert_same_form,
    assert_within,
    mirror,
    random_array,
    widen,
)
from tests.strategies import inputs, layouts

NAMES = ["fht", "ifht"]
SPACINGS = st.floats(0.02, 0.3) | st.floats(-0.3, -0.02)
ORDERS, OFFSETS, BIASES = st.floats(-0.4, 6), st.floats(-2, 2), st.floats(-0.3, 0.3)
BOTH = pytest.mark.parametrize("library", [ng, ref])


def check(name, x, numbers, out=None):
    transform = getattr(scipy.fft, name)
    form, expected = transform(x.host, *numbers), transform(widen(x.host), *numbers)
    mirrored = getattr(ref.fft, name)(x.host, *numbers)
    out = mirror(out(form.shape, form.dtype), math.nan) if callable(out) else out
    result = getattr(ng.fft, name)(x.device, *numbers, out=out.device if out else None)
    # The coefficients' phases run to hundreds of radians, and are rounded as such.
    eps = 1e-4 if form.dtype == "float32" else 1e-9
    for found in mirrored, out.written() if out else ng.to_host(result):
        assert_same_form(found, form)
        assert_within(found, expected, eps * np.abs(expected).max(initial=0))
    if out is not x:
        x.assert_untouched()


@pytest.mark.parametrize("shape", [(1,), (2,), (3, 10), (2, 63), (0, 5)])
@given(
    name=st.sampled_from(NAMES),
    numbers=st.tuples(SPACINGS, ORDERS, OFFSETS, st.just(0) | BIASES),
    in_place=st.booleans(),
)
def test_any_numbers(name, shape, numbers, in_place):
    x = mirror(Layout(shape, "float64"))
    check(name, x, numbers, x if in_place else None)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int16"])
@pytest.mark.parametrize("n", [31, 32, 256])
@given(data=st.data())
def test_any_views(n, dtype, data):
    batch = data.draw(st.sampled_from([(), (3,), (2, 3)]))
    x = mirror(data.draw(inputs([dtype], st.just((*batch, n)))))
    numbers = data.draw(st.tuples(st.floats(0.02, 0.05), ORDERS, OFFSETS, st.just(0) | BIASES))
    out = data.draw(st.sampled_from([None, lambda *form: data.draw(layouts(*form))]))
    check(data.draw(st.sampled_from(NAMES)), x, numbers, out)


@given(dln=SPACINGS, mu=ORDERS, initial=OFFSETS, bias=BIASES)
def test_offsets(dln, mu, initial, bias):
    expected = scipy.fft.fhtoffset(dln, mu, initial, bias)
    for library in ng, ref:
        assert library.fft.fhtoffset(dln, mu, initial, bias) == pytest.approx(expected, abs=1e-11)


@BOTH
@pytest.mark.parametrize(("name", "mu"), [("fht", -3.5), ("ifht", -2.5)])
def test_a_singular_transform_warns_every_time(library, name, mu):
    host = random_array(10, "float64")
    with pytest.warns(UserWarning, match="singular"):
        expected = getattr(scipy.fft, name)(host, 0.1, mu, bias=0.5)
    for _ in range(2):
        with pytest.warns(UserWarning, match="singular") as caught:
            result = getattr(library.fft, name)(library.to_device(host), 0.1, mu, bias=0.5)
        assert caught.pop(UserWarning).filename == __file__
        assert_within(library.to_host(result), expected, 1e-10)


@pytest.mark.parametrize(
    ("name", "mu", "bias"),
    [("fht", -4, 1), ("ifht", -1, 0), ("fht", -2.5, 0.5), ("ifht", -3.5, 0.5), ("fht", -4.2, 1.5)],
)
def test_orders_at_and_between_the_poles(name, mu, bias):
    check(name, mirror(Layout((10,), "float64")), (0.1, mu, 0, bias))


def test_a_graph_keeps_coefficients_made_during_its_capture():
    host = random_array(10, "float64")
    x = ng.to_device(host)
    with ng.Graph() as graph:
        result = ng.fft.fht(x, 0.125, 1.5, bias=0.25)
    ng.cache.clear()
    ng.fft.fht(x, 0.25, 2.5, bias=0.5)
    graph.launch()
    assert_within(ng.to_host(result), scipy.fft.fht(host, 0.125, 1.5, bias=0.25), 1e-10)
    graph.close()


@BOTH
@pytest.mark.parametrize(
    ("shape", "dtype", "numbers", "error", "message"),
    [
        (4, "complex64", (1, 0), TypeError, "real"),
        ((), "float32", (1, 0), AxisError, "axis"),
        (0, "float32", (1, 0), ValueError, "point"),
        (4, "float32", (0, 0), ValueError, "dln cannot be 0"),
        (4, "float32", (1, math.nan), ValueError, "mu must be finite"),
        (4, "float32", (1, 0, 1j), TypeError, "offset must be"),
        (4, "float32", (1, 0, 0, [1, 2]), TypeError, "bias must be one"),
    ],
)
def test_errors(library, shape, dtype, numbers, error, message):
    with pytest.raises(error, match=message):
        library.fft.fht(library.empty(shape, dtype), *numbers)
