"""The folder that receives results. Each is written to a staging folder, synced, and then moved."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from numbagpu.integrations.archives.moving import move
from numbagpu.integrations.archives.names import Claims
from numbagpu.integrations.archives.outcomes import describe
from numbagpu.integrations.archives.sources import Sources

_STAGING = ".numbagpu-unfinished-"


class Destination:
    """Any thread may call ``stage``; only one calls the other methods."""

    def __init__(self, path: Path, staging: Path, sources: Sources, force: bool) -> None:
        self.path = path
        self._staging, self._sources, self._force = staging, sources, force
        self._claims = Claims()
        self._unsynced: set[Path] = set()

    def stage(self, number: int, data: bytes, target: Path, source: Path) -> Path | None:
        """The file that is to be published, or None if ``target`` has these bytes already."""
        self._protect_sources(target)
        if _holds(target, data):
            return None
        staged = self._staging / str(number)
        mode = source.stat().st_mode & 0o666 | 0o600  # A private source has a private result.
        with _writing(target):
            descriptor = os.open(staged, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
            try:
                with open(descriptor, "wb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(descriptor)
            except OSError:
                staged.unlink()  # On a full disk, smaller files may still fit.
                raise
        return staged

    def publish(self, staged: Path | None, target: Path, source: Path) -> None:
        try:
            if earlier := self._claims.holder(target):
                raise ValueError(
                    f"{target} already holds {earlier}; rename one, or convert it to another folder"
                )
            if staged:
                self._move(staged, target)
        finally:
            if staged:
                staged.unlink(missing_ok=True)
        self._claims.add(target, source)
        self._unsynced.update(self.path / each for each in target.relative_to(self.path).parents)

    def sync(self) -> None:
        """Makes the new names outlast a power cut."""
        folders, self._unsynced = self._unsynced, set()
        for folder in folders:
            with _writing(folder):
                _sync(folder)

    def _protect_sources(self, target: Path) -> None:
        if self._sources.includes(target):
            raise ValueError(f"{target} is a source; choose another destination")
        if folder := self._sources.folder_around(target.parent):
            raise ValueError(f"{target} is within the source {folder}; choose another destination")

    def _move(self, staged: Path, target: Path) -> None:
        with _writing(target):
            _make_folder(target.parent)
            try:
                move(staged, target, self._force)
            except FileExistsError:
                raise ValueError(
                    f"{target} exists, and is not this file's result; choose another destination, "
                    "or replace it with --force (in Python, force=True)"
                ) from None


@contextlib.contextmanager
def open_destination(path: Path, sources: Sources, force: bool) -> Iterator[Destination]:
    if folder := sources.folder_around(path):
        raise ValueError(
            f"the destination {path} is, or is within, the source {folder}; choose one outside it"
        )
    with contextlib.ExitStack() as stack:
        with _writing(path):
            _make_folder(path)
            _remove_abandoned(path, sources)
            staging = stack.enter_context(tempfile.TemporaryDirectory(prefix=_STAGING, dir=path))
            stack.enter_context(_locked(Path(staging)))
        yield Destination(path, Path(staging), sources, force)


def _remove_abandoned(path: Path, sources: Sources) -> None:
    """Removes the staging folders of runs that were killed. A live run keeps its own locked."""
    for folder in path.glob(f"{_STAGING}*"):
        with contextlib.suppress(OSError), _locked(folder) as is_free:
            if is_free and not any(map(sources.includes, folder.iterdir())):
                shutil.rmtree(folder)


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[bool]:
    with _opened(folder) as descriptor:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_ours = True
        except OSError:  # It is taken, or the file system has no locks.
            is_ours = False
        yield is_ours


@contextlib.contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _sync(folder: Path) -> None:
    with _opened(folder) as descriptor:
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some file systems cannot.
                raise


def _make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except FileExistsError:
        raise NotADirectoryError(errno.ENOTDIR, f"{path} is not a folder") from None


def _holds(target: Path, data: bytes) -> bool:
    """A link does not count, since what it leads to may be deleted with the sources."""
    is_alike = target.is_file() and not target.is_symlink() and target.stat().st_size == len(data)
    return is_alike and target.read_bytes() == data


@contextlib.contextmanager
def _writing(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        remedy = "; make room and run it again, which finishes the rest" * is_full
        raise OSError(error.errno, f"cannot write {target}: {describe(error)}{remedy}") from error
