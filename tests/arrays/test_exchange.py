"""Zero-copy exchange with Numba, CuPy, PyTorch and JAX, and ordering on their streams."""

import contextlib
import ctypes
import functools
import gc
import time
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import numbagpu as ng
from tests.helpers import (
    DTYPES,
    Layout,
    address,
    assert_identical,
    assert_same_strides,
    assert_transform,
    assert_within,
    mirror,
    random_array,
    widen,
)

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.filterwarnings("ignore:.*Grid size"),
    # The peers take seconds to import, so with `--dist loadgroup` only one worker does it.
    pytest.mark.xdist_group("exchange"),
]

MATMUL = (((1,), (0,)), ((), ()))
N = 1024
VIEWS = {
    "whole": lambda a: a,
    "offset": lambda a: a[1:, 1:],
    "stepped": lambda a: a[::2, 1::3],
    "transposed": lambda a: a.T,
    "column": lambda a: a[:, 2],
    "reversed": lambda a: a[::-1, ::-2],
}


class Numba:
    """A peer's ways to do what the tests need. Its arrays carry their stream."""

    views = ("whole", "offset", "stepped", "column")

    def __init__(self, new_stream):
        self.cuda = pytest.importorskip("numba.cuda")
        self.new_stream = functools.partial(new_stream, blocking=False)
        self.current = 0

    @contextlib.contextmanager
    def using(self, stream):
        self.current = stream
        yield
        self.current = 0

    def upload(self, host):
        return self.cuda.to_device(host, stream=self.current)

    def download(self, x):
        # Numba downloads only dense arrays, so this reads any view with a kernel of its own.
        dense = self.cuda.device_array(x.shape, x.dtype)
        ng.synchronize()
        kernels().gather[1, 1](dense.reshape(dense.size), x)
        return dense.copy_to_host()

    def assign(self, target, source):
        target.copy_to_device(source, stream=self.current)

    def address(self, x):
        return address(x)

    def handle(self, stream):
        return int(stream)


class CuPy:
    views = tuple(VIEWS)

    def __init__(self, _):
        self.cupy = pytest.importorskip("cupy")
        self.upload, self.from_dlpack = self.cupy.asarray, self.cupy.from_dlpack
        self.from_interface = self.cupy.asarray
        self.new_stream = functools.partial(self.cupy.cuda.Stream, non_blocking=True)

    def using(self, stream):
        return stream

    def download(self, x):
        return x.get()

    def assign(self, target, source):
        self.cupy.copyto(target, source)

    def address(self, x):
        return x.data.ptr

    def handle(self, stream):
        return stream.ptr


class PyTorch:
    views = tuple(name for name in VIEWS if name != "reversed")

    def __init__(self, _):
        self.torch = pytest.importorskip("torch")
        self.from_dlpack = self.torch.from_dlpack
        self.from_interface = functools.partial(self.torch.as_tensor, device="cuda")
        self.new_stream, self.using = self.torch.cuda.Stream, self.torch.cuda.stream

    def upload(self, host):
        return self.torch.from_numpy(host).cuda()

    def download(self, x):
        return x.cpu().numpy()

    def assign(self, target, source):
        target.copy_(source)

    def address(self, x):
        return x.data_ptr()

    def handle(self, stream):
        return stream.cuda_stream


@pytest.fixture(params=[Numba, CuPy, PyTorch])
def peer(request, new_stream):
    return request.param(new_stream)


importers = pytest.mark.parametrize("peer", [CuPy, PyTorch], indirect=True)


@pytest.fixture
def cuda():
    return pytest.importorskip("numba.cuda")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("JAX has no CUDA plug-in")
    return jax


@functools.cache
def kernels():
    from numba import cuda

    @cuda.jit
    def gather(target, source):
        for i, value in enumerate(source.flat):
            target[i] = value

    @cuda.jit
    def add_position(x):
        i, j = cuda.grid(2)
        if i < x.shape[0] and j < x.shape[1]:
            x[i, j] += 100 * i + j

    @cuda.jit
    def sleep(milliseconds):
        for _ in range(milliseconds):
            cuda.nanosleep(1_000_000)

    return SimpleNamespace(gather=gather, add_position=add_position, sleep=sleep)


def stream_of(x):
    return int(x.stream.handle)


def constant(value):
    return np.full(N, value, "float32")


def run_stalled(stall, handle, work, reset):
    """Runs `work` with one stream held back, so that whatever fails to wait for it runs early."""
    work()  # Loading kernels and planning may wait for the whole device.
    ng.synchronize()
    reset()
    ng.synchronize()
    with stall(handle):
        work()
        time.sleep(0.05)
    ng.synchronize()


def written_late(stream):
    """An Array of zeros that turns into sevens some time after this returns.

    Unlike a stall, the delay ends by itself, which suits consumers that wait on the host.
    """
    x = ng.empty(N, "float32", stream=stream)
    for milliseconds, value in [(0, 0), (300, 7)]:
        ng.synchronize()
        kernels().sleep[1, 1, stream](milliseconds)
        ng.fill(x, value)
    return x


class OnlyDLPack:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


class OnlyLegacyDLPack(OnlyDLPack):
    def __dlpack__(self, stream=None):
        return self._array.__dlpack__(stream=stream)


class TestTheirArrays:
    def test_views_are_read_in_place(self, peer):
        host = random_array((6, 10), "float32")
        base = peer.upload(host)
        for name in peer.views:
            theirs, expected = VIEWS[name](base), VIEWS[name](host)
            ours = ng.asarray(theirs)
            assert address(ours) - peer.address(base) == address(expected) - address(host)
            assert_same_strides(ours, expected)
            assert_identical(ng.to_host(theirs), expected)
            assert_identical(ng.to_host(ng.scale(theirs, 3)), expected * 3)
        assert_identical(peer.download(base), host)

    def test_views_are_written_in_place(self, peer):
        for name in peer.views:
            host = random_array((6, 10), "float32")
            base = peer.upload(host)
            theirs = VIEWS[name](base)
            assert ng.scale(theirs, 3, out=theirs) is theirs
            VIEWS[name](host)[...] *= 3
            assert_identical(peer.download(base), host)

    def test_every_dtype(self, peer):
        for dtype in DTYPES:
            host = random_array((5,), dtype)
            assert_identical(ng.to_host(ng.copy(peer.upload(host))), host)

    def test_empty(self, peer):
        host = np.zeros((0, 3), "float32")
        assert_identical(ng.to_host(ng.scale(peer.upload(host), 2)), host)

    @importers
    def test_rank_zero(self, peer):
        theirs = peer.upload(np.arange(5, dtype="float32"))[3]
        assert_identical(ng.to_host(ng.scale(theirs, 2)), np.float32(6))

    def test_every_family_returns_their_out(self, peer):
        host = random_array((8, 8), "complex64")
        x, out = peer.upload(host), peer.upload(np.zeros_like(host))
        assert ng.fill(out, 2j) is out
        assert_identical(peer.download(out), np.full_like(host, 2j))
        assert ng.copy(x, out=out) is out
        assert_identical(peer.download(out), host)
        assert ng.bit_reverse(x, out=out) is out
        assert_identical(peer.download(out), host[:, [0, 4, 2, 6, 1, 5, 3, 7]])
        assert ng.fft.fft(x, out=out) is out
        assert_transform(peer.download(out), "fft", host)
        assert ng.dot_general(x, x, MATMUL, out=out) is out
        assert_within(peer.download(out), widen(host) @ widen(host), 1e-4)
        assert_identical(peer.download(x), host)

    def test_asarray_keeps_their_memory(self, peer):
        ours = ng.asarray(peer.upload(constant(1)))
        gc.collect()
        others = [peer.upload(constant(2)) for _ in range(20)]
        assert address(ours) not in {peer.address(other) for other in others}
        assert_identical(ng.to_host(ours), constant(1))

    @importers
    @pytest.mark.parametrize("producer", [OnlyDLPack, OnlyLegacyDLPack])
    def test_producer_with_nothing_but_dlpack(self, peer, producer):
        host = random_array((6, 10), "float32")
        base = peer.upload(host)
        for name in ("whole", "stepped", "transposed"):
            theirs = VIEWS[name](base)
            assert address(ng.asarray(producer(theirs))) == peer.address(theirs)
            assert_identical(ng.to_host(ng.copy(producer(theirs))), VIEWS[name](host))

    def test_broadcast_views_are_inputs_only(self, cupy, torch):
        row = random_array((5,), "float32")
        for theirs in (
            cupy.broadcast_to(cupy.asarray(row), (4, 5)),
            torch.from_numpy(row).cuda().expand(4, 5),
        ):
            assert ng.asarray(theirs).strides == (0, 4)
            assert_identical(ng.to_host(ng.scale(theirs, 2)), np.broadcast_to(2 * row, (4, 5)))
            with pytest.raises(ValueError):
                ng.fill(theirs, 0)

    def test_overlap_is_seen_across_libraries(self, cupy, torch):
        host = np.arange(2**20, dtype="float32")
        tensor = torch.from_numpy(host).cuda()
        ng.copy(cupy.from_dlpack(tensor)[::-1], out=tensor)
        assert_identical(tensor.cpu().numpy(), host[::-1])


class TestPyTorch:
    def test_lazily_conjugated_and_negated_inputs(self, torch):
        host = random_array((4, 8), "complex64")
        conjugated = torch.from_numpy(host).cuda().conj()
        negated = conjugated.imag
        assert conjugated.is_conj()
        assert negated.is_neg()
        assert_identical(ng.to_host(conjugated), host.conj())
        assert_identical(ng.to_host(ng.copy(conjugated)), host.conj())
        assert_identical(ng.to_host(ng.scale(negated, 2)), -2 * host.imag)
        assert_transform(ng.to_host(ng.fft.fft(conjugated)), "fft", host.conj())
        product = ng.dot_general(conjugated, conjugated.T, MATMUL, conj_rhs=True)
        assert_within(ng.to_host(product), widen(host).conj() @ widen(host).T, 1e-4)

    def test_lazily_conjugated_tensor_is_no_view_and_no_out(self, torch):
        tensor = torch.ones(4, dtype=torch.complex64, device="cuda")
        with pytest.raises(ValueError, match="resolve_conj"):
            ng.asarray(tensor.conj())
        with pytest.raises(ValueError, match="resolve_conj"):
            ng.fill(tensor.conj(), 1j)
        assert tensor.tolist() == [1] * 4

    def test_tensor_that_requires_gradients(self, torch):
        leaf = torch.ones(N, device="cuda", requires_grad=True)
        assert_identical(ng.to_host(ng.scale(leaf, 2)), constant(2))
        with pytest.raises(ValueError, match="read-only"):
            ng.fill(leaf, 0)
        with torch.no_grad():
            ng.fill(leaf, 5)
        assert_identical(leaf.detach().cpu().numpy(), constant(5))

    def test_cpu_tensors_are_refused(self, torch):
        on_device = torch.ones(4, device="cuda")
        ng.copy(on_device)
        for tensor in (torch.ones(4), torch.ones(4).pin_memory()):
            with pytest.raises(TypeError, match="to_device"):
                ng.scale(tensor, 2)
            with pytest.raises(TypeError, match="to_device"):
                ng.copy(on_device, out=tensor)

    def test_unsupported_dtype(self, torch):
        with pytest.raises(TypeError, match="float8"):
            ng.copy(torch.empty(4, dtype=torch.float8_e5m2, device="cuda"))


class TestJax:
    def test_their_array_is_read_in_place(self, jax):
        host = random_array((6, 8), "complex64")
        theirs = jax.device_put(host)
        assert address(ng.asarray(theirs)) == theirs.unsafe_buffer_pointer()
        assert_identical(ng.to_host(theirs), host)
        assert_transform(ng.to_host(ng.fft.irfft(theirs, overwrite_x=True)), "irfft", host)
        assert_identical(np.asarray(theirs), host)

    def test_their_array_is_never_written(self, jax):
        theirs = jax.device_put(constant(1))
        for out in (theirs, ng.asarray(theirs), ng.asarray(theirs)[::2]):
            with pytest.raises(ValueError, match="read-only"):
                ng.fill(out, 0)
        assert_identical(np.asarray(theirs), constant(1))

    def test_their_cpu_array_is_refused(self, jax):
        with pytest.raises(TypeError, match="to_device"):
            ng.copy(jax.device_put(constant(1), jax.devices("cpu")[0]))

    def test_our_array_is_imported_in_place(self, jax):
        host = random_array((6, 8), "float32")
        ours = ng.to_device(host)
        theirs = jax.numpy.from_dlpack(ours)
        assert theirs.unsafe_buffer_pointer() == address(ours)
        del ours
        others = [ng.zeros(host.shape, host.dtype) for _ in range(8)]
        assert theirs.unsafe_buffer_pointer() not in map(address, others)
        assert_identical(np.asarray(theirs), host)

    def test_we_wait_for_their_pending_work(self, jax, new_stream):
        @jax.jit
        def slowly_add_100(x):
            for _ in range(100):
                x = jax.lax.optimization_barrier(x + 1)
            return x

        stream = new_stream(blocking=False)
        for start in (0, 1000, 2000):
            theirs = slowly_add_100(jax.numpy.full(2**26, start, "float32"))
            tail = ng.copy(ng.asarray(theirs)[-N:], stream=stream)
            assert_identical(ng.to_host(tail), constant(start + 100))

    def test_they_wait_for_our_pending_work(self, jax, new_stream):
        double = jax.jit(lambda x: 2 * x)
        for _ in range(2):  # The first round compiles, which outlasts the delay.
            theirs = jax.numpy.from_dlpack(written_late(new_stream(blocking=False)))
            assert_identical(np.asarray(double(theirs)), constant(14))


class TestOurArrays:
    @importers
    @pytest.mark.parametrize("protocol", ["from_dlpack", "from_interface"])
    def test_views_are_shared(self, peer, protocol):
        for name in peer.views:
            x = mirror(Layout((6, 10), "float32")).apply(VIEWS[name])
            theirs = getattr(peer, protocol)(x.device)
            assert peer.address(theirs) == address(x.device)
            assert_identical(peer.download(theirs), x.host)
            theirs *= 2
            assert_identical(x.written(), 2 * x.host)

    @importers
    def test_every_dtype_and_small_shape(self, peer):
        for dtype in DTYPES:
            for shape in [(5,), (), (0, 3), (1, 1)]:
                host = random_array(shape, dtype)
                assert_identical(peer.download(peer.from_dlpack(ng.to_device(host))), host)

    def test_broadcast_view_is_not_taken_for_a_dense_one(self, cupy):
        x = mirror(Layout((4, 5), "float32", steps=(0, 1)))
        for theirs in (cupy.asarray(x.device), cupy.from_dlpack(x.device)):
            assert theirs.strides == (0, 4)
            assert_identical(theirs.copy().get(), x.host)

    @importers
    @pytest.mark.parametrize("protocol", ["from_dlpack", "from_interface"])
    def test_exported_memory_outlives_the_array(self, peer, protocol):
        gc.collect()
        ng.synchronize()
        before = ng.memory.stats().in_use
        theirs = getattr(peer, protocol)(ng.to_device(constant(1))[N // 2 :])
        gc.collect()
        others = [ng.to_device(constant(2)) for _ in range(8)]
        assert_identical(peer.download(theirs), constant(1)[N // 2 :])
        del others
        assert ng.memory.stats().in_use > before
        del theirs
        gc.collect()
        assert ng.memory.stats().in_use <= before

    def test_as_cuda_array(self, cuda):
        x = mirror(Layout((6, 10), "float32"))
        assert cuda.is_cuda_array(x.device)
        theirs = cuda.as_cuda_array(x.device)
        assert address(theirs) == address(x.device)
        assert_identical(theirs.copy_to_host(), x.host)

    @pytest.mark.parametrize("name", [name for name in VIEWS if name != "column"])
    def test_views_in_a_plain_kernel(self, name):
        x = mirror(Layout((6, 10), "int32"), 5).apply(VIEWS[name])
        kernels().add_position[(1, 1), (16, 16)](x.device)
        rows, columns = np.indices(x.host.shape, "int32")
        assert_identical(x.written(), 5 + 100 * rows + columns)

    def test_plain_kernel_between_our_calls_on_one_stream(self, new_stream):
        x = ng.zeros((6, 10), "complex64", stream=new_stream(blocking=False))
        kernels().add_position[(1, 1), (16, 16), x.stream](x.imag)
        rows, columns = np.indices(x.shape)
        expected = (2j * (100 * rows + columns)).astype("complex64")
        np.testing.assert_array_equal(ng.to_host(ng.scale(x, 2)), expected)

    def test_broadcast_view_in_a_plain_kernel(self):
        x, dense = mirror(Layout((4, 5), "float32", steps=(0, -1))), ng.empty(20, "float32")
        kernels().gather[1, 1](dense, x.device)
        assert_identical(ng.to_host(dense), x.host.ravel())


class TestCapsules:
    def test_device(self):
        assert ng.zeros(3, "float32").__dlpack_device__() == (2, ng.device_info().ordinal)

    @pytest.mark.parametrize(
        ("version", "name"),
        [(None, "dltensor"), ((0, 8), "dltensor"), ((1, 0), "dltensor_versioned")],
    )
    def test_legacy_and_versioned(self, torch, version, name):
        x = mirror(Layout((6, 10), "float32", steps=(2, 1), order=(1, 0)))
        capsule = x.device.__dlpack__(max_version=version)
        assert f'"{name}"' in repr(capsule)
        theirs = torch.from_dlpack(capsule)
        assert theirs.data_ptr() == address(x.device)
        assert_identical(theirs.cpu().numpy(), x.host)

    @pytest.mark.parametrize("version", [None, (1, 0)])
    def test_an_unused_capsule_lets_go(self, version):
        owner = mirror(Layout((N,), "float32")).described()
        alive, capsule = weakref.ref(owner), ng.asarray(owner).__dlpack__(max_version=version)
        del owner
        gc.collect()
        ng.synchronize()
        assert alive() is not None
        del capsule
        gc.collect()
        ng.synchronize()
        assert alive() is None

    def test_copy_on_request(self, torch):
        x = ng.to_device(constant(1))
        theirs = torch.from_dlpack(x.__dlpack__(max_version=(1, 0), copy=True))
        assert theirs.data_ptr() != address(x)
        assert_identical(theirs.cpu().numpy(), constant(1))

    def test_read_only_survives_a_round_trip(self):
        x = mirror(Layout((5,), "float32"))
        again = ng.asarray(OnlyDLPack(ng.asarray(x.described(readonly=True))))
        assert_identical(ng.to_host(again), x.host)
        with pytest.raises(ValueError, match="read-only"):
            ng.fill(again, 0)

    def test_pytorch_is_refused_a_reversed_view(self, torch):
        x = ng.to_device(np.arange(6.0).reshape(1, 6))
        for producer in x[:, ::-1], OnlyDLPack(x[:, ::-1]):
            with pytest.raises(BufferError, match="reversed.*copy"):
                torch.from_dlpack(producer)
        with contextlib.suppress(BufferError, TypeError, ValueError):  # Or it copies item by item.
            assert torch.as_tensor(x[:, ::-1], device="cuda").tolist() == [[5, 4, 3, 2, 1, 0]]
        assert torch.from_dlpack(x[:, ::-1], copy=True).tolist() == [[5, 4, 3, 2, 1, 0]]
        assert torch.from_dlpack(x[::-1]).tolist() == [[0, 1, 2, 3, 4, 5]]

    def test_an_old_consumer_is_refused_what_it_would_misuse(self):
        x = mirror(Layout((5,), "float32"))
        frozen = ng.asarray(x.described(readonly=True))
        for view, message in (frozen, "read-only"), (x.device[::-1], "reversed"):
            with pytest.raises(BufferError, match=message):
                view.__dlpack__()
            assert view.__dlpack__(copy=True)

    @pytest.mark.parametrize(("copy", "flags"), [(None, 1), (False, 1), (True, 2)])
    def test_the_flags_say_read_only_and_copied(self, copy, flags):
        frozen = ng.asarray(mirror(Layout((5,), "float32")).described(readonly=True))
        capsule = frozen.__dlpack__(max_version=(1, 0), copy=copy)
        pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
            ("PyCapsule_GetPointer", ctypes.pythonapi)
        )(capsule, b"dltensor_versioned")
        assert (ctypes.c_uint64 * 4).from_address(pointer)[3] == flags

    def test_strides_that_are_no_whole_number_of_items(self):
        with pytest.raises(BufferError):
            mirror(Layout((5,), "complex64", gap=4)).device.__dlpack__()


class TestTheirStreams:
    def check_runs_on(self, stall, stream, handle):
        """A fill on `stream` comes after a memset that is held back on `handle`."""
        from cuda.bindings import driver

        x = ng.zeros(N, "float32")
        pointer = address(x)

        def work():
            (status,) = driver.cuMemsetD32Async(pointer, 0, N, driver.CUstream(handle))
            assert status == driver.CUresult.CUDA_SUCCESS
            ng.fill(x, 2, stream=stream)

        run_stalled(stall, handle, work, lambda: ng.fill(x, 1))
        assert stream_of(x) == handle
        assert_identical(ng.to_host(x), constant(2))

    def test_stream_objects_and_raw_handles(self, peer, stall):
        stream = peer.new_stream()
        self.check_runs_on(stall, peer.handle(stream), peer.handle(stream))
        self.check_runs_on(stall, stream, peer.handle(stream))

    def test_cuda_core_stream(self, stall):
        from cuda.core import Device

        device = Device()
        device.set_current()
        stream = device.create_stream()
        self.check_runs_on(stall, stream, int(stream.handle))

    def test_default_streams(self, cuda, cupy, torch):
        x = ng.to_device(constant(1))
        defaults = [cuda.default_stream(), cupy.cuda.Stream.null, torch.cuda.default_stream()]
        for stream in [*defaults, cuda.per_thread_default_stream(), cupy.cuda.Stream.ptds]:
            x = ng.scale(x, 2, stream=stream)
        assert_identical(ng.to_host(x), constant(32))

    def test_the_default_is_their_current_stream(self, peer, new_stream):
        theirs, other = peer.new_stream(), new_stream()
        with peer.using(theirs):
            x = ng.asarray(peer.upload(constant(1)))
            assert stream_of(ng.scale(x, 2)) == peer.handle(theirs)
            assert stream_of(ng.fft.rfft(x)) == peer.handle(theirs)
            with ng.stream(other):
                assert stream_of(ng.scale(x, 2)) == int(other)

    @importers
    def test_a_view_follows_their_current_stream_at_every_call(self, peer):
        x = ng.asarray(peer.upload(constant(1)))
        for stream in (peer.new_stream(), peer.new_stream()):
            with peer.using(stream):
                assert stream_of(ng.fill(x[:], 2)) == stream_of(ng.copy(x)) == peer.handle(stream)
        assert stream_of(ng.copy(x)) in (0, 1)


class TestOrdering:
    """Both streams are non-blocking, so nothing but numbagpu's events can order them."""

    @pytest.fixture
    def scene(self, peer, new_stream):
        theirs, ours = peer.new_stream(), new_stream(blocking=False)
        with peer.using(theirs):
            x, seen, zeros, sevens = (peer.upload(constant(value)) for value in (0, 0, 0, 7))
            array = ng.zeros(N, "float32", stream=ours)
            ng.synchronize()
            yield SimpleNamespace(
                theirs=theirs, ours=ours, x=x, seen=seen, zeros=zeros, sevens=sevens, array=array
            )
        ng.synchronize()

    @pytest.mark.parametrize("wrap", [lambda x: x, ng.asarray], ids=["direct", "asarray"])
    def test_our_read_follows_their_write(self, peer, scene, stall, wrap):
        def work():
            peer.assign(scene.x, scene.sevens)
            ng.scale(wrap(scene.x), 2, out=scene.array, stream=scene.ours)

        run_stalled(
            stall, peer.handle(scene.theirs), work, lambda: peer.assign(scene.x, scene.zeros)
        )
        assert_identical(ng.to_host(scene.array), constant(14))

    def test_our_write_follows_their_read(self, peer, scene, stall):
        def work():
            peer.assign(scene.seen, scene.x)
            ng.fill(scene.x, 1, stream=scene.ours)

        run_stalled(
            stall, peer.handle(scene.theirs), work, lambda: peer.assign(scene.x, scene.sevens)
        )
        assert_identical(peer.download(scene.seen), constant(7))
        assert_identical(peer.download(scene.x), constant(1))

    def test_their_read_follows_our_write(self, peer, scene, stall):
        def work():
            ng.fill(scene.x, 3, stream=scene.ours)
            peer.assign(scene.seen, scene.x)

        run_stalled(stall, scene.ours, work, lambda: peer.assign(scene.x, scene.zeros))
        assert_identical(peer.download(scene.seen), constant(3))

    def test_their_write_follows_our_read(self, peer, scene, stall):
        def work():
            ng.copy(scene.x, out=scene.array, stream=scene.ours)
            peer.assign(scene.x, scene.zeros)

        run_stalled(stall, scene.ours, work, lambda: peer.assign(scene.x, scene.sevens))
        assert_identical(ng.to_host(scene.array), constant(7))

    @importers
    def test_dlpack_import_follows_their_write(self, peer, scene, stall):
        def work():
            peer.assign(scene.x, scene.sevens)
            ng.copy(OnlyDLPack(scene.x), out=scene.array, stream=scene.ours)

        run_stalled(
            stall, peer.handle(scene.theirs), work, lambda: peer.assign(scene.x, scene.zeros)
        )
        assert_identical(ng.to_host(scene.array), constant(7))

    @importers
    def test_dlpack_export_follows_our_write(self, peer, scene, stall):
        def work():
            ng.fill(scene.array, 3, stream=scene.ours)
            peer.assign(scene.seen, peer.from_dlpack(scene.array))

        run_stalled(stall, scene.ours, work, lambda: ng.fill(scene.array, 0, stream=scene.ours))
        assert_identical(peer.download(scene.seen), constant(3))

    def test_array_interface_names_a_stream_that_covers_our_write(self, cuda, cupy, new_stream):
        for _ in range(2):  # The first round loads kernels, which may outlast the delay.
            x = written_late(new_stream(blocking=False))
            assert_identical(cupy.asarray(x).get(), constant(7))
        x = written_late(new_stream(blocking=False))
        assert_identical(cuda.as_cuda_array(x).copy_to_host(), constant(7))

    @importers
    def test_a_dropped_operand_is_not_reused_before_we_read_it(self, peer, scene, stall):
        # With spare blocks in their pool, nothing allocates from the driver during the stall.
        spare = [2 * scene.sevens for _ in range(8)]
        del spare

        def work():
            ng.copy(2 * scene.sevens, out=scene.array, stream=scene.ours)
            for _ in range(4):
                _ = 2 * scene.zeros

        run_stalled(stall, scene.ours, work, lambda: ng.fill(scene.array, 0))
        assert_identical(ng.to_host(scene.array), constant(14))

    @importers
    @pytest.mark.parametrize("wrap", [lambda x: x, ng.asarray], ids=["direct", "asarray"])
    def test_a_call_runs_on_the_stream_that_is_current_then(self, peer, scene, stall, wrap):
        x, later = wrap(scene.x), peer.new_stream()

        def work():
            with peer.using(later):
                peer.assign(scene.x, scene.sevens)
                ng.scale(x, 2, out=x)
                peer.assign(scene.seen, scene.x)

        run_stalled(stall, peer.handle(later), work, lambda: peer.assign(scene.x, scene.zeros))
        assert_identical(peer.download(scene.seen), constant(14))
        assert_identical(peer.download(scene.x), constant(14))

    @importers
    @pytest.mark.parametrize("protocol", ["from_dlpack", "from_interface"])
    @pytest.mark.parametrize("where", ["in their block", "after it", "on a later stream"])
    def test_our_read_follows_their_write_to_our_array(self, peer, scene, stall, protocol, where):
        copied = ng.zeros(N, "float32", stream=scene.ours)
        theirs = getattr(peer, protocol)(scene.array)
        stream = peer.new_stream() if where == "on a later stream" else scene.theirs

        def work():
            with peer.using(stream):
                peer.assign(theirs, scene.sevens)
                with peer.using(peer.new_stream() if where == "after it" else stream):
                    ng.copy(scene.array, out=copied)

        run_stalled(stall, peer.handle(stream), work, lambda: ng.fill(scene.array, 0))
        assert_identical(ng.to_host(copied), constant(7))

    @importers
    def test_their_read_of_our_array_follows_our_later_write(self, peer, scene, stall):
        theirs = peer.from_dlpack(scene.array)

        def work():
            ng.fill(scene.array, 3)
            peer.assign(scene.seen, theirs)

        run_stalled(stall, scene.ours, work, lambda: ng.fill(scene.array, 0))
        assert_identical(peer.download(scene.seen), constant(3))

    def test_consumers_that_ignore_the_arrays_stream_follow_our_write(
        self, cuda, torch, new_stream
    ):
        for _ in range(2):
            x = written_late(new_stream(blocking=False))
            assert_identical(torch.as_tensor(x, device="cuda").cpu().numpy(), constant(7))
            x, seen = written_late(new_stream(blocking=False)), cuda.device_array(N, "float32")
            seen.copy_to_device(x)
            assert_identical(seen.copy_to_host(), constant(7))

    @pytest.mark.parametrize("is_default", [True, False])
    def test_a_plain_launch_is_ordered_on_any_stream(self, new_stream, stall, is_default):
        side, other = new_stream(blocking=False), 0 if is_default else new_stream(blocking=False)
        x, seen, later = (ng.zeros(N, "float32", stream=side) for _ in range(3))

        def work():
            ng.fill(x, 7)
            kernels().gather[1, 1, other](seen, x)
            ng.copy(seen, out=later)

        for held in side, other or side:
            run_stalled(stall, held, work, lambda: [ng.fill(each, 0) for each in (x, seen)])
            assert_identical(ng.to_host(later), constant(7))

    @importers
    @pytest.mark.parametrize("items", [N, 32 << 20])
    def test_our_array_is_not_reused_under_their_side_stream(self, peer, scene, stall, items):
        side = peer.new_stream()

        def work():
            theirs = peer.from_dlpack(ng.fill(ng.empty(items, "float32", stream=scene.ours), 7))
            with peer.using(side):
                peer.assign(scene.seen, theirs[:N])
            del theirs
            ng.fill(ng.empty(items, "float32", stream=scene.ours), 9)

        work()
        ng.synchronize()
        with stall(peer.handle(side)):
            work()
            time.sleep(0.05)
        ng.synchronize()
        assert_identical(peer.download(scene.seen), constant(7))


class TestTheirCalls:
    """A call on their arrays is one of their calls."""

    @importers
    def test_results_are_theirs_and_our_pool_is_not_used(self, peer):
        host = random_array((6, 1009), "complex64")
        x = peer.upload(host)
        ng.memory.trim()
        ng.memory.reset_peak()
        before = ng.memory.stats().peak
        results = {
            "scale": (ng.scale(x.T, 2), 2 * host.T),
            "irfft": (ng.fft.irfft(x, 1500), np.fft.irfft(host, 1500)),
            "einsum": (ng.einsum("ij,,kj->ik", x, np.float32(2), x), 2 * host @ host.T),
            "diagonal": (ng.einsum("ii->i", x[:, :6]), host.diagonal()),
            "transpose": (ng.transpose(x), host.T),
            "nothing": (ng.copy(x[:0]), host[:0]),
        }
        assert ng.memory.stats().peak == before
        for result, expected in results.values():
            assert type(result) is type(x)
            np.testing.assert_allclose(peer.download(result), expected, atol=1e-2)
        assert ng.asarray(results["scale"][0]).flags["F"]
        assert type(ng.graphed(lambda x: ng.scale(x, 2))(x)) is type(x)

    @importers
    @pytest.mark.parametrize("how", ["plain", "another stream", "a view", "launch"])
    def test_their_memory_is_free_as_soon_as_they_drop_it(self, peer, how, new_stream):
        used = (
            peer.torch.cuda.memory_allocated
            if isinstance(peer, PyTorch)
            else peer.cupy.get_default_memory_pool().used_bytes
        )
        gc.collect()
        before, x = used(), peer.upload(np.ones(1 << 20, "float32"))
        if how == "launch":
            ng.launch(kernels().gather, 1, 1, x[:4], x[4:8])
        else:
            stream = new_stream() if how == "another stream" else None
            ng.fft.rfft(ng.asarray(x) if how == "a view" else x, 1000003, stream=stream)
        del x
        assert used() == before

    def test_jax_may_donate_an_array_that_we_have_read(self, jax, new_stream):
        donate = jax.jit(lambda x: x + 1, donate_argnums=0)
        for _ in range(2):
            theirs, stream = jax.numpy.ones(N, "float32"), new_stream(blocking=False)
            kernels().sleep[1, 1, stream](50)
            ours = ng.scale(theirs, 2, stream=stream)
            assert_identical(np.asarray(donate(theirs)), constant(2))
            assert theirs.is_deleted()
            assert_identical(ng.to_host(ours), constant(2))


class TestTheirWorkInOurGraphs:
    def test_plain_launches_are_replayed(self, cuda):
        counts, last = cuda.to_device(np.zeros((1, 2), "float32")), cuda.device_array((1, 2))

        @ng.graphed
        def step(x):
            y = ng.scale(x, 2)
            kernels().add_position[1, (1, 2)](y)
            kernels().add_position[1, (1, 2)](counts)
            last.copy_to_device(y)
            return y

        for k in range(1, 4):
            assert ng.to_host(step(ng.fill(ng.empty((1, 2)), k))).tolist() == [[2 * k, 2 * k + 1]]
            assert counts.copy_to_host().tolist() == [[0, k]]
            assert last.copy_to_host().tolist() == [[2 * k, 2 * k + 1]]
        assert step.stats().hits == 2

    @importers
    def test_their_operations_are_replayed(self, peer):
        total, weights = peer.upload(constant(0)), peer.upload(constant(3))

        @ng.graphed
        def step(x):
            product = peer.from_dlpack(ng.scale(x, 2)) * weights
            total.__iadd__(product + 1)
            return ng.scale(product, 10)

        expected = 0
        for k in range(1, 4):
            with peer.using(peer.new_stream()):
                y = step(peer.upload(constant(k)))
                junk = [peer.upload(constant(-1)) for _ in range(8)]
                expected += 6 * k + 1
                assert_identical(peer.download(y), constant(60 * k))
                assert_identical(peer.download(total), constant(expected))
                assert all((peer.download(each) == -1).all() for each in junk)
            if isinstance(peer, PyTorch):
                peer.torch.cuda.empty_cache()
        assert step.stats().hits == 2

    def test_a_module_is_replayed_and_its_memory_comes_back(self, torch):
        layer = torch.nn.Sequential(torch.nn.Conv1d(2, 4, 3), torch.nn.GELU()).cuda()
        x = torch.randn(64, 2, 4096, device="cuda")
        step = ng.graphed(lambda x: ng.fft.rfft(layer(torch.from_dlpack(x))).abs().sort()[0])
        with pytest.raises(ValueError, match="detach"):
            step(x)
        with torch.no_grad():
            for k in range(1, 4):
                expected = torch.fft.rfft(layer(k * x)).abs().sort()[0]
                torch.testing.assert_close(step(k * x), expected, atol=1e-2, rtol=1e-3)
        assert step.stats().hits == 2
        del expected
        gc.collect()
        torch.cuda.empty_cache()
        reserved = torch.cuda.memory_reserved()
        step.invalidate()
        ng.synchronize()
        torch.cuda.empty_cache()
        assert torch.cuda.memory_reserved() < reserved

    def test_work_on_another_stream_is_refused(self, cupy, torch, new_stream):
        tensor, stream = torch.ones(4, device="cuda"), new_stream()

        def with_pytorch(x):
            with torch.cuda.stream(torch.cuda.Stream()):
                tensor.mul_(2)

        def with_cupy(x):
            with cupy.cuda.Stream(non_blocking=True):
                cupy.asarray(x).fill(2)

        def with_numba(x):
            kernels().add_position[1, (1, 2), stream](x)

        for function in with_pytorch, with_cupy, with_numba:
            with pytest.raises(ng.CaptureError, match="missing from the graph"):
                ng.graphed(function)(ng.zeros((1, 2)))
        assert tensor.tolist() == [1] * 4

    def test_a_result_outside_the_capture_is_not_put_in_its_memory(self, torch, new_stream):
        x, out = torch.ones(4, device="cuda"), torch.zeros(4, device="cuda")
        with ng.Graph():
            with pytest.raises(ng.CaptureError, match="pass out="):
                ng.scale(x, 2, stream=new_stream())
            ng.scale(x, 2, out=out, stream=new_stream())
        assert out.tolist() == [2] * 4

    def test_a_forked_stream_is_part_of_the_graph(self, torch):
        x, side = torch.ones(N, device="cuda"), torch.cuda.Stream()
        with ng.Graph() as graph:
            doubled = ng.scale(x, 2)
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                result = ng.scale(doubled + 1, 10)
            torch.cuda.current_stream().wait_stream(side)
        for k in 1, 2:
            x.fill_(k)
            graph.launch()
            assert result.unique().tolist() == [20 * k + 10]

    def test_a_plain_launch_in_their_graph_must_be_on_its_stream(self, cuda, torch):
        x, graph = ng.zeros((1, 2)), torch.cuda.CUDAGraph()
        kernels().add_position[1, (1, 2)](x)
        with torch.cuda.graph(graph):
            with pytest.raises(ng.CaptureError, match="missing from the graph"):
                kernels().add_position[1, (1, 2)](x)
            kernels().add_position[1, (1, 2), cuda.external_stream(ng.raw_stream())](x)
            torch.from_dlpack(x).mul_(2)
        graph.replay()
        assert ng.to_host(x).tolist() == [[0, 4]]


class TestUfuncs:
    @pytest.mark.parametrize("name", ["whole", "stepped", "transposed", "reversed"])
    def test_a_strided_out_is_written(self, name):
        from numba import guvectorize, vectorize

        @guvectorize(["void(float32[:], float32[:])"], "(n)->(n)", target="cuda")
        def reverse(row, out):
            for i in range(len(row)):
                out[i] = row[len(row) - 1 - i]

        @vectorize(["float32(float32)"], target="cuda")
        def double(x):
            return 2 * x

        for function, expected in (reverse, lambda x: x[..., ::-1]), (double, lambda x: 2 * x):
            x, out = (mirror(Layout((4, 6, 5), "float32")).apply(VIEWS[name]) for _ in range(2))
            function(x.device, out=out.device)
            assert_identical(out.written(), expected(x.host))
            x.assert_untouched()
