"""What became of a file."""

# Annotations are not postponed, since ``get_type_hints`` would evaluate them in the public module.

import dataclasses
from pathlib import Path
from typing import Literal

__all__ = ["Outcome"]

Status = Literal["converted", "copied", "present", "skipped", "failed"]


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What `transcode` did with one file.

    Attributes
    ----------
    source : pathlib.Path
        The file, or a subfolder that was not searched.
    status : str
        "converted"; "copied", if it needed no conversion; "present", if its result was there
        already; "skipped", if it does not belong at the destination; or "failed".
    target : pathlib.Path or None
        Its result, unless it was skipped or failed.
    reason : str
        Why it was skipped or failed, or else "".
    bytes_before, bytes_after : int
        The sizes of the file and of its result, or 0 if there is no result.

    Examples
    --------
    >>> import pydicom.examples
    >>> from numbagpu.integrations import dicom
    >>> pydicom.examples.ct.save_as("ct.dcm")  # A slice that comes with pydicom
    >>> (outcome,) = dicom.transcode("ct.dcm", "smaller", device="cpu")
    >>> outcome.status, outcome.bytes_after < outcome.bytes_before
    ('converted', True)
    """

    source: Path
    status: Status
    target: Path | None = None
    reason: str = ""
    bytes_before: int = 0
    bytes_after: int = 0


Outcome.__module__ = "numbagpu.integrations.dicom"  # Where it is public, for pickles.


class Skipped(Exception):
    """The file does not belong at the destination, for the reason in the message."""


class Foreign(Skipped):
    """The file is of another kind. It is skipped in a folder, but fails if it was named."""


def describe(error: BaseException) -> str:
    """The reason alone, without the number and path that an OSError adds."""
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
