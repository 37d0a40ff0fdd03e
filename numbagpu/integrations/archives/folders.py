"""Lists folders, in the order of their names."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import NamedTuple


class Listing(NamedTuple):
    """It has no ``files`` if there was an ``error``, or if it was listed as ``same_as``."""

    folder: str
    files: list[str]
    error: OSError | None = None
    same_as: str | None = None


def entries(folder: str) -> tuple[list[str], list[str]]:
    """Its files and subfolders. A broken link counts as a file, but a pipe does not."""
    files, subfolders = [], []
    with os.scandir(folder) as found:
        for entry in found:
            if (entry.is_symlink() and not os.path.exists(entry)) or entry.is_file():
                files.append(entry.path)
            elif entry.is_dir():
                subfolders.append(entry.path)
    return sorted(files), sorted(subfolders)


def walk(top: str) -> Iterator[Listing]:
    """A folder and all below it, following links."""
    pending, seen = [top], dict[str, str]()
    while pending:
        folder = pending.pop()
        if (real := os.path.realpath(folder)) in seen:  # Links may make a circle.
            yield Listing(folder, [], same_as=seen[real])
            continue
        seen[real] = folder
        try:
            files, subfolders = entries(folder)
        except OSError as error:
            yield Listing(folder, [], error)
            continue
        yield Listing(folder, files)
        pending += reversed(subfolders)
