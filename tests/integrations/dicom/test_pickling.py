"""Frames cross to other processes, and are stored."""

import dataclasses
import pickle

import numpy as np
import pytest

import bench
from numbagpu.integrations import dicom
from tests.helpers import names_in_pickle
from tests.htj2k.end_to_end import assert_pixels
from tests.integrations.dicom.files import AXIAL, as_bytes, image, volume

pytestmark = pytest.mark.xdist_group("htj2k")

STORED = bench.DATA / "pickles" / "frames.pickle"


@pytest.mark.skipif(not STORED.is_file(), reason="needs the files in $NUMBAGPU_TEST_DATA")
def test_the_frames_that_version_1_stored_open_whole():
    frames = pickle.loads(STORED.read_bytes())
    stated = dicom.PixelFormat(32, 48, 1, 16, 16, False, "MONOCHROME2")
    expected = dicom.Frame(
        "source 0",
        frames[0].codestream,
        stated,
        series_uid="2.25.2",
        position=(0.5, 0.5, 0),
        orientation=tuple(AXIAL),
        pixel_spacing=(0.5, 0.75),
    )
    assert frames[0] == expected
    assert type(frames[0].format) is dicom.PixelFormat
    position, codestream = frames[1].position, frames[1].codestream
    assert frames[1] == dataclasses.replace(
        expected, name="source 1", codestream=codestream, position=position
    )
    pixels = dicom.submit(frames, device="cpu").finish()
    assert_pixels(pixels, np.arange(2 * 32 * 48, dtype="uint16").reshape(2, 32, 48))


@pytest.mark.parametrize("protocol", range(2, pickle.HIGHEST_PROTOCOL + 1))
def test_a_new_pickle_names_only_public_classes(protocol):
    frames = dicom.read_frames(as_bytes(image(*volume(2), GridFrameOffsetVector=[0, 2])))
    assert frames[1].position == (0, 0, 2)  # Computed with NumPy.
    data = pickle.dumps(frames, protocol)
    assert pickle.loads(data) == frames
    names = names_in_pickle(data) - {"_codecs.encode"}  # Protocol 2 has no opcode for bytes.
    assert names == {f"numbagpu.integrations.dicom.{name}" for name in ("Frame", "PixelFormat")}
