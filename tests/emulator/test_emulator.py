"""The emulator catches the mistakes that it is there to catch, and lets correct code pass.

These tests work directly on the bindings, so that they hold whatever the layers above do.
"""

import functools
import struct
import threading

import numpy as np
import pytest

from numbagpu import OutOfMemoryError, VendorError
from numbagpu.bindings import cufft, cutensor, driver, headers
from numbagpu.jit import compiler

pytest.importorskip("numba_cuda")

from llvmlite import ir
from numba import cuda, types
from numba.cuda.extending import intrinsic

pytestmark = pytest.mark.emulated

THREADS = 64
WORD = ir.IntType(64)


def global_pointer(builder, address):
    return builder.inttoptr(address, WORD.as_pointer(1))


@intrinsic
def load(_, address):
    def generate(context, builder, signature, args):
        return builder.load(global_pointer(builder, args[0]), align=8)

    return types.int64(types.int64), generate


@intrinsic
def store(_, address, value):
    def generate(context, builder, signature, args):
        builder.store(args[1], global_pointer(builder, args[0]), align=8)

    return types.void(types.int64, types.int64), generate


def assembly(text, constraints, result, argument):
    """An intrinsic from one word to another, by way of PTX on the word's low bits."""

    def convert(builder, value, to):
        return builder.bitcast(value, to) if isinstance(to, ir.DoubleType) else value

    @intrinsic
    def apply(_, word):
        def generate(context, builder, signature, args):
            kind = ir.FunctionType(result, [argument])
            value = builder.asm(kind, text, constraints, [convert(builder, *args, argument)], False)
            return builder.zext(value, WORD)

        return types.int64(types.int64), generate

    return apply


to_half = assembly("cvt.rn.f16.f64 $0, $1;", "=h,d", ir.IntType(16), ir.DoubleType())
complement = assembly("not.b64 $0, $1;", "=l,l", WORD, WORD)


def copy_words(target, source):
    offset = 8 * (cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x)
    store(target + offset, load(source + offset))


def round_to_half(target, source):
    offset = 8 * (cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x)
    store(target + offset, to_half(load(source + offset)))


def complement_word(target, source):
    store(target, complement(load(source)))


def reverser(synchronises, shift=0):
    def reverse_blocks(target, source):
        tile = cuda.shared.array(THREADS, types.int64)
        offset = 8 * (cuda.blockIdx.x * THREADS + cuda.threadIdx.x)
        tile[cuda.threadIdx.x + shift] = load(source + offset)
        if synchronises:
            cuda.syncthreads()
        store(target + offset, tile[THREADS - 1 - cuda.threadIdx.x])

    return reverse_blocks


@functools.cache
def compiled(function):
    return compiler.compile_kernel(function, (types.int64, types.int64), (9, 0), THREADS)


def launch(function, target, source, blocks=1, threads=THREADS, stream=0, layout="qq"):
    binary, ffi = compiled(function), headers.declarations("cuda")
    handle = ffi.cast("CUfunction", driver.load_function(binary.image, binary.entry))
    config = ffi.new("CUlaunchConfig *", [blocks, 1, 1, threads, 1, 1])
    config.hStream = ffi.cast("CUstream", int(stream))
    packed = ffi.new("char[]", struct.pack(layout, target, source))
    size = ffi.new("size_t *", struct.calcsize(layout))
    extra = ffi.new("void *[]", [ffi.cast("void *", word) for word in (1, packed, 2, size, 0)])
    return driver.fast().cuLaunchKernelEx(config, handle, ffi.NULL, extra)


@pytest.fixture(autouse=True)
def _on_first_device(emulator):
    with emulator.device(0):
        yield


@pytest.fixture
def put(emulator):
    """Copies an array to the device, and gives its address and a live view."""
    addresses = []

    def put(values):
        addresses.append(address := emulator.allocate(values.nbytes))
        view = emulator.peek(address, values.nbytes).view(values.dtype).reshape(values.shape)
        view[...] = values
        return address, view

    yield put
    for address in addresses:
        emulator.free(address)


@pytest.fixture
def pool():
    return driver.create_pool(0)


# Kernels


@pytest.mark.parametrize("blocks", [1, 2, 6, 1000])
def test_every_thread_runs(put, blocks):
    source, values = put(np.arange(blocks * THREADS))
    target, result = put(np.zeros_like(values))
    assert launch(copy_words, target, source, blocks) == 0
    np.testing.assert_array_equal(result, values)


def test_store_past_the_end_is_a_fault(emulator, put):
    source, _ = put(np.arange(THREADS))
    target, _ = put(np.arange(THREADS - 1))
    with emulator.expect_fault("store of 8 bytes by thread 63 .* outside live memory"):
        launch(copy_words, target, source)


def test_load_before_the_start_is_a_fault(emulator, put):
    address, _ = put(np.arange(THREADS))
    with emulator.expect_fault("load of 8 bytes by thread 0 .* offset -8"):
        launch(copy_words, address, address - 8)


def test_misaligned_store_is_a_fault_and_is_not_performed(emulator, put):
    source, _ = put(np.arange(THREADS))
    target, result = put(np.zeros(THREADS + 1, np.int64))
    with emulator.expect_fault("misaligned"):
        launch(copy_words, target + 4, source)
    assert not result.any()


@pytest.mark.parametrize("synchronises", [True, False])
def test_shared_memory_needs_its_barrier(put, synchronises):
    source, values = put(np.arange(3 * THREADS).reshape(3, THREADS))
    target, result = put(np.zeros_like(values))
    launch(reverser(synchronises), target, source, blocks=3)
    assert np.array_equal(result, values[:, ::-1]) == synchronises


def test_store_past_a_shared_array_is_a_fault(emulator, put):
    address, _ = put(np.arange(THREADS))
    with emulator.expect_fault("outside its shared array"):
        launch(reverser(True, shift=1), address, address)


@pytest.mark.parametrize("shift", [-8, 8])
def test_threads_that_race_give_wrong_data(put, shift):
    address, values = put(np.arange(THREADS + 2))
    launch(copy_words, address + 8, address + 8 + shift)
    assert not np.array_equal(values[1:-1], np.arange(1, THREADS + 1) + shift // 8)


def test_half_precision_twin_rounds_once(put):
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float64)
    ties = (halves + np.append(halves[1:], 65536)) / 2
    values = np.concatenate([ties, np.nextafter(ties, 0), -np.nextafter(ties, np.inf)])
    source, _ = put(values)
    target, result = put(np.zeros(values.size, np.int64))
    launch(round_to_half, target, source, values.size // THREADS)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(result, values.astype(np.float16).view(np.uint16))


def test_unknown_assembly_is_named():
    with pytest.raises(NotImplementedError, match=r"no twin .*not\.b64"):
        compiled(complement_word)


def test_launch_is_checked_against_the_kernel(emulator):
    with emulator.expect_fault("exceeds the launch bound"):
        assert launch(copy_words, 0, 0, threads=2 * THREADS) != 0
    with emulator.expect_fault("12 bytes of arguments"):
        assert launch(copy_words, 0, 0, layout="qi") != 0


# Streams and memory


@pytest.mark.parametrize("waits", [True, False])
def test_streams_are_ordered_only_by_events(put, new_stream, stall, waits):
    first, values = put(np.arange(THREADS))
    second, _ = put(np.zeros_like(values))
    third, result = put(np.zeros_like(values))
    producer, consumer, event = new_stream(), new_stream(), driver.create_event()
    with stall(producer):
        launch(copy_words, second, first, stream=producer)
        driver.record_event(event, int(producer))
        if waits:
            driver.wait_for_event(int(consumer), event)
        launch(copy_words, third, second, stream=consumer)
        assert not driver.event_is_done(event)
    assert driver.event_is_done(event)
    assert np.array_equal(result, values) == waits


@pytest.mark.parametrize("blocking", [True, False])
def test_legacy_stream_is_ordered_with_blocking_streams(new_stream, stall, blocking):
    stream, event = new_stream(blocking), driver.create_event()
    for stalled, other in ((stream, driver.LEGACY_STREAM), (driver.LEGACY_STREAM, stream)):
        with stall(stalled):
            driver.record_event(event, int(other))
            assert driver.event_is_done(event) != blocking


def test_waiting_for_a_stalled_stream_fails(emulator, new_stream, stall):
    stream = new_stream()
    with stall(stream), emulator.expect_fault("the host waited"):
        driver.synchronize_stream(int(stream))


def test_pessimism_makes_loading_a_kernel_wait(emulator, stall):
    binary = compiled(copy_words)
    with stall(0), emulator.pessimism(), emulator.expect_fault("the host waited"):
        driver.load_function(binary.image, binary.entry)


def test_another_thread_may_wait_for_a_stall_to_end(new_stream, stall):
    stream = new_stream()
    waiter = threading.Thread(target=driver.synchronize_stream, args=(int(stream),))
    with stall(stream):
        waiter.start()
        waiter.join(0.05)
        assert waiter.is_alive()
    waiter.join()


def test_memory_freed_under_queued_work_is_a_fault(emulator, pool, new_stream, stall):
    stream, other = new_stream(), new_stream()
    address = driver.allocate(pool, 8 * THREADS, int(other))
    with emulator.expect_fault("freed"), stall(stream):
        launch(copy_words, address, address, stream=stream)
        driver.free(address, int(other))


def test_memory_is_valid_in_stream_order_only(emulator, pool, new_stream, stall):
    stream, other = new_stream(), new_stream()
    with stall(stream):
        address = driver.allocate(pool, 8 * THREADS, int(stream))
        launch(copy_words, address, address, stream=stream)
        with emulator.expect_fault("not yet allocated"):
            launch(copy_words, address, address, stream=other)
        driver.free(address, int(stream))


def test_stream_handles_are_reused_but_ids_are_not(emulator, new_stream):
    stream = new_stream()
    handle, number = int(stream), driver.stream_id(int(stream))
    del stream
    with emulator.expect_fault("destroyed"), pytest.raises(VendorError):
        driver.stream_id(handle)
    stream = new_stream()
    assert int(stream) == handle
    assert driver.stream_id(handle) != number


def test_stream_of_another_device_is_refused(emulator, new_stream):
    with emulator.device(1):
        stream = new_stream()
    with emulator.expect_fault("stream of device 1 is used under device 0"):
        assert launch(copy_words, 0, 0, stream=stream) != 0


def test_reset_gives_a_new_context_id(emulator):
    context = driver.retain_primary_context(1)
    before = driver.context_id(context)
    emulator.reset_device(1)
    assert driver.context_id(context) is None
    assert driver.context_id(driver.retain_primary_context(1)) not in (None, before)


def test_capacity_and_trimming(emulator, pool):
    with emulator.capacity(emulator.memory.reserved(0) + 1000):
        address = driver.allocate(pool, 600, 0)
        assert np.isnan(emulator.peek(address, 600).view(np.float32)).all()
        with pytest.raises(OutOfMemoryError):
            driver.allocate(pool, 600, 0)
    driver.free(address, 0)
    assert driver.pool_reserved(pool) == 600
    driver.trim_pool(pool, 0)
    assert driver.pool_reserved(pool) == 0


def test_injected_failure_strikes_the_chosen_calls(emulator):
    with emulator.fail("cuDeviceGetCount", "UNKNOWN", skip=1):
        assert driver.device_count() == 2
        with pytest.raises(VendorError, match="CUDA_ERROR_UNKNOWN"):
            driver.device_count()
        assert driver.device_count() == 2


# Vendor libraries


def fft_plan(kind, n, source=None, target=None):
    sides = (cufft.Side((n,), *side or (1, n)) for side in (source, target))
    return cufft.NativePlan(cufft.Transform(kind, (n,), 2, *sides))


def test_cufft_follows_the_layout_and_uses_its_work_area(put):
    source, values = put(np.arange(12).reshape(6, 2) * (1 + 2j))
    target, result = put(np.zeros((2, 6), complex))
    plan = fft_plan("Z2Z", 6, source=(2, 1))
    work, scratch = put(np.zeros(plan.workspace_bytes, np.uint8))
    plan.execute(source, target, True, work)
    plan.destroy()
    np.testing.assert_allclose(result, 6 * np.fft.ifft(values.T), atol=1e-12)
    assert scratch.size and scratch.all()


def test_cufft_punishes_careless_complex_to_real(put):
    source, values = put(np.array([[1, 2j, 3], [1, 2j, 3j]]))
    target, result = put(np.zeros((2, 4)))
    plan = fft_plan("Z2D", 4, source=(1, 3))
    plan.execute(source, target, True, 0)
    plan.destroy()
    np.testing.assert_allclose(result[0], 4 * np.fft.irfft([1, 2j, 3]))
    assert np.isnan(result[1]).all()
    assert np.isnan(values).all()


def test_plan_destroyed_under_queued_work_is_a_fault(emulator, put, stall):
    address, _ = put(np.zeros((2, 4), complex))
    plan = fft_plan("Z2Z", 4)
    with emulator.expect_fault("destroyed before its work ran"), stall(0):
        plan.execute(address, address, False, 0)
        plan.destroy()


def test_error_inside_a_double_is_not_swallowed(emulator, monkeypatch):
    monkeypatch.setattr(emulator.cufft, "work_size", lambda *_: 1 // 0)
    plans = emulator.live()["cufft_plans"]
    with emulator.expect_fault("ZeroDivisionError"), pytest.raises(VendorError):
        fft_plan("C2C", 4)
    assert emulator.live()["cufft_plans"] == plans


def test_cutensor_contracts_views_and_holds_callers_to_their_alignment(emulator, put):
    lhs, matrix = put(np.arange(8).reshape(2, 4) * (1 + 1j))
    rhs, vector = put(np.array([1j, 2, 3]))
    out, result = put(np.full(2, np.nan, complex))
    tensors = (
        cutensor.Tensor((7, 9), (2, 3), (4, 1), 256, conjugate=True),
        cutensor.Tensor((9,), (3,), (1,), 16),
        cutensor.Tensor((7,), (2,), (1,), 16),
    )
    contraction = cutensor.Contraction("complex128", "64F", *tensors)
    plan = cutensor.NativePlan(cutensor.create_handle(), contraction)
    work, _ = put(np.zeros(plan.workspace_bytes, np.uint8))
    scalars = np.array([2j, 0])
    alpha, beta = scalars.ctypes.data, scalars[1:].ctypes.data
    plan.execute(alpha, lhs, rhs, beta, out, work, 0)
    np.testing.assert_allclose(result, 2j * matrix[:, :3].conj() @ vector)
    assert emulator.cutensor.last_compute == "64F"
    with emulator.expect_fault("promised alignment"), pytest.raises(VendorError):
        plan.execute(alpha, lhs + 16, rhs, beta, out, work, 0)
    plan.destroy()
