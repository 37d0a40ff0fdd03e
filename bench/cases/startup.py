"""The time from starting a process to its first finished ``scale``."""

from __future__ import annotations

import functools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

from bench import ROOT
from bench.harness import rounds
from bench.harness.rows import NUMBA, OURS, Row, excess_at_most

ROUNDS = 5

# Each program prints the clock when its work is done, which leaves checking and exiting out.
PROGRAMS = {
    OURS: """
import os, time
import numpy as np
import numbagpu as ng
host = np.frombuffer(os.urandom(1024), np.uint8).astype(np.float32)
out = ng.to_device(np.full_like(host, np.nan))
ng.scale(ng.to_device(host), 2.5, out=out)
ng.synchronize()
print(time.time())
if not np.array_equal(ng.to_host(out), host * 2.5):
    raise SystemExit("scale gave a wrong result")
""",
    NUMBA: """
import time
from numba import cuda
cuda.current_context().synchronize()
print(time.time())
""",
}


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as cache:
        measure = functools.partial(_seconds, cache=cache)
        cold = measure(PROGRAMS[OURS])
        warm = rounds.medians(measure, PROGRAMS, ROUNDS)
    yield Row("first scale, warm disk cache", warm, [excess_at_most(0.3, NUMBA)])
    yield Row("first scale, empty disk cache", {OURS: cold}, note="A single run.")


def _seconds(program: str, cache: str) -> float:
    variables = os.environ | {"NUMBAGPU_CACHE_DIR": cache}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    started = time.time()
    child = subprocess.run(
        [sys.executable, "-c", program], cwd=ROOT, env=variables, stdout=subprocess.PIPE, check=True
    )
    return float(child.stdout) - started
