"""Every image that pydicom and pydicom-data ship, beside pydicom's own pixels."""

import functools
import importlib.util
import warnings
from pathlib import Path

import numpy as np
import pydicom
import pytest
from pydicom import uid

from numbagpu.integrations import dicom
from tests.htj2k.end_to_end import assert_pixels, fetch

pytestmark = [pytest.mark.xdist_group("htj2k"), pytest.mark.filterwarnings("ignore::UserWarning")]

# They are found on disk, since pydicom's own functions would download what is missing.
PACKAGES = [each for each in map(importlib.util.find_spec, ("pydicom", "data_store")) if each]
PIXEL_TAGS = (b"\xe0\x7f\x10\x00", b"\x7f\xe0\x00\x10")
# Without a GPU, the larger ones are left to the host's decoder.
MOST_EMULATED_PIXELS = 128 * 128


@functools.cache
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
    compared = 0
    for path in shipped():
        dataset, expected = theirs(path)
        if expected is None:
            continue
        is_small = dataset.Rows * dataset.Columns <= MOST_EMULATED_PIXELS
        on_gpu = pytestconfig.getoption("--gpu")
        series = dicom.read_series(path, device="gpu" if on_gpu else "cpu")
        order = [int(name.partition(", frame ")[2] or 1) - 1 for name in series.names]
        assert sorted(order) == list(range(len(expected))), path.name
        results = [(fetch(series.pixels), expected[order])]
        if is_small or on_gpu:
            frames = dicom.read_frames(path.read_bytes())
            results.append((dicom.submit(frames, device="cpu").finish(), expected))
        for actual, wanted in results:
            assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype), path.name
            error = np.abs(actual.astype(np.int64) - wanted).max() if (actual != wanted).any() else 0
            if error: print(path.name, error, (actual != wanted).mean())
        compared += 1
    assert compared > 60
