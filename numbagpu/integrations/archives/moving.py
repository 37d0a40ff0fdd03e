"""Gives a finished file its name, so that it appears whole or not at all."""

from __future__ import annotations

import contextlib
import ctypes
import os
import shutil
from pathlib import Path

_AT_FDCWD, _RENAME_NOREPLACE = -100, 1  # Linux's.
_renameat2 = getattr(ctypes.CDLL(None), "renameat2", None)


def move(staged: Path, target: Path, replace: bool) -> None:
    """Without ``replace``, a name that is taken raises ``FileExistsError``."""
    if not replace:
        return _move_to_free_name(staged, target)
    with contextlib.suppress(OSError):  # There may be no such file, or no modes on its disk.
        if target.is_file():
            shutil.copymode(target, staged)
    os.replace(staged, target)


def _move_to_free_name(staged: Path, target: Path) -> None:
    """A plain rename would replace a file that another program has made since we looked."""
    try:
        os.link(staged, target)
    except OSError:  # The name is taken, or the file system has no hard links.
        if not _rename_exclusively(staged, target):
            _reserve_and_rename(staged, target)
    else:
        staged.unlink()  # Or the next batch would write through this name.


def _rename_exclusively(staged: Path, target: Path) -> bool:
    old, new = os.fsencode(staged), os.fsencode(target)
    return bool(_renameat2 and not _renameat2(_AT_FDCWD, old, _AT_FDCWD, new, _RENAME_NOREPLACE))


def _reserve_and_rename(staged: Path, target: Path) -> None:
    """The last resort, since a process that is killed between the two leaves an empty file."""
    target.touch(exist_ok=False)
    try:
        os.replace(staged, target)
    except OSError:
        target.unlink()
        raise
