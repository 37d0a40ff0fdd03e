"""The demo's own kernel: ordinary Numba code that works on numbagpu's arrays and streams."""

from __future__ import annotations

import math
from typing import Any

from numba import cuda
from numpy import float32

# The kernel loops over its grid, so one launch size serves every image.
_BLOCKS, _THREADS = 1024, 256


@cuda.jit
def gaussian(spectrum: Any, width: int, decay: float) -> None:
    """Multiplies each bin of a (C, H, W // 2 + 1) spectrum by ``exp(-decay * frequency**2)``."""
    channels, height, columns = spectrum.shape
    for index in range(cuda.grid(1), height * columns, cuda.gridsize(1)):
        row, column = index // columns, index % columns
        # Without the casts, Numba would divide in float64.
        fy = float32(min(row, height - row)) / float32(height)
        fx = float32(column) / float32(width)
        gain = math.exp(-decay * (fx * fx + fy * fy))
        for channel in range(channels):
            spectrum[channel, row, column] *= gain


def launch(spectrum: Any, width: int, decay: float, stream: Any) -> None:
    gaussian[_BLOCKS, _THREADS, stream](spectrum, width, float32(decay))
