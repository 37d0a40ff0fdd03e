"""Compiles the demo's code side by side, before its steps would each compile in turn."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import numbagpu as ng
from numbagpu.cli.demo import pipeline, trace
from numbagpu.jit import compiler
from numbagpu.jit.cache import disk_cache, jobs


class Calls(NamedTuple):
    """A job of calls on zeros, whose kernels go to the cache. Its own entry only says so."""

    run: Callable[[int, int], None]
    shape: tuple[int, int]
    title: str = "kernels for the demo"

    def key(self) -> str:
        versions = (ng.__version__, ng.device_info().name, compiler.toolchain())
        return repr((self.run.__name__, self.shape, disk_cache.fingerprint(__name__), versions))

    def build(self) -> bytes:
        self.run(*self.shape)
        return b""


def compile_for_the_gpu(height: int, width: int) -> None:
    """The CPU's decoder is among it, since the demo compares the two."""
    from numbagpu.htj2k.pipeline.compiling import jobs_for
    from numbagpu.runtime.devices import current_device

    gpu, cpu = jobs_for(current_device()), jobs_for(None)
    calls = [Calls(_prove, (2, 1 << trace.LOG_ROWS))]
    calls += [Calls(run, (height, width)) for run in (_tint, _blur)]
    jobs.precompile([*calls, *cpu.needed, *gpu.needed], [*gpu.likely, *cpu.likely])


def _prove(columns: int, rows: int) -> None:
    prover = trace.committed(ng, np.zeros((columns, rows), np.uint32))
    prover.prove(trace.points(prover.channel))


def _tint(height: int, width: int) -> None:
    pixels = _zeros((height, width, 3), np.uint8).astype(np.float32)
    ng.dot_general(ng.to_device(pipeline.TINT), pixels, pipeline.OVER_CHANNELS)


def _blur(height: int, width: int) -> None:
    spectrum = ng.fft.rfft2(_zeros((3, height, width), np.float32))
    planes = ng.fft.irfft2(spectrum, (height, width), overwrite_x=True)
    ng.scale(planes, 0.5, out=planes)


def _zeros(shape: tuple[int, ...], dtype: Any) -> Any:
    """``ng.zeros`` would compile a kernel that the demo does not need."""
    return ng.to_device(np.zeros(shape, dtype))
