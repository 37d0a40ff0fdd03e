"""The transfer syntaxes that are uploaded as they are, or that pydicom decodes."""

import dataclasses
import functools
import io
import pickle
import struct

import imagecodecs
import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid
from pydicom.encaps import encapsulate, generate_frames
from pydicom.pixels import convert_color_space, get_decoder

from numbagpu import htj2k
from numbagpu.integrations import dicom
from numbagpu.integrations.dicom.files import extents
from numbagpu.integrations.dicom.pixels import uploads
from tests.htj2k.end_to_end import assert_pixels, fetch, limited, on_both, picture
from tests.integrations.dicom.files import (
    UNCOMPRESSED,
    as_bytes,
    image,
    item,
    part_1,
    uncompressed,
    volume,
    write,
)

pytestmark = [pytest.mark.xdist_group("htj2k"), pytest.mark.filterwarnings("error::UserWarning")]

VOLUME = volume(5, shape=(16, 24))
RGB = picture((16, 24, 3))


def read(*datasets, device="cpu", **options):
    return fetch(dicom.read_series(list(map(as_bytes, datasets)), device=device, **options).pixels)


def in_rle(*frames, **changes):
    dataset = uncompressed(*frames, **changes)
    dataset.compress(uid.RLELossless, encoding_plugin="pydicom", generate_instance_uid=False)
    return dataset


def in_jpeg(pixels, **changes):
    codestreams = [imagecodecs.jpeg8_encode(pixels, 95)]
    return image(pixels, codestreams=codestreams, syntax=uid.JPEGBaseline8Bit, **changes)


@st.composite
def layouts(draw):
    """An uncompressed file, packed here by PS3.5 section 8, and its frames' values."""
    syntax, allocated = (
        draw(st.sampled_from(UNCOMPRESSED)),
        draw(st.sampled_from([1, 8, 16, 32, 64])),
    )
    stored, signed = draw(st.integers(1, allocated)), allocated > 1 and draw(st.booleans())
    samples, is_planar = (
        (1, False) if allocated == 1 else draw(st.sampled_from([(1, 0), (3, 0), (3, 1)]))
    )
    shape = (*(draw(st.integers(1, most)) for most in (4, 5, 5)), *[3][: samples - 1])
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    dtype = np.dtype(f"{'ui'[signed]}{max(allocated // 8, 1)}")
    raw = np.frombuffer(rng.bytes(dtype.itemsize * np.prod(shape)), dtype).reshape(shape)
    spare = 8 * dtype.itemsize - stored  # These bits hold noise.
    laid = raw.transpose(0, 3, 1, 2) if is_planar else raw
    data = laid.astype(dtype.newbyteorder("<" if syntax.is_little_endian else ">")).tobytes()
    if allocated == 1:
        data = np.packbits(raw.ravel() & 1, bitorder="little").tobytes()
    data += bytes(len(data) % 2)
    is_words = allocated > 8 or draw(st.booleans())
    if allocated < 16 and is_words and not syntax.is_little_endian:
        data = np.frombuffer(data, np.uint16).byteswap().tobytes()
    dataset = uncompressed(*raw, syntax=syntax, BitsAllocated=allocated, BitsStored=stored)
    dataset.add_new("PixelData", "OW" if is_words else "OB", data)
    dataset.PlanarConfiguration = int(is_planar)
    return as_bytes(dataset), raw << spare >> spare


@given(layouts(), st.data())
def test_any_uncompressed_layout(layout, data):
    file, expected = layout
    assert_pixels(dicom.read_series(file, device="cpu").pixels, expected)
    wanted = data.draw(st.lists(st.integers(0, len(expected) - 1), min_size=1, max_size=4))
    frames = pickle.loads(pickle.dumps(dicom.read_frames(file, frames=wanted)))
    assert_pixels(dicom.submit(frames, device="cpu").finish(), expected[wanted])


@on_both
def test_a_series_is_read_in_many_runs(tmp_path, monkeypatch, device):
    for module in (uploads, extents):
        monkeypatch.setattr(module, "BATCH_BYTES", 2 * VOLUME[0].nbytes)
    monkeypatch.setattr(uploads, "_MOST_RUN_BYTES", 0)
    write(tmp_path, *(uncompressed(each, z=-z) for z, each in enumerate(VOLUME)))
    with limited(host_bytes=3 * VOLUME[0].nbytes):
        assert_pixels(dicom.read_series(tmp_path, device=device).pixels, VOLUME[::-1])
    assert [frame.codestream for frame in dicom.read_frames(tmp_path)] == list(map(bytes, VOLUME))


@on_both
def test_one_series_in_five_syntaxes(device):
    datasets = [
        uncompressed(VOLUME[0], z=0, syntax=uid.DeflatedExplicitVRLittleEndian),
        image(VOLUME[1], z=1),
        in_rle(VOLUME[2], z=2, RescaleSlope=2),
        uncompressed(VOLUME[3], z=3, syntax=uid.ExplicitVRBigEndian),
        image(VOLUME[4], z=4, syntax=uid.JPEG2000Lossless, codestreams=[part_1(VOLUME[4])]),
    ]
    assert_pixels(read(*datasets, device=device), VOLUME)
    expected = (VOLUME * np.array([1, 1, 2, 1, 1])[:, None, None]).astype(np.float32)
    assert_pixels(read(*datasets, device=device, rescale=True), expected)


def test_uncompressed_slices_of_two_dtypes():
    wide = VOLUME[1].view(np.uint16)
    assert_pixels(
        read(uncompressed(VOLUME[0]), uncompressed(wide, z=1)), np.stack([VOLUME[0], wide])
    )
    with pytest.raises(dicom.DicomError, match="no dtype holds frames of int16 and uint64"):
        read(uncompressed(VOLUME[0]), uncompressed(wide.astype(np.uint64), z=1))


@on_both
@pytest.mark.parametrize(
    ("dtype", "keyword"), [("float32", "FloatPixelData"), ("float64", "DoubleFloatPixelData")]
)
def test_floats(device, dtype, keyword):
    frames = (VOLUME[:2] / 7).astype(dtype)
    frames[0, 0, :2] = np.nan, -np.inf
    for syntax in (uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian):
        dataset = uncompressed(
            *frames, syntax=syntax, BitsStored=None, PixelRepresentation=None, RescaleSlope=4
        )
        setattr(dataset, keyword, dataset.pop("PixelData").value)
        assert_pixels(read(dataset, device=device), frames)
    assert_pixels(read(dataset, device=device, rescale=True), (4 * frames).astype(np.float32))


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_uncompressed_ybr_becomes_rgb(dtype):
    ybr = convert_color_space(RGB, "RGB", "YBR_FULL")
    ybr[:, 1::2, 1:] = ybr[:, ::2, 1:]
    expected, ybr = convert_color_space(ybr, "YBR_FULL", "RGB"), ybr.astype(dtype)
    pairs = np.dstack([ybr[:, ::2, 0], ybr[:, 1::2, 0], ybr[:, ::2, 1:]]).tobytes()
    for label, data in ("YBR_FULL", None), ("YBR_FULL_422", pairs):
        dataset = uncompressed(ybr, data=data, PhotometricInterpretation=label, BitsStored=8)
        assert np.abs(read(dataset)[0].astype(int) - expected).max() <= 1
    with pytest.raises(dicom.DicomError, match="YBR_FULL_422, but has three samples"):
        read(uncompressed(ybr, PhotometricInterpretation="YBR_FULL_422"))


def test_uncompressed_frames_in_fragments():
    syntax = uid.UID("1.2.840.10008.1.2.1.98")
    data = as_bytes(image(*VOLUME, codestreams=list(map(bytes, VOLUME)), syntax=uid.JPEG2000))
    data = data.replace(uid.JPEG2000.encode(), syntax.encode())
    assert_pixels(dicom.read_series(data, device="cpu").pixels, VOLUME)


@pytest.mark.parametrize("count", [5, None])
def test_frames_for_plug_ins_are_found_and_decoded(count):
    dataset = in_rle(*VOLUME)
    dataset.PixelData = encapsulate(list(generate_frames(dataset.PixelData)), has_bot=False)
    dataset.NumberOfFrames = count
    assert_pixels(read(dataset), VOLUME)
    grey = (VOLUME >> 4).astype(np.uint8)
    dataset = image(*grey, syntax=uid.JPEGBaseline8Bit, NumberOfFrames=count)
    dataset.PixelData = encapsulate(list(map(imagecodecs.jpeg8_encode, grey)), 3, has_bot=False)
    file = as_bytes(dataset)
    dataset.NumberOfFrames = 5
    assert_pixels(dicom.read_series(file, device="cpu").pixels, dataset.pixel_array)


@pytest.mark.parametrize("label", ["YBR_FULL_422", "YBR_ICT"])
def test_colour_jpeg_is_as_with_pydicom(label):
    expected = in_jpeg(RGB, PhotometricInterpretation="YBR_FULL_422").pixel_array
    assert_pixels(
        read(in_jpeg(RGB, PhotometricInterpretation=label, PlanarConfiguration=1))[0], expected
    )


@pytest.mark.parametrize(
    ("syntax", "package"),
    [(uid.JPEGLosslessSV1, "pylibjpeg-libjpeg"), (uid.JPEGLSLossless, "pyjpegls")],
)
def test_a_missing_plug_in_is_named(monkeypatch, syntax, package):
    monkeypatch.setattr(get_decoder(syntax), "_available", {})
    with pytest.raises(dicom.DicomError, match=f"source 0 .*plug-in.*pip install .*{package}"):
        read(image(VOLUME[0], syntax=syntax))


def test_frames_that_a_plug_in_must_not_or_cannot_decode():
    (frame,) = dicom.read_frames(as_bytes(in_jpeg(RGB[..., 0].copy())))
    (rle,) = dicom.read_frames(as_bytes(in_rle(VOLUME[0])))
    (plain,) = dicom.read_frames(as_bytes(uncompressed(VOLUME[0])))
    vast = frame.codestream.replace(struct.pack(">BHH", 8, 16, 24), b"\x08" + b"\xfe" * 4)
    for each, data, message in [
        (frame, vast, r"codestream has \(65278, 65278"),
        (frame, frame.codestream[:-20], "no end marker"),
        (rle, rle.codestream[:-40], "pydicom could not decode it"),
        (plain, plain.codestream[:-2], "cannot hold 768 bytes"),
        (plain, plain.codestream * 2, "needs 768 bytes"),
    ]:
        with pytest.raises(dicom.DicomError, match=f"source 0.*{message}"):
            dicom.submit([dataclasses.replace(each, codestream=data)], device="cpu")


@on_both
def test_reduce(device):
    frames = volume(2, shape=(33, 47))
    datasets = [image(each, z=z, RescaleIntercept=3) for z, each in enumerate(frames)]
    files = list(map(as_bytes, datasets))
    series = dicom.read_series(files, reduce=2, rescale=True, device=device)
    coded = [next(generate_frames(pydicom.dcmread(io.BytesIO(each)).PixelData)) for each in files]
    expected = htj2k.decode_stack(coded, reduce=2, device="cpu")
    assert expected.shape == (2, 9, 12)
    assert_pixels(series.pixels, (expected + 3).astype(np.float32))
    assert series.spacing == (1, 2, 3)
    assert (series.affine @ [1, 1, 1, 1]).tolist() == [3, 2, 1, 1]


def test_what_cannot_be_reduced():
    with pytest.raises(dicom.DicomError, match="source 1 .*Explicit VR.*reduce needs JPEG 2000"):
        read(image(VOLUME[0]), uncompressed(VOLUME[1], z=1), reduce=1)
    with pytest.raises(ValueError, match="source 0.*reduce=9"):
        read(image(VOLUME[0]), reduce=9)
    with pytest.raises(ValueError, match="reduce cannot be negative"):
        read(uncompressed(VOLUME[0]), reduce=-1)


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.sampled_from([*UNCOMPRESSED, uid.RLELossless, uid.HTJ2K]), st.data())
def test_damage_anywhere_is_harmless_or_one_of_our_errors(syntax, data):
    frames = VOLUME[:2, :2, :4].copy()
    groups = [item(PlanePositionSequence=[item(ImagePositionPatient=[0, 0, z])]) for z in (0, 1)]
    make = {uid.RLELossless: in_rle, uid.HTJ2K: image}.get(syntax)
    make = make or functools.partial(uncompressed, syntax=syntax)
    file = bytearray(as_bytes(make(*frames, PerFrameFunctionalGroupsSequence=groups)))
    for at in data.draw(st.lists(st.integers(128, len(file) - 1), min_size=1, max_size=3)):
        file[at] = data.draw(st.integers(0, 255))
    try:
        series = dicom.read_series(file, device="cpu")
    except (dicom.DicomError, htj2k.DecodeError) as error:
        assert "source 0" in str(error)
    else:
        assert len(series.names) == len(series.pixels)
