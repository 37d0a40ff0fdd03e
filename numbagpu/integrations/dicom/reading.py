"""``read_frames``."""

from __future__ import annotations

import dataclasses
import itertools
import operator
import warnings
from collections.abc import Iterable
from typing import Any

from numbagpu.htj2k.large_files import check_unchanged
from numbagpu.integrations.dicom.errors import check_size
from numbagpu.integrations.dicom.files.extents import as_bytes, coded_bytes, room_for
from numbagpu.integrations.dicom.files.folders import Selection, as_folder
from numbagpu.integrations.dicom.files.slices import slices_of_each
from numbagpu.integrations.dicom.frames import Frame

__all__ = ["read_frames"]


def read_frames(
    sources: Any, *, frames: Iterable[int] | int | None = None, series_uid: str | None = None
) -> list[Frame]:
    """Reads the frames of DICOM files, and leaves them encoded. It never uses the GPU.

    Parameters
    ----------
    sources : path, bytes-like object, binary file, or a list of them
        Files in any transfer syntax, or their folder, whose images are taken in the order of their
        names. An open file is read from its current position.
    frames : int or iterable of int, optional
        The numbers, from 0, of the frames that are wanted from one file. Only those are read.
    series_uid : str, optional
        Takes the files with this SeriesInstanceUID, and passes over those with another.

    Returns
    -------
    list of Frame
        In the order of the files, and within each that of `frames` or its own. `submit` decodes
        them.

    Raises
    ------
    NotAnImageError
        If a file that is not in a folder is not DICOM, or has no pixels.
    DicomError
        If a file is damaged, a folder has no images, or there is no such frame.
    ValueError
        If `frames` is given with several files.
    numbagpu.htj2k.DecodeError
        If the files are over a limit.
    OSError
        If a path cannot be read, or an open file changes meanwhile.

    Examples
    --------
    >>> import pydicom.examples
    >>> from numbagpu.integrations import dicom
    >>> pydicom.examples.ct.save_as("ct.dcm")  # A slice that comes with pydicom
    >>> [(frame.name, frame.format.shape) for frame in dicom.read_frames("ct.dcm")]
    [('ct.dcm', (128, 128))]
    """
    selection, wanted = Selection(series_uid), None if frames is None else _numbers(frames)
    try:
        return _read(selection, sources, wanted)
    finally:  # A change is also the cause of any other error.
        for file in selection.large_files:
            check_unchanged(file)


def _read(selection: Selection, sources: Any, wanted: list[int] | None) -> list[Frame]:
    headers: Any = selection.images(sources, partly=wanted is not None)
    if wanted is not None and len(headers := list(itertools.islice(headers, 2))) > 1:
        raise ValueError("frames= needs one file, but there are more; call it once for each")
    slices = [each for file in slices_of_each(headers, wanted) for each in file]
    if not slices and not selection.others and wanted != [] and as_folder(sources):
        raise selection.nothing_in(sources)
    for doubt in selection.doubts:
        warnings.warn(doubt, stacklevel=3)
    if extents := [each.extent for each in slices]:
        subject = f"{slices[0].frame.name} and {len(slices) - 1} more"
        check_size(subject, room_for(extents), coded_bytes(extents), whole_call=True)
    return [
        dataclasses.replace(each.frame, codestream=data)
        for each, data in zip(slices, as_bytes(extents), strict=True)
    ]


def _numbers(frames: Any) -> list[int]:
    listed = list(frames) if isinstance(frames, Iterable) else [frames]
    for number in listed:
        if isinstance(number, bool) or not hasattr(number, "__index__"):
            raise TypeError(f"frames must be integers, as in a list or a range, not {number!r}")
    return list(map(operator.index, listed))
