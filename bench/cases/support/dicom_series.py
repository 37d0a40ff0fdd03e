"""Writes a CT series as a scanner would: over a hundred elements, with sequences and private ones.

The values are made up. The files' names say nothing of the slices' order.
"""

from __future__ import annotations

import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.encaps import encapsulate

_THICKNESS = 0.625
_PRIVATE_ELEMENTS = 20  # In each of two groups.
_PRIVATE_VALUES = (("DS", "1.250"), ("SL", 7), ("LO", "STANDARD"), ("FL", 0.5), ("OB", bytes(64)))
_COMMON = {
    "SpecificCharacterSet": "ISO_IR 100",
    "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
    "SOPClassUID": uid.CTImageStorage,
    **{f"{event}Date": "20240102" for event in ("Study", "Series", "Acquisition", "Content")},
    **{f"{event}Time": "101530.25" for event in ("Study", "Series", "Acquisition", "Content")},
    "AccessionNumber": "A0001",
    "Modality": "CT",
    "Manufacturer": "Example",
    "InstitutionName": "Example Hospital",
    "ReferringPhysicianName": "Referrer",
    "StationName": "CT01",
    "StudyDescription": "CHEST WITHOUT CONTRAST",
    "SeriesDescription": "THIN AXIAL",
    "ManufacturerModelName": "Model 64",
    "PatientName": "Phantom^Chest",
    "PatientID": "0001",
    "PatientBirthDate": "19700101",
    "PatientSex": "O",
    "PatientAge": "054Y",
    "BodyPartExamined": "CHEST",
    "ScanOptions": "HELICAL MODE",
    "SliceThickness": _THICKNESS,
    "KVP": 120,
    "DataCollectionDiameter": 500,
    "SoftwareVersions": "1.0",
    "ProtocolName": "CHEST",
    "ReconstructionDiameter": 360,
    "DistanceSourceToDetector": 949.075,
    "DistanceSourceToPatient": 541,
    "GantryDetectorTilt": 0,
    "TableHeight": 150.5,
    "RotationDirection": "CW",
    "ExposureTime": 500,
    "XRayTubeCurrent": 200,
    "FilterType": "BODY FILTER",
    "ConvolutionKernel": "STANDARD",
    "PatientPosition": "FFS",
    "SpiralPitchFactor": 0.984375,
    "StudyID": "1",
    "SeriesNumber": 2,
    "AcquisitionNumber": 1,
    "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
    "SamplesPerPixel": 1,
    "PhotometricInterpretation": "MONOCHROME2",
    "PixelSpacing": [0.703125, 0.703125],
    "BitsAllocated": 16,
    "BitsStored": 16,
    "HighBit": 15,
    "PixelRepresentation": 1,
    "WindowCenter": 40,
    "WindowWidth": 400,
    "RescaleIntercept": -1024,
    "RescaleSlope": 1,
    "RescaleType": "HU",
}


def write(
    folder: Path,
    codestreams: Sequence[bytes],
    shape: tuple[int, ...],
    syntax: Any = uid.HTJ2KLossless,
) -> None:
    """The codestreams, or uncompressed bytes, are of int16 pictures in order of position."""
    dataset = _header(syntax)
    dataset.Rows, dataset.Columns = shape
    names = random.Random(0).sample(range(len(codestreams)), len(codestreams))
    for number, (name, codestream) in enumerate(zip(names, codestreams, strict=True)):
        dataset.SOPInstanceUID = uid.generate_uid()
        dataset.InstanceNumber = len(codestreams) - number
        dataset.SliceLocation = number * _THICKNESS - 160
        dataset.ImagePositionPatient = [-180, -180, dataset.SliceLocation]
        value = ("OB", encapsulate([codestream])) if syntax.is_compressed else ("OW", codestream)
        dataset.add_new("PixelData", *value)
        dataset.save_as(folder / f"IM{name:05}.dcm", enforce_file_format=True)


def write_frames(path: Path, codestreams: Sequence[bytes], shape: tuple[int, ...]) -> None:
    """One HTJ2K file with a Basic Offset Table, as a slide's tiles are stored."""
    dataset = _header(uid.HTJ2KLossless)
    dataset.Rows, dataset.Columns = shape
    dataset.SOPInstanceUID, dataset.NumberOfFrames = uid.generate_uid(), len(codestreams)
    dataset.add_new("PixelData", "OB", encapsulate(codestreams))
    dataset.save_as(path, enforce_file_format=True)


def _header(syntax: Any) -> Any:
    dataset = _item(**_COMMON)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID"):
        setattr(dataset, keyword, uid.generate_uid())
    reference = _item(
        ReferencedSOPClassUID=uid.CTImageStorage, ReferencedSOPInstanceUID=uid.generate_uid()
    )
    code = _item(CodeValue="113691", CodingSchemeDesignator="DCM", CodeMeaning="Body phantom")
    dataset.ReferencedImageSequence = [reference, reference]
    dataset.ReferencedPerformedProcedureStepSequence = [reference]
    dataset.ProcedureCodeSequence = dataset.CTDIPhantomTypeCodeSequence = [code]
    # A parser cannot skip these two.
    dataset["ReferencedImageSequence"].is_undefined_length = True
    dataset["ProcedureCodeSequence"].is_undefined_length = True
    for group in (0x0019, 0x0043):
        block = dataset.private_block(group, "EXAMPLE_CT_01", create=True)
        for offset in range(_PRIVATE_ELEMENTS):
            block.add_new(offset, *_PRIVATE_VALUES[offset % len(_PRIVATE_VALUES)])
    return dataset


def _item(**values: Any) -> Any:
    item = Dataset()
    item.update(values)
    return item
