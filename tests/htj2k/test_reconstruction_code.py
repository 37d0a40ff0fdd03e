"""The kernels of reconstruction and of Part 1 stay in registers and in single precision."""

import inspect
import re

import pytest
from numba import types

from numbagpu.htj2k.blockcoder.work import PART1_COEFFICIENTS, PART1_PASSES
from numbagpu.htj2k.transform.device_work import STORE, SYNTHESES, VIEW
from numbagpu.jit import compiler
from tests.jit.test_machine_code import stack_bytes

KERNELS = {"9/7": SYNTHESES[0], "5/3": SYNTHESES[1], "store": STORE, "view": VIEW}
KERNELS |= {"Part 1 passes": PART1_PASSES, "Part 1 coefficients": PART1_COEFFICIENTS}


@pytest.mark.parametrize("cc", [(8, 0), (9, 0)], ids=["sm_80", "sm_90"])
@pytest.mark.parametrize("name", KERNELS)
def test_machine_code(name, cc):
    make, specialization, threads, *_ = KERNELS[name]
    function = make(*specialization)
    words = [types.int64] * len(inspect.signature(function).parameters)
    ptx = compiler.compile_ptx(function, words, cc, threads)
    assert stack_bytes(compiler.assemble(ptx, cc)) == 0
    doubles = set(re.findall(r"\b(?:add|sub|mul|fma|div|cvt)\.[\w.]*f64[\w.]*", ptx))
    assert doubles == ({"cvt.rn.f64.s64"} if name in ("store", "view") else set())  # The cast.
    if name in ("9/7", "5/3", "store"):
        assert re.search(r"st\.global\.v4\.[bfsu]32", ptx)
