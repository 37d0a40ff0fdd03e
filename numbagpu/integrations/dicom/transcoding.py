"""``transcode``."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numbagpu.htj2k.sources import expanded
from numbagpu.integrations.archives.conversion import convert
from numbagpu.integrations.archives.outcomes import Outcome
from numbagpu.integrations.archives.sources import Sources
from numbagpu.integrations.dicom.errors import DicomError, shortened
from numbagpu.integrations.dicom.writing.files import conversion_of

__all__ = ["transcode"]


def transcode(
    paths_or_folder: Any,
    destination: Any,
    *,
    device: str = "gpu",
    force: bool = False,
    errors: str = "raise",
    progress: Callable[[Outcome], object] | None = None,
) -> list[Outcome]:
    """Writes DICOM files to another folder as HTJ2K, with the same pixels and the same elements.

    The sources are never changed. Each result is decoded again and compared with its source, and
    gets its name only when it is whole and on disk. A file that fails does not stop the others, and
    the same call made again finishes what an interrupted one left.

    Parameters
    ----------
    paths_or_folder : path or list of paths
        Files in any transfer syntax, and folders, which are searched with their subfolders.
    destination : path
        A folder outside the sources, which is made if need be. The results keep their names,
        relative to the deepest folder that holds all the paths given.
    device : str, default "gpu"
        "gpu", "cuda:N" or "cpu".
    force : bool, default False
        Replaces files at the destination that differ from their results, though never a source.
    errors : {"raise", "return"}, default "raise"
        With "return", files that failed are only listed in the result.
    progress : callable, optional
        It is called with each `Outcome` as soon as that is settled.

    Returns
    -------
    list of Outcome
        One for each file. Those that are HTJ2K already or have no pixels are copied. A DICOMDIR is
        skipped, and so are a folder's files that are not DICOM.

    Raises
    ------
    DicomError
        If any file failed, once all the others are done.
    ValueError
        If the destination is a source folder, or lies in one.
    OSError
        If the destination cannot be made or written to.

    Examples
    --------
    >>> import pydicom.examples
    >>> from numbagpu.integrations import dicom
    >>> pydicom.examples.ct.save_as("ct.dcm")  # A slice that comes with pydicom
    >>> [each.status for each in dicom.transcode("ct.dcm", "smaller", device="cpu")]
    ['converted']
    >>> pydicom.dcmread("smaller/ct.dcm").file_meta.TransferSyntaxUID.keyword
    'HTJ2KLosslessRPCL'
    """
    if errors not in ("raise", "return"):
        raise ValueError(f"errors must be 'raise' or 'return', not {errors!r}")
    read, folder = functools.partial(conversion_of, device=device), Path(expanded(destination))
    pending = convert(Sources(paths_or_folder), folder, read, device=device, force=force)
    outcomes = []
    with contextlib.closing(pending):
        for outcome in pending:
            outcomes.append(outcome)
            if progress:
                progress(outcome)
    failures = [f"{each.source} ({each.reason})" for each in outcomes if each.status == "failed"]
    if failures and errors == "raise":
        raise DicomError(
            f"{len(failures)} of {len(outcomes)} files failed, and the others are done: "
            f"{shortened(failures)}. Pass errors='return' for the whole list"
        )
    return outcomes
