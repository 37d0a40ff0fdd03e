"""``Contraction``, planning once, and errors."""

import copy
import os
import pickle
import pickletools
import subprocess
import sys
from pathlib import Path

import numpy as np
import opt_einsum
import pytest

import numbagpu as ng
import numbagpu.reference as ref
from numbagpu.tensor import planner
from tests.helpers import Layout, mirror
from tests.tensor.checking import BFLOAT16, assert_einsum, operands_for

CHAIN, EXTENTS = "ij,jk,kl->il", {"i": 30, "j": 20, "k": 25, "l": 2}


@pytest.mark.parametrize("module", [ng, ref], ids=["device", "reference"])
def test_a_contraction_runs_on_new_operands(module):
    hosts = [x.host for x in operands_for(CHAIN, EXTENTS)]
    arrays = [module.to_device(x) for x in hosts]
    with module.Contraction(CHAIN, *(module.zeros(x.shape, x.dtype) for x in hosts), alpha=2) as c:
        assert (c.shape, c.dtype) == ((30, 2), "float32")
        out = c(*arrays)
        assert c.execute(*arrays, out=out, alpha=1, beta=1) is out
        assert_einsum(module.to_host(out), CHAIN, hosts, alpha=3)
        with pytest.raises(ValueError, match="shape"):
            c(*arrays[::-1])
        with pytest.raises(TypeError, match="planned"):
            c(*arrays[:2], module.zeros((25, 2), "float64"))
    with pytest.raises(ValueError, match="closed"):
        c(*arrays)


PICKLED = {
    "letters": ("float32", lambda x: ng.Contraction("ij,kj->ik", x, x, alpha=np.float32(2))),
    "sublists": ("float32", lambda x: ng.Contraction(x, [0, ...], x, [1, ...], [0, 1], alpha=2)),
    "bfloat16": (BFLOAT16, lambda x: ng.Contraction("ij,kj", x, x, alpha=2, optimize="greedy")),
}


@pytest.mark.parametrize("case", PICKLED)
def test_a_pickle_names_only_public_paths(case):
    dtype, make = PICKLED[case]
    x = ng.to_device(np.array([[1, 2], [3, 4]], dtype))
    contraction = make(x)
    # Protocol 3 is the last whose opcodes spell each name out. Later ones name the same things.
    opcodes = pickletools.genops(pickle.dumps(contraction, 3))
    names = {name for opcode, name, _ in opcodes if opcode.name == "GLOBAL"}
    others = {name for name in names if not name.startswith(("builtins ", "numpy ", "numpy."))}
    assert others == {"numbagpu Contraction"}
    for twin in pickle.loads(pickle.dumps(contraction)), copy.deepcopy(contraction):
        assert repr(twin) == repr(contraction)
        assert isinstance(twin.dtype, np.dtype)
        assert ng.to_host(twin(x, x)).tolist() == [[10, 22], [22, 50]]


@pytest.mark.parametrize("optimize", [True, "optimal", [(0, 1), (0, 1)]], ids=str)
def test_path_and_flops_are_opt_einsums(optimize):
    operands = operands_for(CHAIN, EXTENTS)
    contraction = ng.Contraction(CHAIN, *(x.device for x in operands), optimize=optimize)
    path, info = opt_einsum.contract_path(CHAIN, *(x.host for x in operands), optimize=optimize)
    assert contraction.path == [tuple(sorted(step)) for step in path]
    assert contraction.flops == info.opt_cost
    assert contraction.workspace_bytes >= 4 * info.size_list[0]


PATHS_OF_A_LATTICE = """
from numbagpu.tensor import paths, subscripts
sites = tuple((k, (k + 1) % 12, 12 + k, 12 + (k + 4) % 12) for k in range(12))
expression = subscripts.resolve(subscripts.Sublists(sites, ()), [(2,) * 4] * 12)
print([paths.find(expression, name, None) for name in (True, "greedy", "random-greedy")])
"""


@pytest.mark.unsanitized
def test_every_process_finds_the_same_path():
    def printed(hash_seed):
        command, root = [sys.executable, "-c", PATHS_OF_A_LATTICE], Path(__file__).parents[2]
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        return subprocess.check_output(command, cwd=root, env=environment)

    assert printed("1") == printed("2")


@pytest.mark.parametrize(
    ("terms", "width", "route"),
    [(128, 128, "kernel"), (129, 16, "cuTENSOR"), (128, 129, "cuTENSOR")],
)
def test_small_work_is_left_to_our_kernel(terms, width, route):
    x = ng.zeros((width, terms), "float32")
    assert ng.Contraction("ik,jk", x, x).routes == [route]


def test_a_signature_is_planned_once(monkeypatch):
    arrays = [x.device for x in operands_for(CHAIN, EXTENTS)]
    contraction = ng.Contraction(CHAIN, *arrays)
    ng.einsum(CHAIN, *arrays, alpha=2.0)
    monkeypatch.setattr(planner, "resolve", None)
    ng.einsum(CHAIN, *arrays, alpha=3.0)
    contraction(*arrays)


@pytest.mark.parametrize(
    ("subscripts", "options", "error", "message"),
    [
        ("ij,ik", {}, ValueError, "'i' has extent 3 in operand 0 but 4 in operand 1"),
        ("ii,jk", {}, ValueError, "operand 0 repeats index 'i' with extents 3 and 4"),
        ("ij,jkl", {}, ValueError, "operand 1 has 2 axes, but 3 subscripts"),
        ("ij,j$", {}, ValueError, r"'\$' for operand 1"),
        ("ij", {}, ValueError, "name 1 operands, but 2"),
        ("ij,jk->iz", {}, ValueError, "'z', which no operand has"),
        ("ij,jk->ii", {}, ValueError, "'i' more than once"),
        ("j,jk->k", {}, ValueError, "add '...'"),
        ("ij,jk->ki", {}, ValueError, "out has shape"),
        ("ij,jk", {"dtype": "int32"}, TypeError, "operand 0 has dtype float32"),
        ("ij,jk", {"dtype": "float64"}, TypeError, "out's float32"),
        ("ij,jk", {"alpha": 1j}, TypeError, "alpha"),
        ("ij,jk", {"conj": [2]}, ValueError, "operand 2"),
        ("ij,jk", {"conj": (True, False)}, TypeError, "numbers of operands"),
        ("ij,jk", {"conj": None}, TypeError, "numbers of operands"),
        ("ij,jk", {"precision": "fast"}, ValueError, "fast"),
        ("ij,jk", {"optimize": "fast"}, KeyError, "fast"),
        ("ij,jk", {"optimize": 3}, TypeError, "optimize"),
        ("ij,jk", {"optimize": [(0, 2)]}, ValueError, "step"),
        ("ij,jk", {"memory_limit": -5}, ValueError, "memory_limit"),
        ("ij,jk", {"memory_limit": "1GB"}, TypeError, "memory_limit.*items"),
    ],
    ids=str,
)
def test_errors_leave_out_untouched(subscripts, options, error, message):
    a, b, out = ng.zeros((3, 4), "f4"), ng.zeros((4, 5), "f4"), mirror(Layout((3, 5), "f4"))
    with pytest.raises(error, match=message):
        ng.einsum(subscripts, a, b, out=out.device, **options)
    out.assert_untouched()


@pytest.mark.parametrize("module", [ng, ref], ids=["device", "reference"])
@pytest.mark.parametrize("terms", [0, 1])
def test_an_out_that_is_read_is_cast_like_an_operand(module, terms):
    x, out = module.zeros((2, terms), "int32"), module.to_device(np.array([-1, 5], "int64"))
    with pytest.raises(TypeError, match="int64.*int32"):
        module.einsum("ij->i", x, out=out, beta=2, dtype="int32")
    module.einsum("ij->i", x, out=out, beta=2, dtype="int32", casting="same_kind")
    assert module.to_host(out).tolist() == [-2, 10]


@pytest.mark.parametrize("module", [ng, ref], ids=["device", "reference"])
def test_unusual_spellings_of_arguments(module):
    x = module.to_device(np.ones(2, "float32"))
    assert module.einsum(b"i,i", x, x, alpha=2**70).item() == 2.0**71
    with pytest.raises(TypeError, match="numbers of operands"):
        module.einsum("i,i", x, x, conj=np.array([False, True]))


def test_other_errors():
    x = ng.zeros((3, 1), "float32")
    with pytest.raises(TypeError, match="to_device"):
        ng.einsum("ij,ij", x, np.zeros((3, 1)))
    with pytest.raises(ValueError, match="beta"):
        ng.einsum("ij", x, beta=1)
    with pytest.raises(ValueError, match="1 columns.*3 rows"):
        ng.matmul(x, x)
    with pytest.raises(ValueError, match=r"operand 0.*\(4, 2\) and operand 1.*\(3,\)"):
        ng.matmul(ng.zeros((4, 2, 1, 1), "float32"), x[..., None])
    with pytest.raises(ValueError, match="operand 1 has no axes"):
        ng.matmul(x, x[0, 0])
    with pytest.raises(ValueError, match="axis 1 of a has 1, but axis 0 of b has 3"):
        ng.tensordot(x, x, 1)


def test_an_intermediate_that_cannot_fit_is_named_with_its_size():
    x = ng.zeros(1 << 20, "float32")
    with pytest.raises(ng.OutOfMemoryError, match=f"intermediate.*{4 << 40:,} bytes"):
        ng.einsum("i,j,i,j", x, x, x, x, optimize=False)
    assert ng.einsum("i,j,i,j", x, x, x, x).item() == 0


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [("i...->i", [(2, 3, 4)]), ("...->", [(2, 3)]), ("...j,j...->j", [(3, 1, 2), (2, 4)])],
)
def test_an_ellipsis_that_the_output_lacks_is_summed(subscripts, shapes):
    hosts = [np.arange(np.prod(shape), dtype="float32").reshape(shape) for shape in shapes]
    expected = np.einsum(subscripts, *hosts, optimize=True)
    assert np.array_equal(ng.to_host(ng.einsum(subscripts, *map(ng.to_device, hosts))), expected)
    assert np.array_equal(ng.reference.einsum(subscripts, *hosts), expected)
