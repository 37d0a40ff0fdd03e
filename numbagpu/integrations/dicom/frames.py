"""A file's frames, still encoded, each with what is needed to decode and to place it."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from numbagpu.integrations.dicom.files import Selection, listed, read_elements, reporting_damage
from numbagpu.integrations.dicom.fragments import codestreams
from numbagpu.integrations.dicom.parsing import Elements

__all__ = ["Frame", "PixelFormat", "read_frames"]

FULL_YBR = ("YBR_FULL", "YBR_FULL_422")

_BECOME_RGB = (*FULL_YBR, "YBR_RCT", "YBR_ICT")
_FUNCTIONAL_GROUPS = (
    "PlanePositionSequence",
    "PlaneOrientationSequence",
    "PixelMeasuresSequence",
    "PixelValueTransformationSequence",
)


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

    @property
    def shape(self) -> tuple[int, ...]:
        """That of a decoded frame: rows, columns, and then samples if there are several."""
        plane = (self.rows, self.columns)
        return plane if self.samples_per_pixel == 1 else (*plane, self.samples_per_pixel)

    @property
    def dtype(self) -> np.dtype[Any]:
        """That of a frame which is decoded without rescaling."""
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
        The frame's fragments, joined.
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
    spacing_between_slices, thickness : float or None
        SpacingBetweenSlices and SliceThickness, where the file has them.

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


# New pickles name the package. Old ones name this module, which must go on having both classes.
Frame.__module__ = PixelFormat.__module__ = "numbagpu.integrations.dicom"


def integer_dtype(bits: int, signed: bool) -> np.dtype[Any]:
    size = 1 if bits <= 8 else 2 if bits <= 16 else 4 if bits <= 32 else 8
    return np.dtype(f"{'i' if signed else 'u'}{size}")


def read_frames(sources: Any, *, series_uid: str | None = None) -> list[Frame]:
    """Reads the frames of DICOM files, and leaves them encoded. It never uses the GPU.

    Parameters
    ----------
    sources : path, bytes-like object, binary file, or a list of them
        Files in the HTJ2K transfer syntaxes. An open file is read from its current position.
    series_uid : str, optional
        Takes the files with this SeriesInstanceUID, and passes over those with another.

    Returns
    -------
    list of Frame
        In the order of the files, and of the frames within each. `submit` decodes them.

    Raises
    ------
    NotAnImageError
        If a file is not DICOM, or has no pixels.
    DicomError
        If a file is damaged, or in another transfer syntax.
    OSError
        If a path cannot be read.

    Examples
    --------
    >>> import imagecodecs, pydicom.examples
    >>> from numbagpu.integrations import dicom
    >>> ct = pydicom.examples.ct  # A slice that comes with pydicom, to be saved as HTJ2K
    >>> ct.PixelData = pydicom.encaps.encapsulate([imagecodecs.htj2k_encode(ct.pixel_array)])
    >>> ct.file_meta.TransferSyntaxUID = pydicom.uid.HTJ2KLossless
    >>> ct.save_as("ct.dcm")
    >>> [(frame.name, frame.format.shape) for frame in dicom.read_frames("ct.dcm")]
    [('ct.dcm', (128, 128))]
    """
    selection = Selection(series_uid)
    return [frame for named in listed(sources) for frame in frames_of(*named, selection)]


def frames_of(source: Any, name: str, selection: Selection) -> list[Frame]:
    if (elements := read_elements(source, name, selection)) is None:
        return []
    with reporting_damage(name):
        pixel_format = _format(elements)
        count = int(elements.number("NumberOfFrames") or 1)
        coded = codestreams(elements.raw("PixelData") or [], count)
        names = [name] if count == 1 else [f"{name}, frame {k + 1}" for k in range(count)]
        views = _elements_by_frame(elements, count)
        frames = zip(names, coded, views, _positions(elements, views), strict=True)
        return [_frame(*each, pixel_format) for each in frames]


def _format(elements: Elements) -> PixelFormat:
    keywords = ("Rows", "Columns", "SamplesPerPixel", "BitsAllocated", "BitsStored")
    rows, columns, samples, allocated, stored = map(elements.short, keywords)
    if not 1 <= stored <= allocated <= 64:
        raise ValueError(f"BitsStored is {stored} and BitsAllocated is {allocated}")
    signed = bool(elements.short("PixelRepresentation"))
    photometric = elements.text("PhotometricInterpretation")
    return PixelFormat(rows, columns, samples, allocated, stored, signed, photometric)


def _elements_by_frame(elements: Elements, count: int) -> list[Elements]:
    """For each frame, the file's elements overlaid with the shared groups' and then its own."""
    for shared in elements.sequence("SharedFunctionalGroupsSequence"):
        elements = _overlaid(elements, shared)
    if not (own := elements.sequence("PerFrameFunctionalGroupsSequence")):
        return [elements] * count
    if len(own) != count:
        raise ValueError(f"it has {count} frames, but functional groups for {len(own)}")
    return [_overlaid(elements, groups) for groups in own]


def _overlaid(elements: Elements, groups: Elements) -> Elements:
    view = Elements(elements)
    for keyword in _FUNCTIONAL_GROUPS:
        for item in groups.sequence(keyword):
            view.update(item)
    return view


def _positions(elements: Elements, views: list[Elements]) -> list[tuple[float, ...] | None]:
    """Outside the functional groups, a position is that of the first frame alone."""
    positions = [view.numbers("ImagePositionPatient", 3) for view in views]
    first = elements.numbers("ImagePositionPatient", 3)
    if len(views) == 1 or first is None or any(each != first for each in positions):
        return positions
    offsets = elements.numbers("GridFrameOffsetVector", len(views))
    orientation = elements.numbers("ImageOrientationPatient", 6)
    if offsets is None or orientation is None:
        return [None] * len(views)
    steps = np.outer(np.subtract(offsets, offsets[0]), np.cross(orientation[:3], orientation[3:]))
    return [tuple(row) for row in (steps + first).tolist()]


def _frame(
    name: str,
    codestream: bytes,
    view: Elements,
    position: tuple[float, ...] | None,
    pixel_format: PixelFormat,
) -> Frame:
    return Frame(
        name,
        codestream,
        pixel_format,
        slope=view.number_or_nan("RescaleSlope", 1.0),
        intercept=view.number_or_nan("RescaleIntercept", 0.0),
        has_modality_lut=view.raw("ModalityLUTSequence") is not None,
        series_uid=view.text("SeriesInstanceUID"),
        position=position,
        orientation=view.numbers("ImageOrientationPatient", 6),
        pixel_spacing=view.lenient_numbers("PixelSpacing", 2),
        spacing_between_slices=view.lenient_number("SpacingBetweenSlices"),
        thickness=view.lenient_number("SliceThickness"),
    )
