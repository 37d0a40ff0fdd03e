"""Sets up the Makefile's virtual environment, with the CUDA wheels that fit this machine's GPU.

It runs before anything is installed, so it uses the standard library alone.
"""

from __future__ import annotations

import argparse
import ctypes
import hashlib
import json
import re
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
GENERATIONS = {"cu12", "cu13"}
OLDEST_FOR_CUDA_13 = (7, 5)
MAJOR, MINOR = 75, 76  # The driver's numbers for the two parts of a compute capability.
USERS_EXTRAS = ("cli", "cu12", "dask", "demo", "dicom", "nvtx")


class Installed(NamedTuple):
    """What an environment holds. ``project`` is a digest of pyproject.toml, its path and pins."""

    python: str
    project: str
    extras: list[str]


def load_driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None


def compute_capabilities(driver: ctypes.CDLL) -> list[tuple[int, int]]:
    """Of each visible device."""

    def attribute(number: int, ordinal: int) -> int:
        value = ctypes.c_int()
        driver.cuDeviceGetAttribute(ctypes.byref(value), number, ordinal)
        return value.value

    count = ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return []
    return [(attribute(MAJOR, k), attribute(MINOR, k)) for k in range(count.value)]


def cuda_generation() -> str | None:
    """The newest of our CUDA extras that suits the driver and every device, if any."""
    driver, version = load_driver(), ctypes.c_int()
    if driver is None or driver.cuDriverGetVersion(ctypes.byref(version)) or version.value < 12000:
        return None
    has_old_card = any(each < OLDEST_FOR_CUDA_13 for each in compute_capabilities(driver))
    return "cu12" if version.value < 13000 or has_old_card else "cu13"


def has_device() -> bool:
    driver = load_driver()
    return bool(driver and cuda_generation() and compute_capabilities(driver))


def extras_for(target: str, generation: str | None) -> set[str]:
    if target == "demo":
        return {"demo", generation} if generation else {"demo"}
    if target == "docs":
        return {"docs"}
    # Even without a GPU the tests need NVIDIA's compiler and headers, and a C compiler.
    testing = {"demo", "test"} | (set() if shutil.which("cc") else {"cc"})
    if target == "test":
        generation = generation or "cu13"
        # With Sphinx, so that `make test docs` runs pip once.
        return testing | {"docs", generation, f"test-{generation}"}
    if target == "lowest":
        return testing | {"cu12"}  # Without PyTorch, which would pin newer NVIDIA libraries.
    if generation is None:
        sys.exit("The benchmarks need an NVIDIA GPU and a driver for CUDA 12 or newer.")
    return {generation, f"bench-{generation}"}


def lowest_pins() -> list[str]:
    """Each package that a user's installation names, at its lower bound."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    groups = [project["dependencies"], *map(project["optional-dependencies"].get, USERS_EXTRAS)]
    bound = re.compile(r"([\w-]+)(?:\[.*\])?>=([\d.]+)")
    matches = (bound.match(requirement) for group in groups for requirement in group)
    return [f"{match[1]}=={match[2]}" for match in matches if match]


def read_record(path: Path) -> Installed | None:
    try:
        return Installed(**json.loads(path.read_text()))
    except (OSError, TypeError, ValueError):
        return None


def run(*command: str | Path, advice: str) -> None:
    if subprocess.run(command, check=False).returncode:
        sys.exit(advice)


def install(extras: set[str], venv: Path, pins: Sequence[str] = ()) -> None:
    """Adds ``extras`` to the environment, and does nothing if it is up to date."""
    record, python = venv / "numbagpu-installed.json", venv / "bin" / "python"
    inputs = repr((ROOT, (ROOT / "pyproject.toml").read_bytes(), list(pins)))
    project = hashlib.sha256(inputs.encode()).hexdigest()
    old = read_record(record)
    # CUDA 12's wheels and 13's do not mix. Only an environment with our record is ever cleared.
    if old and (old.python != sys.version or {*old.extras, *extras} >= GENERATIONS):
        run(sys.executable, "-m", "venv", "--clear", venv, advice=f"Could not rebuild {venv}.")
        old = None
    elif not (python.exists() and python.with_name("pip").exists()):
        advice = f"Could not create {venv}. On Debian and Ubuntu: apt install python3-venv"
        run(sys.executable, "-m", "venv", venv, advice=advice)
        old = None
    wanted = Installed(sys.version, project, sorted(extras.union(old.extras if old else ())))
    if wanted != old:
        listed = ",".join(wanted.extras)
        print(f"Installing numbagpu[{listed}] into {venv}; this can take minutes.", flush=True)
        advice = "The installation failed; pip's reason is above."
        options = ("-q", "--no-compile")  # Most of the modules are never imported.
        requirements = ("-e", f"{ROOT}[{listed}]", *pins)
        run(python, "-m", "pip", "install", *options, *requirements, advice=advice)
        record.write_text(json.dumps(wanted._asdict()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    installer = commands.add_parser("install", help="bring an environment up to date")
    installer.add_argument("target", choices=("demo", "docs", "test", "lowest", "bench"))
    installer.add_argument("venv", type=Path)
    commands.add_parser("pytest-options", help="print --gpu if there is a device")
    arguments = parser.parse_args()
    if arguments.command == "install":
        pins = lowest_pins() if arguments.target == "lowest" else []
        install(extras_for(arguments.target, cuda_generation()), arguments.venv, pins)
    elif has_device():
        print("--gpu")


if __name__ == "__main__":
    main()
