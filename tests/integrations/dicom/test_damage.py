"""A damaged slice never leaves a volume in silence, and other files never stop it."""

import io

import pydicom
import pytest
from pydicom import uid

from numbagpu.integrations import dicom
from numbagpu.integrations.dicom import series
from tests.integrations.dicom.files import (
    SERIES,
    UNCOMPRESSED,
    as_bytes,
    dataset_of,
    image,
    item,
    uncompressed,
    volume,
    write,
)

pytestmark = [
    pytest.mark.xdist_group("htj2k"),
    pytest.mark.filterwarnings("error::UserWarning"),
]

(PIXELS,) = volume(1, shape=(4, 4))
PRIVATE = "1.2.826.0.1.99"
PIXELS_TAG = b"\xe0\x7f\x10\x00"


def count_slices(folder, **options):
    return len(dicom.read_series(folder, device="cpu", **options).pixels)


def image_in(syntax, **changes):
    return (uncompressed if syntax in UNCOMPRESSED else image)(PIXELS, syntax=syntax, **changes)


@pytest.mark.parametrize("series_uid", [None, SERIES])
@pytest.mark.parametrize(
    "kind", [uid.RTDoseStorage, uid.SegmentationStorage, uid.ParametricMapStorage, PRIVATE]
)
def test_a_slice_of_any_class_cut_anywhere_is_an_error(tmp_path, kind, series_uid):
    _, path = write(tmp_path, image(PIXELS, kind=kind), image(PIXELS, kind=kind, z=1))
    whole = path.read_bytes()
    for length in range(132, whole.index(PIXELS_TAG) + 20):
        path.write_bytes(whole[:length])
        with pytest.raises(dicom.DicomError, match=r"1\.dcm .*truncated"):
            count_slices(tmp_path, series_uid=series_uid)


@pytest.mark.parametrize("tag", [b"\x20\x00\x32\x00", PIXELS_TAG])
def test_an_uncompressed_slice_that_is_cut_is_reported(tmp_path, tag):
    (path,) = write(tmp_path, image(PIXELS))

    def cut(kind):
        whole = as_bytes(image_in(uid.ExplicitVRLittleEndian, kind=kind, z=1))
        path.with_name("cut").write_bytes(whole[: whole.index(tag)])

    cut(uid.SegmentationStorage)
    with pytest.raises(dicom.DicomError, match="cut is truncated"):
        count_slices(tmp_path)
    cut(PRIVATE)
    with pytest.warns(UserWarning, match="cut .*may be truncated.*passed over"):
        assert count_slices(tmp_path) == 1


def test_whole_objects_without_pixels_are_passed_over(tmp_path):
    plain = uid.ExplicitVRLittleEndian
    spectra = dataset_of(plain, uid.MRSpectroscopyStorage, Rows=1)
    histogram = dataset_of(plain, uid.RTDoseStorage, DoseUnits="GY")
    private = dataset_of(plain, PRIVATE, SeriesInstanceUID=SERIES, Rows=0, StudyComments="x")
    write(tmp_path, image(PIXELS), spectra, histogram, private)
    assert count_slices(tmp_path) == count_slices(tmp_path, series_uid=SERIES) == 1

    private.file_meta.TransferSyntaxUID = uid.HTJ2K
    del private.Rows
    write(tmp_path, image(PIXELS), private)
    with pytest.warns(UserWarning, match=r"1\.dcm .*has no pixels.*passed over"):
        assert count_slices(tmp_path) == 1


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("other", ["1.9", SERIES[:-2]])
@pytest.mark.parametrize("syntax", [*UNCOMPRESSED, uid.JPEG2000, uid.HTJ2K])
def test_another_series_may_be_cut_anywhere_after_its_uid(syntax, other):
    dataset = image_in(syntax, SeriesInstanceUID=other, VOILUTSequence=[item(LUTExplanation="x")])
    dataset["VOILUTSequence"].is_undefined_length = True
    whole = as_bytes(dataset)
    after_uid = whole.rfind(other.encode()) + len(other) + 1
    first = len(whole) - 60 if syntax.is_deflated else after_uid
    for length in range(first, len(whole)):
        assert dicom.read_frames(whole[:length], series_uid=SERIES) == []


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("syntax", [*UNCOMPRESSED, uid.JPEG2000])
def test_the_wanted_series_cut_anywhere_is_never_passed_over(syntax):
    whole = as_bytes(image_in(syntax))
    for length in range(
        len(whole) - 12
    ):  # The rest is a delimiter, or the end of a deflated block.
        with pytest.raises(dicom.DicomError, match="truncated"):
            dicom.read_frames(whole[:length], series_uid=SERIES)


@pytest.mark.parametrize("missing", [None, ""])
@pytest.mark.parametrize("syntax", [uid.HTJ2K, uid.ExplicitVRLittleEndian])
def test_an_image_of_no_series_is_not_taken_for_one_of_another(tmp_path, syntax, missing):
    paths = write(tmp_path, image(PIXELS), image_in(syntax, z=1, SeriesInstanceUID=missing))
    for sources in (tmp_path, paths):
        with pytest.raises(dicom.DicomError, match=r"1\.dcm has no SeriesInstanceUID.*leave it"):
            count_slices(sources, series_uid=SERIES)


def test_the_images_of_no_series_can_be_chosen(tmp_path):
    write(tmp_path, image(PIXELS), *(image(PIXELS, z=z, SeriesInstanceUID=None) for z in (1, 2)))
    assert count_slices(tmp_path, series_uid="") == 2


REMNANTS = {"empty": b"", "cut": bytes(100), "cut TIFF": b"II*\0" + bytes(96), "zeroed": bytes(999)}


def write_named(folder, names):
    for z, name in enumerate(names):
        (folder / name).write_bytes(as_bytes(image(PIXELS, z=z)))


@pytest.mark.parametrize("remnant", REMNANTS)
@pytest.mark.parametrize("names", ["KQZT WMXR PLNV", "IM1 IM2 IM3", "1.dcm 2.dcm x"])
def test_what_is_left_of_a_slice_of_any_name_gives_a_warning(tmp_path, names, remnant):
    *whole, lost = names.split()
    write_named(tmp_path, whole)
    (tmp_path / lost).write_bytes(REMNANTS[remnant])
    with pytest.warns(UserWarning, match=f"{lost} .*passed over"):
        assert count_slices(tmp_path) == 2


@pytest.mark.parametrize("names", ["3fa9c1 abcdef", "KQZTAB WMXRCD", "IM0001 IM0002"])
def test_stray_files_are_passed_over_beside_any_names(tmp_path, names):
    write_named(tmp_path, names.split())
    strays = {
        "README": b"Two slices.\n",
        "feed": b"A note. " * 50,
        "Thumbs.db": b"\xd0\xcf\x11\xe0" + bytes(500),
        f"{names[:6]}.jpg": b"\xff\xd8\xff\xe0\0\x10JFIF\0",
        "IM0003": b"Named like a slice.",
        "numbers": bytes([8, 0, 0, 0]) * 99,
        ".keep": b"",
    }
    for name, content in strays.items():
        (tmp_path / name).write_bytes(content)
    assert count_slices(tmp_path) == 2


def test_a_damaged_report_does_not_stop_a_series(tmp_path):
    report = dataset_of(uid.ExplicitVRLittleEndian, uid.BasicTextSRStorage, StudyComments="long")
    _, path = write(tmp_path, image(PIXELS), report)
    path.write_bytes(path.read_bytes()[:-2])
    assert count_slices(tmp_path) == 1


@pytest.mark.parametrize("make", [image, uncompressed])
def test_a_file_that_is_cut_or_removed_after_its_header_was_read(tmp_path, monkeypatch, make):
    (path,), arrange = write(tmp_path, make(*volume(1))), series.arrange
    whole = path.read_bytes()
    for change, error in [
        (lambda: path.write_bytes(whole[:-99]), dicom.DicomError),
        (path.unlink, FileNotFoundError),
    ]:
        path.write_bytes(whole)
        monkeypatch.setattr(series, "arrange", lambda files, c=change: (c(), arrange(files))[1])
        with pytest.raises(error, match=r"0\.dcm"):
            count_slices(tmp_path)


@pytest.mark.parametrize("stops_early", [False, True])
def test_a_file_that_has_been_read_is_to_be_rewound(tmp_path, stops_early):
    (path,) = write(tmp_path, image(PIXELS))
    with path.open("rb") as opened:
        for file in (opened, io.BytesIO(path.read_bytes())):
            pydicom.dcmread(file, stop_before_pixels=stops_early)
            with pytest.raises(dicom.DicomError, match=rf"byte {file.tell()}\b.*seek\(0\)"):
                dicom.read_frames(file)
            file.seek(0)
            assert len(dicom.read_frames(file)) == 1


def test_a_file_is_read_from_where_it_stands():
    file = io.BytesIO(b"header" + as_bytes(image(PIXELS)))
    file.seek(6)
    assert len(dicom.read_frames(file)) == 1
    with pytest.raises(dicom.DicomError, match="truncated to 0 bytes"):
        dicom.read_frames(io.BytesIO())
