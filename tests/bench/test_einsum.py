"""One failure in the einsum benchmark does not lose its other rows."""

import contextlib
import importlib.util
import json
import sys
from unittest import mock

import pytest

import bench
from bench.harness.rows import CUPY, OURS, TORCH, Row

CASES = [{"name": name, "subscripts": "ij,jk->ik"} for name in "abc"]


@pytest.fixture
def group(monkeypatch, tmp_path):
    """A private copy of the module, without the peers, in which every call takes a second."""
    for name in (
        "torch",
        "cupy",
        "bench.harness.peers",
        "bench.harness.device_time",
        "bench.harness.peak_memory",
    ):
        monkeypatch.setitem(sys.modules, name, mock.MagicMock())
        if name.startswith("bench."):
            monkeypatch.setattr(bench, name[6:], sys.modules[name], raising=False)
    spec = importlib.util.find_spec("bench.cases.einsum")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    monkeypatch.setenv("CUPY_TF32", "0")
    (tmp_path / "contractions.json").write_text(json.dumps(CASES))
    names = (OURS, module.TUNED, TORCH, module.CONTIGUOUS, CUPY)
    monkeypatch.setattr(module.contractions, "PUBLISHED", tmp_path / "contractions.json")
    module.ng = mock.Mock(stream=contextlib.nullcontext)
    module._small_times = lambda: dict.fromkeys(names, 1.0)
    module._measure = lambda _: (dict.fromkeys(names, 1.0), Row("memory", {OURS: 1}, unit="bytes"))
    module._nvmath_seconds = lambda _: 1.0
    return module


def failing_on_b(function):
    return lambda case: 1 / 0 if case["name"] == "b" else function(case)


def test_a_failed_case_fails_the_group_after_the_others_are_measured(group):
    group._measure, rows = failing_on_b(group._measure), []
    with pytest.raises(RuntimeError, match=r"\bb\b"):
        rows.extend(group.rows())
    labels = [row.label.partition(",")[0] for row in rows]
    assert labels == ["one small call", "a", "c", "memory", "memory"]


def test_without_the_test_data_other_cases_are_timed_and_no_mean_is_given(group):
    group.contractions.PUBLISHED.unlink()
    labels = [row.label for row in group.rows()]
    assert "middle mode, ikj,rk->irj" in labels
    assert not any("mean" in label for label in labels)
    for case in group.contractions.cases():
        assert set(case["extents"]) == set(case["subscripts"]) - set(",->")


def test_nvmath_may_fail_or_run_out_of_time(group):
    group._nvmath_seconds = failing_on_b(group._nvmath_seconds)
    rows = list(group.rows())
    assert [group.NVMATH in row.values for row in rows[:4]] == [True, True, False, True]
    assert sum(len(row.targets) for row in rows) == 7
    group.NVMATH_DEADLINE_SECONDS = -1
    assert [group.NVMATH in row.values for row in group.rows()] == [False] * len(rows)
