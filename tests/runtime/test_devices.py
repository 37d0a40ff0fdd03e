"""Several devices, resets, forks and exit."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import numbagpu as ng
from tests.runtime.helpers import MATMUL, assert_close, random

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")


@pytest.fixture
def script(pytestconfig):
    """Runs code in a new process on this run's back end, and demands a silent, clean exit."""
    back_end = "hardware" if pytestconfig.getoption("--gpu") else "install()"

    def run(code):
        start = f"from tests.emulator import hardware, install\nback_end = {back_end}\n"
        code = start + "import numbagpu as ng\n" + textwrap.dedent(code)
        root = Path(__file__).parents[2]
        done = subprocess.run(
            [sys.executable, "-c", code], cwd=root, capture_output=True, text=True
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return run


def test_device_info():
    info = ng.device_info()
    assert ng.is_available()
    assert info.name
    assert info.compute_capability >= (5, 0)
    assert min(info.multiprocessors, info.l2_bytes, info.shared_memory_per_block) > 0
    assert info.shared_memory_per_multiprocessor >= info.shared_memory_per_block
    assert info.has_tma == (info.compute_capability >= (9, 0)) >= info.has_dpx
    assert info.has_clusters == info.has_tma
    assert info.total_memory > ng.memory.stats().reserved


@pytest.mark.emulated
def test_calls_follow_their_operands_to_another_device(emulator):
    host = random((6, 6))
    ng.fft.fft(ng.to_device(host))
    with emulator.device(1):
        x = ng.to_device(host)
    y = ng.dot_general(ng.fft.fft(ng.scale(x, 2.0)), x, MATMUL)
    assert y.__dlpack_device__()[1] == 1
    assert_close(y, np.fft.fft(2 * host) @ host)
    x.copy_to_device(2 * host)
    ng.copy(x.real.imag, out=x.imag)
    assert_close(x, 2 * host.real)
    assert ng.device_info().ordinal == ng.empty(1, "int8").__dlpack_device__()[1] == 0


@pytest.mark.emulated
def test_a_new_array_follows_its_stream_and_mixing_is_refused(emulator):
    here = ng.zeros(4, "float32")
    with emulator.device(1):
        stream = emulator.new_stream()
    there = ng.zeros(4, "float32", stream=stream)
    assert there.__dlpack_device__()[1] == 1
    with pytest.raises(ValueError, match="different devices, 0 and 1"):
        ng.copy(here, out=there)
    with pytest.raises(ValueError, match="stream is on device 1 but the arrays are on device 0"):
        ng.copy(here, stream=stream)


def test_the_library_starts_afresh_after_a_reset(script, pytestconfig):
    reset = "cuda.close()" if pytestconfig.getoption("--gpu") else "back_end.reset_device()"
    output = script(f"""
        from numba import cuda
        def work():
            return ng.fft.fft(ng.fill(ng.empty(8, "complex64"), 1))
        {"cuda.current_context()" if pytestconfig.getoption("--gpu") else ""}
        old = work()
        ng.synchronize()
        {reset}
        print(work()[0].item())
        try:
            ng.copy(old)
        except ng.Error as error:
            print(error)
        del old
        ng.cache.clear()
        ng.memory.trim()
    """)
    assert output.startswith("(8+0j)\ndevice 0 was reset")


def test_calls_after_a_kernels_fault_say_so(script, pytestconfig):
    fault = "thread_state().get_context_id = lambda: 700"
    if pytestconfig.getoption("--gpu"):
        fault = "ng.fill(Described(x, 0, (2,), (1 << 44,), x.dtype), 1); time.sleep(1)"
    output = script(f"""
        import os, time
        from numbagpu.runtime.thread_state import thread_state
        from tests.helpers import Described
        x = ng.zeros(8, "complex64")
        {fault}
        for call in ng.to_host, ng.copy, ng.fft.fft, lambda x: ng.zeros(8, "int8"):
            try:
                call(x)
            except ng.VendorError as error:
                print(error.status, "Restart" in error.__notes__[0], flush=True)
        os._exit(0)
    """)
    assert output == "700 True\n" * 4


@needs_fork
def test_every_route_is_refused_in_a_forked_child(script):
    assert script("from tests.runtime.forking import main\nmain(back_end)").splitlines() == [
        "a child forked before the first use: 4",
        "a child forked after is_available: refused",
        "routes that were not refused: []",
        "on another thread: refused",
        "in a grandchild: refused",
        "the child's exit status: 0",
        "the parent afterwards: 8",
    ]


@needs_fork
@pytest.mark.gpu
def test_a_child_is_refused_when_another_library_started_the_driver(script):
    assert "forked" in script("""
        import os, warnings
        from cuda.bindings import driver
        warnings.simplefilter("ignore", DeprecationWarning)
        driver.cuInit(0)
        if not os.fork():
            try:
                ng.empty(1, "int8")
            except ng.NoDeviceError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
    """)


@pytest.mark.emulated
def test_the_drivers_own_sign_of_a_fork_is_explained(emulator, monkeypatch):
    monkeypatch.setattr("numbagpu.core.forks._started_in", None)
    with emulator.fail("cuInit", 3), pytest.raises(ng.NoDeviceError, match="forked.*'spawn'"):
        ng.device_info()


def test_exit_is_clean_with_work_queued(script):
    assert "queued" in script("""
        stream = back_end.new_stream()
        x = ng.zeros((256, 256), "complex64", stream=stream)
        plan = ng.fft.Plan(x.shape, x.dtype)
        kept = [ng.dot_general(plan.execute(x), x, (((1,), (0,)), ((), ()))) for _ in range(5)]
        kept[0].record_stream(int(stream))
        print("queued")
    """)
