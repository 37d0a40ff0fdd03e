"""``@graphed`` gives what the plain function gives."""

import array
import collections
import concurrent.futures
import pickle
import random
import threading
import time
import types

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import numbagpu as ng
from numbagpu.runtime.streams import current_streams
from tests.helpers import Described, names_in_pickle
from tests.runtime.helpers import MIB, Producer, fresh_runtime  # noqa: F401


def counts(function):
    stats = function.stats()
    return stats.entries, stats.hits, stats.misses, stats.updates


def numbers(*values):
    return ng.to_device(np.array(values, "float32"))


def scaled(x, alpha=2.0):
    return ng.scale(ng.scale(x, alpha), 10.0)


def test_new_arrays_replay_and_the_caller_owns_each_result():
    f = ng.graphed(scaled)
    results = [f(numbers(k, 1)) for k in range(3)]
    assert [ng.to_host(y).tolist() for y in results] == [[0, 20], [20, 20], [40, 20]]
    assert counts(f) == (1, 2, 1, 0)
    assert f.__name__ == "scaled"


def test_new_scalars_update_the_one_graph():
    f, x = ng.graphed(scaled), numbers(1)
    results = [f(x, alpha) for alpha in (1.0, 1.0, 3.0, 0.0, -0.0, np.nan, np.nan)]
    assert [repr(y.item()) for y in results] == [
        "10.0",
        "10.0",
        "30.0",
        "0.0",
        "-0.0",
        "nan",
        "nan",
    ]
    assert counts(f) == (1, 1, 1, 2)


def test_a_number_that_keeps_changing_is_captured_once_it_repeats():
    def branching(library, x, k):
        library.scale(x, -1, out=x)
        return library.scale(x, k * k + 1) if k % 2 else library.copy(x[::-1])

    f, host = ng.graphed(branching), np.array([1, 2], "float32")
    x, seen = ng.to_device(host), []
    for k in 1, 2, 3, 4, 2, 2, 2, 5, 5:
        assert ng.to_host(f(ng, x, k)).tolist() == branching(ng.reference, host, k).tolist()
        seen.append(counts(f)[1::2])
    assert seen == [(0, 0), *[(0, 1)] * 4, (0, 2), (1, 2), (1, 3), (2, 3)]


def test_the_caller_owns_the_results_while_a_number_keeps_changing():
    x, buffer = numbers(1, 2), numbers(0, 0)
    f = ng.graphed(lambda x, k: (ng.scale(x, k, out=buffer), x[1:], x))
    results = [f(x, k) for k in range(5)]
    ng.fill(x, 0)
    assert [(a.item(0), b.item(), c is x) for a, b, c in results] == [
        (k, 2, True) for k in range(5)
    ]
    assert counts(f) == (1, 0, 1, 1)


@pytest.mark.parametrize("key", [np.s_[::2], np.s_[1:]])
def test_a_changing_number_still_finds_its_arrays_dense_and_aligned(key):
    f = ng.graphed(lambda x, k: (x.strides, x._address % 16))
    assert {f(numbers(1, 2, 3, 4)[key], k) for k in range(4)} == {((4,), 0)}


def test_a_changing_number_keeps_to_the_stream(new_stream, stall):
    f, x, stream = ng.graphed(scaled), numbers(1), new_stream(blocking=False)
    other = new_stream(blocking=False)
    for k in range(3):
        f(x, k, stream=stream)
    ng.fill(x, 1)  # Loading its kernel may wait for the device.
    with stall(other):
        ng.fill(x, 2, stream=other)
        y = f(x, 3, stream=stream)
    assert (y.stream, y.item()) == (stream, 60)
    # Beside PyTorch or CuPy, whose streams are not ordered with this one, it captures again.
    assert counts(f) == (1, 0, 1, 3 if current_streams.loaded() else 1)


@pytest.mark.emulated  # Beside PyTorch, whose stream is not ordered with this, it captures again.
def test_numbas_launches_that_name_no_stream_follow_a_changing_number(new_stream, monkeypatch):
    from numba.cuda.dispatcher import _Kernel

    streams, stream = [], new_stream(blocking=False)
    monkeypatch.setattr(_Kernel, "launch", lambda *args: streams.append(int(args[4].handle)))
    launch = _Kernel.launch
    f = ng.graphed(lambda k: _Kernel.launch(types.SimpleNamespace(debug=False), (), 1, 1, 0))
    for k in range(4):
        f(k, stream=stream)
    assert streams[2:] == [ng.raw_stream(stream)] * 2
    assert _Kernel.launch is launch


def test_a_changing_number_is_captured_if_foreign_work_would_not_be_ordered(new_stream):
    stream = new_stream(blocking=False)
    theirs = Producer(numbers(1), stream)
    f = ng.graphed(lambda k: ng.scale(theirs, k))
    assert [f(k).item() for k in range(4)] == [0, 1, 2, 3]
    assert counts(f) == (1, 0, 1, 3)


def test_the_arrays_that_a_graph_keeps_alive_count_up_to_a_bound():
    def retained(nbytes):
        weights = ng.empty(nbytes, "uint8")
        f = ng.graphed(lambda: ng.copy(weights[:: nbytes - 1]))
        f()
        return f.stats().retained_bytes // MIB

    assert [retained(n * MIB) for n in (2, 40)] == [2, 16]


def test_shapes_dtypes_and_options_have_graphs_of_their_own():
    f = ng.graphed(lambda x, *, twice: ng.scale(x, 1 + twice))
    for x in numbers(3), numbers(3, 3), numbers(3).astype("float64"):
        assert [f(x, twice=twice).item(0) for twice in (False, True, False)] == [3, 6, 3]
    assert counts(f) == (6, 3, 6, 0)


views = st.sampled_from([np.s_[:4], np.s_[4:], np.s_[2:6], np.s_[::2], np.s_[1::2], np.s_[:3:-1]])


@given(st.lists(st.tuples(views, views, st.sampled_from([2.0, 3.0])), min_size=1, max_size=4))
def test_writes_and_overlaps_have_their_plain_effect(calls):
    def shuffle(library, state, a, b, alpha):
        library.scale(a, alpha, out=a)
        library.copy(state[::-1], out=state)
        return {"b": [library.copy(b)], "a": a, "count": 2}

    host = np.arange(8, dtype="float32")
    x = ng.to_device(host)
    f = ng.graphed(lambda a, b, alpha: shuffle(ng, x[6:], a, b, alpha))
    for first, second, alpha in calls:
        a = x[first]
        result = f(a, a if first == second else x[second], alpha)
        expected = shuffle(ng.reference, host[6:], host[first], host[second], alpha)
        assert result["a"] is a
        assert result["count"] == 2
        assert np.array_equal(ng.to_host(result["b"][0]), expected["b"][0])
        assert np.array_equal(ng.to_host(x), host)


def test_an_array_that_is_only_read_is_not_written_back(emulator):
    f, x = ng.graphed(scaled), numbers(1)
    f(x)
    before = emulator.calls.copy()
    f(x)
    calls = emulator.calls - before
    assert (calls["cuLaunchKernelEx"], calls["cuGraphLaunch"], calls["cuEventRecord"]) == (2, 1, 0)


def test_a_read_only_argument_stays_so():
    x = numbers(1, 2)
    frozen = Described(x, 0, (2,), (4,), "float32", readonly=True)
    assert ng.to_host(ng.graphed(scaled)(frozen)).tolist() == [20, 40]
    with pytest.raises(ValueError, match="read-only"):
        ng.graphed(lambda x: ng.fill(x, 0))(frozen)


@pytest.mark.usefixtures("prompt_release")
def test_invalidation_and_the_bounded_cache():
    factor = [2.0]
    f, x = ng.graphed(lambda x: ng.scale(x, factor[0])), ng.fill(ng.empty(MIB // 4, "float32"), 1)
    before = ng.memory.stats().in_use
    assert f(x).item(0) == 2
    assert ng.cache.stats().retained_bytes == f.stats().retained_bytes >= 2 * MIB
    factor[0] = 3.0
    f.invalidate()
    assert (ng.cache.stats().entries, ng.memory.stats().in_use) == (0, before)
    assert f(x).item(0) == 3
    ng.cache.resize(2)
    assert [f(x[:n]).item(0) for n in range(1, 6)] == [3] * 5
    assert f.stats().entries == 2
    ng.cache.resize(0)
    assert f(x).item(0) == 3


def test_streams_methods_and_nesting(new_stream):
    class Model:
        @ng.graphed
        def step(self, x, stream):
            assert ng.raw_stream(stream) == ng.raw_stream(x.stream) == ng.raw_stream()
            return ng.graphed(scaled)(x)

    stream, x = new_stream(blocking=False), numbers(1)
    y = Model().step(x, stream=stream)
    assert (y.stream, y.item()) == (stream, 20)
    with ng.Graph() as graph:
        y = Model().step(x)
    ng.fill(x, 2)
    graph.launch()
    assert y.item() == 40


def test_a_stream_passed_by_position(new_stream):
    f = ng.graphed(lambda x, stream, alpha: ng.scale(x, alpha, stream=stream))
    for stream in new_stream(), new_stream():
        y = f(numbers(1), stream, 2)
        assert (y.stream, y.item()) == (stream, 2)
    assert counts(f) == (1, 1, 1, 0)
    with pytest.raises(TypeError, match="pass it once"):
        f(y, stream, 2, stream=stream)


@pytest.mark.parametrize("overlapping", [False, True])
def test_another_stream_is_obeyed_within_a_capture(overlapping, new_stream):
    f, x = ng.graphed(lambda x, out: ng.scale(x, 2, out=out)), numbers(1)
    out, stream = x[:] if overlapping else numbers(0), new_stream(blocking=False)
    with ng.Graph():
        f(x, out, stream=stream)
    assert out.item() == 2


def test_threads_share_one_graph(new_stream):
    f = ng.graphed(scaled)

    def work(k):
        with ng.stream(new_stream(blocking=False)):
            return [f(numbers(k, j)) for j in range(5)]

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for k, results in enumerate(pool.map(work, range(4))):
            assert [ng.to_host(y).tolist() for y in results] == [[20 * k, 20 * j] for j in range(5)]
    assert counts(f) == (1, 19, 1, 0)


def test_results_that_could_not_be_handed_over_are_refused():
    x = numbers(1)
    for wrap in (
        lambda y: types.SimpleNamespace(y=y),
        lambda y: [{"inner": collections.OrderedDict(y=y)}],
        lambda y: lambda: y,
    ):
        with pytest.raises(TypeError, match="cannot return arrays inside"):
            ng.graphed(lambda x, wrap: wrap(ng.copy(x)))(x, wrap)
    model = types.SimpleNamespace(weights=x)
    assert ng.graphed(lambda x: (model, ng.copy(x)))(x)[0] is model


def test_errors():
    f = ng.graphed(scaled)
    with pytest.raises(TypeError, match="to_device"):
        f(np.ones(3))
    with pytest.raises(TypeError, match="cannot take a set"):
        f(numbers(1), {1})
    with pytest.raises(ng.CaptureError):
        ng.graphed(lambda x: x.item())(numbers(1))
    assert counts(f) == (0, 0, 0, 0)


class Simulation:
    """Each method reads or changes its state in another way."""

    gain = 2.0

    def __init__(self):
        self.state, self.history, self.taps = numbers(1), [], np.array([2.0])
        self.options, self.steps = {"inner": types.SimpleNamespace(gain=2.0)}, 0

    @property
    def doubled(self):
        return self.helper()

    def helper(self):
        return ng.scale(self.state, self.gain)

    def advance(self):
        self.state = ng.scale(self.state, 2.0)
        return self.state

    def count(self):
        self.steps += 1
        return ng.scale(self.state, self.steps)

    def log(self):
        self.history.append(ng.scale(self.state, 2.0, out=self.state).copy())
        return self.history[0]

    def set_up_once(self):
        if not hasattr(self, "weights"):
            self.weights = ng.scale(self.state, 3.0)
        return ng.scale(self.weights, 2.0, out=self.weights)

    def read(self):
        return ng.scale(ng.scale(self.doubled, self.options["inner"].gain), float(self.taps[0]))


@pytest.mark.parametrize("name", ["advance", "count", "log", "set_up_once"])
@pytest.mark.parametrize("is_bound", [False, True])
def test_a_method_that_changes_its_object_gives_what_the_plain_one_does(name, is_bound):
    ours, plain = Simulation(), Simulation()
    f = ng.graphed(getattr(ours if is_bound else Simulation, name))
    for _ in range(5):
        assert (f() if is_bound else f(ours)).item() == getattr(plain, name)().item()
    assert ours.state.item() == plain.state.item()
    assert counts(f)[1:] == ((3, 1, 1) if name == "set_up_once" else (0, 1, 1))


CHANGES = {
    "an array": lambda s: setattr(s, "state", numbers(5)),
    "a number that hides the class's": lambda s: setattr(s, "gain", 5.0),
    "an attribute within a dict": lambda s: setattr(s.options["inner"], "gain", 5.0),
    "an item": lambda s: s.options.update(inner=types.SimpleNamespace(gain=5.0)),
    "a NumPy array": lambda s: s.taps.fill(5),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_to_what_a_method_reads_is_seen(name):
    f, simulation = ng.graphed(Simulation.read), Simulation()
    for _ in range(2):
        assert f(simulation).item() == 8
        simulation.steps += 1  # Which it does not read.
    CHANGES[name](simulation)
    for _ in range(2):
        assert f(simulation).item() == simulation.read().item() != 8
    assert counts(f) == (1, 2, 1, 1)


GAIN = 2.0


def test_closures_and_globals_are_seen_too(monkeypatch):
    offset, calls = 1.0, []

    @ng.graphed
    def f(x):
        calls.append(None)
        return ng.scale(x, GAIN + offset)

    x = numbers(1)
    assert [f(x).item(), f(x).item(), len(calls)] == [3, 3, 1]
    offset = 2.0
    assert f(x).item() == 4
    monkeypatch.setitem(globals(), "GAIN", 5.0)
    assert f(x).item() == 7


def test_our_own_call_on_another_stream_is_refused(new_stream):
    other, x = new_stream(), numbers(1)
    with pytest.raises(ng.CaptureError, match="missing from the graph"):
        ng.graphed(lambda: ng.scale(x, 2, out=x, stream=other))()
    assert x.item() == 1


def test_a_new_attribute_and_a_long_history_count_as_changes():
    def count(simulation):
        simulation.calls = getattr(simulation, "calls", 0) + 1
        return ng.scale(simulation.state, simulation.calls)

    f, g, simulation = ng.graphed(count), ng.graphed(Simulation.log), Simulation()
    assert [f(simulation).item() for _ in range(4)] == [1, 2, 3, 4]
    simulation.history += [None] * 300
    for _ in range(4):
        g(simulation)
    assert [x.item() for x in simulation.history[300:]] == [2, 4, 8, 16]


def test_a_capture_that_does_not_run_leaves_the_state_as_it_was():
    def step(simulation, x, out):
        simulation.history.append(simulation.advance())
        simulation.steps += 1
        return ng.fft.fft(ng.scale(x, 2, out=out))

    for x in ng.zeros(179, "complex64"), ng.zeros(8, "complex64"):  # One needs a second start.
        simulation = Simulation()
        ng.graphed(step)(simulation, x, x.copy() if len(x) > 8 else x[:])
        assert ([y.item() for y in simulation.history], simulation.steps) == ([2], 1)
    with pytest.raises(TypeError):
        ng.graphed(step)(simulation, x, "no array")
    assert (simulation.state.item(), simulation.steps) == (2, 1)


@ng.graphed
def doubled(x):
    return ng.scale(x, 2)


def test_one_that_can_be_imported_pickles_by_its_own_name():
    data = pickle.dumps(doubled)
    assert names_in_pickle(data) == {f"{__name__}.doubled"}
    assert pickle.loads(data) is doubled


def test_one_that_is_sent_by_value_names_only_the_decorator(new_stream):
    cloudpickle = pytest.importorskip("cloudpickle")
    function = ng.graphed(lambda x: x[::-1])
    x, stream = ng.to_device([1, 2]), new_stream()
    for _ in range(2):  # What was loaded can be sent on.
        function(x)
        data = cloudpickle.dumps(function)
        ours = {name for name in names_in_pickle(data) if name.startswith("numbagpu")}
        assert ours == {"numbagpu.graphed"}
        function = pickle.loads(data)
        result = function(x, stream=stream)
        assert ng.to_host(result).tolist() == [2, 1]
        assert ng.raw_stream(result.stream) == ng.raw_stream(stream)
        assert (function.stats().entries, function.stats().misses) == (1, 1)
        function.invalidate()
        assert function.stats().entries == 0


@pytest.mark.parametrize("make", [list, np.array])
def test_a_change_inside_a_large_table_is_seen(make):
    table = make([1.0] * 257)
    f = ng.graphed(lambda x: ng.scale(x, table[0]))
    f(x := numbers(1))
    table[0] = 5.0
    assert f(x).item() == 5


@pytest.mark.parametrize("wrap", [ng.graphed, ng.fuse])
@pytest.mark.parametrize(
    "make", [scipy.sparse.csr_array, np.poly1d, lambda x: array.array("d", x), memoryview]
)
def test_a_change_inside_a_host_librarys_object_is_seen(wrap, make):
    table = make(np.ones(1))
    f = wrap(lambda x: x * float(table[0]))
    f(x := numbers(1))
    table[0] = 5.0
    assert f(x).item() == 5


def test_a_change_inside_a_host_tensor_or_an_optimizer_is_seen():
    torch = pytest.importorskip("torch")
    gain = torch.ones(())
    optimizer = torch.optim.SGD([torch.ones(1)], lr=1.0)
    by_gain = ng.graphed(lambda x: x * float(gain))
    by_rate = ng.graphed(lambda x: x * optimizer.param_groups[0]["lr"])
    x = numbers(1)
    assert (by_gain(x).item(), by_rate(x).item()) == (1, 1)
    gain.fill_(5)
    optimizer.param_groups[0]["lr"] = 7.0
    assert (by_gain(x).item(), by_rate(x).item()) == (5, 7)


def test_pytorchs_modules_and_operators_do_not_prevent_a_graph():
    torch = pytest.importorskip("torch")
    kept = torch.nn.Sequential(torch.nn.GELU()), torch.ops.aten.add, torch.channels_last
    f = ng.graphed(lambda x: x * len(kept))
    assert [f(numbers(1)).item() for _ in range(2)] == [3, 3]
    assert f.stats().hits == 1


def test_a_lock_and_a_named_tuple_do_not_prevent_a_graph():
    lock, gain = threading.Lock(), collections.namedtuple("Gain", "factor")

    @ng.graphed
    def f(x):
        with lock:
            return x * gain(3.0).factor

    assert [f(numbers(1)).item() for _ in range(2)] == [3, 3]
    assert f.stats().hits == 1


RNG, now = np.random.default_rng(), time.perf_counter


@pytest.mark.parametrize("wrap", [ng.graphed, ng.fuse])
@pytest.mark.parametrize(
    "draw",
    [
        lambda: random.gauss(),
        lambda: np.random.rand(),
        lambda: RNG.normal(),
        lambda: time.perf_counter() % 1,
        lambda: now() % 1,
    ],
)
def test_random_numbers_and_clocks_are_read_at_every_call(wrap, draw):
    f, x = wrap(lambda x: x * draw()), ng.ones(1, dtype="float64")
    assert len({f(x).item() for _ in range(4)}) == 4
