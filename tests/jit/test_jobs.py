"""Compiling side by side, and once among several processes."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from numbagpu.jit.cache import disk_cache, helpers, jobs
from tests import ROOT
from tests.jit.jobs import Note, builders, wait_until

pytestmark = [
    pytest.mark.unsanitized,
    pytest.mark.skipif(sys.platform != "linux", reason="looks for processes in /proc"),
]

HEAD = """
import sys
from numbagpu.jit.cache import jobs
from tests.jit.jobs import Note
folder = sys.argv[1]
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBAGPU_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("NUMBAGPU_COMPILE_JOBS", "2")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    return str(tmp_path)


@pytest.fixture
def no_helpers(monkeypatch):
    started = []
    monkeypatch.setattr(subprocess, "Popen", lambda *arguments, **_: started.append(arguments))
    yield
    assert not started


def start(folder, body):
    script = Path(folder, "script.py")
    if not script.exists():
        script.write_text(HEAD + body)
    return subprocess.Popen(
        [sys.executable, script, folder], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )


def is_running(pid):
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


def overlapping(folder, **second):
    """The first cannot end until the second has begun."""
    return [Note(folder, "a", after="b.*"), Note(folder, "b", **second)]


def test_jobs_run_side_by_side_and_leave_only_their_entries(folder):
    jobs.precompile(overlapping(folder))
    (helper,) = builders(folder, "b")
    assert builders(folder, "a") == [os.getpid()] != [helper]
    assert not is_running(helper)
    assert [disk_cache.load(name) for name in "ab"] == [b"a", b"b"]
    assert len(list(disk_cache.entries_folder().iterdir())) == 2


def test_threads_that_start_together_leave_the_helpers_their_jobs(folder):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(jobs.precompile, [overlapping(folder)] * 4))
    assert builders(folder, "a") == [os.getpid()] != builders(folder, "b")


def test_a_warm_cache_starts_nothing(folder, no_helpers):
    for name in "ab":
        disk_cache.store(name, b"stored")
    jobs.precompile(overlapping(folder), [Note(folder, "c")])
    assert [jobs.fetch(job) for job in overlapping(folder)] == [b"stored"] * 2
    assert not builders(folder)


@pytest.mark.parametrize("setting", ["one core", "frozen", "embedded"])
def test_the_caller_can_work_alone_and_then_skips_what_is_only_likely(
    setting, folder, no_helpers, monkeypatch
):
    if setting == "one core":
        monkeypatch.delenv("NUMBAGPU_COMPILE_JOBS")
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})
    elif setting == "frozen":
        monkeypatch.setattr(sys, "frozen", True, raising=False)
    else:
        monkeypatch.setattr(sys, "executable", "/usr/bin/uwsgi")
    jobs.precompile([Note(folder, "a"), Note(folder, "b")], [Note(folder, "c")])
    assert [disk_cache.load(name) for name in "abc"] == [b"a", b"b", None]


@pytest.mark.parametrize("text", [None, "#!/bin/sh\nexit 1\n"], ids=["missing", "broken"])
def test_an_interpreter_that_does_not_start_is_no_obstacle(text, folder, monkeypatch):
    program = Path(folder, "python")
    if text:
        program.write_text(text)
        program.chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(program))
    jobs.precompile([Note(folder, "a"), Note(folder, "b")])
    assert builders(folder) == [os.getpid()] * 2


def test_an_idle_helper_takes_a_likely_job(folder):
    jobs.precompile([Note(folder, "a", after="c.*"), Note(folder, "b")], [Note(folder, "c")])
    assert disk_cache.load("c") == b"c"


def test_an_unwritable_cache_leaves_the_work_to_the_calls(folder, no_helpers):
    Path(folder, "cache").write_text("a file, where the folder should be")
    jobs.precompile(overlapping(folder))
    assert not builders(folder)
    with pytest.warns(RuntimeWarning, match="NUMBAGPU_CACHE_DIR"):
        assert jobs.fetch(Note(folder, "b")) == b"b"


@pytest.mark.parametrize("fate", ["die", "hang"])
def test_the_job_of_a_lost_helper_is_done_by_the_caller(fate, folder, monkeypatch):
    if fate == "hang":
        monkeypatch.setattr(jobs, "PATIENCE_SECONDS", 0.1)
    work = overlapping(folder, in_helper=fate)
    jobs.precompile(work)
    (helper,) = builders(folder, "b")
    assert (is_running(helper), disk_cache.load("b")) == (False, None)
    assert jobs.fetch(work[1]) == b"b"


def test_an_error_waits_for_the_call_that_needs_the_job(folder):
    work = overlapping(folder, in_helper="raise")
    jobs.precompile(work)
    with pytest.raises(ValueError, match="cannot be built"):
        jobs.fetch(work[1])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_helpers_end_with_their_parent(number, folder):
    body = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job ignores it.
jobs.precompile([Note(folder, "a", "never"), Note(folder, "b", in_helper="hang")])
"""
    with start(folder, body) as parent:
        wait_until(lambda: len(builders(folder)) == 2)
        parent.send_signal(number)
        assert parent.wait() == -number
    wait_until(lambda: not any(map(is_running, builders(folder))))


def test_a_daemon_forked_by_a_script_without_a_guard_has_helpers(folder):
    body = """
import multiprocessing, os
open(os.path.join(folder, f"script.{os.getpid()}"), "x").close()
work = [Note(folder, "a", "b.*"), Note(folder, "b")]
daemon = multiprocessing.get_context("fork").Process(target=jobs.precompile, args=[work])
daemon.daemon = True
daemon.start()
daemon.join()
"""
    with start(folder, body) as parent:
        assert (parent.stderr.read(), parent.wait()) == (b"", 0)
    assert builders(folder, "script") == [parent.pid]
    assert len(set(builders(folder))) == 3


def test_processes_that_start_together_share_the_jobs_and_one_set_of_helpers(folder):
    body = """
work = [Note(folder, name, after="go") for name in "abcdefgh"]
jobs.precompile(work)
assert b"".join(map(jobs.fetch, work)) == b"abcdefgh"
"""
    parents = [start(folder, body) for _ in range(3)]
    wait_until(lambda: len(builders(folder)) >= 4)
    Path(folder, "go").touch()
    assert [(parent.communicate()[1], parent.returncode) for parent in parents] == [(b"", 0)] * 3
    assert len(builders(folder)) == 8
    assert len(set(builders(folder)) - {parent.pid for parent in parents}) == 1


def test_a_stopped_process_is_waited_for_only_so_long(folder, monkeypatch):
    monkeypatch.setattr(jobs, "PATIENCE_SECONDS", 0.1)
    with start(folder, 'jobs.fetch(Note(folder, "a", after="never"))') as other:
        wait_until(lambda: builders(folder))
        assert jobs.fetch(Note(folder, "a")) == b"a"
        assert other.poll() is None
        other.kill()


@pytest.mark.parametrize(
    ("cpu", "memory", "count"),
    [("max 100000", "max", 8), ("250000 100000", "max", 2), ("max 100000", str(3 << 29), 1)],
)
def test_a_containers_limits_bound_the_processes(cpu, memory, count, tmp_path, monkeypatch):
    monkeypatch.delenv("NUMBAGPU_COMPILE_JOBS")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    monkeypatch.setattr(helpers, "_CGROUP", tmp_path)
    (tmp_path / "cpu.max").write_text(cpu)
    (tmp_path / "memory.max").write_text(memory)
    assert helpers.process_count() == count
