"""Tells when two names are those of one file."""

from __future__ import annotations

import os
import unicodedata
from pathlib import Path

Identity = tuple[int, int]


def identity(path: str | Path) -> Identity | None:
    """The same for all names of a file: links, and other cases where case is ignored."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def folded(name: str) -> str:
    return unicodedata.normalize("NFD", name).casefold()


class Claims:
    """The outputs so far, so that a later one never takes the place of an earlier one."""

    def __init__(self) -> None:
        # Each one's source and name, by its file's identity and by its folded name in its folder.
        self._outputs: dict[object, tuple[Path, str]] = {}

    def add(self, target: Path, source: Path) -> None:
        self._outputs[identity(target)] = self._outputs[_place(target)] = source, target.name

    def holder(self, target: Path) -> Path | None:
        """The source whose output has this name, or one that the file system takes for the same."""
        if not os.path.lexists(target):
            return None
        if found := self._outputs.get(_place(target)):
            # Some file systems that ignore case give each spelling an identity of its own.
            source, name = found
            if name == target.name or not {name, target.name} <= {*os.listdir(target.parent)}:
                return source
        key = None if target.is_symlink() else identity(target)  # A move replaces a link.
        return found[0] if key and (found := self._outputs.get(key)) else None


def _place(target: Path) -> object:
    return identity(target.parent), folded(target.name)
