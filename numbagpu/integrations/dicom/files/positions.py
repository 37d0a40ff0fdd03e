"""Places the frames of a multi-frame file that has no position for each."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from numbagpu.integrations.dicom.files.headers import Header
from numbagpu.integrations.dicom.parser.elements import Elements, required_numbers

# The frames of these nuclear-medicine images are views or moments, not slices.
_PROJECTIONS = {"STATIC", "DYNAMIC", "GATED", "WHOLE BODY", "TOMO", "GATED TOMO"}
_MOST_BYTES_A_FRAME = 64


def _is_nuclear(elements: Elements) -> bool:
    return elements.has("DetectorInformationSequence") or elements.text("Modality") == "NM"


def is_projection(elements: Elements) -> bool:
    kind = map(str.strip, elements.text("ImageType").split("\\")[2:3])
    return _is_nuclear(elements) and not _PROJECTIONS.isdisjoint(kind)


def depths(header: Header, count: int) -> np.ndarray[Any, Any] | None:
    """How far each frame lies along the normal from the file's one position, if that is known."""
    elements = header.elements
    if elements.has("GridFrameOffsetVector"):
        raw = _vector(header, "GridFrameOffsetVector", count)
        offsets = required_numbers("GridFrameOffsetVector", raw, count)
        return None if offsets is None else np.subtract(offsets, offsets[0])
    spacing = elements.lenient_numbers("SpacingBetweenSlices")
    if not (_is_nuclear(elements) and spacing and spacing[0]) or is_projection(elements):
        return None
    # PS3.3 C.8.4.15: only here does the sign of the spacing say which way the slices run.
    slices = frame_vector(header, "SliceVector", count)
    return spacing[0] * (np.arange(count) if slices is None else slices - 1)  # type: ignore[no-any-return]


def frame_vector(header: Header, keyword: str, count: int) -> np.ndarray[Any, Any] | None:
    """A vector of the VR "US", with a value for each frame."""
    if not header.elements.has(keyword):
        return None
    if len(raw := _vector(header, keyword, count)) != 2 * count:
        raise ValueError(f"it has {count} frames, but {keyword} has {len(raw) // 2} values")
    return np.frombuffer(raw, ">u2" if header.facts.is_big_endian else "<u2").astype(np.int64)


def _vector(header: Header, keyword: str, count: int) -> bytes:
    at, length = header.elements.span(keyword)
    return header.content.read(at, min(length, _MOST_BYTES_A_FRAME * count))


def along_normal(
    origin: Sequence[float], orientation: Sequence[float], distances: np.ndarray[Any, Any]
) -> list[tuple[float, ...]]:
    steps = np.outer(distances, np.cross(orientation[:3], orientation[3:]))
    return [tuple(row) for row in (steps + origin).tolist()]
