"""What files can be refused with. A damaged codestream raises ``htj2k.DecodeError``."""

from __future__ import annotations

from numbagpu.core.errors import Error
from numbagpu.htj2k.errors import DecodeError
from numbagpu.htj2k.limits import check_decoded_bytes

__all__ = ["DicomError", "NotAnImageError"]

_MOST_LISTED = 5


def shortened(items: list[str]) -> str:
    """A list for a message."""
    return ", ".join(items[:_MOST_LISTED]) + ", and more" * (len(items) > _MOST_LISTED)


def damaged(name: str, cause: object) -> DicomError:
    return DicomError(f"{name} is truncated or damaged ({cause}); copy or export it again")


def check_size(name: str, decoded: int, coded: int, *, whole_call: bool = False) -> None:
    """Applies ``htj2k``'s limits on decoded bytes, with the file's name in the error."""
    try:
        check_decoded_bytes(decoded, coded, whole_call=whole_call)
    except DecodeError as error:
        raise DecodeError(f"{name}: {error}") from None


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
    source 0 is not a DICOM file, having neither 'DICM' nor an element to start with; leave it out
    """

    __module__ = "numbagpu.integrations.dicom"


class PerhapsAnImageError(NotAnImageError):
    """The file has no pixels, but may be what is left of an image. In a folder it is a warning."""
