"""``Dataset.compress`` with our plug-in."""

import copy
import io

import numpy as np
import pydicom
import pytest
from numpy.testing import assert_array_equal
from pydicom import uid

from numbagpu.integrations import dicom
from tests.htj2k.end_to_end import on_both, picture
from tests.integrations.dicom.files import as_bytes, uncompressed, volume
from tests.integrations.dicom.transcoded import assert_conforms, samples

pytestmark = pytest.mark.xdist_group("htj2k")

VOLUME, RGB = volume(2, shape=(10, 14)), picture((10, 14, 3))


def compressed(dataset, syntax=uid.HTJ2KLosslessRPCL, device="cpu", **options):
    dataset.compress(syntax, encoding_plugin="numbagpu", numbagpu_device=device, **options)
    assert_conforms(result := pydicom.dcmread(io.BytesIO(as_bytes(dataset))))
    assert result.file_meta.TransferSyntaxUID == syntax
    return samples(result)


@on_both
@pytest.mark.parametrize("syntax", [uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K])
def test_every_syntax_is_lossless(syntax, device):
    dicom.register()
    assert_array_equal(compressed(uncompressed(*VOLUME), syntax, device), VOLUME)


@pytest.mark.parametrize(("dtype", "bits"), [("u2", 7), ("i2", 7), ("i2", 12), ("u1", 8)])
@pytest.mark.parametrize("as_array", [False, True])
def test_depths(dtype, bits, as_array):
    pixels = picture((9, 13), dtype, bits=bits)
    dataset = uncompressed(pixels, BitsStored=bits)
    assert_array_equal(compressed(dataset, arr=pixels if as_array else None), pixels)


@pytest.mark.parametrize("label", ["RGB", "YBR_RCT", "YBR_FULL"])
def test_the_label_chooses_the_colour_transform(label):
    assert_array_equal(compressed(uncompressed(RGB, PhotometricInterpretation=label)), RGB)


@pytest.mark.parametrize(
    ("dataset", "reason"),
    [
        (uncompressed(RGB, PlanarConfiguration=1), "PlanarConfiguration 1"),
        (uncompressed(RGB, PhotometricInterpretation="YBR_ICT"), "YBR_ICT"),
        (uncompressed(RGB[..., 0], PhotometricInterpretation="PALETTE COLOR"), "lossless"),
        (
            uncompressed(np.ones((4, 4), "u1"), data=b"ab", BitsAllocated=1, BitsStored=1),
            "BitsAllocated 1",
        ),
        (uncompressed(np.ones((4, 4), "u4")), "BitsAllocated is 32"),
        (uncompressed(VOLUME[0], BitsStored=10), "beyond the 10 of BitsStored"),
        (uncompressed(*VOLUME, BitsStored=8), "beyond the 8 of BitsStored"),
    ],
)
def test_what_its_header_could_not_describe_is_refused(dataset, reason):
    with pytest.raises(RuntimeError, match=reason):
        compressed(dataset, uid.HTJ2K, arr=dataset.pixel_array if dataset.BitsStored == 1 else None)
    assert dataset.file_meta.TransferSyntaxUID == uid.ExplicitVRLittleEndian


@pytest.mark.parametrize("dtype", ["u2", "i2", "u1"])
def test_big_endian_words_are_refused_unless_they_come_as_an_array(dtype):
    pixels = picture((10, 14), dtype)
    dataset = uncompressed(pixels, syntax=uid.ExplicitVRBigEndian)
    if dtype == "u1":
        assert_array_equal(compressed(copy.deepcopy(dataset)), pixels)
        dataset.add_new("PixelData", "OW", pixels.view("u2").byteswap().tobytes())
    with pytest.raises(RuntimeError, match=r"big-endian data set; pass arr=dataset\.pixel_array"):
        compressed(dataset)
    encoder = pydicom.pixels.get_encoder(uid.HTJ2KLossless)
    with pytest.raises(RuntimeError, match="big-endian"):
        encoder.encode(dataset, encoding_plugin="numbagpu", numbagpu_device="cpu")
    assert_array_equal(compressed(dataset, arr=dataset.pixel_array), pixels)
