"""The demo's computation: decode an image, tint it by a contraction, and blur it by the FFT."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import numbagpu
from numbagpu import reference

# A sepia tint, one row for each of red, green and blue. No row sums to more than 1.
TINT = np.array([[0.40, 0.50, 0.10], [0.26, 0.52, 0.09], [0.19, 0.35, 0.14]], np.float32)
OVER_CHANNELS = (((1,), (2,)), ((), ()))  # The dimensions that the tint contracts.


class Backend(NamedTuple):
    """Where the steps run. ``ng`` is ``numbagpu`` or ``numbagpu.reference``."""

    ng: Any
    device: str
    stream: Any
    low_pass: Callable[[Any, int, float, Any], None]


class Run(NamedTuple):
    """The decoded image, the (3, H, W) result scaled as by ``as_rgb``, and each step's time."""

    pixels: NDArray[Any]
    planes: NDArray[np.float32]
    seconds: dict[str, float]


def gpu_backend() -> Backend:
    from numba import cuda

    from numbagpu.cli.demo import low_pass

    return Backend(numbagpu, "gpu", cuda.stream(), low_pass.launch)


def host_backend() -> Backend:
    return Backend(reference, "cpu", None, low_pass_on_host)


def low_pass_on_host(spectrum: NDArray[Any], width: int, decay: float, stream: Any) -> None:
    """What the kernel in ``low_pass.py`` does."""
    fy = reference.fft.fftfreq(spectrum.shape[1], dtype=np.float32)
    fx = reference.fft.rfftfreq(width, dtype=np.float32)
    spectrum *= np.exp(-decay * (fy[:, None] ** 2 + fx**2))


def blur_sigma(image: NDArray[Any]) -> float:
    """The blur's standard deviation in pixels, chosen to be visible at any image size."""
    return max(1.0, float(max(image.shape[:2])) / 160)


def _colours(channels: int) -> list[int]:
    """The channels that give red, green and blue. Any others, such as alpha, are left out."""
    return [0, 1, 2] if channels >= 3 else [0, 0, 0]


def as_rgb(image: NDArray[Any]) -> NDArray[np.float64]:
    """(H, W, 3), where 1 is the largest value of the image's type."""
    channels = np.atleast_3d(image)
    return np.asarray(channels[..., _colours(channels.shape[2])] / np.iinfo(image.dtype).max)


def _tint_for(channels: int) -> NDArray[np.float32]:
    return TINT @ np.equal.outer(_colours(channels), range(channels)).astype(np.float32)


def process(encoded: bytes, backend: Backend) -> Run:
    """Runs the steps on a JPEG 2000 stream."""
    ng, stream, decode = backend.ng, backend.stream, numbagpu.htj2k.decode
    seconds = {}

    @contextlib.contextmanager
    def step(name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        ng.synchronize(stream)  # Only for the clock: the stream keeps the steps in order.
        seconds[name] = time.perf_counter() - start

    with ng.stream(stream):
        with step("htj2k.decode"):
            image = decode(encoded, device=backend.device)
        height, width = image.shape[:2]
        decay = 2 * (math.pi * blur_sigma(image)) ** 2
        with step("astype"):
            pixels = image.astype(np.float32).reshape(height, width, -1)
        tint = ng.to_device(_tint_for(pixels.shape[2]))
        with step("dot_general"):
            planes = ng.dot_general(tint, pixels, OVER_CHANNELS)
        with step("rfft2"):
            spectrum = ng.fft.rfft2(planes)
        with step("low-pass kernel"):
            backend.low_pass(spectrum, width, decay, stream)
        with step("irfft2"):
            planes = ng.fft.irfft2(spectrum, (height, width), overwrite_x=True)
        with step("scale"):
            ng.scale(planes, 1 / np.iinfo(image.dtype).max, out=planes)
        with step("to_host"):
            result = ng.to_host(planes)
        return Run(ng.to_host(image), result, seconds)


def expected(image: NDArray[Any]) -> NDArray[np.float64]:
    """The same result by another route: in float64, blurring one axis at a time before the tint."""
    values = as_rgb(image)
    for axis in (0, 1):
        gain = np.exp(
            -0.5 * (2 * np.pi * blur_sigma(image) * np.fft.fftfreq(image.shape[axis])) ** 2
        )
        lines = np.fft.fft(values.swapaxes(axis, -1))
        values = np.fft.ifft(lines * gain).real.swapaxes(axis, -1)
    return np.moveaxis(values @ TINT.astype(np.float64).T, -1, 0)
