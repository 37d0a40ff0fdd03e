"""istft against SciPy's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import numbagpu as ng
from tests import strategies
from tests.helpers import mirror
from tests.signal.comparing import OnDevice, assert_close, compare, fewer, signal


@fewer
@given(st.data(), st.booleans(), st.booleans(), st.sampled_from(["spectrum", "psd"]))
def test_any_layout(data, is_onesided, boundary, scaling):
    nperseg = data.draw(st.integers(4, 12))
    nfft = data.draw(st.integers(nperseg, 14))
    sizes = [data.draw(st.integers(1, 7)), nfft // 2 + 1 if is_onesided else nfft, 2]
    order = data.draw(st.permutations(range(data.draw(st.integers(2, 3)))))
    dtype = data.draw(st.sampled_from(["complex64", "complex128", "float32"]))
    z = mirror(data.draw(strategies.layouts(tuple(sizes[k] for k in order), dtype)))
    samples = np.random.default_rng(nperseg).uniform(0.5, 1, nperseg)
    window = data.draw(st.sampled_from(["hamming", samples, OnDevice(samples)]))
    noverlap, axes = data.draw(st.integers(0, nperseg - 1)), (order.index(0), order.index(1))
    compare("istft", z, 3.0, window, nperseg, noverlap, nfft, is_onesided, boundary, *axes, scaling)


@pytest.mark.parametrize("noverlap", [0, 9, 14, 15])
def test_both_sides_of_the_switch_to_a_reduction(noverlap):
    compare("istft", signal((2, 9, 20), "complex64"), window="hamming", noverlap=noverlap)


def test_it_inverts_stft_with_a_window_on_the_device():
    x, options = signal((2, 640)), {"window": ng.to_device(np.hamming(64)), "scaling": "psd"}
    z = ng.signal.stft(x.device, 8.0, nperseg=64, **options)[2]
    assert_close(ng.signal.istft(z, 8.0, **options)[1], x.host)


@pytest.mark.parametrize("count", [0, 1, 2, 30])
@pytest.mark.parametrize("boundary", [False, True])
def test_it_warns_exactly_when_scipy_does(count, boundary):
    for window, noverlap in ("hann", 0), ("hann", 4), ("boxcar", -2), ("boxcar", 0):
        z = signal((5, count), "complex128")
        if count or noverlap >= 0:
            compare("istft", z, window=window, noverlap=noverlap, boundary=boundary)


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"time_axis": 0}, "must differ"),
        ({"nperseg": 12}, "at least nperseg"),
        ({"noverlap": 8}, "below nperseg"),
        ({"window": np.ones(7)}, "a frame has 8"),
        ({"scaling": "density"}, "scaling must be one of"),
    ],
)
def test_errors(options, text):
    z = signal((5, 3), "complex64").device
    with pytest.raises(ValueError, match=text):
        ng.signal.istft(z, **options)
    with pytest.raises(ValueError, match="an axis of bins"):
        ng.signal.istft(z[0])
