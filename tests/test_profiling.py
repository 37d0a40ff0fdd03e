"""NVTX ranges. They cannot be turned off again, so each test has a process of its own."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.test_imports import run

CALLS = """
import inspect, pickle
import numpy as np, pytest
from numbagpu.fft import rfft
import numbagpu as ng

x = ng.to_device(np.ones(8, "complex64"))
with ng.fft.Plan(x.shape, x.dtype) as plan:
    assert plan.execute(x).item(0) == 8
assert ng.einsum("i->i", x).shape == (8,)
with ng.Graph() as graph:
    ng.fft.fft(x, out=x)
graph.launch()
with pytest.raises(TypeError):
    rfft(np.ones(8))
with pytest.raises(ValueError):
    ng.htj2k.decode_batch([], errors="no such choice")
ng.enable_nvtx()
ng.synchronize()

for wrapper in (rfft, ng.einsum, ng.circle.lde, ng.htj2k.info, ng.fft.Plan.execute):
    plain = wrapper.__wrapped__
    assert not hasattr(plain, "__wrapped__")
    assert inspect.signature(wrapper) == inspect.signature(plain)
    assert (wrapper.__name__, wrapper.__doc__) == (plain.__name__, plain.__doc__)
    assert pickle.loads(pickle.dumps(wrapper)) is wrapper
for plain in (rfft.__wrapped__, ng.einsum.__wrapped__):  # Dask's tasks may hold these.
    assert pickle.loads(pickle.dumps(plain)) is plain
"""
RANGES = [
    *("to_device", "Plan.__init__", "Plan.execute", "Array.item", "einsum", "fft.fft"),
    *("Graph.launch", "fft.rfft", "htj2k.decode_batch", "synchronize"),
]


@pytest.fixture
def profiler(tmp_path, monkeypatch):
    """Makes new processes print their ranges."""
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("needs Linux and cc")
    pytest.importorskip("nvtx")
    source, library = Path(__file__).with_name("nvtx_printer.c"), tmp_path / "profiler.so"
    subprocess.run(["cc", "-w", "-shared", "-fPIC", source, "-o", library], check=True)
    monkeypatch.setenv("NVTX_INJECTION64_PATH", str(library))


def assert_ranges(script, names):
    lines = run(script).splitlines()
    ours = [line for line in lines if line.split()[1] == "numbagpu"]  # NVIDIA's have ranges too.
    assert ours == [line for name in names for line in (f"push numbagpu {name}", "pop numbagpu")]


def test_a_profiler_sees_one_range_for_each_call(profiler, monkeypatch, pytestconfig, _back_end):
    monkeypatch.setenv("NUMBAGPU_NVTX", "1")
    emulator = "from tests.emulator import install; install()"
    assert_ranges(CALLS if pytestconfig.getoption("--gpu") else emulator + CALLS, RANGES)


@pytest.mark.parametrize("variable", ["0", "1"], ids=["enabled later", "enabled first"])
def test_dicom_has_ranges_whenever_it_is_imported(profiler, monkeypatch, variable):
    pytest.importorskip("pydicom")
    monkeypatch.setenv("NUMBAGPU_NVTX", variable)
    script = """
import io, pytest, numbagpu
from numbagpu.integrations import dicom

numbagpu.enable_nvtx()
for call in dicom.read_series, dicom.submit:
    pytest.raises(ValueError, call, [])
pytest.raises(dicom.DicomError, dicom.read_frames, io.BytesIO(b"no image"))
"""
    assert_ranges(script, ["dicom.read_series", "dicom.submit", "dicom.read_frames"])


def test_unasked_the_functions_are_bare_and_asking_needs_nvtx(monkeypatch):
    monkeypatch.setenv("NUMBAGPU_NVTX", "0")
    script = """
import os, sys
import pytest
import numbagpu as ng

for function in (ng.scale, ng.fft.rfft, ng.Graph.launch):
    assert not hasattr(function, "__wrapped__")
assert not {"nvtx", "numbagpu.profiling"} & {*sys.modules}

sys.modules["nvtx"] = None
with pytest.raises(ng.MissingLibraryError, match="pip install nvtx") as caught:
    ng.enable_nvtx()
print(caught.value)
"""
    assert "NUMBAGPU_NVTX" in run(script)
