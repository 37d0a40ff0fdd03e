"""Outputs are written beside their place and then moved, so they appear whole or not at all."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from numbagpu.cli.errors import CommandError, describe, taken
from numbagpu.integrations.archives import names
from numbagpu.integrations.archives.moving import move


def staging_in(folder: Path) -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix=".numbagpu-", dir=folder)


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


class Folder:
    """Where ``decode`` writes. Any thread may write in ``staging``; only one calls the methods."""

    def __init__(self, path: Path, staging: Path, inputs: Iterable[Path], force: bool) -> None:
        self.staging = staging
        self._path = path
        self._force = force
        self._inputs = {names.identity(source) for source in inputs}
        self._claims = names.Claims()

    def target(self, source: Path, extension: str) -> Path:
        """Where a source's pixels go, if they may."""
        target = self._path / f"{source.stem}.{extension}"
        if not os.path.lexists(target):
            return target
        identity = names.identity(target)
        if identity and identity in self._inputs:
            raise CommandError(f"{target} is an input; name another folder with -o")
        if earlier := self._claims.holder(target):
            raise CommandError(
                f"{target} already holds {earlier}; rename one, or decode it to another folder"
            )
        if not self._force:
            raise taken(target, "folder")
        return target

    def publish(self, staged: Path, source: Path) -> None:
        target = self.target(source, staged.suffix[1:])
        try:
            move(staged, target, self._force)
        except FileExistsError as error:
            raise taken(target, "folder") from error
        except OSError as error:
            raise CommandError(f"cannot write {target}: {describe(error)}") from error
        self._claims.add(target, source)


@contextlib.contextmanager
def open_folder(path: Path, inputs: Iterable[Path], force: bool) -> Iterator[Folder]:
    try:
        path.mkdir(parents=True, exist_ok=True)
        staging = staging_in(path)
    except OSError as error:
        reason = "it is not a folder" if isinstance(error, FileExistsError) else describe(error)
        raise CommandError(f"cannot write to {path}: {reason}") from error
    with staging:
        yield Folder(path, Path(staging.name), inputs, force)
