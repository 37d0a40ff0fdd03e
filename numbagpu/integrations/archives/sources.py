"""Finds the files to convert, and the name that each is to have at the destination."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from numbagpu.htj2k.sources import expanded, is_path
from numbagpu.integrations.archives.folders import walk
from numbagpu.integrations.archives.names import Identity, identity
from numbagpu.integrations.archives.outcomes import Outcome, describe


class Source(NamedTuple):
    """``name`` is relative to the destination."""

    path: Path
    name: Path
    is_in_folder: bool


class Sources:
    """All the files are listed before any is written, so no result is ever taken for a source.

    Names are relative to the deepest folder that holds all the paths given, so that files of one
    name from different folders stay apart. ``unsearched`` tells of folders that gave no files.
    """

    def __init__(self, given: Any) -> None:
        paths = _paths(given)
        self.unsearched: list[Outcome] = []
        self._folders: dict[Identity | None, str] = {}
        found: dict[tuple[str, Identity | None], tuple[str, bool]] = {}
        tops = []
        for path in paths:
            is_folder = os.path.isdir(path)
            tops.append(os.path.abspath(path if is_folder else os.path.dirname(path)))
            for file in self._search(path) if is_folder else [path]:
                found.setdefault((os.path.abspath(file), identity(file)), (file, is_folder))
        top = os.path.commonpath(tops) if tops else ""
        self.files = [
            Source(Path(file), Path(os.path.relpath(absolute, top)), is_in_folder)
            for (absolute, _), (file, is_in_folder) in found.items()
        ]
        self._identities = ({key for _, key in found} | self._folders.keys()) - {None}

    def __len__(self) -> int:
        return len(self.files) + len(self.unsearched)

    def includes(self, path: Path) -> bool:
        """Whether it is one of the files or folders, under any name."""
        return identity(path) in self._identities

    def folder_around(self, folder: Path) -> str | None:
        """A searched folder that this one is, or lies in, or would lie in once it was made."""
        real = Path(os.path.realpath(folder))
        keys = filter(None, map(identity, (real, *real.parents)))
        return next((self._folders[key] for key in keys if key in self._folders), None)

    def _search(self, top: str) -> Iterable[str]:
        for folder, files, error, same_as in walk(top):
            self._folders.setdefault(identity(folder), folder)
            if error:
                reason = f"the folder cannot be listed ({describe(error)}); check its permissions"
                self.unsearched.append(Outcome(Path(folder), "failed", reason=reason))
            elif same_as:
                reason = f"it is the same folder as {same_as}"
                self.unsearched.append(Outcome(Path(folder), "skipped", reason=reason))
            yield from files


def _paths(given: Any) -> list[str]:
    listed = list(given) if isinstance(given, Iterable) and not is_path(given) else [given]
    if not all(map(is_path, listed)):
        raise TypeError(
            "the sources must be a path or a list of paths, as results take their names"
        )
    return list(map(expanded, listed))
