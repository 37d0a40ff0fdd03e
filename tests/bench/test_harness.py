"""The parts of the benchmarks that need no GPU."""

import functools
import json
import shutil
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

import bench
from bench import cli
from bench.cases import GROUPS
from bench.harness import attempts, checks, environment, results, rounds, runner
from bench.harness.rows import (
    COPY,
    CUPY,
    MIB,
    OURS,
    TORCH,
    Row,
    excess_at_most,
    faster_than,
    ratio_at_most,
    speed_at_least,
)
from bench.report import document, tables

describe = functools.partial(environment.Environment, "Card", "1.2", "Chip", {"numpy": "2.9"})
ROWS = [
    Row("won", {OURS: 1e-3, TORCH: 2e-3, COPY: 8e-4}, (faster_than(TORCH),), bytes_moved=10**9),
    Row("lost", {OURS: 8e-6, CUPY: 4e-6}, (speed_at_least(1, CUPY),), note="A remark."),
    Row("held", {OURS: 3 * MIB}, unit="bytes", samples=(MIB, 3 * MIB)),
]
RESULTS = results.Results("demo", "abc123", "2000-01-02", describe(), ROWS)


# Rows and targets


@pytest.mark.parametrize(
    ("target", "ours", "reached", "is_met"),
    [
        (faster_than(TORCH), 4, 2, True),
        (faster_than(TORCH), 8, 1, False),
        (speed_at_least(2, TORCH), 4, 2, True),
        (speed_at_least(2, TORCH), 5, 1.6, False),
        (ratio_at_most(1.25, TORCH), 10, 1.25, True),
        (ratio_at_most(1.25, TORCH), 12, 1.5, False),
        (excess_at_most(1, TORCH), 5, -3, True),
        (excess_at_most(1, TORCH), 9, 1, True),
        (excess_at_most(1, TORCH), 10, 2, False),
    ],
)
def test_a_target_is_judged_from_the_measurements(target, ours, reached, is_met):
    values = {OURS: ours, CUPY: 100, TORCH: 8}
    assert target.reached(values) == reached
    assert target.is_met(values) is is_met


@pytest.mark.parametrize(
    ("values", "problem"),
    [
        ({TORCH: 1}, "no measurement for numbagpu"),
        ({OURS: 1}, "no measurement for PyTorch"),
        ({OURS: float("nan"), TORCH: 1}, "numbagpu measured nan"),
        ({OURS: 1, TORCH: -1}, "PyTorch measured -1"),
    ],
)
def test_a_row_refuses_missing_or_impossible_measurements(values, problem):
    with pytest.raises(ValueError, match=problem):
        Row("work", values, [faster_than(TORCH)])


def test_contenders_take_turns_and_get_their_medians():
    order = []

    def measure(samples):
        order.append(samples.pop(0))
        return order[-1]

    assert rounds.medians(measure, {"a": [1, 9, 2], "b": [30, 10, 80]}, 3) == {"a": 2, "b": 30}
    assert order == [1, 30, 10, 9, 2, 80]


# Checks


def test_one_wrong_element_fails_an_exact_check():
    expected = np.arange(1000.0)
    checks.require_equal("work", expected.copy(), expected)
    for wrong in (np.nextafter(7, 8), np.nan):
        with pytest.raises(checks.WrongResultError, match="work: 1 of the elements"):
            checks.require_equal("work", np.where(expected == 7, wrong, expected), expected)


def test_a_close_check_passes_rounding_only():
    expected = np.exp(1j * np.arange(1000))
    checks.require_close("work", expected.astype(np.complex64), expected, checks.SINGLE)
    unwritten = np.append(expected[:-1], np.nan)
    for wrong in (expected * 1.0003, expected.conj(), unwritten):
        with pytest.raises(checks.WrongResultError, match="work: the relative error"):
            checks.require_close("work", wrong, expected, checks.SINGLE)


def test_checks_do_not_broadcast():
    with pytest.raises(checks.WrongResultError, match="shape"):
        checks.require_equal("work", np.ones(1), np.ones(4))
    with pytest.raises(checks.WrongResultError, match="shape"):
        checks.require_close("work", np.ones(1), np.ones(4), checks.SINGLE)


# Files and tables


def test_results_survive_saving(tmp_path):
    path = results.save(RESULTS, tmp_path / "new")
    assert results.load("demo", tmp_path / "new") == RESULTS
    verdicts = [row["targets"][0] for row in json.loads(path.read_text())["rows"][:2]]
    assert [(verdict["reached"], verdict["met"]) for verdict in verdicts] == [
        (2, True),
        (0.5, False),
    ]


def test_a_saved_verdict_is_not_believed(tmp_path):
    path = results.save(RESULTS, tmp_path)
    path.write_text(path.read_text().replace('"met": false', '"met": true'))
    assert "MISSED" in tables.text(results.load("demo", tmp_path).rows)


def test_the_markdown_table():
    assert tables.markdown(ROWS).splitlines() == [
        "| Work | numbagpu | PyTorch | device copy | CuPy | Our GB/s | Copies | Target |",
        "| --- | --: | --: | --: | --: | --: | --: | --- |",
        "| won | 1.00 ms | 2.00 ms | 800.0 µs |  | 1,000 | 1.25 "
        "| met: 2.000x PyTorch speed (> 1) |",
        "| lost [1] | 8.0 µs |  |  | 4.0 µs |  |  | MISSED: 0.500x CuPy speed (>= 1) |",
        "| held | 3.0 MiB |  |  |  |  |  |  |",
        "",
        "[1] A remark.",
    ]


def test_the_text_table_is_aligned_and_has_no_empty_column():
    targets = [excess_at_most(0.3, TORCH), ratio_at_most(1, TORCH)]
    rows = [Row("start", {OURS: 1.5, TORCH: 1.25}, targets), Row("cold start", {OURS: 12})]
    assert tables.text(rows).splitlines() == [
        "Work        numbagpu  PyTorch  Target",
        "start         1.50 s   1.25 s  "
        "met: 0.25 s over PyTorch (<= 0.30 s); MISSED: 1.200x PyTorch (<= 1)",
        "cold start   12.00 s",
    ]


def test_only_the_marked_parts_of_the_document_change(tmp_path):
    results.save(RESULTS, tmp_path)
    old = "A\n<!-- begin demo -->stale<!-- end demo -->\nB\n<!-- begin new --><!-- end new -->\nC"
    old += "<!-- begin machines --><!-- end machines -->"
    new = document.regenerate(old, ["demo", "new"], tmp_path)
    new_tables, machines = new.split("<!-- begin machines -->")
    first, second = new_tables.split("<!-- end demo -->\nB\n<!-- begin new -->")
    assert first.startswith(f"A\n<!-- begin demo -->\n\n{tables.markdown(ROWS)}\n")
    assert all(fact in first for fact in ("abc123", "2000-01-02", "Card"))
    assert all(fact in machines and fact not in first for fact in ("Chip", "2.9"))
    assert "stale" not in first
    assert "No results" in second
    assert second.endswith("<!-- end new -->\nC")
    assert document.regenerate(new, ["demo", "new"], tmp_path) == new


def test_a_group_that_ran_on_another_set_up_is_named(tmp_path):
    names = {"a": "1", "b": "2", "c": "2"}
    for name, version in names.items():
        host = environment.Environment("Card", "580", "Chip", {"numba": version})
        results.save(results.Results(name, "abc123", "2000-01-02", host, ROWS), tmp_path)
    page = "".join(f"<!-- begin {name} --><!-- end {name} -->" for name in [*names, "machines"])
    assert "| CPU | Chip |\n| numba | 2; 1 for a |" in document.regenerate(page, names, tmp_path)


def test_a_group_needs_a_place_in_the_document(tmp_path):
    with pytest.raises(ValueError, match="<!-- begin demo -->"):
        document.regenerate("No markers.", ["demo"], tmp_path)


def test_the_document_is_current():
    text = bench.DOCUMENT.read_text(encoding="utf-8")
    assert document.regenerate(text, GROUPS, bench.RESULTS) == text, "run python -m bench --docs"


def test_groups_modules_and_saved_results_agree():
    modules = {path.stem for path in (bench.ROOT / "bench" / "cases").glob("[!_]*.py")}
    assert modules == set(GROUPS)
    assert all(find_spec(module) for module in GROUPS.values())
    assert {path.stem for path in bench.RESULTS.glob("*.json")} <= {*modules, "soak"}


# Where results came from


def test_versions_are_those_in_use():
    versions = environment.versions()
    assert versions["numpy"] == np.__version__
    assert "pytest" not in versions


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_the_commit_notes_changes_other_than_results(tmp_path):
    def git(*arguments):
        settings = ["-c", "user.name=A", "-c", "user.email=a@example.com"]
        return subprocess.check_output(["git", *settings, *arguments], cwd=tmp_path, text=True)

    git("init")
    assert environment.commit(tmp_path) == "unknown"
    git("commit", "--allow-empty", "--no-gpg-sign", "-m", "Start")
    head = git("rev-parse", "HEAD")[:12]
    results.save(RESULTS, tmp_path / "bench" / "results")
    assert environment.commit(tmp_path) == head
    (tmp_path / "kernel.py").touch()
    assert environment.commit(tmp_path) == f"{head}-dirty"


def test_the_commit_is_unknown_without_git(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert environment.commit(bench.ROOT) == "unknown"


# Running groups

GROUP = """
import os, sys
from bench.harness.rows import OURS, Row

def rows():
    assert "SPOILED" not in os.environ
    yield Row("row of {name}", {{OURS: 1.0}})
    {ending}
"""


def test_failing_groups_do_not_lose_the_others(tmp_path, monkeypatch, capfd):
    endings = {
        "first": "pass",
        "raises": "os.environ['SPOILED'] = '1'; raise KeyError('a fault')",
        "dies": "os._exit(3)",
        "lacks_peer": "sys.modules['cupy'] = None; import cupy",
        "last": "pass",
    }
    for name, ending in endings.items():
        (tmp_path / f"group_{name}.py").write_text(GROUP.format(name=name, ending=ending))
    monkeypatch.syspath_prepend(tmp_path)
    modules = {name: f"group_{name}" for name in endings}

    failed = runner.run_groups(modules, "abc123", tmp_path, describe)

    assert failed == ["raises", "dies", "lacks_peer"]
    assert {path.stem for path in tmp_path.glob("*.json")} == {"first", "last"}
    saved = results.load("last", tmp_path)
    assert (saved.commit, saved.environment) == ("abc123", describe())
    assert saved.rows == [Row("row of last", {OURS: 1.0})]
    unfinished = tmp_path / runner.UNFINISHED
    assert {path.stem for path in unfinished.iterdir()} == set(failed)
    assert results.load("dies", unfinished).rows == [Row("row of dies", {OURS: 1.0})]
    printed, errors = capfd.readouterr()
    assert all(f"row of {name}" in printed for name in ("first", "raises", "last"))
    assert errors.count("Traceback") == 1
    assert "KeyError: 'a fault'" in errors
    assert "dies failed: its process died" in errors
    assert "pip install cupy-cuda13x" in errors


def test_a_failing_row_does_not_lose_the_later_ones(capsys):
    found = []
    with pytest.raises(attempts.LostRowsError, match="ZeroDivisionError"):
        found.extend(attempts.each([lambda: ROWS[0], lambda: 1 / 0, lambda: ROWS[1:]]))
    assert found == ROWS
    assert "Traceback" in capsys.readouterr().err


def test_a_failing_peer_is_left_out_but_we_are_not():
    passed, note = attempts.passing("work", {OURS: 1, TORCH: 0, CUPY: 2}, lambda _, x: 1 / x)
    assert passed == {OURS: 1, CUPY: 2}
    assert note == "PyTorch is left out, as it raised ZeroDivisionError."
    with pytest.raises(ZeroDivisionError):
        attempts.passing("work", {OURS: 0, TORCH: 1}, lambda _, x: 1 / x)


# The command line


@pytest.fixture
def runs(monkeypatch):
    """Records what the command line asks to run. The group ``fft`` fails."""
    recorded = []

    def run_groups(modules, commit, folder):
        recorded.append((list(modules), commit, folder))
        return [name for name in modules if name == "fft"]

    monkeypatch.setattr(runner, "run_groups", run_groups)
    return recorded


def test_names_and_options_reach_the_runner(runs, tmp_path):
    assert cli.main(["churn", "--commit", "abc123", "calls", "--output", str(tmp_path)]) == 0
    assert runs == [(["churn", "calls"], "abc123", tmp_path)]


def test_every_group_runs_by_default_and_a_failure_sets_the_status(runs, capsys):
    assert cli.main([]) == 1
    assert runs == [(list(GROUPS), environment.commit(bench.ROOT), bench.RESULTS)]
    assert "failed: fft" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["calls", "ftt"], "no group is named ftt; choose from calls"),
        (["--docs", "fft"], "takes no NAME"),
        (["--docs", "--output", "no-such-folder"], "no folder no-such-folder"),
    ],
)
def test_bad_arguments_run_nothing(runs, capsys, arguments, message):
    with pytest.raises(SystemExit, match="2"):
        cli.main(arguments)
    assert message in capsys.readouterr().err
    assert not runs


def test_docs_rewrites_the_page_and_runs_nothing(runs, tmp_path, monkeypatch):
    page = tmp_path / "page.md"
    shutil.copy(bench.DOCUMENT, page)
    monkeypatch.setattr(cli, "DOCUMENT", page)
    results.save(results.Results("fft", "abc123", "2000-01-02", describe(), ROWS), tmp_path)
    assert cli.main(["--docs", "--output", str(tmp_path)]) == 0
    assert tables.markdown(ROWS) in page.read_text(encoding="utf-8")
    assert not runs


def test_the_command_starts_without_peers_or_cuda():
    program = (
        "import runpy, sys; sys.modules.update(torch=None, cupy=None, numba=None, cuda=None); "
        "runpy.run_module('bench', run_name='__main__')"
    )
    printed = subprocess.check_output([sys.executable, "-c", program, "--help"], cwd=bench.ROOT)
    assert all(name.encode() in printed for name in GROUPS)
