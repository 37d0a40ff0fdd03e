"""``read_series``."""

from __future__ import annotations

import dataclasses
import math
import os
import warnings
from typing import Any

import numpy as np

from numbagpu.htj2k.pipeline.loading import is_path
from numbagpu.integrations.dicom.decoding import submit
from numbagpu.integrations.dicom.errors import DicomError, shortened
from numbagpu.integrations.dicom.files import Selection, listed
from numbagpu.integrations.dicom.folders import read_folder
from numbagpu.integrations.dicom.frames import Frame, frames_of
from numbagpu.integrations.dicom.geometry import arrange
from numbagpu.runtime.dispatch.stream_choice import synchronize


@dataclasses.dataclass(frozen=True, eq=False)
class Series:
    pixels: Any
    """(slices, rows, columns), and then samples if there are several."""
    spacing: tuple[float, float, float]
    """Millimetres along those three axes. NaN where that is unknown or uneven."""
    orientation: tuple[float, ...] | None
    """ImageOrientationPatient: the direction along a row, then that down a column."""
    positions: np.ndarray[Any, Any] | None
    """Each slice's ImagePositionPatient, as (slices, 3)."""
    photometric: str
    """Of ``pixels``, so "RGB" for all that is converted to it."""
    names: tuple[str, ...] = dataclasses.field(repr=False)
    """Where each slice came from."""


def read_series(
    paths_or_folder: Any,
    *,
    rescale: bool = False,
    device: str = "gpu",
    stream: Any = None,
    series_uid: str | None = None,
) -> Series:
    """Sorts a series' slices along their normal, and decodes them in one batch into one array.

    It takes a folder, one file, or a list of paths, bytes-like objects or binary files. Only in a
    folder are stray files passed over. ``rescale`` applies each slice's slope and intercept, giving
    float32. ``series_uid`` picks one of several series. The pixels are complete on return.
    """
    files, doubts = _read_files(paths_or_folder, series_uid)
    stack = arrange(files)
    for doubt in (*doubts, *stack.doubts):
        warnings.warn(doubt, stacklevel=2)
    pixels = submit(stack.frames, rescale=rescale, device=device, stream=stream).finish()
    if device != "cpu":
        synchronize(pixels._stream)
    first = stack.frames[0]
    between_rows, between_columns = first.pixel_spacing or (math.nan, math.nan)
    return Series(
        pixels,
        (stack.step, between_rows, between_columns),
        first.orientation,
        stack.positions,
        first.format.decoded_photometric,
        tuple(frame.name for frame in stack.frames),
    )


def _read_files(given: Any, series_uid: str | None) -> tuple[list[list[Frame]], list[str]]:
    selection = Selection(series_uid)
    if is_path(given) and os.path.isdir(given):
        files, doubts, strays = read_folder(given, selection)
        place = f"in {os.fsdecode(given)}"
        remedy = "subfolders are not searched, so pass the one that holds the slices"
        if strays:
            remedy += (
                f". Files such as {strays[0]} have no 'DICM' at byte 128; if they are bare data "
                "sets, read them with pydicom's force=True and save them with a preamble"
            )
    else:
        files, doubts = [frames_of(*named, selection) for named in listed(given)], []
        place, remedy = f"among the {len(files)} files given", "pass the series' files or folder"
    if not any(files):
        which = "" if series_uid is None else f" of the series '{series_uid}'"
        if others := sorted(selection.others):
            remedy = f"choose one of those there: {shortened([repr(uid) for uid in others])}"
        raise DicomError(f"there are no DICOM images{which} {place}; {remedy}")
    return [frames for frames in files if frames], doubts
