"""Welch's estimate of the power spectral density of a long signal."""

from typing import Any

import numpy as np
import scipy.signal
from numpy.typing import NDArray

import numbagpu as ng


def summed_power(samples: ng.Array, window: ng.Array) -> Any:
    """Over the whole frames that lie end to end in the samples."""
    frames = samples[: samples.size - samples.size % window.size].reshape(-1, window.size)
    spectra = ng.fft.rfft((frames - frames.mean(axis=1, keepdims=True)) * window)
    return (abs(spectra) ** 2).sum(axis=0)


@ng.fuse
def welch(signal: ng.Array, window: ng.Array, rate: float) -> Any:
    """The one-sided density, from frames that overlap by half. The window's length is even."""
    hop = window.size // 2
    # Every other frame lies end to end, so two views hold all the frames with no copy.
    power = summed_power(signal, window) + summed_power(signal[hop:], window)
    density = power / (window**2).sum() * (2 / (rate * (signal.size // hop - 1)))
    density[::hop] /= 2  # The first and last bins have no negative twins.
    return density


def noisy_tone(samples: int, rate: float) -> NDArray[np.float32]:
    """A tone of 3 kHz in white noise, with an offset for the detrending to remove."""
    signal = np.random.default_rng(0).standard_normal(samples, np.float32)
    signal += 5 + np.sin(2 * np.pi * 3000 / rate * np.arange(samples))
    return signal


def main(samples: int = 1 << 24, length: int = 1024, rate: float = 48_000.0) -> None:
    signal = noisy_tone(samples, rate)
    window = scipy.signal.get_window("hann", length).astype(np.float32)

    density = ng.to_host(welch(ng.asarray(signal), ng.asarray(window), rate))

    frequencies, expected = scipy.signal.welch(signal.astype(float), rate, "hann", length)
    np.testing.assert_allclose(density, expected, rtol=1e-4)
    print(f"The {density.dtype} spectrum peaks at {frequencies[density.argmax()]:.0f} Hz.")


if __name__ == "__main__":
    main()
