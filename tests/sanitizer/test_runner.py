"""The runner, with a stand-in for compute-sanitizer whose findings each test chooses."""

import os
import sys

import pytest

from tests.sanitizer.__main__ import main

pytestmark = pytest.mark.unsanitized

STAND_IN = """#!/bin/sh
while [ "$1" != "$PYTHON" ]; do shift; done
case "$*" in *planted*) echo "========= $PLANTED"; exit ;; esac
for word; do shift; [ "$word" = --gpu ] || set -- "$@" "$word"; done
"$@"
status=$?
echo "========= $SUMMARY"
exit $status
"""
TESTS = """
import os
import pytest

@pytest.mark.parametrize("k", range(6))
def test_good(k):
    with open(__file__ + ".ran", "a") as file:
        file.write(str(k))

def test_skip(): pytest.skip()
def test_wrong(): assert False
def test_crash(): os._exit(0)
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    (tmp_path / "compute-sanitizer").write_text(STAND_IN)
    (tmp_path / "compute-sanitizer").chmod(0o755)
    (tmp_path / "test_some.py").write_text(TESTS)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("PYTHON", sys.executable)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")

    def run(chosen, summary="ERROR SUMMARY: 0 errors", planted="Invalid __global__ write"):
        monkeypatch.setenv("SUMMARY", summary)
        monkeypatch.setenv("PLANTED", planted)
        own = ["--tool", "memcheck", "--jobs", "2", "--logs", str(tmp_path / "logs")]
        status = main([*own, "-k", chosen, f"--rootdir={tmp_path}", str(tmp_path)])
        return status, capsys.readouterr().out

    return run


def test_processes_share_the_tests(run, tmp_path):
    status, printed = run("test_good or test_skip")
    assert status == 0
    assert "6 passed" in printed
    assert "1 skipped" in printed
    assert sorted((tmp_path / "test_some.py.ran").read_text()) == list("012345")


@pytest.mark.parametrize(
    ("chosen", "findings", "reason"),
    [
        ("test_good", {"summary": "ERROR SUMMARY: 10 errors"}, "not clean"),
        ("test_good", {"summary": "Device not supported"}, "not clean"),
        ("test_good", {"planted": "ERROR SUMMARY: 0 errors"}, "planted fault went unnoticed"),
        ("test_skip", {}, "nothing was checked"),
        ("test_good or test_wrong", {}, "failed: test_some.py::test_wrong"),
        ("test_good or test_crash", {}, "unfinished: test_some.py::test_crash"),
    ],
)
def test_a_run_that_proves_nothing_fails(chosen, findings, reason, run):
    status, printed = run(chosen, **findings)
    assert status == 1
    assert reason in printed


def test_without_the_toolkit(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SystemExit):
        main([])
    assert "CUDA toolkit's bin folder" in capsys.readouterr().err
