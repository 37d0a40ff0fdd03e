"""A fused function gives what it would give undecorated, in fewer kernels."""

import copy
import dataclasses
import gc
import math
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import cuda

import numbagpu as ng
from numbagpu.runtime.dispatch import launcher
from tests.helpers import assert_same_form, assert_same_strides, random_array


def arrays(*shapes, dtype="float32"):
    return [random_array(shape, dtype, seed) for seed, shape in enumerate(shapes)]


def check(function, fused, *arguments):
    """``function(xp, ...)`` in NumPy against ``fused``, in results and in what they write."""
    given = [ng.to_device(x) if isinstance(x, np.ndarray) else x for x in arguments]
    own = [x.copy("K") if isinstance(x, np.ndarray) else x for x in arguments]
    found, expected = fused(*given), function(np, *own)
    found, expected = ((x if isinstance(x, tuple) else (x,)) for x in (found, expected))
    for x, y in zip([*found, *given], [*expected, *own], strict=True):
        if isinstance(y, np.ndarray | np.generic):
            assert_same_form(x, y)
            np.testing.assert_allclose(ng.to_host(x), y, rtol=1e-4, atol=1e-4)
        else:
            assert x == y


def counted(function):
    """Its fused form, and a list that gains an item at each trace."""
    traces = []

    def traced(*arguments):
        traces.append(1)
        return function(ng, *arguments)

    return ng.fuse(traced), traces


def softmax(xp, a, b):
    e = xp.exp(a - xp.max(a, axis=1, keepdims=True))
    e /= e.sum(axis=1, keepdims=True)
    return e


def in_place(xp, a, b):
    step = a * b
    a[...] = a + step


def stencil(xp, a, b):
    d = a * b
    return d[1:-1, 2:] + d[1:-1, :-2] + d[2:, 1:-1] + d[:-2, 1:-1] - 4 * d[1:-1, 1:-1]


def halved_ends(xp, a, b):
    total = (a * b).sum(axis=0)
    total[::7] /= 2
    return total


KERNELS = {
    "elementwise": (lambda xp, a, b: xp.where(a > 0, a * b + 1, b[0]), 1),
    "into a sum": (lambda xp, a, b: xp.sum(abs(a * b) ** 2, axis=-1) * 3 + a[:, 0], 1),
    "views of both sides": (lambda xp, a, b: (a - b).T[1:].max(axis=0)[None, ::2] * 2, 1),
    "a reshape": (lambda xp, a, b: (a * b).reshape(-1).argmax(), 1),
    "a reshape that copies": (lambda xp, a, b: (a * b).T.reshape(-1) + 1, 2),
    "two maps": (lambda xp, a, b: (a + b, (a > b).astype("int8")), 1),
    "three reductions": (lambda xp, a, b: (a.min(axis=0), b.var(axis=0), a.argmax(axis=0)), 1),
    "a ratio of sums": (lambda xp, a, b: (a * a).sum() / abs(b).mean(), 1),
    "other extents": (lambda xp, a, b: a.sum() + b[0].sum(), 2),
    "nested": (lambda xp, a, b: a.sum(axis=0).max(), 2),
    "a result that is used again": (lambda xp, a, b: (m := a.mean(axis=0), a - m), 2),
    "softmax": (softmax, 3),
    "in place": (in_place, 1),
    "stencil": (stencil, 1),
}


@pytest.mark.parametrize("case", KERNELS)
def test_the_number_of_kernels_and_one_trace_for_all_shapes(case, launches):
    function, count = KERNELS[case]
    fused, traces = counted(function)
    _, kernels = launches(lambda: check(function, fused, *arrays((6, 8), (6, 8))))
    assert len(kernels) == count
    check(function, fused, *arrays((9, 12), (9, 12)))
    assert len(traces) == 1


def test_what_has_been_stored_is_not_computed_again(launches):
    _, kernels = launches(lambda: check(halved_ends, counted(halved_ends)[0], *arrays((6, 8), 8)))
    assert kernels.count("reduction") == 1


@st.composite
def programs(draw):
    """Lines over square arrays, with views, reductions and writes in any order."""
    names, lines = ["a", "b"], []
    for number in range(draw(st.integers(1, 7))):
        x, y = (draw(st.sampled_from(names)) for _ in range(2))
        values = [f"{x} + {y}", f"{x} * n - {y}[::-1]", f"{x}.T", f"{x}[::-1]", f"{x}.copy()"]
        values += [
            f"{x} - {y}.max(axis=0)",
            f"xp.cumsum({x}, 0)",
            f"{x}.T.reshape(2, 8).reshape(4, 4)",
        ]
        writes = [f"{x} += {y}", f"{x}[1:] = {y}[:-1] * 2", f"{x}[...] = {y}.T", f"{x}[0] = n"]
        writes += [f"{x}[{y} > 0] = 1"]
        if draw(st.integers(0, 2)):
            value = draw(st.sampled_from(values)).replace(f"xp.cumsum({x}, 0)", f"{x}.cumsum(0)")
            names.append(f"t{number}")
            lines.append(f"t{number} = {value}")
        else:
            lines.append(draw(st.sampled_from(writes)))
    results = draw(st.lists(st.sampled_from(names), min_size=1, max_size=3))
    return "\n    ".join(["def function(xp, a, b, n):", *lines, f"return {', '.join(results)}"])


@pytest.mark.parametrize("round", range(2))
@given(programs())
def test_any_program_traced_and_replayed(round, text):
    exec(text, scope := {})
    fused, _ = counted(function := scope["function"])
    for n in 2, 3 + round:
        check(function, fused, *(x >> 56 for x in arrays((4, 4), (4, 4), dtype="int64")), n)


def test_numbers_are_given_at_run_time(monkeypatch):
    def function(xp, a, gain, n):
        return a * (2 * gain + 1) / np.sqrt(n) + (n if gain > 0 else -n), n + 1

    (a,), (fused, traces) = arrays(8), counted(function)
    for gain, n in (0.5, 1), (7.0, 4):
        check(function, fused, a, gain, n)
        monkeypatch.setattr(launcher, "_load", lambda *_: pytest.fail("a kernel was loaded"))
    assert len(traces) == 1
    check(function, fused, a, -1.0, 4)
    assert len(traces) == 2


def test_numbers_and_shapes_that_python_looks_at():
    def function(xp, a, axis, k):
        assert isinstance(k, int)
        for _ in range(k):
            a = a * math.cos(k)
        return a[k:].sum(axis=axis) / a.shape[0]

    fused, _ = counted(function)
    for shape, axis, k in ((4, 4), 0, 1), ((4, 4), 1, 1), ((4, 4), 1, 2), ((8, 4), 1, 2):
        check(function, fused, *arrays(shape), axis, k)


def test_other_calls_run_between_the_kernels():
    def function(xp, a, b):
        spectrum = xp.fft.rfft(a * b, axis=-1)
        back = xp.fft.irfft(spectrum * spectrum.conj(), axis=-1)
        return back @ b.T + 1, spectrum.imag

    fused, traces = counted(function)
    for shape in (3, 8), (5, 16):
        check(function, fused, *arrays(shape, shape))
    assert len(traces) == 1


def test_calls_that_wait_are_made_at_each_call():
    def function(xp, a):
        positive = a[a > 0]
        return (positive * 2).sum() + xp.zeros((), "float32")

    fused, _ = counted(function)
    for a in arrays(9, 9):
        check(function, fused, a)


def test_a_long_loop_is_cut_into_kernels_that_fit():
    def function(xp, a):
        for k in range(120):
            a = a * 0.5 + k
        for _ in range(6):
            a = (a[2:] + a[:-2] + a[1:-1]) / 3
        return a

    check(function, counted(function)[0], *arrays(40))


def test_many_reductions_are_shared_among_kernels():
    def function(xp, a):
        return tuple((a + k).var(axis=1) for k in range(6))

    check(function, counted(function)[0], *arrays((3, 8), dtype="complex128"))


def values_present(xp, a):
    return tuple((a == k).any(axis=0) for k in range(-24, 24))


def many_results(xp, a):
    b = a + a[0, :, :1]
    return tuple(b > k for k in range(-45, 45))


def scrambled(xp, a):
    """No two of its 18 axes can be merged."""
    a, rng = a.reshape((2,) * 18), np.random.default_rng(0)
    return sum(a.transpose(rng.permutation(18).tolist()) for _ in range(23))


@pytest.mark.parametrize(
    ("function", "shape"),
    [(values_present, (300, 5, 8)), (many_results, (3, 4, 5)), (scrambled, 1 << 18)],
)
def test_operands_that_overflow_the_parameters_are_shared_among_kernels(function, shape):
    check(function, counted(function)[0], random_array(shape, "int8"))


def test_a_long_loop_with_many_numbers_in_each_step():
    def plain(x, a, b, c):
        return x * a + b - c

    step = ng.vectorize(plain)

    def function(xp, x):
        for k in range(100):
            x = (plain if xp is np else step)(x, 0.5, float(k), 0.25)
        return x

    check(function, counted(function)[0], *arrays(40, dtype="float64"))


GAIN = 2.0


def test_captured_values_are_never_stale(monkeypatch):
    @dataclasses.dataclass(eq=False)
    class Model:
        weights: object
        table = np.zeros(1000)

        @ng.fuse
        def apply(self, x):
            return x * (self.weights + 1)[::-1] * GAIN + offset

        @ng.fuse
        def look_up(self, x):
            return x + self.table[999]

    def values():
        return ng.to_host(model.apply(x)).tolist()

    x, model, offset = ng.to_device([1.0, 1.0]), Model(ng.to_device([1.0, 2.0])), 0
    assert values() == [6, 4]
    model.weights += 1
    assert values() == [8, 6]
    model.weights = ng.zeros(2)
    assert values() == [2, 2]
    monkeypatch.setitem(globals(), "GAIN", 3.0)
    assert values() == [3, 3]
    offset = 10
    assert values() == [13, 13]
    for Model.table[999] in 1, 2:
        assert model.look_up(x)[0].item() == 1 + Model.table[999]


def test_effects_on_captured_arrays_and_on_python_are_never_dropped():
    total, kept, calls = ng.zeros(2), [], 0

    @ng.fuse
    def accumulate(x):
        before = total + x
        total[...] += x
        return before

    @ng.fuse
    def keep(x):
        nonlocal calls
        calls += 1
        kept.append(x * calls)

    x = ng.to_device([1.0, 2.0])
    for k in 1, 2, 3:
        assert ng.to_host(accumulate(x)).tolist() == ng.to_host(total).tolist() == [k, 2 * k]
        keep(x)
    assert [(type(y), y[1].item()) for y in kept] == [(ng.Array, 2), (ng.Array, 4), (ng.Array, 6)]


@cuda.jit
def increment(x):
    x[cuda.threadIdx.x] += 1


def test_a_kernel_of_the_users_own():
    @ng.fuse
    def function(x):
        doubled, y = x * 2, x + 1
        ng.launch(increment, 1, 2, x)
        ng.launch(increment, 1, 2, y)
        return doubled + y

    x = ng.zeros(2)
    assert [function(x)[0].item() for _ in range(3)] == [2, 5, 8]


@pytest.mark.parametrize("use", [bool, float, lambda x: x.item(), lambda x: 1 if x > 0 else 2])
def test_branching_on_a_value_is_refused(use):
    with pytest.raises(TypeError, match="cannot branch on an array's value"):
        ng.fuse(lambda x: use(x.sum()))(ng.zeros(2))


def test_errors_leave_nothing_behind():
    @ng.fuse
    def function(a, b):
        a += 1
        return a + b

    x = ng.zeros(2)
    function(x, x)
    for _ in range(2):
        with pytest.raises(ValueError, match="broadcast"):
            function(x, ng.zeros((1, 3)))
    with pytest.raises(ValueError, match="broadcast"):
        function(x, ng.zeros(3))
    with pytest.raises(TypeError, match="to_device"):
        function(x, np.zeros(2))
    assert ng.to_host(x + 0).tolist() == [4, 4]


def test_containers_keywords_out_and_streams(new_stream):
    @ng.fuse
    def inner(x, factor=2):
        return x * factor

    @ng.fuse
    def outer(pair, *, mode):
        return {"sum": inner(pair[0]) + pair[1], "same": pair[0], "mode": mode}

    x, out, stream = ng.to_device([1.0, 2.0]), ng.zeros(2, "float32"), new_stream(blocking=False)
    for mode in "a", "a", "b":
        found = outer([x, x], mode=mode, stream=stream)
        assert (ng.to_host(found["sum"]).tolist(), found["mode"]) == ([3, 6], mode)
        assert found["same"] is x
        assert ng.raw_stream(found["sum"].stream) == ng.raw_stream(stream)
        assert inner(x, factor=3, out=out) is out
    assert ng.to_host(out).tolist() == [3, 6]


def test_a_dict_or_list_among_the_arguments_may_be_changed():
    @ng.fuse
    def step(state, log, dt):
        state["u"] = state["u"] + dt
        state["t"] += dt
        log[0].append(state["u"] * 2)

    state, log = {"u": ng.zeros(2), "t": 0.0}, [[]]
    for _ in range(3):
        step(state, log, 0.5)
    assert (state["u"].tolist(), state["t"], type(state["t"])) == ([1.5, 1.5], 1.5, float)
    assert [x[0].item() for x in log[0]] == [1, 2, 3]


def test_a_write_to_a_temporary_keeps_its_shape():
    def function(xp, a, b):
        y = a * 1
        y[:] = y.max(axis=0, keepdims=True)
        y += b
        return y

    fused, traces = counted(function)
    for shape in (1, 3), (2, 3):
        check(function, fused, *arrays(shape, shape))
    assert len(traces) == 1
    with pytest.raises(ValueError, match="broadcast"):
        fused(ng.zeros((1, 3), "float32"), ng.zeros((2, 3), "float32"))


def test_a_squared_magnitude_at_the_ends_of_the_range():
    z = np.complex64([complex(math.inf, math.nan), complex(1, math.nan), 1e30j, 1e-30, 3 - 4j])
    found = ng.to_host(ng.fuse(lambda z: abs(z) ** 2)(ng.to_device(z)))
    np.testing.assert_array_equal(found, np.float32([math.inf, math.nan, math.inf, 0, 25]))


def test_an_empty_batch():
    assert ng.fuse(lambda x: x.sum(axis=1).sum())(ng.zeros((0, 3))).item() == 0


def test_numbers_that_are_stored_copied_or_refused_by_python():
    class Clock:
        start = None

        @ng.fuse
        def since(self, x, t):
            if self.start is None:
                self.start = t
            return x * (t - self.start)

    def function(xp, a, n):
        try:
            factor = 1 / n
        except ZeroDivisionError:
            factor = 0.0
        return a * factor + copy.deepcopy(n) + pow(n, 2, 5) + math.floor(n)

    clock, x = Clock(), ng.to_device([1.0])
    assert [clock.since(x, t).item() for t in (1, 2, 3, 4)] == [0, 1, 2, 3]
    assert type(clock.start) is int
    for order in (0, 2), (2, 0):
        fused, _ = counted(function)
        for n in order:
            check(function, fused, *arrays(4), n)


def test_a_method_lets_go_of_its_object():
    class Model:
        def __init__(self):
            self.weights = ng.zeros(2)

        @ng.fuse
        def apply(self, x):
            return x * self.weights

    model = Model()
    model.apply(ng.zeros(2))
    held = weakref.ref(model.weights)
    gc.collect()  # Compiling leaves cycles.
    del model
    assert held() is None


def test_what_was_stored_before_an_exception_is_an_array():
    kept, x = [], ng.to_device([1.0])

    @ng.fuse
    def function(x):
        kept.append(x * 2)
        raise KeyError

    with pytest.raises(KeyError):
        function(x)
    x += 1
    assert kept[0].item() == 2


def test_the_result_has_the_layout_that_it_would_have():
    x = ng.zeros((3, 4, 5)).transpose(2, 0, 1)
    for function in lambda x: x * 2 + 1, lambda x: (x + 1).sum(axis=1):
        assert_same_strides(ng.fuse(function)(x), function(x))


def test_inside_graphs():
    power = ng.fuse(lambda a, gain: (ng.sum(a * a) * gain, a - 1))
    x = ng.to_device([1.0, 2.0])
    with ng.Graph() as graph:
        total, _ = power(x, 2.0)
    x += 1
    graph.launch()
    assert total.item() == 26
    replayed = ng.graphed(power)
    assert [replayed(x, gain)[0].item() for gain in (1.0, 1.0, 3.0)] == [13, 13, 39]


def test_no_array_is_held_afterwards():
    function = ng.fuse(lambda a: (ng.fft.fft(a * 2)[1:].real + 1, a[::2] * 3))
    gc.disable()
    try:
        for _ in range(2):
            function(ng.zeros(8))
            x = ng.zeros(8, "float32")
            gc.collect()  # Compiling leaves cycles.
        held = [weakref.ref(y) for y in (x, *function(x))]
        del x
        assert [y() for y in held] == [None] * 3
    finally:
        gc.enable()
