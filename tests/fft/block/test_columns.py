"""The column kernel's layout and code. The convolutions by tiles check its results."""

import numpy as np
import pytest

from numbagpu.core.layout import View
from numbagpu.fft.block import columns
from numbagpu.fft.block.access import Segments
from numbagpu.fft.convolution import tilings
from numbagpu.jit import compiler
from numbagpu.runtime.devices import current_device
from tests.fft.block.test_block_fft import assert_no_conflicts
from tests.helpers import on_gpu
from tests.jit.test_machine_code import stack_bytes

COLUMNS = [(n, "complex64") for n in tilings.COLUMN_SLOWNESS]
COLUMNS += [(n, "complex128") for n in tilings.COLUMN_SLOWNESS if n <= 1024]
SHORTEST_IN_CI = [COLUMNS[0], *(on_gpu(*each) for each in COLUMNS[1:])]


@pytest.mark.parametrize(("n", "dtype"), COLUMNS)
def test_exchanges_between_columns_have_no_bank_conflict(n, dtype):
    group = columns.group_for(n, np.dtype(dtype), current_device())
    assert_no_conflicts(group, columns.lanes_of(group))


@pytest.mark.parametrize("is_filter", [True, on_gpu(False)])
@pytest.mark.parametrize(("n", "dtype"), SHORTEST_IN_CI)
def test_machine_code(n, dtype, is_filter):
    dtype, device = np.dtype(dtype), current_device()
    group = columns.group_for(n, dtype, device)
    view = View((n, 16), (16 * dtype.itemsize, dtype.itemsize), dtype)
    views = view, view if is_filter else None, view
    operation = "filter" if is_filter else "fft or inverse"
    launch = columns.launch_for(operation, group, views, 0, 1, device, Segments())
    kernel = launch.kernel
    function = kernel.make(*kernel.specialization)
    for cc in (8, 0), (9, 0):
        ptx = compiler.compile_ptx(function, launch.parameter_types(), cc, kernel.bounds())
        assert (".f64" in ptx) == (dtype == "complex128")
        # One spilled item costs less than the block that more registers would displace.
        allowed = dtype.itemsize if is_filter and (dtype == "complex128" or n == 4096) else 0
        assert stack_bytes(compiler.assemble(ptx, cc)) <= allowed
