"""What files can be refused with. A damaged codestream raises ``htj2k.DecodeError``."""

from __future__ import annotations

from numbagpu.errors import Error

_MOST_LISTED = 5


def shortened(items: list[str]) -> str:
    """A list for a message."""
    return ", ".join(items[:_MOST_LISTED]) + ", and more" * (len(items) > _MOST_LISTED)


class DicomError(Error, ValueError):
    """A file cannot be read, or does not belong with the others. The message names it."""


class NotAnImageError(DicomError):
    """The file is not DICOM, or has no pixels. In a folder, it is passed over."""


class NotDicomError(NotAnImageError):
    """The file lacks DICOM's prefix, as a slice would if it had been emptied."""


class OtherSyntaxError(DicomError):
    """The file is an image, but not in HTJ2K."""
