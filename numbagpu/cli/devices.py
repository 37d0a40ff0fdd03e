"""The ``--device`` of the commands that take images."""

from __future__ import annotations

import numbagpu
from numbagpu.bindings import driver
from numbagpu.cli import info
from numbagpu.cli.errors import CommandError


def choose_device(wanted: str) -> tuple[str, str]:
    """The ``device`` option of ``htj2k``, and how to tell the user."""
    if wanted == "cpu":
        return "cpu", "the CPU"
    try:
        current = numbagpu.device_info().ordinal
    except numbagpu.NoDeviceError as error:
        if wanted == "auto":
            return "cpu", f"the CPU ({info.reason(error)})"
        raise CommandError(f"{info.reason(error)}; use --device cpu") from error
    ordinal = int(wanted.removeprefix("cuda:")) if wanted.startswith("cuda:") else current
    if ordinal >= (count := driver.device_count()):
        raise CommandError(f"there is no {wanted}; the last device is cuda:{count - 1}")
    return f"cuda:{ordinal}", f"{driver.device_name(ordinal)} (cuda:{ordinal})"
