"""Writes DICOM files with pydicom, around codestreams from imagecodecs."""

import io
from pathlib import Path

import imagecodecs
import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.encaps import encapsulate

from tests.htj2k.end_to_end import encode, picture

SERIES = "1.2.3.4"
SHAPE = (32, 48)
AXIAL = [1, 0, 0, 0, 1, 0]
UNCOMPRESSED = [
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.DeflatedExplicitVRLittleEndian,
]
_DEPTHS = 42  # Where the first component's Ssiz is.


def item(**values):
    dataset = Dataset()
    dataset.update({key: value for key, value in values.items() if value is not None})
    return dataset


def dataset_of(syntax=uid.HTJ2KLossless, kind=uid.CTImageStorage, **values):
    dataset = item(SOPClassUID=kind, SOPInstanceUID="1.2.3.9", **values)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


def image(*frames, codestreams=None, z=0, **changes):
    """A header that agrees with the frames, but for ``changes``. None leaves an element out."""
    first = frames[0]
    is_colour = first.ndim == 3
    values = {
        "SeriesInstanceUID": SERIES,
        "ImagePositionPatient": [0, 0, z],
        "ImageOrientationPatient": AXIAL,
        "PixelSpacing": [0.5, 0.75],
        "Rows": first.shape[0],
        "Columns": first.shape[1],
        "SamplesPerPixel": 3 if is_colour else 1,
        "PhotometricInterpretation": "RGB" if is_colour else "MONOCHROME2",
        "PlanarConfiguration": 0 if is_colour else None,
        "NumberOfFrames": len(frames) if len(frames) > 1 else None,
        "BitsAllocated": 8 * first.itemsize,
        "BitsStored": 8 * first.itemsize,
        "PixelRepresentation": int(first.dtype.kind == "i"),
    }
    dataset = dataset_of(**values | changes)
    dataset.add_new("PixelData", "OB", encapsulate(codestreams or list(map(encode, frames))))
    return dataset


def uncompressed(*frames, syntax=uid.ExplicitVRLittleEndian, data=None, **changes):
    dataset = image(*frames, codestreams=[b"no"], syntax=syntax, **changes)
    order = "<" if syntax.is_little_endian else ">"
    if data is None:
        data = np.array(frames, frames[0].dtype.newbyteorder(order)).tobytes()
    dataset.add_new("PixelData", "OW" if frames[0].itemsize > 1 else "OB", data)
    return dataset


def as_bytes(dataset):
    file = io.BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()


def write(folder, *datasets):
    paths = [Path(folder, f"{k}.dcm") for k in range(len(datasets))]
    for path, dataset in zip(paths, datasets, strict=True):
        path.write_bytes(as_bytes(dataset))
    return paths


def part_1(pixels):
    return bytes(imagecodecs.jpeg2k_encode(pixels, level=0, codecformat="j2k", reversible=True))


def volume(count, dtype="int16", shape=SHAPE):
    return np.stack([picture(shape, dtype, seed, bits=12) for seed in range(count)])


def with_precision(samples, bits, signed):
    """A lossless codestream of any depth. Signed samples are coded alike at every depth."""
    centred = samples.astype(np.int64) - (0 if signed else 1 << bits - 1)
    stream = bytearray(encode(centred.astype(np.int16)))
    stream[_DEPTHS] = signed << 7 | bits - 1
    return bytes(stream)


def write_example_series(make=image):
    Path("ct").mkdir()
    slices = enumerate(volume(6))
    write("ct", *(make(each, z=2.5 * k, RescaleIntercept=-1024) for k, each in slices))


def write_uncompressed_series():
    write_example_series(uncompressed)
