"""The elements that the parser keeps, and the row of bytes in which it leaves their values.

Each has a fixed place: a byte for its length, and then its value in little-endian order. Those that
a series' files share come first, so that one comparison says whether they have been met before.
"""

from __future__ import annotations

import functools
import itertools
import re
import struct
from math import isfinite, nan

import numpy as np
from pydicom.datadict import dictionary_VM, dictionary_VR, tag_for_keyword

# What becomes of an element. A GROUP's items are read as if their elements were the data set's.
# For a SPAN only the value's offset and length are kept, and for a FLAG whether it has items.
VALUE, SPAN, GROUP, FLAG, FRAME_GROUPS = range(5)

_SHARED = """
    MediaStorageSOPClassUID TransferSyntaxUID SpecificCharacterSet ImageType SOPClassUID Modality
    SeriesDescription SliceThickness SpacingBetweenSlices ImagerPixelSpacing SeriesInstanceUID
    ImageOrientationPatient SamplesPerPixel PhotometricInterpretation PlanarConfiguration
    NumberOfFrames Rows Columns PixelSpacing BitsAllocated BitsStored PixelRepresentation
    ModalityLUTSequence DetectorInformationSequence SharedFunctionalGroupsSequence
    PerFrameFunctionalGroupsSequence PlanePositionSequence PlaneOrientationSequence
    PixelMeasuresSequence PixelValueTransformationSequence FrameContentSequence MREchoSequence
    MRDiffusionSequence DiffusionGradientDirectionSequence CardiacSynchronizationSequence
    SegmentIdentificationSequence
""".split()  # noqa: SIM905
_OWN = """
    ImagePositionPatient RescaleSlope RescaleIntercept EchoTime EffectiveEchoTime EchoNumbers
    DiffusionBValue DiffusionGradientOrientation TriggerTime NominalCardiacTriggerDelayTime
    TemporalPositionIdentifier TemporalPositionIndex InversionTime FlipAngle FrameReferenceTime
    ReferencedSegmentNumber AcquisitionNumber
""".split()  # noqa: SIM905
_SPANS = ("GridFrameOffsetVector", "SliceVector", "TimeSlotVector", "ExtendedOffsetTable")
_SPECIAL = {"ModalityLUTSequence": FLAG, "PerFrameFunctionalGroupsSequence": FRAME_GROUPS}
_BINARY = {"US": "H", "UL": "I", "FD": "d"}
_NUMBER_BYTES = 32  # Twice what the standard allows, since many writers print a whole double.
_TEXT_BYTES = {"SeriesDescription": 255, "Modality": 16, "PhotometricInterpretation": 32}
_OTHER_TEXT_BYTES = 96
_SPAN = struct.Struct("<qq")
_THOUSANDS = re.compile(rb"[-+]?[1-9][0-9]{0,2},[0-9]{3}")


def _entry(keyword: str) -> tuple[int, int, int]:
    """Its kind, the room for its value, and the size of the units whose bytes have an order."""
    vr, multiplicity = dictionary_VR(keyword), dictionary_VM(keyword)
    count = int(multiplicity) if multiplicity.isdigit() else 1
    if keyword in _SPANS:
        return SPAN, _SPAN.size, 1
    if vr == "SQ":
        return _SPECIAL.get(keyword, GROUP), 0, 1
    if vr in _BINARY:
        return VALUE, count * (size := struct.calcsize(_BINARY[vr])), size
    if vr in ("DS", "IS"):
        return VALUE, count * _NUMBER_BYTES, 1
    return VALUE, _TEXT_BYTES.get(keyword, _OTHER_TEXT_BYTES), 1


_ENTRIES = {keyword: _entry(keyword) for keyword in (*_SHARED, *_OWN, *_SPANS)}
*_offsets, ROW_BYTES = itertools.accumulate((1 + each[1] for each in _ENTRIES.values()), initial=0)
OFFSETS = dict(zip(_ENTRIES, _offsets, strict=True))
SHARED_BYTES = OFFSETS[_OWN[0]]
# Rows of tag, offset, kind, width and unit, in the order of the tags.
TABLE = np.array(sorted((tag_for_keyword(k), OFFSETS[k], *v) for k, v in _ENTRIES.items()), "i8")


class Elements(bytes):
    """A row, or its shared part. An empty value counts as absent."""

    __slots__ = ()

    def raw(self, keyword: str) -> bytes:
        at = OFFSETS[keyword]
        return self[at + 1 : at + 1 + self[at]]

    def has(self, keyword: str) -> bool:
        """For a sequence, whether it has an item."""
        return self[OFFSETS[keyword]] != 0

    def text(self, keyword: str) -> str:
        return str(self.raw(keyword).strip(b" \0"), "latin-1")

    def span(self, keyword: str) -> tuple[int, int]:
        return _SPAN.unpack(self.raw(keyword)) if self.has(keyword) else (0, 0)

    def short(self, keyword: str) -> int:
        if not self.has(keyword):
            raise ValueError(f"{keyword} is missing")
        return int.from_bytes(self.raw(keyword), "little")

    def numbers(self, keyword: str, count: int) -> tuple[float, ...] | None:
        """The values of a decimal or integer string."""
        return required_numbers(keyword, self.raw(keyword), count)

    def lenient_numbers(self, keyword: str) -> tuple[float, ...]:
        """Numbers of any VR that are not worth refusing a file for. Malformed ones are none."""
        raw, code = self.raw(keyword), _binary_code(keyword)
        if not code:
            return parse_numbers(raw)
        values = struct.unpack_from(f"<{len(raw) // struct.calcsize(code)}{code}", raw)
        return values if all(map(isfinite, values)) else ()


@functools.cache
def _binary_code(keyword: str) -> str:
    return _BINARY.get(dictionary_VR(keyword), "")


def parse_numbers(raw: bytes) -> tuple[float, ...]:
    """Nothing, unless all are finite numbers. Some locales leave commas for decimal points."""
    try:
        values = tuple(map(float, raw.rstrip(b"\0").replace(b",", b".").split(b"\\")))
    except ValueError:
        return ()
    return values if isfinite(sum(values)) else ()


def required_numbers(keyword: str, raw: bytes, count: int) -> tuple[float, ...] | None:
    if len(values := parse_numbers(raw)) == count:
        return values
    if not (text := raw.strip(b" \0")):
        return None
    wanted = "a number" if count == 1 else f"{count} numbers"
    raise ValueError(f"{keyword} should be {wanted}, but is '{str(text[:100], 'latin-1')}'")


@functools.lru_cache(64)  # Most series have one slope and one intercept.
def coefficient(raw: bytes, default: float) -> float:
    """NaN if it is malformed, or like the intercept "-1,024" has two plausible readings."""
    if not (text := raw.strip(b" \0")):
        return default
    values = parse_numbers(text)
    return values[0] if len(values) == 1 and not _THOUSANDS.fullmatch(text) else nan
