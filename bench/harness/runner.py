"""Runs groups in a worker process, which is replaced when one of them fails.

A fault on the device spoils every later CUDA call of its process, and a crash in a vendor library
ends it. Groups that succeed share the worker, since importing the peers takes seconds.
"""

from __future__ import annotations

import contextlib
import faulthandler
import importlib
import multiprocessing
import sys
import time
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from datetime import UTC, datetime
from pathlib import Path

from bench.harness import attempts, environment, results
from bench.harness.rows import Row
from bench.report import tables
from numbagpu.core.errors import MissingLibraryError, NoDeviceError

Describe = Callable[[], environment.Environment]

UNFINISHED = "unfinished"
_PEER_PACKAGES = {"torch": "torch", "cupy": "cupy-cuda13x (or cupy-cuda12x)"}


def run_groups(
    modules: Mapping[str, str], commit: str, folder: Path, describe: Describe = environment.describe
) -> list[str]:
    """Runs the group in each module, prints and saves its results, and names those that failed."""
    waiting = list(modules)
    failed = []
    while waiting:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
            while waiting:
                name = waiting.pop(0)
                job = worker.submit(_run_group, name, modules[name], commit, folder, describe)
                try:
                    if job.result():
                        continue
                except BrokenProcessPool:
                    print(f"{name} failed: its process died", file=sys.stderr, flush=True)
                failed.append(name)
                break
    return failed


def _run_group(name: str, module: str, commit: str, folder: Path, describe: Describe) -> bool:
    faulthandler.enable()
    started = time.perf_counter()
    rows: list[Row] = []
    try:
        host, date = describe(), datetime.now(UTC).date().isoformat()
        so_far = results.Results(name, commit, date, host, rows)
        for row in importlib.import_module(module).rows():
            rows.append(row)
            results.save(so_far, folder / UNFINISHED)  # The next row may end the process.
        results.save(so_far, folder / UNFINISHED).replace(folder / f"{name}.json")
        with contextlib.suppress(OSError):  # Another group's rows may be there.
            (folder / UNFINISHED).rmdir()
    except Exception as error:
        if rows:
            print(f"\n{name}, saved only in {folder / UNFINISHED}\n{tables.text(rows)}", flush=True)
        print(f"{name} failed: {_explain(error)}", file=sys.stderr, flush=True)
        return False
    seconds = time.perf_counter() - started
    print(f"\n{name} on {host.card}, in {seconds:.0f} s\n{tables.text(rows)}", flush=True)
    return True


def _explain(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError) and error.name in _PEER_PACKAGES:
        return f"it needs {error.name}; install it with: pip install {_PEER_PACKAGES[error.name]}"
    if isinstance(error, NoDeviceError | MissingLibraryError | attempts.LostRowsError):
        return str(error)
    return "".join(traceback.format_exception(error)).rstrip()
