"""Richardson-Lucy deconvolution of an image whose blur is known."""

from typing import Any

import numpy as np
import scipy.signal
from numpy.typing import NDArray

import numbagpu as ng


def deconvolve(image: ng.Array, psf: ng.Array, iterations: int) -> Any:
    """The image is positive, and the point spread function has odd sides and a sum of 1."""
    estimate, mirrored = image, ng.flip(psf).copy()  # Or each convolution would copy the view.
    for _ in range(iterations):
        ratio = image / ng.fft.convolve(estimate, psf, "same")
        estimate = estimate * ng.fft.convolve(ratio, mirrored, "same")
    return estimate


def blurred_stars(n: int, width: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Stars on a dim sky as seen through a lopsided blur, and that blur."""
    rng = np.random.default_rng(0)
    sky = 1 + 100 * (rng.random((n, n), np.float32) < 0.01).astype(np.float32)
    x, y = np.meshgrid(*[np.linspace(-3, 3, width)] * 2)
    psf = np.exp(-((x - 0.5) ** 2 + x * y + y**2)).astype(np.float32)
    psf /= psf.sum()
    return scipy.signal.fftconvolve(sky, psf, "same"), psf


def main(n: int = 1024, width: int = 31, iterations: int = 20) -> None:
    image, psf = blurred_stars(n, width)

    sharp = ng.to_host(deconvolve(ng.asarray(image), ng.asarray(psf), iterations))

    expected, taps = image.astype(float), psf.astype(float)
    for _ in range(iterations):
        ratio = image / scipy.signal.convolve(expected, taps, "same")
        expected *= scipy.signal.correlate(ratio, taps, "same")
    np.testing.assert_allclose(sharp, expected, rtol=1e-3)
    print(f"The peak rose from {image.max():.1f} to {sharp.max():.1f}, in {sharp.dtype}.")


if __name__ == "__main__":
    main()
