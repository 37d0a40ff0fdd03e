"""``launch`` and the other helpers for the caller's own kernels."""

import collections
import enum

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import cuda, types

import numbagpu as ng
from numbagpu import clusters
from numbagpu.jit import compiler
from numbagpu.runtime.devices import current_device
from tests.helpers import Described, mirror, noise
from tests.runtime.helpers import Producer
from tests.strategies import layouts

Pair = collections.namedtuple("Pair", "array shift")


class Colour(enum.IntEnum):
    RED = 5


@cuda.jit
def put(out, flag, value):
    if flag:
        out[0] = value


@cuda.jit
def twice(x, out):
    i, j = cuda.grid(2)
    if i < x.shape[0] and j < x.shape[1]:
        out[i, j] = 2 * x[i, j]


@cuda.jit
def shifted(pair, sizes, out):
    out[cuda.threadIdx.x] = pair.array[cuda.threadIdx.x] + pair.shift + sizes[1]


@cuda.jit
def reverse_through_shared(x):
    shared = cuda.shared.array(0, np.int32)
    shared[len(shared) - 1 - cuda.threadIdx.x] = x[cuda.threadIdx.x]
    cuda.syncthreads()
    x[cuda.threadIdx.x] = shared[len(shared) - len(x) + cuda.threadIdx.x]


@cuda.jit
def next_blocks_number(out):
    own = cuda.shared.array(32, np.int32)
    own[cuda.threadIdx.x] = 100 * cuda.blockIdx.x + cuda.threadIdx.x
    clusters.sync()
    other = clusters.shared_of(own, (clusters.block_rank() + 1) % clusters.block_count())
    out[cuda.blockIdx.x, cuda.threadIdx.x] = other[cuda.threadIdx.x]
    clusters.sync()


SCALARS = [
    *(3, -(2**63), 2**64 - 1, 0.1, True, 1 + 2j),
    *(np.int8(-3), np.uint16(65535), np.int32(-7), np.float32(0.1), np.complex64(1 - 2j)),
]


@pytest.mark.parametrize("value", SCALARS, ids=repr)
def test_scalars_keep_their_type_and_value(value):
    expected = np.array([value])
    out = ng.zeros(1, expected.dtype)
    ng.launch(put, 1, 1, out, True, value)
    ng.launch(put, 1, 1, out, False, expected.dtype.type(0))
    assert ng.to_host(out) == expected


@given(st.data(), st.sampled_from([(3, 5), (1, 4), (0, 2), (17, 9)]))
def test_any_views(data, shape):
    x = mirror(data.draw(layouts(shape, "float32", misaligned=False)), noise())
    out = mirror(data.draw(layouts(shape, "float32", misaligned=False)))
    ng.launch(twice, (3, 2), [8, 8], x.device, out.device)
    assert np.array_equal(out.written(), 2 * x.host)
    x.assert_untouched()


def test_tuples_and_enums():
    x, out = ng.to_device(np.arange(4)), ng.empty(4, "int64")
    for shift in 10, Colour.RED:
        ng.launch(shifted, 1, 4, Pair(x[::-1], shift), (1, 100), out)
        assert ng.to_host(out).tolist() == [100 + shift + k for k in (3, 2, 1, 0)]


def test_a_kernel_with_no_arguments_and_one_with_much_shared_memory():
    ng.launch(cuda.jit(lambda: None), 1, 1)
    x = ng.to_device(np.arange(64, dtype="int32"))
    for nbytes in 256, 256, ng.device_info().shared_memory_per_block:
        ng.launch(reverse_through_shared, 1, 64, x, shared_bytes=nbytes)
    assert ng.to_host(x).tolist() == list(range(64))[::-1]


@pytest.mark.parametrize("foreign", [False, True])
def test_ordering_and_lifetimes(foreign, new_stream, stall):
    first, second = new_stream(blocking=False), new_stream(blocking=False)
    x, out = ng.zeros((4, 4), "float32", stream=first), ng.empty((4, 4), "float32")
    ng.launch(twice, 1, (4, 4), ng.fill(x, 1), out)
    with stall(first):
        ng.fill(x, 4)
        ng.launch(twice, 1, (4, 4), Producer(x, first) if foreign else x, out, stream=second)
        del x
        ng.zeros((4, 4), "float32", stream=first)
    assert (ng.to_host(out) == 8).all()


def test_refusals_come_before_the_launch():
    out = ng.zeros(2, "int32")
    refusals = [
        (TypeError, "to_device", put, 1, 1, np.zeros(1), True, 1),
        (TypeError, "to_device", shifted, 1, 1, Pair(np.zeros(1), 1), (1, 1), out),
        (TypeError, "cuda.jit", lambda: None, 1, 1),
        (TypeError, "grid must be", put, 1.0, 1, out, True, 1),
        (ValueError, "grid is 0", put, 0, 1, out, True, 1),
        (ValueError, "block is 2048", put, 1, 2048, out, True, 1),
        (ValueError, "at most 1024 threads", put, 1, (64, 64), out, True, 1),
        (ValueError, "not aligned", put, 1, 1, Described(out, 1, (1,), (4,), "int32"), True, 1),
        (Exception, "readonly", put, 1, 1, Described(out, 0, (1,), (4,), "int32", True), True, 1),
    ]
    for error, message, *arguments in refusals:
        with pytest.raises(error, match=message):
            ng.launch(*arguments)
    for nbytes in -1, 1 << 20:
        with pytest.raises(ValueError, match="shared_bytes"):
            ng.launch(put, 1, 1, out, True, 1, shared_bytes=nbytes)
    assert not ng.to_host(out).any()


def test_clusters_are_refused_where_they_cannot_be(monkeypatch):
    out = ng.zeros(1, "int32")
    monkeypatch.setattr(current_device(), "has_clusters", True)
    for cluster, message in (2, "not a multiple"), ((3, 3, 3), "at most 16"), (0, "cluster is 0"):
        with pytest.raises(ValueError, match=message):
            ng.launch(put, (3, 3, 3), 1, out, True, 1, cluster=cluster)
    monkeypatch.setattr(current_device(), "has_clusters", False)
    with pytest.raises(ValueError, match="compute capability 9.0"):
        ng.launch(put, 2, 1, out, True, 1, cluster=2)
    assert out.item() == 0


def test_the_cluster_functions_compile_for_hopper():
    ng.device_info()
    ptx = compiler.compile_ptx(next_blocks_number.py_func, (types.int32[:, ::1],), (9, 0), 32)
    assert "mapa" in ptx
    assert compiler.assemble(ptx, (9, 0))


@pytest.mark.parametrize("size", [2, 8, 16])
def test_a_block_reads_its_neighbours_shared_memory(size):
    if not ng.device_info().has_clusters:
        pytest.skip("needs clusters")
    out = ng.empty((32, 32), "int32")
    with ng.Graph() as graph:
        ng.launch(next_blocks_number, 32, 32, out, cluster=size)
    neighbours = np.roll(np.arange(32).reshape(-1, size), -1, axis=1).reshape(-1, 1)
    for run in graph.launch, lambda: ng.launch(next_blocks_number, 32, 32, out, cluster=size):
        ng.fill(out, -1)
        run()
        assert np.array_equal(ng.to_host(out), 100 * neighbours + np.arange(32))


@pytest.mark.gpu
class TestAsNumbaDoes:
    def test_declared_signatures_convert(self):
        declared = cuda.jit(["void(f4[:], b1, f4)", "void(i2[:], b1, i2)"])(put.py_func)
        for dtype, value in ("float32", 1e300), ("float32", 3), ("int16", 70000):
            ours, theirs = ng.zeros(1, dtype), ng.zeros(1, dtype)
            ng.launch(declared, 1, 1, ours, True, value)
            declared[1, 1](theirs, True, value)
            assert ours.item() == theirs.item() != 0
        with pytest.raises(TypeError, match="no signature"):
            ng.launch(declared, 1, 1, ng.zeros(1, "int8"), True, 1)

    def test_records_dates_and_halves(self):
        record = np.dtype([("a", "i1"), ("b", "f8")], align=True)
        for value in np.timedelta64(5, "s"), np.datetime64("2020-02-02"), np.float16(0.1):
            out = cuda.device_array(1, value.dtype)
            ng.launch(put, 1, 1, out, True, value)
            assert out.copy_to_host()[0] == value

        @cuda.jit
        def add_fields(rows, row):
            rows[0].b += row.a

        rows = cuda.to_device(np.array([(1, 2.5), (4, 0)], record))
        ng.launch(add_fields, 1, 1, rows, rows[1])
        assert rows.copy_to_host()[0]["b"] == 6.5

    def test_a_debug_kernel_raises(self):
        @cuda.jit(debug=True, opt=False)
        def check(x):
            if x[0] <= 0:
                raise ArithmeticError

        ng.launch(check, 1, 1, ng.fill(ng.empty(1), 1))
        with pytest.raises(ArithmeticError):
            ng.launch(check, 1, 1, ng.zeros(1))

    def test_a_cooperative_kernel(self):
        @cuda.jit
        def rotate(x):
            value = x[(cuda.grid(1) + 32) % len(x)]
            cuda.cg.this_grid().sync()
            x[cuda.grid(1)] = value

        x = ng.to_device(np.arange(128))
        ng.launch(rotate, 4, 32, x)
        assert np.array_equal(ng.to_host(x), np.roll(np.arange(128), -32))

    def test_other_libraries_arrays(self):
        cupy, torch = pytest.importorskip("cupy"), pytest.importorskip("torch")
        out = torch.empty((3, 2), device="cuda")
        ng.launch(twice, 1, (3, 2), cupy.arange(6, dtype="float32").reshape(2, 3).T, out)
        assert out.tolist() == [[0, 6], [2, 8], [4, 10]]


@given(st.integers(0, 2**38))
def test_launch_dims_cover_the_items(n):
    grid, block = ng.launch_dims(n)
    assert grid >= 1
    assert (grid - 1) * block < max(n, 1) <= grid * block


@pytest.mark.parametrize("n", [-1, 2**40])
def test_launch_dims_refuse_what_no_grid_covers(n):
    with pytest.raises(ValueError, match="a grid covers"):
        ng.launch_dims(n)


def test_pointers_streams_and_workspaces(new_stream):
    spaces, stream = [ng.workspace(n) for n in (1, 300, 300)], new_stream()
    addresses = [ng.device_pointer(space) for space in spaces]
    assert len(set(addresses)) == 3
    assert not any(address % 256 for address in addresses)
    assert (spaces[1].dtype, spaces[1].shape) == ("uint8", (300,))
    assert ng.device_pointer(spaces[1][7:]) == addresses[1] + 7
    assert ng.device_pointer(ng.workspace(0)) == ng.raw_stream() == ng.raw_stream(0) == 0
    with ng.stream(stream):
        assert ng.raw_stream() == ng.raw_stream(stream) == int(stream.handle)
    with pytest.raises(TypeError, match="to_device"):
        ng.device_pointer(np.ones(1))
    with pytest.raises(ValueError, match="-1 bytes"):
        ng.workspace(-1)


def test_another_devices_array(emulator):
    with emulator.device(1):
        far = ng.zeros((1, 1), "float32")
    near = ng.zeros((1, 1), "float32")
    for call in lambda: ng.device_pointer(far), lambda: ng.launch(twice, 1, 1, near, far):
        with pytest.raises(ValueError, match="different devices"):
            call()
    ng.launch(twice, 1, 1, ng.fill(far, 2), far)
    assert far.item() == 4
