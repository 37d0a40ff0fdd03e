"""The copy that bypasses the cache, against NumPy's."""

import ctypes

from hypothesis import given
from hypothesis import strategies as st

from numbagpu.jit.native import streaming_copy
from tests.helpers import assert_same_bytes, bits

COPY = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
MARGIN = 256


def check(nbytes, to, origin):
    source, target = (bits(seed)((nbytes + 2 * MARGIN,), "uint8") for seed in (0, 1))
    to += 128 - target.ctypes.data % 64
    expected = target.copy()
    expected[to : to + nbytes] = source[origin : origin + nbytes]
    COPY(streaming_copy.address())(target.ctypes.data + to, source.ctypes.data + origin, nbytes)
    assert_same_bytes(target, expected)


@given(st.integers(0, 100_000), st.integers(0, 63), st.integers(0, 63))
def test_any_length_and_alignment(nbytes, to, origin):
    check(nbytes, to, origin)


def test_every_way_that_the_ends_can_cut_a_line():
    for to in range(64):
        for extra in {0, 1, 63, (63 - to) % 64, -to % 64, (1 - to) % 64}:
            for lines in 0, 1, 2, 9:
                check(64 * lines + extra, to, 5)


def test_other_processors_get_an_ordinary_copy(monkeypatch):
    monkeypatch.setattr(streaming_copy, "IS_AVAILABLE", False)
    monkeypatch.setattr(streaming_copy, "address", streaming_copy.address.__wrapped__)
    monkeypatch.delattr(streaming_copy, "_loop")
    check(1000, 3, 5)
