"""Outputs are written beside their place and then moved, so they appear whole or not at all."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

from numbagpu.cli.errors import CommandError, describe, taken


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


class Folder:
    """Where ``decode`` writes. Any thread may write in ``staging``; only one calls the methods."""

    def __init__(self, path: Path, staging: Path, inputs: Iterable[Path], force: bool) -> None:
        self.staging = staging
        self._path = path
        self._force = force
        self._inputs = {_identity(source) for source in inputs}
        # The source and name of each output so far, by its file's identity and by its folded name.
        self._written: dict[object, tuple[Path, str]] = {}

    def target(self, source: Path, extension: str) -> Path:
        """Where a source's pixels go, if they may."""
        target = self._path / f"{source.stem}.{extension}"
        if not os.path.lexists(target):
            return target
        identity = _identity(target)
        if identity and identity in self._inputs:
            raise CommandError(f"{target} is an input; name another folder with -o")
        if earlier := self._held_by(target):
            raise CommandError(
                f"{target} already holds {earlier}; rename one, or decode it to another folder"
            )
        if not self._force:
            raise taken(target, "folder")
        return target

    def _held_by(self, target: Path) -> Path | None:
        """The source whose output has this name, or one that the file system takes for the same."""
        if found := self._written.get(_folded(target.name)):
            # Some file systems that ignore case give each spelling an identity of its own.
            source, name = found
            if name == target.name or not {name, target.name} <= {*os.listdir(self._path)}:
                return source
        identity = None if target.is_symlink() else _identity(target)  # A move replaces a link.
        return found[0] if identity and (found := self._written.get(identity)) else None

    def publish(self, staged: Path, source: Path) -> None:
        target = self.target(source, staged.suffix[1:])
        try:
            move(staged, target, self._force)
        except FileExistsError as error:
            raise taken(target, "folder") from error
        except OSError as error:
            raise CommandError(f"cannot write {target}: {describe(error)}") from error
        self._written[_identity(target)] = self._written[_folded(target.name)] = source, target.name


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


def _folded(name: str) -> str:
    return unicodedata.normalize("NFD", name).casefold()


def _identity(path: Path) -> tuple[int, int] | None:
    """The same for all names of a file: links, and other cases where case is ignored."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
