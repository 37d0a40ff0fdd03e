"""A file's frames, still encoded, each with what is needed to decode and to place it."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from numbagpu.integrations.dicom.syntaxes import HTJ2K

__all__ = ["Frame", "PixelFormat"]

FULL_YBR = ("YBR_FULL", "YBR_FULL_422")

_BECOME_RGB = (*FULL_YBR, "YBR_RCT", "YBR_ICT")


class PixelFormat(NamedTuple):
    """A frame's pixels as the DICOM header has them, which is not always as the codestream does.

    Attributes
    ----------
    rows, columns, samples_per_pixel, bits_allocated, bits_stored : int
        The data elements of those names.
    signed : bool
        Whether PixelRepresentation is 1.
    photometric : str
        PhotometricInterpretation, such as "MONOCHROME2".
    is_planar : bool
        Whether uncompressed samples are stored plane by plane, as PlanarConfiguration 1 says.
    is_float : bool
        Whether they are FloatPixelData or DoubleFloatPixelData.

    Examples
    --------
    >>> from numbagpu.integrations import dicom
    >>> stated = dicom.PixelFormat(32, 48, 3, 8, 8, False, "YBR_RCT")
    >>> stated.shape, stated.dtype.name, stated.decoded_photometric
    ((32, 48, 3), 'uint8', 'RGB')
    """

    rows: int
    columns: int
    samples_per_pixel: int
    bits_allocated: int
    bits_stored: int
    signed: bool
    photometric: str
    is_planar: bool = False
    is_float: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        """That of a decoded frame: rows, columns, and then samples if there are several."""
        plane = (self.rows, self.columns)
        return plane if self.samples_per_pixel == 1 else (*plane, self.samples_per_pixel)

    @property
    def dtype(self) -> np.dtype[Any]:
        """That of a frame which is decoded without rescaling, unless its codestream is deeper."""
        if self.is_float:
            return np.dtype(f"f{self.bits_allocated // 8}")
        return integer_dtype(self.bits_allocated, self.signed)

    @property
    def decoded_photometric(self) -> str:
        """That of a decoded frame, so "RGB" for all that is converted to it."""
        is_converted = self.samples_per_pixel == 3 and self.photometric in _BECOME_RGB
        return "RGB" if is_converted else self.photometric


@dataclasses.dataclass(frozen=True, slots=True)
class Frame:
    """One picture that is still encoded, with what is needed to decode and to place it.

    It is plain data, which pickles. Lengths are in millimetres.

    Attributes
    ----------
    name : str
        For messages: the path, and in a multi-frame file the frame's number from 1.
    codestream : bytes
        The frame's fragments, joined; or its uncompressed bytes.
    format : PixelFormat
        The size and depth that the header states.
    slope, intercept : float
        RescaleSlope and RescaleIntercept; NaN if the file's is not a number.
    has_modality_lut : bool
        Whether a table takes their place, in which case the frame cannot be rescaled.
    series_uid : str
        SeriesInstanceUID, or "".
    position, orientation, pixel_spacing : tuple of float or None
        ImagePositionPatient, ImageOrientationPatient and PixelSpacing, where the file has them.
        ImagerPixelSpacing stands in for a missing PixelSpacing.
    spacing_between_slices, thickness : float or None
        SpacingBetweenSlices and SliceThickness, where the file has them.
    transfer_syntax : str
        The UID that says how `codestream` is coded. By default it is JPEG 2000, of either kind.

    Examples
    --------
    >>> from imagecodecs import htj2k_encode
    >>> from numbagpu.integrations import dicom
    >>> stated = dicom.PixelFormat(8, 8, 1, 16, 16, False, "MONOCHROME2")
    >>> data = htj2k_encode(np.full((8, 8), 1000, "uint16"))
    >>> frame = dicom.Frame("water", data, stated, intercept=-1000)
    >>> dicom.submit([frame]).finish().shape
    (1, 8, 8)
    """

    name: str
    codestream: bytes = dataclasses.field(repr=False)
    format: PixelFormat
    slope: float = 1.0
    intercept: float = 0.0
    has_modality_lut: bool = False
    series_uid: str = ""
    position: tuple[float, ...] | None = None
    orientation: tuple[float, ...] | None = None
    pixel_spacing: tuple[float, ...] | None = None
    spacing_between_slices: float | None = None
    thickness: float | None = None
    transfer_syntax: str = HTJ2K


def _set_state(frame: Frame, state: list[Any]) -> None:
    """Fields that an earlier release did not have get their defaults."""
    Frame.__init__(frame, *state)


# In early releases of Python 3.11, a dataclass with slots would replace a method of this name.
Frame.__setstate__ = _set_state  # type: ignore[attr-defined]
# New pickles name the package. Old ones name this module, which must go on having both classes.
Frame.__module__ = PixelFormat.__module__ = "numbagpu.integrations.dicom"


def stored_bits(stated: PixelFormat) -> int:
    """Those of an uncompressed frame. In YBR_FULL_422, two pixels share their chroma."""
    samples = 2 if is_subsampled(stated) else stated.samples_per_pixel
    return stated.rows * stated.columns * samples * stated.bits_allocated


def is_subsampled(stated: PixelFormat) -> bool:
    return stated.photometric == "YBR_FULL_422" and stated.samples_per_pixel == 3


def integer_dtype(bits: int, signed: bool) -> np.dtype[Any]:
    size = 1 if bits <= 8 else 2 if bits <= 16 else 4 if bits <= 32 else 8
    return np.dtype(f"{'i' if signed else 'u'}{size}")
