"""``scan``."""

from __future__ import annotations

import dataclasses
import itertools
import warnings
from collections.abc import Iterator
from typing import Any

from pydicom.charset import convert_encodings, decode_bytes
from pydicom.valuerep import TEXT_VR_DELIMS

from numbagpu.integrations.archives.folders import walk
from numbagpu.integrations.dicom.files.folders import Selection, folder_sources, passed_over
from numbagpu.integrations.dicom.files.headers import read_headers
from numbagpu.integrations.dicom.files.sources import Source, as_path
from numbagpu.integrations.dicom.parser.elements import Elements

__all__ = ["SeriesFiles", "scan"]


@dataclasses.dataclass(frozen=True)
class SeriesFiles:
    """The image files of one series, as `scan` finds them.

    Attributes
    ----------
    uid, description, modality : str
        SeriesInstanceUID, SeriesDescription and Modality, each "" where it is missing.
    paths : list of str
        In the order of their names. `read_series` takes them, and sorts them by position.

    Examples
    --------
    >>> import pydicom.examples
    >>> from numbagpu.integrations import dicom
    >>> pydicom.examples.ct.save_as("ct.dcm")  # A slice that comes with pydicom
    >>> (found,) = dicom.scan(".")
    >>> found.modality, found.paths
    ('CT', ['./ct.dcm'])
    """

    __module__ = "numbagpu.integrations.dicom"

    uid: str
    description: str
    modality: str
    paths: list[str] = dataclasses.field(repr=False)


def scan(folder: Any, *, recursive: bool = True) -> list[SeriesFiles]:
    """Finds the series of images in a folder, from the files' headers. It never uses the GPU.

    Files that are not DICOM, and objects without pixels, are left out. A damaged file stays in its
    series if that is known, so that reading the series reports it.

    Parameters
    ----------
    folder : path
        Where to look. The files may have any names.
    recursive : bool, default True
        Whether its subfolders are searched too, following links.

    Returns
    -------
    list of SeriesFiles
        One for each SeriesInstanceUID, in the order of their first files.

    Raises
    ------
    OSError
        If the folder cannot be listed.

    Warns
    -----
    UserWarning
        If a file or a subfolder that cannot be read may belong to a series.

    Examples
    --------
    >>> import pydicom.examples
    >>> from numbagpu.integrations import dicom
    >>> pydicom.examples.ct.save_as("ct.dcm")  # A slice that comes with pydicom
    >>> [dicom.read_series(each.paths).pixels.shape for each in dicom.scan(".")]
    [(1, 128, 128)]
    """
    if (path := as_path(folder)) is None:
        raise TypeError(f"scan takes the path of a folder, not a {type(folder).__name__}")
    found: dict[str, SeriesFiles] = {}
    selection = Selection()
    for header in read_headers(_files(path, recursive, selection.doubts)):
        name, elements = header.source.name, header.elements
        uid = elements.text("SeriesInstanceUID")
        if header.error is not None and selection.passes_over(header):
            continue
        if header.error is not None and not uid:
            selection.doubts.append(passed_over(name, header.error))
            continue
        if uid not in found:
            found[uid] = SeriesFiles(uid, _description(elements), elements.text("Modality"), [])
        found[uid].paths.append(name)
    for doubt in selection.doubts:
        warnings.warn(doubt, stacklevel=2)
    return list(found.values())


def _files(top: str, recursive: bool, doubts: list[str]) -> Iterator[Source]:
    for folder, files, error, _ in itertools.islice(walk(top), None if recursive else 1):
        if error and folder == top:
            raise error
        if error:
            doubts.append(passed_over(folder, error))
        yield from folder_sources(files)


def _description(elements: Elements) -> str:
    names = elements.text("SpecificCharacterSet").replace("\0", "")
    encodings = convert_encodings(names.split("\\"))
    raw = elements.raw("SeriesDescription").strip(b" \0")
    return str(decode_bytes(raw, encodings, TEXT_VR_DELIMS))
