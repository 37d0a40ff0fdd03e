"""``numbagpu demo``: runs the pipeline on a photograph, checks it and reports the timings."""

from __future__ import annotations

import os
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import numbagpu
from numbagpu.cli import info, pipeline
from numbagpu.cli.errors import CommandError

DEFAULT_OUTPUT = Path("demo.png")

# Of the full range. Float32 rounding stays near 1e-6, and one 8-bit level is 4e-3.
TOLERANCE = 1e-4


def run(source: Path | None, output: Path | None, *, force: bool) -> None:
    if find_spec("PIL") is None:
        raise CommandError(
            "the demo needs Pillow; install it with: pip install pillow scikit-image"
        )
    from numbagpu.cli import pictures

    image = pictures.sample() if source is None else pictures.read(source)
    target = output or DEFAULT_OUTPUT
    pictures.output_format(target)
    replace = force or (output is None and pictures.is_earlier_output(target))
    _check_target(target, source, replace)

    height, width, _ = image.shape
    print(f"Image: {source or 'astronaut, from scikit-image'} ({width} x {height})")
    runs = _measure(image)
    print(_table(runs))
    print(f"Largest difference from NumPy in float64: {_check(image, runs):.1e}")
    pictures.write(target, image, next(iter(runs.values())).planes)
    print(f"Saved before and after to {target}")


def _check_target(target: Path, source: Path | None, replace: bool) -> None:
    if not os.path.isdir(target.parent):
        raise CommandError(f"cannot write {target}: there is no directory {target.parent}")
    if not os.path.exists(target):
        return
    if source is not None and target.samefile(source):
        raise CommandError(f"{target} is the input; name another output with -o")
    if not replace:
        raise CommandError(f"{target} exists; name another output with -o, or pass --force")


def _measure(image: NDArray[np.uint8]) -> dict[str, pipeline.Run]:
    """The runs by their column headings. The first is the one that gets saved."""
    host = pipeline.host_backend()
    try:
        device = numbagpu.device_info()
    except numbagpu.NoDeviceError as error:
        print(f"No GPU ({info.reason(error)}).")
        print("Running the same steps on the CPU, through numbagpu.reference.")
        return {name: pipeline.process(image, host) for name in ("NumPy first", "NumPy warm")}
    print(f"Running on {device.name}. The first run also plans and compiles.", flush=True)
    gpu = pipeline.gpu_backend()
    runs = {name: pipeline.process(image, gpu) for name in ("GPU first", "GPU warm")}
    pipeline.process(image, host)  # NumPy's first run pays for its own plans.
    return runs | {"NumPy warm": pipeline.process(image, host)}


def _table(runs: dict[str, pipeline.Run]) -> str:
    columns = [run.seconds | {"total": sum(run.seconds.values())} for run in runs.values()]
    lines = [f"{'Step, in ms':<16}" + "".join(f"{name:>13}" for name in runs)]
    for step in columns[0]:
        lines.append(f"{step:<16}" + "".join(f"{column[step] * 1e3:13.3f}" for column in columns))
    return "\n" + "\n".join(lines) + "\n"


def _check(image: NDArray[np.uint8], runs: dict[str, pipeline.Run]) -> float:
    """The largest error of any run."""
    expected = pipeline.expected(image)
    errors = {name: float(np.abs(run.planes - expected).max()) for name, run in runs.items()}
    for name, error in errors.items():
        if not error <= TOLERANCE:  # NaN fails too.
            raise CommandError(
                f"the result of the run '{name}' is wrong: it differs from NumPy in float64 "
                f"by {error:.1e}, and at most {TOLERANCE:.0e} is allowed"
            )
    return max(errors.values())
