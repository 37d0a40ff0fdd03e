import cmath
import collections
import enum
import functools
import math
import os
import pickle
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest
from numba.extending import register_jitable

import numbagpu as ng
from numbagpu.jit.cache import disk_cache, notices
from numbagpu.jit.language import cuda
from numbagpu.jit.snapshots import Snapshot
from tests.helpers import Layout, assert_equal, mirror, names_in_pickle

pytest.importorskip("numba_cuda")
overload = pytest.importorskip("numba.cuda.extending").overload

X = np.array([-3, -0.5, 0, 0.25, 2], np.float32)


@ng.vectorize
def soft(x, t=1.0):
    return x - t if x > t else x + t if x < -t else t - t


def softened(x, t=1.0):
    return np.where(x > t, x - t, np.where(x < -t, x + t, 0))


def applied(function, *operands, **keywords):
    given = [ng.to_device(x) if isinstance(x, np.ndarray) else x for x in operands]
    return ng.to_host(function(*given, **keywords))


def defined(source, **names):
    module = types.ModuleType("defined")
    vars(module).update(names)
    exec(source, vars(module))
    return module


def test_it_broadcasts_over_any_strides_into_out():
    x = mirror(Layout((5, 6), "float32", order=(1, 0), steps=(-1, 2)))
    t, out = np.abs(X)[:, None], mirror(Layout((5, 6), "float64", padding=1))
    assert soft(x.device, ng.to_device(t), out=out.device) is out.device
    assert_equal(out.written(), softened(x.host, t).astype("float64"))


def test_keywords_defaults_and_new_numbers_share_a_kernel():
    assert_equal(applied(soft, X), softened(X))
    before = notices.compilations()
    assert_equal(applied(soft, X, t=0.25), softened(X, 0.25))
    assert_equal(ng.to_host(soft(t=2.0, x=ng.to_device(X))), softened(X, 2.0))
    assert notices.compilations() == before
    with pytest.raises(TypeError, match=r"soft\(x, t=1.0\).*'u'"):
        applied(soft, X, u=1)


def test_defaults_that_are_not_numbers_are_compiled_in():
    def helper(x, gain=2):
        return x * gain

    @ng.vectorize
    def f(x, limit=None, terms=(1, 2), *, out=3):
        return helper(x) + helper(gain=terms[1], x=out) if limit is None else limit

    x = np.arange(3)
    assert_equal(applied(f, x), 2 * x + 6)
    assert_equal(applied(f, x, None, out=5), 2 * x + 10)
    assert_equal(applied(f, x, 7), np.full(3, 7))


@pytest.mark.parametrize(
    ("dtype", "number", "expected"),
    [
        ("float32", 0.1, "float32"),
        ("float32", 0.1j, "complex64"),
        ("complex64", 0.1, "float32"),
        ("float16", 0.1, "float16"),
        ("int8", 0.1, "float64"),
        ("float32", np.float64(0.1), "float64"),
        ("uint8", -(2**40), "int64"),
        ("bool", True, "bool"),
    ],
)
def test_the_types_of_numbers(dtype, number, expected):
    second = ng.vectorize(lambda x, y: y)
    assert_equal(applied(second, np.ones(2, dtype), number), np.full(2, number, expected))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_halves_are_rounded_only_at_the_end(dtype):
    pytest.importorskip("ml_dtypes")
    x = np.array([4096, 1, -3], dtype)
    assert_equal(applied(ng.vectorize(lambda x: (x + 1) - x), x), np.ones(3, dtype))


def test_dtype_casts_the_result():
    halved = ng.vectorize(lambda x: 0.5 * x)
    assert_equal(applied(halved, X), 0.5 * X.astype("float64"))
    assert_equal(applied(halved, X, dtype=np.float32), 0.5 * X)
    with pytest.raises(TypeError, match="discard the imaginary"):
        applied(halved, X.astype("complex64"), dtype="float32")


def test_loops_tables_and_calls_of_every_kind():
    table = np.array([1.0, 10.0, 100.0])
    Pair, Mode = collections.namedtuple("Pair", "a b"), enum.IntEnum("Mode", "A B")
    pair, declared = Pair(1, 2), cuda.jit("int64(float64)", device=True)(lambda x: x)

    def steps(n):
        count = 0
        while n > 1:
            n, count = 3 * n + 1 if n % 2 else n // 2, count + 1
        return count

    def body(n, soft, declared):
        size = abs(cmath.exp(1j * n)) + math.sqrt(n) + table[n % 3]
        return steps(n) + size + soft(n, pair.b) + declared(n / 2) + Mode.B.value

    inner = cuda.jit(device=True)(body)
    n = np.arange(1, 30)
    expected = [body(int(k), softened, int) for k in n]
    function = ng.vectorize(lambda n: inner(n, soft, declared))
    np.testing.assert_allclose(applied(function, n), expected, 1e-13)
    assert_equal(applied(ng.vectorize(declared), X), X.astype("int64"))


@pytest.mark.parametrize(
    ("dtype", "expression"),
    [
        *[(dtype, f"a {sign} b") for dtype in ("int64", "float32") for sign in ("/", "//", "%")],
        ("complex64", "a / b"),
    ],
)
def test_division_by_zero(dtype, expression):
    function = eval(f"lambda a, b: {expression}")
    a, b = np.array([-7, 0, 7, -7], dtype), np.array([0, 0, 0, 2], dtype)
    with np.errstate(all="ignore"):
        assert_equal(applied(ng.vectorize(function), a, b), function(a, b))


on_both = pytest.mark.parametrize("ng", [ng, ng.reference], ids=["device", "reference"])


@on_both
@pytest.mark.parametrize("statement", ["if x < 0: raise ValueError('negative')", "assert x >= 0"])
def test_raise_and_assert_are_refused_wherever_they_would_run(ng, statement):
    module = defined(f"def real(x):\n    {statement}\n    return x")
    x, checked = ng.to_device(X), module.real
    for function in checked, lambda x: checked(x) + 1, lambda x: module.real(x):
        with pytest.raises(TypeError, match="real uses raise or assert.*check the arrays"):
            ng.vectorize(function)(x)
    module.gain = 2
    assert ng.to_host(ng.vectorize(lambda x: x.real * module.gain)(x)).tolist() == [*2 * X]


TABLE = np.arange(10.0, 22.0).reshape(3, 4)


@on_both
@pytest.mark.parametrize(
    ("expression", "dtype", "items"),
    [
        ("row[i]", "int64", TABLE[0]),
        ("row[i]", "uint64", TABLE[0]),
        ("pick(row[1:], i)", "int8", TABLE[0, 1:]),
        ("table[i][9]", "int64", TABLE[:, 3]),
        ("table[1, i]", "uint8", TABLE[1]),
        ("table[..., i][-7]", "int64", TABLE[0]),
        ("table[None, i, :][0, 0]", "int64", TABLE[:, 0]),
        ("table.flat[i]", "int64", TABLE.ravel()),
        ("(1.0, 2.0, 3.0)[i]", "int32", [1, 2, 3]),
        ("b'abc'[i]", "int64", b"abc"),
    ],
)
def test_an_index_past_either_end_takes_the_item_there(ng, expression, dtype, items):
    names = {"table": TABLE, "row": TABLE[0].copy(), "pick": lambda x, i: x[i]}
    function = ng.vectorize(defined(f"def f(i): return {expression}", **names).f)
    limits = np.iinfo(dtype)
    indices = [limits.min, *range(max(limits.min, -14), 14), limits.max]
    expected = [items[min(max(i, -len(items)), len(items) - 1)] for i in indices]
    assert ng.to_host(function(ng.to_device(np.array(indices, dtype)))).tolist() == expected


def _item_in_a_kernel(pick):
    """Item 2 of a view of two items, which is within the array behind it."""

    @cuda.jit
    def kernel(out, i):
        out[0] = pick(TABLE[0, :2], i)

    ng.launch(kernel, 1, 1, out := ng.zeros(1, "float64"), 2)
    return ng.to_host(out)[0]


def test_indices_are_clipped_in_a_function_that_a_kernel_has_compiled_first():
    pick = register_jitable(lambda x, i: x[i])
    assert _item_in_a_kernel(pick) == 12
    clipped = ng.vectorize(lambda i: pick(TABLE[0, :2], i))
    assert ng.to_host(clipped(ng.to_device([2]))) == 11


@pytest.mark.parametrize("is_overloaded", [False, True])
def test_a_kernels_indices_are_not_clipped_in_a_function_that_it_shares(is_overloaded):
    def pick(x, i):
        return x[i]

    if is_overloaded:
        overload(pick)(lambda x, i: lambda x, i: x[i])
    else:
        register_jitable(pick)
    assert ng.to_host(ng.vectorize(lambda i: pick(TABLE[0, :2], i))(ng.to_device([1]))) == 11
    assert _item_in_a_kernel(pick) == 12


@on_both
def test_an_operation_with_no_value_gives_nan_and_spares_the_other_items(ng):
    first = ng.vectorize(lambda n: TABLE[0, :n][0])
    assert_equal(ng.to_host(first(ng.to_device([0, 2]))), np.array([np.nan, 10]))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("x, x", "must return one number"),
        ("None", "must return one number"),
        ("x if x > 0 else None", "must return one number"),
        ("x.nothing", r"cannot compile f\(float32\)"),
        ("missing(x)", "missing"),
        ("items[0]", "items"),
        ("large[0]", "host array of more than"),
        ("ng.exp(x)", "cannot compile"),
        ("device[0]", "captures a device array"),
    ],
)
def test_what_cannot_be_compiled(body, message):
    names = {"ng": ng, "items": [1], "large": np.zeros(10_000), "device": ng.to_device(X)}
    with pytest.raises(TypeError, match=message):
        applied(ng.vectorize(defined(f"def f(x): return {body}", **names).f), X)


def test_bad_functions_and_arguments():
    for function in math.sin, "float32(float32)", lambda *x: x[0]:
        with pytest.raises(TypeError, match="names its parameters"):
            ng.vectorize(function)
    with pytest.raises(TypeError, match="host"):
        soft(X)
    with pytest.raises(OverflowError):
        applied(soft, X, 2**63)


_READER = """
gain, table, settings.offset = 1, np.array([0, 1]), 1
def make():
    cell = 1
    def deep(x, by=1, *, also=1): return x + gain + cell + by + also + table[1] + settings.offset
    return deep
deep = make()
jitted = cuda.jit(device=True)(lambda x: deep(x))
inner = ng.vectorize(lambda x: jitted(x))
def f(x): return abs(inner(x))
"""
_EDITS = [
    "gain = 2",
    "table[1] = 2",
    "table.shape = 2, 1",
    "table.dtype = 'u8'",
    "gain = 1.0",
    "gain = True",
    "settings.offset = 2",
    "deep.__closure__[0].cell_contents = 2",
    "deep.__defaults__ = (2,)",
    "deep.__kwdefaults__['also'] = 2",
    "deep = lambda x: x",
    "f.__code__ = (lambda x: abs(inner(x)) + 1).__code__",
    "abs = lambda x: x",
]


def reader():
    return defined(_READER, np=np, ng=ng, cuda=cuda, settings=types.ModuleType("settings"))


@pytest.mark.parametrize("edit", _EDITS)
def test_each_edit_changes_the_fingerprint(edit):
    module = reader()
    before = Snapshot(module.f)
    assert before.is_faithful
    assert before.is_current()
    assert before == Snapshot(reader().f)
    exec(edit, vars(module))
    assert not before.is_current()
    assert before != Snapshot(module.f)


@pytest.mark.parametrize(
    "decorator", [lambda f: f, ng.fuse, ng.graphed], ids=["plain", "fuse", "graph"]
)
def test_nothing_is_served_stale(decorator):
    module, x = reader(), ng.to_device(np.arange(3))
    function = ng.vectorize(module.f)
    outer = decorator(lambda x: function(x))
    for edit, added in ("", 6), ("table[1] = 3", 8), ("table[1] = 1; gain = 2", 7), ("gain = 1", 6):
        exec(edit, vars(module))
        for _ in range(3):
            assert_equal(ng.to_host(outer(x)), np.arange(3) + added)


def test_a_decorator_around_one_is_not_taken_for_it():
    @functools.wraps(soft)
    def doubled(x):
        return 2 * soft(x)

    assert_equal(applied(ng.vectorize(doubled), X, dtype="float32"), 2 * softened(X))


def test_what_has_no_fingerprint_stays_off_the_disk(monkeypatch):
    def stub(x):
        raise NotImplementedError

    overload(stub)(lambda x: lambda x: x + x)
    x = ng.to_device(X)
    monkeypatch.setattr(disk_cache, "store", lambda *_: pytest.fail("it was stored"))
    assert_equal(ng.to_host(ng.vectorize(lambda x: stub(x))(x)), X + X)


def test_it_fuses_with_its_neighbours(emulator):
    @ng.fuse
    def total(x, t):
        return ng.sum(soft(x * 2, t) + 1)

    x = ng.to_device(X)
    total(x, 1.0)
    before, compilations = emulator.calls["cuLaunchKernelEx"], notices.compilations()
    assert ng.to_host(total(x, 0.5)) == np.sum(softened(X * 2, 0.5) + 1)
    assert emulator.calls["cuLaunchKernelEx"] == before + 1
    assert notices.compilations() == compilations


def test_it_pickles_by_name_or_by_value():
    assert pickle.loads(pickle.dumps(soft)) is soft
    data = pytest.importorskip("cloudpickle").dumps(ng.vectorize(lambda x: x + x))
    assert {n for n in names_in_pickle(data) if n.startswith("numbagpu")} == {"numbagpu.vectorize"}
    loaded = pickle.loads(data)
    assert_equal(applied(loaded, X), X + X)
    assert_equal(applied(ng.vectorize(lambda x: loaded(x)), X), X + X)


_SCRIPT = """
import sys
if sys.argv[1] == "emulated":
    from tests.emulator import install
    install()
import numpy as np, numbagpu as ng, helper
from numbagpu.jit.cache import notices

@ng.vectorize
def f(x):
    return helper.scaled(x)

y = ng.to_host(f(ng.to_device(np.array([3]))))
print(y.dtype, y[0], notices.compilations())
"""


@pytest.mark.unsanitized
def test_another_process_compiles_only_after_an_edit(tmp_path, pytestconfig):
    (tmp_path / "main.py").write_text(_SCRIPT)
    variables = {
        "NUMBAGPU_CACHE_DIR": str(tmp_path / "cache"),
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[2]), *sys.path]),
    }

    def output(gain):
        (tmp_path / "helper.py").write_text(f"GAIN = {gain}\ndef scaled(x): return GAIN * x")
        command = sys.executable, tmp_path / "main.py", "gpu" if on_gpu else "emulated"
        return subprocess.check_output(command, env=os.environ | variables, text=True).split()

    on_gpu = pytestconfig.getoption("--gpu")
    assert output("2") == ["int64", "6", "2"]
    assert output("2") == ["int64", "6", "0"]
    assert output("0.5") == ["float64", "1.5", "2"]  # Its size differs, so no .pyc is stale.
