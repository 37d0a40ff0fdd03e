"""A file's frames, still encoded, each with what is needed to decode and to place it."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from numbagpu.integrations.dicom.elements import Elements
from numbagpu.integrations.dicom.files import Selection, listed, read_elements, reporting_damage
from numbagpu.integrations.dicom.fragments import codestreams

FULL_YBR = ("YBR_FULL", "YBR_FULL_422")

_BECOME_RGB = (*FULL_YBR, "YBR_RCT", "YBR_ICT")
_FUNCTIONAL_GROUPS = (
    "PlanePositionSequence",
    "PlaneOrientationSequence",
    "PixelMeasuresSequence",
    "PixelValueTransformationSequence",
)


class PixelFormat(NamedTuple):
    """As the DICOM header has it, which is not always as the codestream does."""

    rows: int
    columns: int
    samples_per_pixel: int
    bits_allocated: int
    bits_stored: int
    signed: bool
    photometric: str

    @property
    def shape(self) -> tuple[int, ...]:
        plane = (self.rows, self.columns)
        return plane if self.samples_per_pixel == 1 else (*plane, self.samples_per_pixel)

    @property
    def dtype(self) -> np.dtype[Any]:
        return integer_dtype(self.bits_allocated, self.signed)

    @property
    def decoded_photometric(self) -> str:
        is_converted = self.samples_per_pixel == 3 and self.photometric in _BECOME_RGB
        return "RGB" if is_converted else self.photometric


@dataclasses.dataclass(frozen=True, slots=True)
class Frame:
    """Plain data, which pickles. Lengths are in millimetres, and None where the file has none."""

    name: str
    """For messages: the path, and in a multi-frame file the frame's number from 1."""
    codestream: bytes = dataclasses.field(repr=False)
    format: PixelFormat
    slope: float = 1.0
    """Like the intercept, NaN if the file's is not a number."""
    intercept: float = 0.0
    has_modality_lut: bool = False
    series_uid: str = ""
    position: tuple[float, ...] | None = None
    orientation: tuple[float, ...] | None = None
    pixel_spacing: tuple[float, ...] | None = None
    spacing_between_slices: float | None = None
    thickness: float | None = None


def integer_dtype(bits: int, signed: bool) -> np.dtype[Any]:
    size = 1 if bits <= 8 else 2 if bits <= 16 else 4 if bits <= 32 else 8
    return np.dtype(f"{'i' if signed else 'u'}{size}")


def read_frames(sources: Any, *, series_uid: str | None = None) -> list[Frame]:
    """The frames of a path, bytes-like object or binary file, or of a list of them, in order.

    It never uses the GPU. With ``series_uid``, files of any other series are left out.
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
        views = _views(elements, count)
        return [
            _frame(*each, pixel_format)
            for each in zip(names, coded, views, _positions(elements, views), strict=True)
        ]


def _format(elements: Elements) -> PixelFormat:
    keywords = ("Rows", "Columns", "SamplesPerPixel", "BitsAllocated", "BitsStored")
    rows, columns, samples, allocated, stored = map(elements.short, keywords)
    if not 1 <= stored <= allocated <= 64:
        raise ValueError(f"BitsStored is {stored} and BitsAllocated is {allocated}")
    signed = bool(elements.short("PixelRepresentation"))
    photometric = elements.text("PhotometricInterpretation")
    return PixelFormat(rows, columns, samples, allocated, stored, signed, photometric)


def _views(elements: Elements, count: int) -> list[Elements]:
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
        pixel_spacing=view.hints("PixelSpacing", 2),
        spacing_between_slices=view.hint("SpacingBetweenSlices"),
        thickness=view.hint("SliceThickness"),
    )
