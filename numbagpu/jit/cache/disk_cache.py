"""Compiled code on disk. Every entry is disposable: what cannot be trusted is rebuilt.

Loading an entry runs its code. So an entry counts only if it and its two folders belong to this
user or to root, and nobody else can write to them.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import re
import secrets
import stat
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator, Mapping
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[2]
_IMPORT = re.compile(rb"^from (numbagpu[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_UNUSED_SECONDS = 30 * 24 * 3600
_DIGEST_BYTES = 32
_ABI = EXTENSION_SUFFIXES[0]  # Unlike the version, it tells 3.14 from 3.14t.
_USER = os.geteuid() if sys.platform != "win32" else 0
# Readable by all, so that a cache which root warms in an image serves the image's users.
_FOLDER_MODE, _ENTRY_MODE = 0o755, 0o644
_PROBE_BYTES = 1 << 20  # A full disk still takes an empty file.
_POLL_SECONDS = 0.02

_claims: set[tuple[int, Path]] = set()


def directory() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    chosen = os.environ.get("NUMBAGPU_CACHE_DIR") or os.path.join(caches, "numbagpu")
    try:
        return Path(chosen).expanduser()
    except RuntimeError:  # There is no home, as for a container's arbitrary user.
        return Path(tempfile.gettempdir()) / f"numbagpu-{_USER}"


def read_sources(package: Path) -> dict[str, bytes]:
    """Every start pays for this, and pathlib would take several times as long."""
    sources, folders = {}, [(os.fspath(package), "numbagpu")]
    for folder, parent in folders:
        for entry in list(os.scandir(folder)):
            if entry.name.endswith(".py"):
                name = f"{parent}.{entry.name[:-3]}".removesuffix(".__init__")
                with open(entry.path, "rb", buffering=0) as file:
                    sources[name] = file.readall()
            elif entry.name != "__pycache__" and entry.is_dir(follow_symlinks=False):
                folders.append((entry.path, f"{parent}.{entry.name}"))
    return sources


# Read at import, so that they are the code in this process even if the files change later.
_SOURCES = read_sources(_PACKAGE)


def fingerprint_in(sources: Mapping[str, bytes], module: str) -> str:
    """Changes with the module and all of ours that it imports, however indirectly."""
    found, pending = set(), [module]
    while pending:
        name = pending.pop()
        if name in sources and name not in found:
            found.add(name)
            for origin, items in _IMPORT.findall(sources[name]):
                members = (b"%s.%s" % (origin, item) for item in re.findall(rb"\w+", items))
                pending += (each.decode() for each in (origin, *members))
    return hashlib.sha256(b"\0".join(sources[name] for name in sorted(found))).hexdigest()


@functools.cache
def fingerprint(module: str) -> str:
    if module in _SOURCES:
        return fingerprint_in(_SOURCES, module)
    text = Path(str(sys.modules[module].__file__)).read_bytes()
    return fingerprint_in({**_SOURCES, module: text}, module)


def entries_folder() -> Path:
    return directory() / "compiled"


def _path(key: str) -> Path:
    return entries_folder() / hashlib.sha256(f"{_ABI}\0{key}".encode()).hexdigest()


def _digest(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(f"{_ABI}\0{key}\0".encode() + payload).digest()


def _check_trust(path: Path, status: os.stat_result) -> None:
    if sys.platform == "win32":  # Its owners and modes say nothing.
        return
    if status.st_uid not in (_USER, 0):
        raise PermissionError(f"{path} belongs to another user")
    if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise PermissionError(f"other users can write to {path} (chmod go-w ends that)")


def load(key: str) -> bytes | None:
    path = _path(key)
    try:
        for folder in path.parent.parent, path.parent:
            _check_trust(folder, folder.stat())
        with open(path, "rb") as file:
            _check_trust(path, os.fstat(file.fileno()))
            data = file.read()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    payload = data[_DIGEST_BYTES:]
    return payload if data[:_DIGEST_BYTES] == _digest(key, payload) else None


def contains(key: str) -> bool:
    """Only ``load`` can tell whether the entry is sound."""
    return os.path.exists(_path(key))


@contextlib.contextmanager
def claim(key: str, patience: float = 0) -> Iterator[bool]:
    """Tells other processes that this one is making an entry. Gives False if one of them is.

    It first waits up to ``patience`` seconds for that one. A claim ends with its process. It only
    saves work, so where nothing can be locked, every claim succeeds.
    """
    path, deadline = _path(key).with_suffix(".lock"), time.monotonic() + patience
    with contextlib.ExitStack() as held:
        while not (is_ours := _lock(path, held)) and time.monotonic() < deadline:
            if (os.getpid(), path) in _claims:  # That thread may be waiting for this one's locks.
                break
            time.sleep(_POLL_SECONDS)
        yield is_ours


def _lock(path: Path, held: contextlib.ExitStack) -> bool:
    if sys.platform == "win32":
        return True
    import fcntl

    with contextlib.ExitStack() as attempt:
        try:
            _make_folders()
            file = attempt.enter_context(open(path, "ab", opener=_open_entry))
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return not isinstance(error, BlockingIOError)
        attempt.callback(fcntl.flock, file, fcntl.LOCK_UN)  # A forked child may share the file.
        attempt.callback(_release, path)
        _claims.add((os.getpid(), path))
        held.push(attempt.pop_all())
    return True


def _release(path: Path) -> None:
    _claims.discard((os.getpid(), path))
    with contextlib.suppress(OSError):
        path.unlink()


def _open_entry(path: str, flags: int) -> int:
    return os.open(path, flags, _ENTRY_MODE)


def _make_folders() -> None:
    for folder in directory(), entries_folder():
        folder.mkdir(_FOLDER_MODE, parents=True, exist_ok=True)
        _check_trust(folder, folder.stat())


def problem() -> str | None:
    """Why new entries cannot be kept, and the remedy; None if they can."""
    try:
        _make_folders()
        with tempfile.TemporaryFile(dir=entries_folder()) as file:
            file.write(bytes(_PROBE_BYTES))
    except OSError as error:
        return _describe(error)
    return None


def _describe(error: OSError) -> str:
    return (
        f"cannot write to {entries_folder()}: {error.strerror or error}; name a folder of your "
        "own in NUMBAGPU_CACHE_DIR"
    )


def store(key: str, payload: bytes) -> None:
    """Writes by renaming, so readers see a whole entry. Without a usable folder, it warns."""
    path = _path(key)
    part = path.with_suffix(f".{secrets.token_hex(8)}.part")
    try:
        _make_folders()
        _remove_unused(path.parent)
        try:
            with open(part, "xb", opener=_open_entry) as file:
                file.write(_digest(key, payload) + payload)
            os.replace(part, path)
        finally:
            part.unlink(missing_ok=True)
    except OSError as error:
        _warn_once(_describe(error))


@functools.cache
def _warn_once(cause: str) -> None:
    message = f"numbagpu will compile its kernels again in every process, as it {cause}"
    warnings.warn(message, RuntimeWarning, stacklevel=1)


@functools.cache  # Once in a process is enough.
def _remove_unused(folder: Path) -> None:
    for entry in folder.glob("[0-9a-f]" * 2 * _DIGEST_BYTES):
        with contextlib.suppress(OSError):
            if time.time() - entry.stat().st_mtime > _UNUSED_SECONDS:
                entry.unlink()
