"""A series read with pydicom alone. A pool's workers import only this."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pydicom


def read_series(folder: Path, mapper: Callable[..., Iterable[Any]] = map) -> Any:
    slices = sorted(mapper(_read_slice, sorted(folder.iterdir())), key=lambda each: each[0])
    return np.stack([pixels for _, pixels in slices])


def read_frame(path: Path, number: int) -> Any:
    """From a path, pydicom too reads only that frame."""
    return pydicom.pixels.pixel_array(path, index=number, decoding_plugin="pylibjpeg")


def _read_slice(path: Path) -> tuple[float, Any]:
    """The series is axial, so its normal is the z axis."""
    dataset = pydicom.dcmread(path)
    if dataset.file_meta.TransferSyntaxUID.is_compressed:
        dataset.pixel_array_options(decoding_plugin="pylibjpeg")
    return float(dataset.ImagePositionPatient[2]), dataset.pixel_array
