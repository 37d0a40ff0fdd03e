"""A radar's matched filter, and the search for the strongest echo of each pulse."""

from typing import Any

import numpy as np
import scipy.signal
from numpy.typing import NDArray

import numbagpu as ng


@ng.fuse
def strongest_echoes(received: ng.Array, chirp: ng.Array) -> tuple[Any, Any]:
    """The delay, in samples, and the power of the best match in each row."""
    samples = received.shape[1]
    compressed = ng.fft.spectral_filter(received, ng.fft.fft(chirp, samples).conj())
    # The filter is circular, so at later delays the chirp would wrap round.
    power = abs(compressed[:, : samples - chirp.size + 1]) ** 2
    return power.argmax(axis=1), power.max(axis=1)


def noisy_echoes(pulses: int, samples: int, length: int) -> tuple[NDArray[Any], ...]:
    """Rows that each have one echo as strong as their noise, the chirp, and the true delays."""
    rng = np.random.default_rng(0)
    chirp = np.exp(1j * np.pi * (np.arange(length) - length / 2) ** 2 / length).astype(np.complex64)
    noise = rng.standard_normal((pulses, 2 * samples), np.float32) * np.float32(0.5**0.5)
    received, delays = noise.view(np.complex64), rng.integers(samples - length + 1, size=pulses)
    for row, delay in zip(received, delays, strict=True):
        row[delay : delay + length] += chirp
    return received, chirp, delays


def main(pulses: int = 2048, samples: int = 4096, length: int = 256) -> None:
    received, chirp, true_delays = noisy_echoes(pulses, samples, length)

    delays, powers = map(ng.to_host, strongest_echoes(ng.asarray(received), ng.asarray(chirp)))

    compressed = scipy.signal.fftconvolve(received, chirp[None, ::-1].conj(), "valid", axes=1)
    np.testing.assert_array_equal(delays, abs(compressed).argmax(axis=1))
    np.testing.assert_allclose(powers, abs(compressed).max(axis=1) ** 2, rtol=1e-5)
    print(f"{(delays == true_delays).sum()} of {pulses} echoes were found, in {powers.dtype}.")


if __name__ == "__main__":
    main()
