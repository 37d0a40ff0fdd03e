"""Outputs are written beside their place and then moved, so they appear whole or not at all."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from pathlib import Path


def staging_in(folder: Path) -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix=".numbagpu-", dir=folder)


def move(staged: Path, target: Path, replace: bool) -> None:
    """Without ``replace``, a name that is taken raises ``FileExistsError``."""
    if not replace:
        return _move_to_free_name(staged, target)
    with contextlib.suppress(OSError):  # There may be no such file, or no modes on its disk.
        if target.is_file():
            shutil.copymode(target, staged)
    os.replace(staged, target)


def write(path: Path, data: bytes, replace: bool) -> None:
    """Follows a link, as ``open`` would."""
    target = Path(os.path.realpath(path))
    if replace and target.exists() and not target.is_file():
        target.write_bytes(data)  # A move would remove the pipe or device.
        return
    with staging_in(target.parent) as staging:
        staged = Path(staging, target.name)
        staged.write_bytes(data)
        move(staged, target, replace)


def _move_to_free_name(staged: Path, target: Path) -> None:
    """A rename alone would replace a file that another program has made since we looked."""
    try:
        os.link(staged, target)
    except OSError:  # The name is taken, or the file system has no hard links.
        target.touch(exist_ok=False)
        try:
            os.replace(staged, target)
        except OSError:
            target.unlink()
            raise
    else:
        staged.unlink()  # Or the next batch would write through this name.
