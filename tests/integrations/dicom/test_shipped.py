"""Every image that pydicom and pydicom-data ship, beside pydicom's own pixels."""

import importlib.util
import warnings
from pathlib import Path

import numpy as np
import pydicom
import pytest
from pydicom import uid

from numbagpu.integrations import dicom
from tests.htj2k.end_to_end import fetch

pytestmark = [pytest.mark.xdist_group("htj2k"), pytest.mark.filterwarnings("ignore::UserWarning")]

# They are found on disk, since pydicom's own functions would download what is missing.
PACKAGES = [each for each in map(importlib.util.find_spec, ("pydicom", "data_store")) if each]
MOST_SAMPLES_READ_TWICE = 1 << 20


def shipped():
    roots = [Path(package.origin).parent / "data" for package in PACKAGES]
    paths = sorted(path for root in roots for path in root.rglob("*") if path.is_file())
    return [path for path in paths if path.suffix in ("", ".dcm")]


def theirs(path):
    """None if pydicom cannot decode it. Our plug-in is no reference."""
    try:
        with warnings.catch_warnings(action="ignore"):
            dataset = pydicom.dcmread(path, force=True)
            if dataset.file_meta.TransferSyntaxUID in uid.JPEG2000TransferSyntaxes:
                dataset.pixel_array_options(decoding_plugin="pylibjpeg")
            pixels = dataset.pixel_array
    except Exception:
        return None, None
    pixels = pixels.astype(pixels.dtype.newbyteorder("="))
    return dataset, pixels if int(dataset.get("NumberOfFrames") or 1) > 1 else pixels[None]


def test_every_image_that_pydicom_decodes_has_the_same_pixels(pytestconfig):
    compared, on_gpu = 0, pytestconfig.getoption("--gpu")  # The emulator would take minutes.
    for path in shipped():
        dataset, expected = theirs(path)
        if expected is None:
            continue
        series = dicom.read_series(path, device="gpu" if on_gpu else "cpu")
        order = [int(name.partition(", frame ")[2] or 1) - 1 for name in series.names]
        assert sorted(order) == list(range(len(expected))), path.name
        results = [(fetch(series.pixels), expected[order])]
        if expected.size <= MOST_SAMPLES_READ_TWICE:
            frames = dicom.read_frames(path.read_bytes())
            results.append((dicom.submit(frames, device="cpu").finish(), expected))
        for actual, wanted in results:
            assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype), path.name
            error = (np.maximum(actual, wanted) - np.minimum(actual, wanted)).max()
            # No two decoders round the irreversible wavelet alike.
            assert error <= (dataset.file_meta.TransferSyntaxUID == uid.JPEG2000), path.name
        compared += 1
    assert compared > 60


def test_the_headers_of_many_makers_are_read_as_by_pydicom():
    compared = 0
    for path in shipped():
        try:
            dataset = pydicom.dcmread(path, stop_before_pixels=True, force=True)
            frame = dicom.read_frames(path, frames=0)[0]
        except (dicom.DicomError, pydicom.errors.InvalidDicomError):
            continue
        assert frame.series_uid == dataset.get("SeriesInstanceUID", ""), path.name
        assert frame.format[:3] == (dataset.Rows, dataset.Columns, dataset.SamplesPerPixel)
        if dataset.get("ImagePositionPatient") and "NumberOfFrames" not in dataset:
            assert frame.position == tuple(dataset.ImagePositionPatient), path.name
        if any(dataset.get("PixelSpacing") or ()):
            assert frame.pixel_spacing == tuple(dataset.PixelSpacing), path.name
        if "RescaleIntercept" in dataset:
            assert (frame.slope, frame.intercept) == (
                dataset.RescaleSlope,
                dataset.RescaleIntercept,
            )
        compared += 1
    assert compared > 60
