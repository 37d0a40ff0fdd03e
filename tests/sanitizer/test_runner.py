"""The runner, with a stand-in for compute-sanitizer whose findings each test chooses."""

import contextlib
import os
import subprocess
import sys
import time

import psutil
import pytest

from tests.sanitizer import ledger
from tests.sanitizer.__main__ import ROOT, main

pytestmark = pytest.mark.unsanitized

STAND_IN = """#!/bin/sh
while [ "$1" != "$PYTHON" ]; do shift; done
case "$*" in *planted*) echo "========= $PLANTED"; exit ;; esac
for word; do shift; [ "$word" = --gpu ] || set -- "$@" "$word"; done
"$@"
status=$?
case "$*" in *"--job=$ONLY_JOB"*) ;; *) SUMMARY="ERROR SUMMARY: 0 errors" ;; esac
echo "========= $SUMMARY"
exit $status
"""
TESTS = """
import os, time
import pytest

@pytest.mark.parametrize("k", range(6))
def test_good(k):
    with open(__file__ + ".ran", "a") as file:
        file.write(str(k))

@pytest.mark.unsanitized
def test_good_but_left_out(): assert False
def test_hang(): print(os.getpid(), file=open(__file__ + '.pid', 'w'), flush=True); time.sleep(99)
def test_alarm(request): request.config.option.deadline = 0
def test_late(): pass
def test_skip(): pytest.skip()
def test_wrong(): assert False
def test_crash(): os._exit(0)

@pytest.mark.parametrize("k", range(4))
def test_meet(k, request):
    with open(f"{__file__}.job{request.config.option.job}", "a") as file:
        print(request.node.nodeid, file=file)
    while not all(os.path.exists(f"{__file__}.job{job}") for job in (0, 1)):
        time.sleep(0.01)
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    (tmp_path / "compute-sanitizer").write_text(STAND_IN)
    (tmp_path / "compute-sanitizer").chmod(0o755)
    (tmp_path / "test_some.py").write_text(TESTS)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("PYTHON", sys.executable)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_PLUGINS", "pytest_timeout")

    def run(chosen, *flags, summary="ERROR SUMMARY: 0 errors", planted="Invalid __global__ write"):
        monkeypatch.setenv("SUMMARY", summary)
        monkeypatch.setenv("PLANTED", planted)
        own = ["--tool", "memcheck", "--jobs", "2", "--logs", str(tmp_path / "logs")]
        status = main([*own, *flags, "-k", chosen, f"--rootdir={tmp_path}", str(tmp_path)])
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
        (
            "test_good",
            {"summary": "ERROR SUMMARY: 0 errors\n= ERROR SUMMARY: 1 error"},
            "not clean",
        ),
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


def test_a_run_out_of_time_goes_on_later(run, tmp_path):
    chosen = "test_good or test_alarm or test_late"
    status, printed = run(chosen, "--minutes=0")
    assert status == 1
    assert "8 left" in printed
    assert "--resume" in printed
    status, printed = run(chosen, "--resume", "--jobs=1")
    assert status == 1
    assert "7 passed" in printed
    assert "1 left" in printed
    status, printed = run(chosen, "--resume")
    assert status == 0
    assert "7 passed earlier" in printed
    assert "1 passed" in printed
    assert sorted((tmp_path / "test_some.py.ran").read_text()) == list("012345")


def test_only_the_same_code_resumes_and_only_if_asked(run, tmp_path, monkeypatch):
    monkeypatch.setattr(ledger, "PACKAGE", tmp_path)
    assert run("test_good")[0] == 0
    assert run("test_good", "--resume") == (0, "memcheck: 6 passed earlier\nclean\n")
    assert run("test_good") == (0, "memcheck: 6 passed\nclean\n")
    (tmp_path / "kernel.py").write_text("x = 1")
    assert run("test_good", "--resume") == (0, "memcheck: 6 passed\nclean\n")


@pytest.mark.parametrize(
    ("chosen", "findings"),
    [
        ("test_good", {"summary": "ERROR SUMMARY: 10 errors"}),
        ("test_good", {"summary": "killed before its summary"}),
        ("test_good", {"planted": "ERROR SUMMARY: 0 errors"}),
        ("test_wrong", {}),
    ],
)
def test_what_was_not_proved_runs_again(chosen, findings, run):
    assert run(chosen, **findings)[0] == 1
    assert "earlier" not in run(chosen, "--resume")[1]


def test_one_process_that_is_not_clean_spares_the_work_of_the_others(run, tmp_path, monkeypatch):
    monkeypatch.setenv("ONLY_JOB", "1")
    assert run("test_meet", summary="ERROR SUMMARY: 1 error")[0] == 1
    kept = ledger.read(ledger.path(tmp_path / "logs", "memcheck"))
    assert kept == set((tmp_path / "test_some.py.job0").read_text().split())


@pytest.mark.usefixtures("run")
@pytest.mark.timeout(60)
def test_no_worker_outlasts_a_run_that_is_stopped(tmp_path):
    arguments = ["--jobs=1", f"--logs={tmp_path}", "-k", "test_hang", str(tmp_path)]
    runner = subprocess.Popen([sys.executable, "-m", "tests.sanitizer", *arguments], cwd=ROOT)
    note = tmp_path / "test_some.py.pid"
    while not (note.exists() and note.read_text()):
        time.sleep(0.05)
    worker = psutil.Process(int(note.read_text()))
    runner.terminate()
    assert runner.wait() == 1
    with contextlib.suppress(psutil.NoSuchProcess):
        while worker.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.05)


def test_without_the_toolkit(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SystemExit):
        main([])
    assert "CUDA toolkit's bin folder" in capsys.readouterr().err
