"""Incompressible flow in a periodic square, by the pseudo-spectral method with RK4.

The state is ``rfft2(vorticity, norm="forward")``, so that the inverse transforms need no factor.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import numbagpu as ng


def wavenumbers(n: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """A row of those along x, and a column of those along y. ``n`` is even."""
    return np.fft.rfftfreq(n, 1 / n)[None, :], np.fft.fftfreq(n, 1 / n)[:, None]


def stepper(n: int, viscosity: float, dt: float) -> Any:
    """A function that advances the state of an n x n grid by ``dt``."""
    kx, ky = (ng.asarray(k.astype(np.float32)) for k in wavenumbers(n))

    def on_grid(spectrum: ng.Array) -> Any:
        return ng.fft.irfft2(spectrum, norm="forward", overwrite_x=True)

    def slope(w: Any) -> Any:
        k2 = kx**2 + ky**2
        psi = w * (1 / ng.maximum(k2, 1))  # The stream function, whose mean has no effect.
        u, v, wx, wy = map(on_grid, (1j * ky * psi, -1j * kx * psi, 1j * kx * w, 1j * ky * w))
        advection = ng.fft.rfft2(u * wx + v * wy) * (1 / n**2)  # Unlike norm=, this is fused.
        is_resolved = (kx < n / 3) & (abs(ky) < n / 3)  # The two-thirds rule against aliasing.
        return -viscosity * k2 * w - is_resolved * advection

    @ng.graphed
    @ng.fuse
    def step(w: ng.Array) -> Any:
        a = slope(w)
        b = slope(w + dt / 2 * a)
        c = slope(w + dt / 2 * b)
        d = slope(w + dt * c)
        return w + dt / 6 * (a + 2 * (b + c) + d)

    return step


def step_in_numpy(w: NDArray[Any], viscosity: float, dt: float) -> NDArray[Any]:
    """The same step in double precision, with the advection as the divergence of a flux."""
    n = len(w)
    kx, ky = wavenumbers(n)
    k2 = kx**2 + ky**2

    def slope(w: NDArray[Any]) -> Any:
        psi = w / np.maximum(k2, 1)
        u, v, vorticity = np.fft.irfft2([1j * ky * psi, -1j * kx * psi, w], norm="forward")
        fx, fy = np.fft.rfft2([u * vorticity, v * vorticity], norm="forward")
        return -viscosity * k2 * w - 1j * (kx * fx + ky * fy) * (np.maximum(kx, abs(ky)) < n / 3)

    slopes = [slope(w)]
    for fraction in 0.5, 0.5, 1:
        slopes.append(slope(w + fraction * dt * slopes[-1]))
    return np.asarray(w + dt * np.average(slopes, axis=0, weights=[1, 2, 2, 1]))


def random_eddies(n: int) -> NDArray[np.complex64]:
    """A state with eddies of every resolved size, and a vorticity of about 10."""
    kx, ky = wavenumbers(n)
    w = np.fft.rfft2(np.random.default_rng(0).standard_normal((n, n)), norm="forward")
    w *= (np.maximum(kx, abs(ky)) < n / 3) / (4 + np.hypot(kx, ky))
    return np.asarray(w * (10 / np.fft.irfft2(w, norm="forward").std()), np.complex64)


def main(n: int = 256, steps: int = 20, viscosity: float = 1e-3) -> None:
    start, dt = random_eddies(n), 0.2 / n

    step, w = stepper(n, viscosity, dt), ng.asarray(start)
    for _ in range(steps):
        w = step(w)
    end = ng.to_host(w)

    expected = start.astype(complex)
    for _ in range(steps):
        expected = step_in_numpy(expected, viscosity, dt)
    np.testing.assert_allclose(end, expected, atol=1e-5 * abs(expected).max())
    change = np.linalg.norm(end - start) / np.linalg.norm(start)
    print(f"{steps} steps in {end.dtype} changed the vorticity by {change:.0%}.")


if __name__ == "__main__":
    main()
