"""The benchmark of patches, shrunk."""

import pytest

from bench.cases import patches as group
from bench.harness import checks
from bench.harness.rows import OURS

pytestmark = pytest.mark.xdist_group("htj2k")


@pytest.fixture(autouse=True)
def small(monkeypatch):
    sizes = {"SIDE": 16, "PATCH": 16, "PATCHES": 1, "ACROSS": {OURS: 6, group.SMALLER: 4}}
    for name, value in sizes.items():
        monkeypatch.setattr(group, name, value)
    monkeypatch.setattr(group.wall_time, "medians", lambda calls, _: dict.fromkeys(calls, 1.0))


def test_every_layout_compares_the_two_sizes():
    rows = list(group.rows())
    assert len({row.label for row in rows}) == 20
    assert all(row.values.keys() == {OURS, group.SMALLER} for row in rows)


def test_wrong_pixels_are_found(monkeypatch):
    decode = group.imagecodecs.jpeg2k_decode
    monkeypatch.setattr(group.imagecodecs, "jpeg2k_decode", lambda data: decode(data).T)
    with pytest.raises(checks.WrongResultError):
        next(group.rows())
