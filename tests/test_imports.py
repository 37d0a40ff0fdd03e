"""What importing loads and changes, and what works without CUDA."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent

# As on macOS. numba-cuda's .pth file has already installed the hook that redirects numba.cuda.
WITHOUT_CUDA_PACKAGES = """
import sys
sys.meta_path[:] = [hook for hook in sys.meta_path if "numba_cuda" not in type(hook).__module__]
for name in [name for name in sys.modules if name.startswith("cuda.")]:
    del sys.modules[name]
sys.modules["cuda"] = sys.modules["numba_cuda"] = None
"""
WITHOUT_DEVICE = """
import os
os.environ["CUDA_VISIBLE_DEVICES"] = ""
"""
# As after installing without a CUDA extra, on a machine that has no toolkit.
WITHOUT_LIBRARIES = """
from cuda import pathfinder
def refuse(name):
    raise pathfinder.DynamicLibNotFoundError(name)
pathfinder.load_nvidia_dynamic_lib = refuse
"""
without_cuda = pytest.mark.parametrize(
    "prelude",
    [WITHOUT_CUDA_PACKAGES, WITHOUT_DEVICE, WITHOUT_LIBRARIES],
    ids=["no packages", "no device", "no libraries"],
)


def run(script, cwd=ROOT, package_parent=ROOT):
    """What a script prints in a fresh process, in which it must succeed."""
    path = os.pathsep.join(filter(None, [str(package_parent), os.environ.get("PYTHONPATH")]))
    command, environment = [sys.executable, "-c", script], os.environ | {"PYTHONPATH": path}
    done = subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


# What importing does


def test_importing_and_the_reference_load_neither_numba_nor_cuda():
    script = """
import sys
before = set(sys.modules)
import numbagpu, numbagpu.reference.fft
assert numbagpu.reference.fft.fft(numbagpu.reference.to_device([1, 1])).tolist() == [2, 0]
print(*{name.partition(".")[0] for name in set(sys.modules) - before})
"""
    loaded = set(run(script).split())
    assert "numpy" in loaded
    assert not loaded & {"cffi", "cuda", "llvmlite", "numba", "numba_cuda", "nvtx"}


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_no_nvidia_library_is_mapped_until_it_is_needed():
    script = """
import re
from pathlib import Path

def report():
    maps = Path("/proc/self/maps").read_text()
    print(sorted(set(re.findall(r"/lib(cuda|cufft|cutensor|cublasLt)\\.so", maps))))

import numbagpu, numbagpu.reference
report()
from numbagpu.bindings import cufft
cufft.version()
report()
"""
    at_import, after_use = map(ast.literal_eval, run(script).splitlines())
    assert at_import == []
    assert "cufft" in after_use


def test_every_public_name_resolves_without_cuda_packages():
    script = "from numbagpu import *\nprint(dot_general.__name__, fft.Plan.__name__)"
    assert run(WITHOUT_CUDA_PACKAGES + script) == "dot_general Plan\n"


@pytest.mark.parametrize("first", ["numbagpu", "numba.cuda"])
def test_compiling_leaves_numpy_as_it_was(first):
    script = f"""
import sys, types
import numpy

def names():  # NumPy imports some submodules on demand.
    return {{k: id(v) for k, v in vars(numpy).items() if not isinstance(v, types.ModuleType)}}

before = names()
import {first}
import numbagpu
from numba import cuda, float32

def kernel(x):
    x[cuda.grid(1)] += 1

assert ".entry" in cuda.compile_ptx(kernel, (float32[:],), cc=(8, 0))[0]
assert "numba.cuda.np.arrayobj" in sys.modules
print(sorted(name for name, _ in names().items() ^ before.items() if not name.startswith("__")))
"""
    assert run(script) == "[]\n"


# Without CUDA


@without_cuda
def test_device_functions_raise_no_device_error(prelude):
    script = """
import numpy as np, pytest
import numbagpu as ng

assert ng.is_available() is False
for call in (
    lambda: ng.empty(3, np.float32),
    lambda: ng.zeros(3, np.float32),
    lambda: ng.to_device(np.ones(3)),
    lambda: ng.fft.fftfreq(4),
    ng.device_info,
    ng.synchronize,
):
    with pytest.raises(ng.NoDeviceError, match="numbagpu.reference"):
        call()
print(ng.reference.bit_reverse(np.arange(4)))
"""
    assert run(prelude + script) == "[0 2 1 3]\n"


@without_cuda
def test_the_commands_work(prelude, tmp_path):
    script = "from numbagpu.cli import main\nassert main(['info']) == main(['demo']) == 0"
    report = run(prelude + script, cwd=tmp_path)
    assert "no usable CUDA device" in report
    assert "numbagpu.reference" in report
    assert (tmp_path / "demo.png").is_file()
