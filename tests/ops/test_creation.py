"""The functions that make arrays, against NumPy."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import numbagpu as ng
from tests import strategies
from tests.helpers import assert_identical, assert_same_error, assert_same_strides, mirror

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
bounds = st.integers(-40, 40) | st.floats(-40, 40)


@given(bounds, bounds, st.sampled_from([1, -1, 3, 0.1, -0.7]), st.sampled_from([None, "f4", "i2"]))
@example(0, 300, 1, "uint8")
@example(9, 0, -2, "uint8")
@example(0.3, 90, 0.1, "float16")
@example(0, 2, 1, "bool")
@example(0.5, 3, 1, "complex64")
@example(2**62, 2**62 + 3, 1, None)
@example(0, 1e-300, 1e300, None)
@example(np.float32(1), np.int8(4), 1, None)
def test_arange(start, stop, step, dtype):
    made = ng.arange(start, stop, step, dtype=dtype)
    assert_identical(ng.to_host(made) + 0, np.arange(start, stop, step, dtype=dtype) + 0)


@given(bounds, bounds, st.integers(0, 70), st.booleans(), st.sampled_from([None, "f2", "i4"]))
@example(0, 5e-324, 9, True, None)
@example(-3, 7, 31, True, "i4")
@example(1j, 2, 5, True, None)
@example(np.float32(0.1), 2, 7, False, None)
def test_linspace(start, stop, num, endpoint, dtype):
    made = ng.linspace(start, stop, num, endpoint=endpoint, dtype=dtype)
    expected = np.linspace(start, stop, num, endpoint=endpoint, dtype=dtype)
    assert_identical(ng.to_host(made) + 0, expected + 0)


@given(st.integers(0, 9), st.none() | st.integers(0, 9), st.integers(-10, 10))
def test_eye(rows, columns, k):
    assert_identical(ng.to_host(ng.eye(rows, columns, k=k)), np.eye(rows, columns, k))


@given(strategies.inputs(["float16"], strategies.shapes(1, 3)), st.integers(-5, 5), st.booleans())
def test_triangles(layout, k, is_lower):
    x, name = mirror(layout), "tril" if is_lower else "triu"
    assert_identical(ng.to_host(getattr(ng, name)(x.device, k=k)), getattr(np, name)(x.host, k))


def test_a_triangle_in_place_and_past_the_corner():
    host = np.arange(70 * 70, dtype="float32").reshape(70, 70)
    x = ng.asarray(host)
    assert_identical(ng.to_host(ng.tril(x, 10**30)), host)
    assert_identical(ng.to_host(ng.triu(x.T, out=x)), np.triu(host.T))


@pytest.mark.parametrize(
    ("value", "dtype"),
    [(True, None), (3, None), (1j, None), (np.int8(2), None), (2.5, "int16"), (1.5, BFLOAT16)],
)
def test_full(value, dtype):
    assert_identical(ng.to_host(ng.full((2, 3), value, dtype=dtype)), np.full((2, 3), value, dtype))
    assert_identical(ng.to_host(ng.ones((), dtype=dtype)), np.ones((), dtype))


@given(strategies.outputs(["float32"], strategies.shapes(0, 3)), st.sampled_from([None, BFLOAT16]))
def test_likes(layout, dtype):
    x = mirror(layout)
    for name, value in ("zeros_like", ()), ("ones_like", ()), ("full_like", (2.5,)):
        made, expected = (getattr(xp, name)(a, *value, dtype=dtype) for xp, a in pairs(x))
        assert_identical(ng.to_host(made), expected)
        assert_same_strides(made, expected)
    assert_same_strides(*(xp.empty_like(a, dtype=dtype) for xp, a in pairs(x)))


def pairs(x):
    return (ng, x.device), (np, x.host)


def test_a_value_may_be_on_the_device():
    three = ng.asarray(3, dtype="int8")
    assert_identical(ng.to_host(ng.full(2, three)), np.int8([3, 3]))
    assert_identical(ng.to_host(ng.full_like(ng.zeros(2), three)), np.full(2, 3.0))
    assert ng.arange(three).tolist() == [0, 1, 2]


@pytest.mark.parametrize("options", [{}, {"indexing": "ij"}, {"sparse": True}, {"copy": False}])
@pytest.mark.parametrize("count", [0, 1, 3])
def test_meshgrid(count, options):
    axes = [np.arange(2), np.linspace(0, 1, 3), np.arange(4)][:count]
    grids = ng.meshgrid(*map(ng.asarray, axes), **options)
    for grid, expected in zip(grids, np.meshgrid(*axes, **options), strict=True):
        assert_identical(ng.to_host(grid), expected)


def test_asarray_copies_only_if_it_must_or_is_told_to():
    x = ng.asarray([1, 2], dtype="float32")
    assert ng.asarray(x, dtype="float32", device=x.device, copy=False) is x
    assert ng.from_dlpack(x) is x.to_device(x.device) is ng.astype(x, x.dtype, copy=False) is x
    ng.asarray(x, copy=True).fill(0)
    assert_identical(ng.to_host(ng.asarray(x, "float64")), np.float64([1, 2]))
    assert ng.asarray([[x[1], 5], x]).tolist() == [[2, 5], [1, 2]]
    for given_, dtype in ([1], None), (np.ones(2), None), (x, "float64"):
        with pytest.raises(ValueError, match="copy=False"):
            ng.asarray(given_, dtype, copy=False)
    with pytest.raises(TypeError, match="mask"):
        ng.asarray(np.ma.array([1]))


MAKERS = {
    "arange": (3,),
    "asarray": ([1],),
    "empty": (3,),
    "eye": (3,),
    "from_dlpack": (np.ones(2),),
    "full": (3, 1),
    "linspace": (0, 1, 3),
    "ones": (3,),
    "zeros": (3,),
    "fftfreq": (3,),
    "rfftfreq": (3,),
}


@pytest.mark.parametrize("name", MAKERS)
def test_devices_and_streams(name, new_stream):
    make, arguments = getattr(ng.fft if "fft" in name else ng, name), MAKERS[name]
    stream, devices = new_stream(), ng.__array_namespace_info__().devices()
    for device in devices[0], 0, "cuda", "cuda:0":
        made = make(*arguments, device=device, stream=stream)
        assert (made.device, ng.raw_stream(made.stream)) == (devices[0], ng.raw_stream(stream))
    assert make(*arguments, device=devices[-1]).device == devices[-1]
    for device, message in ("cpu", "to_host"), (len(devices), "no device"):
        with pytest.raises(ValueError, match=message):
            make(*arguments, device=device)


@pytest.mark.parametrize(
    "call",
    [
        lambda xp: xp.arange(0, 5, 0),
        lambda xp: xp.arange(0, np.inf),
        lambda xp: xp.arange(2**62),
        lambda xp: xp.arange(3, dtype=bool),
        lambda xp: xp.arange(300, 303, dtype="uint8"),
        lambda xp: xp.linspace(0, 1, -1),
        lambda xp: xp.linspace(0, 1, 2.5),
        lambda xp: xp.eye(-1),
        lambda xp: xp.full(2, 300, dtype="uint8"),
        lambda xp: xp.full_like(xp.zeros(2, dtype="uint8"), -1),
        lambda xp: xp.meshgrid(xp.zeros(2), indexing="yx"),
    ],
)
def test_errors(call):
    assert_same_error(lambda: call(np), lambda: call(ng))
