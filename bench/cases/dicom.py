"""DICOM files to pixels on the device, beside pydicom with its CPU decoder and an upload."""

from __future__ import annotations

import functools
import itertools
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from pydicom import uid

import numbagpu as ng
from bench.cases.support import dicom_peer, dicom_series, htj2k_streams
from bench.harness import checks, wall_time
from bench.harness.rows import OURS, Row, ratio_at_most, speed_at_least
from numbagpu.integrations import dicom

PYDICOM = "pydicom"
SMALLER = "a tenth of the frames"

SLICES = 512
FRAMES = 5120  # About 900 MB.
ROUNDS = 5
PROCESSES = min(os.cpu_count() or 1, 16)
SLICES_A_TASK = 4


def rows() -> Iterator[Row]:
    streams = htj2k_streams.slices(SLICES)
    expected = np.stack([stream.pixels() for stream in streams])
    ht = [stream.encoded for stream in streams]
    yield from _series("HTJ2K", uid.HTJ2KLossless, ht, expected, 5)
    part_1 = htj2k_streams.on_all_cores(_part_1, expected)
    yield from _series("Part 1", uid.JPEG2000Lossless, part_1, expected, 25)
    plain = [each.tobytes() for each in expected]
    yield from _series("uncompressed", uid.ExplicitVRLittleEndian, plain, expected, 10)
    yield _one_frame(ht, expected)


def _part_1(pixels: Any) -> bytes:
    return bytes(imagecodecs.jpeg2k_encode(pixels, level=0, codecformat="j2k", reversible=True))


def _series(
    kind: str, syntax: Any, coded: Sequence[bytes], expected: Any, target: float
) -> Iterator[Row]:
    label, note = f"{SLICES} {kind} CT slices from files", htj2k_streams.origin()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        dicom_series.write(folder, coded, expected.shape[1:], syntax)
        ours = _time(OURS, lambda: dicom.read_series(folder).pixels, expected, ROUNDS)
        rounds = 0 if syntax.is_compressed else ROUNDS
        plain = _time(
            PYDICOM, lambda: ng.to_device(dicom_peer.read_series(folder)), expected, rounds
        )
        yield Row(label, {OURS: ours, PYDICOM: plain}, [speed_at_least(target, PYDICOM)], note=note)
        if syntax != uid.HTJ2KLossless:
            return
        with ProcessPoolExecutor(PROCESSES, multiprocessing.get_context("spawn")) as pool:
            mapper = functools.partial(pool.map, chunksize=SLICES_A_TASK)
            pooled = _time(
                PYDICOM, lambda: ng.to_device(dicom_peer.read_series(folder, mapper)), expected, 2
            )
    yield Row(
        f"{label}, pydicom in {PROCESSES} processes", {OURS: ours, PYDICOM: pooled}, note=note
    )


def _one_frame(coded: Sequence[bytes], expected: Any) -> Row:
    """Its time must follow the frame, and not the file."""
    values = {}
    with tempfile.TemporaryDirectory() as name:
        path = Path(name, "frames.dcm")
        for contender, count in (SMALLER, FRAMES // 10), (OURS, FRAMES):
            frames = list(itertools.islice(itertools.cycle(coded), count))
            dicom_series.write_frames(path, frames, expected.shape[1:])
            number = 2 * count // 3
            wanted = expected[number % len(coded)]
            read = functools.partial(_read_frame, path, number)
            values[contender] = _time(contender, read, wanted, 4 * ROUNDS)
        values[PYDICOM] = _time(
            PYDICOM, lambda: ng.to_device(dicom_peer.read_frame(path, number)), wanted, ROUNDS
        )
        label = f"One frame of {FRAMES:,}, in a file of {path.stat().st_size / 1e6:.0f} MB"
    return Row(label, values, [ratio_at_most(1.5, SMALLER)], note=htj2k_streams.origin())


def _read_frame(path: Path, number: int) -> Any:
    return dicom.submit(dicom.read_frames(path, frames=[number])).finish()[0]


def _time(name: str, read: Callable[[], Any], expected: Any, rounds: int) -> float:
    """With no rounds, it is the time of the call that is checked, for one that takes seconds."""
    start = time.perf_counter()
    volume = read()
    first = time.perf_counter() - start
    checks.require_equal(name, ng.to_host(volume), expected)
    del volume
    return wall_time.medians({name: [read]}, rounds)[name] if rounds else first
