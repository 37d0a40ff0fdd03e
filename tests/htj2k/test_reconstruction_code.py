"""The reconstruction's kernels stay in registers and in single precision."""

import inspect
import io
import re

import pytest
from elftools.elf.elffile import ELFFile
from numba import types

from numbagpu.compat import compiler
from numbagpu.htj2k.reconstruction.work import STORE, SYNTHESES, VIEW

KERNELS = {"9/7": SYNTHESES[0], "5/3": SYNTHESES[1], "store": STORE, "view": VIEW}


def frame_sizes(image):
    """Of the kernel, and of the assembler's own routines for shuffles and division."""
    records = ELFFile(io.BytesIO(image)).get_section_by_name(".nv.info").data()
    sizes = re.findall(rb"\x04\x11\x08\x00....(....)", records, re.DOTALL)
    return {int.from_bytes(size, "little") for size in sizes}


@pytest.mark.parametrize("cc", [(8, 0), (9, 0)], ids=["sm_80", "sm_90"])
@pytest.mark.parametrize("name", KERNELS)
def test_machine_code(name, cc):
    make, specialization, threads = KERNELS[name]
    function = make(*specialization)
    words = [types.int64] * len(inspect.signature(function).parameters)
    ptx = compiler.compile_ptx(function, words, cc, threads)
    assert frame_sizes(compiler.assemble(ptx, cc)) == {0}
    doubles = set(re.findall(r"\b(?:add|sub|mul|fma|div|cvt)\.[\w.]*f64[\w.]*", ptx))
    assert doubles == ({"cvt.rn.f64.s64"} if name in ("store", "view") else set())  # The cast.
    if name != "view":
        assert re.search(r"st\.global\.v4\.[bfsu]32", ptx)
