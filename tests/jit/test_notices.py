"""What a long compilation says, and to whom."""

import contextlib
import io
import threading
import time

import numba
import pytest

import numbagpu as ng
from numbagpu.jit.cache import disk_cache, notices
from numbagpu.jit.host import host_function
from numbagpu.runtime.devices import current_device
from numbagpu.runtime.dispatch.launcher import Kernel
from tests.terminal import stderr_on_a_terminal


@pytest.fixture(autouse=True)
def impatient(monkeypatch, tmp_path):
    monkeypatch.setattr(notices, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(notices, "_bursts", notices._Bursts())
    monkeypatch.delenv("NUMBAGPU_QUIET", raising=False)
    monkeypatch.setenv("NUMBAGPU_CACHE_DIR", str(tmp_path))


def compile_for(seconds, what="something", **options):
    with notices.compiling(what, **options):
        time.sleep(seconds)


def line_for(what):
    kept = f"to be kept in {disk_cache.directory()}; `numbagpu warmup` does this ahead"
    return f"numbagpu: compiling {what}, {kept}\n"


def forget_kernels():
    resources = current_device().resources
    for key in [key for key in resources if isinstance(key, Kernel)]:
        del resources[key]
    ng.cache.clear()


def increment(number):
    return number + 1


def use_a_kernel():
    forget_kernels()
    assert ng.to_host(ng.fft.fftfreq(2)).tolist() == [0, -0.5]


def use_host_code():
    assert host_function(increment)(1) == 2


@pytest.mark.parametrize(
    ("use", "what"), [(use_a_kernel, "kernels for ops"), (use_host_code, "host code for tests")]
)
def test_compiling_is_announced_and_loading_is_not(use, what, monkeypatch):
    monkeypatch.setattr(notices, "BURST_GAP_SECONDS", 0)  # Or the second line would be spared.
    with stderr_on_a_terminal() as shown:
        use()
        assert (shown(wait=True), notices.compilations()) == (line_for(what), 1)
        use()
        assert (shown(), notices.compilations()) == (line_for(what), 1)


def test_the_line_comes_while_the_first_compilation_still_runs():
    with stderr_on_a_terminal() as shown, notices.compiling("one"), notices.compiling("a part"):
        assert shown(wait=True) == line_for("one")


def test_a_burst_adds_up_and_gets_one_line(monkeypatch):
    monkeypatch.setattr(notices, "PATIENCE_SECONDS", 0.6)
    with stderr_on_a_terminal() as shown:
        compile_for(0.01)
        time.sleep(0.7)  # Time between compilations does not count.
        assert shown() == ""
        for _ in range(10):
            compile_for(0.1)
        assert shown(wait=True) == line_for("something")
        monkeypatch.setattr(notices, "BURST_GAP_SECONDS", 0)
        compile_for(0.01)  # A new burst starts from nothing.
        time.sleep(0.1)
        assert shown() == line_for("something")


def test_code_that_is_not_kept_is_not_promised():
    with stderr_on_a_terminal() as shown, notices.compiling("yours", is_kept=False):
        assert shown(wait=True) == "numbagpu: compiling yours\n"


def test_a_pipe_is_told_nothing(capfd):
    compile_for(0.2)
    assert capfd.readouterr() == ("", "")


def test_a_missing_stderr_is_no_obstacle():
    with contextlib.redirect_stderr(None):
        compile_for(0.01)
    assert notices.compilations() == 1


def test_the_variable_silences_a_terminal(monkeypatch):
    monkeypatch.setenv("NUMBAGPU_QUIET", "1")
    with stderr_on_a_terminal() as shown:
        compile_for(0.2)
        assert shown() == ""


def test_a_notebook_is_told():
    cell = type("OutStream", (io.StringIO,), {"__module__": "ipykernel.iostream"})()
    with contextlib.redirect_stderr(cell), notices.compiling("something"):
        notices._bursts._timer.join()
    assert cell.getvalue() == line_for("something")


def test_a_failed_compilation_leaves_no_timer(monkeypatch):
    monkeypatch.setattr(notices, "PATIENCE_SECONDS", 60)
    with stderr_on_a_terminal(), pytest.raises(numba.TypingError):
        host_function(increment)("one")
    for timer in [each for each in threading.enumerate() if isinstance(each, threading.Timer)]:
        assert timer.finished.is_set() or timer.function != notices._bursts._tell
