"""Where a result came from: hardware, software and commit."""

from __future__ import annotations

import contextlib
import platform
import re
import subprocess
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import numbagpu as ng
from numbagpu.bindings import cufft, cutensor

UNKNOWN = "unknown"

_PACKAGES = re.compile(
    r"(numpy|numba|numba-cuda|cffi|cuda-bindings|cuda-core|torch|cupy|imagecodecs|nvmath-python"
    r"|nvidia-(cublas|nvvm|nvjitlink|nvimgcodec|nvjpeg2k))(-cu\w+)?"
)
# A run rewrites these, which says nothing about the code that it measured.
_OUTPUTS = ("bench/results", "docs/benchmarks.md", "docs/reliability.md")


@dataclass(frozen=True)
class Environment:
    card: str
    driver: str
    cpu: str
    versions: dict[str, str]


def describe() -> Environment:
    device = ng.device_info()
    releases = _output_of("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader")
    release = releases.split()[0] if releases else UNKNOWN
    return Environment(device.name, f"{release} (CUDA {device.driver_version})", cpu(), versions())


def cpu() -> str:
    path = Path("/proc/cpuinfo")
    model = re.search(r"^model name\s*: (.+)", path.read_text() if path.exists() else "", re.M)
    return model[1] if model else platform.machine()


def versions() -> dict[str, str]:
    found: dict[str, str] = {}
    for distribution in metadata.distributions():
        name = str(distribution.name).lower().replace("_", "-")
        if _PACKAGES.fullmatch(name):
            found.setdefault(name, distribution.version)  # The first on the path is the one used.
    own = {"Python": platform.python_version(), "numbagpu": ng.__version__}
    return own | dict(sorted(found.items())) | _loaded_libraries()


def _loaded_libraries() -> dict[str, str]:
    """Asks the libraries themselves, which need not come from wheels."""
    found = {}
    for title, library in (("cuFFT", cufft), ("cuTENSOR", cutensor)):
        with contextlib.suppress(ng.MissingLibraryError):
            found[title] = library.version()
    return found


def commit(root: Path) -> str:
    """The checked-out commit, ending in ``-dirty`` if the tree differs from it."""
    git = ("git", "-C", str(root))
    head = _output_of(*git, "rev-parse", "--short=12", "HEAD")
    if not head:
        return UNKNOWN
    exclusions = (f":(exclude){path}" for path in _OUTPUTS)
    changes = _output_of(*git, "status", "--porcelain", "--", ".", *exclusions)
    return f"{head}-dirty" if changes else head


def _output_of(*command: str) -> str:
    """What a command prints, or nothing if it is missing or fails."""
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return ""
