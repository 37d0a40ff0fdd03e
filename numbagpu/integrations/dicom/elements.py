"""The few data elements that decoding needs. Their values stay bytes until they are asked for."""

from __future__ import annotations

import functools
from math import isfinite, nan
from typing import Any

from pydicom.datadict import tag_for_keyword

_TAGS: dict[str, int] = {
    keyword: tag_for_keyword(keyword)
    for keyword in (
        "MediaStorageSOPClassUID",
        "TransferSyntaxUID",
        "SeriesInstanceUID",
        "SliceThickness",
        "SpacingBetweenSlices",
        "ImagePositionPatient",
        "ImageOrientationPatient",
        "PlanePositionSequence",
        "PlaneOrientationSequence",
        "SamplesPerPixel",
        "PhotometricInterpretation",
        "NumberOfFrames",
        "Rows",
        "Columns",
        "PixelSpacing",
        "BitsAllocated",
        "BitsStored",
        "PixelRepresentation",
        "RescaleIntercept",
        "RescaleSlope",
        "ModalityLUTSequence",
        "PixelMeasuresSequence",
        "PixelValueTransformationSequence",
        "GridFrameOffsetVector",
        "SharedFunctionalGroupsSequence",
        "PerFrameFunctionalGroupsSequence",
        "PixelData",
    )
}
WANTED = frozenset(_TAGS.values())
SEQUENCES = frozenset(tag for keyword, tag in _TAGS.items() if keyword.endswith("Sequence"))
PIXEL_DATA, SERIES_UID = _TAGS["PixelData"], _TAGS["SeriesInstanceUID"]


class Elements(dict[int, Any]):
    """By tag. An absent element and an empty one are alike."""

    def raw(self, keyword: str) -> Any:
        return self.get(_TAGS[keyword]) or None

    def text(self, keyword: str) -> str:
        return str(bytes.strip(self.raw(keyword) or b"", b" \0"), "latin-1")

    def short(self, keyword: str) -> int:
        if (value := self.raw(keyword)) is None:
            raise ValueError(f"{keyword} is missing")
        return int.from_bytes(value[:2], "little")

    def numbers(self, keyword: str, count: int) -> tuple[float, ...] | None:
        """The values of a decimal or integer string."""
        if not (text := self.text(keyword)):
            return None
        values = _parse_numbers(text)
        if len(values) != count:
            wanted = "a number" if count == 1 else f"{count} numbers"
            raise ValueError(f"{keyword} should be {wanted}, but is '{text[:100]}'")
        return values

    def number(self, keyword: str) -> float | None:
        values = self.numbers(keyword, 1)
        return None if values is None else values[0]

    def number_or_nan(self, keyword: str, default: float) -> float:
        """For one that matters only if it is used."""
        if not (text := self.text(keyword)):
            return default
        values = _parse_numbers(text)
        return values[0] if len(values) == 1 else nan

    def hints(self, keyword: str, count: int) -> tuple[float, ...] | None:
        """Numbers that are not worth refusing a file for."""
        values = _parse_numbers(self.text(keyword))
        return values if len(values) == count else None

    def hint(self, keyword: str) -> float | None:
        """A number that is seldom needed, and so is not worth refusing a file for."""
        return next(iter(_parse_numbers(self.text(keyword))), None)

    def sequence(self, keyword: str) -> list[Elements]:
        return self.raw(keyword) or []


@functools.lru_cache(64)  # Most values are the same in every slice.
def _parse_numbers(text: str) -> tuple[float, ...]:
    """Nothing, unless all are finite numbers."""
    try:
        values = tuple(map(float, text.split("\\")))
    except ValueError:
        return ()
    return values if all(map(isfinite, values)) else ()
