"""Registration of two images by phase correlation."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import numbagpu as ng


@ng.fuse
def correlation(fixed: ng.Array, moved: ng.Array) -> Any:
    """A surface that peaks at the shift. It is not normalised, since that would move no peak."""
    cross = ng.fft.rfft2(moved) * ng.fft.rfft2(fixed).conj()
    phases = cross * (1 / (abs(cross) + 1e-12))
    return ng.fft.irfft2(phases, fixed.shape, norm="forward", overwrite_x=True)


def find_shift(fixed: ng.Array, moved: ng.Array) -> tuple[int, int]:
    """The rows and columns by which ``fixed`` has to move to match ``moved``."""
    rows, columns = fixed.shape
    y, x = divmod(int(correlation(fixed, moved).argmax()), columns)
    return (y + rows // 2) % rows - rows // 2, (x + columns // 2) % columns - columns // 2


def two_exposures(shape: tuple[int, int], shift: tuple[int, int]) -> tuple[NDArray[Any], ...]:
    """A random texture, and a noisy copy of it that has moved."""
    fixed, noise = np.random.default_rng(0).standard_normal((2, *shape), np.float32)
    return fixed, np.roll(fixed, shift, (0, 1)) + noise


def main(shape: tuple[int, int] = (2048, 2048), shift: tuple[int, int] = (13, -7)) -> None:
    fixed, moved = two_exposures(shape, shift)

    images = ng.asarray(fixed), ng.asarray(moved)
    found, surface = find_shift(*images), ng.to_host(correlation(*images))

    angles = np.angle(np.fft.rfft2(moved.astype(float)) / np.fft.rfft2(fixed.astype(float)))
    expected = np.fft.irfft2(np.exp(1j * angles), shape, norm="forward")
    np.testing.assert_allclose(surface, expected, atol=1e-5 * expected.max())
    np.testing.assert_equal(found, shift)
    print(f"The image moved by {found}, with a peak of {surface.max():.3g} in {surface.dtype}.")


if __name__ == "__main__":
    main()
