"""The emulator's thread block clusters."""

import functools

import numpy as np
import pytest

pytest.importorskip("numba_cuda")

from numba import cuda

import numbagpu as ng
from numbagpu.jit.intrinsics import clusters
from numbagpu.launch import shapes

pytestmark = pytest.mark.emulated

THREADS = 64
ABSENT = "in the shared memory of a block that has not started or has exited"


@cuda.jit
def ranks(out):
    rank = clusters.block_rank()
    out[cuda.blockIdx.z, cuda.blockIdx.y, cuda.blockIdx.x] = 100 * clusters.block_count() + rank


@pytest.mark.parametrize("cluster", [None, (2, 1, 1), (2, 3, 1), (1, 2, 2), (2, 2, 2)], ids=str)
def test_ranks_run_along_x_first(cluster):
    out = ng.empty((4, 6, 2), "int32")
    ng.launch(ranks, (2, 6, 4), 1, out, cluster=cluster)
    shape = (cluster or (1, 1, 1))[::-1]
    one = 100 * np.prod(shape) + np.arange(np.prod(shape)).reshape(shape)
    assert np.array_equal(ng.to_host(out), np.tile(one, np.array(out.shape) // shape))


@functools.cache
def passer(size):
    """Sends a value to the next block, and reads that block's answer. Size 0 is dynamic."""

    @cuda.jit
    def pass_on(out, skipped, shift, hop):
        own, thread = cuda.shared.array(size, np.int32), cuda.threadIdx.x
        other = clusters.shared_of(own, (clusters.block_rank() + 1) % clusters.block_count() + hop)
        clusters.arrive_relaxed()
        if skipped != 0:
            clusters.wait()
        other[thread + shift] = 10_000 * cuda.blockIdx.x + thread
        if skipped != 1:
            clusters.sync()
        received = own[cuda.blockDim.x - 1 - thread]
        cuda.syncthreads()
        own[thread] = 2 * received
        if skipped != 2:
            clusters.sync()
        out[cuda.blockIdx.x, thread] = other[thread]
        if skipped != 3:
            clusters.arrive()
            clusters.wait()

    return pass_on


def passes_on(size, skipped=-1, shift=0, hop=0, cluster=2, threads=THREADS, nbytes=4 * THREADS):
    out = ng.zeros((2 * cluster, threads), "int32")
    options = {"cluster": cluster, "shared_bytes": 0 if size else nbytes}
    ng.launch(passer(size), len(out), threads, out, skipped, shift, hop, **options)
    sent = 10_000 * np.arange(len(out))[:, None] + np.arange(threads)
    return np.array_equal(ng.to_host(out), 2 * sent[:, ::-1])


static_and_dynamic = pytest.mark.parametrize("size", [THREADS, 0])


@static_and_dynamic
@pytest.mark.parametrize("cluster", [1, 2, 3])
def test_blocks_write_and_read_each_others_shared_memory(size, cluster):
    assert passes_on(size, cluster=cluster)


def test_the_largest_portable_cluster():
    assert passes_on(0, cluster=8, threads=1024, nbytes=227 << 10)


@pytest.mark.parametrize("skipped", [1, 2])
def test_a_missing_barrier_gives_wrong_data(skipped):
    assert not passes_on(THREADS, skipped)


@static_and_dynamic
@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"skipped": 0}, f"store .* {ABSENT}"),
        ({"skipped": 3}, f"load .* {ABSENT}"),
        ({"shift": 1}, "outside its shared array, at offset 256 of 256 bytes"),
        ({"hop": 2}, "outside live memory"),
    ],
)
def test_a_bad_remote_access_is_a_fault(emulator, size, mistake, message):
    with emulator.expect_fault(message):
        passes_on(size, **mistake)


@cuda.jit
def read_before_writing(out):
    own = cuda.shared.array(1, np.int32)
    clusters.sync()
    out[cuda.blockIdx.x] = clusters.shared_of(own, clusters.block_rank() ^ 1)[0]
    clusters.sync()
    own[0] = 5


def test_every_blocks_shared_memory_starts_poisoned():
    out = ng.zeros(6, "int32")
    ng.launch(read_before_writing, 6, 1, out, cluster=2)
    assert ng.to_host(out).tolist() == [-1] * 6


@cuda.jit
def meet(out, arrivals):
    if cuda.blockIdx.x == 0 or cuda.threadIdx.x == 0:
        return
    for _ in range(arrivals):
        clusters.arrive()
    clusters.wait()
    out[cuda.blockIdx.x, cuda.threadIdx.x] = 1


def test_the_barrier_does_not_wait_for_threads_that_have_returned():
    out = ng.zeros((3, 2), "int32")
    ng.launch(meet, 3, 2, out, 1, cluster=3)
    assert ng.to_host(out).tolist() == [[0, 0], [0, 1], [0, 1]]


@pytest.mark.parametrize("arrivals", [0, 2])
def test_each_wait_needs_one_arrival(emulator, arrivals):
    out = ng.zeros((3, 2), "int32")
    with emulator.expect_fault(r"blocks \[1, 2\] wait for ever"):
        ng.launch(meet, 3, 2, out, arrivals, cluster=3)


def test_the_cluster_must_divide_the_grid(emulator, monkeypatch):
    monkeypatch.setattr(shapes, "cluster_of", lambda cluster, *_: cluster)
    out = ng.zeros((1, 3, 2), "int32")
    with emulator.expect_fault("not a multiple"), pytest.raises(ng.VendorError):
        ng.launch(ranks, (2, 3), 1, out, cluster=(1, 2, 1))
