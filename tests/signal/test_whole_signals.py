"""hilbert and resample against SciPy's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import numbagpu as ng
from tests.helpers import random_array
from tests.signal.comparing import (
    OnDevice,
    assert_close,
    compare,
    fewer,
    scipy_signal,
    signal,
    signals,
)


@fewer
@given(signals(["float32", "float64", "int16"]), st.sampled_from([None, 1, 2, 15, 20, 70]))
def test_hilbert(x, n):
    compare("hilbert", x[0], n, x[1])


def test_hilbert_at_a_length_that_fits_a_thread_block():
    compare("hilbert", signal((3, 64)))
    compare("hilbert", signal((3, 50)), 64)


@fewer
@given(signals(), st.integers(1, 70), st.sampled_from(["time", "freq"]), st.data())
def test_resample(x, num, domain, data):
    x, axis = x
    weights = random_array(
        x.host.shape[axis], data.draw(st.sampled_from(["float32", "complex128"]))
    )
    window = data.draw(st.sampled_from([None, "hann", weights, OnDevice(weights)]))
    if x.host.dtype.kind == "i":  # SciPy cannot halve a bin of integers.
        domain = "time"
    precision = np.float32  # SciPy takes some steps in the precision of the narrower operand.
    compare("resample", x, num, None, axis, window, domain, precision=precision)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_the_nyquist_bin_for_each_parity(dtype):
    for n in 1, 2, 7, 8:
        for num in 1, 2, 7, 8, 9, 12:
            compare("resample", signal((2, n), dtype), num, axis=1)


@pytest.mark.parametrize("window", [5.0, ("tukey", 0.5), lambda f: np.exp(-f * f)])
def test_resample_takes_other_windows(window):
    compare("resample", signal(20, "float64"), 12, window=window)


def test_resample_gives_times():
    t = 2 + np.arange(20) / 8
    for times in t, list(t), OnDevice(t), OnDevice(np.arange(20, dtype=np.int32)):
        compare("resample", signal(20), 12, times)


def test_empty_batches():
    compare("hilbert", signal((0, 5)))
    compare("hilbert", signal((2, 0)), 4)
    compare("resample", signal((5, 0)), 3)


def test_out_may_overlap_the_signal():
    host = random_array((2, 20), "complex64")
    z = ng.to_device(host)
    assert ng.signal.hilbert(z.imag, out=z) is z
    assert_close(z, scipy_signal.hilbert(host.imag))
    z = ng.to_device(host)
    out = z[:, 3:15]
    assert ng.signal.resample(z, 12, [0, 1], axis=1, out=out)[0] is out
    assert_close(out, scipy_signal.resample(host, 12, axis=1))


def test_errors():
    x = signal(20).device
    for call, kind, text in [
        (lambda: ng.signal.hilbert(x + 1j), ValueError, "must be real"),
        (lambda: ng.signal.hilbert(x, 0), ValueError, "at least 1"),
        (lambda: ng.signal.hilbert(x, out=x), TypeError, "complex64"),
        (lambda: ng.signal.resample(x, 0), ValueError, "at least 1"),
        (lambda: ng.signal.resample(x, 5, domain="space"), ValueError, "domain must be"),
        (lambda: ng.signal.resample(x, 5, window=np.ones(5)), ValueError, "each of the 20 bins"),
        (lambda: ng.signal.resample(x, 5, [0]), IndexError, "at least two"),
        (lambda: ng.signal.resample(x, 5, out=x), ValueError, "out has shape"),
    ]:
        with pytest.raises(kind, match=text):
            call()
