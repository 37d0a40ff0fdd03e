"""Our parser, beside pydicom's, on the files of many makers that pydicom ships."""

import struct
from pathlib import Path

import pydicom
import pytest
from pydicom.encaps import encapsulate, generate_fragments
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_dataset

from numbagpu.integrations import dicom
from numbagpu.integrations.dicom.parsing import (
    PIXEL_DATA,
    SEQUENCES,
    WANTED,
    parse_data_set,
    parse_meta,
)
from tests.integrations.dicom.files import as_bytes, image, item, volume

FILES = Path(pydicom.__file__).parent / "data" / "test_files"
UNDEFINED = 0xFFFF_FFFF
(PIXELS,) = volume(1)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_every_encapsulated_file_is_parsed_as_by_pydicom():
    compared = 0
    for path in FILES.glob("*.dcm"):
        theirs = pydicom.dcmread(path, force=True)
        syntax = theirs.file_meta.get("TransferSyntaxUID")
        if not (syntax and syntax.is_encapsulated and "PixelData" in theirs):
            continue
        data = path.read_bytes()
        meta, start = parse_meta(data, 132)
        ours = parse_data_set(data, start)
        assert meta.text("TransferSyntaxUID") == syntax
        for tag in WANTED - SEQUENCES - {PIXEL_DATA}:
            raw = theirs.get_item(tag, keep_deferred=True)
            assert (ours.get(tag) or None) == (raw and (raw.value or None)), (path.name, hex(tag))
        assert ours[PIXEL_DATA] == list(generate_fragments(theirs.PixelData)), path.name
        compared += 1
    assert compared > 20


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
