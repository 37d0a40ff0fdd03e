"""The files that ``numbagpu decode`` writes. None of them changes a sample."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from numpy.typing import NDArray

from numbagpu.cli.errors import CommandError

JP2_START = b"\0\0\0\x0cjP  "
JPEG_2000_STARTS = (b"\xff\x4f\xff\x51", JP2_START)
_PNG_CHANNELS = 4


def choose(pixels: NDArray[Any], wanted: str | None) -> str:
    """The format, which is also the extension: by default PNG if it will do, and else TIFF."""
    obstacle = _obstacle_to_png(pixels)
    if wanted == "png" and obstacle:
        raise CommandError(f"PNG cannot hold {obstacle}; use --format tiff or --format npy")
    return wanted or ("tiff" if obstacle else "png")


def write(path: Path, pixels: NDArray[Any], name: str) -> None:
    with path.open("wb") as file:
        if name == "png":
            file.write(imagecodecs.png_encode(pixels))
        elif name == "tiff":
            tifffile.imwrite(
                file,
                pixels,
                photometric="rgb" if _channels(pixels) in (3, 4) else "minisblack",
                planarconfig="contig" if pixels.ndim == 3 else None,
            )
        else:
            np.save(file, pixels)


def _obstacle_to_png(pixels: NDArray[Any]) -> str | None:
    if pixels.dtype not in (np.uint8, np.uint16):
        return f"{pixels.dtype} samples"
    if _channels(pixels) > _PNG_CHANNELS:
        return f"{_channels(pixels)} channels"
    if max(pixels.shape) > 1_000_000:  # libpng's limit, in readers too.
        return "a side of over a million pixels"
    return None


def _channels(pixels: NDArray[Any]) -> int:
    return int(pixels.shape[2]) if pixels.ndim == 3 else 1
