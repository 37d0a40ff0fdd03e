"""Compiled kernels on disk. Every entry is disposable: what cannot be trusted is rebuilt."""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
import tempfile
import time
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent
_NO_KERNELS = ("cli", "reference")
_UNUSED_SECONDS = 30 * 24 * 3600
_DIGEST_BYTES = 32


def directory() -> Path:
    if chosen := os.environ.get("NUMBAGPU_CACHE_DIR"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "numbagpu"


def fingerprint(package: Path) -> str:
    """Changes with any source that a kernel could use, constants and helpers included."""
    digest = hashlib.sha256()
    for path in sorted(package.rglob("*.py")):
        name = path.relative_to(package)
        if name.parts[0] not in _NO_KERNELS:
            digest.update(f"{name.as_posix()}\0".encode() + path.read_bytes())
    return digest.hexdigest()[:20]


# Taken at import, so that it describes the code in this process even if the files change later.
_SOURCES = fingerprint(_PACKAGE)


def _path(key: str) -> Path:
    return directory() / "kernels" / _SOURCES / hashlib.sha256(key.encode()).hexdigest()


def _digest(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(f"{_SOURCES}\0{key}\0".encode() + payload).digest()


def load(key: str) -> bytes | None:
    try:
        data = _path(key).read_bytes()
    except OSError:
        return None
    payload = data[_DIGEST_BYTES:]
    return payload if data[:_DIGEST_BYTES] == _digest(key, payload) else None


def store(key: str, payload: bytes) -> None:
    """Writes by renaming, so readers see a whole entry. Without a usable folder, does nothing."""
    path = _path(key)
    with contextlib.suppress(OSError):
        if not path.parent.is_dir():
            path.parent.mkdir(parents=True, exist_ok=True)
            _remove_old_versions(path.parent.parent)
        descriptor, name = tempfile.mkstemp(dir=path.parent, suffix=".part")
        try:
            with open(descriptor, "wb") as file:
                file.write(_digest(key, payload) + payload)
            os.replace(name, path)
        finally:
            Path(name).unlink(missing_ok=True)


def _remove_old_versions(kernels: Path) -> None:
    for folder in kernels.glob("[0-9a-f]" * len(_SOURCES)):
        with contextlib.suppress(OSError):
            if time.time() - folder.stat().st_mtime > _UNUSED_SECONDS:
                shutil.rmtree(folder)
