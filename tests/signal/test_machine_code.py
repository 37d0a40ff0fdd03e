"""The kernels of single-precision calls stay in registers, and use no double precision."""

import re

import numpy as np
import pytest

import numbagpu as ng
from numbagpu.jit import compiler
from numbagpu.runtime.dispatch import launcher
from numbagpu.signal import grids
from tests.jit.test_machine_code import stack_bytes

CALLS = {
    "median": lambda x: ng.signal.welch(x, window=x[0, :8], detrend="linear", average="median"),
    "csd": lambda x: ng.signal.csd(x, x[0], window=np.ones(8)),
    "phase": lambda x: ng.signal.spectrogram(x, window=np.ones(8), mode="phase"),
    "istft, 8 terms": lambda x: ng.signal.istft(x, window=np.ones(16), noverlap=14),
    "istft, 16 terms": lambda x: ng.signal.istft(x, window=np.ones(16), noverlap=15),
    "hilbert": ng.signal.hilbert,
}


@pytest.mark.parametrize("case", CALLS)
def test_machine_code(case, monkeypatch):
    launches, load = {}, launcher._function

    def note(device, kernel, step):
        launches[kernel] = step
        return load(device, kernel, step)

    monkeypatch.setattr(launcher, "_function", note)
    for name in "frequencies", "sample_times":  # Those are float64.
        monkeypatch.setattr(grids, name, lambda *_: None)
    ng.cache.clear()
    CALLS[case](ng.empty((9, 48), "float32"))
    assert launches
    for launch in launches.values():
        make, specialization, threads, *_ = launch.kernel
        for cc in (8, 0), (9, 0):
            ptx = compiler.compile_ptx(make(*specialization), launch.parameter_types(), cc, threads)
            assert stack_bytes(compiler.assemble(ptx, cc)) == 0
            assert not re.search(r"\b(?:add|sub|mul|fma|div|cvt)\.[\w.]*f64", ptx)
