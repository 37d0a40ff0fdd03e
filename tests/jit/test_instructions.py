"""Index arithmetic against Python's integers. It runs on both back ends, so the twins agree."""

from hypothesis import example, given
from hypothesis import strategies as st

import numbagpu as ng
from numbagpu.core.layout import as_dtype
from numbagpu.jit.intrinsics.access import storer
from numbagpu.jit.intrinsics.indexing import divide, divisor, reverse_bits
from numbagpu.jit.intrinsics.instructions import opaque
from numbagpu.jit.language import cuda, types
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.launcher import Kernel, Launch

store = storer(1)


def probe():
    def kernel(target, index, by, bits):
        items = cuda.local.array(4, types.int64)
        items[0], items[1] = divide(index, by)
        items[2], items[3] = reverse_bits(index, bits), opaque(index)
        for k in range(4):
            store(target + 8 * k, items, k)

    return kernel


def plan(builder, constants):
    result = builder.result((4,), as_dtype("int64"))
    builder.steps.append(Launch(Kernel(probe, (), 1), 1, (result,), constants))


@given(st.integers(0, 2**63 - 1), st.integers(1, 2**62), st.integers(0, 63))
@example(2**63 - 1, 7, 63)
@example(2**63 - 1, 2**32 + 1, 0)
@example(2**32, 1, 33)
@example(2**40 - 1, 2**20, 1)
def test_division_and_reversal(index, extent, bits):
    found = ng.to_host(run(plan, (index, divisor(extent), bits), (), None, None)).tolist()
    mirrored = sum((index >> k & 1) << bits - 1 - k for k in range(bits))
    assert found == [*divmod(index, extent), mirrored, index]
