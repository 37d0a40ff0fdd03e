"""The time from starting a process to its first finished ``scale``, decode or demo."""

from __future__ import annotations

import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bench import ROOT
from bench.cases.support import htj2k_streams
from bench.harness import rounds
from bench.harness.rows import NUMBA, OURS, Row, excess_at_most, ratio_at_most

ROUNDS, DECODE_ROUNDS = 5, 3
LIMIT, ONCE = "limit", "A single run."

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

DECODE = """
import os, sys, time
folder, device, cores = sys.argv[1:]
if int(cores):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(cores)])
import numbagpu as ng
image = ng.htj2k.decode(os.path.join(folder, "slice.j2c"), device=device)
print(time.time())
import numpy as np
pixels = image if device == "cpu" else ng.to_host(image)
if not np.array_equal(pixels, np.load(os.path.join(folder, "slice.npy"))):
    raise SystemExit("decode gave wrong pixels")
"""

# It prints how long each of the named calls takes.
FIRST_USE = """
import sys, time
import numpy as np
import numbagpu as ng
host = np.random.default_rng().random(1024, np.float32)
x, fused = ng.to_device(host), ng.fuse(lambda a: (a * a + 1).sum())
calls = {"add": lambda a: a + a, "sum": lambda a: a.sum(), "fused": lambda a: fused(a)}
for name in sys.argv[1:]:
    start = time.time()
    found = ng.to_host(calls[name](x))
    print(time.time() - start)
    expected = fused.__wrapped__(host) if name == "fused" else calls[name](host)
    if not np.allclose(found, expected):
        raise SystemExit(f"{name} gave a wrong result")
"""

DEMO = """
import contextlib, io, os, sys, time
from numbagpu.cli import main
with contextlib.redirect_stdout(io.StringIO()):
    status = main(["demo", "-o", os.path.join(sys.argv[1], "demo.png")])
print(time.time())
sys.exit(status)
"""


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        yield from _scale_rows(folder)
        yield from _first_use_rows(folder)
        yield from _decode_rows(folder)
        demo = _seconds(DEMO, folder, cache=tempfile.mkdtemp(dir=folder))
        yield _limited("numbagpu demo, empty disk cache", demo, 20, ONCE)


def _scale_rows(folder: str) -> Iterator[Row]:
    measure = functools.partial(_seconds, cache=tempfile.mkdtemp(dir=folder))
    cold = measure(PROGRAMS[OURS])
    warm = rounds.medians(measure, PROGRAMS, ROUNDS)
    yield Row("first scale, warm disk cache", warm, [excess_at_most(0.3, NUMBA)])
    yield Row("first scale, empty disk cache", {OURS: cold}, note=ONCE)


def _first_use_rows(folder: str) -> Iterator[Row]:
    labels = {
        "add": "x + y, the first kernel of the process",
        "sum": "then x.sum()",
        "fused": "then a fused sum",
    }
    printed = _output(FIRST_USE, *labels, cache=tempfile.mkdtemp(dir=folder))
    for label, seconds in zip(labels.values(), printed.split(), strict=True):
        yield _limited(f"{label}, empty disk cache", float(seconds), 0.4, ONCE)


def _decode_rows(folder: str) -> Iterator[Row]:
    (stream,) = htj2k_streams.slices(1)
    Path(folder, "slice.j2c").write_bytes(stream.encoded)
    np.save(Path(folder, "slice.npy"), stream.pixels())
    for device in ("gpu", "cpu"):
        label = f"first {device.upper()} decode"
        measure = functools.partial(_seconds, DECODE, folder, device)
        cache = tempfile.mkdtemp(dir=folder)
        yield _limited(f"{label}, empty disk cache", measure("0", cache=cache), 8, ONCE)
        warm = statistics.median(measure("0", cache=cache) for _ in range(DECODE_ROUNDS))
        yield _limited(f"{label}, warm disk cache", warm, 1.5)
        cold = measure("2", cache=tempfile.mkdtemp(dir=folder))
        yield _limited(f"{label}, empty disk cache, 2 cores", cold, 15, ONCE)


def _limited(label: str, seconds: float, limit: float, note: str = "") -> Row:
    return Row(label, {OURS: seconds, LIMIT: limit}, [ratio_at_most(1, LIMIT)], note=note)


def _seconds(program: str, *arguments: str, cache: str) -> float:
    started = time.time()
    return float(_output(program, *arguments, cache=cache)) - started


def _output(program: str, *arguments: str, cache: str) -> bytes:
    variables = os.environ | {"NUMBAGPU_CACHE_DIR": cache}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    command = [sys.executable, "-c", program, *arguments]
    child = subprocess.run(command, cwd=ROOT, env=variables, stdout=subprocess.PIPE, check=True)
    return child.stdout
