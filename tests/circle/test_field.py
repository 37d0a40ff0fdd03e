"""The public device functions, in a user's kind of kernel, against Python's integers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import numbagpu as ng
from numbagpu.circle import field
from numbagpu.jit.intrinsics.access import storer
from numbagpu.jit.language import cuda, types
from numbagpu.runtime.dispatch.call import run
from numbagpu.runtime.dispatch.launcher import Kernel, Launch
from tests.circle.definitions import P, add_points, qm31_product

store = storer(1)
words = st.sampled_from([0, 1, 2, P // 2, P // 2 + 1, P - 2, P - 1]) | st.integers(0, P - 1)
values = st.tuples(words, words, words, words)

# For two QM31 values: a device function's results, and what they should be.
CASES = {
    "m31": (
        lambda a, b: (
            field.m31_add(a[0], b[0]),
            field.m31_sub(a[1], b[1]),
            field.m31_mul(a[2], b[2]),
            field.m31_neg(a[3]),
        ),
        lambda a, b: (a[0] + b[0], a[1] - b[1], a[2] * b[2], -a[3]),
    ),
    "m31 powers": (
        lambda a, b: (
            field.m31_pow(a[0], b[0]),
            field.m31_inverse(a[1]),
            field.m31_reduce(a[2] + b[2] + 3),
            field.m31_reduce(a[3]),
        ),
        lambda a, b: (pow(a[0], b[0], P), pow(a[1], P - 2, P), a[2] + b[2] + 3, a[3]),
    ),
    "butterflies": (
        lambda a, b: field.butterfly(a[0], a[1], b[0]) + field.inverse_butterfly(a[2], a[3], b[1]),
        lambda a, b: (a[0] + b[0] * a[1], a[0] - b[0] * a[1], a[2] + a[3], (a[2] - a[3]) * b[1]),
    ),
    "cm31 sums": (
        lambda a, b: field.cm31_add(a[:2], b[:2]) + field.cm31_sub(a[2:], b[2:]),
        lambda a, b: (a[0] + b[0], a[1] + b[1], a[2] - b[2], a[3] - b[3]),
    ),
    "cm31 products": (
        lambda a, b: (
            field.cm31_mul(a[:2], b[:2]) + field.cm31_mul(a[2:], field.cm31_inverse(a[2:]))
        ),
        lambda a, b: (*add_points(a[:2], b[:2]), any(a[2:]), 0),
    ),
    "qm31 sums": (
        lambda a, b: field.qm31_sub(
            field.qm31_add(a, field.qm31_scale(b, a[0])), field.qm31_neg(b)
        ),
        lambda a, b: [x + y * a[0] + y for x, y in zip(a, b, strict=True)],
    ),
    "qm31 product": (lambda a, b: field.qm31_mul(a, b), qm31_product),
    "qm31 inverse": (
        lambda a, _: field.qm31_mul(a, field.qm31_inverse(a)),
        lambda a, _: (any(a), 0, 0, 0),
    ),
}


def probe(case):
    function = cuda.jit(device=True)(CASES[case][0])

    def kernel(target, a, b):
        found = cuda.local.array(4, types.uint32)
        found[0], found[1], found[2], found[3] = function(a, b)
        for k in range(4):
            store(target + 4 * k, found, k)

    return kernel


def plan(builder, parameters):
    result = builder.result((4,), np.dtype("uint32"))
    builder.steps.append(Launch(Kernel(probe, parameters[:1], 1), 1, (result,), parameters[1:]))


@pytest.mark.parametrize("case", CASES)
@given(values, values)
def test_arithmetic(case, a, b):
    found = ng.to_host(run(plan, (case, a, b), (), None, None)).tolist()
    assert found == [word % P for word in CASES[case][1](a, b)]
