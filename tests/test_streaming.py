"""The copy that bypasses the cache, against NumPy's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from numbagpu.arrays import streaming
from tests.helpers import assert_same_bytes, bits

pytestmark = pytest.mark.skipif(not streaming.IS_AVAILABLE, reason="only for x86-64")

SMALLEST = streaming.SMALLEST_BYTES
MARGIN = 256


def check(nbytes, to, origin):
    source, target = (bits(seed)((nbytes + 2 * MARGIN,), "uint8") for seed in (0, 1))
    to += 128 - target.ctypes.data % 64
    expected = target.copy()
    expected[to : to + nbytes] = source[origin : origin + nbytes]
    streaming.copier()(target[to : to + nbytes], source[origin : origin + nbytes])
    assert_same_bytes(target, expected)


@given(st.integers(SMALLEST - 2, 3 * SMALLEST), st.integers(0, 63), st.integers(0, 63))
def test_any_length_and_alignment(nbytes, to, origin):
    check(nbytes, to, origin)


def test_every_way_that_the_ends_can_cut_a_line():
    for to in range(64):
        for extra in {0, 1, 63, (63 - to) % 64, -to % 64, (1 - to) % 64}:
            check(SMALLEST + extra, to, 5)


@pytest.mark.parametrize(
    "change",
    [
        np.transpose,
        np.flipud,
        lambda x: x.astype("int64"),
        lambda x: x.view(x.dtype.newbyteorder()),
    ],
)
@pytest.mark.parametrize("side", [0, 1])
def test_other_layouts_and_dtypes_keep_their_meaning(change, side):
    arrays = [np.zeros((256, 256), "int32"), np.arange(1 << 16, dtype="int32").reshape(256, 256)]
    arrays[side] = change(arrays[side])
    streaming.copier()(*arrays)
    assert np.array_equal(*arrays)
    assert arrays[0].any()
