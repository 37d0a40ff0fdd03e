"""The encoder's kernels stay in registers and in single precision."""

import inspect
import re

import pytest
from numba import types

from numbagpu.htj2k.encoder.kernels import ANALYSES, CLEANUP, SIGPROP
from numbagpu.jit import compiler
from tests.jit.test_machine_code import stack_bytes

KERNELS = {"cleanup": CLEANUP, "SigProp": SIGPROP}
KERNELS |= {("9/7", "5/3")[key[0]] + " colour" * key[1]: each for key, each in ANALYSES.items()}


@pytest.mark.parametrize("name", KERNELS)
def test_machine_code(name):
    """Numba's part takes the longest, and PTX for sm_80 also serves sm_90."""
    kernel = KERNELS[name]
    function = kernel.make(*kernel.specialization)
    words = [types.int64] * len(inspect.signature(function).parameters)
    ptx = compiler.compile_ptx(function, words, (8, 0), kernel.bounds())
    assert [stack_bytes(compiler.assemble(ptx, cc)) for cc in ((8, 0), (9, 0))] == [0, 0]
    assert not re.search(r"\.f64\b", ptx)
    wide = {"cleanup": r"ld\.global\.v4", "SigProp": ""}.get(name, r"st\.global\.v2")
    assert re.search(wide, ptx)
