"""The emulator's warps, atomics, bit tricks, generic pointers and pinned memory."""

import ctypes

import numpy as np
import pytest

pytest.importorskip("numba_cuda")

from numba import cuda, types
from numba.cuda import libdevice

from numbagpu.bindings import driver
from numbagpu.jit.portable import items_at, record_reader
from tests.emulator import test_emulator
from tests.emulator.test_emulator import THREADS, launch

pytestmark = pytest.mark.emulated
put, _on_first_device = test_emulator.put, test_emulator._on_first_device

FULL = 0xFFFFFFFF
LANES = np.arange(32)
SQUARES = np.arange(THREADS, dtype=np.int32) ** 2
read_pair = record_reader(np.dtype([("first", "i4"), ("second", "i4")], align=True))


@pytest.fixture
def apply(put):
    """Runs a block on one value a thread, and gives each row of results as (warps, lanes)."""

    def apply(kernel, values, rows=1):
        source, _ = put(values)
        target, result = put(np.zeros((rows, THREADS // 32, 32), np.int64))
        assert launch(kernel, target, source) == 0
        return result

    return apply


def shuffle(target, source):
    out, thread = items_at(target, 4 * THREADS, types.int64), cuda.threadIdx.x
    value = items_at(source, THREADS, types.int64)[thread]
    out[thread] = cuda.shfl_sync(FULL, value, 7 * cuda.laneid)
    out[THREADS + thread] = cuda.shfl_up_sync(FULL, value, 3)
    out[2 * THREADS + thread] = cuda.shfl_down_sync(FULL, value, 5)
    out[3 * THREADS + thread] = cuda.shfl_xor_sync(FULL, value, 9)


def test_shuffles(apply):
    values = np.random.default_rng(0).integers(-(2**62), 2**62, (2, 32))
    up, down = np.where(LANES < 3, LANES, LANES - 3), np.where(LANES > 26, LANES, LANES + 5)
    expected = [values[:, lanes] for lanes in (7 * LANES % 32, up, down, LANES ^ 9)]
    np.testing.assert_array_equal(apply(shuffle, values, 4), expected)


def vote(target, source):
    out, thread = items_at(target, 3 * THREADS, types.int64), cuda.threadIdx.x
    flag = items_at(source, THREADS, types.int64)[thread] != 0
    out[thread] = cuda.ballot_sync(FULL, flag) & FULL
    out[THREADS + thread] = cuda.any_sync(FULL, flag)
    out[2 * THREADS + thread] = cuda.all_sync(FULL, flag)


@pytest.mark.parametrize("ballots", [(0, FULL), (0x80000001, 0xFFFF7FFF)])
def test_votes(apply, ballots):
    ballots = np.array(ballots)[:, None]
    result = apply(vote, ballots >> LANES & 1, 3)
    assert (result == [ballots, ballots != 0, ballots == FULL]).all()


def rotate(target, source):
    """Each lane takes the number of turns that it is given, or returns if that is negative."""
    thread = cuda.threadIdx.x
    turns, value = items_at(source, THREADS, types.int64)[thread], types.int32(cuda.laneid)
    if turns < 0:
        return
    for _ in range(turns):
        value = cuda.shfl_sync(FULL, value, cuda.laneid + 1)
    cuda.syncthreads()
    items_at(target, THREADS, types.int64)[thread] = value


@pytest.mark.parametrize("other", [-1, 0, 40])
def test_warps_meet_independently(apply, other):
    (result,) = apply(rotate, np.repeat([5, other], 32))
    np.testing.assert_array_equal(result, [(LANES + 5) % 32, (LANES + other) % 32 * (other >= 0)])


@pytest.mark.parametrize("odd_one", [-1, 1, 3])
def test_lane_that_never_arrives_is_a_fault(emulator, apply, odd_one):
    turns = np.full(THREADS, 2)
    turns[40] = odd_one
    with emulator.expect_fault("lanes of block 0 wait"):
        apply(rotate, turns)
    assert (apply(rotate, np.full(THREADS, 2)) == (LANES + 2) % 32).all()


def diverge(target, source):
    if cuda.laneid < 16:
        cuda.syncwarp()
    else:
        items_at(target, 1, types.int64)[0] = cuda.ballot_sync(FULL, True)


def test_lanes_at_different_instructions_are_a_fault(emulator, apply):
    with emulator.expect_fault("lanes of block 0 wait"):
        apply(diverge, SQUARES)


def mirror(synchronises):
    def mirror_warps(target, source):
        tile, thread = cuda.shared.array(THREADS, types.int32), cuda.threadIdx.x
        tile[thread] = items_at(source, THREADS, types.int32)[thread]
        if synchronises:
            cuda.syncwarp()
        items_at(target, THREADS, types.int64)[thread] = tile[thread ^ 31]

    return mirror_warps


@pytest.mark.parametrize("synchronises", [True, False])
def test_lanes_need_syncwarp_to_share_memory(apply, synchronises):
    (result,) = apply(mirror(synchronises), SQUARES)
    assert np.array_equal(result, SQUARES.reshape(2, 32)[:, ::-1]) == synchronises


def gather_bits(target, source):
    words, thread = cuda.shared.array(2, types.int64), cuda.threadIdx.x
    words[thread & 1] = 0
    cuda.syncthreads()
    cuda.atomic.or_(words, items_at(source, THREADS, types.int64)[thread], 1 << thread // 2)
    cuda.syncthreads()
    items_at(target, THREADS, types.int64)[thread] = words[thread & 1]


def test_atomics_are_performed_and_checked(emulator, apply):
    words = (np.arange(THREADS) >= 8).astype(np.int64)
    assert list(apply(gather_bits, words)[0, 0, :2]) == [0xF, FULL - 0xF]
    with emulator.expect_fault("store of 8 bytes .* shared array, at offset 16 of 16 bytes"):
        apply(gather_bits, words + 1)


def count_bits(target, source):
    out, thread = items_at(target, 4 * THREADS, types.int64), cuda.threadIdx.x
    word = items_at(source, THREADS, types.uint32)[thread]
    out[thread] = cuda.popc(word)
    out[THREADS + thread] = cuda.clz(word)
    out[2 * THREADS + thread] = cuda.ffs(word)
    out[3 * THREADS + thread] = cuda.brev(word)


def test_bit_counts(apply):
    words = [0, FULL, *(0x9E3779B1 << shift // 2 & FULL >> shift % 7 for shift in range(62))]
    expected = [
        (w.bit_count(), 32 - w.bit_length(), (w & -w).bit_length(), int(f"{w:032b}"[::-1], 2))
        for w in words
    ]
    result = apply(count_bits, np.array(words, np.uint32), 4)
    np.testing.assert_array_equal(result.reshape(4, -1).T, expected)


def round_floats(target, source):
    out, thread = items_at(target, 4 * THREADS, types.int64), cuda.threadIdx.x
    value = items_at(source, THREADS, types.float32)[thread]
    out[thread] = libdevice.float2int_rn(value)
    out[THREADS + thread] = libdevice.float2int_rz(value)
    out[2 * THREADS + thread] = libdevice.float2int_rd(value)
    out[3 * THREADS + thread] = libdevice.float2int_ru(value)


def test_conversions_round_and_saturate(apply):
    values = np.array([np.nan, np.inf, -(2.0**40), *np.arange(-30, 31) / 4])
    rounded = [f(np.nan_to_num(values)) for f in (np.rint, np.trunc, np.floor, np.ceil)]
    result = apply(round_floats, values.astype(np.float32), 4)
    np.testing.assert_array_equal(result.reshape(4, -1), np.clip(rounded, -(2**31), 2**31 - 1))


def look_up(target, source):
    thread, local = cuda.threadIdx.x, cuda.local.array(4, types.int32)
    local[thread & 3] = cuda.const.array_like(SQUARES)[read_pair(source, thread).second]
    items_at(target, THREADS, types.int64)[thread] = local[read_pair(source, thread).first]


def test_generic_pointers_reach_all_kinds_of_memory_and_are_checked(emulator, apply, put):
    pairs = np.stack([np.arange(THREADS) & 3, np.arange(THREADS)[::-1]], 1).astype(np.int32)
    np.testing.assert_array_equal(apply(look_up, pairs).ravel(), SQUARES[::-1])
    (target, _), (source, _) = put(np.zeros(THREADS)), put(pairs)
    with emulator.expect_fault("store of 8 bytes by thread 63 .* outside live memory"):
        launch(look_up, target + 8, source)
    with emulator.expect_fault("store of 8 bytes .* misaligned"):
        launch(look_up, target + 4, source)
    with emulator.expect_fault("load of 4 bytes by thread 0 .* outside live memory"):
        launch(look_up, target, source - 8)


def pin(nbytes):
    address = driver.allocate_pinned(nbytes)
    return address, np.ctypeslib.as_array((ctypes.c_uint8 * nbytes).from_address(address))


def test_pinned_memory_is_copied_in_stream_order(put, stall):
    (device, _), (address, host) = put(np.zeros(8, np.uint8)), pin(16)
    host[:] = 1
    with stall(0):
        driver.upload(device, address, 8, 0)
        driver.download(address + 8, device, 8, 0)
        host[:8] = 2
        assert (host[8:] == 1).all()
    assert (host == 2).all()
    driver.free_pinned(address)


def test_copies_must_stay_within_live_pinned_memory(emulator, put, stall):
    (device, _), (address, _) = put(np.zeros(16, np.uint8)), pin(16)
    with emulator.expect_fault("overruns its pinned memory"):
        driver.upload(device, address + 1, 16, 0)
    with emulator.expect_fault("freed before a copy"), stall(0):
        driver.download(address, device, 16, 0)
        driver.free_pinned(address)
