"""``numbagpu transcode``: turns classic JPEG 2000 files and DICOM files into HTJ2K, exactly."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from pathlib import Path

from numbagpu import htj2k
from numbagpu.cli import archives
from numbagpu.cli.formats import JP2_START, JPEG_2000_STARTS
from numbagpu.cli.requirements import missing_packages
from numbagpu.integrations.archives.coding import Stream
from numbagpu.integrations.archives.conversion import Conversion
from numbagpu.integrations.archives.outcomes import Foreign
from numbagpu.integrations.archives.signatures import START_BYTES, has_dicom_prefix

_SUFFIXES = (".j2c", ".j2k", ".jhc", ".jp2", ".jpc", ".jpf", ".jph", ".jpx")


def run(paths: Sequence[Path], output: Path, *, device: str, force: bool) -> None:
    archives.run("Transcoding", paths, output, _conversion_of, device=device, force=force)


def _conversion_of(path: Path, device: str) -> Conversion:
    with path.open("rb") as file:
        start = file.read(START_BYTES)
    is_dicom = has_dicom_prefix(start)
    is_named_so = path.suffix.lower() in _SUFFIXES and not path.name.startswith(".")
    if not is_dicom and (start.startswith(JPEG_2000_STARTS) or is_named_so):
        return _from_jpeg_2000(path.read_bytes())
    if missing_packages(pydicom="pydicom"):
        if is_dicom or path.suffix.lower() == ".dcm":
            raise ValueError("DICOM needs another package: pip install pydicom")
        raise Foreign("it is not JPEG 2000, and pydicom is not installed to tell if it is DICOM")
    from numbagpu.integrations.dicom.writing import files

    try:
        return files.conversion_of(path, device)
    except Foreign:
        raise Foreign("it is neither JPEG 2000 nor DICOM") from None


def _from_jpeg_2000(data: bytes) -> Conversion:
    header = htj2k.info(data)
    stream = Stream(data, math.prod(header.shape) * header.dtype.itemsize)
    suffix = ".jph" if data.startswith(JP2_START) else ".j2c"
    rename = functools.partial(archives.renamed, old=_SUFFIXES, new=suffix)
    return Conversion([stream], b"".join, len(data), rename)
