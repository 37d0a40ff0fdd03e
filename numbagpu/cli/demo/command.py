"""``numbagpu demo``: runs, checks and times the pipeline on a photograph, then opens a trace."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import numbagpu
from numbagpu.cli import info
from numbagpu.cli.demo import compiling, pipeline, trace
from numbagpu.cli.errors import CommandError, taken
from numbagpu.cli.requirements import missing_libraries, missing_packages, require

DEFAULT_OUTPUT = Path("demo.png")

# Of the brightest sample. Float32 rounding stays near 1e-6, and one 8-bit level is 4e-3.
TOLERANCE = 1e-4


def run(source: Path | None, output: Path | None, *, force: bool) -> None:
    require("demo", _missing(needs_sample=source is None))
    from numbagpu.cli.demo import pictures

    encoded, known = pictures.load(source)
    target = output or DEFAULT_OUTPUT
    pictures.output_format(target)
    replace = force or (output is None and pictures.is_earlier_output(target))
    _check_target(target, source, replace)

    # Asking the decoder would compile its header parser before the rest could begin.
    height, width = (numbagpu.htj2k.info(encoded) if known is None else known).shape[:2]
    print(f"Image: {source or 'astronaut, from scikit-image'} ({width} x {height})")
    origin = "as found in the file" if known is None else "encoded without loss by imagecodecs"
    print(f"Input: {len(encoded):,} bytes of JPEG 2000, {origin}")
    runs = _measure(encoded, height, width)
    print(_table(runs))
    _check_pixels(runs, known)
    print(f"Largest difference from NumPy in float64: {_check(runs):.1e}")
    first = next(iter(runs.values()))
    pictures.write(target, first.pixels, first.planes, replace)
    print(f"Saved before and after to {target}")
    print()
    trace.run(on_gpu="GPU warm" in runs)


def _missing(needs_sample: bool) -> list[str]:
    """Numba's own error for a missing library would not say what to do."""
    packages = missing_packages(PIL="pillow", imagecodecs="imagecodecs")
    if needs_sample:
        packages += missing_packages(skimage="scikit-image")
    return packages + missing_libraries()


def _check_target(target: Path, source: Path | None, replace: bool) -> None:
    if not os.path.isdir(target.parent):
        raise CommandError(f"cannot write {target}: there is no directory {target.parent}")
    if not os.path.exists(target):
        return
    if source is not None and target.samefile(source):
        raise CommandError(f"{target} is the input; name another output with -o")
    if not replace:
        raise taken(target, "output")


def _measure(encoded: bytes, height: int, width: int) -> dict[str, pipeline.Run]:
    """The runs by their column headings. The first is the one that gets saved."""
    host = pipeline.host_backend()
    try:
        device = numbagpu.device_info()
    except numbagpu.NoDeviceError as error:
        print(f"No GPU ({info.reason(error)}).")
        print('Running the same steps on the CPU, with device="cpu" and numbagpu.reference.')
        print("The first run also loads or compiles the decoder.", flush=True)
        return {name: pipeline.process(encoded, host) for name in ("CPU first", "CPU warm")}
    print(f"Running on {device.name}. The first run also plans and loads its code.", flush=True)
    compiling.compile_for_the_gpu(height, width)
    gpu = pipeline.gpu_backend()
    runs = {name: pipeline.process(encoded, gpu) for name in ("GPU first", "GPU warm")}
    pipeline.process(encoded, host)  # The CPU's first run pays for its own plans and code.
    return runs | {"CPU warm": pipeline.process(encoded, host)}


def _table(runs: dict[str, pipeline.Run]) -> str:
    columns = [run.seconds | {"total": sum(run.seconds.values())} for run in runs.values()]
    lines = [f"{'Step, in ms':<16}" + "".join(f"{name:>13}" for name in runs)]
    for step in columns[0]:
        lines.append(f"{step:<16}" + "".join(f"{column[step] * 1e3:13.3f}" for column in columns))
    return "\n" + "\n".join(lines) + "\n"


def _check_pixels(runs: dict[str, pipeline.Run], known: NDArray[Any] | None) -> None:
    """Without known pixels the runs must agree, but for the rounding of a lossy stream."""
    expected, tolerance = (runs["CPU warm"].pixels, 1) if known is None else (known, 0)
    for name, run in runs.items():
        error = np.abs(run.pixels.astype(np.int64) - expected).max()
        if error > tolerance:
            raise CommandError(f"the pixels that the run '{name}' decoded are wrong by {error}")


def _error(run: pipeline.Run) -> float:
    brightest = np.abs(pipeline.as_rgb(run.pixels)).max() or 1
    return float(np.abs(run.planes - pipeline.expected(run.pixels)).max() / brightest)


def _check(runs: dict[str, pipeline.Run]) -> float:
    """The largest error of any run."""
    errors = {name: _error(run) for name, run in runs.items()}
    for name, error in errors.items():
        if not error <= TOLERANCE:  # NaN fails too.
            raise CommandError(
                f"the result of the run '{name}' is wrong: it differs from NumPy in float64 "
                f"by {error:.1e}, and at most {TOLERANCE:.0e} is allowed"
            )
    return max(errors.values())
