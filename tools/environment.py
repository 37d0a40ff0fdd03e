"""Sets up the Makefile's virtual environment, with the CUDA wheels that fit this machine's driver.

It runs before anything is installed, so it uses the standard library alone.
"""

from __future__ import annotations

import argparse
import ctypes
import hashlib
import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
GENERATIONS = {"cu12", "cu13"}


class Installed(NamedTuple):
    """What an environment holds. ``project`` is a digest of pyproject.toml and its location."""

    python: str
    project: str
    extras: list[str]


def load_driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None


def driver_generation() -> str | None:
    """The newest of our CUDA extras that the driver can run, if any."""
    driver, version = load_driver(), ctypes.c_int()
    if driver is None or driver.cuDriverGetVersion(ctypes.byref(version)) or version.value < 12000:
        return None
    return "cu12" if version.value < 13000 else "cu13"


def has_device() -> bool:
    driver, count = load_driver(), ctypes.c_int()
    if driver is None or driver_generation() is None or driver.cuInit(0):
        return False
    return not driver.cuDeviceGetCount(ctypes.byref(count)) and count.value > 0


def extras_for(target: str, generation: str | None) -> set[str]:
    if target == "demo":
        return {"demo", generation} if generation else {"demo"}
    if target == "test":
        # Even without a GPU the tests need NVIDIA's compiler and headers, and a C compiler.
        generation = generation or "cu13"
        extras = {"demo", "test", generation, f"test-{generation}"}
        return extras | (set() if shutil.which("cc") else {"cc"})
    if generation is None:
        sys.exit("The benchmarks need an NVIDIA GPU and a driver for CUDA 12 or newer.")
    return {generation, f"bench-{generation}"}


def read_record(path: Path) -> Installed | None:
    try:
        return Installed(**json.loads(path.read_text()))
    except (OSError, TypeError, ValueError):
        return None


def run(*command: str | Path, advice: str) -> None:
    if subprocess.run(command, check=False).returncode:
        sys.exit(advice)


def install(extras: set[str], venv: Path) -> None:
    """Adds ``extras`` to the environment, and does nothing if it is up to date."""
    record, python = venv / "numbagpu-installed.json", venv / "bin" / "python"
    project = hashlib.sha256(bytes(ROOT) + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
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
        run(python, "-m", "pip", "install", *options, "-e", f"{ROOT}[{listed}]", advice=advice)
        record.write_text(json.dumps(wanted._asdict()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    installer = commands.add_parser("install", help="bring an environment up to date")
    installer.add_argument("target", choices=("demo", "test", "bench"))
    installer.add_argument("venv", type=Path)
    commands.add_parser("pytest-options", help="print --gpu if there is a device")
    arguments = parser.parse_args()
    if arguments.command == "install":
        install(extras_for(arguments.target, driver_generation()), arguments.venv)
    elif has_device():
        print("--gpu")


if __name__ == "__main__":
    main()
