"""Runs the tests on the emulator, or with ``--gpu`` on a real device."""

import contextlib
import gc
import importlib.util
import os

import pytest
from hypothesis import HealthCheck, settings

from numbagpu import NoDeviceError
from numbagpu.bindings import driver
from numbagpu.jit.availability import HAVE_NUMBA_CUDA

if HAVE_NUMBA_CUDA:
    from tests.emulator import hardware, install

collect_ignore = [] if importlib.util.find_spec("torch") else ["integrations/pytorch"]

_EXAMPLES = {"emulated": 12, "gpu": 100, "long": 1000, "sanitizer": 5}


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="use the real device, not the emulator")
    parser.addoption(
        "--pessimistic",
        action="store_true",
        help="let the emulator wait for the device wherever a real library may, to find the tests "
        "that need a warm-up before they stall a real stream",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a real device; skipped without --gpu")
    config.addinivalue_line("markers", "emulated: needs the emulator; skipped with --gpu")
    config.addinivalue_line(
        "markers", "unsanitized: stalls a stream, starts a process or fills the device"
    )
    config.addinivalue_line(
        "markers", "vendor_clusters: a vendor's kernel has clusters, so racecheck leaves it out"
    )
    gc.set_threshold(20_000)  # Compiling makes many objects that last.
    on_gpu = config.getoption("--gpu")
    _choose_profile(os.environ.get("HYPOTHESIS_PROFILE") or ("gpu" if on_gpu else "emulated"))
    if on_gpu:
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Or JAX takes most of the memory.
        # Streams that share a hardware queue would share a stall.
        os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")
        _require_device()
    elif HAVE_NUMBA_CUDA:
        install()


def _choose_profile(chosen):
    for name, examples in _EXAMPLES.items():
        settings.register_profile(
            name,
            max_examples=examples,
            derandomize=True,
            deadline=None,  # Any example may be the first to compile a kernel.
            suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
        )
    settings.load_profile(chosen)


def _require_device():
    try:
        driver.initialize()
    except NoDeviceError as error:
        raise pytest.UsageError(f"--gpu: {error}") from error
    if not driver.device_count():
        raise pytest.UsageError("--gpu: the driver reports no device")


@pytest.hookimpl(tryfirst=True)  # Before xdist reads the groups.
def pytest_collection_modifyitems(config, items):
    if config.getoption("--gpu"):
        marker, reason = "emulated", "needs the emulator: run without --gpu"
    else:
        marker, reason = "gpu", "needs a real device: run with --gpu"
        for item in items:  # On one worker, since the decoder takes each a minute to compile.
            if "htj2k" in item.path.parts[-3:] or item.path.name == "test_images.py":
                item.add_marker(pytest.mark.xdist_group("htj2k"))
    for item in items:
        # compute-sanitizer may wait for a launch, which a stalled stream would never finish.
        if {"stall", "script"} & set(item.fixturenames):
            item.add_marker(pytest.mark.unsanitized)
        if item.get_closest_marker(marker):
            item.add_marker(pytest.mark.skip(reason=reason))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Without numba-cuda, as on macOS, not even the emulator can run a kernel."""
    try:
        return (yield)
    except NoDeviceError:
        if HAVE_NUMBA_CUDA:
            raise
        pytest.skip("needs numba-cuda")


@pytest.fixture(scope="session")
def _back_end(pytestconfig):
    if not HAVE_NUMBA_CUDA:
        pytest.skip("needs numba-cuda")
    return hardware if pytestconfig.getoption("--gpu") else install()


@pytest.fixture(scope="session")
def emulator(_back_end):
    if _back_end is hardware:
        pytest.skip("needs the emulator: run without --gpu")
    return _back_end


@pytest.fixture(scope="module", autouse=True)
def _small_heap():
    """Numba keeps millions of objects, which would make each test's collection take seconds."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def prompt_release():
    """For a test that counts what is alive: earlier tests' cycles may hold arrays and plans."""
    gc.collect()


@pytest.fixture(autouse=True)
def _no_faults(request):
    if request.config.getoption("--gpu") or not HAVE_NUMBA_CUDA:
        yield
        return
    emulator = install()
    pessimistic = request.config.getoption("--pessimistic")
    pessimistic &= not request.node.get_closest_marker("emulated")
    with emulator.pessimism() if pessimistic else contextlib.nullcontext():
        yield
    emulator.check()


@pytest.fixture(scope="session")
def new_stream(_back_end):
    """``new_stream(blocking=True)`` makes a Numba stream, which lives until it is dropped."""
    return _back_end.new_stream


@pytest.fixture(scope="session")
def stall(_back_end):
    """``with stall(stream):`` holds back a stream's work, and fails if the host waits for it."""
    return _back_end.stall
