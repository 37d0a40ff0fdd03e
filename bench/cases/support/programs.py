"""The programs of ``examples/`` as a user of PyTorch or CuPy would write them.

The two spell nearly everything alike, and CuPy as NumPy does, which lets the tests run its side.
Each function does the set-up and returns the call to time, in the precision of its arrays.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.fft

from examples.navier_stokes import wavenumbers

Call = Callable[[], Any]


def _as_it_is(function: Any, **_: Any) -> Any:
    return function


class Peer(NamedTuple):
    """``compile`` wraps a whole step, and ``fuse`` a stretch of elementwise work."""

    xp: Any
    compile: Callable[..., Any] = _as_it_is
    fuse: Callable[..., Any] = _as_it_is

    @property
    def is_torch(self) -> bool:
        return bool(self.xp.__name__ == "torch")

    def like(self, host: Any, x: Any) -> Any:
        """A host array on the device of ``x``, in its precision."""
        dtype = x.dtype if np.iscomplexobj(host) else x.real.dtype
        if self.is_torch:
            return self.xp.as_tensor(host, device=x.device).to(dtype)
        return self.xp.asarray(host.astype(dtype))

    def number(self, value: float, x: Any) -> Any:
        """``cupy.fuse`` may take a Python float as a double."""
        return value if self.is_torch else x.real.dtype.type(value)


def welch(peer: Peer, signal: Any, window: Any, rate: float) -> Call:
    xp, n, is_torch = peer.xp, len(window), peer.is_torch
    hop = n // 2
    count = len(signal) // hop - 1
    sides = np.r_[1, np.full(hop - 1, 2), 1]
    factors = peer.like(sides / rate, signal) / (window**2).sum()

    @peer.fuse
    def tapered(frames: Any, means: Any, window: Any) -> Any:
        return (frames - means) * window

    @peer.fuse
    def power(spectra: Any) -> Any:
        magnitude = xp.abs(spectra)
        return magnitude * magnitude

    @peer.compile
    def density(signal: Any, window: Any) -> Any:
        if is_torch:
            frames = signal.unfold(0, n, hop)
        else:
            strides = hop * signal.itemsize, signal.itemsize
            frames = xp.lib.stride_tricks.as_strided(signal, (count, n), strides)
        spectra = xp.fft.rfft(tapered(frames, frames.mean(1)[:, None], window))
        return power(spectra).mean(0) * factors

    return functools.partial(density, signal, window)


def matched_filter(peer: Peer, received: Any, chirp: Any) -> Call:
    xp, samples, is_torch = peer.xp, received.shape[1], peer.is_torch
    response = xp.fft.fft(chirp, samples).conj() / samples

    @peer.compile
    def strongest_echoes(received: Any) -> tuple[Any, Any]:
        compressed = xp.fft.ifft(xp.fft.fft(received) * response, norm="forward")
        magnitude = xp.abs(compressed[:, : samples - len(chirp) + 1])
        peaks, delays = magnitude.max(1) if is_torch else (magnitude.max(1), magnitude.argmax(1))
        return delays, peaks**2

    return functools.partial(strongest_echoes, received)


@functools.cache  # So that both sizes share what is compiled.
def _navier_stokes_parts(peer: Peer) -> tuple[Any, Any, Any]:
    fft = peer.xp.fft

    @peer.fuse
    def derivatives(w: Any, to_u: Any, to_v: Any, ikx: Any, iky: Any) -> tuple[Any, ...]:
        return to_u * w, to_v * w, ikx * w, iky * w

    @peer.fuse
    def two_products(a: Any, b: Any, c: Any, d: Any) -> Any:
        return a * b + c * d

    def slope(w: Any, to_u: Any, to_v: Any, ikx: Any, iky: Any, decay: Any, mask: Any) -> Any:
        spectra = derivatives(w, to_u, to_v, ikx, iky)
        u, v, wx, wy = [fft.irfft2(spectrum, norm="forward") for spectrum in spectra]
        return two_products(decay, w, mask, fft.rfft2(two_products(u, wx, v, wy)))

    @peer.fuse
    def advanced(w: Any, slope: Any, dt: Any) -> Any:
        return w.add(slope, alpha=dt) if peer.is_torch else w + slope * dt

    @peer.fuse
    def weighted(a: Any, b: Any, c: Any, d: Any, two: Any) -> Any:
        return (a + d).add(b + c, alpha=two) if peer.is_torch else a + d + (b + c) * two

    return peer.compile(slope, dynamic=True), advanced, weighted


def navier_stokes(peer: Peer, start: Any, viscosity: float, dt: float, steps: int) -> Call:
    slope, advanced, weighted = _navier_stokes_parts(peer)
    n = len(start)
    kx, ky = wavenumbers(n)
    k2 = kx**2 + ky**2
    to_psi, mask = 1 / np.maximum(k2, 1), (np.maximum(kx, abs(ky)) < n / 3) / -(n**2)
    on_host = 1j * ky * to_psi, -1j * kx * to_psi, 1j * kx, 1j * ky, -viscosity * k2, mask
    grids = [peer.like(grid, start) for grid in on_host]
    half, whole, sixth, two = (peer.number(x, start) for x in (dt / 2, dt, dt / 6, 2))

    def run() -> Any:
        w = start
        for _ in range(steps):
            a = slope(w, *grids)
            b = slope(advanced(w, a, half), *grids)
            c = slope(advanced(w, b, half), *grids)
            d = slope(advanced(w, c, whole), *grids)
            w = advanced(w, weighted(a, b, c, d, two), sixth)
        return w

    return run


def richardson_lucy(peer: Peer, image: Any, psf: Any, iterations: int) -> Call:
    xp = peer.xp
    (rows, columns), top, left = image.shape, psf.shape[0] // 2, psf.shape[1] // 2
    # What wraps round at this size lands only in the margin that is cut off.
    size = tuple(scipy.fft.next_fast_len(n, real=True) for n in (rows + top, columns + left))
    blur, mirrored = (xp.fft.rfft2(x, size, norm="forward") for x in (psf, xp.flip(psf, (0, 1))))

    def convolved(x: Any, response: Any) -> Any:
        full = xp.fft.irfft2(xp.fft.rfft2(x, size) * response, size, norm="forward")
        return full[top : top + rows, left : left + columns]

    @peer.compile
    def improved(estimate: Any) -> Any:
        return estimate * convolved(image / convolved(estimate, blur), mirrored)

    first = image * 1  # Were it the image itself, the second iteration would compile again.

    def run() -> Any:
        estimate = first
        for _ in range(iterations):
            estimate = improved(estimate)
        return estimate

    return run


def phase_correlation(peer: Peer, fixed: Any, moved: Any) -> Call:
    xp, (rows, columns), tiny = peer.xp, fixed.shape, peer.number(1e-12, fixed)

    @peer.fuse
    def phases(first: Any, second: Any, tiny: Any) -> Any:
        cross = second * xp.conj(first)
        return cross / (xp.abs(cross) + tiny)

    @peer.compile
    def peak(fixed: Any, moved: Any) -> Any:
        spectrum = phases(xp.fft.rfft2(fixed), xp.fft.rfft2(moved), tiny)
        return xp.fft.irfft2(spectrum, (rows, columns), norm="forward").argmax()

    def run() -> tuple[int, int]:
        y, x = divmod(int(peak(fixed, moved)), columns)
        return (y + rows // 2) % rows - rows // 2, (x + columns // 2) % columns - columns // 2

    return run
