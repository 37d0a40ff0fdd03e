"""The DICOM benchmark's rows, shrunk."""

import numpy as np
import pytest

from bench.cases import dicom as group
from bench.cases.support import htj2k_streams

pytestmark = pytest.mark.xdist_group("htj2k")


def test_each_syntax_and_the_huge_file_have_their_targets(monkeypatch):
    noise = np.random.default_rng(0).integers(-1000, 3000, (16, 24), np.int16)
    monkeypatch.setattr(htj2k_streams, "_slice", lambda: noise)
    for name, value in {"SLICES": 3, "FRAMES": 20, "ROUNDS": 1, "PROCESSES": 1}.items():
        monkeypatch.setattr(group, name, value)
    rows = list(group.rows())
    targets = [[(target.against, target.bound) for target in row.targets] for row in rows]
    speeds = [[("pydicom", bound)] for bound in (5, 25, 10)]
    assert targets == [speeds[0], [], *speeds[1:], [(group.SMALLER, 1.5)]]
    assert min(value for row in rows for value in row.values.values()) > 0
