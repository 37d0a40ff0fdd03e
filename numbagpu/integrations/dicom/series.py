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

__all__ = ["Series", "read_series"]


@dataclasses.dataclass(frozen=True, eq=False)
class Series:
    """A volume and its geometry, as `read_series` returns them.

    Attributes
    ----------
    pixels : Array or numpy.ndarray
        (slices, rows, columns), and then samples if there are several.
    spacing : tuple of float
        Millimetres along those three axes. NaN where that is unknown or uneven.
    orientation : tuple of float or None
        ImageOrientationPatient: the direction along a row, then that down a column.
    positions : numpy.ndarray or None
        Each slice's ImagePositionPatient, as (slices, 3).
    photometric : str
        That of `pixels`, so "RGB" for all that is converted to it.
    names : tuple of str
        Where each slice came from.

    Examples
    --------
    >>> import imagecodecs, pydicom.examples
    >>> from numbagpu.integrations import dicom
    >>> ct = pydicom.examples.ct  # A slice that comes with pydicom, to be saved as HTJ2K
    >>> ct.PixelData = pydicom.encaps.encapsulate([imagecodecs.htj2k_encode(ct.pixel_array)])
    >>> ct.file_meta.TransferSyntaxUID = pydicom.uid.HTJ2KLossless
    >>> ct.save_as("ct.dcm")
    >>> series = dicom.read_series("ct.dcm")
    >>> series.spacing, series.photometric
    ((5.0, 0.661468, 0.661468), 'MONOCHROME2')
    """

    pixels: Any
    spacing: tuple[float, float, float]
    orientation: tuple[float, ...] | None
    positions: np.ndarray[Any, Any] | None
    photometric: str
    names: tuple[str, ...] = dataclasses.field(repr=False)


def read_series(
    paths_or_folder: Any,
    *,
    rescale: bool = False,
    device: str = "gpu",
    stream: Any = None,
    series_uid: str | None = None,
) -> Series:
    """Sorts a series' slices along their normal, and decodes them in one batch into one array.

    The pixels are complete and checked on return. Nothing is resampled.

    Parameters
    ----------
    paths_or_folder : path, bytes-like object, binary file, or a list of them
        Files in the HTJ2K transfer syntaxes, or their folder. Only in a folder are stray files
        passed over, and its subfolders are not searched.
    rescale : bool, default False
        Applies each frame's own slope and intercept in float64, and gives float32.
    device : str, default "gpu"
        "gpu", "cuda:N", or "cpu", which gives a NumPy array.
    stream : stream, optional
        Where the GPU's work is queued.
    series_uid : str, optional
        Takes the files with this SeriesInstanceUID, and passes over those with another.

    Returns
    -------
    Series
        The volume, with its spacing, orientation and positions.

    Raises
    ------
    DicomError
        If a file is damaged or in another transfer syntax, or the slices do not make one volume.
    numbagpu.htj2k.DecodeError
        If a codestream is damaged.

    Warns
    -----
    UserWarning
        If the slices are unevenly spaced or sheared, or a file that was passed over may be one.

    Examples
    --------
    >>> import imagecodecs, pydicom.examples
    >>> from numbagpu.integrations import dicom
    >>> ct = pydicom.examples.ct  # A slice that comes with pydicom, to be saved as HTJ2K
    >>> ct.PixelData = pydicom.encaps.encapsulate([imagecodecs.htj2k_encode(ct.pixel_array)])
    >>> ct.file_meta.TransferSyntaxUID = pydicom.uid.HTJ2KLossless
    >>> ct.save_as("ct.dcm")
    >>> pixels = dicom.read_series(["ct.dcm"], rescale=True).pixels
    >>> pixels.shape, pixels.item(0)  # In Hounsfield units
    ((1, 128, 128), -849.0)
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
