"""``numbagpu encode``: turns PNG, TIFF and NumPy files into HTJ2K."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path

from numbagpu.cli import archives, pictures
from numbagpu.integrations.archives.coding import Picture, Settings
from numbagpu.integrations.archives.conversion import Conversion


def run(
    paths: Sequence[Path],
    output: Path,
    *,
    file_format: str,
    step: float | None,
    bits: int | None,
    device: str,
    force: bool,
) -> None:
    settings = Settings(bits=bits, step=step, container="jph" if file_format == "jph" else None)
    rename = functools.partial(archives.renamed, old=pictures.SUFFIXES, new=f".{file_format}")

    def conversion_of(path: Path, _device: str) -> Conversion:
        picture = Picture(pictures.read(path), settings)
        return Conversion([picture], b"".join, path.stat().st_size, rename)

    archives.run("Encoding", paths, output, conversion_of, device=device, force=force)
