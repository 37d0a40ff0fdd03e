"""Finds all that a command lacks, so that one ``pip install`` is enough."""

from __future__ import annotations

from collections.abc import Sequence
from importlib.util import find_spec

import numbagpu
from numbagpu.cli.errors import CommandError
from numbagpu.core import libraries


def require(command: str, missing: Sequence[str]) -> None:
    if missing:
        packages = " ".join(dict.fromkeys(missing))
        raise CommandError(f"`numbagpu {command}` needs more packages: pip install {packages}")


def missing_packages(**packages: str) -> list[str]:
    """Of optional modules, given with their packages."""
    return [package for module, package in packages.items() if not find_spec(module)]


def missing_libraries() -> list[str]:
    """The wheels of NVIDIA's libraries that cannot be loaded. Without a GPU none is needed."""
    try:
        numbagpu.device_info()
    except numbagpu.NoDeviceError:
        return []
    return [_wheel(name) for name in libraries.NAMES if not libraries.loads(name)]


def _wheel(name: str) -> str:
    return libraries.install_command(name).removeprefix("pip install ")
