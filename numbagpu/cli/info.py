"""``numbagpu info``: the device, the packages and the libraries, and how to get missing ones."""

from __future__ import annotations

import platform
import sys
from importlib import metadata

import numbagpu
from numbagpu.bindings import cufft, cutensor
from numbagpu.core import libraries
from numbagpu.jit.cache import disk_cache

_PACKAGES = (
    "numpy",
    "numba",
    "llvmlite",
    "cffi",
    "numba-cuda",
    "cuda-core",
    "cuda-bindings",
    "cuda-pathfinder",
)
_LIBRARY_VERSIONS = {"cufft": cufft.version, "cutensor": cutensor.version}


def run() -> None:
    print(f"numbagpu {numbagpu.__version__}, Python {platform.python_version()}, {sys.platform}")
    _section("Device", _device())
    _section("Packages", {name: _package(name) for name in _PACKAGES})
    _section("Libraries", {libraries.title(name): _library(name) for name in libraries.NAMES})
    state = disk_cache.problem() or "writable"
    _section("Kernel cache", {"directory": str(disk_cache.directory()), "state": state})


def reason(error: numbagpu.NoDeviceError) -> str:
    """Why there is no device, without the advice to run this very command."""
    return str(error).partition(". Run `numbagpu info`")[0]


def _section(title: str, rows: dict[str, str]) -> None:
    print(f"\n{title}")
    for label, value in rows.items():
        print(f"  {label:<20}{value}")


def _device() -> dict[str, str]:
    try:
        device = numbagpu.device_info()
    except numbagpu.NoDeviceError as error:
        return {"none": reason(error)}
    except numbagpu.Error as error:
        return {"unusable": str(error)}
    major, minor = device.compute_capability
    return {
        "name": f"{device.name} (device {device.ordinal})",
        "compute capability": f"{major}.{minor}",
        "multiprocessors": str(device.multiprocessors),
        "memory": f"{device.total_memory / 2**30:.1f} GiB",
        "L2 cache": f"{device.l2_bytes / 2**20:.1f} MiB",
        "driver": f"CUDA {device.driver_version}",
    }


def _package(name: str) -> str:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return _missing(f"pip install {name}")


def _library(name: str) -> str:
    try:
        path = libraries.locate(name)
    except numbagpu.MissingLibraryError:
        return _missing(libraries.install_command(name))
    if name not in _LIBRARY_VERSIONS:
        return path
    try:
        return f"{path} (version {_LIBRARY_VERSIONS[name]()})"
    except (numbagpu.Error, OSError) as error:
        return f"{path} ({error})"


def _missing(command: str) -> str:
    if sys.platform == "darwin":
        return "not made for macOS"
    return f"missing; install it with: {command}"
