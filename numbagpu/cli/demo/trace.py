"""The demo's second part: extends an execution trace, and tests the extension's degree."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

import numbagpu
from numbagpu import reference
from numbagpu.cli.errors import CommandError
from numbagpu.core.circle_rules import P

ROWS = 256
LOG_BLOWUP = 2


def fibonacci(rows: int) -> NDArray[np.uint32]:
    """Two registers, each a column. A step replaces (a, b) by (b, a + b)."""
    terms = [1, 1]
    while len(terms) <= rows:
        terms.append((terms[-2] + terms[-1]) % P)
    return np.array([terms[:-1], terms[1:]], np.uint32)


def run(*, on_gpu: bool) -> None:
    ng: Any = numbagpu if on_gpu else reference
    trace = fibonacci(ROWS)
    where = "on the GPU" if on_gpu else "with numbagpu.reference"
    print(f"Trace: {len(trace)} columns of {ROWS} Fibonacci numbers modulo 2^31 - 1")

    extension = ng.circle.lde(ng.circle.to_storage_order(ng.to_device(trace)), LOG_BLOWUP)
    points = extension.shape[-1]
    print(f"Extended to {points} points by the circle FFT, {where}")
    honest = ng.to_host(ng.circle.interpolate(extension))
    expected = reference.circle.interpolate(reference.circle.to_storage_order(trace))
    if _needed(honest) > ROWS or not np.array_equal(honest[:, :ROWS], expected):
        raise CommandError("the extension is wrong: it is not the polynomial through the trace")
    print(f"The extension has low degree: it needs {_needed(honest)} of {points} coefficients")

    words = ng.to_host(extension)
    words[0, points // 3] = (words[0, points // 3] + 1) % P
    tampered = ng.to_host(ng.circle.interpolate(ng.to_device(words)))
    if _needed(tampered) <= ROWS:
        raise CommandError("the degree test is wrong: it accepts a changed word")
    print(f"With one word changed it does not: it needs {_needed(tampered)}")


def _needed(coefficients: NDArray[np.uint32]) -> int:
    """The length beyond which every column is zero."""
    return int(np.nonzero(coefficients)[-1].max(initial=-1)) + 1
