"""Decompresses icons. A compressed one is in the file's transfer syntax, which is to change."""

from __future__ import annotations

import numpy as np

from numbagpu.integrations.dicom import syntaxes
from numbagpu.integrations.dicom.errors import DicomError
from numbagpu.integrations.dicom.parser.data_sets import PIXEL_DATA
from numbagpu.integrations.dicom.writing import contents, samples
from numbagpu.integrations.dicom.writing.elements import DataSet

_ITEM = b"\xfe\xff\x00\xe0"


def decompress(data_set: DataSet, syntax: str, device: str) -> None:
    """The pixels of any item, whether it is in IconImageSequence or in a private sequence."""
    for item in data_set.nested():
        if PIXEL_DATA not in item:
            continue
        has_fragments = syntax not in syntaxes.UNCOMPRESSED and item.raw(PIXEL_DATA)[:4] == _ITEM
        if item[PIXEL_DATA].is_delimited or has_fragments:
            _decompress(item, syntax, device)


def _decompress(item: DataSet, syntax: str, device: str) -> None:
    as_file = contents.written(contents.Contents(b"", DataSet(), item), syntax)
    frames = contents.frames_of(contents.header_of(as_file, "its icon"))
    planes, labels = zip(*(samples.stored(frame, device) for frame in frames), strict=True)
    stated, pixels = frames[0].format, np.stack(planes)
    if pixels.dtype != stated.dtype:
        raise DicomError("its icon is deeper than its BitsAllocated says; correct the header")
    is_packed = stated.bits_allocated == 1
    item.put(
        PIXEL_DATA, (np.packbits(pixels, bitorder="little") if is_packed else pixels).tobytes()
    )
    if stated.samples_per_pixel > 1:
        item.put("PhotometricInterpretation", labels[0])
        item.put("PlanarConfiguration", 0)
