"""Decides what becomes of a file: it is converted, copied as it is, or skipped."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from pydicom import uid

from numbagpu.integrations.archives.coding import Stream
from numbagpu.integrations.archives.conversion import Conversion
from numbagpu.integrations.archives.outcomes import Foreign, Skipped
from numbagpu.integrations.dicom import syntaxes
from numbagpu.integrations.dicom.errors import NotAnImageError, PerhapsAnImageError
from numbagpu.integrations.dicom.files.headers import read_headers
from numbagpu.integrations.dicom.files.sources import path_source
from numbagpu.integrations.dicom.parser.data_sets import NOT_DICOM, REMNANT
from numbagpu.integrations.dicom.writing import contents, images


def conversion_of(path: Path, device: str) -> Conversion:
    _refuse_strays(path)
    data = path.read_bytes()  # Once, so that its header and its pixels are of the same moment.
    header = contents.header_of(data)
    if type(header.error) is NotAnImageError:
        contents.read(data, header)  # It raises if the file is damaged.
        return _copy(data, [])
    frames = contents.frames_of(header)
    file = contents.read(data, header)
    if frames[0].transfer_syntax in syntaxes.HIGH_THROUGHPUT:
        return _copy(data, images.streams_of(frames, is_final=True))
    image = images.Image(file, frames, device)
    return Conversion(image.items(), image.assemble, len(data))


def _copy(data: bytes, checked: Iterable[Stream]) -> Conversion:
    return Conversion(checked, lambda _: data, len(data), status="copied")


def _refuse_strays(path: Path) -> None:
    """From the header alone, since a file that is not DICOM may be of any size."""
    (header,) = read_headers([path_source(str(path))])
    if header.elements.text("MediaStorageSOPClassUID") == uid.MediaStorageDirectoryStorage:
        raise Skipped(
            "a DICOMDIR lists the former transfer syntaxes; make a new one if you need it"
        )
    if header.facts.status not in (NOT_DICOM, REMNANT):
        return
    if not isinstance(header.error, PerhapsAnImageError) or path.name.startswith("."):
        raise Foreign("it is not a DICOM file")
    raise PerhapsAnImageError(str(header.error).replace(str(path), contents.NAME, 1))
