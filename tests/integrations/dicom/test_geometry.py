"""Several volumes in a series, nuclear medicine, radiographs, and ``scan``."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid

from numbagpu.integrations import dicom
from tests.htj2k.end_to_end import assert_pixels, on_both
from tests.integrations.dicom.files import (
    AXIAL,
    SERIES,
    UNCOMPRESSED,
    as_bytes,
    dataset_of,
    item,
    uncompressed,
    volume,
    write,
)

pytestmark = [pytest.mark.xdist_group("htj2k"), pytest.mark.filterwarnings("error::UserWarning")]

SLICES = volume(6, shape=(4, 6))
VOLUMES = SLICES.reshape(2, 3, 4, 6)
UNPLACED = dict.fromkeys(["ImagePositionPatient", "ImageOrientationPatient"])


def read(*datasets, device="cpu", **options):
    return dicom.read_series(list(map(as_bytes, datasets)), device=device, **options)


def two_volumes(describe):
    return [uncompressed(VOLUMES[v, z], z=z, **describe(v, z)) for v, z in np.ndindex(2, 3)]


@given(
    st.sampled_from(
        ["EchoTime", "TriggerTime", "DiffusionBValue", "TemporalPositionIdentifier", "EchoNumbers"]
    ),
    st.permutations(range(6)),
    st.sampled_from(UNCOMPRESSED),
)
def test_volumes_are_told_apart_in_any_order(keyword, order, syntax):
    constant = {"EchoTime": 3, "FlipAngle": 90, "syntax": syntax}
    datasets = two_volumes(lambda v, z: constant | {keyword: 5 + 5 * v, "AcquisitionNumber": -v})
    series = read(*(datasets[k] for k in order))
    assert_pixels(series.pixels, VOLUMES)
    assert series.volumes == (keyword, (5.0, 10.0))
    assert series.positions.tolist() == [[0, 0, z] for z in range(3)]
    assert series.names == tuple(f"source {order.index(k)}" for k in range(6))
    assert series.spacing[0] == series.affine[2, 0] == 1


@on_both
def test_volumes_in_the_functional_groups_of_one_file(device):
    groups = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=[0, 0, z])],
            MRDiffusionSequence=[
                item(
                    DiffusionBValue=1000,
                    DiffusionGradientDirectionSequence=[
                        item(DiffusionGradientOrientation=[v, 1 - v, 0])
                    ],
                )
            ],
        )
        for z, v in np.ndindex(3, 2)
    ]
    frames = VOLUMES.swapaxes(0, 1).reshape(SLICES.shape)
    series = read(uncompressed(*frames, PerFrameFunctionalGroupsSequence=groups), device=device)
    assert_pixels(series.pixels, VOLUMES)
    assert series.volumes == ("DiffusionBValue", (1000, 1000))


def test_phases_whose_delays_follow_the_heart():
    with pytest.warns(UserWarning, match="TriggerTime differs between the positions"):
        series = read(*two_volumes(lambda v, z: {"TriggerTime": v * (400 + z)}))
    assert_pixels(series.pixels, VOLUMES)
    assert series.volumes == ("TriggerTime", (0, 401))


def test_volumes_that_are_incomplete_or_cannot_be_told_apart():
    echoes = two_volumes(lambda v, z: {"EchoTime": v})
    with pytest.raises(dicom.DicomError, match=r"\(0.0, 0.0, 2.0\) has 1 slices and not 2"):
        read(*echoes[:-1])
    for describe in (lambda v, z: {}), (lambda v, z: {"EchoTime": v + z}):
        with pytest.raises(dicom.DicomError, match="same position.*no one element"):
            read(*two_volumes(describe))
    echoes[4].ImagePositionPatient = [9, 0, 1]
    with pytest.raises(dicom.DicomError, match="source 4 .* 9 mm to its side"):
        read(*echoes)


def nuclear(spacing, position=(1, 2, 30), kind="RECON TOMO", **changes):
    detector = item(ImageOrientationPatient=AXIAL, ImagePositionPatient=position and list(position))
    return uncompressed(
        *SLICES,
        kind=uid.NuclearMedicineImageStorage,
        ImageType=["ORIGINAL", "PRIMARY", kind, "EMISSION"],
        SpacingBetweenSlices=spacing,
        DetectorInformationSequence=[detector],
        **UNPLACED | changes,
    )


@pytest.mark.parametrize("spacing", [4, -4])
def test_a_nuclear_medicine_volume_runs_as_its_spacing_says(spacing):
    expected = SLICES[:: np.sign(spacing)]
    for changes in ({}, {"SliceVector": [1, 2, 3, 4, 5, 6], "syntax": uid.ExplicitVRBigEndian}):
        series = read(nuclear(spacing, **changes))
        assert_pixels(series.pixels, expected)
        assert series.positions.tolist() == sorted([1, 2, 30 + k * spacing] for k in range(6))
        assert (series.spacing[0], series.orientation) == (4, tuple(AXIAL))
    series = read(nuclear(spacing, None))
    assert_pixels(series.pixels, expected)
    assert series.positions is None


def test_gated_and_unreconstructed_nuclear_medicine():
    vectors = {"SliceVector": [1, 2, 3] * 2, "TimeSlotVector": [1, 1, 1, 2, 2, 2]}
    series = read(nuclear(-4, kind="RECON GATED TOMO", **vectors))
    assert_pixels(series.pixels, VOLUMES[:, ::-1])
    assert series.volumes == ("TimeSlotVector", (1, 2))
    views = read(nuclear(-4, kind="TOMO"))
    assert_pixels(views.pixels, SLICES)
    assert views.positions is views.orientation is None


def test_a_lone_radiograph():
    changes = {"ImageOrientationPatient": [0] * 6, "ImagerPixelSpacing": [0.1, 0.2]}
    series = read(uncompressed(SLICES[0], PixelSpacing=None, **changes))
    assert_pixels(series.pixels, SLICES[:1])
    assert series.spacing[1:] == (0.1, 0.2)
    assert series.orientation is series.affine is None
    assert read(uncompressed(SLICES[0], **changes)).spacing[1:] == (0.5, 0.75)


def test_one_frame_that_was_saved_with_the_groups_of_all():
    groups = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=[0, 0, k])],
            PixelValueTransformationSequence=[item(RescaleSlope=k + 1)],
        )
        for k in range(2)
    ]
    dataset = uncompressed(SLICES[0], PerFrameFunctionalGroupsSequence=groups)
    assert read(dataset).positions is None
    with pytest.raises(dicom.DicomError, match="rescale=False"):
        read(dataset, rescale=True)


def test_scan(tmp_path):
    (inner := tmp_path / "a" / "b").mkdir(parents=True)
    (inner / "up").symlink_to(tmp_path)
    (tmp_path / "notes.txt").write_text("A note.")
    first, second = (
        uncompressed(SLICES[z], z=z, Modality="CT", SeriesDescription="Thin") for z in range(2)
    )
    other = uncompressed(SLICES[2], SeriesInstanceUID="1.9", SpecificCharacterSet="ISO_IR 192")
    other.SeriesDescription = "Schädel"
    report = dataset_of(uid.ExplicitVRLittleEndian, uid.BasicTextSRStorage, SeriesInstanceUID="1.8")
    top, below = write(tmp_path, first, report), write(inner, other, second)
    assert dicom.scan(tmp_path) == [
        dicom.SeriesFiles(SERIES, "Thin", "CT", [str(top[0]), str(below[1])]),
        dicom.SeriesFiles("1.9", "Schädel", "", [str(below[0])]),
    ]
    assert_pixels(dicom.read_series(dicom.scan(tmp_path)[0].paths, device="cpu").pixels, SLICES[:2])
    assert [each.paths for each in dicom.scan(tmp_path, recursive=False)] == [[str(top[0])]]

    below[1].write_bytes(below[1].read_bytes()[:-9])
    below[0].write_bytes(below[0].read_bytes()[:200])
    with pytest.warns(UserWarning, match=r"b/0\.dcm is truncated.*passed over"):
        (found,) = dicom.scan(tmp_path)
    with pytest.raises(dicom.DicomError, match=r"b/1\.dcm is truncated"):
        dicom.read_series(found.paths, device="cpu")
    with pytest.raises(NotADirectoryError):
        dicom.scan(top[0])
