"""Patches of a large file, beside the same patches of a file of a tenth of its size."""

from __future__ import annotations

import functools
import os
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np

import numbagpu as ng
from bench.cases.support.large_images import Pattern
from bench.harness import checks, wall_time
from bench.harness.rows import OURS, Row, ratio_at_most
from numbagpu import htj2k

SMALLER = "a tenth of the file"
UNINDEXED = "one tile without PLT"  # Only an open image keeps its packet headers.

SIDE = 128  # Of a tile, or of a precinct.
ACROSS = {OURS: 253, SMALLER: 80}  # 64,009 and 6,400 of them.
PATCH = 256
PATCHES = 16
ROUNDS = 15


def rows() -> Iterator[Row]:
    pattern = Pattern(np.random.default_rng(0).integers(112, 144, (SIDE, SIDE), np.uint8))
    layouts: dict[str, Callable[[Path, int], None]] = {
        "tiles with TLM": functools.partial(pattern.write_tiles, tlm=True),
        "tiles without TLM": functools.partial(pattern.write_tiles, tlm=False),
        "one tile with PLT": functools.partial(pattern.write_precincts, plt=True),
        UNINDEXED: functools.partial(pattern.write_precincts, plt=False),
    }
    for layout, write in layouts.items():
        with tempfile.TemporaryDirectory() as folder:
            paths = {name: Path(folder, f"{across}.j2c") for name, across in ACROSS.items()}
            for name, path in paths.items():
                write(path, ACROSS[name])
            sample = Path(folder, "sample.j2c")
            write(sample, 3 + PATCH // SIDE)
            yield from _rows(layout, paths, imagecodecs.jpeg2k_decode(sample.read_bytes()))


def _rows(layout: str, paths: dict[str, Path], sample: Any) -> Iterator[Row]:
    """``sample`` is OpenJPEG's picture of a small file of the same pattern."""
    label = f"{paths[OURS].stat().st_size / 1e6:,.0f} MB, {layout}"
    images = {name: htj2k.open(path) for name, path in paths.items()}
    regions = {name: _regions(ACROSS[name]) for name in paths}
    for name, image in images.items():
        for (y, x, *_), patch in zip(regions[name], image.read_regions(regions[name]), strict=True):
            expected = sample[SIDE + y % SIDE :, SIDE + x % SIDE :][:PATCH, :PATCH]
            checks.require_equal(label, ng.to_host(patch), expected)

    def batch(name: str) -> Any:
        return images[name].read_regions(regions[name])

    level = [ratio_at_most(1.5, SMALLER)]
    yield Row(f"{label}: a patch", _time(lambda k: images[k].read(regions[k][0])), level)
    yield Row(f"{label}: {PATCHES} patches", _time(batch), level)
    memory = {name: host_bytes(functools.partial(batch, name)) for name in paths}
    yield Row(f"{label}: host memory of {PATCHES} patches", memory, level, unit="bytes")
    by_path = _time(lambda k: htj2k.decode(paths[k], region=regions[k][0]), 7)
    yield Row(f"{label}: a patch by its path", by_path, [] if layout == UNINDEXED else level)
    for image in images.values():
        image.close()
    yield Row(f"{label}: opening it", _time(lambda k: _open_anew(paths[k]), 3))


def _open_anew(path: Path) -> Any:
    """With its first pixel, which reads a large tile's PLT markers or packet headers."""
    os.utime(path, ns=(time.time_ns(),) * 2)  # Or its index would be remembered.
    with htj2k.open(path) as image:
        return image.read((0, 0, 1, 1))


def _regions(across: int) -> list[tuple[int, int, int, int]]:
    """They are clear of the edges, and lie alike among the tiles in a file of any size."""
    random = np.random.default_rng(1)
    offsets = random.integers(SIDE, size=(PATCHES, 2))
    corners = offsets + SIDE * random.integers(1, across - 1 - PATCH // SIDE, (PATCHES, 2))
    return [(y, x, y + PATCH, x + PATCH) for y, x in corners.tolist()]


def _time(read: Callable[[str], Any], rounds: int = ROUNDS) -> dict[str, float]:
    return wall_time.medians({name: [functools.partial(read, name)] for name in ACROSS}, rounds)


def host_bytes(call: Callable[[], Any]) -> int:
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
