"""``read_series``."""

# Annotations are not postponed, since ``get_type_hints`` would evaluate them in the public module.

import dataclasses
import math
import warnings
from typing import Any

import numpy as np

from numbagpu.integrations.dicom.decoding import decode
from numbagpu.integrations.dicom.files.folders import Selection
from numbagpu.integrations.dicom.files.slices import slices_of_each
from numbagpu.integrations.dicom.geometry import affine_of, arrange
from numbagpu.runtime.dispatch.stream_choice import synchronize

__all__ = ["Series", "read_series"]


@dataclasses.dataclass(frozen=True, eq=False)
class Series:
    """A volume and its geometry, as `read_series` returns them.

    Attributes
    ----------
    pixels : Array or numpy.ndarray
        (slices, rows, columns), and then samples if there are several. Several volumes at the same
        positions have an axis before those.
    spacing : tuple of float
        Millimetres between slices, rows and columns. NaN where that is unknown or uneven.
    orientation : tuple of float or None
        ImageOrientationPatient: the direction along a row, then that down a column. None if it is
        missing or all zero.
    positions : numpy.ndarray or None
        Each slice's ImagePositionPatient, as (slices, 3).
    photometric : str
        That of `pixels`, so "RGB" for all that is converted to it.
    names : tuple of str
        Each slice's path, or else its place in the list, and in a multi-frame file its frame's
        number from 1. They go volume by volume.
    affine : numpy.ndarray or None
        4 x 4, from (slice, row, column, 1) to the patient's (x, y, z, 1) in millimetres. None where
        that is unknown or uneven.
    volumes : tuple or None
        If there are several, the keyword that tells them apart and their values, such as
        ``("EchoTime", (5.0, 10.0))``.

    Examples
    --------
    >>> import pydicom.examples
    >>> from numbagpu.integrations import dicom
    >>> pydicom.examples.ct.save_as("ct.dcm")  # A slice that comes with pydicom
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
    affine: np.ndarray[Any, Any] | None = None
    volumes: tuple[str, tuple[float, ...]] | None = None


def read_series(
    paths_or_folder: Any,
    *,
    rescale: bool = False,
    reduce: int = 0,
    device: str = "gpu",
    stream: Any = None,
    series_uid: str | None = None,
) -> Series:
    """Sorts a series' slices along their normal, and decodes them in one batch into one array.

    The pixels are complete and checked on return. Nothing is resampled.

    Parameters
    ----------
    paths_or_folder : path, bytes-like object, binary file, or a list of them
        Files in any transfer syntax, or their folder. Only in a folder are stray files passed
        over, and its subfolders are not searched.
    rescale : bool, default False
        Applies each frame's own slope and intercept in float64, and gives float32.
    reduce : int, default 0
        Halves the rows and the columns this many times. Every file must be JPEG 2000.
    device : str, default "gpu"
        "gpu", "cuda:N", or "cpu", which gives a NumPy array.
    stream : stream, optional
        Where the GPU's work is queued.
    series_uid : str, optional
        Takes the files with this SeriesInstanceUID, and passes over those with another.

    Returns
    -------
    Series
        The volume, with its geometry.

    Raises
    ------
    DicomError
        If a file is damaged or needs a plug-in that is missing, or the slices do not fit together.
    numbagpu.htj2k.DecodeError
        If a JPEG 2000 codestream is damaged, or the result is over a limit.

    Warns
    -----
    UserWarning
        If the slices are unevenly spaced or sheared, or a file that was passed over may be one.

    Examples
    --------
    >>> import pydicom.examples
    >>> from numbagpu.integrations import dicom
    >>> pydicom.examples.ct.save_as("ct.dcm")  # A slice that comes with pydicom
    >>> pixels = dicom.read_series(["ct.dcm"], rescale=True).pixels
    >>> pixels.shape, pixels.item(0)  # In Hounsfield units
    ((1, 128, 128), -849.0)
    """
    selection = Selection(series_uid)
    if not (files := slices_of_each(selection.images(paths_or_folder))):
        raise selection.nothing_in(paths_or_folder)
    stack = arrange(files)
    for doubt in (*selection.doubts, *stack.doubts):
        warnings.warn(doubt, stacklevel=2)
    frames, extents, *_ = zip(*stack.slices, strict=True)
    pixels = decode(frames, extents, rescale, reduce, device, stream).finish()
    if device != "cpu":
        synchronize(pixels._stream)
    if stack.volumes:
        pixels = pixels.reshape(len(stack.volumes[1]), -1, *pixels.shape[1:])
    # A reduced pixel is centred on the first of those that it stands for, so the origin stays.
    spacing = [each * 2**reduce for each in frames[0].pixel_spacing or (math.nan, math.nan)]
    return Series(
        pixels,
        (stack.step, spacing[0], spacing[1]),
        stack.orientation,
        stack.positions,
        frames[0].format.decoded_photometric,
        tuple(frame.name for frame in frames),
        affine_of(stack, spacing),
        stack.volumes,
    )
