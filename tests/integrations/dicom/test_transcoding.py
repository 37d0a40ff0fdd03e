"""What ``transcode`` keeps of a file, what it rewrites, and what it refuses."""

import io
import struct
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
from numpy.testing import assert_array_equal
from pydicom import uid
from pydicom.encaps import encapsulate, encapsulate_extended, generate_frames
from pydicom.pixels import get_decoder

from numbagpu.integrations import dicom
from numbagpu.integrations.dicom.writing import contents
from numbagpu.integrations.dicom.writing.samples import stored
from tests.htj2k.end_to_end import encode, on_both, picture
from tests.integrations.dicom.files import (
    UNCOMPRESSED,
    as_bytes,
    dataset_of,
    image,
    item,
    part_1,
    uncompressed,
    volume,
)
from tests.integrations.dicom.test_shipped import shipped
from tests.integrations.dicom.transcoded import (
    assert_conforms,
    assert_faithful,
    assert_same_elements,
    samples,
)

pytestmark = pytest.mark.xdist_group("htj2k")

SIGNED, UNSIGNED = volume(3, shape=(10, 14)), volume(3, "uint16", (10, 14))
RGB = picture((16, 24, 3))
SOURCE, TARGET = Path("a.dcm"), Path("out/a.dcm")
MOST_SHIPPED_BYTES = 300_000


@pytest.fixture(autouse=True)
def empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def outcome_of(file, device="cpu"):
    SOURCE.write_bytes(file if isinstance(file, bytes) else as_bytes(file))
    (outcome,) = dicom.transcode(SOURCE, "out", device=device, errors="return")
    return outcome


def transcoded(file, device="cpu"):
    outcome = outcome_of(file, device)
    assert (outcome.status, outcome.reason) == ("converted", "")
    assert_conforms(result := pydicom.dcmread(TARGET))
    return result


def faithful(file, device="cpu", changed=()):
    transcoded(file, device)
    return assert_faithful(SOURCE, TARGET, changed)


def classic(*frames, syntax=uid.JPEG2000Lossless, codestreams=None, **changes):
    codestreams = codestreams or list(map(part_1, frames))
    return image(*frames, codestreams=codestreams, syntax=syntax, **changes)


def classic_stream(pixels, **options):
    return bytes(imagecodecs.jpeg2k_encode(pixels, **{"codecformat": "j2k", **options}))


def lossy_stream(pixels):
    return classic_stream(pixels, level=35, reversible=False)


def in_jpeg(pixels, **changes):
    codestreams = [imagecodecs.jpeg8_encode(pixels, 90)]
    return image(pixels, codestreams=codestreams, syntax=uid.JPEGBaseline8Bit, **changes)


# Samples


@on_both
@pytest.mark.parametrize("make", [uncompressed, classic])
def test_several_frames(device, make):
    result = faithful(make(*SIGNED), device)
    assert result.file_meta.TransferSyntaxUID == uid.HTJ2KLosslessRPCL
    assert "LossyImageCompression" not in result


@pytest.mark.parametrize("syntax", UNCOMPRESSED)
@pytest.mark.parametrize(("dtype", "bits"), [("u1", 8), ("i1", 5), ("u2", 7), ("i2", 12)])
def test_depths(syntax, dtype, bits):
    pixels = picture((9, 14), dtype, bits=bits)
    result = faithful(uncompressed(pixels, syntax=syntax, BitsStored=bits, HighBit=bits - 1))
    assert (result.BitsStored, result.BitsAllocated) == (bits, 8 * pixels.itemsize)


def test_single_bits_whose_frames_start_within_a_byte():
    frames = np.random.default_rng(0).integers(0, 2, (3, 5, 7), np.uint8)
    data = np.packbits(frames, bitorder="little").tobytes()
    result = transcoded(uncompressed(*frames, data=data, BitsAllocated=1, BitsStored=1))
    assert result.BitsAllocated == 1
    assert_array_equal(samples(result), frames)


def test_a_wide_image_has_the_levels_that_its_syntax_demands():
    assert faithful(uncompressed(picture((2, 2049)))).file_meta.TransferSyntaxUID.endswith("202")


def test_a_classic_stream_with_too_few_levels_is_not_called_rpcl():
    pixels = picture((8, 129))
    source = classic(pixels, codestreams=[classic_stream(pixels, level=0, resolutions=2)])
    assert faithful(source).file_meta.TransferSyntaxUID == uid.HTJ2KLossless


@pytest.mark.parametrize("is_planar", [0, 1])
@pytest.mark.parametrize(("label", "expected"), [("RGB", "YBR_RCT"), ("YBR_FULL", "YBR_FULL")])
def test_colours_are_never_converted(label, expected, is_planar):
    data = (RGB.transpose(2, 0, 1) if is_planar else RGB).tobytes()
    changes = {"PhotometricInterpretation": label, "PlanarConfiguration": is_planar}
    result = faithful(uncompressed(RGB, data=data, **changes))
    assert result.PhotometricInterpretation == expected
    assert_array_equal(samples(result), RGB)


def test_shared_chroma_is_repeated():
    pairs = picture((4, 3, 4))
    expected = pairs[..., [0, 2, 3, 1, 2, 3]].reshape(4, 6, 3)
    source = uncompressed(expected, data=pairs.tobytes(), PhotometricInterpretation="YBR_FULL_422")
    result = faithful(source)
    assert result.PhotometricInterpretation == "YBR_FULL"
    assert_array_equal(samples(result), expected)


@pytest.mark.parametrize("syntax", [uid.ExplicitVRBigEndian, uid.ImplicitVRLittleEndian])
def test_a_palette(syntax):
    source = uncompressed(RGB[..., 0], syntax=syntax, PhotometricInterpretation="PALETTE COLOR")
    table = np.arange(256, dtype="<u2" if syntax.is_little_endian else ">u2")
    source.add_new("RedPaletteColorLookupTableDescriptor", "US", [256, 0, 16])
    source.add_new("RedPaletteColorLookupTableData", "OW", table.tobytes())
    result = faithful(source)
    assert result.PhotometricInterpretation == "PALETTE COLOR"
    assert result.RedPaletteColorLookupTableData == table.astype("<u2").tobytes()


def test_a_palette_stays_out_of_the_syntax_that_may_be_lossy():
    source = classic(RGB[..., 0], syntax=uid.JPEG2000, PhotometricInterpretation="PALETTE COLOR")
    assert faithful(source).file_meta.TransferSyntaxUID == uid.HTJ2KLosslessRPCL


def test_a_sign_that_was_not_extended():
    result = faithful(uncompressed(SIGNED[0] & 0xFFF, BitsStored=12))
    assert_array_equal(samples(result), SIGNED[0])


@pytest.mark.parametrize("frames", [UNSIGNED[:1], SIGNED], ids=["one", "several signed"])
def test_overlays_in_unused_bits_become_overlay_data(frames):
    planes = np.random.default_rng(0).integers(0, 2, (2, *frames.shape), np.uint16)
    words = frames.view(np.uint16) & 0x5FFF | planes[0] << 13 | planes[1] << 15
    source = uncompressed(*words.view(frames.dtype), BitsStored=12)
    for group, position in (0x6000, 13), (0x6002, 15):
        for number, value in (0x10, 10), (0x11, 14), (0x100, 16), (0x102, position):
            source.add_new((group, number), "US", value)
    result = transcoded(source)
    assert_array_equal(samples(result), frames.squeeze())
    for group, plane in zip((0x6000, 0x6002), planes, strict=True):
        assert (result[group, 0x100].value, result[group, 0x102].value) == (1, 0)
        assert_array_equal(result.overlay_array(group), plane.squeeze())


@pytest.mark.parametrize("syntax", [uid.JPEG2000Lossless, uid.JPEGLSLossless])
def test_no_overlay_is_made_up_from_a_sign(syntax):
    source = uncompressed(picture((32, 40), "int16", bits=12), BitsStored=12, HighBit=11)
    source.compress(syntax)
    for number, value in (0x10, 32), (0x11, 40), (0x100, 16), (0x102, 15):
        source.add_new((0x6000, number), "US", value)
    assert 0x6000_3000 not in faithful(source)


def test_frames_that_the_header_does_not_count():
    result = transcoded(uncompressed(*SIGNED, NumberOfFrames=None))
    assert_array_equal(samples(result), SIGNED)


# Classic streams that disagree with their headers


def test_bits_stored_follows_the_codestream():
    result = faithful(classic(UNSIGNED[0], BitsStored=12, HighBit=11))
    assert (result.BitsStored, result.HighBit) == (16, 15)


def test_the_codestream_follows_the_pixel_representation():
    result = faithful(classic(SIGNED[0], codestreams=[part_1(SIGNED[0].view(np.uint16))]))
    assert_array_equal(samples(result), SIGNED[0])


def test_a_lossy_frame_that_is_encoded_anew_is_decoded_alike_for_either_device(monkeypatch):
    def submit(frames, device):
        devices.append(device)
        return dicom.submit(frames, device=device)

    devices, stated = [], dicom.PixelFormat(16, 24, 3, 8, 8, False, "YBR_ICT")
    monkeypatch.setattr("numbagpu.integrations.dicom.writing.samples.submit", submit)
    stored(dicom.Frame("a", lossy_stream(RGB), stated), "gpu")
    assert devices == ["cpu"]


@pytest.mark.parametrize(
    ("transforms", "label", "expected"),
    [(True, "RGB", "YBR_RCT"), (False, "RGB", "RGB"), (False, "YBR_FULL_422", "YBR_FULL")],
)
def test_a_container_is_dropped_and_the_label_follows_the_codestream(transforms, label, expected):
    stream = classic_stream(RGB, level=0, codecformat="jp2", mct=transforms)
    result = transcoded(classic(RGB, codestreams=[stream], PhotometricInterpretation=label))
    assert result.PhotometricInterpretation == expected
    assert_array_equal(samples(result), RGB)


# Lossy history


def history(dataset):
    names = ("LossyImageCompression", "LossyImageCompressionMethod", "LossyImageCompressionRatio")
    return tuple(dataset.get(name) for name in names)


def in_jpeg_ls(near):
    codestreams = [imagecodecs.jpegls_encode(RGB[..., 0].copy(), level=near)]
    return image(RGB[..., 0], codestreams=codestreams, syntax=uid.JPEGLSNearLossless)


def in_lossy_jpeg_2000(syntax):
    return classic(RGB, syntax=syntax, codestreams=[lossy_stream(RGB)], LossyImageCompression="00")


@pytest.mark.parametrize(
    ("source", "method", "syntax"),
    [
        (in_jpeg(RGB, PhotometricInterpretation="YBR_FULL_422"), "ISO_10918_1", "202"),
        (in_jpeg_ls(2), "ISO_14495_1", "202"),
        (in_lossy_jpeg_2000(uid.JPEG2000), "ISO_15444_1", "203"),
        (in_lossy_jpeg_2000(uid.JPEG2000Lossless), "ISO_15444_1", "203"),
    ],
)
def test_a_loss_that_only_the_codestream_told_of_is_recorded(source, method, syntax):
    result = faithful(source)
    (stream,) = generate_frames(source.PixelData, number_of_frames=1)
    ratio = source.Rows * source.Columns * source.SamplesPerPixel / len(stream)
    assert history(result) == ("01", method, pytest.approx(ratio, 1e-3))
    assert result.file_meta.TransferSyntaxUID.endswith(syntax)


@pytest.mark.parametrize("methods", [["ISO_15444_1", "ISO_10918_1"], None])
def test_an_earlier_record_is_kept(methods):
    record = {"LossyImageCompressionMethod": methods, "LossyImageCompressionRatio": [9, 3]}
    source = in_jpeg(RGB[..., 0].copy(), LossyImageCompression="01", **record)
    assert history(faithful(source)) == ("01", methods, [9, 3])


@pytest.mark.parametrize(
    ("source", "syntax"), [(in_jpeg_ls(0), "202"), (classic(RGB, syntax=uid.JPEG2000), "203")]
)
def test_no_loss_is_made_up(source, syntax):
    result = faithful(source)
    assert history(result) == (None, None, None)
    assert result.file_meta.TransferSyntaxUID.endswith(syntax)


# Elements


@pytest.mark.parametrize("is_delimited", [False, True])
@pytest.mark.parametrize("syntax", UNCOMPRESSED)
def test_every_element_survives(syntax, is_delimited):
    source = uncompressed(SIGNED[0], syntax=syntax, SpecificCharacterSet="ISO_IR 192")
    inner = item(CodeMeaning="größe", DiffusionBValue=1.5, FrameIncrementPointer=0x0018_1063)
    inner.add_new("RealWorldValueFirstValueMapped", "SS", -7)
    inner.is_undefined_length_sequence_item = is_delimited
    source.ContentSequence = [item(ConceptNameCodeSequence=[inner, item()]), item()]
    source["ContentSequence"].is_undefined_length = is_delimited
    source.add_new("ZeroVelocityPixelValue", "SS", -3)  # It precedes PixelRepresentation.
    source.add_new("VectorGridData", "OF", bytes(range(8)))
    source.PatientName, source.PatientID, source.SliceThickness = "山田^太郎", "", "2.500"
    for group in (0x0009, 0x7FE1):
        block = source.private_block(group, "A maker", create=True)
        block.add_new(1, "OB", b"\1\2\3\4")
        block.add_new(2, "SQ", [item(CodeMeaning="private")])
        block[2].is_undefined_length = True
    source.DataSetTrailingPadding = b"\0\1"
    source.file_meta.SourceApplicationEntityTitle = "SCANNER"
    source.preamble = b"theirs".ljust(128)
    # From an implicit-VR source, pydicom takes the SS in a delimited item for US.
    result = faithful(source, changed=["ContentSequence"])
    assert result.ContentSequence == source.ContentSequence
    assert result[0x7FE1_1001].value == b"\1\2\3\4"
    assert (str(result.SliceThickness), result.ZeroVelocityPixelValue) == ("2.500", -3)
    assert result.file_meta.SourceApplicationEntityTitle == "SCANNER"
    assert result.file_meta.MediaStorageSOPInstanceUID == source.SOPInstanceUID
    assert result.preamble == source.preamble


@pytest.mark.parametrize("syntax", UNCOMPRESSED[:3])
def test_text_that_is_not_of_its_character_set_keeps_its_bytes(syntax):
    source = uncompressed(RGB, syntax=syntax, SpecificCharacterSet="ISO_IR 192", PatientID="######")
    transcoded(as_bytes(source).replace(b"######", b"\xe9\xff\0\0  "))
    assert b"LO\6\0\xe9\xff\0\0  " in TARGET.read_bytes()


def test_a_value_too_long_for_its_explicit_vr():
    source = uncompressed(RGB, syntax=uid.ImplicitVRLittleEndian, ContourData=["1.5"] * 20_000)
    assert transcoded(source)["ContourData"].value == b"\\".join([b"1.5"] * 20_000) + b" "


def test_a_sequence_of_unknown_vr_keeps_its_bytes():
    items = struct.pack("<HHIHHI2s", 0xFFFE, 0xE000, 10, 0x7FE1, 0x1002, 2, b"ok")
    tail = struct.pack("<HH2s2xi", 0x7FE1, 0x1001, b"UN", -1) + items + b"\xfe\xff\xdd\xe0\0\0\0\0"
    transcoded(as_bytes(uncompressed(RGB)) + tail + bytes(7))
    assert TARGET.read_bytes().endswith(tail)


def test_a_group_length_is_counted_again():
    pixel_data = b"\xe0\x7f\x10\0"
    length = struct.pack("<HH2sHI", 0x7FE0, 0, b"UL", 4, 12 + RGB.nbytes)
    result = transcoded(as_bytes(uncompressed(RGB)).replace(pixel_data, length + pixel_data, 1))
    assert result[0x7FE0_0000].value == 12 + len(result.PixelData) + 8


def test_a_bare_data_set_gets_a_meta_group():
    source, file = uncompressed(RGB), io.BytesIO()
    del source.file_meta
    source.save_as(file, implicit_vr=True)
    result = transcoded(file.getvalue())
    assert result.file_meta.MediaStorageSOPClassUID == uid.CTImageStorage
    assert_array_equal(samples(result), RGB)


def test_a_preamble_that_points_at_the_former_pixels_is_cleared():
    source = uncompressed(RGB)
    source.preamble = b"II*\0\x54\x18".ljust(128, b"\0")
    assert faithful(source).preamble == bytes(128)


@pytest.mark.parametrize("is_needed", [False, True])
def test_an_extended_offset_table(monkeypatch, is_needed):
    source = classic(*SIGNED)
    if is_needed:
        monkeypatch.setattr(contents, "_MOST_BASIC_OFFSET", 100)
    else:
        value, *tables = encapsulate_extended(list(map(part_1, SIGNED)))
        source.PixelData = value
        source.ExtendedOffsetTable, source.ExtendedOffsetTableLengths = tables
    source.EncapsulatedPixelDataValueTotalLength = 1
    result = faithful(source, changed=["EncapsulatedPixelDataValueTotalLength"])
    frames = list(generate_frames(result.PixelData, number_of_frames=3))
    tables = (result.ExtendedOffsetTable, result.ExtendedOffsetTableLengths)
    assert list(generate_frames(result.PixelData, extended_offsets=tables)) == frames
    assert result.PixelData[4:8] == bytes(4)
    assert result.EncapsulatedPixelDataValueTotalLength == sum(map(len, frames))


def icon(pixels, data, label="MONOCHROME2"):
    whole = uncompressed(pixels, PhotometricInterpretation=label)
    result = item()
    result.update(whole.group_dataset(0x28))
    result.add_new("PixelData", "OB", data)
    return result


def test_an_uncompressed_icon_stays_so():
    icons = [icon(RGB[..., 0], RGB[..., 0].tobytes())]
    faithful(classic(SIGNED[0], IconImageSequence=icons))


@pytest.mark.parametrize("syntax", [uid.JPEG2000Lossless, uid.JPEGLSLossless])
def test_a_compressed_icon_is_decompressed(syntax):
    coder = part_1 if syntax == uid.JPEG2000Lossless else imagecodecs.jpegls_encode
    small = picture((7, 9, 3))
    label = "YBR_RCT" if syntax == uid.JPEG2000Lossless else "RGB"
    icons = [icon(small, encapsulate([coder(small)]), label)]
    icons[0]["PixelData"].is_undefined_length = True
    source = image(RGB, codestreams=[coder(RGB)], syntax=syntax, IconImageSequence=icons)
    (result,) = faithful(source, changed=["IconImageSequence"]).IconImageSequence
    assert result.PhotometricInterpretation == "RGB"
    assert_array_equal(get_decoder(uid.ExplicitVRLittleEndian).as_array(result)[0], small)


# What is not converted


@pytest.mark.parametrize(
    "source",
    [image(*SIGNED), dataset_of(uid.ImplicitVRLittleEndian, uid.BasicTextSRStorage, PatientID="1")],
    ids=["HTJ2K", "no pixels"],
)
def test_what_needs_no_conversion_is_copied(source):
    assert outcome_of(source).status == "copied"
    assert TARGET.read_bytes() == SOURCE.read_bytes()


def floats():
    source = uncompressed(np.ones((2, 2), np.float32))
    source.FloatPixelData = source.PixelData
    del source.PixelData
    return source


REFUSED = {
    "floating-point": floats(),
    "BitsAllocated is 32": uncompressed(np.ones((2, 2), np.uint32)),
    "beyond the 11 of BitsStored": uncompressed(*UNSIGNED, BitsStored=11),
    "beyond the 10 of BitsStored": uncompressed(*SIGNED, BitsStored=10),
    "HighBit is 15": uncompressed(UNSIGNED[0], BitsStored=12, HighBit=15),
    "2 bytes after its last frame": uncompressed(RGB, data=RGB.tobytes() + b"hi"),
    "colours are signed": uncompressed(RGB.view(np.int8)),
    "4 samples a pixel": uncompressed(picture((2, 2, 4)), SamplesPerPixel=4),
    "labelled 'HSV'": uncompressed(RGB, PhotometricInterpretation="HSV"),
    "its JPEG markers say RGB": image(
        RGB,
        codestreams=[imagecodecs.jpeg8_encode(RGB, outcolorspace="RGB")],
        syntax=uid.JPEGBaseline8Bit,
        PhotometricInterpretation="YBR_FULL",
    ),
    "its frames are RGB and YBR_RCT": classic(
        RGB, RGB, codestreams=[classic_stream(RGB, level=0, mct=each) for each in (True, False)]
    ),
    "codestream has 16 bits": classic(UNSIGNED[0], BitsAllocated=8, BitsStored=8),
    "but the codestream has (10, 14)": classic(UNSIGNED[0], Rows=11),
    "neither numbagpu nor pydicom decodes": image(RGB, syntax=uid.MPEG2MPML),
    "ends within an element": as_bytes(uncompressed(RGB, DataSetTrailingPadding=b"abcd"))[:-1],
    "(7FE1,0010) is there twice": as_bytes(uncompressed(RGB))
    + b"".join(b"\xe1\x7f\x10\0LO\2\0" + each for each in (b"A ", b"B ")),
    "truncated": image(RGB, codestreams=[encode(RGB)[:400]]),
}


@pytest.mark.filterwarnings("ignore:The .* 'Photometric Interpretation' value")
@pytest.mark.parametrize("reason", REFUSED)
def test_what_would_lose_something_is_refused(reason):
    outcome = outcome_of(REFUSED[reason])
    assert outcome.status == "failed"
    assert reason in outcome.reason
    assert list(TARGET.parent.iterdir()) == []


@pytest.mark.parametrize(
    ("syntax", "coder"),
    [
        (uid.JPEGBaseline8Bit, imagecodecs.jpeg8_encode),
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
        (uid.JPEG2000Lossless, part_1),
    ],
)
def test_a_second_picture_in_a_fragment_is_not_lost(syntax, coder):
    grey = picture((6, 8))
    outcome = outcome_of(image(grey, codestreams=[bytes(coder(grey)) * 2], syntax=syntax))
    assert "more pixels than its header describes" in outcome.reason


def test_rle_rows_beyond_the_header_are_not_lost(monkeypatch):
    monkeypatch.delitem(get_decoder(uid.RLELossless)._available, "pylibjpeg", raising=False)
    source = uncompressed(UNSIGNED[0])
    source.compress(uid.RLELossless)
    faithful(source)
    source.Rows -= 1
    assert "more pixels than its header describes" in outcome_of(source).reason


def test_colours_are_not_left_to_a_plug_in_that_converts_them(monkeypatch):
    decoder = get_decoder(uid.JPEGBaseline8Bit)
    monkeypatch.delitem(decoder._available, "pylibjpeg")
    stream = imagecodecs.jpeg8_encode(RGB)
    marked = stream[:2] + b"\xff\xee\0\x0eAdobe\0\x64\0\0\0\0\1" + stream[2:]
    source = image(
        RGB, codestreams=[marked], syntax=decoder.UID, PhotometricInterpretation="YBR_FULL_422"
    )
    assert "pip install pylibjpeg" in outcome_of(source).reason


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_images_that_pydicom_ships(pytestconfig):
    on_gpu = pytestconfig.getoption("--gpu")  # Without one, the large files would take a minute.
    paths = [path for path in shipped() if on_gpu or path.stat().st_size < MOST_SHIPPED_BYTES]
    outcomes = dicom.transcode(paths, "out", device="gpu" if on_gpu else "cpu", errors="return")
    compared = 0
    for outcome in outcomes:
        if outcome.status == "converted":
            before = pydicom.dcmread(outcome.source, force=True)
            after = pydicom.dcmread(outcome.target)
            assert_conforms(after)
            try:
                expected = samples(before)
            except (AttributeError, RuntimeError, ValueError):  # pydicom cannot read the source.
                continue
            assert_same_elements(before, after)
            assert_array_equal(samples(after), expected, outcome.source.name)
            compared += 1
        elif outcome.status == "failed" and "keep the file as it is" not in outcome.reason:
            with pytest.raises(ValueError):
                dicom.read_series(outcome.source, device="cpu")
    assert compared > 100
