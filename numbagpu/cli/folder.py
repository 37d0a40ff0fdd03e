"""The output folder of ``numbagpu decode``, in which a file appears whole or not at all."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from numbagpu.cli import whole_files
from numbagpu.cli.errors import CommandError, describe, taken


class Folder:
    """Any thread may write files in ``staging``, but only one may call the methods."""

    def __init__(self, path: Path, staging: Path, inputs: Iterable[Path], force: bool) -> None:
        self.staging = staging
        self._path = path
        self._force = force
        self._inputs = {_identity(source) for source in inputs}
        self._sources: dict[tuple[int, int] | None, Path] = {}

    def target(self, source: Path, extension: str) -> Path:
        """Where a source's pixels go, if they may."""
        target = self._path / f"{source.stem}.{extension}"
        if not os.path.lexists(target):
            return target
        identity = _identity(target)
        if identity and identity in self._inputs:
            raise CommandError(f"{target} is an input; name another folder with -o")
        if self._force:
            return target
        if earlier := self._sources.get(identity):
            raise CommandError(f"{target} already holds {earlier}; rename one, or pass --force")
        raise taken(target, "folder")

    def publish(self, staged: Path, source: Path) -> None:
        target = self.target(source, staged.suffix[1:])
        try:
            whole_files.move(staged, target, self._force)
        except FileExistsError as error:
            raise taken(target, "folder") from error
        except OSError as error:
            raise CommandError(f"cannot write {target}: {describe(error)}") from error
        self._sources[_identity(target)] = source


@contextlib.contextmanager
def open_folder(path: Path, inputs: Iterable[Path], force: bool) -> Iterator[Folder]:
    try:
        path.mkdir(parents=True, exist_ok=True)
        staging = whole_files.staging_in(path)
    except OSError as error:
        reason = "it is not a folder" if isinstance(error, FileExistsError) else describe(error)
        raise CommandError(f"cannot write to {path}: {reason}") from error
    with staging:
        yield Folder(path, Path(staging.name), inputs, force)


def _identity(path: Path) -> tuple[int, int] | None:
    """The same for all names of a file: links, and other cases where case is ignored."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
