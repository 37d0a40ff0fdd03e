"""What files can be refused with. A damaged codestream raises ``htj2k.DecodeError``."""

from __future__ import annotations

import struct
import zlib

from pydicom.errors import BytesLengthException, InvalidDicomError

from numbagpu.core.errors import Error

__all__ = ["DicomError", "NotAnImageError"]

# What our parser and pydicom's raise for bytes that make no sense.
PARSING_ERRORS = (
    BytesLengthException,
    EOFError,
    InvalidDicomError,
    LookupError,
    NotImplementedError,
    OSError,
    RecursionError,
    TypeError,
    ValueError,
    struct.error,
    zlib.error,
)
_MOST_LISTED = 5


def shortened(items: list[str]) -> str:
    """A list for a message."""
    return ", ".join(items[:_MOST_LISTED]) + ", and more" * (len(items) > _MOST_LISTED)


class DicomError(Error, ValueError):
    """A file cannot be read, or does not belong with the others. This `ValueError` names it.

    Examples
    --------
    >>> from numbagpu.integrations import dicom
    >>> dicom.read_frames(bytes(128) + b"DICM")
    Traceback (most recent call last):
    numbagpu.integrations.dicom.DicomError: source 0 is truncated or damaged ...
    """

    __module__ = "numbagpu.integrations.dicom"


class NotAnImageError(DicomError):
    """The file is not DICOM, or has no pixels. In a folder, such a file is passed over.

    Examples
    --------
    >>> from numbagpu.integrations import dicom
    >>> try:
    ...     dicom.read_frames(b"a note")
    ... except dicom.NotAnImageError as error:
    ...     print(error)
    source 0 is not a DICOM file, having no 'DICM' at byte 128; leave it out
    """

    __module__ = "numbagpu.integrations.dicom"


class PerhapsAnImageError(NotAnImageError):
    """The file has no pixels, and its SOP class does not say whether it should."""


class NotDicomError(NotAnImageError):
    """The file lacks DICOM's prefix."""


class RemnantError(NotDicomError):
    """The file is as a slice would be if it had been emptied, zeroed or cut in its preamble."""


class OtherSyntaxError(DicomError):
    """The file is an image, but not in HTJ2K."""
