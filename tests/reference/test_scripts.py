"""The same code under both imports, and what the reference's graphs and kernels guarantee."""

import math
import pickle
import threading

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import numbagpu
from numbagpu import reference as ref

cuda = pytest.importorskip("numba.cuda")
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

FLOATS = np.float32([[1, np.nan, 0], [1, -2, 0]])
INTEGERS = np.int8([[100, -1, 0], [100, -2, 1]])
CALLS = {
    "divide": lambda ng, x, i: (ng.divide(x, 0), i // 0),
    "pow": lambda ng, x, i: (ng.pow(i, i[::-1]), i ** i[::-1]),
    "round": lambda ng, x, i: ng.round(i),
    "where": lambda ng, x, i: ng.where(i, x, 2, out=ng.empty((2, 2, 3))),
    "vectorize": lambda ng, x, i: ng.vectorize(lambda a: math.floor(math.sin(a)))(x),
    "clip": lambda ng, x, i: ng.clip(i, -1000, 5),
    "sum": lambda ng, x, i: (ng.sum(i), ng.count_nonzero(i)),
    "var": lambda ng, x, i: ng.var(x, 0, correction=2),
    "mean": lambda ng, x, i: ng.mean(x[:0]),
    "cumulative_sum": lambda ng, x, i: ng.cumulative_sum(i, 1, include_initial=True),
    "argsort": lambda ng, x, i: ng.argsort(x, None, descending=True),
    "bfloat16": lambda ng, x, i: ng.add(ng.astype(x, ml_dtypes.bfloat16), i),
    "creation": lambda ng, x, i: (ng.arange(1, 7, 2), ng.full(2, 0.5, device=x.device)),
    "views": lambda ng, x, i: (*ng.unstack(x[0]), ng.flip(x[0, 0, ...]), ng.moveaxis(i, 0, 1)),
}


def check_equal(found, expected):
    for x, y in zip(found, expected, strict=True):
        assert isinstance(x, ref.Array)
        x, y = ref.to_host(x), numbagpu.to_host(y)
        assert (x.dtype, x.shape) == (y.dtype, y.shape)
        assert_allclose(x.astype(complex), y.astype(complex), rtol=1e-5, atol=1e-5)


@pytest.mark.usefixtures("new_stream")
@pytest.mark.parametrize("name", CALLS)
def test_functions_agree_with_the_device(name):
    results = [
        CALLS[name](ng, ng.to_device(FLOATS), ng.to_device(INTEGERS)) for ng in (ref, numbagpu)
    ]
    check_equal(*(x if isinstance(x, tuple) else (x,) for x in results))


@cuda.jit(device=True)
def mirrored(k):
    return cuda.blockDim.x - 1 - k


@cuda.jit
def reverse_blocks(x, gain):
    held = cuda.shared.array(4, np.float32)
    held[cuda.threadIdx.x] = x[cuda.grid(1)]
    cuda.syncthreads()
    x[cuda.grid(1)] = held[mirrored(cuda.threadIdx.x)] * gain


def script(ng):
    @ng.vectorize
    def soft(x, t):
        return x - t if x > t else 0 * x

    @ng.fuse
    def energy(x, t):
        return (soft(x, t) ** 2).sum()

    @ng.graphed
    def advance(x):
        x += 1
        return x[:2]

    x = ng.arange(8, dtype=ng.float32)
    with ng.Graph() as graph:
        ng.launch(reverse_blocks, 2, 4, x, 0.5)
        x += 1
        total = energy(x, 2.0)
        x[0] = x[7]
    results = [ng.copy(x)]
    for _ in range(2):
        graph.launch()
        results += [ng.copy(total), advance(x)]
    assert (advance.stats().misses, advance.stats().hits) == (1, 1)
    return [*results, x]


@pytest.mark.usefixtures("new_stream")
def test_a_whole_script_agrees_with_the_device():
    check_equal(script(ref), script(numbagpu))


STEPS = """
y = x.T.reshape(-1) * x[0, 1]
y = x.astype('int8').argmax(axis=0) + x.std()
y = np.concatenate([x, x.copy()]).cumsum()
y = ng.fft.irfft(ng.fft.rfft(x), 3) @ x.T
y = ng.fft.Plan((2, 3), 'float64', kind='rfft').execute(x)
y = ng.einsum('ij->i', x) + ng.asarray([x[0, 0], x[1, 1]])
y = ng.zeros(3); y += x[0]; y[1:] -= 1
y = x; x[x > 2] = 0; x.sort()
y = x; x.real = x[::-1]; np.add.at(x, (0, 0), 1)
y = x; np.copyto(x[0], x[1]); ng.fft.fftshift(x, out=x); x[1].fill(3)
y = sum(row * k for k, row in enumerate(x))
y = ng.vectorize(lambda a: a + 1)(x, out=x)
"""


@pytest.mark.parametrize("step", STEPS.strip().splitlines())
def test_a_graph_replays_what_its_block_did_not_run(step):
    x = ref.ones((2, 3))
    with ref.Graph() as graph:
        exec(step, recorded := {"ng": ref, "np": np, "x": x})
    assert_array_equal(x, 1)
    for data in np.random.default_rng(0).uniform(0, 5, (2, 2, 3)):
        x[...] = data
        graph.launch()
        exec(step, eager := {"ng": ref, "np": np, "x": ref.to_device(data)})
        assert_array_equal(recorded["y"], eager["y"], strict=True)
        assert_array_equal(x, eager["x"])


REFUSED = """float(x[0]); bool(x.any()); x.tolist(); x[x > 0]; x[[0]]; x.__setitem__([0], 1); x.flat
x[: i.sum()]; ng.nonzero(x); np.unique(x); np.allclose(x, x); ng.to_host(x); ng.asarray([1])
ng.synchronize(); ng.Graph().__enter__(); pickle.dumps(x); ng.repeat(x, i); np.where(x)
np.asanyarray(x, int)"""


@pytest.mark.parametrize("step", REFUSED.replace("\n", "; ").split("; "))
def test_what_cannot_be_recorded_raises(step):
    names = {"ng": ref, "np": np, "pickle": pickle, "x": ref.ones(2), "i": ref.arange(2)}
    with pytest.raises(ref.CaptureError), ref.Graph():
        eval(step, names)
    assert float(ref.ones(())) == 1


def test_a_graph_has_the_devices_life_cycle():
    x, host = ref.ones(2), ref.pinned_empty(2)
    with ref.Graph() as graph:
        y = x + ref.to_device(host)
        ref.to_host(y, out=host)
        other = threading.Thread(target=ref.fill, args=(x, 5), kwargs={"stream": graph.stream})
        other.start(), other.join()
    flat = y.reshape(-1)
    for read in (y.tolist, lambda: y[0], lambda: ref.to_host(flat[1:])):
        with pytest.raises(ref.CaptureError, match="launch"):
            read()
    with pytest.raises(KeyError), graph.update():
        x += 100
        raise KeyError
    host[...] = 2
    graph.launch()
    assert (host.tolist(), x.tolist()) == ([3, 3], [5, 5])
    with graph.update():
        x += 1
    graph.launch()
    assert x.tolist() == [6, 6]
    graph.close()
    with pytest.raises(ref.CaptureError, match="closed"):
        graph.launch()


def test_arrays_stay_numpys():
    x = ref.arange(3.0)
    assert type(ref.exp(np.ones(2))) is type(ref.to_host(x)) is np.ndarray
    assert type(x[0]) is type(x.sum()) is type(np.median(x)) is np.float64
    assert pickle.loads(pickle.dumps((ref.exp, x)))[0] is ref.exp
    assert (x * np.ma.masked_equal([1, 2, 3], 2)).mask.tolist() == [False, True, False]


def test_a_fused_function_cannot_branch():
    with pytest.raises(TypeError, match="branch"):
        ref.fuse(lambda x: x if x.sum() > 0 else -x)(ref.ones(2))


def test_a_vectorized_function_sees_new_values_and_never_raises():
    def shifted(x, unused=None):
        return x // 0 + offset

    function = ref.vectorize(lambda x: shifted(x))
    for offset in (1, 2):
        assert_array_equal(function(np.int8([4])), np.int64([offset]), strict=True)


def test_kernels_have_warps_atomics_and_numbas_integers():
    @cuda.jit
    def kernel(x, total, roots):
        k = cuda.grid(1)
        if k >= 64:
            return
        spare = cuda.shared.array(0, np.int32)
        spare[k] = value = x[k] + x[k]
        cuda.syncthreads()
        for delta in (16, 8, 4, 2, 1):
            value += cuda.shfl_down_sync(0xFFFFFFFF, value, delta)
        if cuda.laneid == 0:
            cuda.atomic.add(total, 0, value)
        x[k], roots[0] = spare[63 - k], math.sqrt(-1.0)

    x, total, roots = ref.full(64, 200, "uint8"), ref.zeros(1, "int32"), ref.zeros(1)
    ref.launch(kernel, 1, 70, x, total, roots, shared_bytes=256)
    assert (total[0], x[0], math.isnan(roots[0])) == (64 * 400, 400 - 256, True)


def test_a_kernels_errors_reach_the_caller():
    with pytest.raises(IndexError, match="thread 3 of block 0"):
        ref.launch(reverse_blocks, 1, 4, ref.ones(3), 1)
    with pytest.raises(NotImplementedError, match="cuda.cg"):
        ref.launch(cuda.jit(lambda: cuda.cg.this_grid().sync()), 1, 2)
    with pytest.raises(TypeError, match="cuda.jit"):
        ref.launch(print, 1, 1)


@pytest.mark.parametrize("copy", [None, False, True])
@pytest.mark.parametrize("dtype", [None, "float32", "float64"])
@pytest.mark.parametrize("source", ["host", "buffer", "array", "dlpack"])
def test_asarray_shares_memory_only_where_the_device_does(source, dtype, copy):
    def outcome(ng):
        host = np.zeros((2, 3, 4), "float32")
        x = (ng.to_device(host) if source == "array" else host).transpose(1, 0, 2)
        try:
            if source == "dlpack":
                y = ng.from_dlpack(x, copy=copy)
            else:
                y = ng.asarray(memoryview(x) if source == "buffer" else x, dtype, copy=copy)
        except ValueError as error:
            return str(error)
        ng.fill(y, 1)
        return y is x, y.dtype, y.strides, x.tolist()

    assert outcome(ref) == outcome(numbagpu)
