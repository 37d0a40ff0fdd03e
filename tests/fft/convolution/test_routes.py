"""Short taps go direct, and middling ones in tiles that a block holds."""

import numpy as np
import pytest
import scipy.signal
from hypothesis import given
from hypothesis import strategies as st

import numbagpu as ng
from tests.fft.block.test_any_length import is_alone, kernels  # noqa: F401
from tests.helpers import on_gpu
from tests.runtime.helpers import random

MODES = st.sampled_from(["full", "same", "valid"])


def whole_numbers(shape, dtype):
    return np.round(9 * random(shape, dtype))


@pytest.mark.parametrize(
    ("taps", "dtype"),
    [((3, 3), "float32"), ((2, 4), "complex64"), ((5,), "float64"), on_gpu((3, 2, 3), "float32")],
)
@given(st.data(), MODES, st.sampled_from([1, -1]))
def test_short_taps_are_exact(taps, dtype, data, mode, step):
    a = whole_numbers([data.draw(st.sampled_from([n + 1, 33, 70])) for n in taps], dtype)
    b = whole_numbers(taps, dtype)
    found = ng.fft.correlate(ng.to_device(a)[::step], ng.to_device(b), mode)
    assert np.array_equal(ng.to_host(found), scipy.signal.correlate(a[::step], b, mode, "direct"))


@pytest.mark.parametrize("axis", [0, 1])
def test_each_line_may_have_its_own_taps(axis, kernels):  # noqa: F811
    a, b = (
        whole_numbers((40, 40), "float32"),
        np.moveaxis(whole_numbers((3, 40), "float32"), 0, axis),
    )
    found = ng.fft.convolve(ng.to_device(a), ng.to_device(b.copy()), "same", axis)
    assert is_alone(kernels, "direct")
    expected = scipy.signal.fftconvolve(a.astype(float), b.astype(float), "same", axis)
    assert np.array_equal(ng.to_host(found), expected.round())


def test_a_nan_reaches_only_its_neighbours_and_out_may_be_the_signal():
    host = np.ones((9, 40), "float32")
    host[0, 0] = np.nan
    x = ng.to_device(host)
    ng.fft.convolve(x, ng.ones((3, 3), dtype="float32"), "same", out=x)
    expected = scipy.signal.convolve2d(host, np.ones((3, 3)), "same")
    assert np.array_equal(ng.to_host(x), expected, equal_nan=True)


@pytest.mark.parametrize(
    ("shape", "taps", "dtype"),
    [
        ((3, 50, 50), (3, 15, 15), "complex64"),
        ((1, 150, 199), (1, 15, 13), "float32"),
        on_gpu((2, 1001, 1203), (1, 31, 31), "float32"),
        on_gpu((2, 500, 333), (2, 12, 17), "float64"),
    ],
)
def test_tiles_take_one_kernel_besides_the_taps(shape, taps, dtype, kernels, monkeypatch):  # noqa: F811
    monkeypatch.setattr("numbagpu.fft.convolution.linear._PASSES_COST", 100)
    a, b = random(shape, dtype), random(taps, dtype)
    x = ng.to_device(a)
    expected = scipy.signal.fftconvolve(a, b[:, ::-1, ::-1].conj(), "same", (1, 2))
    for out in None, x:
        found = ng.to_host(ng.fft.correlate(x, ng.to_device(b), "same", (1, 2), out=out))
        assert np.abs(found - expected).max() < 10 * np.finfo(dtype).eps * np.abs(expected).max()
    assert kernels.count("over_tiles") == 4 and "over_rows" not in kernels


@pytest.mark.parametrize(
    ("shape", "axes"), [((100, 5), (0,)), ((12, 70), (0, 1)), on_gpu((40000, 2), (0,))]
)
def test_a_single_result_lands_in_place_whatever_the_stride_of_its_axis(shape, axes):
    a, b = random(shape, "complex64"), random(shape, "float32")
    operands = ng.to_device(a), ng.to_device(b), "valid", axes
    expected = scipy.signal.fftconvolve(a, b, "valid", axes)
    assert np.allclose(ng.to_host(ng.fft.convolve(*operands)), expected, atol=1e-2)
    around, place = np.zeros((9, 15), "complex64"), np.s_[8:9:2, 5 : 5 + 2 * expected.shape[1] : 2]
    found = ng.to_device(around)
    ng.fft.convolve(*operands, out=found[place])
    around[place] = expected
    assert np.allclose(ng.to_host(found), around, atol=1e-2)
