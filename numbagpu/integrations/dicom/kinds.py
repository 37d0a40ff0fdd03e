"""Tells, by its SOP class, whether a file without pixels has lost them or never had any."""

from __future__ import annotations

from pydicom import config, uid

from numbagpu.integrations.dicom.errors import NotAnImageError, PerhapsAnImageError
from numbagpu.integrations.dicom.headers import Header

_ROWS = 0x0028_0010
# Parts of the names of the standard's classes that always have pixels.
_IMAGES = (
    "Image Storage",
    "Enhanced US Volume",
    "Parametric Map",
    "Ophthalmic Thickness Map",
    "Corneal Topography Map",
    "B-scan Volume Analysis",
)


def uid_name(value: str) -> str:
    return str(uid.UID(value, config.IGNORE).name)


def missing_pixels(name: str, sop_class: str, header: Header, is_htj2k: bool) -> Exception:
    """The error for a file without pixels. It is an ``EOFError`` if they have been lost."""
    kind, has_rows = uid_name(sop_class), any(header.elements.raw("Rows") or b"")
    is_undecided = _may_have_pixels(sop_class)
    seems_cut = is_undecided and (has_rows or header.last_tag <= _ROWS)
    if _has_pixels(sop_class) or (is_htj2k and (has_rows or seems_cut)):
        return EOFError("it ends before its pixels")
    if seems_cut or (is_undecided and is_htj2k):
        return PerhapsAnImageError(
            f"{name} ({kind}) has no pixels, and may be truncated; restore it or leave it out"
        )
    return NotAnImageError(f"{name} ({kind}) has no pixels; leave it out")


def _has_pixels(sop_class: str) -> bool:
    kind = uid_name(sop_class)
    return sop_class == uid.SegmentationStorage or any(part in kind for part in _IMAGES)


def _may_have_pixels(sop_class: str) -> bool:
    """A dose may be only histograms, and a class that pydicom cannot name may be anything."""
    kind = uid_name(sop_class)
    return sop_class == uid.RTDoseStorage or kind == sop_class or "AIT Storage" in kind
