"""A CT series from its files to one sorted volume, beside pydicom with its CPU decoder."""

from __future__ import annotations

import functools
import multiprocessing
import os
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import numbagpu as ng
from bench.cases.support import dicom_peer, dicom_series, htj2k_streams
from bench.harness import checks, wall_time
from bench.harness.rows import OURS, Row, speed_at_least
from numbagpu.integrations import dicom

PYDICOM = "pydicom"

SLICES = 512
ROUNDS = 3
PROCESSES = min(os.cpu_count() or 1, 16)
SLICES_A_TASK = 4


def rows() -> Iterator[Row]:
    streams = htj2k_streams.slices(SLICES)
    expected = np.stack([stream.pixels() for stream in streams])
    label, note = f"{SLICES} CT slices from files", htj2k_streams.origin()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        dicom_series.write(folder, [stream.encoded for stream in streams], expected.shape[1:])
        ours = _time(OURS, lambda: dicom.read_series(folder).pixels, expected, ROUNDS)
        plain = _time(PYDICOM, lambda: dicom_peer.read_series(folder), expected, 1)
        yield Row(label, {OURS: ours, PYDICOM: plain}, [speed_at_least(5, PYDICOM)], note=note)
        with ProcessPoolExecutor(PROCESSES, multiprocessing.get_context("spawn")) as pool:
            mapper = functools.partial(pool.map, chunksize=SLICES_A_TASK)
            pooled = _time(
                PYDICOM, lambda: dicom_peer.read_series(folder, mapper), expected, ROUNDS
            )
    yield Row(
        f"{label}, pydicom in {PROCESSES} processes", {OURS: ours, PYDICOM: pooled}, note=note
    )


def _time(name: str, read: Callable[[], Any], expected: Any, rounds: int) -> float:
    volume = read()
    checks.require_equal(name, ng.to_host(volume) if name == OURS else volume, expected)
    del volume
    return wall_time.medians({name: [read]}, rounds)[name]
