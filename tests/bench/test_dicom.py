"""The DICOM benchmark, shrunk."""

import numpy as np
import pydicom
import pytest

from bench.cases import dicom as group
from bench.cases.support import dicom_peer, dicom_series, htj2k_streams
from bench.harness import checks

pytestmark = pytest.mark.xdist_group("htj2k")


@pytest.fixture(autouse=True)
def small(monkeypatch):
    noise = np.random.default_rng(0).integers(-1000, 3000, (40, 48), np.int16)
    monkeypatch.setattr(htj2k_streams, "_slice", lambda: noise)
    for name, value in {"SLICES": 5, "ROUNDS": 1, "PROCESSES": 1}.items():
        monkeypatch.setattr(group, name, value)


def test_each_syntax_and_the_huge_file_have_their_targets(monkeypatch):
    monkeypatch.setattr(group, "FRAMES", 20)
    rows = list(group.rows())
    targets = [[(target.against, target.bound) for target in row.targets] for row in rows]
    speeds = [[("pydicom", bound)] for bound in (5, 25, 10)]
    assert targets == [speeds[0], [], *speeds[1:], [(group.SMALLER, 1.5)]]
    assert min(value for row in rows for value in row.values.values()) > 0


def test_a_volume_in_the_wrong_order_is_found(monkeypatch):
    read = dicom_peer.read_series
    monkeypatch.setattr(dicom_peer, "read_series", lambda folder: read(folder)[::-1])
    with pytest.raises(checks.WrongResultError, match="pydicom"):
        next(group.rows())


def test_the_headers_are_as_the_page_says(tmp_path):
    dicom_series.write(tmp_path, [each.encoded for each in htj2k_streams.slices(1)], (40, 48))
    elements = list(pydicom.dcmread(tmp_path / "IM00000.dcm"))
    assert len(elements) == 116
    assert sum(each.is_private for each in elements) == 42
    assert sum(each.VR == "SQ" for each in elements) == 4
