"""Data sets as they are really written, and the ways in which their bytes can be given."""

import io
import os
import struct
import threading

import numpy as np
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_dataset

from numbagpu.integrations import dicom
from tests.htj2k.end_to_end import assert_pixels, encode
from tests.integrations.dicom.files import (
    UNCOMPRESSED,
    as_bytes,
    image,
    item,
    uncompressed,
    volume,
    write,
)

pytestmark = [pytest.mark.xdist_group("htj2k"), pytest.mark.filterwarnings("error::UserWarning")]

UNDEFINED, PIXEL_DATA = 0xFFFF_FFFF, 0x7FE0_0010
VOLUME = volume(3)
PIXELS = VOLUME[0]


def read(sources, **options):
    return dicom.read_series(sources, device="cpu", **options)


def header(tag, length, vr=b""):
    return struct.pack(f"<HH{2 * len(vr)}sI", *divmod(tag, 1 << 16), vr, length)


@pytest.mark.parametrize("is_undefined", [True, False])
def test_groups_of_unknown_vr_are_implicit(is_undefined):
    groups = item(PixelMeasuresSequence=[item(PixelSpacing=[7, 9])])
    groups.add_new(0x0029_1001, "OB", bytes(0x424F))  # The length reads as the VR "OB".
    file = DicomBytesIO()
    file.is_implicit_VR = file.is_little_endian = True
    write_dataset(file, groups)
    value = header(0xFFFE_E000, file.tell()) + file.getvalue()
    if is_undefined:
        element = header(0x5200_9229, UNDEFINED, b"UN") + value + header(0xFFFE_E0DD, 0)
    else:
        element = header(0x5200_9229, len(value), b"UN") + value
    pixels = header(PIXEL_DATA, UNDEFINED, b"OB")
    (frame,) = dicom.read_frames(as_bytes(image(PIXELS)).replace(pixels, element + pixels))
    assert frame.pixel_spacing == (7, 9)


@pytest.mark.parametrize("is_encapsulated", [True, False])
def test_an_icon_and_trailing_bytes_are_not_the_image(is_encapsulated):
    icon, dataset = item(Rows=2, Columns=2), image(PIXELS)
    (expected,) = dicom.read_frames(as_bytes(dataset))
    icon.add_new("PixelData", "OB", encapsulate([b"icon"]) if is_encapsulated else b"icon")
    dataset.IconImageSequence = [icon]
    icon["PixelData"].is_undefined_length = is_encapsulated
    icon.is_undefined_length_sequence_item = dataset["IconImageSequence"].is_undefined_length = True
    assert dicom.read_frames(as_bytes(dataset) + b"trailing bytes") == [expected]


@pytest.mark.parametrize("start", ["prefix", "meta", "data set"])
@pytest.mark.parametrize("syntax", [*UNCOMPRESSED[:3], uid.HTJ2K])
def test_files_without_a_preamble(tmp_path, syntax, start):
    for z, pixels in enumerate(VOLUME):
        data = as_bytes(
            (image if syntax == uid.HTJ2K else uncompressed)(pixels, z=z, syntax=syntax)
        )
        first = {
            "prefix": 128,
            "meta": 132,
            "data set": 144 + struct.unpack_from("<I", data, 140)[0],
        }
        (tmp_path / f"IM{z}").write_bytes(data[first[start] :])
    assert_pixels(read(tmp_path).pixels, VOLUME)


def test_pixels_that_belie_the_syntax_or_have_none():
    data = as_bytes(image(PIXELS, syntax=uid.JPEGLossless, codestreams=[b"\xff\xd8\xff\xd9"]))
    with pytest.raises(dicom.DicomError, match="no TransferSyntaxUID"):
        read(data[data.index(b"\x08\x00\x16\x00") :])
    claimed = uid.ExplicitVRLittleEndian.encode().ljust(len(uid.JPEGLossless), b"\0")
    with pytest.raises(dicom.DicomError, match="compressed pixels, but .*'Explicit VR Little"):
        read(data.replace(uid.JPEGLossless.encode(), claimed))
    plain = as_bytes(uncompressed(PIXELS))
    with pytest.raises(dicom.DicomError, match="not a series of fragments"):
        read(plain.replace(uid.ExplicitVRLittleEndian.encode(), uid.RLELossless.encode()))


@pytest.mark.parametrize("syntax", UNCOMPRESSED)
def test_a_header_far_longer_than_the_window(tmp_path, syntax):
    dataset = uncompressed(PIXELS, z=7, syntax=syntax)
    dataset.private_block(0x0019, "NOISE", create=True).add_new(1, "OB", os.urandom(300_000))
    dataset.ReferencedImageSequence = [item(Rows=k) for k in range(700)]
    dataset["ReferencedImageSequence"].is_undefined_length = True
    series = read(write(tmp_path, dataset))
    assert_pixels(series.pixels, PIXELS[None])
    assert series.positions.tolist() == [[0, 0, 7]]


def test_sequences_nested_without_end():
    opening = header(0x0040_A730, UNDEFINED, b"SQ") + header(0xFFFE_E000, UNDEFINED)
    pixels = header(PIXEL_DATA, UNDEFINED, b"OB")
    with pytest.raises(dicom.DicomError, match="nested too deeply"):
        read(as_bytes(image(PIXELS)).replace(pixels, opening * 1000 + pixels))


def test_decimal_commas():
    changes = {"PixelSpacing": [1.25, 1.25], "RescaleSlope": 1.25, "RescaleIntercept": -1.25}
    files = [as_bytes(image(PIXELS, z=z, **changes)) for z in (1.25, 11.25)]
    series = read([each.replace(b"1.25", b"1,25") for each in files], rescale=True)
    assert series.spacing == (10, 1.25, 1.25)
    assert series.positions[:, 2].tolist() == [1.25, 11.25]
    assert_pixels(series.pixels[0], (PIXELS * 1.25 - 1.25).astype(np.float32))
    thousand = as_bytes(image(PIXELS, RescaleIntercept=-1.024)).replace(b"-1.024", b"-1,024")
    with pytest.raises(dicom.DicomError, match="RescaleIntercept that is not one number"):
        read(thousand, rescale=True)


@pytest.mark.parametrize("make", [image, uncompressed])
def test_an_iterator_may_refill_one_buffer(make):
    files = [as_bytes(make(each, z=z)) for z, each in enumerate(VOLUME)]
    buffer = bytearray(max(map(len, files)))

    def refilled(contents):
        for each in contents:
            buffer[: len(each)] = each
            yield memoryview(buffer)[: len(each)]

    assert_pixels(read(refilled(files)).pixels, VOLUME)
    frames = dicom.read_frames(refilled(files))
    assert_pixels(dicom.submit(frames, device="cpu").finish(), VOLUME)
    own = (dicom.Frame("", data, frames[0].format) for data in refilled(map(encode, VOLUME)))
    assert_pixels(dicom.submit(own, device="cpu").finish(), VOLUME)


def test_numpy_arrays_of_bytes_and_of_paths(tmp_path):
    paths = write(tmp_path, *(uncompressed(each, z=z) for z, each in enumerate(VOLUME)))
    files = np.stack([np.fromfile(path, np.uint8) for path in paths])
    assert_pixels(read(files[1]).pixels, VOLUME[1:2])
    assert len(dicom.read_frames(files[1])) == 1
    for several in (files, list(files), np.array(list(map(str, paths))), np.array(paths)):
        assert_pixels(read(several).pixels, VOLUME)


def test_a_home_folder_and_a_folder_for_read_frames(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    paths = write(tmp_path, *(image(each, z=z) for z, each in enumerate(VOLUME)))
    (tmp_path / "notes.txt").write_text("A note.")
    assert_pixels(read("~").pixels, VOLUME)
    assert_pixels(read(["~/1.dcm"]).pixels, VOLUME[1:2])
    assert dicom.read_frames("~") == dicom.read_frames(tmp_path) == dicom.read_frames(paths)
    assert dicom.scan("~/")[0].paths == list(map(str, paths))
    (tmp_path / "empty").mkdir()
    with pytest.raises(dicom.DicomError, match="no DICOM images in"):
        dicom.read_frames("~/empty")


def test_a_named_pipe_and_paths_that_cannot_be_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=pipe.write_bytes, args=(as_bytes(image(PIXELS)),))
    writer.start()
    assert_pixels(read(pipe).pixels, PIXELS[None])
    writer.join()
    descriptors = len(os.listdir("/dev/fd"))
    with pytest.raises(IsADirectoryError, match=tmp_path.name):
        read([tmp_path] * 3)
    with pytest.raises(ValueError, match="null character"):
        read("a\0b")
    with pytest.raises(TypeError, match="open as text"):
        read(io.StringIO())
    assert len(os.listdir("/dev/fd")) <= descriptors
