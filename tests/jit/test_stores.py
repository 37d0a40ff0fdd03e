"""Which arrays a kernel writes, as read from its PTX."""

import pytest
from numba import cuda, types

from numbagpu.jit import compiler, stores

ROW, TABLE = types.float32[::1], types.float32[:, :]


def copies(a, factor, b, c):
    i = cuda.grid(1)
    if i < len(a):
        b[i, 0] = a[i] * factor.real + c[i]


def adds_atomically(a, factor, b, c):
    cuda.atomic.add(c, int(a[0]), b[0, 0])


def chooses(a, factor, b, c):
    target = a if b[0, 0] > 0 else c
    for i in range(len(target)):
        target[i] = 0


def through_a_view(a, factor, b, c):
    row = b[cuda.grid(1)]
    row[1:][0] = a[0]


def only_reads(a, factor, b, c):
    shared = cuda.shared.array(4, types.float32)
    shared[cuda.threadIdx.x] = a[0] + b[0, 0] + c[0]


@pytest.mark.parametrize(
    ("kernel", "written"),
    [
        (copies, "b"),
        (adds_atomically, "c"),
        (chooses, "ac"),
        (through_a_view, "b"),
        (only_reads, ""),
    ],
)
def test_the_written_arrays_are_found(kernel, written):
    signature = (ROW, types.complex64, TABLE, ROW)
    read = stores.arrays_only_read(compiler.compile_ptx(kernel, signature, (9, 0), 256), signature)
    assert "".join(name for number, name in enumerate("abc") if number not in read) == written
