"""Order, geometry, multi-frame files, and what a folder may hold."""

import io
import math
import os
import pickle

import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid
from pydicom.encaps import encapsulate, encapsulate_extended, itemize_fragment
from pydicom.fileset import FileSet

import numbagpu as ng
from numbagpu import htj2k
from numbagpu.integrations import dicom
from tests.htj2k.end_to_end import assert_pixels, encode, on_both, with_bad_block
from tests.integrations.dicom.files import (
    AXIAL,
    SERIES,
    as_bytes,
    dataset_of,
    image,
    item,
    uncompressed,
    volume,
    write,
)
from tests.test_imports import WITHOUT_CUDA_PACKAGES, run

pytestmark = pytest.mark.xdist_group("htj2k")

VOLUME = volume(4)
A, B = VOLUME[:2]


def read(*datasets, **options):
    return dicom.read_series(list(map(as_bytes, datasets)), **{"device": "cpu"} | options)


@on_both
@pytest.mark.filterwarnings("error::UserWarning")
def test_a_folder_with_stray_files(tmp_path, device):
    order, syntaxes = [2, 0, 3, 1], [uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K, uid.HTJ2K]
    slices = [image(VOLUME[k], z=2 * k - 3, InstanceNumber=-k, syntax=syntaxes[k]) for k in order]
    reports = [
        dataset_of(syntax, uid.BasicTextSRStorage, SeriesInstanceUID="1.9")
        for syntax in (uid.HTJ2K, uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian)
    ]
    FileSet().write(tmp_path)
    assert (tmp_path / "DICOMDIR").is_file()
    paths = write(tmp_path, *slices, *reports)
    (tmp_path / "notes.txt").write_text("A note. " * 50)
    (tmp_path / "._0.dcm").write_bytes(b"\0\5\x16\7" + bytes(200))
    (tmp_path / ".DS_Store").write_bytes(b"\0\0\0\1Bud1" + bytes(200))
    (tmp_path / ".#notes.txt").symlink_to("an editor's lock")
    (tmp_path / "0.json").write_text("{}")
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "more").mkdir()
    write(tmp_path / "more", image(A, SeriesInstanceUID="1.9"))

    series = dicom.read_series(tmp_path, device=device)
    assert isinstance(series.pixels, np.ndarray if device == "cpu" else ng.Array)
    assert_pixels(series.pixels, VOLUME)
    assert (series.spacing, series.orientation) == ((2, 0.5, 0.75), tuple(AXIAL))
    assert series.positions.tolist() == [[0, 0, z] for z in (-3, -1, 1, 3)]
    assert series.names == tuple(str(paths[order.index(k)]) for k in range(4))
    assert series.photometric == "MONOCHROME2"
    for stray in (paths[-1], tmp_path / "notes.txt"):
        with pytest.raises(dicom.NotAnImageError, match=f"{stray.name}.*leave it out"):
            dicom.read_series([paths[0], stray], device=device)


LOSSES = {
    "emptied": lambda path: path.touch(),
    "zeroed": lambda path: path.write_bytes(bytes(999)),
    "broken link": lambda path: path.symlink_to("nowhere"),
    "link to itself": lambda path: path.symlink_to(path.name),
    "a web page": lambda path: path.write_text("<html>Not found</html>"),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_a_doubtful_file_is_passed_over_with_a_warning(tmp_path, loss):
    LOSSES[loss](tmp_path / "other.dcm")
    with pytest.raises(dicom.DicomError, match=r"other\.dcm"):
        dicom.read_series(tmp_path, device="cpu")
    write(tmp_path, image(A))
    with pytest.warns(UserWarning, match=r"other\.dcm .*passed over"):
        assert_pixels(dicom.read_series(tmp_path, device="cpu").pixels, A[None])


@given(st.integers(0, 2**32), st.permutations(range(4)), st.floats(0.3, 10))
def test_any_orientation_with_rounded_headers(seed, order, step):
    rng = np.random.default_rng(seed)
    across, down, _ = np.linalg.qr(rng.standard_normal((3, 3)))[0]
    positions = rng.uniform(-300, 300, 3) + np.outer(np.arange(4) * step, np.cross(across, down))
    cosines = np.round([*across, *down], 6).tolist()
    slices = [
        image(VOLUME[k], ImagePositionPatient=list(at), ImageOrientationPatient=cosines)
        for k, at in zip(order, positions[order].round(3), strict=True)
    ]
    series = read(*slices)
    assert_pixels(series.pixels, VOLUME)
    assert series.spacing[0] == pytest.approx(step, abs=1e-3)
    # PS3.3 C.7.6.2.1.1, for the pixel in row 5 and column 7 of slice 2.
    expected = positions[2] + 7 * 0.75 * across + 5 * 0.5 * down
    np.testing.assert_allclose(series.affine @ [2, 5, 7, 1], [*expected, 1], atol=2e-3)


def test_every_kind_of_source(tmp_path):
    paths = write(tmp_path, *(image(each, z=k) for k, each in enumerate(VOLUME)))
    data = [path.read_bytes() for path in paths]
    sources = [str(paths[0]), bytearray(data[1]), memoryview(data[2]), io.BytesIO(data[3])]
    assert_pixels(dicom.read_series(iter(sources), device="cpu").pixels, VOLUME)
    for one in (paths[0], data[0]):
        assert_pixels(dicom.read_series(one, device="cpu").pixels, VOLUME[:1])
    with pytest.raises(FileNotFoundError, match="absent"):
        dicom.read_series(tmp_path / "absent")
    with pytest.raises(dicom.DicomError, match="source 0 and source 2 have the same position"):
        dicom.read_series([data[0], data[1], data[0]])
    with pytest.raises(TypeError, match="not a pydicom Dataset; pass its filename"):
        dicom.read_series(pydicom.dcmread(paths[0]))


def test_uneven_and_sheared_stacks_are_reported():
    with pytest.warns(UserWarning, match="unevenly spaced, from 1 mm to 2 mm"):
        series = read(*(image(A, z=z) for z in (0, 1, 3, 4)))
    assert math.isnan(series.spacing[0])
    assert series.affine is None
    assert series.positions[:, 2].tolist() == [0, 1, 3, 4]
    with pytest.warns(UserWarning, match="0.6 mm to the side.*tilted"):
        series = read(*(image(A, ImagePositionPatient=[0, 0.3 * z, z]) for z in range(3)))
    assert series.spacing[0] == 1
    assert series.affine[:, 0].tolist() == [0, 0.3, 1, 0]


def test_spacing_without_positions_to_go_by():
    assert read(image(A, SliceThickness=3)).spacing == (3, 0.5, 0.75)
    assert read(image(A, B, SliceThickness=3, SpacingBetweenSlices=-2)).spacing[0] == 2
    bare = dict.fromkeys(["ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing"])
    series = read(image(A, B, SliceThickness=3, **bare))
    assert np.isnan(series.spacing).all()
    assert series.orientation is series.positions is series.affine is series.volumes is None


def test_a_grid_of_offsets():
    series = read(image(*VOLUME, z=10, GridFrameOffsetVector=[0, -2, -4, -6]))
    assert_pixels(series.pixels, VOLUME[::-1])
    assert series.positions[:, 2].tolist() == [4, 6, 8, 10]


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize("table", ["basic", "none", "extended"])
@pytest.mark.parametrize("fragments", [1, 3])
def test_fragments_and_offset_tables(count, table, fragments):
    dataset, codestreams = image(*VOLUME[:count]), list(map(encode, VOLUME[:count]))
    dataset.PixelData = encapsulate(codestreams, fragments, has_bot=table == "basic")
    if table == "extended":  # It allows only one fragment a frame.
        parts = encapsulate_extended(codestreams)
        dataset.PixelData, dataset.ExtendedOffsetTable, dataset.ExtendedOffsetTableLengths = parts
    assert_pixels(read(dataset).pixels, VOLUME[:count])


@pytest.mark.parametrize("table", [[], [0, 1, 2, 3], [0, 0, 0, 0]])
def test_frames_are_found_without_a_sound_table_or_a_whole_last_marker(table):
    dataset, pieces = image(*VOLUME), [np.array(table, "<u4").tobytes()]
    for codestream in map(encode, VOLUME):
        pieces += codestream[:-1], codestream[-1:] + b"\0"
    dataset.PixelData = b"".join(map(itemize_fragment, pieces))
    assert_pixels(read(dataset).pixels, VOLUME)


@pytest.mark.parametrize("has_table", [True, False])
def test_no_frame_is_lost_for_want_of_their_number(has_table):
    assert_pixels(read(uncompressed(A, B, NumberOfFrames=None)).pixels, VOLUME[:2])
    dataset = image(A, B, NumberOfFrames=None)
    dataset.PixelData = encapsulate([encode(A), encode(B)], has_bot=has_table)
    assert_pixels(read(dataset).pixels, VOLUME[:2])


def enhanced(numbers, undefined_lengths=False):
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=[0, 1, 0, 0, 0, -1])],
        PixelMeasuresSequence=[item(PixelSpacing=[2, 3])],
        PixelValueTransformationSequence=[item(RescaleSlope=1, RescaleIntercept=-7)],
    )
    own = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=[-1.5 * k, 0, 0])],
            PixelValueTransformationSequence=[item(RescaleSlope=k, RescaleIntercept=k)]
            if k
            else [],
        )
        for k in numbers
    ]
    dataset = image(
        *VOLUME[numbers],
        kind=uid.EnhancedCTImageStorage,
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=own,
        **dict.fromkeys(["ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing"]),
    )
    for element in dataset.iterall():
        if element.VR == "SQ":
            element.is_undefined_length = undefined_lengths
    return dataset


@on_both
def test_enhanced_files(device):
    series = read(enhanced([3, 0]), enhanced([1, 2], True), rescale=True, device=device)
    expected = [VOLUME[0] - 7, *(VOLUME[k] * k + k for k in (1, 2, 3))]
    assert_pixels(series.pixels, np.array(expected, np.float32))
    assert (series.spacing, series.orientation) == ((1.5, 2, 3), (0, 1, 0, 0, 0, -1))
    assert [name[-1] for name in series.names] == list("2121")


REFUSED = {
    "series": (lambda: image(B, z=1, SeriesInstanceUID="1.9"), "2 series.*'1.9'.*series_uid"),
    "size": (lambda: image(B[:9], z=1), r"size \(9, 48\)"),
    "plane": (lambda: image(B, z=1, ImageOrientationPatient=[1, 0, 0, 0, 0, 1]), "orientation"),
    "pixel spacing": (lambda: image(B, z=1, PixelSpacing=[1, 1]), "pixel spacing"),
    "inverted": (lambda: image(B, z=1, PhotometricInterpretation="MONOCHROME1"), "MONOCHROME1"),
    "duplicate": (lambda: image(B), "same position.*remove the copy"),
    "no position": (lambda: image(B, ImagePositionPatient=None), "no ImagePositionPatient"),
    "plain multi-frame": (lambda: image(A, B, z=1), "read each file alone"),
    "short position": (lambda: image(B, ImagePositionPatient=[1, 2]), "should be 3 numbers"),
    "no rows": (lambda: image(B, z=1, Rows=None), "Rows is missing"),
    "bits": (lambda: image(B, z=1, BitsStored=17), "BitsStored is 17"),
    "frame count": (lambda: image(A, B, NumberOfFrames=3), "NumberOfFrames is 3.*holds 2"),
    "short pixels": (lambda: uncompressed(B, z=1, Rows=33), "3,168 bytes of pixels.*3,072"),
    "extra frame": (lambda: uncompressed(A, B, NumberOfFrames=1), "NumberOfFrames is 1.*holds 2"),
    "video": (lambda: image(B, z=1, syntax=uid.MPEG2MPML), "'MPEG2.*neither numbagpu nor pydicom"),
    "codestream": (lambda: image(B, z=1, codestreams=[encode(B[:9])]), r"codestream has \(9, 48"),
    "table": (lambda: image(B, z=1, ModalityLUTSequence=[item(LUTExplanation="x")]), "LUT"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_file_that_does_not_belong_is_named(tmp_path, case):
    make, message = REFUSED[case]
    _, culprit = write(tmp_path, image(A), make())
    with pytest.raises(dicom.DicomError, match=message) as caught:
        dicom.read_series(tmp_path, rescale=True)
    assert str(culprit) in str(caught.value)


def test_choosing_a_series(tmp_path):
    scout = uncompressed(A, SeriesInstanceUID="1.2.3")
    write(tmp_path, image(A), image(B, SeriesInstanceUID="1.9"), scout)
    with pytest.raises(dicom.DicomError, match=f"3 series: '{SERIES}'.*series_uid"):
        dicom.read_series(tmp_path)
    for series_uid, expected in ((SERIES, A), ("1.9", B)):
        series = dicom.read_series(tmp_path, series_uid=series_uid, device="cpu")
        assert_pixels(series.pixels, expected[None])
    with pytest.raises(dicom.DicomError, match="no DICOM images of the series '7'.*'1.9'"):
        dicom.read_series(tmp_path, series_uid="7")


@pytest.mark.parametrize("other", ["1.9", SERIES[:-2]])
def test_another_series_may_be_cut_anywhere_in_its_pixels(tmp_path, other):
    _, path = write(tmp_path, image(A), image(B, SeriesInstanceUID=other))
    whole = path.read_bytes()
    for length in range(whole.index(b"\xff\x4f\xff\x51") - 16, len(whole), 97):
        path.write_bytes(whole[:length])
        series = dicom.read_series(tmp_path, series_uid=SERIES, device="cpu")
        assert_pixels(series.pixels, A[None])


@pytest.mark.parametrize("keyword", ["RescaleSlope", "RescaleIntercept"])
def test_a_malformed_number_matters_only_where_it_is_used(keyword):
    data = as_bytes(image(A, **{keyword: 1.25}, PixelSpacing=[1.25, 1])).replace(b"1.25", b"1x25")
    series = dicom.read_series(data, device="cpu")
    assert_pixels(series.pixels, A[None])
    assert np.isnan(series.spacing[1:]).all()
    with pytest.raises(dicom.DicomError, match=f"{keyword}.*rescale=False"):
        dicom.read_series(data, device="cpu", rescale=True)


def test_nothing_to_read(tmp_path):
    for nothing, message in ((tmp_path, "subfolders are not searched"), ([], "the 0 files")):
        with pytest.raises(dicom.DicomError, match=message):
            dicom.read_series(nothing)


@pytest.mark.parametrize("series_uid", [None, SERIES])
def test_a_slice_cut_anywhere_is_never_passed_over(tmp_path, series_uid):
    (path,) = write(tmp_path, image(A[:4, :4]))
    whole = path.read_bytes()
    for length in range(len(whole) - 8):  # The rest is the delimiter.
        path.write_bytes(whole[:length])
        with pytest.raises(dicom.DicomError, match=r"0\.dcm is truncated"):
            dicom.read_series(tmp_path, series_uid=series_uid)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_damage_to_any_byte_of_a_header_is_harmless_or_a_dicom_error():
    whole, refused = as_bytes(enhanced([0, 1], True)), 0
    for at in range(128, whole.index(b"\xff\x4f\xff\x51")):
        try:
            dicom.read_frames(whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :])
        except dicom.DicomError:
            refused += 1
    assert refused > 100


@on_both
@pytest.mark.parametrize("spoil", [with_bad_block, lambda s: s[:20], lambda s: s[:-99]])
def test_a_damaged_codestream_is_named(tmp_path, device, spoil):
    write(tmp_path, image(A, B, codestreams=[encode(A), spoil(encode(B))], BitsStored=12))
    with pytest.raises(htj2k.DecodeError, match=r"0\.dcm, frame 2"):
        dicom.read_series(tmp_path, device=device)


@pytest.mark.parametrize("make", [image, uncompressed])
def test_submit_does_not_wait_and_keeps_to_its_stream(new_stream, stall, make):
    files = [as_bytes(image(each, SeriesInstanceUID=f"1.{k}")) for k, each in enumerate(VOLUME)]
    files[1] = as_bytes(make(B, RescaleSlope=2))
    frames, stream = pickle.loads(pickle.dumps(dicom.read_frames(files))), new_stream()
    expected = (VOLUME * np.array([1, 2, 1, 1])[:, None, None]).astype(np.float32)
    dicom.submit(frames[::-1], rescale=True, stream=stream).finish()
    ng.synchronize(stream)
    with stall(stream):
        pending = dicom.submit(frames, rescale=True, stream=stream)
    assert pending.finish() is pending.finish()
    assert_pixels(pending.finish(), expected)
    series = dicom.read_series(files[1], rescale=True, device="cuda:0", stream=stream)
    assert ng.raw_stream(series.pixels.stream) == ng.raw_stream(stream)
    assert_pixels(series.pixels, expected[1:2])


def test_what_submit_refuses():
    frames = dicom.read_frames([as_bytes(image(A)), as_bytes(image(A[:9]))])
    with pytest.raises(dicom.DicomError, match="files of one size"):
        dicom.submit(frames)
    with pytest.raises(TypeError, match="flat list"):
        dicom.submit([frames])
    with pytest.raises(ValueError, match="at least one"):
        dicom.submit([])
    with pytest.raises(ValueError, match="device must be"):
        dicom.submit(frames[:1], device="auto")


def test_without_pydicom_and_without_cuda(tmp_path):
    path, plain = write(tmp_path, image(A, RescaleSlope=2), uncompressed(A))
    script = f"""
import pytest
sys.modules["pydicom"] = None
with pytest.raises(ImportError, match='pip install "pydicom>=3"'):
    import numbagpu.integrations.dicom
del sys.modules["pydicom"]

import numbagpu, pydicom
from numbagpu.integrations import dicom
path = {str(path)!r}
for each in path, {str(plain)!r}:
    with pytest.raises(numbagpu.NoDeviceError, match="device='cpu'"):
        dicom.read_series(each)
    dicom.read_series(each, device="cpu")
with pytest.raises(RuntimeError, match="no usable CUDA device.*numbagpu_device"):
    pydicom.pixels.pixel_array(path, decoding_plugin="numbagpu")
print(dicom.read_series(path, rescale=True, device="cpu").pixels.max())
"""
    assert float(run(WITHOUT_CUDA_PACKAGES + script)) == 2 * A.max()
