"""``matmul``, ``tensordot`` and ``transpose``, against NumPy's."""

import numpy as np
import pytest

import numbagpu as ng
import numbagpu.reference as ref
from tests.helpers import assert_within, random_array, widen


@pytest.mark.parametrize("module", [ng, ref], ids=["device", "reference"])
@pytest.mark.parametrize(
    ("name", "shapes", "arguments"),
    [
        ("matmul", [(4,), (4,)], ()),
        ("matmul", [(4,), (2, 4, 5)], ()),
        ("matmul", [(2, 3, 4), (4,)], ()),
        ("matmul", [(2, 1, 3, 4), (5, 4, 6)], ()),
        ("matmul", [(3, 0), (0, 2)], ()),
        ("tensordot", [(2, 3, 4), (3, 4, 5)], ()),
        ("tensordot", [(2, 3), (4,)], (0,)),
        ("tensordot", [(2, 3, 4), (4, 5, 2)], ([[-1, 0], [0, 2]],)),
        ("tensordot", [(2, 3), (3, 2)], ((1, 0),)),
        ("transpose", [(2, 3, 4)], ((1, -1, 0),)),
    ],
    ids=str,
)
def test_they_agree_with_numpy(module, name, shapes, arguments):
    hosts = [random_array(shape, "float32", seed) for seed, shape in enumerate(shapes)]
    result = getattr(module, name)(*map(module.to_device, hosts), *arguments)
    expected = getattr(np, name)(*map(widen, hosts), *arguments)
    assert_within(module.to_host(result), np.asarray(expected), 1e-5)
