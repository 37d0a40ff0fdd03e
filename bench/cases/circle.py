"""The circle FFT beside a device copy, and beside one launch for each layer."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

import numbagpu as ng
from bench import ROOT
from bench.harness import checks, peers
from bench.harness.device_time import Call, timed_row
from bench.harness.rows import COPY, OURS, Row, Target, excess_at_most, ratio_at_most
from numbagpu.reference import circle as reference

BY_LAYER = "one launch a layer"
UNFUSED = "interpolate, then evaluate"
SECOND_CALL = "second call"
LARGEST_ON_HOST = 22

# Log size, columns, and the most copies that a transform may cost.
TARGETS = [(16, 1024, 3.3), (20, 256, 3.5), (22, 64, 3.5), (24, 1, 4.8), (26, 1, 6.0)]
OTHER_SHAPES = [(4, 1 << 24), (8, 1 << 20), (12, 1 << 16), (14, 1 << 14), (24, 16), (28, 1)]

FIRST_CALL = """
import time
import numbagpu as ng
x = ng.zeros(1 << 26, "uint32")
for _ in range(2):
    ng.synchronize()
    start = time.perf_counter()
    y = ng.circle.lde(x, 1, order="natural", check=True)
    ng.synchronize()
    print(time.perf_counter() - start)
"""


def rows() -> Iterator[Row]:
    with peers.on_shared_stream() as stream, ng.stream(stream):
        for log_n, columns, copies in TARGETS:
            yield from _transforms(log_n, columns, [ratio_at_most(copies, COPY)])
        for log_n, columns in OTHER_SHAPES:
            yield from _transforms(log_n, columns, [])
        for log_n, columns in (20, 256), (24, 16):
            yield from _natural(log_n, columns)
        yield _extension(20, 256, 1, [ratio_at_most(0.9, UNFUSED)])
        yield _extension(20, 64, 2, [])
        yield _sampling(20, 256, 1, [ratio_at_most(1.0, COPY)])
        yield _sampling(20, 256, 4, [])
        yield _reordering(20, 256)
    yield _first_call()


def _residues(log_n: int, columns: int) -> torch.Tensor:
    tensor = torch.empty((columns, 1 << log_n), dtype=torch.int32, device="cuda")
    return tensor.random_(0, ng.circle.P)


def _label(what: str, x: torch.Tensor) -> str:
    return f"{what}, 2^{x.shape[1].bit_length() - 1} x {x.shape[0]:,}"


def _transforms(log_n: int, columns: int, targets: Sequence[Target]) -> Iterator[Row]:
    coefficients = _residues(log_n, columns)
    fused, layered = coefficients.clone(), coefficients.clone()
    x, y = ng.asarray(fused), ng.asarray(layered)
    forward, inverse = (
        [(layer, ng.circle.twiddles(log_n, layer, inverse=inverse)) for layer in range(log_n)]
        for inverse in (False, True)
    )
    evaluations: dict[str, Call] = {
        OURS: lambda: ng.circle.evaluate(x, out=x),
        BY_LAYER: lambda: [ng.circle.fft_layer(y, *layer) for layer in reversed(forward)],
    }
    interpolations: dict[str, Call] = {
        OURS: lambda: ng.circle.interpolate(x, out=x),
        BY_LAYER: lambda: [ng.circle.fft_layer(y, *layer, inverse=True) for layer in inverse],
    }
    for call in evaluations.values():
        call()
    checks.require_equal("evaluate", fused, layered)
    if log_n <= LARGEST_ON_HOST:
        expected = reference.evaluate(coefficients[0].cpu().numpy())
        checks.require_equal("evaluate", fused[0].cpu().numpy(), expected)
    for call in interpolations.values():
        call()
    checks.require_equal("interpolate", fused, coefficients)
    checks.require_equal(BY_LAYER, layered, (coefficients.long() << log_n) % ng.circle.P)
    for name, calls in ("evaluate", evaluations), ("interpolate", interpolations):
        timed = calls if targets else {OURS: calls[OURS]}
        yield timed_row(_label(name, fused), timed, 2 * fused.nbytes, targets)


def _natural(log_n: int, columns: int) -> Iterator[Row]:
    coefficients = _residues(log_n, columns)
    x = ng.asarray(coefficients)
    values = ng.circle.evaluate(x, order="natural")
    back = ng.circle.interpolate(values, order="natural")
    _require_same("natural evaluate", values, ng.bit_reverse(ng.circle.evaluate(x)))
    _require_same("natural interpolate", back, x)
    calls = {
        "evaluate": lambda: ng.circle.evaluate(x, out=values, order="natural"),
        "interpolate": lambda: ng.circle.interpolate(values, out=back, order="natural"),
    }
    for name, call in calls.items():
        yield timed_row(
            _label(f"{name}, natural order, out=", coefficients), {OURS: call}, 2 * x.nbytes
        )


def _require_same(what: str, actual: Any, expected: Any) -> None:
    checks.require_equal(what, peers.as_tensor(actual), peers.as_tensor(expected))


def _extension(log_n: int, columns: int, log_blowup: int, targets: Sequence[Target]) -> Row:
    values = _residues(log_n, columns)
    x = ng.asarray(values)
    coefficients = ng.circle.interpolate(x)
    out = ng.circle.lde(x, log_blowup)
    _require_same("lde", out, ng.circle.evaluate(coefficients, log_blowup))
    calls = {
        OURS: lambda: ng.circle.lde(x, log_blowup, out=out),
        UNFUSED: lambda: ng.circle.evaluate(
            ng.circle.interpolate(x, out=coefficients), log_blowup, out=out
        ),
    }
    return timed_row(_label(f"lde by {1 << log_blowup}", values), calls, 2 * x.nbytes, targets)


def _sampling(log_n: int, columns: int, points: int, targets: Sequence[Target]) -> Row:
    coefficients = _residues(log_n, columns)
    f, (x, y) = (
        ng.asarray(coefficients),
        np.random.default_rng().integers(ng.circle.P, size=(2, points, 4)),
    )
    out = ng.circle.eval_at_point(f, x, y)
    expected = reference.eval_at_point(coefficients[[0, -1]].cpu().numpy(), x, y)
    checks.require_equal("eval_at_point", ng.to_host(out)[[0, -1]], expected)
    label = _label(f"eval_at_point, {points} point{'s' * (points > 1)}", coefficients)
    return timed_row(
        label, {OURS: lambda: ng.circle.eval_at_point(f, x, y, out=out)}, 2 * f.nbytes, targets
    )


def _reordering(log_n: int, columns: int) -> Row:
    trace = _residues(log_n, columns)
    x = ng.asarray(trace)
    out = ng.circle.to_storage_order(x)
    expected = reference.to_storage_order(trace[-1].cpu().numpy())
    checks.require_equal("to_storage_order", ng.to_host(out[-1]), expected)
    calls = {OURS: lambda: ng.circle.to_storage_order(x, out=out)}
    return timed_row(_label("to_storage_order, out=", trace), calls, 2 * x.nbytes)


def _first_call() -> Row:
    """The call that needs the most kernels: five passes, the twiddles and the check."""
    with tempfile.TemporaryDirectory() as cache:
        variables = os.environ | {"NUMBAGPU_CACHE_DIR": cache}
        printed = subprocess.check_output(
            [sys.executable, "-c", FIRST_CALL], cwd=ROOT, env=variables
        )
    first, second = map(float, printed.split())
    label = "first lde of 2^26, natural order, checked, empty disk cache"
    return Row(label, {OURS: first, SECOND_CALL: second}, [excess_at_most(10, SECOND_CALL)])
