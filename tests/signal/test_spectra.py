"""stft, spectrogram, welch, csd and periodogram against SciPy's."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.exceptions import AxisError

import numbagpu as ng
from numbagpu.signal import stored_frames, windows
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


@st.composite
def framings(draw):
    nperseg = draw(st.integers(5, 12))
    samples = np.random.default_rng(nperseg).uniform(0.5, 1, nperseg)
    names = st.sampled_from(["hann", "boxcar", "hamming_symmetric", ("kaiser", 4.0)])
    return {
        "fs": draw(st.sampled_from([1.0, 44100, 0.3])),
        "window": draw(names | st.just(samples) | st.just(samples).map(OnDevice)),
        "nperseg": nperseg,
        "noverlap": draw(st.none() | st.integers(-2, nperseg - 1)),
        "nfft": draw(st.none() | st.integers(nperseg, 15)),
        "detrend": draw(st.sampled_from([False, "constant", "linear"])),
        "return_onesided": draw(st.booleans()),
    }


scalings = st.sampled_from(["density", "spectrum"])
averages = st.sampled_from(["mean", "median"])


@fewer
@given(
    signals(["float32", "float64", "complex64"]),  # SciPy's odd extension overflows in integers.
    framings(),
    st.sampled_from(["zeros", "even", "odd", "constant", None]),
    st.booleans(),
    st.sampled_from(["spectrum", "psd"]),
)
def test_stft(x, framing, boundary, padded, scaling):
    compare("stft", x[0], axis=x[1], boundary=boundary, padded=padded, scaling=scaling, **framing)


@fewer
@given(signals(), framings(), scalings, st.sampled_from(["psd", "complex", "magnitude"]))
def test_spectrogram(x, framing, scaling, mode):
    compare("spectrogram", x[0], axis=x[1], scaling=scaling, mode=mode, **framing)


@fewer
@given(signals(), framings(), scalings, averages)
def test_welch(x, framing, scaling, average):
    compare("welch", x[0], axis=x[1], scaling=scaling, average=average, **framing)


@fewer
@given(signals(), framings(), averages, st.integers(8, 70))
def test_csd(x, framing, average, length):
    x, axis = x
    shape = list(x.host.shape)
    shape[axis] = length
    y = signal(shape, np.result_type(x.host.real, np.float32), seed=1)
    compare("csd", x, y, axis=axis, average=average, **framing)


@pytest.mark.parametrize("boundary", ["zeros", "even", "odd", "constant", None])
def test_every_boundary_with_a_trend(boundary):
    for nperseg in 8, 9:
        compare("stft", signal(45), nperseg=nperseg, boundary=boundary, detrend="linear")


@pytest.mark.parametrize("mode", ["angle", "phase"])
def test_angles(mode):
    options = {"nperseg": 12, "mode": mode, "detrend": False, "return_onesided": False}
    compare("spectrogram", signal((50, 2), "complex128"), axis=0, **options)


@pytest.mark.parametrize("nfft", [None, 20, 31, 40])
def test_a_periodogram_crops_or_pads(nfft):
    compare("periodogram", signal((2, 31)), 5.0, nfft=nfft)
    compare("periodogram", signal((2, 31)), window=np.hamming(min(nfft or 31, 31)), nfft=nfft)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("stft", {}),
        ("spectrogram", {}),
        ("welch", {}),
        ("welch", {"average": "median"}),
        ("welch", {"window": OnDevice, "return_onesided": False}),
    ],
)
def test_a_length_that_fits_a_thread_block(name, options):
    if "window" in options:
        options = options | {"window": OnDevice(np.hamming(64))}
    compare(name, signal((2, 700)), nperseg=64, **options)


@fewer
@given(signals(), framings(), st.sampled_from(["stft", "spectrogram", "welch", "csd"]))
def test_any_framing_in_a_thread_block(x, framing, name):
    x, axis = x
    other = [signal(x.host.shape, np.result_type(x.host.real, np.float32), 1)] * (name == "csd")
    compare(name, x, *other, axis=axis, **framing | {"nfft": 32})


def test_csd_broadcasts_and_is_real_for_one_object():
    x, y = signal((2, 1, 300)), signal((3, 300), seed=1)
    compare("csd", x, y, nperseg=64)
    assert compare("csd", y, y, nperseg=64)[1].dtype == np.float32


@pytest.mark.parametrize("name", ["stft", "welch", "csd"])
def test_frames_are_stored_some_at_a_time(name, monkeypatch):
    monkeypatch.setattr(stored_frames, "_MOST_BYTES", 3 * 2 * 10 * 4)
    signals = [signal((2, 83), seed=k) for k in range(1 + (name == "csd"))]
    compare(name, *signals, nperseg=10)


def test_the_median_is_nan_if_any_frame_has_one():
    x = random_array((2, 45), "float32")
    x[0, 3] = np.nan
    power = ng.to_host(ng.signal.welch(ng.to_device(x), nperseg=8, average="median")[1])
    assert np.isnan(power).tolist() == [[True] * 5, [False] * 5]


@pytest.mark.parametrize("dtype", ["bool", "int32", "float16", ml_dtypes.bfloat16])
def test_dtypes(dtype):
    x = random_array(45, dtype)
    expected = ng.reference.signal.stft(x, nperseg=8)[2]
    assert_close(ng.signal.stft(ng.to_device(x), nperseg=8)[2], expected)


def test_the_bins_are_adjacent_in_memory():
    z = ng.signal.stft(signal((45, 2)).device, nperseg=8, axis=0)[2]
    assert (z.shape, z.strides) == ((5, 2, 13), (8, 13 * 40, 40))


@pytest.mark.parametrize("name", ["stft", "welch", "csd"])
def test_a_function_detrends_what_scipy_would_give_it(name):
    shapes = []

    def detrend(frames):
        shapes.append(frames.shape)
        return frames - frames.max()

    signals = [signal((20, 2), seed=k) for k in range(1 + (name == "csd"))]
    compare(name, *signals, nperseg=8, axis=0, detrend=detrend)
    assert shapes[: len(shapes) // 2] == shapes[len(shapes) // 2 :]


def test_windows_of_every_kind(monkeypatch):
    x = signal(45)
    for window in ("general_cosine", [0.6, 0.4]), [1, 2, 3, 4, 4, 3, 2, 1], -np.ones(8, ">f4"):
        compare("stft", x, window=window, nperseg=8)
    host = np.ones(8)
    for host[0] in 2, 3:  # A table must not outlast the values that it was made from.
        compare("stft", x, window=host, nperseg=8)
    monkeypatch.setattr(windows, "LONGEST_TABLE", 4)
    compare("stft", x, window=np.hamming(8), nperseg=8)


@pytest.mark.parametrize("shape", [(0,), (3, 0), (0, 5, 2)])
def test_empty_signals(shape):
    x = signal(shape)
    for name in "stft", "welch", "periodogram":
        compare(name, x)
    if shape[-1]:
        compare("spectrogram", x, nperseg=2)
    else:
        with pytest.raises(ValueError, match="no samples"):
            ng.signal.spectrogram(x.device)
    compare("csd", x, signal((*shape[:-1], 4)))


def test_warnings_come_at_every_call_and_blame_the_caller():
    x = signal(8, "complex64").device
    for _ in range(2):
        with pytest.warns(UserWarning) as caught:
            ng.signal.stft(x)
        assert [warning.filename for warning in caught] == [__file__] * 2
        assert "nperseg = 8 is used" in str(caught[0].message)
        assert "return_onesided=False" in str(caught[1].message)


@pytest.mark.parametrize(
    ("name", "options", "text"),
    [
        ("stft", {"nperseg": 0}, "at least 1"),
        ("stft", {"noverlap": 8}, "below nperseg"),
        ("stft", {"nfft": 7}, "at least nperseg"),
        ("stft", {"boundary": "wrap"}, "boundary must be one of"),
        ("stft", {"scaling": "density"}, "scaling must be one of"),
        ("stft", {"window": np.ones((2, 4))}, "1-D"),
        ("stft", {"window": np.ones(7)}, "a frame has 8"),
        ("stft", {"window": np.ones(50), "nperseg": None}, "only 45"),
        ("stft", {"window": "square"}, "(?i)window"),
        ("spectrogram", {"mode": "power"}, "mode must be one of"),
        ("spectrogram", {"detrend": "cubic"}, "detrend must be"),
        ("welch", {"average": "mode"}, "average must be one of"),
        ("welch", {"fs": 0}, "positive"),
        ("welch", {"window": np.full(8, np.nan)}, "finite"),
        ("welch", {"detrend": lambda frame: frame[1:]}, "keep the shape"),
    ],
)
def test_what_scipy_refuses(name, options, text):
    x, options = signal(45), {"nperseg": 8} | options
    with pytest.raises(ValueError):
        getattr(scipy_signal, name)(x.host, **options)
    with pytest.raises(ValueError, match=text):
        getattr(ng.signal, name)(x.device, **options)


def test_other_errors():
    x = signal((2, 45)).device
    with pytest.raises(TypeError, match="to_device"):
        ng.signal.welch(np.ones(300))
    with pytest.raises(TypeError, match="must be real"):
        ng.signal.welch(x, window=np.ones(8, complex))
    with pytest.raises(TypeError, match="must return a CUDA array"):
        ng.signal.welch(x, nperseg=8, detrend=ng.to_host)
    with pytest.raises(AxisError):
        ng.signal.welch(x, axis=2)
    with pytest.raises(ValueError, match="broadcast"):
        ng.signal.csd(x, signal((3, 45)).device)
    with pytest.raises(ValueError, match="return_onesided=False"):
        ng.signal.csd(x, signal(45, "complex64").device, nperseg=8)
